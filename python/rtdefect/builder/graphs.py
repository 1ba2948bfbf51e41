"""Graphs in and out of onnx-graphsurgeon, and running one exactly as it is written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs
import onnxruntime as ort
from numpy.typing import NDArray

from rtdefect.backends.onnxruntime import open_session
from rtdefect.data.pictures import Pixels
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.classes import Floats
from rtdefect.runtime.records import Blob
from rtdefect.runtime.startup import usable_cores

OPSET = 19
_IR_VERSION = 9  # the oldest that has this opset, for the runtimes that lines already have
_PIXELS_PER_RUN = 200_000


def from_proto(model: onnx.ModelProto) -> gs.Graph:
    return gs.import_onnx(onnx.shape_inference.infer_shapes(model))


def from_bytes(graph: bytes) -> gs.Graph:
    return from_proto(onnx.load_model_from_string(bytes(graph)))


def to_proto(graph: gs.Graph) -> onnx.ModelProto:
    model = gs.export_onnx(graph.cleanup().toposort(), ir_version=_IR_VERSION)
    model.producer_name, model.producer_version = "rtdefect", ""
    del model.graph.value_info[:]  # the passes change types; runtimes infer them again
    return model


def to_inlined_proto(graph: gs.Graph) -> onnx.ModelProto:
    """With local functions written out, since not every compiler reads them."""
    return onnx.inliner.inline_local_functions(to_proto(graph))


def to_blob(graph: gs.Graph) -> Blob:
    return Blob(to_inlined_proto(graph).SerializeToString())


def convolutions(graph: gs.Graph) -> list[gs.Node]:
    return [node for node in graph.nodes if node.op == "Conv"]


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def add_node(graph: gs.Graph, op: str, inputs: Sequence[gs.Tensor], name: str, dtype: Any, **attrs: Any) -> gs.Variable:
    output = gs.Variable(name, dtype)
    graph.nodes.append(gs.Node(op, name, attrs, list(inputs), [output]))
    return output


def run_literally(graph: bytes, frames: Pixels, names: Sequence[str]) -> Iterator[list[NDArray[Any]]]:
    """The named outputs, a few frames at a time, with every cast and rounding carried out and nothing fused."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(graph, usable_cores(), options)
    step = max(_PIXELS_PER_RUN // frames[0].size, 1)
    for start in range(0, len(frames), step):
        yield session.run(names, {INPUT: frames[start : start + step]})


def literal_outputs(graph: bytes, frames: Pixels) -> Floats:
    return np.concatenate([outputs for (outputs,) in run_literally(graph, frames, [EMBEDDING])])
