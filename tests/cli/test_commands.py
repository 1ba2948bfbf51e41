import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest


def test_the_four_commands(data, tmp_path, cli):
    run, model, engine = (tmp_path / "new folder" / name for name in ("r.safetensors", "m.onnx", "线.rtd"))
    assert "accuracy on val" in cli("train", "sokd", data, "-o", run, "--teacher", "none", "--epochs", 20).out
    exported = subprocess.run(
        [sys.executable, "-m", "rtdefect.export", run, "-o", model, "--check", data], capture_output=True, text=True
    )
    assert "same verdicts as the checkpoint on 160 pictures" in exported.stdout
    assert "passed" in cli("build", model, "-o", engine, "--backend", "onnxruntime", "--calibration", data).out
    (result,) = cli("predict", "--engine", engine, data / "pits/pits_1.png", "--json").json()["results"]
    assert result.keys() >= {"path", "label", "code", "score", "unknown"}
    assert (result["label"], result["code"]) == ("pits", 3)
    assert "scratch" in cli("info", engine).out


@pytest.mark.parametrize("threads", [1, 2])
def test_an_unreadable_picture_does_not_stop_the_rest(engine_path, data, tmp_path, cli, threads):
    shutil.copytree(data, folder := tmp_path / "coil")
    (folder / "patch/patch_7.png").write_bytes(b"")
    cv2.imwrite(str(folder / "pits/wide.png"), np.zeros((64, 2048), np.uint8))
    ran = cli("predict", "--engine", engine_path, folder, "--json", "--threads", threads)
    results, errors = ran.json()["results"], ran.json()["errors"]
    assert (ran.code, len(results), len(errors)) == (2, 159, 2)
    assert np.mean([f"/{result['label']}/" in result["path"] for result in results]) > 0.9
    assert "patch_7.png is empty" in ran.err
    assert "wide.png is 2048x64" in ran.err


def test_names_stay_text(engine_path, data, tmp_path, cli):
    shutil.copy(data / "ok/ok_0.png", tmp_path / "[red]\x1b[2J\ta.png")
    cli("enroll", "--engine", engine_path, data / "ok/ok_1.png", "--name", "[bold]:smile:", "-o", tmp_path / "y.rtd")
    assert "[red]\\x1b[2J\\x09a.png\t" in cli("predict", "--engine", engine_path, tmp_path).out
    assert "[bold]:smile:" in cli("info", tmp_path / "y.rtd").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict --engine neu-fast gone.png", "cannot read gone.png"),
        ("predict --engine neu-fast .", "holds no pictures"),
        ("predict --engine neu-fast gone.png --threads 0", "at least 1"),
        ("predict --engine neu-fast gone.png --bit-depth 20", "8 to 16"),
        ("info gone.rtd", "cannot read gone.rtd"),
        ("train sokd gone -o r.safetensors", "gone does not exist"),
        ("train sokd gone -o .", "is a folder"),
        ("train sokd gone -o r --preset quick", "quick"),
        ("export gone.safetensors -o m.onnx", "does not exist"),
        ("build neu-fast -o m.onnx", "name the engine m.rtd"),
        ("build neu-fast -o x.rtd --recipe gone.toml", "cannot read gone.toml"),
        ("build neu-fast -o x.rtd --backend openvino --emit-plan", "for TensorRT"),
        ("bench --engine neu-fast --batch 0", "--batch must be"),
    ],
)
def test_a_mistake_exits_2_with_a_message_and_writes_nothing(arguments, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = cli(*arguments.split())
    assert (ran.code, message in ran.err) == (2, True), ran.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("torch", "train sokd d -o r", "train"),
        ("torch", "export r -o m", "train"),
        ("onnx_graphsurgeon", "build neu-fast -o x.rtd", "build"),
        ("openvino", "build neu-fast -o x.rtd --backend openvino", "openvino"),
    ],
)
def test_a_missing_extra_names_the_install_command(missing, arguments, extra, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, missing, None)
    ran = cli(*arguments.split())
    assert ran.code == 2
    assert ran.err.endswith(f'pip install "rtdefect[{extra}]"\n')


def test_options_override_a_recipe(tmp_path, cli):
    (recipe := tmp_path / "r.toml").write_text('backend = "openvino"\nprecision = "int8"')
    info = cli(
        "build", "neu-fast", "-o", tmp_path / "x.rtd", "--recipe", recipe, "--precision", "fp32", "--json"
    ).json()
    assert (info["backend"], info["precision"]) == ("openvino", "fp32")


def test_doctor(cli):
    ran = cli("doctor", "--json")
    checks = {check["name"]: check["ok"] for check in ran.json()["checks"]}
    assert (ran.code, checks["neu-fast"], checks["neu-paper"], checks["train extra"]) == (0, True, True, True)
