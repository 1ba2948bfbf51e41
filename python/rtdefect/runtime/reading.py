"""Feeding many picture files to an engine, past any that cannot be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rtdefect.ahead import map_ahead
from rtdefect.data.frames import is_blank, to_grey
from rtdefect.data.survey import fingerprint
from rtdefect.errors import InputError
from rtdefect.progress import tracked
from rtdefect.runtime.classes import Floats, Verdicts
from rtdefect.runtime.engine import Engine
from rtdefect.scanning.cells import UnseenError

_FILES_PER_CHUNK = 64


@dataclass
class Chunk:
    """Consecutive files. `rows` are the positions, in the whole list, of those that were read."""

    rows: list[int] = field(default_factory=list)
    points: list[Floats] = field(default_factory=list)
    verdicts: list[Verdicts] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)


def judge_files(engine: Engine, paths: Sequence[Path], fingerprints: bool = False) -> Chunk:
    """With more than one thread, later files are decoded while the engine works on these."""
    spec, table, is_window = engine.frame_spec, engine.classes, engine.card.window is not None
    size = 1 if is_window else _FILES_PER_CHUNK  # a window engine takes whole frames, and may refuse one as dark

    def read(start: int) -> Chunk:
        chunk, frames = Chunk(), []
        for row, path in enumerate(paths[start : start + size], start):
            try:
                grey = to_grey(path, spec.bit_depth)
                if not is_window:
                    spec.check_size(grey.shape, path)
            except InputError as error:
                chunk.faults[row] = str(error)
                continue
            frames.append(grey if is_window else spec.prepare(grey))
            chunk.rows.append(row)
            if fingerprints:
                chunk.fingerprints.append(fingerprint(grey))
        try:
            chunk.points.append(points := engine.embed(frames))
        except UnseenError as error:
            return Chunk(faults={start: str(UnseenError(paths[start], error.rows))})
        blank = [row for row, grey in enumerate(frames) if not is_window and is_blank(grey)]
        chunk.verdicts.append(table.reject(table.decide_points(points), blank))
        return chunk

    starts, nothing = range(0, len(paths), size), engine.embed([])
    whole = Chunk(points=[nothing], verdicts=[table.decide_points(nothing)])
    for chunk in tracked(map_ahead(read, starts, min(engine.placement.threads, len(starts))), "Reading", len(starts)):
        whole.rows += chunk.rows
        whole.points += chunk.points
        whole.verdicts += chunk.verdicts
        whole.fingerprints += chunk.fingerprints
        whole.faults |= chunk.faults
    return whole
