"""Real TensorRT engines, built by TensorRT for RTX, which needs no GPU."""

import json

import pytest

import rtdefect
from rtdefect.backends.tensorrt.compiler import inspected_convolution_types
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.ops import cuda

pytest.importorskip("tensorrt_rtx")
without_a_gpu = pytest.mark.skipif(cuda.why_no_gpu() is None, reason="this machine has a GPU")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_each_family_builds_in_the_type_asked_for(trained, family, data, precision, tmp_path, cli):
    output = tmp_path / "x.rtd"
    options = ("--backend", "tensorrt", "--precision", precision, "--gpu-arch", "sm_86", "--max-drop", 0.15)
    built = cli("build", trained(family).model, "-o", output, *options, "--calibration", data, "--emit-plan")
    assert built.code == 0, built.err
    info = cli("info", output, "--json").json()
    assert (info["backend"], info["precision"], list(info["convolutions"])) == ("tensorrt", precision, [precision])
    assert info["convolutions"][precision] >= {"sokd": 9, "odnet": 15, "lie": 40}[family]  # it merges dilations
    assert info["stages"] == (5 if family == "lie" else 1)
    assert (tmp_path / "x.plan").stat().st_size > 10_000


def test_a_build_that_falls_back_to_another_type_is_refused(model, data, tmp_path):
    with pytest.raises(rtdefect.VerificationError, match="int8 was asked for, but it built"):
        build(model, tmp_path / "x.rtd", Recipe("tensorrt", "int8", "sm_75"), data)


@pytest.mark.parametrize(("arch", "message"), [("sm_90", "builds for sm_75.*not sm_90"), ("ampere", "like sm_86")])
@without_a_gpu
def test_an_architecture_that_cannot_be_built(model, tmp_path, arch, message):
    with pytest.raises(rtdefect.RtdefectError, match=message):
        build(model, tmp_path / "x.rtd", Recipe(gpu_arch=arch))


@without_a_gpu
def test_without_a_gpu_the_build_says_so_and_loading_never_falls_back(model, tmp_path, caplog):
    engine = build(model, tmp_path / "x.rtd", Recipe("tensorrt"))
    assert engine.programs[0].precision == "fp16"
    assert "typed graph on the CPU" in caplog.text
    with pytest.raises(rtdefect.UnavailableError, match=r"x\.rtd cannot run here.*no NVIDIA GPU.*rtdefect build"):
        rtdefect.load(tmp_path / "x.rtd")


def test_the_inspectors_report_is_read_under_either_key():
    layers = [
        {"LayerType": "CaskConvolution", "Inputs": [{"Name": "half_x", "Format/Datatype": "Row major Int8 format"}]},
        {"LayerType": "CaskGemmConvolution", "Inputs": [{"Format/Datatype": "Channel major FP16 format"}]},
        {"LayerType": "correlation", "Inputs": [{"Datatype": "Float"}]},
        {"LayerType": "CaskPooling", "Inputs": [{"Datatype": "Half"}]},
    ]
    assert inspected_convolution_types(json.dumps({"Layers": layers})) == ["int8", "fp16", "fp32"]
