"""`rtdefect bench`: frame-to-verdict latency of an engine."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import cv2
import numpy as np
import psutil

from rtdefect.data.generated import DEFECTS, strip_picture
from rtdefect.data.pictures import Pixels
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.runtime.engine import Engine, load
from rtdefect.timing.bare import bare_backend
from rtdefect.timing.clock import Timing, time_in_turns, time_once

MAX_BATCH = 4096
_PAUSE_S = 0.2


def camera_frames(engine: Engine, count: int) -> Pixels:
    """Generated frames of the training pictures' size, so that the resize is timed too."""
    rng, names, size = np.random.default_rng(0), list(DEFECTS), _frame_px(engine)[::-1]
    return np.stack([cv2.resize(strip_picture(names[i % len(names)], 200, rng), size) for i in range(count)])


def _frame_px(engine: Engine) -> tuple[int, int]:
    """A window engine runs whole blocks, so one window would cost as much as a block, and mislead."""
    spec, grid = engine.frame_spec, engine.card.grid
    side = grid.block_cells * grid.stride[0] * grid.shrink
    return (side, side) if engine.card.window else (spec.trained_height_px, spec.trained_width_px)


def benchmark(
    source: StrPath,
    batches: Sequence[int] = (1, 8, 32),
    threads: int | None = None,
    *,
    peers: bool = False,
    seconds: float = 1.0,
    device: int = 0,
) -> dict[str, Any]:
    if not all(1 <= batch <= MAX_BATCH for batch in batches) or not 0 < seconds <= 3600:
        raise InputError(f"--batch must be 1 to {MAX_BATCH}, and --seconds above 0 and at most 3600")
    started_s = time.perf_counter()
    with load(source, threads, device=device) as engine:
        load_ms = 1e3 * (time.perf_counter() - started_s)
        if peers and engine.card.window:
            raise InputError("the peers classify whole pictures, and this engine scans windows; leave out --peers")
        frames = {batch: camera_frames(engine, batch) for batch in batches}
        # Memory and first calls are taken before any peer is loaded.
        results = [_first_calls(engine, frames[batch]) for batch in batches]
        for batch, result in zip(batches, results, strict=True):
            result |= _steady_state(engine, frames[batch], peers, seconds)
        return {
            "engine": {
                "id": engine.opened.id,
                "backend": engine.program.backend,
                "precision": engine.program.precision,
            },
            "machine": platform.processor() or platform.machine(),
            "threads": engine.placement.threads,
            "frame_px": list(_frame_px(engine)),
            "load_ms": load_ms,
            "results": results,
        }


def _first_calls(engine: Engine, frames: Pixels) -> dict[str, Any]:
    call = partial(engine.predict, frames)
    first_call_ms = time_once(call)
    time.sleep(_PAUSE_S)
    return {
        "batch": len(frames),
        "first_call_ms": first_call_ms,
        "after_pause_ms": time_once(call),
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
    }


def _steady_state(engine: Engine, frames: Pixels, with_peers: bool, seconds: float) -> dict[str, Any]:
    calls: dict[str, Callable[[], object]] = {"engine": partial(engine.predict, frames)}
    if with_peers or engine.program.backend == "tensorrt":
        calls["bare"] = bare_backend(engine, frames)
    if with_peers:
        from rtdefect.timing.peers import stock_peers

        calls |= stock_peers(engine, frames)
    timings = dict(zip(calls, time_in_turns(list(calls.values()), seconds), strict=True))
    ours = timings.pop("engine")
    result = _row(ours, len(frames))
    if bare := timings.pop("bare", None):
        result["bare_backend"] = _row(bare, len(frames))
    if timings:
        fastest = min(timings, key=lambda name: timings[name].p50_ms)
        result["peers"] = [{"name": name, **_row(timing, len(frames))} for name, timing in timings.items()]
        result["fastest_peer"] = fastest
        result["speedup"] = timings[fastest].p50_ms / ours.p50_ms
    return result


def _row(timing: Timing, batch: int) -> dict[str, Any]:
    return {**asdict(timing), "frames_per_s": 1e3 * batch / timing.p50_ms}
