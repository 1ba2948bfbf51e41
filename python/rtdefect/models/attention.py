"""Intrinsic-mean attention (Lie-group paper, equations 1 to 7), and the blocks that it is compared with."""

from collections.abc import Callable

import torch
from timm.layers import SEModule
from timm.layers.cbam import CbamModule
from torch import Tensor, nn

from rtdefect.builder.attention import ATTENTION, DOMAIN


def _gate(log_z: Tensor) -> Tensor:
    """N x n gates from the logarithms of N x n intrinsic means."""
    log_mean = log_z.mean(1, keepdim=True)
    e = (log_mean.exp() * torch.expm1(log_z - log_mean)).square()
    spread = e.amax(1, keepdim=True) - e.amin(1, keepdim=True) + 1e-6
    return torch.sigmoid(e / spread * e.sum(1, keepdim=True) / max(log_z.shape[1] - 1, 1))


def intrinsic_mean_attention(x: Tensor) -> Tensor:
    """The differentiable form of `rtdefect.ops.intrinsic_mean_attention`, with FP32 statistics."""
    log_p = torch.log1p(x.float().relu())
    channel_gates = _gate(log_p.mean((2, 3)))[:, :, None, None]
    position_gates = _gate(log_p.mean(1).flatten(1)).view_as(log_p[:, :1])
    return x * (1 + channel_gates * position_gates).to(x.dtype)


class IntrinsicMeanAttention(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():  # one node, so that the builder can find it
            return torch.onnx.ops.symbolic(f"{DOMAIN}::{ATTENTION}", (x,), dtype=x.dtype, shape=x.shape, version=1)
        return intrinsic_mean_attention(x)


class SimAm(nn.Module):
    """Yang et al., ICML 2021: a gate from each value's distance to its channel's mean."""

    def forward(self, x: Tensor) -> Tensor:
        deviation = (x - x.mean((2, 3), keepdim=True)).square()
        return x * torch.sigmoid(deviation / (4 * (deviation.mean((2, 3), keepdim=True) + 1e-4)) + 0.5)


BLOCKS: dict[str, Callable[[int], nn.Module]] = {
    "intrinsic": lambda channels: IntrinsicMeanAttention(),
    "se": SEModule,
    "cbam": CbamModule,
    "simam": lambda channels: SimAm(),
    "none": lambda channels: nn.Identity(),
}
