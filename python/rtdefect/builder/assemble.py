"""Compiling a candidate's typed graphs into a program, and checking the types that came out."""

from collections import Counter

import numpy as np
import onnx_graphsurgeon as gs

from rtdefect.backends import check_types, host_backend
from rtdefect.backends.tensorrt.compiler import Target, compile_plan
from rtdefect.builder import graphs
from rtdefect.builder.candidates import Candidate
from rtdefect.builder.precision import Typer
from rtdefect.runtime.card import EMBEDDING, Card
from rtdefect.runtime.dense_graph import dense_graph
from rtdefect.runtime.engine_file import Program, Stage
from rtdefect.runtime.selftest import SelfTest


def assemble(typer: Typer, candidate: Candidate, target: Target | None, card: Card) -> Program:
    """The self-test is left empty: its answers come from running the program."""
    shapes = {name: tuple(tensor.shape[1:]) for name, tensor in typer.graph.tensors().items() if tensor.shape}
    stages: list[Stage] = []
    built: Counter[str] = Counter()
    for piece in typer.pieces(candidate):
        if not isinstance(piece, gs.Graph):
            stages.append(piece)
            continue
        graph, plan = graphs.to_blob(piece), None
        if card.window:
            graph, shapes[EMBEDDING] = dense_graph(graph, card)
        if target:
            compiled = compile_plan(graph, target)
            plan, convolutions = compiled.content, compiled.convolutions
        else:
            convolutions = Counter(host_backend(candidate.backend).built_convolutions(graph))
        built += convolutions
        inputs, outputs = (tuple(tensor.name for tensor in side) for side in (piece.inputs, piece.outputs))
        stages.append(Stage(inputs, outputs, graph, plan))
    # ONNX Runtime also leaves in float the layer that feeds a float one.
    strays = len(candidate.float_layers) * (2 if candidate.backend == "onnxruntime" else 1)
    check_types(built, candidate.precision, strays)
    return Program(
        candidate.backend,
        candidate.precision,
        tuple(stages),
        {name: shapes[name] for stage in stages for name in stage.outputs},
        SelfTest(np.empty((0, 0), np.float32), 0.0),
        target=str(target or ""),
        convolutions=dict(built),
    )
