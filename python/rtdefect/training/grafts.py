"""Putting defects where there were none, so that a few dozen frames teach more than their own backgrounds."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels

_BLACK_LEVEL = 4  # keeps ratios finite
_SEAM_PX = 5
_LIGHT_PX = 15
_STRENGTHS = 0.7, 1.2


def grafted(donor: Pixels, region: NDArray[np.bool_], host: Pixels, rng: np.random.Generator) -> Pixels:
    """`host`, with the donor's `region` in it, lit as the host is around that place."""
    wide = cv2.dilate(region.view(np.uint8), np.ones((_SEAM_PX, _SEAM_PX), np.uint8)).astype(np.float32)
    ours, theirs = (pixels + np.float32(_BLACK_LEVEL) for pixels in (host, donor))
    our_light, their_light = (cv2.blur(pixels * (1.001 - wide), (_LIGHT_PX, _LIGHT_PX)) for pixels in (ours, theirs))
    opacity = cv2.blur(wide, (_SEAM_PX, _SEAM_PX)) * rng.uniform(*_STRENGTHS)
    blend = host + opacity * (theirs * our_light / their_light - ours)
    return blend.clip(0, 255).round().astype(np.uint8)


def random_ellipse(side_px: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """From a speck or a sliver to most of the square, near its middle."""
    shape = np.zeros((side_px, side_px), np.uint8)
    centre = (side_px * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
    axes = np.exp(rng.uniform(np.log((4, 1.5)), np.log(side_px / 2))).round().astype(int).tolist()
    cv2.ellipse(shape, centre, axes, rng.uniform(0, 180), 0, 360, 1, -1)
    return shape > 0


def draw_foreign_body(pixels: Pixels, region: NDArray[np.bool_], rng: np.random.Generator) -> None:
    """A hole, a glint or a gash, far starker than any texture: what nobody labelled must not pass as clean."""
    is_dark = pixels.mean() > rng.uniform(30, 70) and (pixels.mean() > 170 or rng.random() < 0.6)
    kept = rng.uniform(0, 0.3)
    pixels[region] = kept * pixels[region] + (0 if is_dark else 255 * (1 - kept))
