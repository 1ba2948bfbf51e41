"""The stock export on a GPU, from a host frame to its class: TensorRT, torch with CUDA graphs, and torch.compile."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rtdefect.backends import why_unavailable
from rtdefect.data.pictures import Pixels
from rtdefect.ops import cuda
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.device_memory import DeviceResources, copy_async
from rtdefect.runtime.device_pipeline import Binding
from rtdefect.runtime.engine_file import Stage
from rtdefect.timing.stock import SIZE_PX, Stock, preprocess

log = logging.getLogger(__name__)

Call = Callable[[], object]
_INPUT_SHAPE = (3, SIZE_PX, SIZE_PX)


def gpu_peers(stock: Stock, frames: Pixels, class_count: int, device: int) -> dict[str, Call]:
    peers = {}
    if not why_unavailable("tensorrt"):
        peers["tensorrt fp16"] = _tensorrt_peer(stock, frames, class_count, device)
    if torch.cuda.is_available():
        peers["torch fp16 with CUDA graphs"] = _torch_peer(stock, frames, device, captured)
        peers["torch.compile fp16"] = _torch_peer(stock, frames, device, _compiled)
    else:
        log.warning("torch is not among the GPU peers: this build of it finds no GPU")
    return peers


def _tensorrt_peer(stock: Stock, frames: Pixels, class_count: int, device: int) -> Call:
    """Pinned buffers, a plan tuned for this batch size, and a CUDA graph, as trtexec would have."""
    from rtdefect.backends.tensorrt.compiler import compile_plan, find_target
    from rtdefect.backends.tensorrt.stage import PlanStage
    from rtdefect.builder import graphs
    from rtdefect.builder.half import to_half
    from rtdefect.builder.precision import spell_out_products

    graph, batch, target = graphs.from_bytes(stock.fp32), len(frames), find_target(None, device)
    to_half(graph)
    spell_out_products(graph)
    plan = compile_plan(graphs.to_blob(graph), target, [(batch, batch, batch)]).content
    resources = DeviceResources(device)
    with cuda.on_device(device):
        stream, shapes = resources.stream(), {INPUT: _INPUT_SHAPE, EMBEDDING: (class_count,)}
        pixels, logits = (resources.pinned((batch, *shape), np.float32) for shape in shapes.values())
        addresses = {INPUT: resources.buffer(pixels.nbytes), EMBEDDING: resources.buffer(logits.nbytes)}
        stage = PlanStage(target.library, Stage((INPUT,), (EMBEDDING,)), plan)
        launch = resources.capture([stage.bind(Binding(batch, 0, addresses, shapes, stream, resources))], stream)

    def call() -> object:
        preprocess(frames, pixels)
        with cuda.on_device(device):
            copy_async(addresses[INPUT], pixels.ctypes.data, pixels.nbytes, stream)
            launch()
            copy_async(logits.ctypes.data, addresses[EMBEDDING], logits.nbytes, stream)
            cuda.call("cudaStreamSynchronize", stream)
        return logits.argmax(1)

    return call


def _torch_peer(stock: Stock, frames: Pixels, device: int, prepare: Callable[[Any, torch.Tensor], Any]) -> Call:
    torch.backends.cudnn.benchmark = True
    module = copy.deepcopy(stock.fused).cuda(device).half().requires_grad_(False)
    pinned = torch.zeros((len(frames), *_INPUT_SHAPE), pin_memory=True)
    pixels, on_device = pinned.numpy(), pinned.cuda(device)

    def classify(x: torch.Tensor) -> torch.Tensor:
        return module(x.to(torch.float16, memory_format=torch.channels_last)).argmax(1)

    with torch.cuda.device(device):
        run = prepare(classify, on_device)

    def call() -> object:
        preprocess(frames, pixels)
        on_device.copy_(pinned, non_blocking=True)
        return run().cpu()

    return call


def captured(classify: Any, x: torch.Tensor) -> Any:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # cuDNN chooses its kernels before the capture
            classify(x)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        answers = classify(x)

    def run(_keep_alive: object = classify) -> torch.Tensor:
        graph.replay()
        return answers

    return run


def _compiled(classify: Any, x: torch.Tensor) -> Any:
    compiled = torch.compile(classify, mode="reduce-overhead", dynamic=False)
    for _ in range(3):
        compiled(x)
    return lambda: compiled(x)
