"""The batcher and the swap."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtdefect
from rtdefect.data.pictures import find_files, read_picture


@pytest.fixture(scope="module")
def frames(data):
    return [read_picture(path) for path in find_files(data)]


@pytest.fixture
def held(engine, frames):
    """The engine, stuck in its first frame until `held.set()`. Lists the sizes of the batches that it ran."""
    gate, entered, decide = threading.Event(), threading.Event(), engine.pipeline.decide
    gate.sizes = []

    def slow(batch, classes):
        entered.set()
        gate.wait(60)
        gate.sizes.append(len(batch))
        return decide(batch, classes)

    engine.pipeline.decide = slow
    engine.submit(frames[0])
    assert entered.wait(60)
    yield gate
    gate.set()


def test_waiting_frames_are_merged_and_a_bad_one_harms_no_other(engine, frames, held):
    futures = [engine.submit(frame) for frame in (*frames[:50], np.zeros((8, 8)), "gone.png", None, *frames[50:])]
    assert not futures[0].cancel()
    held.set()
    verdicts = [future.result(60) for future in futures]
    assert max(held.sizes) > 1
    assert [v.label for v in verdicts if v.inspected] == engine.predict(frames).labels
    assert [(v.code, v.label) for v in verdicts[50:53]] == [(0, "not inspected")] * 3
    assert ("float64" in verdicts[50].reason, "gone.png" in verdicts[51].reason) == (True, True)


def test_the_caller_may_reuse_its_buffer(engine, frames, held):
    future = engine.submit(buffer := frames[-1].copy())
    buffer[:] = 0
    held.set()
    assert future.result(60).novelty == pytest.approx(engine.predict(frames[-1]).novelty[0], rel=1e-3)


def test_a_full_queue_refuses_at_once_and_a_late_frame_is_not_inspected(engine, frames, held):
    late = engine.submit(frames[0], deadline_ms=0)
    futures = [engine.submit(frames[0], deadline_ms=60_000) for _ in range(1100)]
    assert [future.result().reason for future in futures if future.done()] == ["the queue is full"] * 77
    held.set()
    assert late.result(60).reason == "the deadline passed"
    assert sum(future.result(60).inspected for future in futures) == 1023


def test_closing_answers_everything(engine, frames):
    futures = [engine.submit(frame) for frame in frames]
    engine.close()
    assert all(future.result(0).inspected for future in futures)
    assert engine.submit(frames[0]).result(0).reason == "the engine is closed"


def test_swaps_lose_nothing_and_each_verdict_names_its_engine(engine, engine_path, trained, frames):
    sources, expected = (trained("odnet").model, engine_path), {}
    for source in sources:
        with rtdefect.load(source) as each:
            expected[each.opened.id] = each.predict(frames).novelty
    stop = threading.Event()

    def camera(_):
        seen = []
        while not stop.is_set():
            seen += [(row, future.result(60)) for row, future in enumerate([engine.submit(f) for f in frames[:40]])]
        return seen

    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(camera, range(4))
        try:
            for source in sources * 4:
                engine.swap(source)
        finally:
            stop.set()
        answers = [answer for each in answers for answer in each]
    assert {verdict.engine for _, verdict in answers} == expected.keys()
    ours, theirs = zip(*((v.novelty, expected[v.engine][row]) for row, v in answers), strict=True)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_a_bad_swap_leaves_the_old_engine_running(engine, engine_path, frames, tmp_path):
    before = engine.predict(frames[0]).rows()
    (cut := tmp_path / "cut.rtd").write_bytes(engine_path.read_bytes()[:-500])
    for source, message in ((cut, "truncated"), (tmp_path / "gone.rtd", "cannot read"), ("neu-fast", "force")):
        with pytest.raises(rtdefect.RtdefectError, match=message):
            engine.swap(source)
        assert engine.predict(frames[0]).rows() == before
    engine.swap("neu-fast", force=True)
    assert "crazing" in engine.classes.names


def test_two_writers_cannot_drop_each_others_work(engine_path, frames, tmp_path):
    path = shutil.copy(engine_path, tmp_path / "line.rtd")
    with rtdefect.load(path) as first, rtdefect.load(path) as second:
        for engine, name in ((first, "pits"), (second, "patch")):
            engine.enroll({name: frames[:2]})
        first.save(path)
        first.save(path)
        with pytest.raises(rtdefect.InputError, match="changed by another writer"):
            second.save(path)
