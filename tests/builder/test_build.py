from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import rtdefect
from rtdefect import InputError, UnavailableError, VerificationError
from rtdefect.builder import graphs, precision
from rtdefect.builder.candidates import Candidate
from rtdefect.builder.evidence import Evidence, gather_evidence
from rtdefect.builder.guard import Finding, Guard
from rtdefect.builder.precision import Typer
from rtdefect.builder.recipe import Recipe, read_recipe
from rtdefect.builder.run import build
from rtdefect.data.pictures import find_files
from rtdefect.data.survey import fingerprint
from rtdefect.runtime.records import Blob
from rtdefect.runtime.selftest import probe_frames, relative_error
from rtdefect.runtime.storage import open_engine, save_engine


def test_auto_keeps_the_fastest_and_records_the_race(model, data, tmp_path):
    engine = build(model, tmp_path / "x.rtd", Recipe(threads=1), data)
    race = engine.build["race"]
    assert {entry["candidate"] for entry in race} >= {
        f"{b} {p}" for b in ("onnxruntime", "openvino") for p in ("fp32", "int8")
    }
    timed = [entry for entry in race if entry["latency_ms"]]
    assert [program.name for program in engine.programs] == [min(timed, key=lambda e: e["latency_ms"])["candidate"]]


def test_without_pictures_int8_is_left_out_or_refused(model, tmp_path, caplog):
    caplog.set_level("INFO", "rtdefect")
    assert "int8" not in str(build(model, tmp_path / "x.rtd", Recipe("onnxruntime")).build["race"])
    assert "INT8 is left out" in caplog.text
    with pytest.raises(InputError, match="--calibration"):
        build(model, tmp_path / "y.rtd", Recipe(precision="int8"))


def test_fp16_is_not_passed_off_on_a_cpu(model, tmp_path):
    with pytest.raises(UnavailableError, match="FP16 needs TensorRT"):
        build(model, tmp_path / "x.rtd", Recipe("onnxruntime", "fp16"))


def test_a_graph_that_compiles_to_the_wrong_type_is_refused(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "quantise", lambda *arguments: None)
    with pytest.raises(VerificationError, match="int8 was asked for, but it built 9 fp32"):
        build(model, tmp_path / "x.rtd", Recipe("openvino", "int8"), data)


def test_the_guard_judges_on_pictures_that_neither_trained_calibrated_nor_test(model, data, tmp_path):
    from rtdefect.data.generated import write_dataset

    card = open_engine(model).content.card
    write_dataset(tmp_path, 20, 64, seed=9, names=card.classes.names)
    for path in find_files(data):
        (tmp_path / path.parent.name / f"old_{path.name}").symlink_to(path)
    evidence = gather_evidence(tmp_path, open_engine(model).content)
    calibration, guard = ({fingerprint(frame) for frame in part} for part in (evidence.calibration, evidence.guard))
    assert len(guard) == 80 + len(card.validated_on)
    assert not guard & (calibration | card.trained_on | card.tested_on)
    assert not calibration & card.tested_on


def test_black_calibration_frames_are_refused(model, tmp_path):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.zeros((64 + index, 64), np.uint8))
    with pytest.raises(InputError, match="mostly black or blank"):
        build(model, tmp_path / "x.rtd", Recipe(precision="int8"), tmp_path)


def test_the_guard_sees_one_rare_class_suffer(model):
    card = open_engine(model).content.card
    means, targets = card.classes.means, np.array([0] * 297 + [2] * 3)
    frames = np.zeros((300, 64, 64), np.uint8)

    def runner(answers):
        return lambda batch: means[answers] if batch is frames else means[np.arange(len(batch)) % 4]

    guard = Guard(runner(targets), card, Evidence(frames, frames, targets, 0), max_drop=0.01)
    assert guard.examine(runner(targets), "int8").objection is None
    assert guard.examine(runner(np.r_[targets[:-1], 0]), "int8").objection == "it loses 1 of 3 pictures of pits"


def test_the_guard_sees_clean_frames_turn_into_alarms(model):
    card = open_engine(model).content.card
    table, frames = card.classes, np.zeros((100, 64, 64), np.uint8)
    away = table.means[0] - table.means[1:].mean(0)

    def runner(alarms):
        novelties = np.where(np.arange(100) < alarms, 1.01, 0.99)[:, None].astype(np.float32)
        points = table.means[0] + novelties * table.thresholds[0] * away / np.linalg.norm(away)
        return lambda batch: points[: len(batch)]

    guard = Guard(runner(0), card, Evidence(frames, frames, np.zeros(100, int), 0), max_drop=0.01)
    assert guard.examine(runner(3), "int8") == Finding("it loses 3 of 100 pictures of ok", 3)


def test_auto_says_what_it_left_out_and_why(model, tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "rtdefect")
    monkeypatch.setattr("rtdefect.backends.has_extra", lambda extra: False)
    build(model, tmp_path / "x.rtd")
    assert "openvino is left out: OpenVINO is not installed" in caplog.text
    with pytest.raises(UnavailableError, match="OpenVINO is not installed"):
        build(model, tmp_path / "x.rtd", Recipe("openvino"))


@pytest.mark.parametrize("settings", [{"backend": "openvino"}, {"precision": "int8"}], ids=str)
def test_a_portable_engine_cannot_lack_its_fallback(settings):
    with pytest.raises(InputError, match="--portable ends in FP32"):
        Recipe(portable=True, **settings)


def with_scaled_layer(model, path, factor):
    """The same function, but with some of the stem's channels blown up and shrunk back by the next layer."""
    engine = open_engine(model).content
    graph = graphs.from_bytes(engine.network)
    stem, depthwise = graphs.convolutions(graph)[:2]
    for constant, scale in ((stem.inputs[1], factor), (stem.inputs[2], factor), (depthwise.inputs[1], 1 / factor)):
        constant.values = np.concatenate([constant.values[:4] * np.float32(scale), constant.values[4:]])
    save_engine(replace(engine, network=Blob(graphs.to_proto(graph).SerializeToString())), path)
    return path


def test_a_sensitive_layer_is_moved_to_float(model, data, tmp_path):
    fragile = with_scaled_layer(model, tmp_path / "fragile.rtd", 3000)
    engine = build(fragile, tmp_path / "x.rtd", Recipe("openvino", "int8"), data)
    assert "conv_2" in engine.build["race"][0]["float_layers"]
    assert engine.programs[0].convolutions["int8"] >= 5


def test_fp16_overflow_is_seen_without_a_gpu_and_cured(model, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    fragile = with_scaled_layer(model, tmp_path / "fragile.rtd", 1e5)
    engine = build(fragile, tmp_path / "x.rtd", Recipe("tensorrt", "fp16", "sm_86"))
    assert sorted(engine.build["race"][0]["float_layers"]) == ["conv_1", "conv_2"]
    built = engine.programs[0].convolutions  # the log does not list an FP32 depthwise layer as a convolution
    assert (built["fp16"], built["fp32"] in (1, 2)) == (7, True)


def test_when_nothing_passes_the_old_engine_stays(model, data, tmp_path, monkeypatch):
    calibrate = precision.calibrate
    monkeypatch.setattr(
        precision, "calibrate", lambda *a: {k: replace(v, high=v.high * 500) for k, v in calibrate(*a).items()}
    )
    (output := tmp_path / "x.rtd").write_bytes(b"old")
    with pytest.raises(VerificationError, match="no candidate passed"):
        build(model, output, Recipe("onnxruntime", "int8"), data)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_the_tensorrt_int8_graph_follows_its_rules(model, data):
    source = open_engine(model).content
    typer = Typer(source.network, gather_evidence(data, source).calibration, portable=False)
    graph = typer.whole(Candidate("tensorrt", "int8")).cleanup()
    for node in (node for node in graph.nodes if node.op == "QuantizeLinear"):
        assert node.inputs[2].values.dtype == np.int8
        assert not node.inputs[2].values.any()
    for layer in graphs.convolutions(graph):
        activation, weights = (graphs.producer(tensor) for tensor in layer.inputs[:2])
        assert (activation.op, activation.inputs[1].values.shape) == ("DequantizeLinear", ())
        assert (weights.op, weights.attrs["axis"], layer.inputs[2].values.dtype) == ("DequantizeLinear", 0, np.float32)


@pytest.mark.parametrize("cut", [True, False])
def test_the_typed_fp16_graph_computes_the_network(trained, cut):
    source = open_engine(trained("lie").model).content
    values = {"frames": probe_frames(*source.card.frames.shape)}
    expected = graphs.literal_outputs(source.network, values["frames"])
    pieces = Typer(source.network, None, False).pieces(Candidate("tensorrt", "fp16", cut))
    assert Counter(type(piece).__name__ for piece in pieces) == ({"Graph": 3, "Stage": 2} if cut else {"Graph": 1})
    for piece in pieces:
        if isinstance(piece, rtdefect.runtime.engine_file.Stage):
            assert values[piece.inputs[0]].dtype == np.float32
            values[piece.outputs[0]] = rtdefect.ops.intrinsic_mean_attention(values[piece.inputs[0]])
        else:
            session = graphs.open_session(graphs.to_blob(piece), 1)
            results = session.run(None, {tensor.name: values[tensor.name] for tensor in piece.inputs})
            values |= zip((tensor.name for tensor in piece.outputs), results, strict=True)
    assert 0 < relative_error(values["embedding"], expected) < 0.03


def test_the_cut_and_the_uncut_graph_race(trained, tmp_path):
    race = build(trained("lie").model, tmp_path / "x.rtd", Recipe("onnxruntime", "fp32")).build["race"]
    assert {entry["candidate"] for entry in race if entry["latency_ms"]} == {
        "onnxruntime fp32",
        "onnxruntime fp32 with native attention",
    }


def test_every_shipped_recipe_reads():
    recipes = [read_recipe(path) for path in (Path(__file__).parents[2] / "engines").glob("*.toml")]
    assert {recipe.precision for recipe in recipes} == {"auto", "fp16", "int8"}


def test_a_recipe_from_notepad_and_one_with_a_typo(tmp_path):
    (path := tmp_path / "r.toml").write_bytes('\ufeffbackend = "tensorrt"\r\ngpu-arch = "sm_86"\r\n'.encode())
    assert read_recipe(path) == Recipe("tensorrt", gpu_arch="sm_86")
    path.write_text('precison = "int8"')
    with pytest.raises(InputError, match=r"r\.toml.*precison"):
        read_recipe(path)
