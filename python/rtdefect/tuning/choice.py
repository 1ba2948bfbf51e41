"""Choosing among finished engines, by validation pictures alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtdefect.errors import VerificationError

LEVEL = 0.002  # this close to the best accuracy counts as level with it


@dataclass(frozen=True)
class Entrant:
    name: str
    path: Path
    accuracy: float  # on the validation pictures, as they are and under each camera drift
    clean_accuracy: float
    latency_ms: float = 0.0


def choose(entrants: Sequence[Entrant], max_latency_ms: float | None) -> Entrant:
    if max_latency_ms is None:
        best = max(entrant.accuracy for entrant in entrants)
        return min((each for each in entrants if each.accuracy >= best - LEVEL), key=lambda each: each.latency_ms)
    if quick := [each for each in entrants if each.latency_ms <= max_latency_ms]:
        return max(quick, key=lambda each: (each.accuracy, -each.latency_ms))
    fastest = min(entrants, key=lambda each: each.latency_ms)
    raise VerificationError(
        f"no engine is within {max_latency_ms:g} ms; the fastest, {fastest.name}, takes {fastest.latency_ms:.3f} ms. "
        "Raise --max-latency-ms and run again: nothing will be trained twice"
    )
