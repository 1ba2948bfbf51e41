"""Soft optimisation knowledge distillation (ISIJ International 65(1), 2025, pages 104-110).

loss = α T² KL(teacher ‖ student, both at temperature T) + (1 - α) cross-entropy

α falls to zero, so the student starts on the teacher's opinions and ends on the labels.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rtdefect.data.split import Splits
from rtdefect.models.pretrained import architecture_of
from rtdefect.models.students import SLIM, Student
from rtdefect.training.classifier import Classifier
from rtdefect.training.corpus import load_corpus, shape_near, shape_with_area
from rtdefect.training.method import Indices
from rtdefect.training.options import SokdOptions
from rtdefect.training.scratch import CosineClassifier, muon
from rtdefect.training.teacher import teacher_logits
from rtdefect.training.whitening import blend, class_means, set_affine, whitening_matrix

INITIAL_ALPHA = 0.9
TEMPERATURE = 4.0

_TEACHERS = {"fast": "resnet18.a1_in1k", "paper": "resnet152"}
_PICTURES_SEEN = {"fast": 400_000, "paper": 100_000}  # sets the default number of epochs
_BATCH = 32
_LABEL_SMOOTHING = 0.15
_RIDGE = 0.003
_WHITENED_WEIGHTS = (2.0, 1.0, 0.5, 0.25)
_DRIFTED_COPIES = 3


def soft_loss(student: Tensor, teacher: Tensor) -> Tensor:
    ours, theirs = (F.log_softmax(logits / TEMPERATURE, 1) for logits in (student, teacher))
    return TEMPERATURE**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


class Sokd(Classifier):
    family = "sokd"
    teacher_logits: Tensor
    teacher_accuracy: Tensor

    def __init__(self, splits: Splits, options: SokdOptions) -> None:
        is_fast = options.preset == "fast"
        student = Student(options.unit or (SLIM if is_fast else "bottleneck"), options.units, options.width)
        self._teacher = options.teacher or _TEACHERS[options.preset]
        self._teacher_name = None if self._teacher.lower() == "none" else architecture_of(self._teacher)
        if is_fast and options.size_px is None:
            shape = shape_near(splits.train, 100)
        else:
            shape = shape_with_area(splits.train, options.size_px or 224)
        corpus = load_corpus(splits, shape, options.bit_depth)
        super().__init__(student, student.build(), corpus)

        self._options = options
        default_epochs = min(max(_PICTURES_SEEN[options.preset] // len(corpus.train), 5), 400)
        self.epochs = default_epochs if options.epochs is None else options.epochs
        self.classifier = CosineClassifier(self.network.whitening.in_features, len(corpus.names))
        taught = len(corpus.train) if self._teacher_name else 0
        self.register_buffer("teacher_logits", torch.zeros(taught, len(corpus.names)))
        self.register_buffer("teacher_accuracy", torch.zeros(()))

    def prepare(self) -> None:
        if self._teacher_name:
            self.teacher_logits, accuracy = teacher_logits(self._teacher, self.corpus, self.device)
            self.teacher_accuracy.fill_(accuracy)

    def optimiser(self) -> torch.optim.Optimizer:
        return muon(self)

    def batches(self, rng: np.random.Generator) -> list[Indices]:
        """Rare classes are repeated up to the geometric mean of their size and the largest class's."""
        targets = self.corpus.train.targets
        counts = np.bincount(targets)
        repeated = [
            np.resize(rng.permutation(np.flatnonzero(targets == target)), round((count * counts.max()) ** 0.5))
            for target, count in enumerate(counts)
        ]
        rows = rng.permutation(np.concatenate(repeated))[: 2 * len(targets)]  # a thousand rare classes would never end
        return list(np.resize(rows, (max(round(len(rows) / _BATCH), 1), _BATCH)))

    def alpha(self, progress: float) -> float:
        return INITIAL_ALPHA * (1 if self._options.distillation == "constant" else 1 - progress)

    def losses(self, frames: Tensor, rows: Indices, progress: float) -> dict[str, Tensor]:
        with self.mixed_precision():
            features = self.network.features(frames)
        logits = self.classifier(features)
        hard = self._hard_loss(logits, self.corpus.train.targets[rows])
        if not self._teacher_name:
            return {"loss": hard, "hard": hard}
        soft, alpha = soft_loss(logits, self.teacher_logits[rows]), self.alpha(progress)
        return {"loss": alpha * soft + (1 - alpha) * hard, "hard": hard, "soft": soft}

    def validation_loss(self) -> float:
        features, targets = self._validation_features()
        with torch.no_grad():
            return self._hard_loss(self.classifier(features), targets).item()

    def finish(self) -> dict[str, object]:
        """Swaps the linear layer for class means, which can enrol and reject.

        Whitening alone doubles a small student's errors, so the embedding keeps the linear layer's own
        directions beside the whitened features. Those tell new classes apart, and get the largest weight
        that costs no validation accuracy.
        """
        train = self.corpus.train
        clean, drifted = (self.infer(self.network.features, train.frames, variant) for variant in (0, 1))
        targets = torch.from_numpy(train.targets).to(self.device)
        whitening = whitening_matrix(torch.cat([clean, drifted]), targets.repeat(2), _RIDGE)
        directions, centre = self.classifier.as_affine()
        val_features, val_targets = self._validation_features()

        def apply(weight: float) -> None:
            set_affine(self.network.whitening, blend([(1.0, directions), (weight, whitening)], clean - centre), centre)

        def validation_errors(weight: float) -> int:
            apply(weight)
            means = class_means(self.network.head(clean), targets)
            nearest = torch.cdist(self.network.head(val_features), means).argmin(1)
            return int((nearest.cpu().numpy() != val_targets).sum())

        weight = min(_WHITENED_WEIGHTS, key=validation_errors)
        apply(weight)
        linear = self.classifier(val_features[: len(self.corpus.val)]).argmax(1).cpu().numpy()
        return {
            "teacher": self._teacher_name,
            "teacher_val_accuracy": self.teacher_accuracy.item() if self._teacher_name else None,
            "distillation": self._options.distillation,
            "whitened_weight": weight,
            "linear_val_accuracy": float((linear == self.corpus.val.targets).mean()),
        }

    def _validation_features(self) -> tuple[Tensor, Indices]:
        """With drifted copies: good students all but never miss a clean picture, so those cannot rank them."""
        val, variants = self.corpus.val, range(_DRIFTED_COPIES + 1)
        features = torch.cat([self.infer(self.network.features, val.frames, variant) for variant in variants])
        return features, np.tile(val.targets, len(variants))

    def _hard_loss(self, logits: Tensor, targets: Indices) -> Tensor:
        return F.cross_entropy(logits, torch.from_numpy(targets).to(self.device), label_smoothing=_LABEL_SMOOTHING)
