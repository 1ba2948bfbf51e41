"""What the engine asks of a running program, on the host or on a GPU."""

from collections.abc import Sequence
from typing import Protocol

from rtdefect.data.frames import Frame
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts


class Pipeline(Protocol):
    """Not thread-safe: it owns one set of buffers. What it returns belongs to the caller."""

    batch_sizes: tuple[int, ...]  # those that it has buffers for; calls may be of any size

    def outputs(self, frames: Sequence[Frame]) -> Floats:
        """The network's NxD output."""

    def decide(self, frames: Sequence[Frame], classes: ClassTable) -> Verdicts: ...

    def close(self) -> None: ...
