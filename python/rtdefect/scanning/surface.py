"""Finding the steel in a band, and mirroring it over whatever is not steel, so that no border looks like a defect."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import is_blank, resize
from rtdefect.data.pictures import Pixels
from rtdefect.scanning.bands import Band
from rtdefect.scanning.grid import Grid

Flags = NDArray[np.bool_]

DARK = "dark camera"
SATURATED = "saturated camera"
DARK_LEVEL = 10
SATURATED_LEVEL = 252
_SAMPLES = 32  # along each row, at least
_SAMPLE_STEP = 16
_BACKGROUND_LEVEL = 40  # and under a third of the strip's own
_MAX_WANDER_PX = 12  # within a band; anything deeper is a tear in the edge
_MIN_STRIP_SHARE = 0.25  # of the view
_MIN_RUN_PX = 7  # eroding by this also keeps three pixels clear of a blurred edge


@dataclass(frozen=True, eq=False)
class Surface:
    """The cells of a band that hold steel, and the shrunk pixels under their windows, in whole blocks."""

    pixels: Pixels
    first_row: int  # in cells, within the band
    first_column: int
    live_rows: Flags
    columns: int
    left_px: int  # the strip's edges, in the camera's pixels
    right_px: int
    brightness: float  # grey levels
    focus: float  # contrast between neighbours, over that between pixels four apart


@dataclass(frozen=True, eq=False)
class Reading:
    surface: Surface | None
    # Over the camera rows that the band answers for.
    faults: dict[str, Flags]  # by reason
    seen: Flags


def read_band(band: Band, grid: Grid) -> Reading:
    small, present = _shrunk(band, grid.shrink)
    step = min(max(small.shape[1] // _SAMPLES, 1), 2 * _SAMPLE_STEP)
    samples = np.ascontiguousarray(small[:, ::step])
    is_lit = _within(samples, DARK_LEVEL + 1, SATURATED_LEVEL - 1)
    usable = present & (_shares(is_lit, 1) > 0.03)  # the strip may fill little of the view
    if is_blank(samples[present]):
        usable[:] = False
    left, right = _edges(small, samples, usable)
    steel = slice(min(left // step, samples.shape[1] - 1), -(-right // step))
    usable &= _shares(is_lit[:, steel], 1) > _MIN_STRIP_SHARE

    faults, seen = {}, band.present[grid.own_rows]
    if (bad := present & ~usable).any():
        is_dark = bad & (samples[:, steel].mean(1) < 128)
        # The rows beside them may be half lit, which would look like a defect.
        bad, is_dark = (np.convolve(rows, [True] * 3, "same") for rows in (bad, is_dark))
        reasons = {DARK: is_dark, SATURATED: bad & ~is_dark}
        faults = {reason: (rows.repeat(grid.shrink) & band.present)[grid.own_rows] for reason, rows in reasons.items()}
        seen = seen & ~faults[DARK] & ~faults[SATURATED]
        usable &= ~bad
    return Reading(_surface(small, usable, left, right, grid), faults, seen)


def _shrunk(band: Band, shrink: int) -> tuple[Pixels, Flags]:
    if shrink == 1:
        return band.pixels, band.present
    groups = band.present.reshape(-1, shrink)
    present = np.asarray(groups.any(1))
    for group in np.flatnonzero(present & ~groups.all(1)):  # where the coil or a gap starts or ends
        rows = band.pixels[group * shrink : (group + 1) * shrink]
        rows[~groups[group]] = rows[groups[group]][0]
    return resize(band.pixels, len(groups), band.pixels.shape[1] // shrink), present


def _within(pixels: Pixels, low: float, high: float) -> Pixels:
    return cv2.inRange(pixels, low, high)  # type: ignore[return-value]


def _shares(flags: Pixels, axis: int) -> NDArray[Any]:
    """NumPy takes several times as long over these small arrays, which is felt beside so small a network."""
    return cv2.reduce(flags, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32F).ravel() / (255 * flags.shape[axis])


def _edges(small: Pixels, samples: Pixels, usable: Flags) -> tuple[int, int]:
    """Background is black or blinding, reaches the side of the view, and runs all along the band. A hole does not."""
    rows, width = np.flatnonzero(usable), small.shape[1]
    if not len(rows):
        return 0, width
    rows = rows[:: max(len(rows) // _SAMPLE_STEP, 1)]
    levels = np.sort(samples[rows], None, "stable")
    level = levels[int(0.9 * np.searchsorted(levels, SATURATED_LEVEL))]
    steel = _shares(_within(small[rows], min(level / 3, _BACKGROUND_LEVEL), SATURATED_LEVEL - 1), 0)
    if min(steel[0], steel[-1]) > 0.1:
        return 0, width
    steel = cv2.erode(steel[None], np.ones((1, _MIN_RUN_PX), np.uint8))[0]  # a speck in the background is no edge
    left, right = _background_px(steel), width - _background_px(steel[::-1])
    return (left, right) if right - left >= max(_MIN_STRIP_SHARE * width, 1) else (0, width)


def _background_px(steel: NDArray[Any]) -> int:
    """From each column's share of steel. An edge that wanders within the band is taken at its innermost."""
    outermost, innermost = int((steel > 0.1).argmax()), int((steel > 0.85).argmax())
    return outermost and min(max(innermost, outermost), outermost + _MAX_WANDER_PX)


def _surface(small: Pixels, usable: Flags, left: int, right: int, grid: Grid) -> Surface | None:
    (down, across), (lead_rows, lead_columns) = grid.stride, grid.lead
    live = np.asarray(usable[lead_rows : lead_rows + grid.band_cells * down].reshape(-1, down).any(1))
    if not live.any():
        return None
    first_row, end_row = int(live.argmax()), len(live) - int(live[::-1].argmax())
    first_column = left // across
    columns = -(-right // across) - first_column
    height, width = grid.extent(*(count + -count % grid.block_cells for count in (end_row - first_row, columns)))

    strip = (small if usable.all() else small[_mirrored(usable)])[first_row * down :][:height, left:right]
    before = left - first_column * across + lead_columns
    borders = 0, height - len(strip), before, width - before - strip.shape[1]
    pixels: Any = cv2.copyMakeBorder(strip, *borders, cv2.BORDER_REFLECT_101)
    samples = pixels[:: 2 * _SAMPLE_STEP]
    near, far = (cv2.norm(samples[:, gap:], samples[:, :-gap], cv2.NORM_L1) + 1 for gap in (1, 4))
    edges = left * grid.shrink, right * grid.shrink
    return Surface(
        pixels, first_row, first_column, live[first_row:end_row], columns, *edges, cv2.mean(samples)[0], near / far
    )


def _mirrored(usable: Flags) -> NDArray[np.int64]:
    """For each row, the usable one that stands in for it."""
    rows, good = np.arange(len(usable)), np.flatnonzero(usable)
    nearest = good[np.interp(rows, good, np.arange(len(good))).round().astype(int)]
    mirrored = (2 * nearest - rows).clip(0, len(usable) - 1)
    return np.where(usable[mirrored], mirrored, nearest)
