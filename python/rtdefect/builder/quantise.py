"""INT8, written into the graph as QuantizeLinear and DequantizeLinear pairs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from rtdefect.builder.calibration import Activation
from rtdefect.builder.graphs import add_node, convolutions, producer

_ACTIVATIONS = ("Relu", "Clip")
_PIXELS = Activation(-128.0, 127.0, np.zeros(1))  # exact, whatever the calibration pictures held


@dataclass(frozen=True)
class Scheme:
    """Where a backend wants the pairs, and of what type, in order to fuse them into INT8 kernels."""

    signed: bool  # symmetric int8 activations; otherwise uint8 with a zero point
    outputs_too: bool  # it runs a convolution in INT8 only if the result is quantised as well
    weight_limit: int = 127  # 63 keeps 16-bit sums from saturating where there is no INT8 dot product


def quantise(
    graph: gs.Graph, activations: dict[str, Activation], scheme: Scheme, float_layers: Collection[str] = ()
) -> None:
    """Quantises every convolution but `float_layers`. Biases and the head stay in float."""
    layers = [node for node in convolutions(graph) if node.name not in float_layers]
    ranges = _ranges(layers, activations, scheme)
    for layer in layers:
        _quantise_weights(graph, layer, activations[layer.inputs[0].name], scheme)
    tensors = graph.tensors()
    for name, activation in ranges.items():
        readers = [node for node in tensors[name].outputs if node.name not in float_layers]
        restored = _quantise_activation(graph, tensors[name], activation, scheme)
        for node in readers:
            node.inputs = [restored if tensor.name == name else tensor for tensor in node.inputs]
        _redirect_output(graph, tensors[name], restored, scheme)


def _ranges(layers: list[gs.Node], activations: dict[str, Activation], scheme: Scheme) -> dict[str, Activation]:
    """The tensors to quantise, each with the range that sets its scale."""
    ranges: dict[str, Activation] = {}
    for layer in layers:
        result = _after_activation(layer)
        readers = result.outputs
        add = readers[0] if len(readers) == 1 and readers[0].op == "Add" else None
        wanted = [result] if scheme.outputs_too else []
        if add and scheme.signed:  # TensorRT fuses the sum only if just its skip side is quantised
            wanted = [min(add.inputs, key=_distance_from_fork)]
        elif add:
            wanted = [result, _after_activation(add)]
        ranges |= {tensor.name: activations[tensor.name] for tensor in wanted if tensor.name in activations}
    for layer in layers:
        tensor, source = layer.inputs[0], producer(layer.inputs[0])
        is_pixels = source is not None and source.op == "Sub" and tensor.shape[1] == 1
        ranges[tensor.name] = _PIXELS if is_pixels else activations[tensor.name]
        if source and source.op == "MaxPool":  # one scale on both sides lets it pool integers
            ranges[source.inputs[0].name] = activations[tensor.name]
    return ranges


def _after_activation(node: gs.Node) -> gs.Tensor:
    readers = node.outputs[0].outputs
    return (readers[0] if len(readers) == 1 and readers[0].op in _ACTIVATIONS else node).outputs[0]


def _distance_from_fork(tensor: gs.Tensor) -> int:
    source = producer(tensor)
    return 0 if source is None or len(tensor.outputs) > 1 else 1 + _distance_from_fork(source.inputs[0])


def _quantise_activation(graph: gs.Graph, tensor: gs.Tensor, activation: Activation, scheme: Scheme) -> gs.Variable:
    zero: np.integer
    if scheme.signed:
        scale, zero = max(-activation.low / 128, activation.high / 127), np.int8(0)
    else:
        scale = (activation.high - activation.low) / 255
        zero = np.uint8(round(-activation.low / scale))
    name = tensor.name
    constants = [gs.Constant(f"{name}.scale", np.array(scale, np.float32)), gs.Constant(f"{name}.zero", np.array(zero))]
    integers = add_node(graph, "QuantizeLinear", [tensor, *constants], f"{name}.q", zero.dtype)
    return add_node(graph, "DequantizeLinear", [integers, *constants], f"{name}.dq", np.float32)


def _redirect_output(graph: gs.Graph, tensor: gs.Tensor, restored: gs.Variable, scheme: Scheme) -> None:
    """A stage's output stays a plain float, but must come through the pair for its convolution to be fused."""
    names = [output.name for output in graph.outputs]
    if scheme.outputs_too and tensor.name in names:
        graph.outputs[names.index(tensor.name)] = restored
        restored.name, restored.shape, tensor.name = tensor.name, tensor.shape, f"{tensor.name}.exact"


def _quantise_weights(graph: gs.Graph, layer: gs.Node, source: Activation, scheme: Scheme) -> None:
    weights = layer.inputs[1].values
    count, name = len(weights), layer.name
    scales = (np.maximum(abs(weights).max((1, 2, 3)), 1e-6) / scheme.weight_limit).astype(np.float32)
    steps = np.rint(weights / scales[:, None, None, None])
    rounded = (steps * scales[:, None, None, None]).astype(np.float32)

    # Rounding the weights shifts each output by a constant, which pooling does not average away.
    groups = layer.attrs.get("group", 1)
    input_means = np.repeat(source.channel_means.reshape(groups, -1), count // groups, axis=0)
    shift = ((rounded - weights).sum((2, 3)) * input_means).sum(1)
    bias = (layer.inputs[2].values if len(layer.inputs) > 2 else 0) - shift

    constants = [gs.Constant(f"{name}.scales", scales), gs.Constant(f"{name}.zeros", np.zeros(count, np.int8))]
    if scheme.signed:  # TensorRT 10 wants float weights behind a pair of their own
        floats = gs.Constant(f"{name}.weights", rounded)
        integers = add_node(graph, "QuantizeLinear", [floats, *constants], f"{name}.weights.q", np.int8, axis=0)
    else:
        integers = gs.Constant(f"{name}.weights", steps.astype(np.int8))
    restored = add_node(graph, "DequantizeLinear", [integers, *constants], f"{name}.weights.dq", np.float32, axis=0)
    layer.inputs = [layer.inputs[0], restored, gs.Constant(f"{name}.bias", bias.astype(np.float32))]
