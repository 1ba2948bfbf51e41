"""One GPU's buffers, streams, events and graphs, released together."""

import ctypes
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rtdefect.errors import InferenceError
from rtdefect.ops import cuda
from rtdefect.ops.cuda import call

Enqueue = Callable[[], object]


class DeviceResources:
    def __init__(self, device: int) -> None:
        cuda.check_device(device)
        self.device = device
        self._releases = ExitStack()

    def own(self, handle: Any, release: str) -> int:
        # The status is ignored: after a fault every release fails alike, and must not hide that fault.
        self._releases.callback(getattr(cuda.runtime(), release), handle)
        return int(handle)

    def buffer(self, size_bytes: int) -> int:
        return self.own(call("cudaMalloc", max(size_bytes, 1)), "cudaFree")

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Valid until `close`; results are copied out of it."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        address = self.own(call("cudaMallocHost", size), "cudaFreeHost")
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)).view(dtype).reshape(shape)

    def stream(self) -> int:
        return self.own(call("cudaStreamCreateWithFlags", cuda.runtime().cudaStreamNonBlocking), "cudaStreamDestroy")

    def event(self) -> int:
        return self.own(call("cudaEventCreateWithFlags", cuda.runtime().cudaEventDisableTiming), "cudaEventDestroy")

    def upload(self, address: int, values: NDArray[Any], stream: int) -> None:
        """Waits, so that `values` need not be pinned or kept."""
        values = np.ascontiguousarray(values)
        copy_async(address, values.ctypes.data, values.nbytes, stream)
        call("cudaStreamSynchronize", stream)

    def capture(self, enqueues: list[Enqueue], stream: int) -> Enqueue:
        """One call that queues all of `enqueues`, as a CUDA graph."""
        self._releases.callback(enqueues.clear)  # until then, they keep alive what the graph points into

        def enqueue_all() -> None:
            for enqueue in enqueues:
                enqueue()

        enqueue_all()  # stages finish setting themselves up on their first run, which cannot be captured
        call("cudaStreamSynchronize", stream)
        if os.environ.get("RTDEFECT_CUDA_GRAPHS") == "0":
            return enqueue_all
        try:
            call(
                "cudaStreamBeginCapture", stream, cuda.runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
            )
            try:
                enqueue_all()
            finally:
                graph = self.own(call("cudaStreamEndCapture", stream), "cudaGraphDestroy")
            executable = self.own(call("cudaGraphInstantiate", graph, 0), "cudaGraphExecDestroy")
        except InferenceError as error:
            raise InferenceError(
                f"a CUDA graph could not be captured ({error}); set RTDEFECT_CUDA_GRAPHS=0 to run without graphs"
            ) from error
        return partial(call, "cudaGraphLaunch", executable, stream)

    def close(self) -> None:
        self._releases.close()


def copy_async(to: int, source: int, size_bytes: int, stream: int) -> None:
    call("cudaMemcpyAsync", to, source, size_bytes, cuda.runtime().cudaMemcpyKind.cudaMemcpyDefault, stream)


def follow(stream: int, leader: int, event: int) -> None:
    """Later work on `stream` waits for all that `leader` holds now."""
    call("cudaEventRecord", event, leader)
    call("cudaStreamWaitEvent", stream, event, 0)
