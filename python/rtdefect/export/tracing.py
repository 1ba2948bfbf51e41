"""Tracing a torch module into a tidy ONNX graph."""

import logging
import warnings
from collections import Counter

import onnx
import onnx_graphsurgeon as gs
import torch
from torch import Tensor, nn

from rtdefect.builder.attention import ATTENTION, attention_function
from rtdefect.builder.graphs import OPSET, from_proto, to_proto
from rtdefect.runtime.card import BATCH, EMBEDDING, INPUT


def trace(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    """The graph for any batch size, with batch norm folded. `example` must hold at least two frames."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns of its own internals
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=[INPUT],
            output_names=[EMBEDDING],
            dynamic_shapes=({0: BATCH},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    if any(node.op_type == ATTENTION for node in model.graph.node):
        model.functions.append(attention_function(OPSET))
    graph = from_proto(model)  # this drops the stack traces, and the paths in them
    _simplify(graph)
    _rename(graph)
    return to_proto(graph)


def _simplify(graph: gs.Graph) -> None:
    """Pooling and flattening as their own operators, which runtimes fuse and which need no shape arithmetic."""
    for node in graph.nodes:
        before, after = node.inputs[0].shape, node.outputs[0].shape
        if not before or not after or len(before) != 4:
            continue
        if node.op == "ReduceMean" and list(after[1:]) == [before[1], 1, 1]:
            node.op, node.attrs, node.inputs = "GlobalAveragePool", {}, node.inputs[:1]
        elif node.op == "Reshape" and list(before[1:]) == [*after[1:], 1, 1]:
            node.op, node.attrs, node.inputs = "Flatten", {}, node.inputs[:1]
    graph.cleanup().toposort()


def _rename(graph: gs.Graph) -> None:
    """Names such as conv_3, by which the builder reports layers."""
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        counts[node.op] += 1
        node.name = f"{node.op.lower()}_{counts[node.op]}"
        for index, tensor in enumerate(node.outputs):
            if tensor.name != EMBEDDING:
                tensor.name = f"{node.name}.{index}"
