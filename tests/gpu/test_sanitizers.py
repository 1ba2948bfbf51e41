"""The kernels' reference tests again, on builds that carry AddressSanitizer or ThreadSanitizer."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

from tests.gpu import host_build

RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}


def run_under(sanitizer, module, selection, preamble=""):
    """Only the kernels are instrumented, so the sanitizer's runtime has to be loaded before Python."""
    runtime = subprocess.check_output(["g++", f"-print-file-name={RUNTIMES[sanitizer]}"], text=True).strip()
    standard = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True).strip()
    settings = {
        "LD_PRELOAD": f"{runtime} {standard}",
        "RTDEFECT_HOST_KERNELS": module,
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # ThreadSanitizer needs an address space that is not randomised.
    command = ["setarch", platform.machine(), "-R", "env", *(f"{key}={value}" for key, value in settings.items())]
    command += [sys.executable, "-c", f"{preamble}import pytest; raise SystemExit(pytest.main())"]
    command += ["-qxs", "-p", "no:cacheprovider", "tests/ops/test_kernels.py", "-k", selection]
    return subprocess.run(command, cwd=host_build.ROOT, env=os.environ, capture_output=True, text=True)


@pytest.mark.parametrize("sanitizer", RUNTIMES)
def test_the_cuda_kernels_are_clean(sanitizer, host_binding, tmp_path):
    ran = run_under(
        sanitizer, host_build.build_module(tmp_path, host_binding, f"-fsanitize={sanitizer}"), "cuda_on_host"
    )
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-4000:]
    assert int(re.search(r"(\d+) passed", ran.stdout)[1]) > 40


@pytest.mark.parametrize(
    ("sanitizer", "right", "wrong", "report"),
    [
        ("thread", "__syncthreads();  // the position sums cross warps", "", "data race"),
        (
            "address",
            "position(column) < tiling.positions",
            "position(column) <= tiling.positions",
            "heap-buffer-overflow",
        ),
    ],
    ids=["a removed barrier", "an off-by-one"],
)
def test_the_shim_catches(sanitizer, right, wrong, report, host_binding, tmp_path):
    csrc = shutil.copytree(host_build.CSRC, tmp_path / "csrc")
    source = (csrc / "cuda/attention.cu").read_text()
    assert source.count(right) == 1
    (csrc / "cuda/attention.cu").write_text(source.replace(right, wrong))
    module = host_build.build_module(tmp_path / "build", host_binding, f"-fsanitize={sanitizer}", csrc=csrc)
    ran = run_under(sanitizer, module, "cuda_on_host and attention_over_awkward_sizes and shape3")
    assert ran.returncode != 0
    assert report in ran.stderr
