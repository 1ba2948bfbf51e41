"""The one timer."""

import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDS = 5
_WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p99_ms: float
    worst_ms: float
    calls: int


def time_once(call: Callable[[], object]) -> float:
    """Milliseconds."""
    started_ns = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - started_ns) / 1e6


def time_in_turns(calls: Sequence[Callable[[], object]], seconds_each: float) -> list[Timing]:
    """The calls take turns, so that a noisy neighbour or a changing clock speed hits them alike.

    Each turn opens with untimed calls, while the last runtime's worker threads stop spinning.
    """
    samples = [array("d") for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            _repeat(call, _WARM_UP_SHARE * seconds_each / _ROUNDS, array("d"))
            _repeat(call, seconds_each / _ROUNDS, times)
    return [
        Timing(float(np.median(times)), float(np.percentile(times, 99)), max(times), len(times)) for times in samples
    ]


def fastest(calls: Sequence[Callable[[], object]]) -> Callable[[], object]:
    if len(calls) == 1:
        return calls[0]
    timings = time_in_turns(calls, 0.05)
    return calls[int(np.argmin([timing.p50_ms for timing in timings]))]


def _repeat(call: Callable[[], object], seconds: float, times: "array[float]") -> None:
    deadline_s = time.perf_counter() + seconds
    times.append(time_once(call))
    while time.perf_counter() < deadline_s:
        times.append(time_once(call))
