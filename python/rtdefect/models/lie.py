"""The Lie-group detector's networks: the paper's five stages, or a tapped backbone, with attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rtdefect.errors import InputError
from rtdefect.models.attention import BLOCKS
from rtdefect.models.network import Network, UnitLength, Whitening, convolution, feature_width
from rtdefect.models.taps import tap_widths, tapped_backbone

STAGES = (1, 2, 3, 4, 5)
_WIDTHS = (64, 128, 256, 448, 768, 512)  # the paper gives only the total, about 6.5 million parameters
_STRIDES = (2, 2, 2, 2, 1)
_PARTS = 4
_DILATIONS = (1, 2, 3)
_FLOOR_SHARE = 0.1


class ParallelDilated(nn.Module):
    """Three dilations of one 5x5 kernel, summed.

    The norm and the skip are ours: without them, twenty of these in a row hardly learn from random weights.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kernel = nn.Conv2d(channels, channels, 5, bias=False)
        self.normalise = nn.BatchNorm2d(channels)
        nn.init.constant_(self.normalise.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = (F.conv2d(x, self.kernel.weight, padding=2 * d, dilation=d) for d in _DILATIONS)
        return x + self.normalise(first + second + third).relu()


class Stage(nn.Module):
    """Normalise, pool depthwise, pass each quarter's output into the next quarter, fuse, attend."""

    def __init__(self, inputs: int, outputs: int, stride: int, attention: str) -> None:
        super().__init__()
        self.normalise = nn.BatchNorm2d(inputs)
        self.pool = convolution(inputs, inputs, 3, stride, groups=inputs, relu=False)
        self.parts = nn.ModuleList(ParallelDilated(inputs // _PARTS) for _ in range(_PARTS))
        self.fuse = convolution(inputs, outputs, 1)
        self.attention = BLOCKS[attention](outputs)

    def forward(self, x: Tensor) -> Tensor:
        results: list[Tensor] = []
        for layer, part in zip(self.parts, self.pool(self.normalise(x)).chunk(_PARTS, 1), strict=True):
            results.append(layer(part + results[-1] if results else part))
        return self.attention(self.fuse(torch.cat(results, 1)))


class AttendedTaps(nn.Module):
    """Attention on each tapped map, beside the backbone's own path, so its pretrained layers see no change."""

    def __init__(self, backbone: nn.Module, attention: str) -> None:
        super().__init__()
        self.backbone = backbone
        self.attention = nn.ModuleList(BLOCKS[attention](width) for width in tap_widths(backbone))

    def forward(self, x: Tensor) -> list[Tensor]:
        return both_signs([block(tap) for block, tap in zip(self.attention, self.backbone(x), strict=True)])


def both_signs(maps: Sequence[Tensor]) -> list[Tensor]:
    """The group holds only positive numbers, and a tap's values have both signs: so each sign gets a map."""
    return [side.relu() for each in maps for side in (each, -each)]


class Floor(nn.Module):
    """Adds a tenth of the mean activation: with a tiny ε, the logarithm would magnify noise."""

    epsilon: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("epsilon", torch.tensor(_FLOOR_SHARE))

    @torch.no_grad()
    def follow(self, features: Tensor, rate: float) -> None:
        self.epsilon.lerp_((_FLOOR_SHARE * features.mean()).clamp_min(1e-4), rate)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            self.follow(features, 0.1)
        return features + self.epsilon


class Logarithm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.log()


@dataclass(frozen=True)
class Lie:
    backbone: str | None  # None is the paper's own
    attention: str = "intrinsic"
    attention_stages: tuple[int, ...] = STAGES
    distance: Literal["log", "euclidean"] = "log"
    width: float = 1.0

    def __post_init__(self) -> None:
        if self.attention not in BLOCKS or not set(self.attention_stages) <= set(STAGES) or not 0 < self.width <= 4:
            raise InputError(f"--attention is one of {', '.join(BLOCKS)}, in stages 1 to 5; --width is at most 4")

    def build(self, weights: str | None = None) -> Network:
        if self.backbone is None:
            return Network(self._paper_trunk(), nn.Sequential(Floor()), self.distance)
        trunk = AttendedTaps(tapped_backbone(weights or self.backbone, weights is not None), self.attention)
        logarithm = [Logarithm()] if self.distance == "log" else []
        return Network(trunk, nn.Sequential(Floor(), *logarithm, Whitening(feature_width(trunk)), UnitLength()))

    def _paper_trunk(self) -> nn.Sequential:
        widths = [max(round(width * self.width / 16), 1) * 16 for width in _WIDTHS]
        blocks = [self.attention if stage in self.attention_stages else "none" for stage in STAGES]
        return nn.Sequential(convolution(1, widths[0], 3, 2), *map(Stage, widths, widths[1:], _STRIDES, blocks))
