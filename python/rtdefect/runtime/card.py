"""The card: what a checkpoint, a model and an engine all say about their network."""

from dataclasses import dataclass
from typing import Any

from rtdefect.data.frames import FrameSpec
from rtdefect.errors import InputError
from rtdefect.runtime.classes import ClassTable
from rtdefect.runtime.window import Window
from rtdefect.scanning.grid import Grid

# Names in every graph.
INPUT = "frames"
EMBEDDING = "embedding"
BATCH = "batch"


@dataclass(frozen=True, eq=False)
class Card:
    family: str
    frames: FrameSpec
    classes: ClassTable
    training: dict[str, Any]  # the settings and the scores, for people to read
    # Fingerprints of pictures, by the part that they played, so that checks can keep them apart.
    trained_on: frozenset[str] = frozenset()
    validated_on: frozenset[str] = frozenset()
    tested_on: frozenset[str] = frozenset()
    window: Window | None = None  # set by `train --window`

    def __post_init__(self) -> None:
        if self.window and (self.window.clean.shape[2] != self.classes.width or self.classes.ok_index < 0):
            raise InputError("the window and the classes do not agree")

    @property
    def grid(self) -> Grid:
        """How this network covers a strip."""
        if self.window is None:
            return Grid.tiled(self.frames)
        return Grid.dense(self.frames.height_px, self.window.stride_px, self.window.shrink)

    @property
    def program_input(self) -> FrameSpec:
        """What the compiled program takes: frames, or a window network's blocks."""
        return FrameSpec(*self.grid.block, *self.grid.block) if self.window else self.frames
