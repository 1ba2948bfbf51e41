"""What csrc/capi calls. Handles are numbers that are never used twice, so a stale one is caught."""

import itertools
import os
from collections import deque
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rtdefect import errors
from rtdefect.data.frames import to_grey
from rtdefect.line import Event, Line
from rtdefect.runtime.classes import NOT_INSPECTED_CODE, NOT_INSPECTED_LABEL
from rtdefect.runtime.engine import Engine, load
from rtdefect.runtime.result import NOT_FINITE

T = TypeVar("T")


class StaleHandleError(errors.RtdefectError):
    pass


# As `rtdefect_status` numbers them.
_STATUSES: dict[type[BaseException], int] = {
    errors.InputError: 1,
    StaleHandleError: 2,
    errors.FormatError: 3,
    errors.UnavailableError: 4,
    errors.VerificationError: 5,
    errors.InferenceError: 6,
}
_INTERNAL = 7


@dataclass(frozen=True)
class _OpenLine:
    line: Line
    events: deque[Event] = field(default_factory=deque)


_open: dict[int, Engine | _OpenLine] = {}
_numbers = itertools.count(1)


def status_of(error: BaseException) -> tuple[int, bytes]:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), _INTERNAL)
    return status, _text(repr(error) if status == _INTERNAL else str(error))


def open_engine(path: bytes, threads: int, device: int) -> int:
    return _register(load(os.fsdecode(path), threads or None, device=device))


def decide(handle: int, frames: list[Any]) -> tuple[Any, str]:
    verdicts, _, engine = _get(handle, Engine).decide(frames)
    return verdicts, engine


def refuse_output() -> None:
    raise errors.InferenceError(f"a frame was not inspected: {NOT_FINITE}")


def grey(words: Any, bit_depth: int, index: int) -> Any:
    return to_grey(words, bit_depth, index)


def swap(handle: int, path: bytes | None, force: bool) -> None:
    _get(handle, Engine).swap(None if path is None else os.fsdecode(path), force=force)


def label(handle: int, code: int) -> bytes:
    labels = {**_get(handle, Engine).classes.labels_by_code, NOT_INSPECTED_CODE: NOT_INSPECTED_LABEL}
    if code not in labels:
        raise errors.InputError(f"the engine has no class with code {code}")
    return _text(labels[code])


def close_engine(handle: int) -> None:
    _get(handle, Engine).close()
    _open.pop(handle, None)


def open_line(handle: int, mm_per_px: float, live: bool) -> int:
    return _register(_OpenLine(Line(_get(handle, Engine), mm_per_px or None, live=live)))


def drive_line(handle: int, action: str, *arguments: Any) -> None:
    opened = _get(handle, _OpenLine)
    opened.events.extend(getattr(opened.line, action)(*arguments))


def next_event(handle: int) -> tuple[Event, bytes, bytes] | None:
    if not (events := _get(handle, _OpenLine).events):
        drive_line(handle, "poll")
    event = events.popleft() if events else None
    return (event, _text(event.label), _text(event.detail)) if event else None


def close_line(handle: int) -> None:
    _get(handle, _OpenLine).line.close()
    _open.pop(handle, None)


def close_all() -> None:
    """At the host's exit, no thread of ours may be left inside a backend that is being torn down."""
    while _open:
        _, thing = _open.popitem()
        (thing.line if isinstance(thing, _OpenLine) else thing).close()


def _register(thing: Engine | _OpenLine) -> int:
    _open[handle := next(_numbers)] = thing
    return handle


def _get(handle: int, kind: type[T]) -> T:
    if isinstance(thing := _open.get(handle), kind):
        return thing
    raise StaleHandleError("the handle is null, or was closed")


def _text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
