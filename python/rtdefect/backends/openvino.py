"""OpenVINO's CPU plugin."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import openvino as ov

from rtdefect.backends import Tensors
from rtdefect.errors import FormatError, InferenceError

_TYPES = {"f32": "fp32", "f16": "fp16", "u8": "int8", "i8": "int8"}


@cache
def _core() -> ov.Core:
    return ov.Core()


def compile_graph(graph: bytes, batch: int, threads: int) -> ov.CompiledModel:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, some processors get bfloat16
        "ENABLE_CPU_PINNING": False,  # pinning would move the caller's own thread
    }
    try:
        model = _core().read_model(bytes(graph))
        model.reshape({port: [batch, *(d.get_length() for d in port.partial_shape[1:])] for port in model.inputs})
        return _core().compile_model(model, "CPU", settings)
    except RuntimeError as error:
        raise FormatError(f"OpenVINO cannot load the network ({error}); rebuild the engine") from error


def bind(graph: bytes, inputs: Tensors, outputs: Tensors, threads: int) -> Callable[[], object]:
    compiled = compile_graph(graph, len(next(iter(inputs.values()))), threads)
    try:
        request = compiled.create_infer_request()
        for name, array in (inputs | outputs).items():
            request.set_tensor(name, ov.Tensor(array, shared_memory=True))
    except RuntimeError as error:
        raise FormatError(f"the network does not fit its buffers ({error}); rebuild the engine") from error

    def run(_keep_alive: object = (inputs, outputs)) -> None:
        try:
            request.infer(share_outputs=True)
        except RuntimeError as error:
            raise InferenceError(f"OpenVINO failed: {error}") from error

    return run


def built_convolutions(graph: bytes) -> dict[str, int]:
    layers = (op.get_rt_info() for op in compile_graph(graph, 1, 1).get_runtime_model().get_ops())
    types = (info["runtimePrecision"].astype(str) for info in layers if info["layerType"].astype(str) == "Convolution")
    return Counter(_TYPES.get(name, name) for name in types)
