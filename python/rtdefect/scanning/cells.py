"""Running a network over a surface, and ranking its cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.errors import InputError
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts
from rtdefect.scanning.bands import Band, frame_bands
from rtdefect.scanning.grid import Grid
from rtdefect.scanning.surface import Flags, Surface, read_band

BlockNetwork = Callable[[Sequence[Pixels]], Floats]  # a row per block: its cells' outputs, one after another

ALARM = 1.0
_MIN_SEEN_SHARE = 0.75


class UnseenError(InputError):
    def __init__(self, name: object, rows: int) -> None:
        super().__init__(name, rows)
        self.rows = rows

    def __str__(self) -> str:
        return f"{self.args[0]} was not inspected: {self.rows} rows are dark or saturated; check the light"


@dataclass(frozen=True, eq=False)
class Cells:
    band: Band
    surface: Surface
    outputs: Floats  # rows x columns x D


@dataclass(frozen=True, eq=False)
class Suspect:
    pixels: Pixels  # the window, shrunk
    output: Floats
    suspicion: float


def cell_outputs(network: BlockNetwork, surface: Surface, grid: Grid) -> Floats:
    side, (height, width) = grid.block_cells, grid.block
    rows, columns = len(surface.live_rows), surface.columns
    tops, lefts = (range(0, n * s, side * s) for n, s in zip((rows, columns), grid.stride, strict=True))
    outputs = network([surface.pixels[top : top + height, left : left + width] for top in tops for left in lefts])
    outputs = outputs.reshape(len(tops), len(lefts), side, side, -1).swapaxes(1, 2)
    return outputs.reshape(len(tops) * side, len(lefts) * side, -1)[:rows, :columns]


def judged(outputs: Floats, surface: Surface, table: ClassTable) -> tuple[Verdicts, Floats]:
    """Each cell's verdict and suspicion. Suspicion reaches ALARM wherever the verdict is anything but ok."""
    verdicts = table.decide(outputs.reshape(-1, outputs.shape[2])).reshape(outputs.shape[:2])
    is_nearest_ok, scores = verdicts["nearest"] == table.ok_index, verdicts["score"]
    suspicion = np.where(is_nearest_ok, 1 - scores, scores) + (verdicts["unknown"] | ~is_nearest_ok)
    suspicion[~surface.live_rows] = -1
    return verdicts, suspicion


def is_seen_whole(rows: Flags) -> bool:
    """Unseen rows may only be a margin above or below the steel."""
    return bool(rows.mean() >= _MIN_SEEN_SHARE and np.trim_zeros(rows).all())


def scan_frame(network: BlockNetwork, grey: Pixels, grid: Grid, name: object) -> Iterator[Cells]:
    """Ends by raising if the frame was not seen whole."""
    is_seen = np.zeros(len(grey), bool)
    for band in frame_bands(grey, grid):
        if (reading := read_band(band, grid)).surface:
            is_seen[band.top : band.bottom] = reading.seen[: len(grey) - band.top]
            yield Cells(band, reading.surface, cell_outputs(network, reading.surface, grid))
    if not is_seen_whole(is_seen):
        raise UnseenError(name, int((~is_seen).sum()))


def worst_window(network: BlockNetwork, grey: Pixels, grid: Grid, table: ClassTable, name: object) -> Suspect:
    """The window that gives a whole frame its verdict. One whose output is not finite is worst of all."""
    suspects = []
    try:
        for cells in scan_frame(network, grey, grid, name):
            verdicts, suspicion = judged(cells.outputs, cells.surface, table)
            suspicion[verdicts["code"] == 0] = np.inf
            row, column = divmod(int(suspicion.argmax()), suspicion.shape[1])
            window = cells.surface.pixels[row * grid.stride[0] :, column * grid.stride[1] :]
            pixels = window[: grid.window[0], : grid.window[1]].copy()
            suspects.append(Suspect(pixels, cells.outputs[row, column].copy(), float(suspicion[row, column])))
    except UnseenError:
        if all(suspect.suspicion < ALARM for suspect in suspects):  # only ok takes all of the frame to prove
            raise
    return max(suspects, key=lambda suspect: suspect.suspicion)


def decisive_windows(network: BlockNetwork, paths: Sequence[Path], card: Card) -> Pixels:
    """Each picture's worst window. A dark picture has none, and stands as a black one."""
    windows = np.zeros((len(paths), *card.frames.shape), np.uint8)
    for window, path in zip(windows, paths, strict=True):
        grey = to_grey(path, card.frames.bit_depth)
        with suppress(UnseenError):
            window[:] = worst_window(network, grey, card.grid, card.classes, path).pixels
    return windows


def suspicion_map(network: BlockNetwork, grey: Pixels, grid: Grid, table: ClassTable) -> Floats:
    """Per pixel, from 0 to 1."""
    down, across = (stride * grid.shrink for stride in grid.stride)
    heat = np.zeros((-(-grey.shape[0] // down), -(-grey.shape[1] // across)), np.float32)
    with suppress(UnseenError):
        for cells in scan_frame(network, grey, grid, "the frame"):
            suspicion = judged(cells.outputs, cells.surface, table)[1]
            top, left = cells.band.top // down + cells.surface.first_row, cells.surface.first_column
            heat[top : top + suspicion.shape[0], left : left + suspicion.shape[1]] = suspicion.clip(0) / 2
    return heat.repeat(down, 0).repeat(across, 1)[: grey.shape[0], : grey.shape[1]]
