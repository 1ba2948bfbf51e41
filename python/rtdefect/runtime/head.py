"""The class table as standard ONNX operators, for runtimes that lack the decision kernel."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from rtdefect.data.frames import BLANK_LEVELS
from rtdefect.runtime.card import BATCH, EMBEDDING, INPUT
from rtdefect.runtime.classes import BLANK_NOVELTY, NOT_INSPECTED_CODE, ClassTable

PREFIX = "verdict/"

# The rule of `judge` in csrc/formulas.h, then of `ClassTable.reject`. A distance that is NaN fails `inspected`.
_HEAD = f"""
head (uint8[{BATCH}, rows, columns] {INPUT}, float[{BATCH}, width] {EMBEDDING})
    => (int32[{BATCH}] codes, float[{BATCH}] scores, bool[{BATCH}] unknown, float[{BATCH}] novelty) {{
  points = TO_POINTS({EMBEDDING})
  rows = Unsqueeze(points, axis_1)
  offsets = Sub(rows, means)
  distances = ReduceL2<keepdims = 0>(offsets, axis_2)
  nearest = ArgMin<axis = 1, keepdims = 0>(distances)
  distance = ReduceMin<keepdims = 0>(distances, axis_1)
  logits = Div(distances, negative_temperature)
  probabilities = Softmax<axis = 1>(logits)
  scores = ReduceMax<keepdims = 0>(probabilities, axis_1)
  threshold = Gather(thresholds, nearest)
  levels = Cast<to = 1>({INPUT})
  brightest = ReduceMax<keepdims = 0>(levels, frame_axes)
  darkest = ReduceMin<keepdims = 0>(levels, frame_axes)
  is_dark = LessOrEqual(brightest, dark)
  is_bright = GreaterOrEqual(darkest, bright)
  is_blank = Or(is_dark, is_bright)
  ratio = Div(distance, threshold)
  raised = Max(ratio, blank_novelty)
  novelty = Where(is_blank, raised, ratio)
  total = ReduceSum<keepdims = 0>(distances, axis_1)
  inspected = Less(total, largest)
  within = LessOrEqual(novelty, one)
  known = And(within, inspected)
  unknown = Not(known)
  known_code = Gather(known_codes, nearest)
  unknown_code = Gather(unknown_codes, nearest)
  code = Where(known, known_code, unknown_code)
  codes = Where(inspected, code, not_inspected)
}}
"""


def append_head(network: onnx.ModelProto, table: ClassTable) -> onnx.ModelProto:
    """A copy of `network` that also gives `codes`, `scores`, `unknown` and `novelty`."""
    head = parser.parse_graph(_HEAD.replace("TO_POINTS", "Log" if table.metric == "log" else "Identity"))
    constants = {
        "axis_1": np.array([1], np.int64),
        "axis_2": np.array([2], np.int64),
        "frame_axes": np.array([1, 2], np.int64),
        "dark": np.array(BLANK_LEVELS[0], np.float32),
        "bright": np.array(BLANK_LEVELS[1], np.float32),
        "blank_novelty": np.array(BLANK_NOVELTY, np.float32),
        "one": np.array(1, np.float32),
        "means": table.means[None],
        "negative_temperature": np.array(-table.temperature, np.float32),
        "thresholds": table.thresholds,
        "largest": np.array(1e30, np.float32),
        "known_codes": table.codes,
        "unknown_codes": table.unknown_codes,
        "not_inspected": np.array(NOT_INSPECTED_CODE, np.int32),
    }
    head.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    for node in head.node:
        node.name = node.output[0]
    head = onnx.compose.add_prefix_graph(head, PREFIX, rename_inputs=False, rename_outputs=False)

    model = onnx.ModelProto()
    model.CopyFrom(network)
    model.graph.node.extend(head.node)
    model.graph.initializer.extend(head.initializer)
    del model.graph.output[:]
    model.graph.output.extend([*head.output, *network.graph.output])
    return model


def remove_head(model: onnx.ModelProto) -> None:
    graph = model.graph
    for field in (graph.node, graph.initializer):
        while field and field[-1].name.startswith(PREFIX):
            del field[-1]
    del graph.output[:-1]
