"""Small models of each family, trained once on generated pictures, and the ways to reach a GPU."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from rtdefect.data.generated import write_dataset
from rtdefect.data.generated_strip import write_frames
from rtdefect.files import exclusive
from rtdefect.ops import cuda

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

SIZE_PX = 64


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := cuda.why_no_gpu() or cuda.why_no_kernels()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(autouse=True)
def _private_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("rtdefect.backends.tensorrt.plans.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RTDEFECT_DATA"):
        pytest.skip("needs real pictures: set RTDEFECT_DATA")
    return Path(os.environ["RTDEFECT_DATA"]).resolve()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), 40, SIZE_PX, names=("ok", "patch", "pits", "scratch"))


@pytest.fixture(scope="session")
def outlined_frames(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("frames"))


@pytest.fixture(scope="session")
def trained(data, outlined_frames, tmp_path_factory):
    """`trained(family)` gives the paths of a checkpoint and of its exported model."""
    from rtdefect.export.run import export
    from rtdefect.training.options import LieOptions, OdnetOptions, SokdOptions
    from rtdefect.training.run import train

    options = {
        "sokd": SokdOptions(teacher="none", epochs=30),
        "window": SokdOptions(window=96, epochs=16, false_alarm_rate=0.001),
        "odnet": OdnetOptions(
            preset="paper", backbone="test_resnet", pretrained=False, size_px=48, epochs=20, shots=4, queries=4
        ),
        "lie": LieOptions(preset="paper", width=0.25, size_px=SIZE_PX, epochs=25, shots=4, queries=4, attention_from=4),
    }

    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root  # the workers share what they train

    def get(family):
        (folder := root / f"trained-{family}").mkdir(exist_ok=True)
        paths = SimpleNamespace(checkpoint=folder / "run.safetensors", model=folder / "model.onnx")
        with exclusive(folder):
            if not paths.model.exists():
                train(outlined_frames if family == "window" else data, paths.checkpoint, options[family])
                export(paths.checkpoint, paths.model)
        return paths

    return get


@pytest.fixture(params=["sokd", "odnet", "lie"])
def family(request):
    return request.param


@pytest.fixture(scope="session")
def model(trained):
    return trained("sokd").model


@pytest.fixture(scope="session")
def engine_path(model, tmp_path_factory):
    from rtdefect.builder.recipe import Recipe
    from rtdefect.builder.run import build

    path = tmp_path_factory.mktemp("engine") / "line.rtd"
    build(model, path, Recipe("onnxruntime", "fp32"))
    return path


@pytest.fixture
def engine(engine_path):
    import rtdefect

    with rtdefect.load(engine_path, threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def window_path(trained, tmp_path_factory):
    from rtdefect.builder.recipe import Recipe
    from rtdefect.builder.run import build

    path = tmp_path_factory.mktemp("engine") / "strip.rtd"
    build(trained("window").model, path, Recipe("onnxruntime", "fp32"))
    return path


@pytest.fixture
def window_engine(window_path):
    import rtdefect

    with rtdefect.load(window_path, threads=1) as loaded:
        yield loaded


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, where a traceback would fail the test."""
    from rtdefect.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(autouse=True)
def _plain_logging():
    """The command line takes the log for itself; give it back to `caplog`."""
    import logging

    logger = logging.getLogger("rtdefect")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def host_binding(tmp_path_factory):
    from tests.gpu import host_build

    return host_build.build_binding(tmp_path_factory.mktemp("binding"))


@pytest.fixture(scope="session")
def host_kernels(request, tmp_path_factory):
    """The CUDA kernels built for the host. The sanitizer tests name a build of their own."""
    from tests.gpu import host_build

    path = os.environ.get("RTDEFECT_HOST_KERNELS")
    path = path or host_build.build_module(tmp_path_factory.mktemp("kernels"), request.getfixturevalue("host_binding"))
    return host_build.import_module(path)


@pytest.fixture
def simulator(host_kernels, monkeypatch):
    """A simulated GPU in place of the real one."""
    from tests.gpu.simulator import Simulator

    simulated = Simulator()
    kernels = simulated.deferred(host_kernels)
    monkeypatch.setattr(cuda, "runtime", lambda: simulated)
    monkeypatch.setattr(cuda, "driver", simulated.driver)
    monkeypatch.setattr(cuda, "kernels", lambda: kernels)
    monkeypatch.setattr(cuda, "why_no_kernels", lambda: None)
    return simulated


@pytest.fixture
def simulated_tensorrt(simulator, monkeypatch):
    """Real plans are built, and their typed graphs run on the simulator. Returns the graph of each plan."""
    rtx = pytest.importorskip("tensorrt_rtx")
    import rtdefect.builder.run  # noqa: F401  (so that it binds the real compiler before the patches)
    from rtdefect.backends.tensorrt import compiler
    from tests.gpu.tensorrt_double import Runtime

    graphs_by_plan, compile_plan = {}, compiler.compile_plan

    def remembering(graph, target, profiles=compiler.ENGINE_PROFILES):
        plan = compile_plan(graph, target, profiles)
        graphs_by_plan[bytes(plan.content)] = graph, profiles
        return plan

    monkeypatch.setenv("RTDEFECT_TENSORRT", "tensorrt_rtx")
    for user in ("builder.assemble", "backends.tensorrt.plans", "backends.tensorrt.compiler"):
        monkeypatch.setattr(f"rtdefect.{user}.compile_plan", remembering)
    monkeypatch.setattr(rtx, "Runtime", lambda logger: Runtime(graphs_by_plan, simulator))
    return graphs_by_plan
