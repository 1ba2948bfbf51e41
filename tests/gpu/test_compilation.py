"""What the compilers and the real bindings can prove without a GPU."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rtdefect
from rtdefect.ops import cuda
from tests.gpu.host_build import CSRC, KERNELS

PACKAGE = Path(rtdefect.__file__).parent
ARCHITECTURES = (75, 80, 86, 87, 89, 90, 100, 120)
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@needs_nvcc
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_register_spills_on_any_architecture(kernel, tmp_path):
    known = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
    wanted = [arch for arch in ARCHITECTURES if f"sm_{arch}" in known]
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in wanted]
    command = ["nvcc", "-std=c++17", "-O3", f"-I{CSRC}", "-Xptxas=-v", "--threads=2", "--fatbin", *targets]
    log = subprocess.run(
        [*command, CSRC / "cuda" / kernel, "-o", tmp_path / "k"], capture_output=True, text=True, check=True
    ).stderr
    assert {int(arch) for arch in re.findall(r"for 'sm_(\d+)'", log)} == set(wanted)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}


@needs_nvcc
def test_the_extension_has_its_cuda_kernels_and_imports_without_a_driver():
    assert cuda.kernels().attention_workspace_floats((2, 33, 129)) == 2 * (2 * 33 + 2 * 129)


@needs_nvcc
@pytest.mark.skipif(cuda.why_no_gpu() is None, reason="this machine has a GPU")
def test_a_launch_without_a_driver_is_an_exception():
    with pytest.raises(rtdefect.InferenceError, match="cudaError"):
        cuda.kernels().decide(0, 1, 0, 0, 0)


def test_every_cuda_name_is_in_the_bindings():
    runtime = pytest.importorskip("cuda.bindings.runtime")
    source = "\n".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    names = set(re.findall(r"\bcuda[A-Z]\w+", source))
    members = {
        name
        for kind in (runtime.cudaError_t, runtime.cudaDeviceAttr, runtime.cudaMemcpyKind, runtime.cudaStreamCaptureMode)
        for name in kind.__members__
    }
    assert len(names) > 20
    assert names - members - set(dir(runtime)) == set()


def test_every_cuda_call_has_arguments_that_the_real_bindings_take(simulated_tensorrt, simulator, model, tmp_path):
    """With no driver, a well-formed call comes back with an error status, and an ill-formed one raises."""
    from cuda.bindings import runtime

    from rtdefect.builder.recipe import Recipe
    from rtdefect.builder.run import build

    if not runtime.cudaGetDeviceCount()[0]:
        pytest.skip("a real driver would act on the simulator's addresses")
    build(model, tmp_path / "x.rtd", Recipe("tensorrt", "fp32"))
    with rtdefect.load(tmp_path / "x.rtd") as engine:
        engine.predict([rtdefect.runtime.selftest.probe_frames(64, 64)[0]] * 65)
    calls = dict(simulator.trace)
    assert {"cudaGraphInstantiate", "cudaStreamWaitEvent", "cudaFreeHost"} <= calls.keys()
    for name, arguments in calls.items():
        assert isinstance(getattr(runtime, name)(*arguments)[0], runtime.cudaError_t)


# The variable that holds each kind of TensorRT object in backends/tensorrt/.
OWNERS = {
    "trt": "",
    "runtime": "Runtime",
    "engine": "ICudaEngine",
    "context": "IExecutionContext",
    "inspector": "EngineInspector",
    "builder": "Builder",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "config": "IBuilderConfig",
    "profile": "IOptimizationProfile",
    "tensor": "ITensor",
}


def tensorrt_names(*files):
    names = set()
    for file in files:
        for node in ast.walk(ast.parse((PACKAGE / "backends/tensorrt" / file).read_text())):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
                parts = [part.removeprefix("_") if not part.startswith("__") else part for part in text.split(".")]
                start = next((index for index, part in enumerate(parts[:-1]) if part in OWNERS), None)
                if start is not None:
                    names.add(".".join(filter(None, (OWNERS[parts[start]], *parts[start + 1 :]))))
    return names


def missing_from(package, names, path=None):
    script = f"""
import sys, operator
sys.path[:0] = {[str(path)] if path else []}
{"import tensorrt_lean_libs" if path else ""}
import {package} as trt
for name in {sorted(names)}:
    try:
        operator.attrgetter(name)(trt)
    except AttributeError:
        print(name)
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_every_tensorrt_name_is_in_tensorrt_for_rtx():
    pytest.importorskip("tensorrt_rtx")
    names = tensorrt_names("library.py", "compiler.py", "plans.py", "stage.py")
    assert {"Builder.build_serialized_network", "BuilderFlag.TF32", "IExecutionContext.execute_async_v3"} <= names
    assert missing_from("tensorrt_rtx", {*names, "BuilderFlag.FP16"}) == ["BuilderFlag.FP16"]


@pytest.mark.parametrize("major", [10, 11])
def test_every_name_that_runs_a_plan_is_in_the_lean_runtime(major):
    if not (path := Path(sys.prefix, f"tensorrt-{major}")).is_dir():
        pytest.skip(f"needs the lean TensorRT {major}, which `make test` installs")
    names = tensorrt_names("library.py", "plans.py", "stage.py")
    assert len(names) >= 12
    assert missing_from("tensorrt_lean_bindings", names, path) == []
