"""ODNet's episodic training: log loss over Euclidean distances to the class means, plus an L2 norm."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rtdefect.data.split import Splits
from rtdefect.errors import InputError
from rtdefect.models.odnet import RESNET12, Odnet, OrthogonalLayer
from rtdefect.models.pretrained import architecture_of
from rtdefect.models.taps import FAST_BACKBONE
from rtdefect.training.episodic import Episodic
from rtdefect.training.options import OdnetOptions

PENALTY = 0.5  # times the norm, not its square

_BACKBONES = {"fast": FAST_BACKBONE, "paper": "resnet18.tv_in1k"}


class OdnetTraining(Episodic):
    family = "odnet"
    fast_size_px = 144

    def __init__(self, splits: Splits, options: OdnetOptions) -> None:
        source, is_fast = options.backbone or _BACKBONES[options.preset], options.preset == "fast"
        if is_fast and source == RESNET12:
            raise InputError(f"{RESNET12} has no pretrained weights; use it with --preset paper")
        name = source if source == RESNET12 else architecture_of(source)
        architecture = Odnet(name, is_fast, options.decomposition, options.skip, options.distance)
        super().__init__(architecture, source if options.pretrained and source != RESNET12 else None, splits, options)
        # Under Adam, the penalty alone would walk every pretrained weight that the episodes leave idle to zero.
        self._penalty = 0.0 if is_fast else PENALTY

    def episode_losses(self, support: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        hard = F.cross_entropy(self.logits(queries, support.mean(1)), targets)
        if not self._penalty:
            return {"loss": hard, "hard": hard}
        norm = torch.stack([parameter.norm() for parameter in self.trained_parameters()]).norm()
        return {"loss": hard + self._penalty * norm, "hard": hard}

    def after_step(self) -> None:
        for layer in self.network.head:
            if isinstance(layer, OrthogonalLayer):
                layer.restore_orthogonality()
