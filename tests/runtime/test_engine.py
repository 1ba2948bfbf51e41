import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import rtdefect
from rtdefect.backends import why_unavailable
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.data.pictures import encode_picture, find_files, read_picture
from rtdefect.runtime import startup
from rtdefect.runtime.host_pipeline import Bucket
from rtdefect.runtime.storage import open_engine, save_engine


def test_paths_arrays_and_bytes_agree(engine, data):
    path = data / "pits/pits_0.png"
    pixels = read_picture(path)
    forms = [path, str(path), path.read_bytes(), pixels, np.dstack([pixels] * 3), pixels.astype(np.uint16) * 257]
    result = engine.predict(forms)
    assert (result.labels, result.codes.tolist()) == (["pits"] * 6, [3] * 6)
    assert np.ptp(result.scores) == 0
    assert engine.predict(path).rows() == result.rows()[:1]


def test_results_belong_to_the_caller(engine, data):
    first, embedding = engine.predict(data / "pits/pits_0.png"), engine.embed(data / "pits/pits_0.png")
    kept = first.rows(), embedding.copy()
    engine.predict(data / "ok/ok_0.png")
    assert first.rows() == kept[0]
    np.testing.assert_array_equal(embedding, kept[1])


def test_distance_between_embeddings_is_the_models_own(trained, family, data):
    with rtdefect.load(trained(family).model) as engine:
        paths = find_files(data)[::9]
        distances = np.linalg.norm(engine.embed(paths)[:, None] - engine.classes.means, axis=2)
        novelty = distances.min(1) / engine.classes.thresholds[distances.argmin(1)]
        np.testing.assert_allclose(engine.predict(paths).novelty, novelty, rtol=1e-4)


def test_an_unknown_frame_is_never_ok(engine_path, data, tmp_path):
    content = open_engine(engine_path).content
    table = content.card.classes
    strict = replace(table, rows=tuple(replace(row, threshold=1e-6) for row in table.rows))
    save_engine(replace(content, card=replace(content.card, classes=strict)), tmp_path / "strict.rtd")
    with rtdefect.load(tmp_path / "strict.rtd") as engine:
        result = engine.predict([data / "ok/ok_0.png", data / "pits/pits_0.png"])
    assert (result.labels, result.codes.tolist(), result.unknown.tolist()) == (
        ["unknown", "pits"],
        [65535, 3],
        [True, True],
    )


def test_nan_is_an_error_not_a_class(engine, data):
    bucket = engine.pipeline.buckets[0]
    bucket.calls.append(lambda: bucket.output.fill(np.nan))
    with pytest.raises(rtdefect.InferenceError, match="frame 0 was not inspected"):
        engine.predict(data / "ok/ok_0.png")


def test_bit_depth_is_stored_and_can_be_overridden(engine_path, data, tmp_path):
    twelve_bit = read_picture(data / "pits/pits_0.png").astype(np.uint16) * 16
    with rtdefect.load(engine_path) as engine, pytest.raises(rtdefect.InputError, match="--bit-depth"):
        engine.predict(twelve_bit)
    build(engine_path, path := tmp_path / "线 12.rtd", Recipe("onnxruntime"), bit_depth=12)
    with rtdefect.load(path, bit_depth=16) as engine:
        assert engine.predict(twelve_bit * 16).labels == ["pits"]
        engine.save(path)  # an override is for this once
    with rtdefect.load(path) as engine:
        assert engine.predict(twelve_bit).labels == ["pits"]


def test_a_turned_jpeg_is_upright_on_every_path(engine, data, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(data / "scratch/scratch_0.png").save(path := tmp_path / "turned.jpg", exif=exif, quality=95)
    as_stored = np.array(Image.open(path))
    upright, stored = engine.embed([np.rot90(as_stored, -1), as_stored])
    for frames in (path, [path], path.read_bytes()):
        assert np.linalg.norm(engine.embed(frames) - upright) < np.linalg.norm(stored - upright) / 10


@pytest.mark.parametrize("name", ["sokd", "odnet", "lie", "neu-fast", "neu-paper"])
def test_a_covered_or_blinded_camera_is_unknown(trained, name, tmp_path, cli):
    rng = np.random.default_rng(0)
    frames = [
        rng.normal(*level, (64, 64)).clip(0, 255).astype(np.uint8) for level in ((0, 0), (6, 2), (254, 2), (255, 0))
    ]
    with rtdefect.load(name if "neu" in name else trained(name).model) as engine:
        engine.enroll({"OK": frames + frames}, replace=True)  # the worst case: they lie amid the clean class
        engine.save(tmp_path / "x.rtd")
        results = engine.predict(frames * 3), engine.predict(frames[0])
    assert all(set(result.labels) == {"unknown"} and (result.novelty > 1).all() for result in results)
    (tmp_path / "dark.png").write_bytes(encode_picture(frames[1], ".png"))
    assert cli("predict", "--engine", tmp_path / "x.rtd", tmp_path / "dark.png").out.split("\t")[1] == "unknown"


@pytest.mark.parametrize("name", ["neu-fast", "neu-paper"])
def test_noise_is_unknown(name):
    with rtdefect.load(name) as engine:
        assert engine.predict(np.random.default_rng(0).integers(0, 256, (8, 200, 200), np.uint8)).unknown.all()


def test_load_returns_warm(engine_path, monkeypatch):
    sizes, run = set(), Bucket.run
    monkeypatch.setattr(Bucket, "run", lambda self: sizes.add(self.size) or run(self))
    with rtdefect.load(engine_path) as engine:
        assert sizes == set(engine.pipeline.batch_sizes) != {1}


@pytest.mark.parametrize("lack", ["dot product", "library"])
def test_a_portable_engine_falls_back_to_what_this_machine_runs(lack, monkeypatch):
    if lack == "library":
        monkeypatch.setitem(sys.modules, "rtdefect.backends.openvino", None)
        assert "does not load" in why_unavailable("openvino")
    else:
        monkeypatch.setattr(startup, "has_int8_dot_product", lambda: False)
    assert open_engine("neu-paper").content.programs[0].name == "openvino int8"
    with rtdefect.load("neu-paper") as engine:
        assert engine.program.name != "openvino int8"


def test_the_self_test_catches_int8_sums_that_saturate():
    if not torch.cpu.get_capabilities().get("avx512_vnni"):
        pytest.skip("needs AVX-512 with VNNI")
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}  # OpenVINO then does without VNNI
    script = "import rtdefect; rtdefect.load('neu-paper')"
    assert (
        "fails its self-test"
        in subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stderr
    )


def test_use_after_close(engine):
    engine.close()
    with pytest.raises(rtdefect.InputError, match="is closed"):
        engine.predict([])


def test_the_self_test_catches_answers_that_moved(engine_path, tmp_path):
    content = open_engine(engine_path).content
    (program,) = content.programs
    moved = replace(program.self_test, expected=program.self_test.expected * 1.01)
    save_engine(replace(content, programs=(replace(program, self_test=moved),)), tmp_path / "moved.rtd")
    with pytest.raises(rtdefect.VerificationError, match=r"moved\.rtd fails its self-test"):
        rtdefect.load(tmp_path / "moved.rtd")


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_memory_is_flat_over_mixed_sizes_and_swaps(model, backend, tmp_path):
    build(model, tmp_path / "x.rtd", Recipe(backend))
    rng = np.random.default_rng(0)

    def growth_mb(action, warm_up, count):
        sizes = []
        for repeats in (warm_up, count):
            for _ in range(repeats):
                action()
            sizes.append(psutil.Process().memory_info().rss / 1e6)
        return sizes[1] - sizes[0]

    def predict():
        engine.predict(np.zeros((rng.integers(0, 11), *rng.integers(5, 99, 2)), np.uint8))

    with rtdefect.load(tmp_path / "x.rtd", 1) as engine:
        assert growth_mb(predict, 500, 10_000) < 2
        assert growth_mb(engine.swap, 15, 30) < 15


@pytest.mark.parametrize("name", ["neu-fast", "neu-paper"])
@pytest.mark.parametrize("bare", [False, True], ids=["here", "on a bare machine"])
def test_the_starters_score_on_their_held_out_pictures(real_data, name, bare, cli, monkeypatch):
    if bare:
        monkeypatch.setattr(startup, "has_int8_dot_product", lambda: False)
        monkeypatch.setattr("rtdefect.backends.has_extra", lambda extra: False)
        assert cli("info", name, "--json").json()["precision"] == "fp32"
    scores = cli("eval", "--engine", name, real_data / "neu-cls", "--split", "test", "--json").json()
    assert (scores["trained_on"], len(scores["classes"])) == (0, 6)
    assert scores["accuracy"] >= 0.99
    assert scores["calibration_error"] <= 0.03


def test_the_line_needs_no_torch_and_opens_no_socket(model, data, tmp_path):
    shutil.copy(model, tmp_path / "m.onnx")
    script = f"""
import sys
sys.modules["torch"] = None
sys.addaudithook(lambda event, arguments: event in ("socket.connect", "socket.getaddrinfo") and print("NETWORK"))
import rtdefect
from rtdefect.builder.run import build
build("m.onnx", "x.rtd")
with rtdefect.load("x.rtd") as engine:
    print(*engine.predict({str(data / "pits/pits_0.png")!r}).labels)
"""
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.stdout == "pits\n", ran.stderr
