"""Window networks: only local layers and no padding, so that overlapping windows can share all their work."""

import re
from dataclasses import dataclass
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from rtdefect.errors import InputError
from rtdefect.models.network import Network, convolution
from rtdefect.models.pretrained import imagenet_network
from rtdefect.models.students import SLIM, Student

UNIT_1 = "bottleneck"
STRIDE_PX = 16
EMBEDDING_WIDTH = 32  # the last value stays 0, and is spare for the alarm threshold; see training/alarms.py


class Crop(nn.Module):
    def __init__(self, margin: int) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, self.margin : -self.margin, self.margin : -self.margin]


def reach(layers: nn.Module) -> tuple[int, int]:
    """The receptive field and the stride, in pixels. Shortcuts add to neither."""
    field = stride = 1
    for name, layer in layers.named_modules():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d) and "downsample" not in name:
            kernel, step = (v if isinstance(v, int) else v[0] for v in (layer.kernel_size, layer.stride))
            field, stride = field + (kernel - 1) * stride, stride * step
    return field, stride


def _unpadded(layers: nn.Sequential) -> nn.Sequential:
    for layer in list(layers.modules()):
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d):
            layer.padding = (0, 0)
        elif isinstance(layer, BasicBlock | Bottleneck):
            layer.downsample = nn.Sequential(Crop(reach(layer)[0] // 2), layer.downsample or nn.Identity())
    return layers


def _separable(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    spatial = convolution(inputs, inputs, kernel, stride, groups=inputs, relu=False)
    return nn.Sequential(spatial, convolution(inputs, outputs, 1))


@dataclass(frozen=True)
class WindowNetwork:
    backbone: str  # slim, bottleneck for Unit-1, or a ResNet's timm name
    asked_px: int  # in the camera's pixels
    width: float = 1.0
    coarse_stem: bool = False  # slim only: one layer of stride 4, in place of two of stride 2

    def __post_init__(self) -> None:
        if not (32 <= self.asked_px <= 1024 and 0 < self.width <= 8):
            raise InputError("--window must be 32 to 1024 px, and --width above 0 and at most 8")

    def shrink(self, field_px: int) -> int:
        """Halving the frame quarters the work, so it is done as soon as the window leaves room."""
        return max(round(self.asked_px / max(field_px + 12, 56)), 2 if self.asked_px >= 2 * field_px else 1)

    def build(self, weights: str | None = None) -> Network:
        """The last spatial layer is as wide as it takes to come nearest to the window that was asked for."""
        body, channels = self._body(weights)
        field_px, stride = reach(body)
        kernel = max(round((self.asked_px / self.shrink(field_px) - field_px) / stride) + 1, 1)
        hidden = max(channels, 64)
        embed = nn.Conv2d(hidden, EMBEDDING_WIDTH, 1)
        for parameter in embed.parameters():
            parameter.data[-1] = 0
        tail = _separable(channels, hidden, kernel, STRIDE_PX // stride)
        return Network(_unpadded(nn.Sequential(body, tail, embed)), nn.Sequential())

    def _body(self, weights: str | None) -> tuple[nn.Module, int]:
        if self.backbone == SLIM:
            a, b, c = (max(round(count * self.width / 16), 1) * 16 for count in (16, 32, 48))
            stem = [convolution(1, b, 6, 4)] if self.coarse_stem else [convolution(1, a, 4, 2), _separable(a, b, 3, 2)]
            return nn.Sequential(*stem, _separable(b, c, 3, 2), _separable(c, c, 3, 1)), c
        if self.backbone == UNIT_1:
            body = Student(UNIT_1, 1, self.width).paper_trunk()
        else:
            net: Any = imagenet_network(weights or self.backbone, weights is not None)
            if not re.fullmatch(r"resnet\d+(\..*)?", self.backbone):
                raise InputError(f"{self.backbone} is not known to be local; with --window, name a plain ResNet")
            body = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1, net.layer2)
        return body, [layer for layer in body.modules() if isinstance(layer, nn.Conv2d)][-1].out_channels
