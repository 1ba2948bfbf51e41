"""Feeding many picture files to an engine, past any that cannot be read."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from rtdefect.data.frames import FrameSpec, to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.data.survey import fingerprint
from rtdefect.errors import InputError
from rtdefect.progress import tracked

_FILES_PER_CHUNK = 64


@dataclass
class Chunk:
    """Some consecutive files. `rows` are the positions, in the whole list, of those that were read."""

    rows: list[int] = field(default_factory=list)
    frames: list[Pixels] = field(default_factory=list)  # at the input size
    fingerprints: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)


def read_chunks(paths: Sequence[Path], spec: FrameSpec, threads: int, fingerprints: bool = False) -> Iterator[Chunk]:
    """With more than one thread, the next chunk is decoded while the caller works on this one."""

    def read(start: int) -> Chunk:
        chunk = Chunk()
        for row, path in enumerate(paths[start : start + _FILES_PER_CHUNK], start):
            try:
                grey = to_grey(path, spec.bit_depth)
                spec.check_size(grey.shape, path)
            except InputError as error:
                chunk.faults[row] = str(error)
                continue
            chunk.rows.append(row)
            chunk.frames.append(spec.prepare(grey))
            if fingerprints:
                chunk.fingerprints.append(fingerprint(grey))
        return chunk

    starts = range(0, len(paths), _FILES_PER_CHUNK)
    if threads == 1 or len(starts) == 1:
        yield from map(read, tracked(starts, "Classifying"))
        return
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(read, 0)
        for start in tracked(starts, "Classifying"):
            chunk = upcoming.result()
            if start != starts[-1]:
                upcoming = pool.submit(read, start + _FILES_PER_CHUNK)
            yield chunk
