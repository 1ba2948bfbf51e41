"""The PLC link, read by mbpoll, which shares no code with it."""

import asyncio
import itertools
import re
import shutil
import subprocess
import threading

import numpy as np
import pytest

from rtdefect.data.generated_strip import Mark, coil_frames
from rtdefect.data.pictures import find_files, read_picture
from rtdefect.serve import station
from rtdefect.serve.registers import FAULT_BITS, registers
from tests.serve.running import eventually, raw_request, running, tensor

needs_mbpoll = pytest.mark.skipif(not shutil.which("mbpoll"), reason="needs mbpoll")


def mbpoll(server, *arguments, write=()):
    command = ["mbpoll", "-0", "-1", "-p", server.modbus_port, *arguments, "127.0.0.1", *write]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def read(server, address, kind="3", count=1, unit=1):
    polled = mbpoll(server, "-a", unit, "-t", kind, "-B", "-r", address, "-c", count)
    assert polled.returncode == 0, polled.stderr
    return [int(value) for value in re.findall(r"^\[\d+\]:\s+(-?\d+)", polled.stdout, re.MULTILINE)]


@needs_mbpoll
def test_verdicts_and_counts(server, client, engine, data):
    frames = np.stack([np.full((64, 64), 255, np.uint8), *map(read_picture, find_files(data))])
    client.infer("line", tensor(frames[:3]), parameters={"deadline_ms": 0})
    client.infer("line", tensor(frames))
    result = engine.predict(frames)
    assert read(server, 3, count=2) == read(server, 3, "4", 2) == read(server, 3, count=2, unit=255)
    assert read(server, 3, count=2) == [result.codes[-1], pytest.approx(10_000 * result.scores[-1], abs=1)]
    assert read(server, 6, "3:int", 3) == [len(frames) + 3, result.unknown.sum(), 3]
    assert read(server, 102, "3:int", 4) == np.bincount(result.codes[~result.unknown])[1:].tolist()
    beats = read(server, 1)
    eventually(lambda: read(server, 1) != beats)


@needs_mbpoll
def test_the_line_reaches_the_registers(server):
    (frame,) = coil_frames([Mark("patch", 200, 300)], 1)
    frame[600:] = 0
    server.ask("/v2/models/strip/line/rows", *raw_request(np.stack([frame, frame * 0])))
    eventually(lambda: read(server, 2, unit=2)[0] >> FAULT_BITS.index("dark camera") & 1)
    assert read(server, 2, unit=2)[0] >> FAULT_BITS.index("not inspected") & 1  # while the span still grows
    server.ask("/v2/models/strip/line/finish", "")
    assert read(server, 14, "3:int", 5, unit=2) == pytest.approx([1, 1400, 0, 100, 150], rel=0.2)


@needs_mbpoll
def test_nothing_can_be_written_and_strangers_are_refused(server):
    assert mbpoll(server, "-t", 4, "-r", 0, write=[9]).returncode != 0
    assert mbpoll(server, "-t", 0, "-r", 0, write=[0]).returncode != 0
    assert read(server, 0) == [1]
    with running("--engine", "neu-fast", "--modbus-port", 0, "--modbus-allow", "127.0.0.2") as guarded:
        assert mbpoll(guarded, "-t", 3, "-r", 0).returncode != 0
        assert "refused a Modbus client at 127.0.0.1" in guarded.process.stderr.readline()


@needs_mbpoll
def test_a_frame_of_the_wrong_type_is_not_inspected(server):
    (before,) = read(server, 10, "3:int")
    assert server.ask("/v2/models/line/infer", *raw_request(np.zeros((1, 64, 64), np.float32)))[0] == 400
    assert (read(server, 3), read(server, 10, "3:int")) == ([0], [before + 1])


def test_a_long_request_is_no_stall(engine, monkeypatch):
    monkeypatch.setattr(station, "_FRAMES_PER_WAIT", 1)
    first_is_out, decide = threading.Event(), engine.pipeline.decide
    calls = itertools.count()
    engine.pipeline.decide = lambda *arguments: (not next(calls) or first_is_out.wait(60), decide(*arguments))[1]

    async def scenario():
        served = station.Station("line", engine, None)
        served._beaten_s -= 10
        task = asyncio.create_task(served.infer(np.zeros((3, 64, 64), np.uint8), None))
        await asyncio.to_thread(eventually, lambda: served.is_ready)
        assert not task.done()
        first_is_out.set()
        await task

    asyncio.run(scenario())


def test_the_heartbeat_stops_with_inference(engine, monkeypatch):
    monkeypatch.setattr(station, "BEAT_S", 0.01)
    monkeypatch.setattr(station, "STALLED_S", 0.1)
    running_freely, entered, decide = threading.Event(), threading.Event(), engine.pipeline.decide
    running_freely.set()

    def decide_unless_stuck(*arguments):
        if not running_freely.is_set():
            entered.set()
            running_freely.wait(60)
        return decide(*arguments)

    engine.pipeline.decide = decide_unless_stuck

    async def scenario():
        served = station.Station("line", engine, None)
        task = asyncio.create_task(served.keep_beating())
        await asyncio.to_thread(eventually, lambda: served.beats > 2)
        running_freely.clear()
        await asyncio.to_thread(entered.wait, 60)
        beats = served.beats
        await asyncio.sleep(0.2)
        assert (registers(served)[1], registers(served)[2], served.is_ready) == (beats, 1, False)
        running_freely.set()
        await asyncio.to_thread(eventually, lambda: served.beats > beats)
        assert registers(served)[7] == 0  # probes are not counted
        task.cancel()

    asyncio.run(scenario())
