"""What values each feature map takes on real pictures."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from rtdefect.builder.graphs import run_literally, to_blob
from rtdefect.data.pictures import Pixels


@dataclass(frozen=True, eq=False)
class Activation:
    low: float  # at most 0
    high: float  # above 0
    channel_means: NDArray[np.float64]


_Activations = dict[str, Activation]
_KEPT_FRAMES = 0.98  # the range covers the extremes of this share of the frames


def calibrate(graph: gs.Graph, frames: Pixels) -> _Activations:
    """Ranges come from each frame's extremes, not from all values pooled: a defect is a frame's rarest values."""
    probe = graph.copy()
    probe.outputs = [t for node in probe.nodes for t in node.outputs if t.dtype == np.float32 and len(t.shape) == 4]
    names = [tensor.name for tensor in probe.outputs]
    statistics: dict[str, list[tuple[NDArray[np.float32], ...]]] = defaultdict(list)
    for maps in run_literally(to_blob(probe), frames, names):
        for name, values in zip(names, maps, strict=True):
            statistics[name].append((values.min((1, 2, 3)), values.max((1, 2, 3)), values.mean((2, 3))))

    activations = {}
    for name, batches in statistics.items():
        lows, highs, means = (np.concatenate(column) for column in zip(*batches, strict=True))
        low, high = np.quantile(lows, 1 - _KEPT_FRAMES), np.quantile(highs, _KEPT_FRAMES)
        activations[name] = Activation(min(float(low), 0.0), max(float(high), 1e-6), means.mean(0, np.float64))
    return activations
