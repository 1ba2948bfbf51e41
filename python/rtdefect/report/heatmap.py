"""Where the evidence for a verdict lies: class activation maps from the ONNX graph, without torch.

Every family averages its feature maps and then applies a small head. So each position adds its own term to
the features, and the head's slope says what that term does for the class.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnx.inliner
from onnx.utils import Extractor

from rtdefect.backends.onnxruntime import open_session
from rtdefect.data.frames import Frame, to_grey
from rtdefect.data.pictures import Pixels, encode_picture
from rtdefect.files import prepare_output, write_atomically
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.classes import Floats, distances_between, to_points
from rtdefect.runtime.dense_graph import block_network
from rtdefect.runtime.engine import Engine
from rtdefect.scanning.cells import suspicion_map

_NUDGE = 0.01  # of the features' mean size, for the slope
_SMOOTHING = 0.04  # of the frame's side


class HeatMaps:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        if engine.card.window:
            self._blocks = block_network(engine.opened.content, engine.placement.threads)
            return
        model = onnx.inliner.inline_local_functions(onnx.load_model_from_string(bytes(engine.opened.content.network)))
        model = onnx.shape_inference.infer_shapes(model)
        producers = {name: node for node in model.graph.node for name in node.output}
        # Squeeze-and-excitation pools too, but only the network's own pooling is flattened.
        flattened = [node for node in model.graph.node if node.op_type == "Flatten"]
        maps = [producers[node.input[0]].input[0] for node in flattened]
        self._features = [node.output[0] for node in flattened]
        self._trunk, self._head = (
            open_session(Extractor(model).extract_model(*ends).SerializeToString(), engine.placement.threads)
            for ends in (([INPUT], maps), (self._features, [EMBEDDING]))
        )

    def evidence(self, frame: Frame) -> Floats:
        """A map of the frame's own size, from 0 to 1: how much each place speaks for the nearest class."""
        spec = self._engine.frame_spec
        grey = to_grey(frame, spec.bit_depth)
        if self._engine.card.window:
            return suspicion_map(self._blocks, grey, self._engine.card.grid, self._engine.classes)
        maps = [each[0] for each in self._trunk.run(None, {INPUT: spec.prepare(grey)[None]})]
        slopes = self._slopes([each.mean((1, 2)) for each in maps])
        heat: Any = sum(
            _enlarged(np.tensordot(slope, each, 1), spec.shape) for slope, each in zip(slopes, maps, strict=True)
        )
        heat = cv2.GaussianBlur(np.asarray(heat), (0, 0), _SMOOTHING * math.sqrt(math.prod(spec.shape)))
        return cv2.normalize(cv2.resize(heat, grey.shape[::-1]), np.empty(0), 0, 1, cv2.NORM_MINMAX)  # type: ignore[return-value]

    def overlay(self, frame: Frame) -> Pixels:
        """BGR: the frame, tinted where the evidence is strong."""
        grey, heat = to_grey(frame, self._engine.frame_spec.bit_depth), self.evidence(frame)
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
        weights = 0.6 * heat[..., None] ** 2
        return (weights * colours + (1 - weights) * grey[..., None]).astype(np.uint8)

    def _slopes(self, features: list[Floats]) -> list[Floats]:
        """Of the nearest class's lead over the others, by one nudge to each feature."""
        table, joined = self._engine.classes, np.concatenate(features)
        bounds = np.cumsum([len(each) for each in features])[:-1]
        nudged = joined + _NUDGE * (abs(joined).mean() + 1e-6) * np.eye(len(joined) + 1, len(joined), -1, np.float32)
        (outputs,) = self._head.run(None, dict(zip(self._features, np.split(nudged, bounds, 1), strict=True)))
        squares = distances_between(to_points(outputs, table.metric), table.means) ** 2
        lead = squares.mean(1) - squares[:, squares[0].argmin()]
        return np.split((lead[1:] - lead[0]).astype(np.float32), bounds)


def _enlarged(cells: Floats, shape: tuple[int, int]) -> Floats:
    """Under zero padding, cell i is centred on pixel i x stride, not in the middle of its share of the frame."""
    down, across = (2 ** round(math.log2(pixels / count)) for pixels, count in zip(shape, cells.shape, strict=True))
    matrix = np.array([[across, 0, 0], [0, down, 0]], np.float32)
    return cv2.warpAffine(cells, matrix, shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[return-value]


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
