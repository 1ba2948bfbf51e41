"""What the methods that learn from whole labelled pictures share."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from rtdefect.data.pictures import Pixels
from rtdefect.data.split import Splits
from rtdefect.models.checkpoint import Architecture
from rtdefect.models.network import Network
from rtdefect.runtime.card import Card
from rtdefect.runtime.fitting import Labelled, TableSettings, fit_table
from rtdefect.training.augment import Augmenter
from rtdefect.training.corpus import Corpus, Part, typical_shape
from rtdefect.training.method import Indices, Method, fingerprints

log = logging.getLogger(__name__)

_PIXELS_PER_PASS = 1 << 19


class Classifier(Method):
    def __init__(self, architecture: Architecture, network: Network, corpus: Corpus) -> None:
        super().__init__(architecture, network)
        self.corpus = corpus
        self.names = corpus.names
        scale = math.sqrt(math.prod(corpus.spec.shape) / math.prod(typical_shape(corpus.train.pictures)))
        self.augment = Augmenter(corpus.spec.shape, scale)
        log.info(
            "%d classes; %d pictures to train, %d to validate and %d to test; input %dx%d",
            *(len(part) for part in (corpus.names, corpus.train, corpus.val, corpus.test)),
            *corpus.spec.shape[::-1],
        )

    def step(self, rows: Indices, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        frames = torch.from_numpy(self.augment(self.corpus.train.frames[rows], rng))
        return self.losses(frames.to(self.device), rows, progress)

    @abstractmethod
    def losses(self, frames: Tensor, rows: Indices, progress: float) -> dict[str, Tensor]: ...

    def infer(self, function: Callable[[Tensor], Tensor], frames: Pixels, variant: int = 0) -> Tensor:
        """`function` over any number of frames. Variant 0 is the frames as they are; others are drifted."""
        self.eval()
        rng = np.random.default_rng(variant)
        with torch.no_grad():
            chunks = (self.augment(chunk, rng) if variant else chunk for chunk in _chunks(frames))
            return torch.cat([function(torch.tensor(chunk, device=self.device)) for chunk in chunks])

    def card(self, settings: TableSettings) -> Card:
        corpus = self.corpus

        def labelled(part: Part) -> Labelled:
            return Labelled(self.infer(self.network.points, part.frames).cpu().numpy(), part.targets)

        held_out = {name: labelled(part) for name, part in (("val", corpus.val), ("test", corpus.test)) if len(part)}
        table = fit_table(labelled(corpus.train), held_out["val"], self.network.metric, settings)
        scores: dict[str, object] = {"train_pictures": len(corpus.train)}
        for name, part in held_out.items():
            scores[f"{name}_pictures"] = len(part.targets)
            scores[f"{name}_accuracy"] = float(np.mean(table.decide_points(part.points)["nearest"] == part.targets))
        used = Splits(corpus.train.pictures, corpus.val.pictures, corpus.test.pictures)
        trained_on, validated_on, tested_on = fingerprints(used)
        return Card(self.family, corpus.spec, table, scores, trained_on, validated_on, tested_on)


def _chunks(frames: Pixels) -> Iterator[Pixels]:
    size = max(_PIXELS_PER_PASS // frames[0].size, 1)
    return (frames[start : start + size] for start in range(0, len(frames), size))
