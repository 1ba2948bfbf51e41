"""Latency gates, frame to verdict, as ratios to peers timed in the same run."""

import subprocess
import sys
import time
from functools import partial

import cv2
import pytest

import rtdefect
from rtdefect.timing.bare import bare_backend
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.latency import camera_frames
from rtdefect.timing.peers import stock_peers

SPEEDUPS = {"neu-fast": 12, "neu-paper": 1.5}


@pytest.mark.parametrize("threads", [1, 2])
def test_speedup_over_the_fastest_peer(source, threads, race):
    with rtdefect.load(source, threads) as engine:
        frames = camera_frames(engine, 1)
        ours, *peers = race(partial(engine.predict, frames[0]), **stock_peers(engine, frames))
    assert min(peers) / ours >= SPEEDUPS.get(source, 1 if engine.card.training["preset"] == "paper" else 4)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_is_no_slower_per_frame(source, threads, race):
    with rtdefect.load(source, threads) as engine:
        frames = camera_frames(engine, 32)
        batched, singly = race(partial(engine.predict, frames), singly=lambda: [engine.predict(f) for f in frames])
    assert batched <= 1.02 * singly


def test_predict_adds_little_to_the_resize_and_the_backend(source, race):
    with rtdefect.load(source, 1) as engine:
        frames = camera_frames(engine, 1)
        ours, bare = race(partial(engine.predict, frames[0]), bare=bare_backend(engine, frames))
    assert ours - bare <= max(0.030, 0.02 * bare)


def test_p99_is_within_the_budget(source, request, benchmark):
    if (budget_ms := request.config.getoption("--p99-ms")) is None:
        pytest.skip("no --p99-ms was given")
    with rtdefect.load(source) as engine:
        call = partial(engine.predict, camera_frames(engine, 1)[0])
        benchmark(call)
        assert time_in_turns([call], 5)[0].p99_ms <= budget_ms


@pytest.mark.parametrize("starter", SPEEDUPS)
def test_the_command_classifies_one_picture_in_a_second_and_150_mb(starter, tmp_path, record_property):
    with rtdefect.load(starter) as engine:
        cv2.imwrite(str(picture := tmp_path / "frame.bmp"), camera_frames(engine, 1)[0])
    # The child reads its own peak: rusage would count this process's memory, inherited at the fork.
    script = (
        "import atexit; from rtdefect.cli import main; "
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    started_s = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", script, "predict", "--engine", starter, picture], text=True)
    seconds, megabytes = time.perf_counter() - started_s, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    record_property("cost", f"{seconds:.2f} s, {megabytes:.0f} MB")
    assert (seconds < 1, megabytes < 150) == (True, True)
