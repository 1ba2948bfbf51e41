"""The engine: frames in, verdicts out."""

import dataclasses
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import TracebackType

import numpy as np

from rtdefect.data.frames import Frame, Frames, FrameSpec, as_frame_list, to_grey
from rtdefect.data.survey import fingerprint
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.runtime.adaptation import Adaptation, adapted
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable, Floats, to_points
from rtdefect.runtime.enrolment import Enrolment, enrolled
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.runtime.result import Result
from rtdefect.runtime.startup import Placement, choose_program, start
from rtdefect.runtime.storage import Opened, engine_id, open_engine, save_engine, with_bit_depth

_FRAMES_PER_TURN = 8


class Engine:
    """A loaded engine. Any thread may call it; calls take turns on one set of buffers."""

    def __init__(self, opened: Opened, placement: Placement) -> None:
        self.opened = opened
        self.placement = placement
        self.program = choose_program(opened)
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

    def predict(self, frames: Frames) -> Result:
        """Classifies one HxW array, an NxHxW array, or a list of arrays, paths or encoded pictures."""
        batch = as_frame_list(frames)
        with self._lock:
            opened = self.opened
            classes = opened.content.card.classes
            verdicts = self.pipeline.decide(batch, classes)
        return Result(verdicts, classes, opened.id)

    def embed(self, frames: Frames) -> Floats:
        """NxD float32, in which the model's own distance is the Euclidean one."""
        batch = as_frame_list(frames)
        with self._lock:
            return to_points(self.pipeline.outputs(batch), self.classes.metric)

    def enroll(
        self, examples: Mapping[str, Frames] | None = None, *, replace: bool = False, remove: Collection[str] = ()
    ) -> Enrolment:
        """Adds the classes of `examples` that are new, and extends or replaces the others.

        The change holds from the next `predict` on, wholly or not at all. `save` makes it last.
        """
        if not isinstance(examples, Mapping | None) or isinstance(remove, str):
            raise InputError('pass examples as {"class name": frames}, and remove as a list of names')
        points, fingerprints = {}, set()
        for name, frames in (examples or {}).items():
            batch = as_frame_list(frames)
            points[name] = self._embed_aside(batch)
            fingerprints |= {fingerprint(to_grey(frame, self.frame_spec.bit_depth)) for frame in batch}
        with self._editing:
            classes, enrolment = enrolled(self.classes, points, replace, remove)
            self._adopt(dataclasses.replace(self.card, classes=classes, trained_on=self.card.trained_on | fingerprints))
        return enrolment

    def adapt(self, frames: Frames) -> Adaptation:
        """Moves the class means toward unlabelled frames, unless that does worse on the enrolled pictures."""
        points = self._embed_aside(as_frame_list(frames))
        with self._editing:
            classes, adaptation = adapted(self.classes, points)
            self._adopt(dataclasses.replace(self.card, classes=classes))
        return adaptation

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Writes the engine with its present classes. `force` may overwrite one whose codes differ."""
        save_engine(self.opened.content, Path(path), force)

    def _embed_aside(self, frames: Sequence[Frame]) -> Floats:
        """A few frames at a time, so that the line's own calls get their turns."""
        starts = range(0, max(len(frames), 1), _FRAMES_PER_TURN)
        return np.concatenate([self.embed(list(frames[start : start + _FRAMES_PER_TURN])) for start in starts])

    def _adopt(self, card: Card) -> None:
        identity = engine_id(self.opened.id.encode() + card.classes.means.tobytes())
        self.opened = Opened(self.opened.path, identity, dataclasses.replace(self.opened.content, card=card))

    def close(self) -> None:
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    @property
    def pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise InputError(f"{self.opened.path} is closed; load it again")
        return self._pipeline


def load(source: StrPath, threads: int | None = None, *, bit_depth: int | None = None, device: int = 0) -> Engine:
    """Opens an engine, an exported model or a starter, and returns it warm and self-tested.

    `threads` caps the CPU threads, `bit_depth` overrides the stored depth of uint16 frames, and `device`
    is the GPU's number for a TensorRT engine.
    """
    placement = Placement.of(threads, device)
    return Engine(with_bit_depth(open_engine(source), bit_depth), placement)
