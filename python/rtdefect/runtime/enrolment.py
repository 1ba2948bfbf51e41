"""Adding, extending, replacing and removing classes. Only the table changes; nothing is compiled."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from rtdefect.data.frames import Frame, frame_name
from rtdefect.data.samples import clean_label, match_class
from rtdefect.errors import InferenceError, InputError
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable, Floats, KnownClass, check_class_name, distances_between, log_scatter
from rtdefect.runtime.fitting import spread_sample
from rtdefect.runtime.window import Window

log = logging.getLogger(__name__)

_SCATTER_PRIOR = 3  # the other classes' scatter counts as this many pictures
_CONFUSED_SHARE = 0.2
_CROP_SLACK = 1.5


@dataclass(frozen=True)
class Enrolment:
    changes: dict[str, str]  # per class: added, extended, replaced or removed
    warnings: list[str]
    false_alarms: tuple[float, float] | None  # of a window engine, before and after, on its held-out clean frames


def check_example(shape: tuple[int, ...], frame: Frame, index: int, card: Card) -> None:
    side = card.frames.trained_height_px
    if card.window and not all(side / _CROP_SLACK <= length <= side * _CROP_SLACK for length in shape):
        raise InputError(
            f"{frame_name(frame, index)} is {shape[1]}x{shape[0]}, and this engine judges windows of {side} px; "
            "give boxes, masks, or crops of that size with the defect in the middle"
        )
    card.frames.check_size(shape, frame, index)


def enrolled(
    table: ClassTable,
    points: Mapping[str, Floats],
    replacing: bool = False,
    removing: Collection[str] = (),
    window: Window | None = None,
) -> tuple[ClassTable, Enrolment]:
    """A class keeps its code for life, and a removed class's code is never given out again."""
    rows = dict(zip(table.names, table.rows, strict=True))
    changes: dict[str, str] = {}
    for label in removing:
        if (gone := match_class(clean_label(label), table.names)) is None:
            raise InputError(f"there is no class {label} to remove; the classes are {', '.join(table.names)}")
        rows.pop(gone, None)
        changes[gone] = "removed"

    next_code = table.next_code
    for label, examples in points.items():
        name = match_class(clean_label(label), tuple(rows)) or clean_label(label)
        if not name or not len(examples):
            raise InputError(f"the class {label!r} needs a name and at least one picture")
        if not np.isfinite(examples).all():
            raise InferenceError(f"the network's output is not finite for a picture of {name}; nothing was enrolled")
        if window and name == table.names[table.ok_index]:
            raise InputError(f"a window engine's {name} holds its false-alarm rate, and only training changes it")
        if name not in rows:
            check_class_name(name)
            rows[name], changes[name] = _new_class(name, next_code, examples, table), "added"
            next_code += 1
        elif replacing and name not in changes:
            rows[name], changes[name] = _new_class(name, rows[name].code, examples, table), "replaced"
        else:
            rows[name] = _extended(rows[name], examples, table)
            changes.setdefault(name, "extended")

    updated = replace(table, rows=tuple(rows.values()), next_code=next_code)
    warnings = _confusions(updated, [name for name in changes if name in rows])
    if window and updated.ok_index < 0:
        raise InputError(f"a window engine cannot lose {table.ok_class}: it would call all of a strip defective")
    false_alarms = (window.false_alarms(table), window.false_alarms(updated)) if window else None
    if window and false_alarms and false_alarms[1] > max(1.5 * window.false_alarm_rate, false_alarms[0]):
        warnings.append(f"false alarms rise to {false_alarms[1]:.0%} of clean frames; train on the new class instead")
    for warning in warnings:
        log.warning("%s", warning)
    return updated, Enrolment(changes, warnings, false_alarms)


def _new_class(name: str, code: int, points: Floats, table: ClassTable) -> KnownClass:
    mean = points.mean(0)
    return KnownClass(name, code, mean, len(points), _threshold(points, mean, table), spread_sample(points))


def _extended(row: KnownClass, points: Floats, table: ClassTable) -> KnownClass:
    count = row.count + len(points)
    mean = ((row.count * row.mean + points.sum(0)) / count).astype(np.float32)
    both = np.concatenate([row.sample, points])
    threshold = _threshold(both, mean, table)
    if row.count > len(row.sample):  # the old threshold rests on more pictures than were kept
        threshold = max(threshold, row.threshold)
    return KnownClass(row.name, row.code, mean, count, threshold, spread_sample(both))


def _threshold(points: Floats, mean: Floats, table: ClassTable) -> float:
    """How far another picture of this class may fall from `mean`, but for the table's unknown rate.

    Its spread, and the scatter of its distances, are pooled with those of the other classes, so a single
    picture will do. The fewer there are, the less sure both, and the wider the margin.
    """
    count, distances = len(points), np.linalg.norm(points - mean, axis=1).astype(np.float64)
    prior = max(table.typical_spread, distances_between(mean[None], table.means).min() / 2)
    spread = math.sqrt((prior**2 / 2 + np.square(distances).sum()) / (count - 0.5))
    own = count * log_scatter(distances) ** 2
    scatter = math.sqrt((_SCATTER_PRIOR * table.typical_scatter**2 + own) / (_SCATTER_PRIOR + max(count - 2, 0)))
    margin = math.exp(NormalDist().inv_cdf(1 - table.unknown_rate) * scatter * math.sqrt(1.3 + 2 / count))
    return max(spread * math.sqrt(1 + 1 / count) * margin, 1e-6)


def _confusions(table: ClassTable, names: list[str]) -> list[str]:
    pairs = set()
    for name in names if len(table.rows) > 1 else ():
        index = table.names.index(name)
        gaps = distances_between(table.means[index][None], table.means)[0]
        gaps[index] = np.inf
        neighbours = np.argsort(gaps)[: min(3, len(gaps) - 1)]
        pairs |= {tuple(sorted((index, int(other)))) for other in neighbours if _confused(table, index, other)}
    return [
        f"{table.names[second]} cannot be told from {table.names[first]}; add pictures, or merge the two"
        for first, second in sorted(pairs)
    ]


def _confused(table: ClassTable, first: int, second: int) -> bool:
    """Whether many pictures of either lie nearer the other, or the gap is no more than sampling would give."""
    a, b = table.rows[first], table.rows[second]
    for own, other in ((a, b), (b, a)):
        if own.count > 1:
            without_itself = np.linalg.norm(own.sample - own.mean, axis=1) * own.count / (own.count - 1)
            if np.mean(np.linalg.norm(own.sample - other.mean, axis=1) < without_itself) > _CONFUSED_SHARE:
                return True
    spread = max(a, b, key=lambda row: row.count).spread or table.typical_spread
    return bool(np.linalg.norm(a.mean - b.mean) <= 1.25 * spread * math.sqrt(1 / a.count + 1 / b.count))
