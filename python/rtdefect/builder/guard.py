"""The accuracy guard: does a candidate still give FP32's answers, class by class?"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtdefect.builder.evidence import Evidence
from rtdefect.data.pictures import Pixels
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import UNKNOWN_CODE, Floats, Verdicts, to_points
from rtdefect.runtime.engine_file import Precision
from rtdefect.runtime.selftest import TOLERANCES, probe_frames, relative_error

Runner = Callable[[Pixels], Floats]

_MAX_SCORE_SHIFT = 0.05  # mean, per class; it sees damage that a few dozen verdicts are too coarse to show
_MAX_FLAG_CHANGES = 0.03  # the share of all pictures that may cross the unknown threshold


@dataclass(frozen=True)
class Finding:
    objection: str | None
    changed: int = 0  # pictures whose code changed


class Guard:
    def __init__(self, reference: Runner, card: Card, evidence: Evidence | None, max_drop: float) -> None:
        self._table = card.classes
        self._evidence = evidence
        self._max_drop = max_drop
        self._probes = probe_frames(*card.frames.shape)
        self._probe_points = to_points(reference(self._probes), self._table.metric)
        if evidence:
            self._reference = self._table.decide(reference(evidence.guard))
            self._targets = np.where(evidence.guard_targets < 0, self._reference["nearest"], evidence.guard_targets)

    def examine(self, run: Runner, precision: Precision) -> Finding:
        with np.errstate(all="ignore"):
            points = to_points(run(self._probes), self._table.metric)
        if not np.isfinite(points).all():
            return Finding("its output is not finite for a black, white or grainy frame")
        # Generated frames lie outside INT8's calibrated ranges, so only real pictures can judge that.
        error = relative_error(points, self._probe_points)
        if precision != "int8" and error > TOLERANCES[precision]:
            return Finding(f"it moves the embeddings of generated frames by {error:.1%}")
        return self._compare(run(self._evidence.guard)) if self._evidence else Finding(None)

    def _compare(self, outputs: Floats) -> Finding:
        reference, verdicts = self._reference, self._table.decide(outputs)
        changed = int((verdicts["code"] != reference["code"]).sum())
        if not verdicts["code"].all():
            return Finding("its output is not finite for some pictures", changed)
        lost = np.sign(self._merit(reference) - self._merit(verdicts))
        for row, name in enumerate(self._table.names):
            members = self._targets == row
            if not members.any():
                continue
            if lost[members].sum() > self._max_drop * members.sum():
                return Finding(f"it loses {lost[members].sum()} of {members.sum()} pictures of {name}", changed)
            shift = abs(verdicts["score"] - reference["score"])[members].mean()
            if shift > _MAX_SCORE_SHIFT + self._max_drop:
                return Finding(f"it moves the confidence in {name} by {shift:.2f}", changed)
        flags = int((verdicts["unknown"] != reference["unknown"]).sum())
        if flags > max((_MAX_FLAG_CHANGES + self._max_drop) * len(outputs), 1):
            return Finding(f"it changes the unknown flag of {flags} of {len(outputs)} pictures", changed)
        return Finding(None, changed)

    def _merit(self, verdicts: Verdicts) -> NDArray[np.int64]:
        """1 for the right code, -1 for a defect that passes as ok, and 0 for any other mistake."""
        is_plain = verdicts["code"] != UNKNOWN_CODE
        is_right = verdicts["nearest"] == self._targets
        return is_plain * np.where(is_right, 1, -1 * (verdicts["nearest"] == self._table.ok_index))
