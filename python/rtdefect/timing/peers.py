"""The stock export on other runtimes, from frame to class, each at the best settings that we know."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtdefect.backends import host_backend, why_unavailable
from rtdefect.data.pictures import Pixels
from rtdefect.extras import require_extra
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.engine import Engine
from rtdefect.timing.clock import fastest

require_extra("train", "timing the peers")

import torch  # noqa: E402

from rtdefect.timing.stock import Stock, calibration_input, preprocess, stock_network  # noqa: E402

log = logging.getLogger(__name__)

Call = Callable[[], object]


def stock_peers(engine: Engine, frames: Pixels) -> dict[str, Call]:
    class_count, threads = len(engine.classes.rows), engine.placement.threads
    stock = stock_network(engine.card.family, class_count)
    peers = dict(_torch_peers(stock, frames, threads))
    for backend in ("onnxruntime", "openvino"):
        if reason := why_unavailable(backend):
            log.warning("%s is not among the peers: %s", backend, reason)
            continue
        for precision, graph in (("fp32", stock.fp32), ("int8", stock.int8)):
            peers[f"{backend} {precision}"] = _onnx_peer(backend, graph, frames, class_count, threads)
    if find_spec("ncnn") and find_spec("pnnx"):
        peers["ncnn fp32"] = _ncnn_peer(stock, frames, threads)
    if engine.program.backend == "tensorrt":
        from rtdefect.timing.gpu_peers import gpu_peers

        peers |= gpu_peers(stock, frames, class_count, engine.placement.device)
    return {f"stock {stock.name}, {name}": call for name, call in peers.items()}


def _onnx_peer(backend: str, graph: bytes, frames: Pixels, class_count: int, threads: int) -> Call:
    """A fixed shape and bound buffers, as our own engines have; a frame at a time if that is faster."""

    def in_batches_of(size: int) -> Call:
        pixels, logits = preprocess(frames[:size]), np.empty((size, class_count), np.float32)
        run = host_backend(backend).bind(graph, {INPUT: pixels}, {EMBEDDING: logits}, threads)

        def call() -> None:
            for start in range(0, len(frames), size):
                preprocess(frames[start : start + size], pixels)
                run()
                logits.argmax(1)

        return call

    return fastest([in_batches_of(size) for size in {1, len(frames)}])


def _ncnn_peer(stock: Stock, frames: Pixels, threads: int) -> Call:
    """ncnn has no batches."""
    import ncnn

    layout, weights = stock.ncnn
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    net.load_param_mem(layout)
    net.load_model_mem(weights)
    pixels = preprocess(frames[:1])

    def call() -> None:
        for frame in frames:
            preprocess(frame[None], pixels)
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(pixels[0]))
                failed, logits = extractor.extract("out0")
            assert not failed
            logits.numpy().argmax()

    return call


def _torch_peers(stock: Stock, frames: Pixels, threads: int) -> Iterator[tuple[str, Call]]:
    torch.set_num_threads(threads)

    def peer(module: Any) -> Call:
        @torch.inference_mode()
        def call() -> object:
            return module(_channels_last(preprocess(frames))).argmax(1)

        return call

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the built-in quantiser announces its successor
        from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

        yield "torch fp32", peer(stock.fused)
        example = _channels_last(calibration_input())
        observed = quantize_fx.prepare_fx(copy.deepcopy(stock.module), get_default_qconfig_mapping(), (example,))
        observed(example)
        yield "torch int8", peer(quantize_fx.convert_fx(observed))


def _channels_last(pixels: NDArray[np.float32]) -> torch.Tensor:
    return torch.from_numpy(pixels).contiguous(memory_format=torch.channels_last)
