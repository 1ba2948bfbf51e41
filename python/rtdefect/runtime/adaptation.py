"""The Lie-group paper's update (equation 13): unlabelled frames move the class means."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtdefect.errors import InputError, VerificationError
from rtdefect.runtime.classes import ClassTable, Floats

# A class moves only if it has this share of the busiest class's frames. The busiest go first, and so win
# back their own strays; a class whose few frames could all be such strays is left where it is.
_ACTIVE_SHARES = (0.5, 0.5, 0.1)


@dataclass(frozen=True)
class Adaptation:
    frames: int
    unknown: int  # left out
    used: dict[str, int]  # per class that moved, the frames nearest to it


def updated_means(means: Floats, counts: NDArray[Any], sums: NDArray[Any], totals: NDArray[Any]) -> Floats:
    """(S μ + Σ p f) / (S + Σ p), from C means of S pictures each, and per class Σ p f and Σ p."""
    return ((counts[:, None] * means + sums) / (counts + totals)[:, None]).astype(np.float32)


def adapted(table: ClassTable, points: Floats) -> tuple[ClassTable, Adaptation]:
    known = points[~table.decide_points(points)["unknown"]]
    if not len(known):
        raise InputError(f"none of the {len(points)} frames is like a known class, so there is nothing to adapt to")
    counts, updated = np.array([row.count for row in table.rows]), table
    for share in _ACTIVE_SHARES:
        verdicts = updated.decide_points(known)
        nearest = verdicts["nearest"]
        frames = np.bincount(nearest, minlength=len(counts))
        is_active = frames >= share * frames.max()
        # Only a frame's nearest class counts it: a thousand small probabilities would outweigh five pictures.
        weights, sums = verdicts["score"] * is_active[nearest], np.zeros(table.means.shape)
        np.add.at(sums, nearest, weights[:, None] * known)
        means = updated_means(table.means, counts, sums, np.bincount(nearest, weights, len(counts)))
        updated = replace(table, rows=tuple(replace(r, mean=mean) for r, mean in zip(table.rows, means, strict=True)))

    _check_no_worse(table, updated)
    used = {name: int(count) for name, count, active in zip(table.names, frames, is_active, strict=True) if active}
    return updated, Adaptation(len(points), len(points) - len(known), used)


def _check_no_worse(before: ClassTable, after: ClassTable) -> None:
    sample = np.concatenate([row.sample for row in before.rows])
    targets = np.repeat(np.arange(len(before.rows)), [len(row.sample) for row in before.rows])
    was, now = (table.decide_points(sample)["nearest"] == targets for table in (before, after))
    if now.sum() < was.sum():
        raise VerificationError(
            f"adapting would get {now.sum()} of the {len(sample)} enrolled pictures right, down from {was.sum()}, "
            f"first losing {before.names[targets[(was & ~now).argmax()]]}; the engine is unchanged. "
            "Enrol labelled pictures from the line instead"
        )
