"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rtdefect.data.split import Splits
from rtdefect.models.checkpoint import Architecture
from rtdefect.models.network import Network
from rtdefect.runtime.card import Card
from rtdefect.runtime.fitting import TableSettings

Indices = NDArray[np.int64]


class Method(nn.Module, ABC):
    """A network with whatever else trains it. Its state dict is all that a resumed run needs."""

    family: str
    epochs: int
    names: tuple[str, ...]  # of the classes
    keeps_best = True  # otherwise validation is only recorded, and the last weights are kept

    def __init__(self, architecture: Architecture, network: Network) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = network

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self) -> None:
        """Work done once, before the first epoch. A resumed run skips it."""

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def batches(self, rng: np.random.Generator) -> Sequence[Indices]:
        """One epoch, as rows of the training part."""

    @abstractmethod
    def step(self, rows: Indices, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        """`loss` is minimised, and any other entry is recorded. `progress` runs from 0 to 1."""

    def after_step(self) -> None:
        """Restores whatever the optimiser's step must not change."""

    @abstractmethod
    def validation_loss(self) -> float: ...

    def finish(self) -> dict[str, object]:
        """Last fitting on the kept weights. Returns what the card should say about the method."""
        return {}

    @abstractmethod
    def card(self, settings: TableSettings) -> Card: ...

    def mixed_precision(self) -> torch.autocast:
        if self.device.type == "cuda":
            is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
        else:  # it halves the time of dense convolutions on a CPU, but doubles that of depthwise ones
            layers = [m for m in self.network.modules() if isinstance(m, nn.Conv2d)]
            is_dense = sum(layer.groups > 1 for layer in layers) <= 1
            is_faster = is_dense and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_faster)


def fingerprints(splits: Splits) -> list[frozenset[str]]:
    return [frozenset(picture.fingerprint for picture in part) for part in (splits.train, splits.val, splits.test)]


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
