"""The parts of bench/gpu_check.sh, and of the PyCUDA example, that need no GPU."""

import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from rtdefect.ops import cuda
from tests.gpu.host_build import ROOT
from tests.gpu.simulator import SimulatedArray, SimulatedTorch

# A bare GPU machine has torch, timm, OpenCV, onnx and cuda-bindings, but none of these.
NOT_NEEDED = ("msgspec", "onnx_graphsurgeon", "openvino", "tensorrt_rtx", "ncnn", "pnnx")


@pytest.mark.skipif(cuda.why_no_gpu() is None, reason="this machine has a GPU: run the check itself")
def test_the_check_builds_offline_and_prints_its_table(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED}))")
    environment = {**os.environ, "PYTHON": sys.executable, "OUT": str(tmp_path), "PYTHONPATH": str(tmp_path)}

    def check(*arguments):
        return subprocess.run(
            [ROOT / "bench/gpu_check.sh", *arguments], env=environment, capture_output=True, text=True
        )

    assert check().returncode == 2
    ran = check("--without-gpu")
    assert ran.returncode == 0, ran.stderr
    for words in ("a rehearsal on the CPU", "collecting the GPU tests", "log distance, batch 1", "not run"):
        assert words in ran.stdout


def test_the_pipelines_figures(simulated_tensorrt, simulator):
    from bench.gpu.figures import pipeline_rows

    names = [row[0] for row in pipeline_rows(SimulatedTorch(simulator), torch.float32, (1,), 0.001)]
    assert names == [
        "stock Unit-1, tensorrt fp16, batch 1",
        "neu-fast's network, torch stages, batch 1",
        "neu-fast's network, TensorRT, batch 1",
    ]


def test_the_pycuda_example_on_the_simulator(simulated_tensorrt, model, data, tmp_path, cli, monkeypatch, capsys):
    cli("build", model, "-o", tmp_path / "x.rtd", "--backend", "tensorrt", "--precision", "fp32")
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(gpuarray=SimpleNamespace(to_gpu=SimulatedArray.of)))
    monkeypatch.setitem(sys.modules, "pycuda.autoprimaryctx", SimpleNamespace())
    monkeypatch.setattr(sys, "argv", ["", tmp_path / "x.rtd", data / "pits/pits_0.png", data / "patch/patch_0.png"])
    runpy.run_path(ROOT / "examples/pycuda_frames.py")
    assert capsys.readouterr().out == "pits patch\n"
