import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

import rtdefect
from rtdefect.data.pictures import find_files, read_picture
from rtdefect.runtime import startup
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
    with rtdefect.load(engine_path, bit_depth=12) as engine:
        engine.save(tmp_path / "线 12.rtd")
    with rtdefect.load(tmp_path / "线 12.rtd") as engine:
        assert engine.predict(twelve_bit).labels == ["pits"]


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


def test_memory_is_flat_over_mixed_sizes(engine):
    rng = np.random.default_rng(0)

    def resident_after(calls):
        for _ in range(calls):
            engine.predict(np.zeros((rng.integers(0, 11), *rng.integers(5, 99, 2)), np.uint8))
        return psutil.Process().memory_info().rss

    warm = resident_after(500)
    assert resident_after(10_000) - warm < 2e6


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
