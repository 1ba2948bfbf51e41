"""Giving the FP32 network the types that one candidate calls for."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from rtdefect.builder import graphs
from rtdefect.builder.calibration import Activation, calibrate
from rtdefect.builder.candidates import Candidate
from rtdefect.builder.cutting import cut
from rtdefect.builder.half import emulate_half, to_half
from rtdefect.builder.quantise import Scheme, quantise
from rtdefect.data.pictures import Pixels
from rtdefect.ops._cpu import has_int8_dot_product
from rtdefect.runtime.engine_file import Stage
from rtdefect.runtime.records import Blob

_SENSITIVITY_FRAMES = 24


class Typer:
    def __init__(self, network: bytes, calibration: Pixels | None, portable: bool) -> None:
        self.graph = graphs.from_bytes(network)
        self._calibration = calibration
        # A portable engine runs its INT8 only where there is a dot product, and so may use all 8 bits.
        self._weight_limit = 127 if portable or has_int8_dot_product() else 63

    def pieces(self, candidate: Candidate) -> list[gs.Graph | Stage]:
        pieces = cut(self.graph) if candidate.cut else [self.graph.copy()]
        for piece in pieces:
            if isinstance(piece, gs.Graph):
                self._apply(piece, candidate)
        return pieces

    def whole(self, candidate: Candidate) -> gs.Graph:
        return self.pieces(replace(candidate, cut=False))[0]

    def emulation(self, candidate: Candidate) -> Blob:
        """A graph that shows on the CPU what the candidate's types do to the answers."""
        graph = self.whole(candidate)
        emulate_half(graph)
        return graphs.to_blob(graph)

    def most_sensitive_layers(self, candidate: Candidate, frames: Pixels) -> list[str]:
        """Every convolution, ordered by the error that lowering it alone causes."""
        frames = frames[:_SENSITIVITY_FRAMES]
        reference = graphs.literal_outputs(graphs.to_blob(self.graph), frames)
        names = [layer.name for layer in graphs.convolutions(self.graph)]

        def error(name: str) -> float:
            alone = replace(candidate, float_layers=tuple(other for other in names if other != name))
            offsets = graphs.literal_outputs(self.emulation(alone), frames) - reference
            return float(np.nan_to_num(np.linalg.norm(offsets, axis=1), nan=np.inf).mean(dtype=np.float64))

        return sorted(names, key=error, reverse=True)

    @cached_property
    def _activations(self) -> dict[str, Activation]:
        assert self._calibration is not None
        return calibrate(self.graph, self._calibration)

    def _apply(self, graph: gs.Graph, candidate: Candidate) -> None:
        is_tensorrt = candidate.backend == "tensorrt"
        if candidate.precision == "fp16":
            to_half(graph, candidate.float_layers)
        if candidate.precision == "int8":
            scheme = Scheme(is_tensorrt, candidate.backend == "onnxruntime", 127 if is_tensorrt else self._weight_limit)
            quantise(graph, self._activations, scheme, candidate.float_layers)
        if is_tensorrt:
            spell_out_products(graph)


def spell_out_products(graph: gs.Graph) -> None:
    """The head's FP32 matrix product as multiply and sum: TensorRT for RTX has no FP32 Gemm on sm_75."""
    for node in [node for node in graph.nodes if node.op == "Gemm"]:
        features, weights, *bias = node.inputs
        matrix = weights.values if node.attrs.get("transB") else weights.values.T
        axis_1, axis_2 = (gs.Constant(f"{node.name}.axis_{axis}", np.array([axis])) for axis in (1, 2))
        rows = graphs.add_node(graph, "Unsqueeze", [features, axis_1], f"{node.name}.rows", np.float32)
        factors = [rows, gs.Constant(f"{node.name}.matrix", np.ascontiguousarray(matrix[None]))]
        terms = graphs.add_node(graph, "Mul", factors, f"{node.name}.terms", np.float32)
        sums = graphs.add_node(graph, "ReduceSum", [terms, axis_2], f"{node.name}.sums", np.float32, keepdims=0)
        node.op, node.attrs, node.inputs = "Add" if bias else "Identity", {}, [sums, *bias]
