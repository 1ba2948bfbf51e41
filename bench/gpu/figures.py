"""Times the kernels and the pipeline beside their peers, and prints the table that ends bench/gpu_check.sh.

Arguments are earlier steps' outcomes, as `name=outcome`. Exits with 1 if a step failed or a target was missed.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

import rtdefect
from bench.gpu.torch_stages import Cuda, generated_checkpoint, generated_frames, torch_pipeline
from rtdefect.backends import why_unavailable
from rtdefect.models.attention import intrinsic_mean_attention
from rtdefect.models.lie import Lie
from rtdefect.models.students import Student
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.gpu_peers import captured, gpu_peers
from rtdefect.timing.stock import stock_network

Row = tuple[str, str, str, bool | None]  # what, figure, target, whether it was met

BATCHES = (1, 64)
_REPEATS = 20


def _ms(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    return [timing.p50_ms for timing in time_in_turns(calls, seconds)]


def _kernel_ms(kernels: list[Callable[[], Any]], device: str, seconds: float) -> list[float]:
    """On a GPU, each side is replayed from a CUDA graph, so that neither pays for Python."""
    if device == "cpu":
        return _ms(kernels, seconds)

    def replayed(kernel: Callable[[], Any]) -> Callable[[], object]:
        replay = captured(lambda _: [kernel() for _ in range(_REPEATS)][-1], torch.empty(0))
        return lambda: (replay(), torch.cuda.synchronize())

    return [ms / _REPEATS for ms in _ms([replayed(kernel) for kernel in kernels], seconds)]


def _log_distance(queries: torch.Tensor, means: torch.Tensor) -> torch.Tensor:
    return (queries.log()[:, None] - means.log()).square().sum(2).sqrt()


def kernel_rows(device: str, batches: tuple[int, ...], seconds: float) -> Iterator[Row]:
    """On the CPU, where this only rehearses the check, the peers are not compiled and no target applies."""
    on_gpu = device == "cuda"
    compiled = partial(torch.compile, dynamic=False) if on_gpu else lambda function: function
    for batch in batches:
        x = 2 * torch.randn(batch, 64, 56, 56, device=device)
        queries, means = (torch.rand(count, 512, device=device) + 0.1 for count in (batch, 100))
        calls = [
            partial(rtdefect.ops.intrinsic_mean_attention, x),
            partial(compiled(intrinsic_mean_attention), x),
            partial(torch.empty_like(x).copy_, x),
            partial(rtdefect.ops.log_distance, queries, means),
            partial(compiled(_log_distance), queries, means),
        ]
        attention, attention_peer, copy, distance, distance_peer = _kernel_ms(calls, device, seconds)
        for name, ours, peer in (("attention", attention, attention_peer), ("log distance", distance, distance_peer)):
            figure = f"{ours:.4f} ms, {peer / ours:.1f}x torch"
            yield f"{name}, batch {batch}, {device}", figure, "2x torch.compile", peer >= 2 * ours if on_gpu else None
        if batch == batches[-1]:
            figure = f"{attention / copy:.1f}x a copy"
            yield f"attention, batch {batch}, {device}", figure, "within 2x", attention <= 2 * copy if on_gpu else None


def pipeline_rows(platform: Any, dtype: torch.dtype, batches: tuple[int, ...], seconds: float) -> Iterator[Row]:
    fast = generated_checkpoint(Student(), 100)
    pipelines: dict[str, tuple[Pipeline, Any]] = {
        "torch stages": (torch_pipeline(fast, dtype, batches, platform), fast.card.classes)
    }
    if not why_unavailable("tensorrt"):
        engine = _tensorrt_starter()
        pipelines["TensorRT"] = engine.pipeline, engine.classes
    for batch in batches:
        frames = generated_frames(batch, 200)
        peers = gpu_peers(stock_network("sokd", 6), frames, 6, 0)
        ours = [partial(pipeline.decide, frames, classes) for pipeline, classes in pipelines.values()]
        ms = dict(zip([*pipelines, *peers], _ms([*ours, *peers.values()], seconds), strict=True))
        yield from ((f"stock Unit-1, {name}, batch {batch}", f"{ms[name]:.3f} ms", "", None) for name in peers)
        peer = ms.get("torch fp16 with CUDA graphs")
        for name in pipelines:
            what = f"neu-fast's network, {name}, batch {batch}"
            if peer:
                yield what, f"{peer / ms[name]:.1f}x torch with graphs", "2x", peer >= 2 * ms[name]
            has_target = batch == 1 and platform.device == "cuda" and "H100" in torch.cuda.get_device_name()
            yield what, f"{ms[name]:.3f} ms", "under 0.1 ms" * has_target, ms[name] < 0.1 if has_target else None
    for pipeline, _ in pipelines.values():
        pipeline.close()


def _tensorrt_starter() -> rtdefect.Engine:
    from rtdefect.builder.recipe import Recipe
    from rtdefect.builder.run import build

    with tempfile.TemporaryDirectory() as folder:
        build("neu-fast", Path(folder, "fast.rtd"), Recipe("tensorrt", "fp16"))
        return rtdefect.load(Path(folder, "fast.rtd"))


def lie_row(seconds: float) -> Row:
    checkpoint = generated_checkpoint(Lie(None), 224)
    pipeline = torch_pipeline(checkpoint, torch.float16, (1,), Cuda())
    (ms,) = _ms([partial(pipeline.decide, generated_frames(1, 200), checkpoint.card.classes)], seconds)
    pipeline.close()
    return "Lie-group paper preset, torch stages, batch 1", f"{ms:.3f} ms", "under 1 ms", ms < 1


def main(outcomes: list[str]) -> int:
    steps = (outcome.split("=", 1) for outcome in outcomes)
    rows: list[Row] = [(name, result, "", {"passed": True, "failed": False}.get(result)) for name, result in steps]
    if torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True
        title = torch.cuda.get_device_name()
        rows += [*kernel_rows("cuda", BATCHES, 0.3), *pipeline_rows(Cuda(), torch.float16, BATCHES, 0.5), lie_row(0.5)]
    else:
        title = "No GPU: a rehearsal on the CPU"
        rows += [*kernel_rows("cpu", (1,), 0.02), ("pipeline", "not run", "", None)]
    if reason := why_unavailable("tensorrt"):
        rows.append(("TensorRT", f"not run: {reason}", "", None))
    table = Table("check", "result", "target", "", title=title)
    for *cells, met in rows:
        table.add_row(*cells, {True: "ok", False: "MISSED", None: ""}[met])
    Console(width=140, markup=False).print(table)
    return int(any(met is False for *_, met in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
