"""Cutting a graph at its attention blocks, so that the native kernel can run between the pieces."""

from collections import defaultdict

import onnx_graphsurgeon as gs

from rtdefect.builder.attention import ATTENTION
from rtdefect.runtime.engine_file import Stage


def has_attention(graph: gs.Graph) -> bool:
    return any(node.op == ATTENTION for node in graph.nodes)


def cut(graph: gs.Graph) -> list[gs.Graph | Stage]:
    """The pieces, in running order. They meet at tensors that keep their names."""
    # A node's level counts the attention blocks before it: even levels are graphs, odd ones kernels.
    levels: dict[str, int] = {}
    by_level: dict[int, list[gs.Node]] = defaultdict(list)
    for node in graph.nodes:
        after = max((levels.get(tensor.name, 0) for tensor in node.inputs), default=0)
        level = after + after % 2 + (node.op == ATTENTION)
        by_level[level].append(node)
        levels.update((tensor.name, level) for tensor in node.outputs)

    pieces: list[gs.Graph | Stage] = []
    for level, nodes in sorted(by_level.items()):
        if level % 2:
            pieces += [Stage((node.inputs[0].name,), (node.outputs[0].name,)) for node in nodes]
        else:
            pieces.append(_piece(graph, nodes))
    return pieces


def _piece(graph: gs.Graph, nodes: list[gs.Node]) -> gs.Graph:
    members = {node.name for node in nodes}
    written = {tensor.name: tensor for node in nodes for tensor in node.outputs}
    read = {t.name for node in nodes for t in node.inputs if isinstance(t, gs.Variable) and t.name}
    final = {tensor.name for tensor in graph.outputs}
    leaving = [
        name for name, tensor in written.items() if name in final or any(n.name not in members for n in tensor.outputs)
    ]
    piece = graph.copy()
    tensors = piece.tensors()
    piece.inputs = [tensors[name] for name in sorted(read - written.keys())]
    piece.outputs = [tensors[name] for name in leaving]
    for tensor in piece.inputs:
        tensor.inputs.clear()
    piece.functions = []
    return piece.cleanup()
