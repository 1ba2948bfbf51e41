"""Writing an engine as a Triton model repository."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import numpy_helper, parser

from rtdefect.data.frames import resize
from rtdefect.errors import InputError
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.runtime.card import BATCH, INPUT, Card
from rtdefect.runtime.classes import check_codes_kept
from rtdefect.runtime.head import append_head
from rtdefect.runtime.storage import open_engine

MAX_BATCH = 64

_OUTPUTS = {"codes": "INT32", "scores": "FP32", "unknown": "BOOL", "novelty": "FP32"}
_RESIZE = """
resize (uint8[{batch}, {height}, {width}] {name}) => (uint8[{batch}, h, w] resized) {{
  camera = Cast<to = 1>({name})
  narrowed = MatMul(camera, resize_across)
  shrunk = MatMul(resize_down, narrowed)
  raised = Add(shrunk, resize_half)
  levels = Floor(raised)
  resized = Cast<to = 2>(levels)
}}
"""


def write_repository(
    source: StrPath, folder: Path, frame_px: tuple[int, int] | None = None, name: str | None = None, force: bool = False
) -> Path:
    """Adds the engine as the next version of a model that takes frames of `frame_px`, height first."""
    opened = open_engine(source)
    card, name = opened.content.card, name or opened.path.stem
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(f"{name!r} will not do as a Triton model's name; give --name in letters, digits, _ and -")
    shape = frame_px or (card.frames.trained_height_px, card.frames.trained_width_px)
    if card.window and shape != (card.frames.trained_height_px,) * 2:
        raise InputError("in Triton, a window engine judges single windows; for whole frames, use `rtdefect serve`")
    if min(shape) < 1:
        raise InputError("--frame-px takes a height and a width of at least 1")
    card.frames.check_size(shape, "--frame-px")

    # The FP32 network, whatever the engine was compiled to: the guard held the engine to its verdicts.
    network = onnx.inliner.inline_local_functions(onnx.load_model_from_string(bytes(opened.content.network)))
    model = _with_resize(append_head(network, card.classes), card, shape)
    del model.graph.output[len(_OUTPUTS) :]
    root = folder / name
    versions = [int(entry.name) for entry in root.glob("[0-9]*/") if entry.name.isdecimal()]
    path = root / str(max(versions, default=0) + 1) / "model.onnx"
    if versions and not force and (last := root / str(max(versions)) / "labels.json").is_file():
        labels = {int(code): label for code, label in json.loads(last.read_bytes()).items()}
        check_codes_kept(labels, card.classes.labels_by_code, f"a new version of {root}")
    prepare_output(path)
    write_atomically(path, model.SerializeToString())
    write_atomically(path.with_name("labels.json"), json.dumps(card.classes.labels_by_code).encode())
    write_atomically(root / "config.pbtxt", _configuration(name, shape).encode())
    return path


def _with_resize(model: onnx.ModelProto, card: Card, shape: tuple[int, int]) -> onnx.ModelProto:
    """A client that resized in its own way would get other verdicts. Ours is linear, and so is two products."""
    if shape == card.frames.shape:
        return model
    front = parser.parse_graph(_RESIZE.format(batch=BATCH, height=shape[0], width=shape[1], name=INPUT))
    down, across = (_weights(*sides) for sides in zip(shape, card.frames.shape, strict=True))
    constants = {"resize_down": down, "resize_across": across.T, "resize_half": np.float32(0.5)}
    for node in model.graph.node:
        node.input[:] = ["resized" if name == INPUT else name for name in node.input]
    nodes = [*front.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.input[0].CopyFrom(front.input[0])
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    return model


def _weights(before_px: int, after_px: int) -> NDArray[np.float32]:
    return resize(np.eye(before_px, dtype=np.float32), after_px, before_px)  # type: ignore[return-value]


def _configuration(name: str, shape: tuple[int, int]) -> str:
    outputs = (
        f'output {{ name: "{output}" data_type: TYPE_{kind} dims: [1] reshape {{ shape: [] }} }}\n'
        for output, kind in _OUTPUTS.items()
    )
    return (
        f'name: "{name}"\nbackend: "onnxruntime"\nmax_batch_size: {MAX_BATCH}\n'
        f'input {{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [{shape[0]}, {shape[1]}] }}\n'
        f"{''.join(outputs)}dynamic_batching {{ }}\n"
    )
