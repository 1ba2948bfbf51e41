"""The labelled crops that a window network trains on."""

import math
from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels
from rtdefect.scanning.grid import Grid
from rtdefect.training.augment import Augmenter
from rtdefect.training.grafts import draw_foreign_body, grafted, random_ellipse
from rtdefect.training.sheets import FOREIGN_MARK, Sheet

CROP_CELLS = 5
# What a cell is, besides a row of the class table.
IGNORED = -1
FOREIGN = -2  # anything but ok

_MAX_TURN = 0.15  # radians
_MAX_LOG_ZOOM = 0.2
_GRAFTED_DEFECTS = 0.5
_SPUN_GRAFTS = 0.5
_GRAFTED_CLEAN = 0.15  # or the seam alone would give a defect away
_MAX_GRAFT_SHARE = 0.2  # of a crop; past that, too little is left around it to match the light by


class Cropper:
    """Cuts a few cells square around a place, mirrored, turned a little, and as a drifting camera sees it."""

    def __init__(self, grid: Grid, ok_row: int, hosts: Sequence[Sheet]) -> None:
        """`hosts` are the clean sheets that defects are moved onto."""
        self._grid = grid
        self._ok_row = ok_row
        self._hosts = hosts
        self._side = grid.extent(CROP_CELLS, CROP_CELLS)[0]
        self._camera = Augmenter((self._side, self._side), 1 / grid.shrink)

    def __call__(
        self, sheet: Sheet, place: NDArray[np.int64], row: int, rng: np.random.Generator
    ) -> tuple[Pixels, NDArray[np.int64]]:
        """The pixels, and each cell's target. `row` is the class at `place`; FOREIGN draws something there."""
        pixels, marks = self._cut_both(sheet, self._placement(place, rng))
        mark = FOREIGN_MARK if row == FOREIGN else row + 1
        if row == FOREIGN:
            draw_foreign_body(pixels, region := random_ellipse(self._side, rng), rng)
            marks[region] = mark
        elif row == self._ok_row:
            if rng.random() < _GRAFTED_CLEAN:
                pixels = grafted(self._anywhere_clean(rng), random_ellipse(self._side, rng), pixels, rng)
        elif rng.random() < _GRAFTED_DEFECTS and (marks == mark).mean() < _MAX_GRAFT_SHARE:
            if rng.random() < _SPUN_GRAFTS:  # it is still a defect, but its direction may have been its class
                (pixels, marks), row = self._cut_both(sheet, self._placement(place, rng, spun=True)), FOREIGN
            region = marks == mark
            pixels, marks = grafted(pixels, region, self._anywhere_clean(rng), rng), marks * region
        targets = np.where(self._cells_with(marks > 0, self._grid.window[0]), IGNORED, self._ok_row)
        if row != self._ok_row:
            targets[self._cells_with(marks == mark, self._grid.stride[0])] = row
        return self._camera.degrade(pixels, rng), targets

    def _anywhere_clean(self, rng: np.random.Generator) -> Pixels:
        pixels = self._hosts[int(rng.integers(len(self._hosts)))].pixels
        return self._cut(pixels, self._placement(rng.integers(0, pixels.shape), rng), cv2.INTER_LINEAR)

    def _cut_both(self, sheet: Sheet, matrix: NDArray[np.float64]) -> tuple[Pixels, Pixels]:
        return self._cut(sheet.pixels, matrix, cv2.INTER_LINEAR), self._cut(sheet.marks, matrix, cv2.INTER_NEAREST)

    def _cut(self, layer: Pixels, matrix: NDArray[np.float64], interpolation: int) -> Pixels:
        size, flags = (self._side, self._side), interpolation | cv2.WARP_INVERSE_MAP
        return cast(Pixels, cv2.warpAffine(layer, matrix, size, None, flags, cv2.BORDER_REFLECT))

    def _placement(self, place: NDArray[np.int64], rng: np.random.Generator, spun: bool = False) -> NDArray[np.float64]:
        """From the crop's x, y to the sheet's."""
        linear = np.diag(rng.choice((-1.0, 1.0), 2))
        if spun or rng.random() < 0.5:  # the others move by whole pixels, since interpolation softens the grain
            turn = rng.uniform(-1, 1) * (math.pi if spun else _MAX_TURN)
            zoom = np.exp(rng.uniform(-1, 1, 2) * _MAX_LOG_ZOOM * (2 if spun else 1))
            linear = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]]) @ (linear * zoom)
        inside = self._side // 2 + np.round(rng.uniform(-0.4, 0.4, 2) * CROP_CELLS * self._grid.stride[0])
        return np.column_stack([linear, place[::-1] - linear @ inside])

    def _cells_with(self, flags: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
        """Whether the square of `side` around each cell holds any of `flags`."""
        starts = np.arange(CROP_CELLS) * self._grid.stride[0] + (self._grid.window[0] - side) // 2
        sums = cv2.integral(flags.view(np.uint8))
        strips = sums[starts + side] - sums[starts]
        return strips[:, starts + side] > strips[:, starts]
