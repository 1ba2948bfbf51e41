"""Feeding many picture files to an engine, past any that cannot be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rtdefect.ahead import map_ahead
from rtdefect.data.frames import to_grey
from rtdefect.data.survey import fingerprint
from rtdefect.errors import InputError
from rtdefect.progress import tracked
from rtdefect.runtime.classes import Floats
from rtdefect.runtime.engine import Engine

_FILES_PER_CHUNK = 64
_WHOLE_FRAMES_PER_CHUNK = 2


@dataclass
class Chunk:
    """Consecutive files. `rows` are the positions, in the whole list, of those that were embedded."""

    rows: list[int] = field(default_factory=list)
    points: list[Floats] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)


def embed_files(engine: Engine, paths: Sequence[Path], fingerprints: bool = False) -> Chunk:
    """With more than one thread, later files are decoded while the engine works on these."""
    spec, is_window = engine.frame_spec, engine.card.window is not None
    size = _WHOLE_FRAMES_PER_CHUNK if is_window else _FILES_PER_CHUNK

    def read(start: int) -> Chunk:
        chunk, frames = Chunk(), []
        for row, path in enumerate(paths[start : start + size], start):
            try:
                grey = to_grey(path, spec.bit_depth)
                if is_window:  # it may yet refuse the frame, as too dark
                    chunk.points.append(engine.embed(grey))
                else:
                    spec.check_size(grey.shape, path)
                    frames.append(spec.prepare(grey))
            except InputError as error:
                chunk.faults[row] = str(error).replace("frame 0", str(path), 1 if is_window else 0)
                continue
            chunk.rows.append(row)
            if fingerprints:
                chunk.fingerprints.append(fingerprint(grey))
        chunk.points.append(engine.embed(frames))
        return chunk

    starts, whole = range(0, len(paths), size), Chunk()
    for chunk in tracked(map_ahead(read, starts, min(engine.placement.threads, len(starts))), "Reading", len(starts)):
        whole.rows += chunk.rows
        whole.points += chunk.points
        whole.fingerprints += chunk.fingerprints
        whole.faults |= chunk.faults
    return whole
