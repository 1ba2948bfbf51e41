"""`eval --report`: why an engine can, or cannot, be trusted."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from rtdefect.data.frames import to_grey
from rtdefect.evaluation import labels
from rtdefect.evaluation.drift import DriftScore
from rtdefect.evaluation.scoring import Evaluation
from rtdefect.report import plots
from rtdefect.report.heatmap import HeatMaps
from rtdefect.report.pages import write_page
from rtdefect.runtime.classes import UNKNOWN_LABEL
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.fitting import evenly

# These bound the page's size and time for any number of pictures and classes.
_MAP_POINTS = 2000
_MATRIX_CLASSES = 30
_PICTURES = 24
_DUPLICATES = 200


def write_report(engine: Engine, evaluation: Evaluation, drifts: dict[str, DriftScore], path: Path) -> None:
    names, heat_maps = (*engine.classes.names, UNKNOWN_LABEL), HeatMaps(engine)

    def shown(row: int) -> dict[str, Any]:
        sample = evaluation.pictures.samples[row]
        grey = to_grey(sample.path, engine.frame_spec.bit_depth)
        verdict = {"answer": names[evaluation.answers[row]], "score": evaluation.verdicts["score"][row]}
        return {"sample": sample, "grey": grey, "heat": heat_maps.overlay(grey), **verdict}

    mistakes, duplicates = labels.mistakes(evaluation), labels.duplicates(evaluation)
    curves = engine.card.training.get("curves")
    write_page(
        path,
        "evaluation.html",
        engine=engine,
        summary=evaluation.summary(),
        matrix=_matrix(evaluation, names),
        reliability=plots.reliability(evaluation.calibration),
        class_map=_class_map(evaluation),
        curves=plots.loss_curves(curves) if curves else "",
        drifts=drifts,
        mistake_count=len(mistakes),
        mistakes=[shown(row) for row in mistakes[:_PICTURES]],
        doubts=[(shown(d.row), d.neighbours_agreeing) for d in labels.doubtful_labels(evaluation, _PICTURES)],
        neighbours=labels.NEIGHBOURS,
        duplicate_count=len(duplicates),
        duplicates=duplicates[:_DUPLICATES],
    )


def _matrix(evaluation: Evaluation, names: tuple[str, ...]) -> dict[str, Any]:
    """Of many classes, those with the most mistakes."""
    counts = evaluation.confusion
    totals = counts.sum(1)
    present = np.flatnonzero(totals + counts.sum(0))
    errors = (totals + counts.sum(0) - 2 * counts.diagonal())[present]
    kept = np.sort(present[np.argsort(-errors, kind="stable")[:_MATRIX_CLASSES]])
    rows = [
        (names[row], [(counts[row, column], counts[row, column] / totals[row], row == column) for column in kept])
        for row in kept
        if totals[row]
    ]
    return {"columns": [names[column] for column in kept], "rows": rows, "is_partial": len(kept) < len(present)}


def _class_map(evaluation: Evaluation) -> str:
    rows = evenly(len(evaluation.targets), _MAP_POINTS)
    points = evaluation.pictures.points[rows]
    if len(np.unique(points, axis=0)) < 5:
        return ""
    places = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0).fit_transform(points)
    is_wrong = evaluation.answers != evaluation.targets
    return plots.class_map(places, evaluation.targets[rows], is_wrong[rows], evaluation.card.classes.names)
