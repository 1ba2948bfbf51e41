"""The class table: all that stands between an embedding and a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.samples import match_class
from rtdefect.errors import InputError
from rtdefect.ops import _cpu, cpu

Floats = NDArray[np.float32]
Verdicts = NDArray[np.void]  # records of code, nearest, score, novelty and unknown
Metric = Literal["euclidean", "log"]

NOT_INSPECTED_CODE = _cpu.NOT_INSPECTED_CODE
UNKNOWN_CODE = _cpu.UNKNOWN_CODE
UNKNOWN_LABEL = "unknown"
NOT_INSPECTED_LABEL = "not inspected"
BLANK_NOVELTY = 2.0
MAX_CLASSES = 10_000
SAMPLE_SIZE = 20


@dataclass(frozen=True, eq=False)
class KnownClass:
    """One class. Its vectors are points: embeddings in the space where distance is Euclidean."""

    name: str
    code: int
    mean: Floats  # D
    count: int  # pictures behind the mean
    threshold: float  # a frame that is nearest to this class but further away is unknown
    sample: Floats  # at most SAMPLE_SIZE x D

    @property
    def spread(self) -> float:
        """The root mean square distance of its pictures from their true mean; 0 with one picture."""
        return math.sqrt(np.square(self.sample - self.mean).sum(1).mean() * self.count / max(self.count - 1, 1))


@dataclass(frozen=True, eq=False)
class ClassTable:
    rows: tuple[KnownClass, ...]
    metric: Metric
    temperature: float  # scores are the softmax of -distance / temperature
    unknown_rate: float  # the share of known frames that the thresholds were set to flag
    ok_class: str
    next_code: int  # codes below this are spent, even those of removed classes

    def __post_init__(self) -> None:
        if not 1 <= len(self.rows) <= MAX_CLASSES:
            raise InputError(f"a class table holds 1 to {MAX_CLASSES} classes, not {len(self.rows)}")
        if len(set(self.names)) < len(self.rows) or len({row.code for row in self.rows}) < len(self.rows):
            raise InputError("two classes share a name or a code")
        if not all(NOT_INSPECTED_CODE < row.code < self.next_code <= UNKNOWN_CODE for row in self.rows):
            raise InputError(f"class codes must lie between {NOT_INSPECTED_CODE} and {UNKNOWN_CODE}")
        if self.means.ndim != 2 or any(row.sample.shape[1:] != (self.width,) for row in self.rows):
            raise InputError("the classes' vectors differ in length")
        scales = [self.temperature, *(row.threshold for row in self.rows)]
        if not np.isfinite(self.means).all() or not all(0 < scale < math.inf for scale in scales):
            raise InputError("the class table holds values that are not finite")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(row.name for row in self.rows)

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        return np.array([row.code for row in self.rows], np.int32)

    @cached_property
    def means(self) -> Floats:
        return np.stack([row.mean for row in self.rows], dtype=np.float32)

    @cached_property
    def thresholds(self) -> Floats:
        return np.array([row.threshold for row in self.rows], np.float32)

    @cached_property
    def labels_by_code(self) -> dict[int, str]:
        return {row.code: row.name for row in self.rows} | {UNKNOWN_CODE: UNKNOWN_LABEL}

    @cached_property
    def typical_spread(self) -> float:
        spreads = [row.spread for row in self.rows if row.count > 1]
        return float(np.median(spreads) if spreads else np.median(self.thresholds) / 3)

    @cached_property
    def typical_scatter(self) -> float:
        samples = (row.sample - row.mean for row in self.rows if len(row.sample) >= 5)
        return float(np.median([log_scatter(np.linalg.norm(each, axis=1)) for each in samples] or [0.2]))

    @property
    def width(self) -> int:
        return self.means.shape[1]

    @cached_property
    def ok_index(self) -> int:
        """-1 if there is no such class. A folder named OK is that class too."""
        name = match_class(self.ok_class, self.names)
        return -1 if name is None else self.names.index(name)

    @cached_property
    def unknown_codes(self) -> NDArray[np.int32]:
        """What an unknown frame gets, by its nearest class."""
        return np.where(np.arange(len(self.rows)) == self.ok_index, UNKNOWN_CODE, self.codes).astype(np.int32)

    @cached_property
    def decide(self) -> _cpu.Decider:
        """Called with NxD outputs of the network, returns their verdicts."""
        return self._decider(logarithmic=self.metric == "log")

    @cached_property
    def decide_points(self) -> _cpu.Decider:
        return self._decider(logarithmic=False)

    def reject(self, verdicts: Verdicts, rows: Sequence[int]) -> Verdicts:
        """Makes blank frames unknown. A network may place them anywhere, even amid the smoothest class."""
        for row in rows:
            code, nearest, score, novelty, _ = verdicts[row].item()
            if code != NOT_INSPECTED_CODE:
                verdicts[row] = self.unknown_codes[nearest], nearest, score, max(novelty, BLANK_NOVELTY), True
        return verdicts

    def check_replaceable_by(self, new: Mapping[int, str], action: str) -> None:
        check_codes_kept(self.labels_by_code, new, action, self.next_code)

    def _decider(self, logarithmic: bool) -> _cpu.Decider:
        return _cpu.Decider(
            cpu.kernels(), self.means, self.thresholds, self.codes, self.ok_index, logarithmic, self.temperature
        )


def log_scatter(distances: NDArray[Any]) -> float:
    """How much distances vary, as a share. It is small in many dimensions, where they all look alike."""
    return float(np.log(np.maximum(distances, distances.mean() / 4 + 1e-12)).std())


def to_points(outputs: Floats, metric: Metric) -> Floats:
    """The network's outputs, in the space where the model's own distance is the Euclidean one."""
    return np.log(outputs) if metric == "log" else outputs


def distances_between(points: Floats, means: Floats) -> NDArray[np.float64]:
    """NxC Euclidean distances in float64, for fitting; verdicts come from the native kernel."""
    a, b = points.astype(np.float64), means.astype(np.float64)
    return np.sqrt(np.maximum((a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1), 0))


def check_class_name(name: str) -> None:
    if match_class(name, (UNKNOWN_LABEL, NOT_INSPECTED_LABEL)):
        raise InputError(f"no class can be named {name}, since verdicts use that label; rename it, or leave it out")


def check_codes_kept(old: Mapping[int, str], new: Mapping[int, str], action: str, old_next_code: int = 0) -> None:
    """Refuses labels under which a PLC, programmed for `old`, would misread a code or wait for it in vain."""
    changes = [
        f"code {code} ({name}) would " + (f"mean {new[code]}" if code in new else "be dropped")
        for code, name in old.items()
        if code != UNKNOWN_CODE and not (code in new and match_class(name, (new[code],)))
    ]
    changes += (
        f"code {c}, once a removed class's, would mean {new[c]}" for c in new if c < old_next_code and c not in old
    )
    if changes:
        raise InputError(
            f"{action} changes the class codes: {'; '.join(changes[:6])}. "
            "Train with --codes-from to keep them, or accept the change with --force (force=True)"
        )
