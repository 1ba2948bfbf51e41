"""The line: rows in, events out."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from rtdefect.data.frames import Frame, check_bit_depth, to_grey
from rtdefect.errors import InputError
from rtdefect.line.events import MAX_EVENT_ROWS, Event
from rtdefect.line.findings import OVERLOAD, Findings, spans, unexamined
from rtdefect.line.health import PARTLY_SEEN, Health
from rtdefect.line.merging import Merger, Piece
from rtdefect.line.odometer import Odometer
from rtdefect.line.workers import Workers
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.startup import Placement
from rtdefect.scanning.bands import Band, Bander

DROPPED = "dropped rows"
UNREADABLE = "unreadable frame"
FRAME_WIDTH = "frame width"
ENCODER = "encoder"
MAX_WIDTH_PX = 65_536

_MAX_BACKLOG_BYTES = 64 << 20
_MAX_SKIP_ROWS = 1 << 40


def check_scale(mm_per_px: float | None) -> None:
    if mm_per_px is not None and not 1e-4 <= mm_per_px <= 1e3:
        raise InputError(f"--mm-per-px must be 0.0001 to 1000, not {mm_per_px}")


def check_rows(width_px: int, position_m: float | None) -> None:
    if width_px > MAX_WIDTH_PX:
        raise InputError(f"the rows are {width_px} px wide, over the limit of {MAX_WIDTH_PX}")
    if position_m is not None and not abs(position_m) < 1e9:
        raise InputError(f"the encoder's position is {position_m}; give it in metres")


class Line:
    """Inspects one camera's coils, one after another, in constant memory.

    `push`, `skip`, `poll` and `finish` each return the events that have become complete. By default, `push`
    waits when the engine falls behind. With `live`, it never waits, and what does not fit in the backlog is
    reported as not inspected. A swap or an enrolment takes effect from the next coil.
    """

    def __init__(
        self, engine: Engine, mm_per_px: float | None = None, *, live: bool = False, threads: int | None = None
    ) -> None:
        check_scale(mm_per_px)
        self.mm_per_px = mm_per_px
        self._engine = engine
        self._live = live
        self._placement = Placement.of(threads or engine.placement.threads, engine.placement.device)
        self._lock = threading.Lock()
        self._workers = Workers(engine.opened, self._placement, live)
        self._is_closed = False
        self._restart()

    @property
    def faults(self) -> frozenset[str]:
        """The alarms that stand now, and the causes of the spans that are still growing."""
        return self._health.active | self._merger.open_causes

    @property
    def is_missing_rows(self) -> bool:
        """Whether a span that is not inspected is still growing."""
        return bool(self._merger.open_causes)

    def push(self, rows: Frame, position_m: float | None = None, bit_depth: int | None = None) -> list[Event]:
        """One row, or any number. `position_m` is the encoder's reading at the first of them.

        An array whose pixels are refused raises, and its rows are reported as not inspected: they did pass.
        """
        if isinstance(rows, np.ndarray) and rows.ndim == 1:
            rows = rows[None]
        try:
            check_bit_depth(bit_depth)
            grey = to_grey(rows, bit_depth or self._engine.frame_spec.bit_depth)
        except InputError:
            if isinstance(rows, np.ndarray) and rows.ndim > 1 and rows.size:
                is_batch = rows.ndim > 2 and rows.shape[2] > 4
                with self._lock:
                    self._prepare()
                    self._skip(len(rows) * (rows.shape[1] if is_batch else 1), UNREADABLE, "")
            raise
        check_rows(grey.shape[1], position_m)
        with self._lock:
            self._prepare()
            bander = self._bander_for(grey.shape[1])
            if position_m is not None:
                self._follow_encoder(position_m)
            self.rows += len(grey)
            self._start(bander.push(grey))
            return self._collect()

    def skip(self, row_count: int, cause: str = DROPPED, detail: str = "") -> list[Event]:
        """Rows that passed the camera, but never arrived."""
        if not 0 < row_count < _MAX_SKIP_ROWS:
            raise InputError(f"the number of dropped rows must be above 0 and below 2^40, not {row_count}")
        with self._lock:
            self._prepare()
            self._skip(row_count, cause, detail)
            return self._collect()

    def poll(self) -> list[Event]:
        with self._lock:
            self._check_open()
            return self._collect()

    def finish(self) -> list[Event]:
        """Ends the coil. The next rows start a new one."""
        with self._lock:
            self._check_open()
            self._start(self._bander.finish() if self._bander else ())
            self._absorb(0)
            events = self._ready + [self._placed(event) for event in self._merger.release(math.inf)]
            self._start_coil()
            return events

    def restart(self) -> None:
        """Drops the coil in hand, and all that was learned of the camera: for a recording from elsewhere."""
        with self._lock:
            self._restart()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._workers.close()

    def __enter__(self) -> "Line":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _restart(self) -> None:
        self._health = Health(self._workers.card.window)
        self._start_coil()

    def _start_coil(self) -> None:
        grid = self._workers.grid
        self.rows = 0  # so far, dropped ones included
        self._bander: Bander | None = None
        self._pending: deque[Future[Findings] | Findings | Event] = deque()  # in the coil's order
        self._running = 0
        self._ready: list[Event] = []
        self._merger = Merger((grid.stride[0] * grid.shrink, grid.stride[1] * grid.shrink))
        self._judged_width_px = 0
        self._odometer = Odometer(self.mm_per_px)
        self._is_reversing = False

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("the line is closed; open a new one")

    def _prepare(self) -> None:
        self._check_open()
        if not self.rows and self._workers.opened is not self._engine.opened:
            retired, self._workers = self._workers, Workers(self._engine.opened, self._placement, self._live)
            retired.close()
            self._restart()

    def _bander_for(self, width_px: int) -> Bander:
        if self._bander and self._bander.width_px == width_px:
            return self._bander
        if self._bander:
            self._start(self._bander.finish())
            self._alarm(FRAME_WIDTH, f"frames changed from {self._bander.width_px} to {width_px} px wide")
        self._bander = Bander(self._workers.grid, width_px, self.rows)
        return self._bander

    def _follow_encoder(self, position_m: float) -> None:
        back_m = self._odometer.ran_back_m(position_m)
        if back_m and not self._is_reversing:
            self._alarm(ENCODER, f"the encoder ran back {back_m:.3f} m, to {position_m:.3f} m")
        self._is_reversing = back_m > 0
        if missing := self._odometer.missing_rows(self.rows, position_m):
            self._skip(missing, DROPPED, "the encoder moved further than the rows that arrived")
        self._odometer.mark(self.rows, position_m)

    def _skip(self, count: int, cause: str, detail: str) -> None:
        self._pending.append(Event("not_inspected", cause, self.rows, 0, count, self._width_px, detail=detail))
        self._start(self._bander.skip(count) if self._bander else ())
        self.rows += count
        done = self._bander.top if self._bander else self.rows
        self._pending.append(Findings(done, done, self._width_px))  # or a long outage would hold every event back

    def _alarm(self, subject: str, detail: str) -> None:
        self._pending.append(Event("alarm", subject, self.rows, 0, 0, self._width_px, detail=detail))

    @property
    def _width_px(self) -> int:
        return self._bander.width_px if self._bander else 0

    def _start(self, bands: Iterable[Band]) -> None:
        workers = self._workers
        for band in bands:
            self._absorb(math.inf if self._live else 2 * workers.count)
            is_overloaded = self._live and self._running > max(_MAX_BACKLOG_BYTES // band.pixels.size, workers.count)
            work = unexamined(band, workers.grid, OVERLOAD) if is_overloaded else workers.start(band)
            self._pending.append(work)
            self._running += isinstance(work, Future)

    def _collect(self) -> list[Event]:
        self._absorb(math.inf)
        events, self._ready = self._ready, []
        return events

    def _absorb(self, most_running: float) -> None:
        """Takes in what has finished, in order, and waits until no more than `most_running` bands are left."""
        while self._pending:
            item = self._pending[0]
            if isinstance(item, Future) and not item.done() and self._running <= most_running:
                return
            self._pending.popleft()
            if isinstance(item, Future):
                self._running -= 1
                item = item.result()
            if isinstance(item, Findings):
                self._take(item)
            elif item.kind == "alarm":
                self._ready.append(self._placed(item))
            else:
                self._merger.add(Piece.whole(item))

    def _take(self, findings: Findings) -> None:
        for piece in findings.pieces:
            self._merger.add(piece)
        if findings.width_px != self._judged_width_px:
            self._judged_width_px = findings.width_px
            self._health.forget_width()
        if findings.measures and self._health.is_narrow(findings.measures):
            for piece in spans(findings.top, findings.width_px, findings.seen, PARTLY_SEEN):
                self._merger.add(piece)
        raised = self._health.update(findings.measures) if findings.measures else {}
        place = findings.top, 0, 0, findings.width_px
        alarms = [Event("alarm", subject, *place, detail=detail) for subject, detail in raised.items()]
        self._ready += map(self._placed, [*self._merger.release(findings.bottom), *alarms])
        self._odometer.forget_before(findings.top - MAX_EVENT_ROWS)

    def _placed(self, event: Event) -> Event:
        """With its place and size in metres and millimetres."""
        event = replace(event, engine=self._workers.opened.id)
        start_m, end_m = self._odometer.metres(event.top_px), self._odometer.metres(event.bottom_px)
        if start_m is not None and end_m is not None:
            along_m = self._odometer.metres(event.top_px + event.height_px / 2)
            event = replace(event, along_m=along_m, length_mm=1e3 * abs(end_m - start_m))
        if self.mm_per_px is not None:
            across_mm = (event.left_px + event.width_px / 2) * self.mm_per_px
            event = replace(event, across_mm=across_mm, width_mm=event.width_px * self.mm_per_px)
        return event
