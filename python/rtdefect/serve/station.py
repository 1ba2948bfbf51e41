"""One served engine, with the running state that HTTP, the metrics and the PLC all read."""

import asyncio
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import cached_property

from rtdefect.data.pictures import Pixels
from rtdefect.line import Event, Line
from rtdefect.line.findings import OVERLOAD
from rtdefect.runtime.batcher import QUEUE_FULL
from rtdefect.runtime.classes import NOT_INSPECTED_CODE, UNKNOWN_CODE
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.result import Verdict, not_inspected
from rtdefect.runtime.selftest import probe_frames

log = logging.getLogger(__name__)

KEPT_EVENTS = 10_000
BEAT_S = 0.25
STALLED_S = 2.0
FAULT_HOLD_S = 5.0  # so that a slow poll still sees a passing fault
_FRAMES_PER_WAIT = 32  # a long request must not look like a stall

STALLED = "inference stalled"
NOT_INSPECTED = "not inspected"
RELOAD_FAILED = "reload failed"
DRAINING = "shutting down"


class Station:
    """Used from the event loop only."""

    def __init__(self, name: str, engine: Engine, mm_per_px: float | None) -> None:
        self.name = name
        self.engine = engine
        self.last: Verdict | Event | None = None
        self.last_defect: Event | None = None  # from the line
        self.counts: Counter[int] = Counter()  # verdicts and events, by code; all unknown ones under UNKNOWN_CODE
        self.run = secrets.token_hex(4)  # events and coils are numbered afresh in each
        self.coil = 1
        self.events: deque[tuple[int, Event]] = deque(maxlen=KEPT_EVENTS)  # each with its coil
        self.event_counts: Counter[tuple[str, str]] = Counter()  # by kind and label
        self.events_answered = 0  # those that a request for the line has carried back
        self.rows_not_inspected = 0
        self.beats = 0
        self.reloads: Counter[str] = Counter()
        self.standing: set[str] = set()
        self._mm_per_px = mm_per_px
        self._beaten_s = time.monotonic()
        self._passing: dict[str, float] = {}
        self._line_turn = asyncio.Lock()

    @property
    def faults(self) -> set[str]:
        now_s = time.monotonic()
        faults = self.standing | {name for name, seen_s in self._passing.items() if now_s - seen_s < FAULT_HOLD_S}
        if self._has_line:
            faults |= self.line.faults | ({NOT_INSPECTED} if self.line.is_missing_rows else set())
        return faults | ({STALLED} if now_s - self._beaten_s > STALLED_S else set())

    @property
    def is_ready(self) -> bool:
        return not self.faults & {STALLED, DRAINING}

    @cached_property
    def line(self) -> Line:
        return Line(self.engine, self._mm_per_px, live=True)

    @property
    def _has_line(self) -> bool:
        return "line" in vars(self)

    async def infer(self, frames: Sequence[Pixels], deadline_ms: float | None) -> list[Verdict]:
        futures = [self.engine.submit(frame, deadline_ms) for frame in frames]
        for start in range(0, len(futures), _FRAMES_PER_WAIT):
            part = futures[start : start + _FRAMES_PER_WAIT]
            for future in reversed(part):  # they are answered in order, so one wait does for all
                if not future.done():
                    await asyncio.wrap_future(future)
            if any(future.result().inspected for future in part):
                self._beaten_s = time.monotonic()
        verdicts = [future.result() for future in futures]
        for verdict in verdicts:
            self._count(verdict)
            if not verdict.inspected:
                self._note(NOT_INSPECTED, *[OVERLOAD] * (verdict.reason == QUEUE_FULL))
        return verdicts

    async def drive_line(self, action: Callable[[Line], list[Event]]) -> None:
        """One action at a time, in the order of arrival, and off the event loop."""
        async with self._line_turn:
            for event in await asyncio.to_thread(lambda: action(self.line)):
                self._record(event)
            self.coil += action is Line.finish

    async def reload(self, force: bool = False) -> None:
        try:
            await asyncio.to_thread(self.engine.swap, force=force)
        except Exception as error:
            log.error("%s keeps its old engine: %s", self.name, error)
            self.standing.add(RELOAD_FAILED)
            self.reloads["failed"] += 1
            raise
        log.info("%s is now engine %s", self.name, self.engine.opened.id)
        self.standing.discard(RELOAD_FAILED)
        self.reloads["done"] += 1

    def refuse(self, frame_count: int, reason: str) -> None:
        """Frames that came, but could not be used. The PLC must not go on seeing the last good verdict."""
        for _ in range(frame_count):
            self._count(not_inspected(reason))
        self._note(NOT_INSPECTED)

    async def keep_beating(self) -> None:
        """A beat needs a fresh verdict. An idle engine gives it on a generated frame, which is not counted."""
        while True:
            if time.monotonic() - self._beaten_s < BEAT_S or await self._probe():
                self.beats += 1
            await asyncio.sleep(BEAT_S)

    async def keep_polling(self) -> None:
        while True:
            if self._has_line:
                await asyncio.shield(self.drive_line(Line.poll))
            await asyncio.sleep(BEAT_S)

    async def end_coil(self) -> bool:
        """Whether that completed any events."""
        before = self.event_counts.total()
        if self._has_line:
            await self.drive_line(Line.finish)
        for _, event in list(self.events)[len(self.events) - (self.event_counts.total() - before) :]:
            log.info("%s ends its coil with %s", self.name, event)
        return self.event_counts.total() > before

    def close(self) -> None:
        if self._has_line:
            self.line.close()

    async def _probe(self) -> bool:
        verdict = await asyncio.wrap_future(self.engine.submit(probe_frames(*self.engine.frame_spec.shape)[0]))
        if verdict.inspected:
            self._beaten_s = time.monotonic()
        return verdict.inspected

    def _record(self, event: Event) -> None:
        self.events.append((self.coil, event))
        self.event_counts[event.kind, event.label] += 1
        if event.kind != "alarm":
            self._count(event)
        if event.kind == "defect":
            self.last_defect = event
        else:
            self._note(event.label, *[NOT_INSPECTED] * (event.kind == "not_inspected"))
            self.rows_not_inspected += event.height_px

    def _count(self, answer: Verdict | Event) -> None:
        self.last = answer
        self.counts[UNKNOWN_CODE if answer.unknown and answer.code != NOT_INSPECTED_CODE else answer.code] += 1

    def _note(self, *faults: str) -> None:
        self._passing.update(dict.fromkeys(faults, time.monotonic()))
