"""The build of the CPU kernels that this process uses, and arrays laid out to suit them."""

import math
import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rtdefect.errors import UnavailableError
from rtdefect.ops._cpu import RUNNABLE, Kernels

_CACHE_LINE_BYTES = 64


@cache
def kernels() -> Kernels:
    """The widest that the processor runs, unless RTDEFECT_ISA names another."""
    name = os.environ.get("RTDEFECT_ISA") or next(iter(RUNNABLE))
    if name not in RUNNABLE:
        raise UnavailableError(f"RTDEFECT_ISA is {name!r}; this processor runs {', '.join(RUNNABLE)}")
    return RUNNABLE[name]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Starts on a cache line; NumPy's own arrays make every wide load straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    storage = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -storage.ctypes.data % _CACHE_LINE_BYTES
    return storage[start : start + size].view(dtype).reshape(shape)
