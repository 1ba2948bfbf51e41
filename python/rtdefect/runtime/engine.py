"""The engine: frames in, verdicts out."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from rtdefect.data.frames import Frame, Frames, FrameSpec, as_frame_list, to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.data.survey import fingerprint
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.runtime.adaptation import Adaptation, adapted
from rtdefect.runtime.batcher import DEFAULT_MAX_QUEUE, Batcher
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts, to_points
from rtdefect.runtime.enrolment import Enrolment, check_example, enrolled
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.runtime.result import Result, Verdict
from rtdefect.runtime.startup import Placement, choose_program, start
from rtdefect.runtime.storage import Opened, engine_id, open_engine, save_engine, with_bit_depth
from rtdefect.runtime.window_pipeline import WindowPipeline

_FRAMES_PER_TURN = 8


class Engine:
    """A loaded engine. Any thread may call it; calls take turns on one set of buffers."""

    def __init__(
        self, opened: Opened, placement: Placement, bit_depth: int | None = None, max_queue: int = DEFAULT_MAX_QUEUE
    ) -> None:
        self._bit_depth = bit_depth
        self._stored_bit_depth = opened.content.card.frames.bit_depth
        self.opened = self._overridden(opened)
        self.placement = placement
        self.program = choose_program(opened)
        self.batcher = Batcher(self.decide, max_queue)
        self._file_ids = {opened.path.resolve(): opened.id}  # as this engine last read or wrote each
        self._lock = threading.Lock()
        self._editing = threading.Lock()
        self._pipeline: Pipeline | None = start(self.program, self.card, placement, opened.path)

    @property
    def card(self) -> Card:
        return self.opened.content.card

    @property
    def classes(self) -> ClassTable:
        return self.card.classes

    @property
    def frame_spec(self) -> FrameSpec:
        return self.card.frames

    @property
    def pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise InputError(f"{self.opened.path} is closed; load it again")
        return self._pipeline

    def predict(self, frames: Frames) -> Result:
        """Classifies one HxW array, an NxHxW array, or a list of arrays, paths or encoded pictures."""
        return Result(*self.decide(as_frame_list(frames)))

    def submit(self, frame: Frame, deadline_ms: float | None = None) -> Future[Verdict]:
        """Queues a copy of one frame. The future never raises: it gives a verdict, or why there is none."""
        return self.batcher.submit(frame, deadline_ms)

    def decide(self, frames: Sequence[Frame]) -> tuple[Verdicts, ClassTable, str]:
        """The kernel's records, with the class table and the id of the engine that gave them."""
        with self._lock:
            opened = self.opened
            classes = opened.content.card.classes
            return self.pipeline.decide(frames, classes), classes, opened.id

    def embed(self, frames: Frames) -> Floats:
        """NxD float32, in which the model's own distance is the Euclidean one."""
        batch = as_frame_list(frames)
        with self._lock:
            if isinstance(self.pipeline, WindowPipeline):
                return self.pipeline.embed(batch, self.classes)
            return to_points(self.pipeline.outputs(batch), self.classes.metric)

    def swap(self, source: StrPath | None = None, *, force: bool = False) -> None:
        """Loads, tests and warms `source` aside, then puts it in charge between two batches.

        With no `source`, this engine's own file is read again. On any error, the old one keeps running.
        """
        with self._editing:
            stored = open_engine(self.opened.path if source is None else source)
            opened = self._overridden(stored)
            if not force:
                labels = opened.content.card.classes.labels_by_code
                self.classes.check_replaceable_by(labels, f"swapping to {opened.path}")
            program = choose_program(opened)
            spare = start(program, opened.content.card, self.placement, opened.path)
            try:
                with self._lock:
                    spare, self._pipeline = self.pipeline, spare
                    self.opened, self.program = opened, program
            finally:
                spare.close()
            self._file_ids[opened.path.resolve()] = opened.id
            self._stored_bit_depth = stored.content.card.frames.bit_depth

    def enroll(
        self, examples: Mapping[str, Frames] | None = None, *, replace: bool = False, remove: Collection[str] = ()
    ) -> Enrolment:
        """Adds the classes of `examples` that are new, and extends or replaces the others.

        The change holds from the next `predict` on, wholly or not at all. `save` makes it last.
        """
        if not isinstance(examples, Mapping | None) or isinstance(remove, str):
            raise InputError('pass examples as {"class name": frames}, and remove as a list of names')
        with self._editing:
            card, fingerprints = self.card, set[str]()

            def example(frame: Frame, index: int) -> Pixels:
                grey = to_grey(frame, card.frames.bit_depth, index)
                check_example(grey.shape, frame, index, card)
                fingerprints.add(fingerprint(grey))
                return grey

            points = {name: self._embed_aside(frames, example) for name, frames in (examples or {}).items()}
            classes, enrolment = enrolled(card.classes, points, replace, remove, card.window)
            self._adopt(dataclasses.replace(card, classes=classes, trained_on=card.trained_on | fingerprints))
        return enrolment

    def adapt(self, frames: Frames) -> Adaptation:
        """Moves the class means toward unlabelled frames, unless that does worse on the enrolled pictures."""
        with self._editing:
            if self.card.window:
                raise InputError("adapting would void a window engine's false-alarm rate; train it on the new frames")
            points = self._embed_aside(frames, lambda frame, index: self.frame_spec.prepare(frame, index=index))
            classes, adaptation = adapted(self.classes, points)
            self._adopt(dataclasses.replace(self.card, classes=classes))
        return adaptation

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Writes the engine with its present classes, and without any `bit_depth` that was given to `load`.

        Without `force`, it will not overwrite an engine whose codes differ, or another writer's changes.
        """
        with self._editing:
            key, content = Path(path).resolve(), with_bit_depth(self.opened.content, self._stored_bit_depth)
            self._file_ids[key] = save_engine(content, Path(path), force, self._file_ids.get(key))

    def close(self) -> None:
        """Frames that are already queued get their verdicts first."""
        self.batcher.close()
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _overridden(self, opened: Opened) -> Opened:
        if self._bit_depth is None:
            return opened
        return dataclasses.replace(opened, content=with_bit_depth(opened.content, self._bit_depth))

    def _embed_aside(self, frames: Frames, read: Callable[[Frame, int], Pixels]) -> Floats:
        """A few frames at a time, and decoded outside the lock, so that the line's own calls get their turns."""
        listed, outputs = as_frame_list(frames), []
        for first in range(0, max(len(listed), 1), _FRAMES_PER_TURN):
            turn = [read(frame, index) for index, frame in enumerate(listed[first : first + _FRAMES_PER_TURN], first)]
            with self._lock:
                outputs.append(self.pipeline.outputs(turn))
        return to_points(np.concatenate(outputs), self.classes.metric)

    def _adopt(self, card: Card) -> None:
        identity = engine_id(self.opened.id.encode() + card.classes.means.tobytes())
        self.opened = Opened(self.opened.path, identity, dataclasses.replace(self.opened.content, card=card))


def load(
    source: StrPath,
    threads: int | None = None,
    *,
    bit_depth: int | None = None,
    device: int = 0,
    max_queue: int = DEFAULT_MAX_QUEUE,
) -> Engine:
    """Opens an engine, an exported model or a starter, and returns it warm and self-tested.

    `threads` caps the CPU threads, `bit_depth` overrides the stored depth of uint16 frames, `device` is the
    GPU's number for a TensorRT engine, and `max_queue` is how many submitted frames may wait.
    """
    placement = Placement.of(threads, device)
    return Engine(open_engine(source), placement, bit_depth, max_queue)
