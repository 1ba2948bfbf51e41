"""Large frames made ready for a window network, and the labelled crops that are cut from them."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.data.regions import defect_masks
from rtdefect.data.survey import Picture
from rtdefect.progress import tracked
from rtdefect.scanning.bands import frame_bands
from rtdefect.scanning.cells import MIN_SEEN_SHARE
from rtdefect.scanning.grid import Grid
from rtdefect.scanning.surface import read_band
from rtdefect.training.augment import Augmenter
from rtdefect.training.spill import spilled

log = logging.getLogger(__name__)

CROP_CELLS = 5
# What a cell is, besides a row of the class table.
IGNORED = -1
FOREIGN = -2  # anything but ok

_PLACES_PER_DEFECT = 256
_UNSURE, _FOREIGN_MARK = 254, 255  # in a map of marks, which otherwise holds 0, or a defect's row plus 1
_MAX_TURN = 0.15  # radians
_MAX_LOG_ZOOM = 0.2


@dataclass(frozen=True, eq=False)
class Sheet:
    """One frame's surface as the network sees it, on disk."""

    pixels: Pixels
    marks: Pixels
    places: dict[int, NDArray[np.int64]]  # per row of the class table, some y, x that show it


def load_sheets(
    pictures: Sequence[Picture], names: tuple[str, ...], ok_class: str, grid: Grid, bit_depth: int | None
) -> list[Sheet]:
    """Frames that are neither clean nor outlined teach nothing, and are left out."""
    kept = []

    def layers() -> Iterator[Pixels]:
        for picture in tracked(pictures, "Shrinking"):
            sheet = _sheet(picture, names, ok_class, grid, bit_depth)
            if sheet and (sheet.places or picture.label == ok_class):
                kept.append((sheet.pixels.shape, sheet.places))
                yield np.stack([sheet.pixels, sheet.marks])

    store, sheets = spilled(layers()), []
    for shape, places in kept:
        both, store = np.split(store, [2 * math.prod(shape)])
        sheets.append(Sheet(both.reshape(2, *shape)[0], both.reshape(2, *shape)[1], places))
    if len(kept) < len(pictures):
        log.warning("%d frames are dark, or have no box or mask on the steel; left out", len(pictures) - len(kept))
    return sheets


def _sheet(picture: Picture, names: tuple[str, ...], ok_class: str, grid: Grid, bit_depth: int | None) -> Sheet | None:
    grey = to_grey(picture.sample.path, bit_depth)
    whole = replace(grid, block_cells=1, band_cells=-(-len(grey) // (grid.stride[0] * grid.shrink)))
    reading = read_band(next(frame_bands(grey, whole)), whole)
    if (surface := reading.surface) is None or reading.seen.sum() < MIN_SEEN_SHARE * len(grey):
        return None
    # People box the worst of a frame, so the rest of a boxed one is not known to be clean.
    marks = np.full(surface.pixels.shape, _UNSURE if picture.sample.boxes else 0, np.uint8)
    corner = np.multiply((surface.first_row, surface.first_column), grid.stride) - grid.lead
    places = {}
    for label, mask in defect_masks(picture.sample, grey.shape).items():
        found = np.argwhere(mask) // grid.shrink - corner
        found = found[((found >= 0) & (found < marks.shape)).all(1)]
        if label != ok_class and label in names and len(found):
            marks[found[:, 0], found[:, 1]] = names.index(label) + 1
            places[names.index(label)] = found[np.linspace(0, len(found) - 1, _PLACES_PER_DEFECT).astype(int)]
    return Sheet(surface.pixels, marks, places)


class Cropper:
    """Cuts a few cells square around a place, mirrored, turned a little, and as a drifting camera sees it."""

    def __init__(self, grid: Grid, ok_row: int) -> None:
        self._grid = grid
        self._ok_row = ok_row
        self._side = grid.extent(CROP_CELLS, CROP_CELLS)[0]
        self._camera = Augmenter((self._side, self._side), 1 / grid.shrink)

    def __call__(
        self, sheet: Sheet, place: NDArray[np.int64], row: int, rng: np.random.Generator
    ) -> tuple[Pixels, NDArray[np.int64]]:
        """The pixels, and each cell's target. `row` is the class at `place`; FOREIGN draws something there."""
        matrix, size = self._placement(sheet, place, rng), (self._side, self._side)
        pixels, marks = (
            cast(Pixels, cv2.warpAffine(layer, matrix, size, None, flags | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT))
            for layer, flags in ((sheet.pixels, cv2.INTER_LINEAR), (sheet.marks, cv2.INTER_NEAREST))
        )
        if row == FOREIGN:
            _draw_foreign_body(pixels, marks, rng)
        targets = np.where(self._cells_with(marks > 0, self._grid.window[0]), IGNORED, self._ok_row)
        if row != self._ok_row:
            mark = _FOREIGN_MARK if row == FOREIGN else row + 1
            targets[self._cells_with(marks == mark, self._grid.stride[0])] = row
        return self._camera.degrade(pixels, rng), targets

    def _placement(self, sheet: Sheet, place: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float64]:
        """From the crop's x, y to the sheet's."""
        linear = np.diag(rng.choice((-1.0, 1.0), 2))
        if rng.random() < 0.5:  # the others move by whole pixels, since interpolation softens the grain
            turn, zoom = rng.uniform(-_MAX_TURN, _MAX_TURN), np.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM, 2))
            linear = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]]) @ (linear * zoom)
        inside = self._side // 2 + np.round(rng.uniform(-0.4, 0.4, 2) * CROP_CELLS * self._grid.stride[0])
        return np.column_stack([linear, place[::-1] - linear @ inside])

    def _cells_with(self, flags: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
        """Whether the square of `side` around each cell holds any of `flags`."""
        starts = np.arange(CROP_CELLS) * self._grid.stride[0] + (self._grid.window[0] - side) // 2
        sums = cv2.integral(flags.view(np.uint8))
        strips = sums[starts + side] - sums[starts]
        return strips[:, starts + side] > strips[:, starts]


def _draw_foreign_body(pixels: Pixels, marks: Pixels, rng: np.random.Generator) -> None:
    """A hole, a glint or a gash, far starker than any texture: what nobody labelled must not pass as clean."""
    side, shape = len(pixels), np.zeros_like(pixels)
    centre = (side * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
    axes = np.exp(rng.uniform(np.log((4, 1.5)), np.log(side / 2))).round().astype(int).tolist()
    cv2.ellipse(shape, centre, axes, rng.uniform(0, 180), 0, 360, 1, -1)
    is_inside = shape > 0
    is_dark = pixels.mean() > rng.uniform(30, 70) and (pixels.mean() > 170 or rng.random() < 0.6)
    kept = rng.uniform(0, 0.3)
    pixels[is_inside] = kept * pixels[is_inside] + (0 if is_dark else 255 * (1 - kept))
    marks[is_inside] = _FOREIGN_MARK
