"""FP16, written into the graph as FP16 weights and Casts."""

from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from rtdefect.builder.attention import ATTENTION
from rtdefect.builder.graphs import add_node

_ONNX_TYPES = {np.float16: TensorProto.FLOAT16, np.float32: TensorProto.FLOAT}

# Sums over a whole map overflow or lose their low bits in FP16.
_ALWAYS_FLOAT = frozenset({ATTENTION, "GlobalAveragePool", "ReduceMean", "ReduceSum", "Pow", "Div", "Cast"})


def to_half(graph: gs.Graph, float_layers: Collection[str] = ()) -> None:
    """Feature maps become FP16. The head, `float_layers`, and the graph's inputs and outputs stay FP32."""
    half = {node.name for node in _half_nodes(graph, float_layers)}
    casts: dict[tuple[str, type], gs.Tensor] = {}
    floats = {name for name, tensor in graph.tensors().items() if tensor.dtype == np.float32}

    def typed(tensor: gs.Tensor, dtype: type[np.floating]) -> gs.Tensor:
        if tensor.name not in floats or tensor.dtype == dtype:
            return tensor
        name = f"{tensor.name}.{dtype.__name__}"
        if (tensor.name, dtype) not in casts:
            if isinstance(tensor, gs.Constant):
                casts[tensor.name, dtype] = gs.Constant(name, _rounded(tensor))
            else:
                casts[tensor.name, dtype] = add_node(graph, "Cast", [tensor], name, dtype, to=_ONNX_TYPES[dtype])
        return casts[tensor.name, dtype]

    for node in list(graph.nodes):
        dtype = np.float16 if node.name in half else np.float32
        if node.op != "Cast":
            node.inputs = [typed(tensor, dtype) for tensor in node.inputs]
        for tensor in node.outputs:
            if tensor.name in floats:
                tensor.dtype = dtype

    for index, output in enumerate(graph.outputs):
        if output.dtype == np.float16:
            name, output.name = output.name, f"{output.name}.float16"
            graph.outputs[index] = add_node(graph, "Cast", [output], name, np.float32, to=TensorProto.FLOAT)
            graph.outputs[index].shape = output.shape


def emulate_half(graph: gs.Graph) -> None:
    """Makes each FP16 operator compute in FP32 and round its result, as a GPU does.

    Left to itself, a CPU runtime keeps whole chains of them in FP32, which hides rounding and overflow.
    """
    for node in [node for node in graph.nodes if node.op != "Cast"]:
        for index, tensor in enumerate(list(node.inputs)):
            if tensor.dtype == np.float16:
                name = f"{node.name}.input_{index}"
                node.inputs[index] = add_node(graph, "Cast", [tensor], name, np.float32, to=TensorProto.FLOAT)
        for index, tensor in enumerate(list(node.outputs)):
            if tensor.dtype == np.float16:
                node.outputs[index] = exact = gs.Variable(f"{tensor.name}.exact", np.float32)
                graph.nodes.append(
                    gs.Node("Cast", f"{tensor.name}.round", {"to": TensorProto.FLOAT16}, [exact], [tensor])
                )


def _rounded(constant: gs.Constant) -> np.ndarray:
    with np.errstate(over="ignore"):  # the guard sees the infinity
        return np.asarray(constant.values, np.float16)


def _half_nodes(graph: gs.Graph, float_layers: Collection[str]) -> list[gs.Node]:
    """Convolutions, and whatever else works on their maps, so that an activation follows its layer's type."""
    nodes: list[gs.Node] = []
    half_tensors: set[str] = set()
    for node in graph.nodes:
        if node.op == "Conv":
            is_half = node.name not in float_layers
        else:
            variables = [tensor for tensor in node.inputs if isinstance(tensor, gs.Variable) and tensor.name]
            is_half = (
                node.op not in _ALWAYS_FLOAT and bool(variables) and all(t.name in half_tensors for t in variables)
            )
        if is_half:
            nodes.append(node)
            half_tensors.update(tensor.name for tensor in node.outputs)
    return nodes
