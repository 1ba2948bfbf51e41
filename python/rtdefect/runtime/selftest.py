"""The self-test: generated frames, and the embeddings that a correct program gives for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels
from rtdefect.runtime.classes import Floats

# How far a point may move, as a share of its distance from the others. Rounding on another processor
# stays well inside these; saturated INT8 sums and FP16 overflow land far outside.
TOLERANCES = {"fp32": 0.002, "fp16": 0.03, "int8": 0.15}

# Grey level, contrast and grain size. Engines store the answers to these, so they can never change.
_TEXTURES = ((120, 60, 1), (70, 40, 3), (180, 90, 2), (130, 200, 5), (0, 0, 1), (255, 0, 1))
PROBE_COUNT = len(_TEXTURES)


def probe_frames(height_px: int, width_px: int) -> Pixels:
    """Grainy, black and white frames, from integer arithmetic so that every machine makes the same."""
    rows, columns = np.indices((height_px, width_px), np.uint32)
    frames = []
    for level, contrast, grain_px in _TEXTURES:
        noise: NDArray[Any] = (rows // grain_px * 7919 + columns // grain_px + level) * np.uint32(2654435761)
        noise = (noise ^ noise >> 15) * np.uint32(2246822519) >> 24
        frames.append(level + (noise.astype(np.int32) - 128) * contrast // 256)
    return np.stack(frames).clip(0, 255).astype(np.uint8)


def relative_error(points: Floats, expected: Floats) -> float:
    """The largest move of a point, as a share of the points' spread. Infinite for NaN."""
    offsets = np.linalg.norm(expected - expected.mean(0), axis=1)
    spreads = np.maximum(offsets, max(offsets.mean(), 1e-3 * np.linalg.norm(expected, axis=1).mean(), 1e-12))
    errors = np.linalg.norm(points - expected, axis=1) / spreads
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


@dataclass(frozen=True, eq=False)
class SelfTest:
    expected: Floats  # one point per probe frame
    tolerance: float
