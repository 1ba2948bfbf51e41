"""The Lie-group detector's training (equations 8 to 21), on logarithms of the features.

loss = classification + α between-class + β within-class
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rtdefect.data.split import Splits
from rtdefect.models.lie import STAGES, Lie
from rtdefect.models.pretrained import architecture_of
from rtdefect.models.taps import FAST_BACKBONE
from rtdefect.training.episodic import Episodic
from rtdefect.training.options import LieOptions

ALPHA = 0.426
BETA = 0.574


class LieTraining(Episodic):
    family = "lie"
    fast_size_px = 128
    options: LieOptions

    def __init__(self, splits: Splits, options: LieOptions) -> None:
        source = options.backbone or (FAST_BACKBONE if options.preset == "fast" else None)
        name = architecture_of(source) if source else None
        stages = tuple(stage for stage in STAGES if stage >= options.attention_from)
        architecture = Lie(name, options.attention, stages, options.distance, options.width)
        super().__init__(architecture, source if options.pretrained else None, splits, options)

    def episode_losses(self, support: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        means = support.mean(1)
        if self.options.update:  # equation 13
            weights = self.logits(queries, means).softmax(1)
            means = (support.sum(1) + weights.T @ queries) / (support.shape[1] + weights.sum(0))[:, None]
        hard = F.cross_entropy(self.logits(queries, means), targets)
        if self.options.loss == "cross-entropy":
            return {"loss": hard, "hard": hard}
        # Equation 19 as printed would pull the classes together; this falls as they move apart.
        between = (1 / (1 + torch.pdist(means))).mean()
        centre = means.mean(0)  # logarithms share a large offset, which would make every cosine 1
        within = 1 - F.cosine_similarity(queries - centre, means[targets] - centre).mean()
        return {"loss": hard + ALPHA * between + BETA * within, "hard": hard, "between": between, "within": within}

    def finish(self) -> dict[str, object]:
        return {**super().finish(), "update": self.options.update, "loss": self.options.loss}
