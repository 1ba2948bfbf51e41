"""Merging frames from many threads into batches. Every frame gets exactly one answer."""

import atexit
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import Frame
from rtdefect.errors import InputError, RtdefectError
from rtdefect.ops.device_arrays import is_device_array
from rtdefect.runtime.classes import ClassTable, Verdicts
from rtdefect.runtime.result import Verdict, not_inspected, verdict_list

log = logging.getLogger(__name__)

DEFAULT_MAX_QUEUE = 1024
MAX_QUEUE_BYTES = 256 << 20
QUEUE_FULL = "the queue is full"
DEADLINE_MISSED = "the deadline passed"
CLOSED = "the engine is closed"

_PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
_MAX_BATCH = 64
_BATCH_S = 0.002  # a longer batch would hold back its first frame's verdict for little gain

Decide = Callable[[Sequence[Frame]], tuple[Verdicts, ClassTable, str]]


class _Answer(Future[Verdict]):
    def cancel(self) -> bool:
        return False


_Request = tuple[Frame, float, _Answer, int]  # with its deadline, and its size in bytes


class Batcher:
    """One worker takes whatever has queued while it was busy, so an idle engine waits for nothing."""

    def __init__(self, decide: Decide, max_queue: int) -> None:
        if max_queue < 1:
            raise InputError(f"max_queue must be at least 1, not {max_queue}")
        self._decide = decide
        self._max_queue = max_queue
        self._queue: deque[_Request] = deque()
        self._bytes = 0
        self._spare: list[NDArray[Any]] = []  # copies that have been answered, for reuse
        self._lock = threading.Lock()
        self._wake = threading.Lock()  # the worker sleeps on it; far cheaper than a condition
        self._wake.acquire()
        self._is_asleep = self._is_closed = False
        self._worker: threading.Thread | None = None

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def submit(self, frame: Frame, deadline_ms: float | None) -> Future[Verdict]:
        deadline_s = math.inf if deadline_ms is None else time.monotonic() + deadline_ms / 1e3
        answer, size = _Answer(), frame.nbytes if isinstance(frame, np.ndarray) else _length(frame)
        with self._lock:
            if self._is_closed:
                refusal = CLOSED
            elif not size and is_device_array(frame):
                refusal = "a frame on a GPU cannot be copied into the queue; pass it to predict"
            elif self._queue and (len(self._queue) >= self._max_queue or self._bytes + size > MAX_QUEUE_BYTES):
                refusal = QUEUE_FULL
            else:
                self._queue.append((self._snapshot(frame), deadline_s, answer, size))
                self._bytes += size
                if self._is_asleep or self._worker is None:
                    self._rouse()
                return answer
        answer.set_result(not_inspected(refusal))
        return answer

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._is_asleep:
                self._rouse()
        atexit.unregister(self.close)
        if self._worker and self._worker is not threading.current_thread():
            self._worker.join()
        self._spare.clear()

    def _snapshot(self, frame: Any) -> Frame:
        """The camera may refill its buffer as soon as `submit` returns.

        Fresh memory would cost more in page faults than the verdict does, and NumPy's copy gives up the GIL.
        """
        if not isinstance(frame, np.ndarray):
            return frame
        spare = self._spare.pop() if self._spare else None
        if spare is None or spare.shape != frame.shape or spare.dtype != frame.dtype or not frame.flags.c_contiguous:
            return np.array(frame, order="C")
        spare.data.cast("B")[:] = frame.data.cast("B")
        return spare

    def _rouse(self) -> None:
        if self._worker is None:
            self._worker = threading.Thread(target=self._work, name="rtdefect-batcher", daemon=True)
            self._worker.start()
            atexit.register(self.close)  # a daemon thread must not be inside a backend when Python ends
        else:
            self._is_asleep = False
            self._wake.release()

    def _work(self) -> None:
        limit = 1
        while True:
            with self._lock:
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), limit))]
                self._bytes -= sum(request[3] for request in batch)
                if not batch and self._is_closed:
                    return
                self._is_asleep = not batch
            if not batch:
                self._wake.acquire()
                continue
            started_s = time.monotonic()
            self._answer(batch, started_s)
            if len(batch) == limit:
                limit = min(2 * limit, _MAX_BATCH) if time.monotonic() - started_s < _BATCH_S else max(limit // 2, 1)

    def _answer(self, batch: list[_Request], now_s: float) -> None:
        verdicts = iter(self._judge([frame for frame, deadline_s, _, _ in batch if deadline_s > now_s]))
        done_s = time.monotonic()
        self._spare += [f for f, _, _, size in batch if size and isinstance(f, np.ndarray) and f.dtype in _PIXEL_TYPES]
        for _, deadline_s, answer, _ in batch:
            verdict = next(verdicts) if deadline_s > now_s else None
            answer.set_result(verdict if verdict and deadline_s >= done_s else not_inspected(DEADLINE_MISSED))

    def _judge(self, frames: list[Frame]) -> list[Verdict]:
        """If a batch fails, each frame runs alone, so that a bad one costs the others nothing."""
        try:
            return verdict_list(*self._decide(frames)) if frames else []
        except Exception as error:  # whatever it was, the frames must be answered
            if len(frames) > 1:
                return [verdict for frame in frames for verdict in self._judge([frame])]
            if not isinstance(error, RtdefectError):
                log.exception("a frame could not be inspected")
            return [not_inspected(str(error) or type(error).__name__)]


def _length(frame: object) -> int:
    return len(frame) if isinstance(frame, bytes) else 0
