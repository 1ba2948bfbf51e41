"""Enrolling and adapting through real engines."""

import shutil

import numpy as np
import onnx
import pytest

import rtdefect
from rtdefect.builder import run
from rtdefect.builder.recipe import Recipe
from rtdefect.data.generated import clean_surface, to_pixels, write_dataset
from rtdefect.data.pictures import encode_picture, find_files


@pytest.fixture
def cracks(tmp_path):
    return write_dataset(tmp_path / "new", 5, 64, names=("crack",))


def chatter(folder, count, seed):
    """Bars across the strip: unlike anything that the tiny networks of these tests have seen."""
    rng = np.random.default_rng(seed)
    (folder / "chatter").mkdir(parents=True)
    for index in range(count):
        bars = 60 * np.sin(np.arange(64)[:, None] * 0.8 + rng.uniform(0, 6))
        (folder / f"chatter/{index}.png").write_bytes(
            encode_picture(to_pixels(clean_surface(64, 64, rng) + bars), ".png")
        )
    return folder


def test_any_family_learns_a_class_that_survives_a_rebuild(trained, family, tmp_path, cli):
    enrolled, rebuilt = tmp_path / "y.rtd", tmp_path / "z.rtd"
    report = cli("enroll", "--engine", trained(family).model, chatter(tmp_path / "new", 5, 0), "-o", enrolled, "--json")
    assert report.json()["codes"] == {"ok": 1, "patch": 2, "pits": 3, "scratch": 4, "chatter": 5}
    assert cli("build", enrolled, "-o", rebuilt, "--backend", "openvino").code == 0
    results = cli("predict", "--engine", rebuilt, chatter(tmp_path / "fresh", 20, 1), "--json").json()["results"]
    assert sum((result["label"], result["code"]) == ("chatter", 5) for result in results) >= 16


def test_enrolled_classes_reach_the_bare_plan(engine, cracks, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    compiled, compile_plan = [], run.compile_plan
    monkeypatch.setattr(run, "compile_plan", lambda graph, *rest: compiled.append(graph) or compile_plan(graph, *rest))
    engine.enroll({"crack": find_files(cracks)})
    engine.save(tmp_path / "y.rtd")
    run.build(tmp_path / "y.rtd", tmp_path / "z.rtd", Recipe("tensorrt", "fp16", "sm_86", emit_plan=True))
    constants = {
        each.name: onnx.numpy_helper.to_array(each) for each in onnx.load_from_string(compiled[0]).graph.initializer
    }
    assert constants["verdict/known_codes"].tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_array_equal(constants["verdict/means"][0], engine.classes.means)


def test_enrolling_is_whole_or_nothing_and_renames_the_engine(engine, cracks):
    before = engine.predict(find_files(cracks))
    with pytest.raises(rtdefect.InputError, match=r"gone\.png"):
        engine.enroll({"crack": find_files(cracks), "other": [cracks / "gone.png"]})
    assert len(engine.classes.rows) == 4
    engine.enroll({"crack": find_files(cracks)})
    assert engine.predict(find_files(cracks)).engine != before.engine


def test_bad_enrolments_leave_the_file_alone(engine_path, cracks, tmp_path, cli):
    path = shutil.copy(engine_path, tmp_path / "line.rtd")
    (cracks / "hollow").mkdir()
    for arguments, message in (
        ([cracks], "hollow holds no pictures"),
        (["--remove", "pits"], "--force"),
        ([], "nothing to do"),
        ([write_dataset(tmp_path / "held/test", 1, 64).parent], "nothing to enrol"),
        ([cracks / "crack", "--name", "Unknown"], "no class can be named"),
    ):
        ran = cli("enroll", "--engine", path, "-o", path, *arguments)
        assert (ran.code, message in ran.err) == (2, True)
    assert path.read_bytes() == engine_path.read_bytes()
    assert cli("enroll", "--engine", path, "-o", path, "--remove", "pits", "--force").code == 0
    assert cli("info", path, "--json").json()["codes"] == {"ok": 1, "patch": 2, "scratch": 4}


def test_adapt_writes_a_new_engine(engine_path, data, tmp_path, cli):
    report = cli("adapt", "--engine", engine_path, data / "ok", "-o", tmp_path / "y.rtd", "--json").json()
    assert (report["frames"], list(report["used"])) == (40, ["ok"])
    with rtdefect.load(engine_path) as old, rtdefect.load(tmp_path / "y.rtd") as new:
        assert (old.classes.means != new.classes.means).any(axis=1).tolist() == [True, False, False, False]


def test_a_removed_classs_code_does_not_come_back_from_another_source(engine_path, cracks, tmp_path, cli):
    path = tmp_path / "line.rtd"
    cli("enroll", "--engine", engine_path, cracks, "-o", path)
    cli("enroll", "--engine", path, "--remove", "crack", "-o", path, "--force")
    ran = cli("enroll", "--engine", engine_path, cracks, "--name", "dent", "-o", path)
    assert (ran.code, "code 5, once a removed class's, would mean dent" in ran.err) == (2, True)


def test_a_bad_frame_is_named_by_its_own_place(engine):
    frames = [np.zeros((64, 64), np.uint8)] * 11 + [np.zeros((64, 64))]
    for call in (lambda: engine.enroll({"crack": frames}), lambda: engine.adapt(frames)):
        with pytest.raises(rtdefect.InputError, match="frame 11 is float64"):
            call()
