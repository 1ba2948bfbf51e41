"""The shape that every family shares: trunk, average pool, head."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rtdefect.data.pictures import Pixels
from rtdefect.runtime.classes import Floats, Metric

# In grey levels, and close to ImageNet's. With 128 taken off, a pixel is exactly an INT8 value.
PIXEL_MEAN = 128.0
PIXEL_STD = 58.0


class Network(nn.Module):
    """NxHxW uint8 frames to NxD embeddings.

    The trunk has one input channel. Steel cameras are monochrome, and a stem that sums its RGB weights
    gives exactly what the three-channel stem gives for grey copied three times.
    """

    def __init__(self, trunk: nn.Module, head: nn.Sequential, metric: Metric = "euclidean") -> None:
        super().__init__()
        self.trunk = trunk  # returns one feature map, or several
        self.head = head
        self.metric = metric
        self.pixel_scale = 1 / PIXEL_STD  # export moves this into the stem

    def features(self, frames: Tensor) -> Tensor:
        return pool(self.trunk(self.normalise(frames)))

    def normalise(self, frames: Tensor) -> Tensor:
        x = frames.float().unsqueeze(1) - PIXEL_MEAN
        return x if self.pixel_scale == 1 else x * self.pixel_scale

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.features(frames))

    def points(self, frames: Tensor) -> Tensor:
        """The embedding in the space where the network's distance is Euclidean."""
        return self(frames).log() if self.metric == "log" else self(frames)

    def cells(self, blocks: Tensor) -> Tensor:
        """For a window network: N x rows x columns x D, the embedding of every window in each block."""
        return self.trunk(self.normalise(blocks)).permute(0, 2, 3, 1)

    @torch.no_grad()
    def blocks(self, blocks: Sequence[Pixels]) -> Floats:
        """`cells` on the host's arrays, as a compiled program gives them."""
        device = next(self.parameters()).device
        return self.eval().cells(torch.from_numpy(np.stack(blocks)).to(device)).flatten(1).cpu().numpy()

    @property
    def whitening(self) -> "Whitening":
        return next(layer for layer in self.head if isinstance(layer, Whitening))


def pool(maps: Tensor | list[Tensor]) -> Tensor:
    pooled = [F.adaptive_avg_pool2d(each, 1).flatten(1) for each in ([maps] if isinstance(maps, Tensor) else maps)]
    return (torch.cat(pooled, 1) if len(pooled) > 1 else pooled[0]).float()


class Whitening(nn.Linear):
    """An affine map that is fitted to the features after training, not learned."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)
        nn.init.eye_(self.weight)
        nn.init.zeros_(self.bias)
        self.requires_grad_(False)


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x / torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_min(1e-12)


def convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def feature_width(trunk: nn.Module) -> int:
    with torch.no_grad():
        return pool(trunk.eval()(torch.zeros(1, 1, 64, 64))).shape[1]
