"""Gates for whole-strip inspection. Weights change no timing, so the engine is trained on generated frames."""

import time

import numpy as np
import psutil
import pytest

import rtdefect
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.data.generated_strip import Mark, coil_frames, write_frames
from rtdefect.data.pictures import encode_picture
from rtdefect.export.run import export
from rtdefect.line import Line
from rtdefect.line.archive import inspect_archive
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.peers import stock_peers
from rtdefect.timing.stock import SIZE_PX
from rtdefect.training.options import SokdOptions
from rtdefect.training.run import train
from tests.line.cluster import cluster

REFERENCE_PX_PER_M = 2 * 1.5 / 0.0005**2  # both faces of a 1.5 m strip, at 0.5 mm


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    train(write_frames(folder / "frames"), folder / "r.safetensors", SokdOptions(window=96, epochs=12))
    export(folder / "r.safetensors", folder / "m.onnx")
    build(folder / "m.onnx", folder / "x.rtd", Recipe(threads=1))
    return folder / "x.rtd"


@pytest.fixture(scope="module")
def frames():
    return list(coil_frames([Mark("patch", 700 + 1000 * index, 900) for index in range(4)], 4, (1000, 3000), 50))


def coil(line, frames, repeats):
    for frame in frames * repeats:
        line.push(frame)
    line.finish()


@pytest.mark.parametrize("threads", [1, 2])
def test_pixels_a_second_against_a_tile_loop(path, frames, threads, benchmark, record_property):
    """The peer's tiles do not even overlap."""
    tiles = np.stack([frames[0][:SIZE_PX, left : left + SIZE_PX] for left in range(0, 8 * SIZE_PX, SIZE_PX)])
    with rtdefect.load(path, threads) as engine, Line(engine) as line:
        benchmark(coil, line, frames, 8)
        peers = stock_peers(engine, tiles)
        ours, *theirs = time_in_turns([lambda: coil(line, frames, 8), *peers.values()], 1)
    rate, peer_rate = 32 * frames[0].size / ours.p50_ms * 1e3, tiles.size / min(t.p50_ms for t in theirs) * 1e3
    speed = f"{rate / 1e6:.0f} Mpx/s or {rate / REFERENCE_PX_PER_M:.0f} m/s"
    record_property("rate", f"{speed}; the fastest peer {peer_rate / 1e6:.0f} Mpx/s; {rate / peer_rate:.1f}x")
    assert rate >= 10 * peer_rate


def test_ten_times_the_length(path, frames, record_property):
    costs = []
    with rtdefect.load(path, 1) as engine, Line(engine) as line:
        for repeats in (5, 50, 500):
            started_s = time.perf_counter()
            coil(line, frames, repeats)
            costs.append((time.perf_counter() - started_s, psutil.Process().memory_info().rss / 1e6))
    ratio, growth_mb = costs[2][0] / costs[1][0], costs[2][1] - costs[1][1]
    record_property("scaling", f"{ratio:.1f}x the time, {growth_mb:+.1f} MB")
    assert (ratio < 11, growth_mb < 2) == (True, True)


def test_two_dask_workers(path, frames, tmp_path, record_property):
    (picture := tmp_path / "frame.png").write_bytes(encode_picture(frames[0], ".png"))
    for number in range(16):
        (folder := tmp_path / "archive" / str(number)).mkdir(parents=True)
        for index in range(50):
            (folder / f"{index}.png").symlink_to(picture)
    seconds = []
    for workers in (1, 2):
        with cluster(tmp_path, workers) as (address, _):
            started_s = time.perf_counter()
            inspect_archive(path, [tmp_path / "archive"], tmp_path / f"out{workers}", scheduler=address)
            seconds.append(time.perf_counter() - started_s)
    record_property("cluster", f"{seconds[0]:.1f} s, then {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f}x")
    assert seconds[0] / seconds[1] >= 1.7
