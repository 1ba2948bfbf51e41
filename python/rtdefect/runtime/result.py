"""What `predict` and `submit` return."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtdefect.errors import InferenceError
from rtdefect.runtime.classes import NOT_INSPECTED_CODE, NOT_INSPECTED_LABEL, ClassTable, Verdicts

NOT_FINITE = "the network's output is not finite; rebuild the engine at a higher precision"


class Verdict(NamedTuple):
    """One frame's answer, with the fields of `Result`. Code 0 means that there is none, and `reason` says why."""

    label: str
    code: int
    score: float
    unknown: bool
    novelty: float
    engine: str
    reason: str = ""

    @property
    def inspected(self) -> bool:
        return self.code != NOT_INSPECTED_CODE


def not_inspected(reason: str) -> Verdict:
    return Verdict(NOT_INSPECTED_LABEL, NOT_INSPECTED_CODE, 0.0, True, 0.0, "", reason)


def verdict_list(verdicts: Verdicts, classes: ClassTable, engine: str) -> list[Verdict]:
    labels = classes.labels_by_code
    return [
        Verdict(labels[code], code, score, unknown, novelty, engine) if code else not_inspected(NOT_FINITE)
        for code, _, score, novelty, unknown in verdicts.tolist()
    ]


class Result:
    """One verdict per frame, in order. It belongs to the caller: no later call changes it."""

    __slots__ = ("codes", "engine", "labels", "novelty", "scores", "unknown")

    labels: list[str]  # the nearest class; "unknown" where the frame is unknown and that class is ok
    codes: NDArray[np.int32]  # the label's stable code
    scores: NDArray[np.float32]  # calibrated confidence in the nearest class
    unknown: NDArray[np.bool_]  # the frame is like no known class
    novelty: NDArray[np.float32]  # distance from the nearest class over its threshold; above 1 is unknown
    engine: str  # the id of the engine that answered

    def __init__(self, verdicts: Verdicts, classes: ClassTable, engine: str) -> None:
        self.codes = verdicts["code"]
        try:
            self.labels = list(map(classes.labels_by_code.__getitem__, self.codes.tolist()))
        except KeyError:
            raise InferenceError(f"frame {self.codes.argmin()} was not inspected: {NOT_FINITE}") from None
        self.scores = verdicts["score"]
        self.unknown = verdicts["unknown"]
        self.novelty = verdicts["novelty"]
        self.engine = engine

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Result({self.rows()})"

    def rows(self) -> list[dict[str, Any]]:
        """One dictionary of plain Python values per frame."""
        keys = ("label", "code", "score", "unknown", "novelty")
        columns = (array.tolist() for array in (self.codes, self.scores, self.unknown, self.novelty))
        return [dict(zip(keys, row, strict=True)) for row in zip(self.labels, *columns, strict=True)]
