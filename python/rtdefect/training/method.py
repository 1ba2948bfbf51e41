"""What the training loop asks of a method, and the tools that all methods share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rtdefect.data.pictures import Pixels
from rtdefect.models.checkpoint import Architecture
from rtdefect.models.network import Network
from rtdefect.training.augment import Augmenter
from rtdefect.training.corpus import Corpus, typical_shape

Indices = NDArray[np.int64]

_PIXELS_PER_PASS = 1 << 20


class Method(nn.Module, ABC):
    """A network with whatever else trains it. Its state dict is all that a resumed run needs."""

    family: str
    epochs: int

    def __init__(self, architecture: Architecture, network: Network, corpus: Corpus) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = network
        self.corpus = corpus
        scale = math.sqrt(math.prod(corpus.spec.shape) / math.prod(typical_shape(corpus.train.pictures)))
        self.augment = Augmenter(corpus.spec.shape, scale)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self) -> None:
        """Work done once, before the first epoch. A resumed run skips it."""

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def batches(self, rng: np.random.Generator) -> list[Indices]:
        """One epoch, as rows of the training part."""

    @abstractmethod
    def losses(self, frames: Tensor, rows: Indices, progress: float) -> dict[str, Tensor]:
        """`loss` is minimised, and any other entry is recorded. `progress` runs from 0 to 1."""

    def after_step(self) -> None:
        """Restores whatever the optimiser's step must not change."""

    @abstractmethod
    def validation_loss(self) -> float: ...

    def finish(self) -> dict[str, object]:
        """Last fitting on the best weights. Returns what the card should say about the method."""
        return {}

    def infer(self, function: Callable[[Tensor], Tensor], frames: Pixels, variant: int = 0) -> Tensor:
        """`function` over any number of frames. Variant 0 is the frames as they are; others are drifted."""
        self.eval()
        rng = np.random.default_rng(variant)
        with torch.no_grad():
            chunks = (self.augment(chunk, rng) if variant else chunk for chunk in _chunks(frames))
            return torch.cat([function(torch.tensor(chunk, device=self.device)) for chunk in chunks])


def _chunks(frames: Pixels) -> Iterator[Pixels]:
    size = max(_PIXELS_PER_PASS // frames[0].size, 1)
    return (frames[start : start + size] for start in range(0, len(frames), size))


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
