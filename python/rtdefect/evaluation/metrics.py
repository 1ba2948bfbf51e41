"""Classification scores. These few run on the base install, which has no scikit-learn."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Z_95 = 1.959964
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class ClassScores:
    pictures: int
    precision: float
    recall: float
    f1: float
    precision_interval: tuple[float, float]
    recall_interval: tuple[float, float]


@dataclass(frozen=True)
class CalibrationBin:
    pictures: int
    confidence: float
    accuracy: float


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """95%. Unlike the normal approximation, it stays honest at 100% right."""
    if not trials:
        return 0.0, 1.0
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    half = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def confusion_matrix(targets: NDArray[Any], answers: NDArray[Any], size: int) -> NDArray[np.int64]:
    """A row per true class and a column per answer."""
    return np.bincount(targets.astype(np.int64) * size + answers, minlength=size * size).reshape(size, size)


def class_scores(confusion: NDArray[np.int64], row: int) -> ClassScores:
    right, actual, claimed = (
        int(count) for count in (confusion[row, row], confusion[row].sum(), confusion[:, row].sum())
    )
    return ClassScores(
        actual,
        right / max(claimed, 1),
        right / max(actual, 1),
        2 * right / max(actual + claimed, 1),
        wilson_interval(right, claimed),
        wilson_interval(right, actual),
    )


def calibration_bins(scores: NDArray[Any], is_right: NDArray[np.bool_]) -> list[CalibrationBin]:
    bins = np.minimum((scores * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    members = (bins == index for index in np.unique(bins))
    return [CalibrationBin(int(m.sum()), float(scores[m].mean()), float(is_right[m].mean())) for m in members]


def expected_calibration_error(bins: list[CalibrationBin]) -> float:
    return sum(b.pictures * abs(b.confidence - b.accuracy) for b in bins) / sum(b.pictures for b in bins)


def auroc(positives: NDArray[Any], negatives: NDArray[Any]) -> float:
    """The chance that a positive outscores a negative. Ties count half."""
    ordered = np.sort(negatives)
    beaten = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))
