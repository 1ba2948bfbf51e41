"""SOKD's students: the paper's Unit-1 to Unit-4 in ten unit types, and the slim one behind `--preset fast`."""

from collections.abc import Callable
from dataclasses import dataclass

from timm.models import _efficientnet_blocks as mobile
from timm.models import ghostnet, resnet
from torch import nn
from torchvision.models import densenet, shufflenetv2, squeezenet

from rtdefect.errors import InputError
from rtdefect.models.network import Network, UnitLength, Whitening, convolution, feature_width

SLIM = "slim"


def _bottleneck(inputs: int, outputs: int, stride: int) -> nn.Module:
    # Unit-1 is 64-32-32-128; the later units narrow by two, not four, to match the paper's sizes.
    shortcut = convolution(inputs, outputs, 1, stride, relu=False)
    return resnet.Bottleneck(inputs, outputs // 4, stride, shortcut, base_width=64 * stride)


def _basic(inputs: int, outputs: int, stride: int) -> nn.Module:
    return resnet.BasicBlock(inputs, outputs, stride, convolution(inputs, outputs, 1, stride, relu=False))


def _pooled(stride: int, *layers: nn.Module) -> nn.Module:
    """For blocks that have no stride of their own."""
    return nn.Sequential(*([nn.MaxPool2d(3, stride, 1)] if stride > 1 else []), *layers)


def _squeeze(inputs: int, outputs: int, stride: int) -> nn.Module:
    return _pooled(stride, squeezenet.Fire(inputs, outputs // 4, outputs // 2, outputs // 2))


def _dense(inputs: int, outputs: int, stride: int) -> nn.Module:
    block = densenet._DenseBlock(2, inputs, 4, (outputs - inputs) // 2, drop_rate=0)
    return _pooled(stride, block, nn.BatchNorm2d(outputs))


def _shuffle(inputs: int, outputs: int, stride: int) -> nn.Module:
    return shufflenetv2.InvertedResidual(inputs, outputs, 2)  # it can widen only while it halves


def _ghost(inputs: int, outputs: int, stride: int) -> nn.Module:
    return ghostnet.GhostBottleneck(inputs, outputs // 2, outputs, stride=stride)


def _inverted(**settings: object) -> Callable[[int, int, int], nn.Module]:
    return lambda inputs, outputs, stride: mobile.InvertedResidual(inputs, outputs, stride=stride, **settings)


UNITS: dict[str, Callable[[int, int, int], nn.Module]] = {
    "bottleneck": _bottleneck,
    "basic": _basic,
    "squeeze": _squeeze,
    "dense": _dense,
    "mix": _inverted(dw_kernel_size=[3, 5], exp_kernel_size=[1, 1], pw_kernel_size=[1, 1]),
    "efficient": _inverted(act_layer=nn.SiLU, se_layer=mobile.SqueezeExcite),
    "ghost": _ghost,
    "mobilenetv2": _inverted(exp_ratio=3, act_layer=nn.ReLU6),
    "mobilenetv3": _inverted(exp_ratio=2, act_layer=nn.Hardswish, se_layer=mobile.SqueezeExcite),
    "shufflev2": _shuffle,
}


@dataclass(frozen=True)
class Student:
    unit: str = SLIM
    units: int = 1
    width: float = 1.0

    def __post_init__(self) -> None:
        if self.unit != SLIM and self.unit not in UNITS:
            raise InputError(f"--unit is {self.unit!r}; choose from {SLIM}, {', '.join(UNITS)}")
        if not (1 <= self.units <= 4 and 0 < self.width <= 8):
            raise InputError("--units must be 1 to 4, and --width above 0 and at most 8")

    def build(self) -> Network:
        trunk = self._slim_trunk() if self.unit == SLIM else self.paper_trunk()
        return Network(trunk, nn.Sequential(Whitening(feature_width(trunk)), UnitLength()))

    def paper_trunk(self, input_channels: int = 1) -> nn.Sequential:
        widths = [self._channels(64 << index) for index in range(self.units + 1)]
        units = [UNITS[self.unit](widths[i], widths[i + 1], 2 if i else 1) for i in range(self.units)]
        # Only the residual units end in an activation, and pooling without one would waste the last layer.
        closing = [] if self.unit in ("bottleneck", "basic") else [nn.ReLU()]
        return nn.Sequential(convolution(input_channels, widths[0], 7, 2), nn.MaxPool2d(3, 2, 1), *units, *closing)

    def _slim_trunk(self) -> nn.Sequential:
        """A 3x3 stem and four separable convolutions: 1.8 million multiply-adds at 100 px."""
        widths = [self._channels(count) for count in (16, 32, 48, 64, 96)]
        layers = [convolution(1, widths[0], 3, 2)]
        for inputs, outputs, stride in zip(widths, widths[1:], (2, 2, 2, 1), strict=False):
            layers += [
                convolution(inputs, inputs, 3, stride, groups=inputs, relu=False),
                convolution(inputs, outputs, 1),
            ]
        return nn.Sequential(*layers)

    def _channels(self, count: int) -> int:
        return max(round(count * self.width / 16), 1) * 16  # whole vectors on every processor
