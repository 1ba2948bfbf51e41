"""Collecting rows, however they are chunked, into fixed bands with halos."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels
from rtdefect.scanning.grid import Grid


@dataclass(frozen=True, eq=False)
class Band:
    """In the camera's pixels. It answers for rows `top` to `bottom` of the coil; the rest is halo."""

    top: int
    bottom: int
    width_px: int
    pixels: Pixels  # widened to a whole number of shrunk pixels
    present: NDArray[np.bool_]  # per row; false where it was dropped, or lies beyond the coil's ends


class Bander:
    def __init__(self, grid: Grid, width_px: int, first_row: int = 0) -> None:
        self.width_px = width_px
        self.top = first_row  # of the band that is being filled
        self._own = grid.own_rows
        self._filled, self._step = self._own.start, self._own.stop - self._own.start
        self._shape = grid.extent(grid.band_cells, 1)[0] * grid.shrink, width_px + -width_px % grid.shrink
        self._pixels, self._present = np.empty(self._shape, np.uint8), np.zeros(self._shape[0], bool)

    def push(self, rows: Pixels) -> Iterator[Band]:
        while len(rows):
            count = min(len(rows), self._shape[0] - self._filled)
            place = slice(self._filled, self._filled + count)
            self._pixels[place, : self.width_px] = rows[:count]
            self._present[place] = True
            rows = rows[count:]
            yield from self._advance(count)

    def skip(self, count: int) -> Iterator[Band]:
        while count:
            if not self._present.any():  # whole bands of nothing take no time
                self.top, count = self.top + count - count % self._step, count % self._step
            passed = min(count, self._shape[0] - self._filled)
            count -= passed
            yield from self._advance(passed)

    def finish(self) -> Iterator[Band]:
        return self.skip(self._shape[0])

    def _advance(self, count: int) -> Iterator[Band]:
        self._filled += count
        if self._filled < self._shape[0]:
            return
        band = Band(self.top, self.top + self._step, self.width_px, self._pixels, self._present)
        self.top, self._filled = band.bottom, self._filled - self._step
        self._pixels, self._present = np.empty_like(band.pixels), np.zeros_like(band.present)
        self._pixels[: self._filled] = band.pixels[self._step :]
        self._present[: self._filled] = band.present[self._step :]
        if band.present[self._own].any():
            band.pixels[:, self.width_px :] = band.pixels[:, self.width_px - 1, None]
            yield band


def frame_bands(grey: Pixels, grid: Grid) -> Iterator[Band]:
    """One frame, as a coil of its own."""
    bander = Bander(grid, grey.shape[1])
    yield from bander.push(grey)
    yield from bander.finish()
