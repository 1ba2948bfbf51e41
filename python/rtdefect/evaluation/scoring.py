"""`rtdefect eval`: which pictures to score, and the scores."""

import logging
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.dataset import read_dataset
from rtdefect.data.samples import Sample, match_class
from rtdefect.errors import InferenceError, InputError
from rtdefect.evaluation import metrics
from rtdefect.evaluation.embedding import Embedded, embed_samples
from rtdefect.files import StrPath
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import UNKNOWN_CODE, UNKNOWN_LABEL, Verdicts, distances_between
from rtdefect.runtime.engine import Engine

log = logging.getLogger(__name__)

SplitChoice = Literal["auto", "all", "train", "val", "test"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    card: Card
    split: str
    pictures: Embedded  # of the engine's classes
    targets: NDArray[np.int64]
    strangers: Embedded  # of classes that the engine lacks

    @property
    def verdicts(self) -> Verdicts:
        return self.pictures.verdicts

    @cached_property
    def answers(self) -> NDArray[np.int64]:
        return answers_of(self.verdicts, len(self.card.classes.rows))

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """The last row and column are for the label `unknown`."""
        return metrics.confusion_matrix(self.targets, self.answers, len(self.card.classes.rows) + 1)

    @cached_property
    def calibration(self) -> list[metrics.CalibrationBin]:
        return metrics.calibration_bins(self.verdicts["score"], self.verdicts["nearest"] == self.targets)

    def summary(self) -> dict[str, Any]:
        names, is_right = self.card.classes.names, self.answers == self.targets
        per_class = {names[row]: asdict(metrics.class_scores(self.confusion, row)) for row in np.unique(self.targets)}
        is_unseen = np.array([each not in self.card.trained_on for each in self.pictures.fingerprints])
        return {
            "split": self.split,
            "pictures": len(is_right),
            "accuracy": float(is_right.mean()),
            "accuracy_interval": metrics.wilson_interval(int(is_right.sum()), len(is_right)),
            **{key: float(np.mean([s[key] for s in per_class.values()])) for key in ("precision", "recall", "f1")},
            "calibration_error": metrics.expected_calibration_error(self.calibration),
            "unknown_share": float(self.verdicts["unknown"].mean()),
            "trained_on": int((~is_unseen).sum()),
            "accuracy_untrained": float(is_right[is_unseen].mean()) if is_unseen.any() else None,
            "detection": self._detection(),
            "classes": per_class,
            "confusion": {"labels": [*names, UNKNOWN_LABEL], "counts": self.confusion[:-1].tolist()},
            "other_classes": self._other_classes(),
            "errors": self.pictures.faults,
        }

    def _other_classes(self) -> dict[str, dict[str, float]]:
        labels = np.array([sample.label for sample in self.strangers.samples])
        flags = {label: self.strangers.verdicts["unknown"][labels == label] for label in sorted(set(labels.tolist()))}
        return {label: {"pictures": len(each), "unknown_share": float(each.mean())} for label, each in flags.items()}

    def _detection(self) -> dict[str, Any] | None:
        """Defective against clean, whatever the class, known or not. Anything but a plain ok is an alarm."""
        table, strangers = self.card.classes, self.strangers
        is_clean = np.append(self.targets == table.ok_index, np.zeros(len(strangers.samples), bool))
        is_alarm = np.append(self.answers, answers_of(strangers.verdicts, len(table.rows))) != table.ok_index
        if is_clean.all() or not is_clean.any() or len(table.rows) < 2:
            return None
        distances = distances_between(np.concatenate([self.pictures.points, strangers.points]), table.means)
        leads = distances[:, table.ok_index] ** 2 - np.delete(distances, table.ok_index, 1).min(1) ** 2
        return {
            "auroc": metrics.auroc(leads[~is_clean], leads[is_clean]),
            "found": float(is_alarm[~is_clean].mean()),
            "false_alarms": float(is_alarm[is_clean].mean()),
            "false_alarms_interval": metrics.wilson_interval(int(is_alarm[is_clean].sum()), int(is_clean.sum())),
            "clean_pictures": int(is_clean.sum()),
        }


def answers_of(verdicts: Verdicts, class_count: int) -> NDArray[np.int64]:
    """The row of each verdict's label, with `class_count` for the label `unknown`."""
    if not verdicts["code"].all():
        raise InferenceError("the network's output is not finite for some pictures; rebuild at a higher precision")
    return np.where(verdicts["code"] == UNKNOWN_CODE, class_count, verdicts["nearest"]).astype(np.int64)


def given_split(samples: list[Sample], split: SplitChoice) -> tuple[str, list[Sample]]:
    """`auto` is the test part where DATA has one, and else everything."""
    if split == "auto":
        split = "test" if any(sample.split == "test" for sample in samples) else "all"
    return split, [sample for sample in samples if split == "all" or sample.split in (split, None)]


def evaluate(engine: Engine, data: StrPath, split: SplitChoice = "auto") -> Evaluation:
    card, table = engine.card, engine.classes
    part, samples = given_split(read_dataset(data, table.ok_class), split)
    labels = sorted({sample.label for sample in samples})
    rows = {label: table.names.index(name) for label in labels if (name := match_class(label, table.names))}
    if samples and not rows:
        raise InputError(
            f"{data} shares no class with the engine. It has: {', '.join(labels)}. The engine has: "
            f"{', '.join(table.names)}. Rename the classes, or enrol them first"
        )
    embedded = within_split(embed_samples(engine, samples), part, card)
    known = [index for index, sample in enumerate(embedded.samples) if sample.label in rows]
    if not known:
        raise InputError(f"{data} has no readable {part} pictures of the engine's classes; try --split all")

    strangers = embedded.subset([index for index, sample in enumerate(embedded.samples) if sample.label not in rows])
    if others := sorted({sample.label for sample in strangers.samples}):
        log.warning("the engine has no class for %s; those pictures count only as defects to find", ", ".join(others))
    targets = np.array([rows[embedded.samples[index].label] for index in known])
    return Evaluation(card, part, embedded.subset(known), targets, strangers)


def within_split(embedded: Embedded, split: str, card: Card) -> Embedded:
    """Pictures with no given split belong where training dealt them."""
    if split == "all":
        return embedded
    dealt = {"train": card.trained_on, "val": card.validated_on, "test": card.tested_on}[split]
    dealt = dealt if split == "train" else dealt - card.trained_on  # those may have been enrolled since
    pairs = enumerate(zip(embedded.samples, embedded.fingerprints, strict=True))
    return embedded.subset([row for row, (sample, fingerprint) in pairs if sample.split or fingerprint in dealt])
