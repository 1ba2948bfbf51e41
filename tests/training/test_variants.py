"""Each network of the papers' ablations trains, exports, and builds for the CPU and for TensorRT."""

import pytest

import rtdefect
from rtdefect.data.generated import write_dataset
from rtdefect.models.students import UNITS

SOKD = "sokd --preset paper --teacher none --width 0.25"
ODNET = "odnet --preset paper --no-pretrained"
LIE = "lie --preset paper --width 0.1"
VARIANTS = [
    *(f"{SOKD} --unit {unit} --units 2" for unit in UNITS if unit != "bottleneck"),
    f"{SOKD} --units 4 --schedule step",
    f"{ODNET} --backbone resnet12 --no-decomposition --ways 2 --shots 1",
    f"{ODNET} --backbone resnet18 --no-skip --distance cosine",
    f"{ODNET} --backbone resnet34",
    "odnet --no-pretrained",
    f"{LIE} --attention se --distance euclidean --attention-from 4",
    f"{LIE} --attention cbam --no-update --attention-from 4",
    f"{LIE} --attention simam --loss cross-entropy --attention-from 4",
    "lie --no-pretrained",
]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("few"), 12, 48, names=("ok", "patch", "pits"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_goes_all_the_way(variant, few, tmp_path, cli):
    method, *options = variant.split()
    run, model, engine = (tmp_path / name for name in ("r.safetensors", "m.onnx", "x.rtd"))
    for command in (
        ("train", method, few, "-o", run, "--epochs", 1 if method == "odnet" else 3, "--size-px", 48, *options),
        ("export", run, "-o", model, "--check", few),
        ("build", model, "-o", engine, "--backend", "onnxruntime"),
        ("predict", "--engine", engine, few / "pits/pits_0.png", "--heatmap", tmp_path / "heat"),
    ):
        ran = cli(*command)
        assert ran.code == 0, ran.err
    pytest.importorskip("tensorrt_rtx")
    built = cli("build", model, "-o", engine, "--precision", "fp16", "--gpu-arch", "sm_86", "--json")
    assert built.code == 0, built.err
    assert built.json()["convolutions"]["fp16"] >= 3


def test_long_thin_frames_and_unbalanced_classes(real_data, tmp_path, cli):
    """The rail strips carry no defect labels, so their two cameras stand in for classes."""
    run, model = tmp_path / "r.safetensors", tmp_path / "m.onnx"
    assert cli("train", "sokd", real_data / "rail", "-o", run, "--teacher", "none", "--epochs", 60).code == 0
    cli("export", run, "-o", model)
    with rtdefect.load(model) as engine:
        assert engine.frame_spec.height_px > 5 * engine.frame_spec.width_px
    assert cli("eval", "--engine", model, real_data / "rail", "--json").json()["accuracy"] >= 0.9
