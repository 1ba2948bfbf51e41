"""What ODNet and the Lie-group detector share: episodes, a pretrained start, and validation by class means."""

import copy
import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rtdefect.data.episodes import draw_episode, rows_by_class
from rtdefect.data.split import Splits
from rtdefect.models.lie import Floor, Lie
from rtdefect.models.network import Whitening
from rtdefect.models.odnet import Odnet
from rtdefect.models.taps import freeze_early_layers
from rtdefect.runtime.fitting import fit_temperature
from rtdefect.training.classifier import Classifier
from rtdefect.training.corpus import load_corpus, shape_with_area
from rtdefect.training.method import Indices
from rtdefect.training.options import EpisodicOptions
from rtdefect.training.scratch import CosineClassifier, muon
from rtdefect.training.whitening import class_means, set_affine, whitening_matrix

_PAPER_SIZE_PX = 224
_RIDGE = 0.002
_FINE_TUNING_RATES = {"fast": 5e-4, "paper": 2e-4}
_SCRATCH_RATE = 0.01
# The logit of a typical distance. Raw distances are far too alike, or too unlike, for a softmax.
_PRETRAINED_SHARPNESS = 28.0
_SCRATCH_SHARPNESS = 8.0
_CLASSIFIER_WEIGHT = 2.0
_PICTURES_PER_MEAN = 24  # when validating
_PICTURES_PER_READ = 512
_CACHED_PIXELS = 200_000
_VALIDATION_EPISODES = 200


class Episodic(Classifier):
    fast_size_px: int  # at which the network runs three to four times as fast as a stock ResNet-18 in INT8

    def __init__(
        self, architecture: Odnet | Lie, weights: str | None, splits: Splits, options: EpisodicOptions
    ) -> None:
        network = architecture.build(weights)
        size_px = options.size_px or (self.fast_size_px if options.preset == "fast" else _PAPER_SIZE_PX)
        shape = shape_with_area(splits.train, size_px)
        super().__init__(architecture, network, load_corpus(splits, shape, options.bit_depth))
        self.options = options
        self.is_pretrained = weights is not None
        self._is_tapped = any(isinstance(layer, Whitening) for layer in network.head)
        if self._is_tapped and self.is_pretrained:
            freeze_early_layers(network.trunk)
            self.keeps_best = False  # its validation loss means little until `finish` has whitened again
        self.ways = min(options.ways, len(self.corpus.names))
        self._classes = list(rows_by_class(self.corpus.train.targets).values())
        self._sharpness = _PRETRAINED_SHARPNESS if self.is_pretrained else _SCRATCH_SHARPNESS
        # An episode's means are too noisy to start random weights off; a plain classifier beside them is not.
        width = network.eval()(torch.zeros(1, *shape)).shape[1]
        self.classifier = None if self.is_pretrained else CosineClassifier(width, len(self.names))
        default_pictures = 16_000 if self.is_pretrained else 40_000
        self.epochs = (
            max(min(default_pictures // len(self.corpus.train), 60), 1) if options.epochs is None else options.epochs
        )

    def train(self, mode: bool = True) -> Any:
        """A few classes would ruin a pretrained network's statistics, so those stay as they are."""
        return super().train(mode and not self.is_pretrained)

    def prepare(self) -> None:
        features = self.infer(self.network.features, self.corpus.train.frames)
        for layer in self.network.head:
            if isinstance(layer, Floor):
                layer.follow(features, 1.0)
            if isinstance(layer, Whitening):
                targets = torch.from_numpy(self.corpus.train.targets).to(self.device)
                set_affine(layer, whitening_matrix(features, targets, _RIDGE), features.mean(0))
                return
            features = layer(features).detach()

    def optimiser(self) -> torch.optim.Optimizer:
        if not self.is_pretrained:
            return muon(self, self.options.learning_rate or _SCRATCH_RATE)
        rate = self.options.learning_rate or _FINE_TUNING_RATES[self.options.preset]
        # A layer on whitened features soon learns the training classes by heart.
        rates = (self.network.trunk, rate), (self.network.head, rate / 5 if self._is_tapped else rate)
        return torch.optim.Adam([{"params": list(part.parameters()), "lr": each} for part, each in rates])

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def batches(self, rng: np.random.Generator) -> list[Indices]:
        pictures = self.options.shots + self.options.queries
        count = math.ceil(len(self.corpus.train) / (self.ways * pictures))
        return [draw_episode(self._classes, self.ways, pictures, rng).ravel() for _ in range(count)]

    def losses(self, frames: Tensor, rows: Indices, progress: float) -> dict[str, Tensor]:
        # With its statistics fixed, a network can take the episode in parts that fit the processor's cache.
        is_split = self.is_pretrained and self.device.type == "cpu"
        size = max(_CACHED_PIXELS // frames[0].numel(), 4) if is_split else len(frames)
        points = torch.cat([self.network.points(part) for part in frames.split(size)])
        support, queries = points.unflatten(0, (self.ways, -1)).split([self.options.shots, self.options.queries], 1)
        targets = torch.arange(self.ways, device=self.device).repeat_interleave(self.options.queries)
        losses = self.episode_losses(support, queries.flatten(0, 1), targets)
        if self.classifier:
            classes = torch.from_numpy(self.corpus.train.targets[rows]).to(self.device)
            losses["classifier"] = F.cross_entropy(self.classifier(points), classes)
            losses["loss"] = losses["loss"] + _CLASSIFIER_WEIGHT * losses["classifier"]
        return losses

    @abstractmethod
    def episode_losses(self, support: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """From ways x shots x D support points and Q x D queries."""

    def logits(self, queries: Tensor, means: Tensor) -> Tensor:
        typical = (2 * queries.var(0).sum() + 1e-12).sqrt()  # between two queries
        return -self._sharpness / typical * torch.linalg.vector_norm(queries[:, None] - means, dim=2)

    def validation_loss(self) -> float:
        """On classes that training never sees, if the split has any; else on held-out pictures of its own."""
        corpus = self.corpus
        novel = list(rows_by_class(corpus.novel.targets).values())
        if len(novel) < 2:
            rows = np.concatenate([members[:_PICTURES_PER_MEAN] for members in self._classes])
            parts = (
                corpus.train.frames[rows[start:][:_PICTURES_PER_READ]]
                for start in range(0, len(rows), _PICTURES_PER_READ)
            )
            train = torch.cat([self.infer(self.network.points, part) for part in parts]).cpu()
            val = self.infer(self.network.points, corpus.val.frames).cpu()
            means = class_means(train, torch.from_numpy(corpus.train.targets[rows]))
            return _calibrated_loss(torch.cdist(val, means), corpus.val.targets)
        points, rng = self.infer(self.network.points, corpus.novel.frames).cpu(), np.random.default_rng(0)
        ways, distances = min(self.options.ways, len(novel)), []
        for _ in range(_VALIDATION_EPISODES):
            episode = points[draw_episode(novel, ways, 10, rng)]
            distances += [torch.cdist(episode[:, 5:].flatten(0, 1), episode[:, :shots].mean(1)) for shots in (1, 5)]
        return _calibrated_loss(torch.cat(distances), np.tile(np.arange(ways).repeat(5), len(distances)))

    def finish(self) -> dict[str, object]:
        """Fine-tuning shrinks the directions that new classes need. Whitening again gives them back."""
        if self._is_tapped:
            head = self.network.head
            tuned, tuned_loss = copy.deepcopy(head.state_dict()), self.validation_loss()
            self.prepare()
            if self.validation_loss() > tuned_loss:
                head.load_state_dict(tuned)
        return {"pretrained": self.is_pretrained, "ways": self.ways, "shots": self.options.shots}


def _calibrated_loss(distances: Tensor, targets: Indices) -> float:
    """At the best temperature, so that a mere change of scale does not count as progress."""
    if not distances.isfinite().all():
        return 1e30
    distances = distances.double()
    return F.cross_entropy(-distances / fit_temperature(distances.numpy(), targets), torch.from_numpy(targets)).item()
