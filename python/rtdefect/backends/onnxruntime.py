"""ONNX Runtime's CPU provider."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort

from rtdefect.backends import Tensors
from rtdefect.errors import FormatError, InferenceError
from rtdefect.runtime.card import BATCH

_CONVOLUTION_TYPES = {"Conv": "fp32", "FusedConv": "fp32", "NhwcFusedConv": "fp32", "QLinearConv": "int8"}


def open_session(graph: bytes, threads: int, options: ort.SessionOptions | None = None) -> ort.InferenceSession:
    options = options or ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Left alone, each session's idle threads keep their cores busy long after the last frame.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    options.log_severity_level = 4  # failures arrive as exceptions
    try:
        return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base
        raise FormatError(f"ONNX Runtime cannot load the network ({error}); export the model again") from error


def bind(graph: bytes, inputs: Tensors, outputs: Tensors, threads: int) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name(BATCH, len(next(iter(inputs.values()))))
    session = open_session(graph, threads, options)
    binding = session.io_binding()
    for bind_one, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in tensors.items():
            bind_one(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run(_keep_alive: object = (inputs, outputs)) -> None:
        try:
            session.run_with_iobinding(binding)
        except Exception as error:
            raise InferenceError(f"ONNX Runtime failed: {error}") from error

    return run


def built_convolutions(graph: bytes) -> dict[str, int]:
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(Path(folder, "built.onnx"))
        open_session(graph, 1, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(_CONVOLUTION_TYPES[node.op_type] for node in nodes if node.op_type in _CONVOLUTION_TYPES)
