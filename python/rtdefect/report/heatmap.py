"""Where the evidence for a verdict lies. It asks only the engine, so it serves any family and needs no torch.

A wide median filter wipes the defect off the frame. Each patch of the real frame is then put back alone, and
its heat is how far that moves the embedding toward the real frame's. Class activation maps were no better
than chance on the small students, whose last cells each see most of the frame.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rtdefect.data.frames import Frame, to_grey
from rtdefect.data.pictures import Pixels, encode_picture
from rtdefect.files import prepare_output, write_atomically
from rtdefect.runtime.classes import Floats
from rtdefect.runtime.dense_graph import block_network
from rtdefect.runtime.engine import Engine
from rtdefect.scanning.cells import suspicion_map

_PATCHES_PER_SIDE = 8  # of a square frame
_SMOOTHING = 0.05  # of the side


class HeatMaps:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._blocks = block_network(engine.opened.content, engine.placement.threads) if engine.card.window else None
        self._side_px = math.sqrt(math.prod(engine.frame_spec.shape))
        self._down, self._across = (_bumps(side, self._side_px / _PATCHES_PER_SIDE) for side in engine.frame_spec.shape)

    def evidence(self, frame: Frame) -> Floats:
        """A map of the frame's own size, from 0 to 1. A window network's cells are a map already."""
        engine = self._engine
        grey = to_grey(frame, engine.frame_spec.bit_depth)
        if self._blocks:
            return suspicion_map(self._blocks, grey, engine.card.grid, engine.classes)
        real = engine.frame_spec.prepare(grey)
        wiped = np.asarray(cv2.medianBlur(real, min(int(self._side_px / 2), 255) | 1), np.uint8)
        difference = real.astype(np.float32) - wiped
        patches = (np.minimum(1.5 * np.outer(down, across), 1) for down in self._down for across in self._across)
        points = engine.embed([wiped, real, *(np.rint(wiped + p * difference).astype(np.uint8) for p in patches)])
        moves = ((points[2:] - points[0]) @ (points[1] - points[0])).reshape(len(self._down), -1)
        heat = cv2.resize(moves - moves.min(), real.shape[::-1], interpolation=cv2.INTER_CUBIC)
        heat = cv2.GaussianBlur(heat, (0, 0), _SMOOTHING * self._side_px, borderType=cv2.BORDER_CONSTANT)
        return (cv2.resize(heat, grey.shape[::-1]) / max(heat.max(), 1e-12)).clip(0, 1).astype(np.float32)

    def overlay(self, frame: Frame) -> Pixels:
        """BGR: the frame, tinted where the evidence is strong."""
        grey, heat = to_grey(frame, self._engine.frame_spec.bit_depth), self.evidence(frame)
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
        weights = 0.6 * heat[..., None] ** 2
        return (weights * colours + (1 - weights) * grey[..., None]).astype(np.uint8)


def _bumps(length_px: int, spacing_px: float) -> Floats:
    """Overlapping bell curves along one side. A hard-edged patch would be a defect of its own."""
    count = max(round(length_px / spacing_px), 1)
    offsets = np.arange(length_px) * count / length_px - np.arange(count)[:, None] - 0.5
    return np.exp(-(offsets**2) / 2).astype(np.float32)


def write_heat_maps(engine: Engine, pictures: Sequence[Path], folder: Path) -> list[Path]:
    """One PNG per picture, in the pictures' own tree of folders, so that equal names do not collide."""
    heat_maps, written = HeatMaps(engine), []
    absolute = [Path(os.path.normpath(picture.absolute())) for picture in pictures]
    root = os.path.commonpath([picture.parent for picture in absolute] or [folder])
    for picture in absolute:
        written.append(folder / picture.parent.relative_to(root) / f"{picture.name}.heat.png")
        prepare_output(written[-1])
        write_atomically(written[-1], encode_picture(heat_maps.overlay(picture), ".png"))
    return written
