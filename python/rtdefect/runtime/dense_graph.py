"""Turning a window network's graph into one that runs a whole block of windows at once."""

import numpy as np
import onnx

from rtdefect.backends.onnxruntime import open_session
from rtdefect.runtime.card import INPUT, Card
from rtdefect.runtime.engine_file import EngineFile
from rtdefect.runtime.records import Blob
from rtdefect.scanning.cells import BlockNetwork


def dense_graph(graph: bytes, card: Card) -> tuple[Blob, tuple[int]]:
    """The graph, and its output's shape per block.

    No layer pads, so on a larger input the last map holds exactly the embeddings of all the windows. The
    pooling, which averaged a single position, makes way for a transpose that lists them one after another.
    """
    model, width = onnx.load_model_from_string(bytes(graph)), card.grid.block_cells**2 * card.classes.width
    for node in model.graph.node:
        if node.op_type == "GlobalAveragePool":
            node.op_type = "Transpose"
            node.attribute.append(onnx.helper.make_attribute("perm", [0, 2, 3, 1]))
    for tensor, shape in ((model.graph.input[0], card.grid.block), (model.graph.output[0], (width,))):
        for dimension, size in zip(tensor.type.tensor_type.shape.dim[1:], shape, strict=True):
            dimension.dim_value = size
    del model.graph.value_info[:]
    return Blob(model.SerializeToString()), (width,)


def block_network(engine: EngineFile, threads: int) -> BlockNetwork:
    """The FP32 network on the CPU, whatever the engine was compiled for."""
    session = open_session(dense_graph(engine.network, engine.card)[0], threads)
    return lambda blocks: session.run(None, {INPUT: np.stack(blocks)})[0]
