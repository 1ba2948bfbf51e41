"""ODNet: a backbone, then a layer with orthogonal columns beside a plain one that skips it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rtdefect.models.network import Network, UnitLength, Whitening, convolution, feature_width
from rtdefect.models.pretrained import imagenet_network
from rtdefect.models.taps import tapped_backbone

RESNET12 = "resnet12"
_BACKBONE_WIDTH = 1000
_EMBEDDING_WIDTH = 512


class OrthogonalLayer(nn.Module):
    """`X·W' + FC2(X)`. W' = US is inputs by outputs, with one orthogonal column per output."""

    def __init__(self, inputs: int, outputs: int, orthogonal: bool, skip: bool) -> None:
        super().__init__()
        self.orthogonal = orthogonal
        self.us = nn.Parameter(nn.Linear(inputs, outputs).weight.detach().T.clone())
        self.skip = nn.Linear(inputs, outputs) if skip else None

    @torch.no_grad()
    def start_from_svd(self) -> None:
        if self.orthogonal:
            u, s, _ = torch.linalg.svd(self.us, full_matrices=False)
            self.us.copy_(u * s)

    @torch.no_grad()
    def start_from_identity(self) -> None:
        """For features that are already whitened: the identity is its own US."""
        nn.init.eye_(self.us)
        for parameter in self.skip.parameters() if self.skip else ():
            parameter.zero_()

    @torch.no_grad()
    def restore_orthogonality(self) -> None:
        """Moves to the nearest orthogonal columns of the same lengths.

        A fresh SVD after each step would reshuffle columns whose singular values lie close together.
        """
        if self.orthogonal:
            lengths = self.us.norm(dim=0)
            unit = self.us / lengths
            values, vectors = torch.linalg.eigh(unit.T @ unit)  # the polar factor is unit·(unitᵀ·unit)^(-1/2)
            self.us.copy_(unit @ (vectors * values.rsqrt()) @ vectors.T * lengths)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.us + (self.skip(x) if self.skip else 0)

    @torch.no_grad()
    def as_linear(self) -> nn.Linear:
        layer = nn.Linear(*self.us.shape)
        layer.weight.copy_(self.us.T + (self.skip.weight if self.skip else 0))
        layer.bias.copy_(self.skip.bias if self.skip else torch.zeros(()))
        return layer


class _Resnet12Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        layers = (
            convolution(inputs, outputs, 3),
            convolution(outputs, outputs, 3),
            convolution(outputs, outputs, 3, relu=False),
        )
        self.main = nn.Sequential(*layers)
        self.shortcut = convolution(inputs, outputs, 1, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d((self.main(x) + self.shortcut(x)).relu(), 2, ceil_mode=True)


def _resnet12() -> nn.Sequential:
    """The few-shot literature's four blocks of three, behind a strided stem that makes 224 px affordable."""
    widths = (32, 64, 128, 256, 512)
    return nn.Sequential(convolution(1, widths[0], 5, 4), *map(_Resnet12Block, widths, widths[1:]))


@dataclass(frozen=True)
class Odnet:
    backbone: str
    tapped: bool  # three pooled blocks, whitened; otherwise the paper's whole network with its 1000 outputs
    orthogonal: bool = True
    skip: bool = True
    distance: Literal["euclidean", "cosine"] = "euclidean"

    def build(self, weights: str | None = None) -> Network:
        """`weights` is a timm name or a local file to start from."""
        source = weights or self.backbone
        if self.tapped:
            trunk = tapped_backbone(source, weights is not None)
            width = feature_width(trunk)
            layer = OrthogonalLayer(width, width, self.orthogonal, self.skip)
            layer.start_from_identity()
            return Network(trunk, nn.Sequential(Whitening(width), layer, UnitLength()))

        if self.backbone == RESNET12:
            trunk, classifier = _resnet12(), nn.Linear(512, _BACKBONE_WIDTH)
        else:
            trunk = imagenet_network(source, weights is not None, keep_classifier=True)
            classifier = trunk.get_classifier()  # type: ignore[operator]
            trunk.reset_classifier(0, "")  # type: ignore[operator]
        layer = OrthogonalLayer(classifier.out_features, _EMBEDDING_WIDTH, self.orthogonal, self.skip)
        layer.start_from_svd()
        # Between unit vectors, Euclidean distance ranks as cosine distance does.
        return Network(trunk, nn.Sequential(classifier, layer, *[UnitLength()] * (self.distance == "cosine")))
