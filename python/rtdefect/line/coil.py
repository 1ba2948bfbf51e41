"""Inspecting one recorded coil, and its result as JSON or CSV."""

import csv
import io
import json
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rtdefect.line.events import COLUMNS, Event, Kind
from rtdefect.line.findings import INFERENCE_FAILED
from rtdefect.line.inspector import FRAME_WIDTH, UNREADABLE, Line
from rtdefect.line.recordings import Unreadable, read_recording
from rtdefect.line.repeats import Repeat, find_repeats
from rtdefect.runtime.engine import Engine
from rtdefect.text import spreadsheet_cell

RESULT_VERSION = 1
MAX_THUMBNAILS = 300


@dataclass(frozen=True)
class Coil:
    engine: str
    is_tiled: bool
    rows: int
    width_px: int
    mm_per_px: float | None
    events: list[Event]  # of all kinds, along the coil
    repeats: list[Repeat]
    files: list[tuple[int, Path]]  # each with its first row
    errors: list[str]

    def of_kind(self, kind: Kind) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    @property
    def rows_not_inspected(self) -> int:
        return sum(span.height_px for span in self.of_kind("not_inspected"))

    def file_of(self, event: Event) -> Path:
        return self.files[bisect_right(self.files, event.top_px + event.height_px // 2, key=lambda f: f[0]) - 1][1]

    def document(self) -> dict[str, Any]:
        lists: dict[str, Kind] = {"events": "defect", "not_inspected": "not_inspected", "alarms": "alarm"}
        return {
            "version": RESULT_VERSION,
            "engine": self.engine,
            "mode": "tiled" if self.is_tiled else "dense",
            "rows": self.rows,
            "rows_not_inspected": self.rows_not_inspected,
            "width_px": self.width_px,
            "mm_per_px": self.mm_per_px,
            **{name: [self._row(event) for event in self.of_kind(kind)] for name, kind in lists.items()},
            "repeats": [asdict(repeat) for repeat in self.repeats],
            "errors": self.errors,
        }

    def as_json(self) -> bytes:
        return json.dumps(self.document()).encode()

    def as_csv(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*COLUMNS, "file", "version"])
        writer.writerows([*map(spreadsheet_cell, self._row(event).values()), RESULT_VERSION] for event in self.events)
        return text.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads other scripts

    def _row(self, event: Event) -> dict[str, Any]:
        return {**event.row(), "file": str(self.file_of(event))}


def inspect_recording(engine: Engine, paths: Sequence[Path], mm_per_px: float | None = None) -> Coil:
    """A window network inspects faster than pictures decode, so there the threads go to decoding."""
    threads = engine.placement.threads
    line_threads, decoders = (1, threads) if engine.card.window else (threads, 1)
    with Line(engine, mm_per_px, threads=line_threads) as line:
        return inspect_coil(engine, line, paths, decoders)


def inspect_coil(engine: Engine, line: Line, paths: Sequence[Path], threads: int = 1) -> Coil:
    """A frame that cannot be read is taken to be as tall as its neighbour, and is reported as not inspected."""
    events: list[Event] = []
    files: list[tuple[int, Path]] = []
    errors: list[str] = []
    lost: deque[tuple[Path, Unreadable]] = deque()
    height_px = width_px = thumbnails = 0

    def take(path: Path, start: int, found: list[Event]) -> None:
        nonlocal thumbnails
        if not files or files[-1][1] is not path:
            files.append((start, path))
        for event in found:
            thumbnails += event.thumbnail is not None
            events.append(event if thumbnails <= MAX_THUMBNAILS else replace(event, thumbnail=None))

    def report_lost() -> None:
        while lost:
            path, fault = lost.popleft()
            errors.append(fault.message)
            take(path, line.rows, line.skip(max(height_px, 1) * fault.frames, UNREADABLE, fault.message))

    for path, frame in read_recording(paths, engine.frame_spec.bit_depth, threads):
        if isinstance(frame, Unreadable):
            lost.append((path, frame))
            continue
        height_px = height_px or len(frame)
        report_lost()
        height_px, width_px = len(frame), max(width_px, frame.shape[1])
        take(path, line.rows, line.push(frame))
    report_lost()
    rows = line.rows
    take(paths[-1], rows, line.finish())

    events.sort(key=lambda event: (event.top_px, event.left_px))
    grid, card = engine.card.grid, engine.card
    repeats = find_repeats([event for event in events if event.kind == "defect"], max(grid.stride) * grid.shrink)
    coil = Coil(engine.opened.id, not card.window, rows, width_px, line.mm_per_px, events, repeats, files, errors)
    failures = (e for e in events if e.kind != "defect" and e.label in (FRAME_WIDTH, INFERENCE_FAILED))
    errors += (f"at {coil.file_of(event)}, {event.detail}" for event in failures)
    return coil
