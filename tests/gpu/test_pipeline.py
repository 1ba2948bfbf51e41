"""The device pipeline and the TensorRT backend around it, on the simulated GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import rtdefect
from rtdefect.backends.tensorrt import plans
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.data.generated import write_dataset
from rtdefect.data.pictures import find_files, read_picture
from rtdefect.ops import cuda
from rtdefect.runtime import device_input
from rtdefect.runtime.storage import open_engine, save_engine
from tests.gpu.simulator import SimulatedArray


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    """A simulated block costs 256 threads."""
    monkeypatch.setattr("rtdefect.backends.tensorrt.compiler.BATCH_SIZES", (1, 4))


@pytest.fixture
def plan(simulated_tensorrt, model, tmp_path):
    build(model, tmp_path / "gpu.rtd", Recipe("tensorrt", "fp32"))
    return tmp_path / "gpu.rtd"


@pytest.fixture
def on_gpu(plan):
    with rtdefect.load(plan) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def frames(data):
    return np.stack([read_picture(path) for path in find_files(data)[::11]])


def assert_same(result, expected):
    assert result.labels == expected.labels
    np.testing.assert_allclose(result.novelty, expected.novelty, rtol=1e-3)


@pytest.mark.parametrize("count", [0, 1, 2, 4, 5, 15])
def test_any_batch_gives_the_cpus_answers(on_gpu, engine, frames, count):
    assert_same(on_gpu.predict(frames[:count]), engine.predict(frames[:count]))
    np.testing.assert_allclose(on_gpu.embed(frames[:count]), engine.embed(frames[:count]), atol=1e-4)


def test_the_simulator_exposes_a_missing_wait(on_gpu, engine, frames, monkeypatch):
    monkeypatch.setattr(device_input, "follow", lambda *arguments: None)
    assert on_gpu.predict(frames).labels != engine.predict(frames).labels


def test_stages_and_attention_kernels_share_one_graph(
    simulated_tensorrt, simulator, trained, frames, tmp_path, monkeypatch
):
    monkeypatch.setattr("rtdefect.builder.run._race", lambda passed, *rest: passed)  # the cut graph comes first
    build(trained("lie").model, tmp_path / "x.rtd", Recipe("tensorrt", "fp32"))
    with rtdefect.load(tmp_path / "x.rtd") as on_gpu, rtdefect.load(trained("lie").model) as on_cpu:
        launches = simulator.calls["cudaGraphLaunch"]
        assert_same(on_gpu.predict(frames[:3]), on_cpu.predict(frames[:3]))
        assert (len(on_gpu.program.stages), simulator.calls["cudaGraphLaunch"]) == (5, launches + 1)


def test_a_frame_costs_one_upload_one_launch_and_one_wait(on_gpu, simulator, frames):
    simulator.trace.clear()
    on_gpu.predict(frames[0])
    calls = [(name, arguments) for name, arguments in simulator.trace if "Device" not in name]
    assert [name for name, _ in calls] == ["cudaMemcpyAsync", "cudaGraphLaunch", "cudaStreamSynchronize"]
    assert calls[0][1][2] == frames[0].size  # a byte a pixel


def test_an_upload_is_queued_before_the_last_batch_is_waited_for(on_gpu, simulator, frames):
    simulator.trace.clear()
    on_gpu.predict(frames[:8])
    (first, compute), (second, upload), (third, _) = [
        (name, arguments[-1])
        for name, arguments in simulator.trace
        if name[4:] in ("GraphLaunch", "MemcpyAsync", "StreamSynchronize")
    ][1:4]
    assert (first, second, third) == ("cudaGraphLaunch", "cudaMemcpyAsync", "cudaStreamSynchronize")
    assert upload != compute


def test_enrolling_captures_nothing_again(on_gpu, simulator, tmp_path):
    cracks = find_files(write_dataset(tmp_path / "new", 3, 64, names=("crack",)))
    captures = simulator.calls["cudaStreamBeginCapture"]
    on_gpu.enroll({"crack": cracks[:1]})
    assert on_gpu.predict(cracks[0]).rows()[0] | {"score": 1} == pytest.approx(
        {"label": "crack", "code": 5, "score": 1, "unknown": False, "novelty": 0}
    )
    assert simulator.calls["cudaStreamBeginCapture"] == captures


def test_device_frames_enter_on_their_stream_without_a_host_copy(on_gpu, engine, simulator, frames):
    doubled = frames[:6].repeat(2, axis=1).repeat(2, axis=2)
    memory = np.zeros((6, 128, 200), np.uint8)
    simulator.enqueue(77, lambda: np.copyto(memory[:, ::-1, :128], doubled))  # not there until stream 77 runs
    simulator.trace.clear()
    views = [SimulatedArray.of(memory[rows, ::-1, :128], stream=77) for rows in (0, slice(1, 6))]
    assert_same(on_gpu.predict(views), engine.predict(frames[:6]))
    assert "cudaMemcpyAsync" not in [name for name, _ in simulator.trace]


def test_device_frames_that_cannot_be_used(on_gpu, engine, frames):
    with pytest.raises(rtdefect.InputError, match="pass grey uint8"):
        on_gpu.predict(SimulatedArray.of(frames.astype(np.float32)))
    with pytest.raises(rtdefect.InputError, match="far larger"):
        on_gpu.predict(SimulatedArray.of(np.zeros((64, 999), np.uint8)))
    with pytest.raises(rtdefect.InputError, match="is on a GPU"):
        engine.predict(SimulatedArray.of(frames))


def test_threads_take_turns(on_gpu, engine, frames):
    with ThreadPoolExecutor(8) as pool:
        labels = [result.labels[0] for result in pool.map(on_gpu.predict, frames)]
    assert labels == engine.predict(frames).labels


def test_a_bad_frame_in_mid_call_leaves_the_engine_sound(on_gpu, engine, frames):
    with pytest.raises(rtdefect.InputError, match="frame 9 is a NoneType"):
        on_gpu.predict([*frames[:9], None])
    assert_same(on_gpu.predict(frames[::-1]), engine.predict(frames[::-1]))


def test_the_chosen_gpu_holds_everything_and_the_callers_stays_current(plan, simulator, frames):
    with rtdefect.load(plan, device=1) as engine:
        engine.predict(frames[0])
        assert ({device for _, device in simulator.allocations.values()}, simulator.device) == ({1}, 0)
    assert (simulator.allocations, simulator.handles) == ({}, set())


@pytest.mark.parametrize(
    ("call", "status", "after", "message"),
    [
        ("cudaGetDeviceCount", "cudaErrorInsufficientDriver", 0, "no NVIDIA GPU with a working driver"),
        ("cudaMalloc", "cudaErrorMemoryAllocation", 3, "out of memory"),
        (
            "cudaStreamEndCapture",
            "cudaErrorStreamCaptureInvalidated",
            1,
            "could not be captured.*RTDEFECT_CUDA_GRAPHS=0",
        ),
    ],
)
def test_a_fault_at_load_is_named_and_leaks_nothing(plan, simulator, call, status, after, message):
    simulator.fail(call, status, after)
    with pytest.raises(rtdefect.RtdefectError, match=message):
        rtdefect.load(plan)
    assert (simulator.allocations, simulator.handles) == ({}, set())


def test_a_wrong_device_number(plan):
    with pytest.raises(rtdefect.UnavailableError, match="no GPU 2; this machine has 2"):
        rtdefect.load(plan, device=2)


def test_it_runs_without_graphs_when_told(plan, engine, simulator, frames, monkeypatch):
    monkeypatch.setenv("RTDEFECT_CUDA_GRAPHS", "0")
    simulator.fail("cudaStreamBeginCapture", "cudaErrorStreamCaptureUnsupported")
    with rtdefect.load(plan) as on_gpu:
        assert_same(on_gpu.predict(frames[:5]), engine.predict(frames[:5]))


@pytest.mark.parametrize("call", ["cudaMemcpyAsync", "cudaGraphLaunch", "cudaStreamSynchronize"])
def test_an_error_in_mid_run_is_never_the_last_verdict_again(on_gpu, simulator, frames, call):
    on_gpu.predict(frames[0])
    simulator.fail(call, "cudaErrorIllegalAddress")
    with pytest.raises(rtdefect.InferenceError, match=f"{call} failed with cudaErrorIllegalAddress"):
        on_gpu.predict(frames[-1])


def test_an_engine_for_another_gpu_is_rebuilt_once(plan, engine, simulator, frames, caplog, monkeypatch):
    simulator.capability = (8, 9)
    with rtdefect.load(plan) as on_gpu:
        assert_same(on_gpu.predict(frames[:2]), engine.predict(frames[:2]))
    assert "sm_86, but this machine has" in caplog.text
    assert "sm_89; rebuilding it" in caplog.text

    monkeypatch.setattr(plans, "compile_plan", None)
    rtdefect.load(plan).close()
    assert "rebuilt for it earlier" in caplog.text


def test_a_plan_that_will_not_load_is_rebuilt(plan, simulated_tensorrt, caplog):
    simulated_tensorrt.clear()
    rtdefect.load(plan).close()
    assert "cannot load the plan" in caplog.text


def test_a_damaged_cache_is_not_trusted(plan, simulator, caplog):
    simulator.capability = (8, 9)
    rtdefect.load(plan).close()
    (cached,) = plans.cache_folder().iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    rtdefect.load(plan).close()
    assert caplog.text.count("rebuilding it") == 2


def test_a_plan_from_another_release_is_rebuilt_and_self_tested(plan, tmp_path, caplog):
    content = open_engine(plan).content
    (program,) = content.programs
    wrong = replace(program.self_test, expected=-program.self_test.expected)
    save_engine(replace(content, programs=(replace(program, target="tensorrt 10.3.0 sm_86", self_test=wrong),)), plan)
    with pytest.raises(rtdefect.VerificationError, match="fails its self-test"):
        rtdefect.load(plan)
    assert "the engine is for tensorrt 10.3.0" in caplog.text


def test_auto_races_tensorrt_where_there_is_a_gpu_and_bench_times_its_plan(plan, model, tmp_path, cli):
    assert cuda.why_no_gpu() is None
    race = build(model, tmp_path / "auto.rtd", Recipe(precision="fp32")).build["race"]
    assert [entry["latency_ms"] > 0 for entry in race if entry["candidate"] == "tensorrt fp32"] == [True]
    (row,) = cli("bench", "--engine", plan, "--batch", 2, "--seconds", 0.01, "--peers", "--json").json()["results"]
    assert "stock Unit-1, tensorrt fp16" in [peer["name"] for peer in row["peers"]]
    assert row["bare_backend"]["p50_ms"] > 0
