"""Large frames made ready for a window network, with a map of what is marked on them."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.data.regions import defect_masks
from rtdefect.data.survey import Picture
from rtdefect.progress import tracked
from rtdefect.scanning.bands import frame_bands
from rtdefect.scanning.cells import is_seen_whole
from rtdefect.scanning.grid import Grid
from rtdefect.scanning.surface import read_band
from rtdefect.training.spill import spilled

log = logging.getLogger(__name__)

# A map of marks otherwise holds 0, or a defect's row of the class table plus 1.
UNSURE_MARK, FOREIGN_MARK = 254, 255

_PLACES_PER_DEFECT = 256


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
        pixels, marks = both.reshape(2, *shape)
        sheets.append(Sheet(pixels, marks, places))
    if len(kept) < len(pictures):
        log.warning(
            "%d frames have dark or saturated rows, or have no box or mask on the steel; left out",
            len(pictures) - len(kept),
        )
    return sheets


def _sheet(picture: Picture, names: tuple[str, ...], ok_class: str, grid: Grid, bit_depth: int | None) -> Sheet | None:
    grey = to_grey(picture.sample.path, bit_depth)
    whole = replace(grid, block_cells=1, band_cells=-(-len(grey) // (grid.stride[0] * grid.shrink)))
    reading = read_band(next(frame_bands(grey, whole)), whole)
    if (surface := reading.surface) is None or not is_seen_whole(reading.seen[: len(grey)]):
        return None
    # People box the worst of a frame, so the rest of a boxed one is not known to be clean.
    marks = np.full(surface.pixels.shape, UNSURE_MARK if picture.sample.boxes else 0, np.uint8)
    corner = np.multiply((surface.first_row, surface.first_column), grid.stride) - grid.lead
    places = {}
    for label, mask in defect_masks(picture.sample, grey.shape).items():
        found = np.argwhere(mask) // grid.shrink - corner
        found = found[((found >= 0) & (found < marks.shape)).all(1)]
        if label != ok_class and label in names and len(found):
            marks[found[:, 0], found[:, 1]] = names.index(label) + 1
            places[names.index(label)] = found[np.linspace(0, len(found) - 1, _PLACES_PER_DEFECT).astype(int)]
    return Sheet(surface.pixels, marks, places)
