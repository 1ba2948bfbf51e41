"""Fitting a class table to embeddings: means from training, confidence and thresholds from validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.samples import match_class
from rtdefect.errors import InputError
from rtdefect.runtime.classes import SAMPLE_SIZE, ClassTable, Floats, KnownClass, Metric, distances_between

DEFAULT_UNKNOWN_RATE = 0.01
_POOLING_WEIGHT = 5  # a class's own radius counts as much as the common one at this many pictures


@dataclass(frozen=True, eq=False)
class Labelled:
    points: Floats  # NxD
    targets: NDArray[np.int64]  # N rows of the class table


@dataclass(frozen=True)
class TableSettings:
    names: tuple[str, ...]
    codes: tuple[int, ...]
    next_code: int
    ok_class: str
    unknown_rate: float = DEFAULT_UNKNOWN_RATE

    def __post_init__(self) -> None:
        check_unknown_rate(self.unknown_rate)


def check_unknown_rate(rate: float) -> None:
    if not 0 < rate <= 0.5:
        raise InputError(f"--unknown-rate is a share of frames, above 0 and at most 0.5, not {rate}")


def assign_codes(names: Sequence[str], previous: ClassTable | None) -> tuple[tuple[int, ...], int]:
    """A code per name, and the next free one. Classes of `previous` keep theirs, and none is used again."""
    next_code = previous.next_code if previous else 1
    kept = dict(zip(previous.names, previous.codes.tolist(), strict=True)) if previous else {}
    codes = []
    for name in names:
        match = match_class(name, tuple(kept))
        if match is not None and (match == name or match not in names):
            codes.append(kept.pop(match))
        else:
            codes.append(next_code)
            next_code += 1
    return tuple(codes), next_code


def fit_table(train: Labelled, held_out: Labelled, metric: Metric, settings: TableSettings) -> ClassTable:
    groups = [train.points[train.targets == index] for index in range(len(settings.names))]
    means = np.stack([group.mean(0, dtype=np.float64) for group in groups]).astype(np.float32)
    distances = distances_between(held_out.points, means)

    # Training pictures say which classes are the wide ones; held-out pictures say how far frames stray.
    squares = np.array([np.square(group - mean).sum() for group, mean in zip(groups, means, strict=True)])
    counts = np.array([len(group) for group in groups])
    common = max(squares.sum() / counts.sum(), 1e-12)
    radii = np.sqrt((squares + _POOLING_WEIGHT * common) / (counts + _POOLING_WEIGHT))
    reach = upper_quantile(distances.min(1) / radii[distances.argmin(1)], settings.unknown_rate)

    rows = tuple(
        KnownClass(name, code, mean, len(group), float(max(radius * reach, 1e-6)), spread_sample(group))
        for name, code, mean, group, radius in zip(settings.names, settings.codes, means, groups, radii, strict=True)
    )
    table = ClassTable(rows, metric, 1.0, settings.unknown_rate, settings.ok_class, settings.next_code)
    return replace(table, temperature=fit_temperature(distances, held_out.targets))


def evenly(count: int, most: int) -> NDArray[np.int64]:
    """At most `most` of `count` rows, evenly spread."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def spread_sample(points: Floats) -> Floats:
    return points[evenly(len(points), SAMPLE_SIZE)]


def upper_quantile(values: NDArray[np.float64], rate: float) -> float:
    """The level that a new value exceeds with probability `rate`.

    A new value exceeds the k-th largest of n with probability k / (n + 1). Where n is too small for the
    rate, the tail past the largest is taken to be exponential.
    """
    descending = np.sort(values)[::-1]
    rank = rate * (len(values) + 1)
    if rank >= 1:
        return float(np.interp(rank - 1, np.arange(len(values)), descending))
    tail = descending[: max(len(values) // 5, 3)]
    tail_scale = (tail[:-1] - tail[-1]).mean() if len(tail) > 2 else abs(tail[0]) / 4
    return float(descending[0] - tail_scale * math.log(rank))


def fit_temperature(distances: NDArray[np.float64], targets: NDArray[np.int64]) -> float:
    """Temperature scaling, against the top score's log loss.

    Targets are smoothed as Platt does, so a flawless validation set cannot drive confidence to 1.
    """
    gaps = distances - distances.min(1, keepdims=True)
    count = len(targets)
    wanted = np.where(distances.argmin(1) == targets, (count + 1) / (count + 2), 1 / (count + 2))

    def loss(temperature: float) -> float:
        score = (1 / np.exp(-gaps / temperature).sum(1)).clip(1e-9, 1 - 1e-9)
        return float(-(wanted * np.log(score) + (1 - wanted) * np.log1p(-score)).mean())

    return float(min(max(gaps.mean(), 1e-9) * np.geomspace(0.003, 3, 121), key=loss))
