"""Gates for the batcher, the swap, the C interface and the server, with neu-fast on one thread."""

import ctypes
import gc
import shlex
import subprocess
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import rtdefect
from rtdefect import capi
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.latency import camera_frames
from tests.serve.running import running, tensor


@pytest.fixture
def engine():
    with rtdefect.load("neu-fast", 1) as loaded:
        yield loaded


def memory_mb():
    return psutil.Process().memory_info().rss / 1e6


def best_frames_per_s(engine):
    batches = [camera_frames(engine, size) for size in (1, 8, 32, 64)]
    timings = time_in_turns([partial(engine.predict, batch) for batch in batches], 0.3)
    return max(1e3 * len(batch) / timing.p50_ms for batch, timing in zip(batches, timings, strict=True))


def test_eight_threads_keep_the_engine_busy(engine, race):
    frames, rounds = camera_frames(engine, 64), 4

    def camera(_):
        for _ in range(rounds):
            futures = [engine.submit(frame) for frame in frames]
            assert all(future.result().inspected for future in reversed(futures))

    with ThreadPoolExecutor(8) as pool:
        plain = lambda: [engine.predict(frames) for _ in range(8 * rounds)]  # noqa: E731
        submitted, batched = race(lambda: list(pool.map(camera, range(8))), batches=plain)
    assert batched / submitted >= 0.9


def test_a_lone_frame(engine, race):
    (frame,) = camera_frames(engine, 1)
    submitted, direct = race(lambda: engine.submit(frame).result(), predict=partial(engine.predict, frame))
    assert submitted - direct <= 0.1


def test_the_c_call(engine, race, tmp_path):
    flags = shlex.split(f"-O2 -shared -fPIC {capi.compiler_flags()} {capi.linker_flags()}")
    subprocess.run(["cc", Path(__file__).with_name("timed_calls.c"), *flags, "-o", tmp_path / "c.so"], check=True)
    library, handle, (frame,) = ctypes.CDLL(tmp_path / "c.so"), ctypes.c_void_p(), camera_frames(engine, 1)
    assert library.rtdefect_start(None) == library.rtdefect_open(b"neu-fast", 1, 0, ctypes.byref(handle)) == 0

    def in_c():
        assert library.predict_many(handle, ctypes.c_void_p(frame.ctypes.data), len(frame), 1000) == 0

    def in_python():
        for _ in range(1000):
            engine.predict(frame)

    c_ms, python_ms = race(in_c, python=in_python)
    assert c_ms <= 1.1 * python_ms


def test_a_loopback_request(engine, race):
    frames = camera_frames(engine, 1)
    with running("--engine", "neu-fast") as server, server.client() as client:
        request = lambda: client.infer("neu-fast", tensor(frames)).as_numpy("codes")  # noqa: E731
        over_http, direct = race(request, predict=partial(engine.predict, frames))
    assert over_http - direct <= 1


def run_cameras(engine, frames_per_s, seconds):
    """Eight periodic cameras with 10% jitter, on one timetable: eight sleeping threads could not keep it.

    Returns the latencies of the inspected frames and of the refused ones, in milliseconds.
    """
    rng, (frame,), period_s = np.random.default_rng(0), camera_frames(engine, 1), 8 / frames_per_s
    ticks = np.arange(int(seconds / period_s))[:, None] + rng.random(8)
    due = np.sort((period_s * (ticks + rng.uniform(-0.1, 0.1, ticks.shape))).ravel())
    latencies_ms, is_inspected = np.full(len(due), np.nan), np.full(len(due), False)

    def note(index, sent_s, future):
        latencies_ms[index], is_inspected[index] = 1e3 * (time.perf_counter() - sent_s), future.result().inspected

    started_s = time.perf_counter()
    for index, due_s in enumerate(due):
        if (wait_s := started_s + due_s - time.perf_counter()) > 0:
            time.sleep(wait_s)
        sent_s = time.perf_counter()
        engine.submit(frame).add_done_callback(partial(note, index, sent_s))
    while np.isnan(latencies_ms).any():
        time.sleep(0.01)
    return latencies_ms[is_inspected], latencies_ms[~is_inspected]


def test_the_tail_at_70_percent_load(engine, record_property):
    """Of what `submit` sustains, which is less than plain batches do."""
    frames = camera_frames(engine, 64)
    (timing,) = time_in_turns([lambda: [future.result() for future in list(map(engine.submit, frames))[::-1]]], 0.5)
    rate = 0.7 * 1e3 * len(frames) / timing.p50_ms
    gc.freeze()  # as the guide advises: a full collection stops every thread
    inspected, refused = run_cameras(engine, rate, 3)
    p50, p99 = np.percentile(inspected, (50, 99))
    record_property("latency", f"{rate:.0f} frames/s: p50 {p50:.3f} ms, p99 {p99:.3f} ms, {len(refused)} refused")
    assert (p99 <= 3 * p50, len(refused)) == (True, 0)


def test_300_percent_load(engine, record_property):
    rate = 3 * best_frames_per_s(engine)
    run_cameras(engine, rate, 1)
    before_mb = memory_mb()
    for _ in range(3):
        inspected, refused = run_cameras(engine, rate, 1)
    growth_mb, refusal_ms = memory_mb() - before_mb, np.median(refused)
    served = f"{len(inspected)} inspected and {len(refused)} refused in {refusal_ms:.4f} ms"
    record_property("overload", f"{served}; {growth_mb:+.1f} MB")
    assert (growth_mb < 10, refusal_ms < 0.05) == (True, True)


def test_a_million_frames_and_a_hundred_swaps(engine, tmp_path, record_property):
    frames, expected, paths = list(camera_frames(engine, 16)), {}, [tmp_path / "a.rtd", tmp_path / "b.rtd"]
    for index, path in enumerate(paths):
        with rtdefect.load("neu-fast", 1) as variant:
            variant.enroll({"crazing": frames[index::2]}, replace=True)
            variant.save(path)
        engine.swap(path)
        expected[engine.opened.id] = engine.predict(frames).novelty.tolist()
    tally, turn = Counter(), threading.Semaphore(0)

    def swap_when_told():
        for index in range(110):
            turn.acquire()
            engine.swap(paths[index % 2])

    (swapper := threading.Thread(target=swap_when_told, daemon=True)).start()
    waiting = deque()
    for index in range(1_100_000):  # the first tenth warms the allocator
        if index % 10_000 == 0:
            turn.release()
        if index == 100_000:
            before_mb = memory_mb()
        waiting.append((index % 16, engine.submit(frames[index % 16])))
        while len(waiting) > (128 if index < 1_099_999 else 0):
            row, future = waiting.popleft()
            verdict = future.result()
            tally[verdict.inspected and abs(verdict.novelty / expected[verdict.engine][row] - 1) < 1e-3] += 1
    swapper.join()
    record_property("soak", f"{tally[True]} right, {tally[False]} wrong, {memory_mb() - before_mb:+.1f} MB")
    assert (tally, memory_mb() - before_mb < 5) == ({True: 1_100_000}, True)
