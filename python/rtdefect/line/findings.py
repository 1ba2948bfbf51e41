"""All that one band shows. Bands are independent, so this is what runs in parallel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from rtdefect.data.frames import scaled
from rtdefect.data.pictures import Pixels
from rtdefect.errors import InferenceError
from rtdefect.line.events import Event
from rtdefect.line.health import BRIGHTNESS, FOCUS, STRIP_WIDTH, UNKNOWN_SHARE
from rtdefect.line.merging import Piece
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts
from rtdefect.runtime.result import NOT_FINITE
from rtdefect.scanning.bands import Band
from rtdefect.scanning.cells import ALARM, BlockNetwork, cell_outputs, judged
from rtdefect.scanning.grid import Grid
from rtdefect.scanning.surface import Flags, Surface, read_band

OVERLOAD = "overload"
INFERENCE_FAILED = "inference failed"

_THUMBNAIL_PX = 128


@dataclass(frozen=True)
class Findings:
    top: int
    bottom: int
    width_px: int
    pieces: list[Piece] = field(default_factory=list)  # of defects and spans
    measures: dict[str, float] = field(default_factory=dict)  # for the drift alarms
    seen: Flags = field(default_factory=lambda: np.zeros(0, bool))  # per row from `top`


def examine(band: Band, network: BlockNetwork, grid: Grid, table: ClassTable) -> Findings:
    reading = read_band(band, grid)
    unseen = [span for cause, rows in reading.faults.items() for span in spans(band.top, band.width_px, rows, cause)]
    if (surface := reading.surface) is None:
        return Findings(band.top, band.bottom, band.width_px, unseen)
    verdicts, suspicion = judged(cell_outputs(network, surface, grid), surface, table)
    if not verdicts["code"].all():
        raise InferenceError(NOT_FINITE)
    measures = {
        BRIGHTNESS: surface.brightness,
        FOCUS: surface.focus,
        STRIP_WIDTH: surface.right_px - surface.left_px,
        UNKNOWN_SHARE: np.count_nonzero(verdicts["unknown"]) / verdicts.size,
    }
    defects = _defects(band, surface, grid, table, verdicts, suspicion) if suspicion.max() >= ALARM else ()
    return Findings(band.top, band.bottom, band.width_px, [*unseen, *defects], measures, reading.seen)


def unexamined(band: Band, grid: Grid, cause: str, detail: str = "") -> Findings:
    unseen = spans(band.top, band.width_px, band.present[grid.own_rows], cause, detail)
    return Findings(band.top, band.bottom, band.width_px, unseen)


def spans(top: int, width_px: int, rows: Flags, cause: str, detail: str = "") -> list[Piece]:
    """One for each run of flagged rows."""
    runs = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [
        Piece.whole(Event("not_inspected", cause, top + start, 0, end - start, width_px, detail=detail))
        for start, end in runs
    ]


def _defects(
    band: Band, surface: Surface, grid: Grid, table: ClassTable, verdicts: Verdicts, suspicion: Floats
) -> Iterator[Piece]:
    """One for each patch of cells that alarm, named by its strongest cell."""
    down, across = (stride * grid.shrink for stride in grid.stride)
    halo = grid.lead[0] * grid.shrink
    present = np.flatnonzero(band.present) - halo
    _, patches, boxes, _ = cv2.connectedComponentsWithStats((suspicion >= ALARM).view(np.uint8))
    for patch, (column, row, columns, rows, _) in enumerate(boxes[1:].tolist(), 1):
        cells = np.s_[row : row + rows, column : column + columns]
        is_own = patches[cells] == patch
        verdict = verdicts[cells].ravel()[(suspicion[cells] * is_own).argmax()]
        top, left = (surface.first_row + row) * down, (surface.first_column + column) * across
        steps = np.arange(rows), is_own.argmax(1), np.arange(rows) + 1, columns - is_own[:, ::-1].argmax(1)
        outline = np.stack(steps, 1) * ((down, across) * 2) + (band.top + top, left) * 2
        top, bottom = max(top, int(present[0])), min(top + rows * down, int(present[-1]) + 1)
        left, right = max(left, surface.left_px), min(left + columns * across, surface.right_px, band.width_px)
        seen = band.pixels[top : bottom + 2 * halo, max(left - halo, 0) : min(right + halo, band.width_px)]
        code = int(verdict["code"])
        event = Event(
            "defect",
            table.labels_by_code[code],
            *(band.top + top, left, bottom - top, right - left),
            code=code,
            score=float((suspicion[cells] * is_own).max() - ALARM),
            unknown=bool(verdict["unknown"]),
            thumbnail=_thumbnail(seen[band.present[top : bottom + 2 * halo]]),
        )
        yield Piece(event, outline)


def _thumbnail(pixels: Pixels) -> Pixels:
    return scaled(pixels, min(_THUMBNAIL_PX / max(pixels.shape), 1))
