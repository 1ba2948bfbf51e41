"""Whitening by the within-class covariance, so that plain distance weighs each direction by what it tells."""

import torch
from torch import Tensor, nn


def class_means(features: Tensor, targets: Tensor) -> Tensor:
    counts = torch.bincount(targets)
    return features.new_zeros(len(counts), features.shape[1]).index_add(0, targets, features) / counts[:, None]


def whitening_matrix(features: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """DxD, for centred features as columns. `ridge` is a share of the standardised features' total variance."""
    features = features.double()
    spread = features.std(0)
    spread = spread + 0.01 * spread.mean() + 1e-9  # an idle feature must not be magnified
    residuals = (features - class_means(features, targets)[targets]) / spread
    variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(features))
    variances = variances.clamp_min(0)
    # Turned back to the features' own axes, so that a refit changes little for the layers after it.
    return (axes / (variances + ridge * variances.sum() + 1e-12).sqrt()) @ axes.T / spread


def blend(maps: list[tuple[float, Tensor]], centred: Tensor) -> Tensor:
    """One DxD matrix that measures the same distances as all of `maps` side by side.

    Each map is first scaled so that the `centred` features come out at its weight's length.
    """
    scaled = [
        weight * m.double() / ((centred.double() @ m.double().T).norm(dim=1).mean() + 1e-12) for weight, m in maps
    ]
    return torch.linalg.qr(torch.cat(scaled), mode="r").R


@torch.no_grad()
def set_affine(layer: nn.Linear, matrix: Tensor, centre: Tensor) -> None:
    layer.weight.copy_(matrix)
    layer.bias.copy_(-matrix.double() @ centre.double())
