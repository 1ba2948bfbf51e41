"""Our CUDA kernels, and the CUDA runtime through cuda-python with its error codes as exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rtdefect.errors import InferenceError, UnavailableError
from rtdefect.extras import has_extra, install_command, require_extra


@cache
def runtime() -> Any:
    require_extra("cuda", "running on a GPU")
    from cuda.bindings import runtime

    return runtime


@cache
def driver() -> Any:
    return import_module("cuda.bindings.driver")


def why_no_kernels() -> str | None:
    if find_spec("rtdefect.ops._cuda") is None:
        return "rtdefect was installed without its CUDA kernels; reinstall it with nvcc on the PATH"
    return None


@cache
def kernels() -> Any:
    if reason := why_no_kernels():
        raise UnavailableError(reason)
    return import_module("rtdefect.ops._cuda")


def call(name: str, *arguments: Any) -> Any:
    """Calls a runtime function, and returns whatever it gives besides its status."""
    status, *results = getattr(runtime(), name)(*arguments)
    if status:
        runtime().cudaGetLastError()  # so that a later call is not blamed for it
        if status.name == "cudaErrorMemoryAllocation":
            raise UnavailableError("the GPU is out of memory; free some, or choose another with device=")
        raise InferenceError(f"{name} failed with {status.name}")
    return results[0] if results else None


def why_no_gpu() -> str | None:
    if not has_extra("cuda"):
        return f"cuda-python is not installed: {install_command('cuda')}"
    try:
        return None if call("cudaGetDeviceCount") else "no NVIDIA GPU was found"
    except (InferenceError, ImportError, RuntimeError) as error:  # the last is for a missing library
        return f"no NVIDIA GPU with a working driver was found ({error}); a CUDA 12 driver needs cuda-python<13"


def check_device(device: int) -> None:
    if reason := why_no_gpu():
        raise UnavailableError(reason)
    count = call("cudaGetDeviceCount")
    if not 0 <= device < count:
        raise UnavailableError(f"there is no GPU {device}; this machine has {count}, numbered from 0")


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Works in the GPU's primary context, which torch, CuPy and PyCUDA share, and restores the thread's own.

    Going back by device number would make a context on GPU 0 for a thread that never had one.
    """
    _, previous = driver().cuCtxGetCurrent()
    call("cudaSetDevice", device)
    try:
        yield
    finally:
        driver().cuCtxSetCurrent(previous)


def architecture(device: int) -> str:
    check_device(device)
    attribute = runtime().cudaDeviceAttr
    major = call("cudaDeviceGetAttribute", attribute.cudaDevAttrComputeCapabilityMajor, device)
    minor = call("cudaDeviceGetAttribute", attribute.cudaDevAttrComputeCapabilityMinor, device)
    return f"sm_{major}{minor}"
