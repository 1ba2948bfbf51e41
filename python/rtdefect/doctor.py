"""What this machine offers, what it lacks, and the cure for each."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

from rtdefect import capi
from rtdefect.backends import why_unavailable
from rtdefect.backends.tensorrt.library import installed_packages
from rtdefect.errors import RtdefectError
from rtdefect.extras import EXTRAS, has_extra, install_command
from rtdefect.ops import cpu, cuda
from rtdefect.ops._cpu import has_int8_dot_product
from rtdefect.runtime.engine import load
from rtdefect.runtime.startup import usable_cores
from rtdefect.runtime.storage import starter_names


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    required: bool = False


def run_checks() -> list[Check]:
    dot_product = "with" if has_int8_dot_product() else "without"
    no_gpu, no_tensorrt = cuda.why_no_gpu(), why_unavailable("tensorrt")
    packages = ", ".join(installed_packages())
    return [
        Check("rtdefect", True, f"{version('rtdefect')} on Python {platform.python_version()}, {platform.machine()}"),
        Check(
            "processor", True, f"{usable_cores()} cores, {cpu.kernels().name} kernels, {dot_product} INT8 dot product"
        ),
        Check("onnxruntime", True, version("onnxruntime")),
        *(Check(f"{e} extra", has_extra(e), "installed" if has_extra(e) else install_command(e)) for e in EXTRAS),
        Check("gpu", not no_gpu, no_gpu or ", ".join(map(cuda.architecture, range(cuda.call("cudaGetDeviceCount"))))),
        Check("cuda kernels", not cuda.why_no_kernels(), cuda.why_no_kernels() or "compiled"),
        Check(
            "tensorrt",
            not no_tensorrt,
            f"{packages}, to build only" if packages and no_gpu else no_tensorrt or packages,
        ),
        _check_c_interface(),
        *map(_check_starter, starter_names()),
    ]


def _check_c_interface() -> Check:
    try:
        return Check("c interface", True, f"{capi.compiler_flags()} {capi.linker_flags()}")
    except RtdefectError as error:
        return Check("c interface", False, str(error))


def _check_starter(name: str) -> Check:
    try:
        with load(name) as engine:
            return Check(name, True, f"passes its self-test on {engine.program.name}", required=True)
    except RtdefectError as error:
        return Check(name, False, str(error), required=True)
