"""What every backend must do, in every precision that it has, for every family."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import rtdefect
from rtdefect.backends import openvino, why_unavailable
from rtdefect.backends.tensorrt.compiler import find_target
from rtdefect.builder.candidates import Candidate
from rtdefect.builder.evidence import gather_evidence
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.trial import Trials
from rtdefect.data.pictures import find_files, read_picture
from rtdefect.models.checkpoint import load_checkpoint
from rtdefect.runtime.selftest import TOLERANCES, relative_error
from rtdefect.runtime.startup import Placement
from rtdefect.runtime.storage import open_engine, save_engine

PROGRAMS = [(b, p) for b in ("onnxruntime", "openvino") for p in ("fp32", "int8")]
PROGRAMS += [pytest.param(("tensorrt", p), marks=pytest.mark.gpu) for p in ("fp32", "fp16", "int8")]


@pytest.fixture(scope="module")
def built(trained, data, tmp_path_factory):
    @functools.cache
    def get(family, backend, precision):
        source = open_engine(trained(family).model).content
        trials = Trials(source, gather_evidence(data, source), Recipe(max_drop=0.15), Placement(1))
        target = find_target() if backend == "tensorrt" else None
        outcome = trials.run(Candidate(backend, precision, cut=family == "lie"), target)
        assert outcome.program, outcome.finding
        save_engine(replace(source, programs=(outcome.program,)), path := tmp_path_factory.mktemp("built") / "x.rtd")
        return path

    return get


@pytest.fixture(params=PROGRAMS, ids="-".join)
def loaded(request, built, family):
    if reason := why_unavailable(request.param[0]):
        pytest.skip(reason)
    with rtdefect.load(built(family, *request.param), threads=1) as engine:
        yield engine


@pytest.fixture(scope="module")
def frames(data):
    return np.stack([read_picture(path) for path in find_files(data)[::2]])


def test_it_answers_as_the_checkpoint_does(loaded, trained, family, frames):
    with torch.no_grad():
        points = load_checkpoint(trained(family).checkpoint).network.points(
            torch.from_numpy(loaded.frame_spec.prepare_all(frames))
        )
    expected, precision = loaded.classes.decide_points(points.numpy()), loaded.program.precision
    assert relative_error(loaded.embed(frames), points.numpy()) < (
        0.5 if precision == "int8" else TOLERANCES[precision]
    )
    assert np.mean(loaded.predict(frames).codes == expected["code"]) >= (1 if precision == "fp32" else 0.95)
    assert precision in loaded.program.convolutions


def test_a_verdict_depends_on_neither_batch_nor_thread(loaded, frames):
    alone = [loaded.predict(frame) for frame in frames]
    largest, rng = loaded.pipeline.batch_sizes[-1], np.random.default_rng(0)
    batches = [rng.permutation(len(frames))[:size] for size in (0, 1, 2, largest, largest + 1, 2 * largest + 3) * 4]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda rows: loaded.predict(frames[rows]), batches))
    for rows, result in zip(batches, results, strict=True):
        assert result.labels == [alone[row].labels[0] for row in rows]
        tolerance = 1e-3 if loaded.program.precision == "fp32" else 0.05
        np.testing.assert_allclose(result.novelty, [alone[row].novelty[0] for row in rows], rtol=tolerance)


def test_black_and_white_frames_get_finite_answers(loaded):
    result = loaded.predict([np.full((64, 64), level, np.uint8) for level in (0, 255)])
    assert np.isfinite([result.scores, result.novelty]).all()
    assert (result.unknown.all(), "ok" in result.labels) == (True, False)


def test_openvino_is_held_to_fp32(model, monkeypatch):
    core = openvino._core()
    spy = Mock(wraps=core)
    monkeypatch.setattr(openvino, "_core", lambda: spy)
    compiled = openvino.compile_graph(open_engine(model).content.network, 1, 1)
    assert spy.compile_model.call_args.args[2]["INFERENCE_PRECISION_HINT"] == "f32"  # on any processor
    assert compiled.get_property("INFERENCE_PRECISION_HINT").to_string() == "f32"


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("margin", [0.99, 1.01])
def test_real_pictures_near_a_threshold_fall_on_the_checkpoints_side(
    built, trained, family, backend, margin, real_data
):
    paths = find_files(real_data / "neu-cls")[::60]
    with rtdefect.load(built(family, backend, "fp32"), threads=1) as engine, torch.no_grad():
        frames = torch.from_numpy(engine.frame_spec.prepare_all(paths))
        points = load_checkpoint(trained(family).checkpoint).network.points(frames).numpy()
        for path, point in zip(paths, points, strict=True):
            threshold = margin * float(np.linalg.norm(engine.classes.means - point, axis=1).min())
            table = replace(
                engine.classes, rows=tuple(replace(row, threshold=threshold) for row in engine.classes.rows)
            )
            (ours,), (theirs,) = engine.pipeline.decide([path], table), table.decide_points(point[None])
            assert (ours["code"], ours["unknown"]) == (theirs["code"], margin < 1)
