"""The pipeline with torch running its stages: on a GPU if there is one, and on the simulator always."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

import rtdefect
from bench.gpu.torch_stages import Cuda, generated_checkpoint, generated_frames, torch_pipeline
from rtdefect.backends import why_unavailable
from rtdefect.models.lie import Lie
from rtdefect.models.odnet import Odnet
from rtdefect.models.students import Student
from rtdefect.runtime.classes import to_points
from rtdefect.runtime.enrolment import enrolled
from rtdefect.runtime.selftest import relative_error
from tests.gpu.host_build import ROOT
from tests.gpu.simulator import SimulatedTorch
from tests.ops import reference
from tests.ops.test_kernels import maps

ARCHITECTURES = {
    "sokd": Student(),
    "odnet": Odnet("resnet12", tapped=False),
    "lie": Lie(None, width=0.1, attention_stages=(3, 5)),
    "lie-fast": Lie("test_resnet"),
}


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return Cuda() if request.param == "gpu" else SimulatedTorch(request.getfixturevalue("simulator"))


@pytest.fixture
def checkpoint():
    return generated_checkpoint(Student(), 32, 64)


def expected_points(checkpoint, frames):
    with torch.no_grad():
        return checkpoint.network.points(torch.from_numpy(checkpoint.card.frames.prepare_all(frames))).numpy()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_pipeline_gives_the_checkpoints_answers(platform, name):
    checkpoint, frames = generated_checkpoint(ARCHITECTURES[name], 32, 64), generated_frames(5, 64, seed=1)
    table, expected = checkpoint.card.classes, expected_points(checkpoint, frames)
    with closing(torch_pipeline(checkpoint, torch.float32, (1, 2), platform)) as pipeline:
        assert relative_error(to_points(pipeline.outputs(frames), table.metric), expected) < 0.01
        assert pipeline.decide(frames, table)["code"].tolist() == table.decide_points(expected)["code"].tolist()


def test_the_table_changes_under_the_captured_graphs(platform, checkpoint):
    frames, table = generated_frames(1, 64, seed=1), checkpoint.card.classes
    larger, _ = enrolled(table, {"new": expected_points(checkpoint, frames)})
    with closing(torch_pipeline(checkpoint, torch.float32, (1,), platform)) as pipeline:
        codes = [pipeline.decide(frames, each)["code"][0] for each in (table, larger, table)]
    assert codes[0] == codes[2] != codes[1] == 5


@pytest.mark.gpu
def test_many_overlapped_batches_keep_their_order(checkpoint):
    frames = generated_frames(1000, 64, seed=1)
    with closing(torch_pipeline(checkpoint, torch.float32, (1, 16), Cuda())) as pipeline:
        assert relative_error(pipeline.outputs(frames), expected_points(checkpoint, frames)) < 0.05


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_device_frames_wait_for_the_stream_that_writes_them(checkpoint, library):
    frames = generated_frames(20, 64, seed=1)
    source, side = torch.from_numpy(frames).cuda(), torch.cuda.Stream()
    target = torch.zeros_like(source)
    with closing(torch_pipeline(checkpoint, torch.float32, (1, 16), Cuda())) as pipeline:
        expected, view = pipeline.outputs(frames), target
        if library == "cupy":
            cupy = pytest.importorskip("cupy")
            view = cupy.asarray(target)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            target.copy_(source)
            with cupy.cuda.ExternalStream(side.cuda_stream) if library == "cupy" else torch.cuda.stream(side):
                np.testing.assert_allclose(pipeline.outputs([view]), expected, atol=1e-4)


@pytest.mark.gpu
def test_the_kernels_run_inside_a_torch_graph_and_on_cupy_arrays():
    x, graph = torch.zeros(2, 19, 7, 7, device="cuda"), torch.cuda.CUDAGraph()
    rtdefect.ops.intrinsic_mean_attention(x)
    with torch.cuda.graph(graph):
        y = rtdefect.ops.intrinsic_mean_attention(x)
    values = maps(x.shape)
    x.copy_(torch.from_numpy(values))
    graph.replay()
    np.testing.assert_allclose(y.cpu(), reference.attention(values), rtol=1e-4)
    cupy = pytest.importorskip("cupy")
    np.testing.assert_array_equal(rtdefect.ops.intrinsic_mean_attention(cupy.asarray(values)).get(), y.cpu())


@pytest.mark.gpu
def test_the_pycuda_example(request, tmp_path):
    pytest.importorskip("pycuda")
    if reason := why_unavailable("tensorrt"):
        pytest.skip(reason)
    model, data = request.getfixturevalue("model"), request.getfixturevalue("data")
    request.getfixturevalue("cli")("build", model, "-o", tmp_path / "x.rtd", "--backend", "tensorrt")
    command = [sys.executable, ROOT / "examples/pycuda_frames.py", tmp_path / "x.rtd", data / "pits/pits_0.png"]
    assert subprocess.check_output(command, text=True) == "pits\n"
