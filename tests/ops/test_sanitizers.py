"""The CPU kernels' reference tests again, on a build that carries the address and undefined-behaviour sanitizers."""

import re
import shutil
import subprocess

import pytest

from rtdefect.ops import _cpu
from tests.gpu import host_build
from tests.gpu.test_sanitizers import run_under

SETS = {"portable": (4,), "avx2": (8, "-mavx2", "-mfma"), "avx512": (16, "-mavx512f", "-mavx512dq", "-mfma")}
SANITIZE = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def kernel_flags(name):
    lanes, *flags = SETS[name]
    return "-O1", f"-DRTDEFECT_ISA={name}", f"-DRTDEFECT_LANES={lanes}", *flags


def test_the_cpu_kernels_are_clean(tmp_path):
    def compiled(source, tag, *flags):
        return host_build.compile_object(host_build.CSRC / source, tmp_path / f"{tag}.o", *flags)

    objects = [compiled("bindings/cpu.cpp", "binding"), compiled("cpu/dispatch.cpp", "dispatch")]
    for name in SETS if "avx2" in _cpu.RUNNABLE else ["portable"]:
        objects += [
            compiled(f"cpu/{k}.cpp", k + name, *kernel_flags(name), *SANITIZE) for k in ("attention", "decision")
        ]
    subprocess.run(["g++", "-shared", *SANITIZE, *objects, "-o", tmp_path / "_cpu.so"], check=True)
    preamble = (
        "import importlib.util as u, sys; "
        f"spec = u.spec_from_file_location('rtdefect.ops._cpu', {str(tmp_path / '_cpu.so')!r}); "
        "sys.modules[spec.name] = u.module_from_spec(spec); spec.loader.exec_module(sys.modules[spec.name]); "
    )
    ran = run_under("address", "", "not cuda", preamble)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-4000:]
    assert int(re.search(r"(\d+) passed", ran.stdout)[1]) > 40


@pytest.mark.parametrize("source", ["attention", "decision", "dispatch"])
def test_they_compile_for_arm(source):
    if not shutil.which(compiler := "aarch64-linux-gnu-g++"):
        pytest.skip(f"needs {compiler}")
    command = [
        compiler,
        "-std=c++17",
        "-Wall",
        "-Werror",
        f"-I{host_build.CSRC}",
        *kernel_flags("portable"),
        "-S",
        "-o-",
    ]
    assert b".arch armv8" in subprocess.check_output([*command, host_build.CSRC / f"cpu/{source}.cpp"])
