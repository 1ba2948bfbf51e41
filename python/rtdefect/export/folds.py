"""Exact rewrites that leave the network less to do."""

import copy

import torch
from torch import nn

from rtdefect.models.network import Network
from rtdefect.models.odnet import OrthogonalLayer


@torch.no_grad()
def folded(network: Network) -> Network:
    """A copy with the pixel scale in the stem, and each run of linear layers in the head as one."""
    network = copy.deepcopy(network).eval()
    stem = next(module for module in network.trunk.modules() if isinstance(module, nn.Conv2d))
    stem.weight *= network.pixel_scale
    network.pixel_scale = 1

    layers: list[nn.Module] = []
    for layer in network.head:
        if isinstance(layer, OrthogonalLayer):
            layer = layer.as_linear()  # from the stored US: a second SVD could choose other signs
        if isinstance(layer, nn.Linear) and layers and isinstance(layers[-1], nn.Linear):
            layer = _chained(layers.pop(), layer)  # type: ignore[arg-type]
        layers.append(layer)
    network.head = nn.Sequential(*layers)
    return network


def _chained(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    both = nn.Linear(first.in_features, second.out_features)
    both.weight.copy_(second.weight.double() @ first.weight.double())
    both.bias.copy_(second.weight.double() @ first.bias.double() + second.bias)
    return both
