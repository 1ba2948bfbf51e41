"""Arrays that live on a GPU, from torch, CuPy, PyCUDA or anything else with the CUDA array interface."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rtdefect.errors import InputError

_LEGACY_STREAM = 1  # the interface's name for the default stream, and the runtime's too


def is_device_array(value: object) -> bool:
    return getattr(value, "is_cuda", False) is True or hasattr(value, "__cuda_array_interface__")


@dataclass(frozen=True)
class DeviceArray:
    owner: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype[Any]
    stream: int  # on which its contents will be ready

    @classmethod
    def of(cls, array: Any) -> "DeviceArray":
        is_torch = _library(array) == "torch"
        interface = (array.detach() if is_torch else array).__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        # torch leaves the stream out of its interface.
        stream = (
            sys.modules["torch"].cuda.current_stream(array.device).cuda_stream if is_torch else interface.get("stream")
        )
        strides = tuple(interface.get("strides") or _dense_strides(shape, dtype))
        return cls(array, interface["data"][0], shape, strides, dtype, stream or _LEGACY_STREAM)

    def dense(self, name: str) -> "DeviceArray":
        """Itself if its rows follow each other in memory, else a copy made on the GPU by its own library."""
        steps = zip(self.shape, self.strides, _dense_strides(self.shape, self.dtype), strict=True)
        if all(size <= 1 or stride == wanted for size, stride, wanted in steps):
            return self
        if _library(self.owner) == "torch":
            return DeviceArray.of(self.owner.contiguous())
        if _library(self.owner) == "cupy":
            return DeviceArray.of(sys.modules["cupy"].ascontiguousarray(self.owner))
        raise InputError(f"{name} is a strided view on the GPU; pass a contiguous copy")

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> "DeviceArray":
        """A new array from the same library, and so from its stream-ordered pool, on the same GPU."""
        library = _library(self.owner)
        if library == "torch":
            return DeviceArray.of(
                self.owner.new_empty(shape, dtype=getattr(sys.modules["torch"], np.dtype(dtype).name))
            )
        if library == "cupy":
            with self.owner.device:
                return DeviceArray.of(sys.modules["cupy"].empty(shape, dtype))
        return DeviceArray.of(type(self.owner)(shape, dtype))  # as PyCUDA's GPUArray is made


def _library(array: object) -> str | None:
    roots = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    return next((root for root in roots if root in ("torch", "cupy")), None)


def _dense_strides(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
