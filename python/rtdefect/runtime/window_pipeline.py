"""Runs a window network, whose program takes blocks, on single windows and on whole frames."""

from collections.abc import Sequence

import numpy as np

from rtdefect.data.frames import Frame, frame_name, to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.scanning.cells import Suspect, worst_window


class WindowPipeline:
    batch_sizes: tuple[int, ...] = (1,)

    def __init__(self, blocks: Pipeline, card: Card) -> None:
        self.blocks = blocks
        self._card = card
        self._grid = card.grid

    def outputs(self, frames: Sequence[Frame]) -> Floats:
        """Of single windows, laid side by side in blocks, so that every check runs the program that the line runs."""
        grid, width = self._grid, self._card.classes.width
        cells = range(0, grid.block_cells, -(-grid.window[0] // grid.stride[0]))
        places = [(row, column) for row in cells for column in cells]
        windows, outputs = self._card.frames.prepare_all(frames), np.empty((len(frames), width), np.float32)
        block: Pixels = np.zeros(grid.block, np.uint8)
        for start in range(0, len(windows), len(places)):
            chunk = windows[start : start + len(places)]
            for window, (row, column) in zip(chunk, places, strict=False):
                block[row * grid.stride[0] :, column * grid.stride[1] :][: window.shape[0], : window.shape[1]] = window
            points = self.blocks.outputs([block]).reshape(grid.block_cells, grid.block_cells, width)
            outputs[start : start + len(chunk)] = [points[place] for place in places[: len(chunk)]]
        return outputs

    def suspects(self, frames: Sequence[Frame], classes: ClassTable) -> list[Suspect]:
        depth = self._card.frames.bit_depth
        return [
            worst_window(self.blocks.outputs, to_grey(frame, depth, i), self._grid, classes, frame_name(frame, i))
            for i, frame in enumerate(frames)
        ]

    def embed(self, frames: Sequence[Frame], classes: ClassTable) -> Floats:
        """A frame of any size stands or falls with its worst window."""
        outputs = [suspect.output for suspect in self.suspects(frames, classes)]
        return np.array(outputs, np.float32).reshape(-1, classes.width)

    def decide(self, frames: Sequence[Frame], classes: ClassTable) -> Verdicts:
        return classes.decide(self.embed(frames, classes))

    def close(self) -> None:
        self.blocks.close()
