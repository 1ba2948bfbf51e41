"""Accuracy under the ways in which a line's camera drifts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import Pixels, compressed
from rtdefect.evaluation.scoring import Evaluation, answers_of
from rtdefect.progress import tracked
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.fitting import evenly

MAX_PICTURES = 2000

DRIFTS: dict[str, Callable[[Pixels, np.random.Generator], NDArray[Any]]] = {
    "none": lambda grey, _: grey,
    "gain 0.7": lambda grey, _: grey * np.float32(0.7),
    "gain 1.3": lambda grey, _: grey * np.float32(1.3),
    "noise of 8 grey levels": lambda grey, rng: grey + 8 * rng.standard_normal(grey.shape, np.float32),
    "blur of 1 px": lambda grey, _: cv2.GaussianBlur(grey, (0, 0), 1),
    "30% light gradient": lambda grey, _: grey * np.linspace(0.85, 1.15, grey.shape[1], dtype=np.float32),
    "JPEG quality 60": lambda grey, _: compressed(grey, 60),
}


@dataclass(frozen=True)
class DriftScore:
    pictures: int
    accuracy: float
    unknown_share: float


def score_drifts(engine: Engine, evaluation: Evaluation) -> dict[str, DriftScore]:
    """Each drift is applied to the camera's own pixels, before the resize."""
    rows, rng = evenly(len(evaluation.targets), MAX_PICTURES), np.random.default_rng(0)
    points = []
    for row in tracked(rows, "Drifting"):
        grey = to_grey(evaluation.pictures.samples[row].path, engine.frame_spec.bit_depth)
        points.append(engine.embed([np.rint(f(grey, rng)).clip(0, 255).astype(np.uint8) for f in DRIFTS.values()]))
    scores = {}
    for name, drifted in zip(DRIFTS, np.stack(points, 1), strict=True):
        verdicts = engine.classes.decide_points(drifted)
        is_right = answers_of(verdicts, len(engine.classes.rows)) == evaluation.targets[rows]
        scores[name] = DriftScore(len(rows), float(is_right.mean()), float(verdicts["unknown"].mean()))
    return scores
