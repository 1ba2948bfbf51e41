"""Gates for the CPU kernels, on one thread."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch

from rtdefect.backends import onnxruntime
from rtdefect.builder.attention import ATTENTION, DOMAIN, attention_function
from rtdefect.builder.graphs import OPSET
from rtdefect.ops import cpu
from rtdefect.runtime.classes import ClassTable, KnownClass


@pytest.mark.parametrize("shape", [(1, 64, 56, 56), (1, 256, 14, 14)], ids=str)
def test_attention(shape, race):
    x, y = (cpu.aligned_zeros(shape, np.float32) for _ in range(2))
    x[:] = np.random.default_rng(0).normal(0.5, 2, shape)
    tensor = f"float{list(shape)}"
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {OPSET}, "{DOMAIN}" : 1]> g ({tensor} x) => ({tensor} y) '
        f"{{ y = {DOMAIN}.{ATTENTION}(x) }}"
    )
    model.functions.append(attention_function(OPSET))
    peer = onnxruntime.bind(model.SerializeToString(), {"x": x}, {"y": y}, 1)
    ours, runtime, copy = race(partial(cpu.kernels().attention, x, y), onnxruntime=peer, copy=partial(np.copyto, y, x))
    assert runtime / ours >= 10
    assert ours / copy <= 3


@pytest.mark.parametrize(("frames", "classes", "speedup"), [(1, 10, 3), (256, 1000, 1)])
def test_log_distance_with_the_decision(frames, classes, speedup, race):
    """The peers get the means' logarithms and norms for free, and use the matrix product where it is faster."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    queries, means = rng.lognormal(0, 1, (frames, 512)).astype("f"), rng.normal(0, 1, (classes, 512)).astype("f")
    rows = tuple(KnownClass(str(i), i + 1, mean, 1, 30.0, mean[None]) for i, mean in enumerate(means))
    table, norms = ClassTable(rows, "log", 1.0, 0.01, "ok", classes + 1), np.square(means).sum(1)
    tensors = [torch.from_numpy(array) for array in (queries, means, table.thresholds)]

    def with_numpy():
        points = np.log(queries)
        distances = np.sqrt(np.maximum(np.square(points).sum(1)[:, None] - 2 * (points @ means.T) + norms, 0))
        nearest, lowest = distances.argmin(1), distances.min(1)
        return nearest, 1 / np.exp(lowest[:, None] - distances).sum(1), lowest > table.thresholds[nearest]

    @torch.inference_mode()
    def with_torch():
        distances = torch.cdist(tensors[0].log(), tensors[1])
        lowest, nearest = distances.min(1)
        return nearest, (-distances).softmax(1).amax(1), lowest > tensors[2][nearest]

    np.testing.assert_allclose(table.decide(queries)["score"], with_numpy()[1], rtol=0.01)
    ours, *peers = race(partial(table.decide, queries), numpy=with_numpy, torch=with_torch)
    assert min(peers) / ours >= speedup
