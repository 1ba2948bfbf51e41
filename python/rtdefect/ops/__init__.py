"""The native kernels: intrinsic-mean attention and the Lie-group log distance."""

from rtdefect.ops.public import intrinsic_mean_attention, log_distance

__all__ = ["intrinsic_mean_attention", "log_distance"]
