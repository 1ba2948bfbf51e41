"""Finding labels that deserve a second look."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rtdefect.data.samples import Sample
from rtdefect.evaluation.scoring import Evaluation

NEIGHBOURS = 5
_MIN_SCORE = 0.8


@dataclass(frozen=True)
class Doubt:
    row: int
    neighbours_agreeing: int  # with the engine, not with the label


def duplicates(evaluation: Evaluation) -> list[list[Sample]]:
    """Groups of identical pictures; those filed under several classes come first."""
    copies = defaultdict(list)
    for sample, fingerprint in zip(evaluation.pictures.samples, evaluation.pictures.fingerprints, strict=True):
        copies[fingerprint].append(sample)
    groups = (group for group in copies.values() if len(group) > 1)
    return sorted(groups, key=lambda group: -len({sample.label for sample in group}))


def mistakes(evaluation: Evaluation) -> list[int]:
    """Their rows, the most confident first."""
    rows = np.flatnonzero(evaluation.answers != evaluation.targets)
    return rows[np.argsort(-evaluation.verdicts["score"][rows], kind="stable")].tolist()


def doubtful_labels(evaluation: Evaluation, most: int) -> list[Doubt]:
    """Confident mistakes where most of the nearest pictures carry the label that the engine gave."""
    points, doubts = evaluation.pictures.points, list[Doubt]()
    half_squares = np.square(points).sum(1) / 2
    for row in mistakes(evaluation):
        if len(doubts) == most or evaluation.verdicts["score"][row] < _MIN_SCORE:
            break
        order = np.argsort(half_squares - points @ points[row])[: NEIGHBOURS + 1]
        agreeing = int((evaluation.targets[order[order != row][:NEIGHBOURS]] == evaluation.answers[row]).sum())
        if agreeing > NEIGHBOURS / 2:
            doubts.append(Doubt(row, agreeing))
    return doubts
