"""A stand-in for `cuda.bindings.runtime`, on host memory, that is as unhelpful as a real GPU may be.

Work is only queued. It runs as late as the program's own synchronisation allows, fresh memory is full
of NaN, freed memory is poisoned, and a capture refuses what CUDA refuses. So a missing wait or a buffer
reused too early gives a wrong answer here every time, not once a month.
"""

import ctypes
import itertools
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as genuine_driver
from cuda.bindings import runtime as real

Status = real.cudaError_t
_NOT_WHILE_CAPTURING = ("cudaMalloc", "cudaMallocHost", "cudaFree", "cudaStreamSynchronize", "cudaGraphLaunch")


def view(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype).reshape(shape)


class Simulator:
    def __init__(self, device_count=2, capability=(8, 6)):
        self.device_count, self.capability, self.device = device_count, capability, 0
        self.calls = Counter()
        self.trace = []  # (call, arguments), in the order they were made
        self.failures = {}  # call -> (calls to let through, status)
        self.allocations, self.handles = {}, set()
        self._graveyard = []
        self._numbers = itertools.count(16)
        self._queues, self._queued, self._done = defaultdict(deque), Counter(), Counter()
        self._events, self._graphs, self._capturing = {}, {}, {}

    def __getattr__(self, name):
        genuine = getattr(real, name)  # a name that the real bindings lack fails here too
        handler = getattr(type(self), f"_{name}", None)
        if handler is None:
            assert not callable(genuine) or isinstance(genuine, type), f"{name} is not simulated"
            return genuine

        def call(*arguments):
            self.calls[name] += 1
            self.trace.append((name, arguments))
            if name in self.failures and self.calls[name] > self.failures[name][0]:
                if name == "cudaStreamEndCapture":
                    self._capturing.clear()
                return self.failures[name][1], None
            if self._capturing and name in _NOT_WHILE_CAPTURING:
                return Status.cudaErrorStreamCaptureUnsupported, None
            return Status.cudaSuccess, handler(self, *arguments)

        return call

    def driver(self):
        """A thread's context is just its device's number here."""
        assert genuine_driver.cuCtxGetCurrent and genuine_driver.cuCtxSetCurrent
        return SimpleNamespace(cuCtxGetCurrent=lambda: (0, self.device), cuCtxSetCurrent=self._cudaSetDevice)

    def fail(self, name, status, after=0):
        self.failures[name] = self.calls[name] + after, getattr(Status, status)

    def enqueue(self, stream, work):
        if stream in self._capturing:
            self._capturing[stream].append(work)
        else:
            self._queues[stream].append(work)
            self._queued[stream] += 1

    def run(self, stream, until=None):
        while self._done[stream] < (self._queued[stream] if until is None else until):
            self._done[stream] += 1
            self._queues[stream].popleft()()

    def deferred(self, kernels):
        """The host-built kernels, queued on their stream instead of run at once."""

        def queued(kernel):
            return lambda *arguments: self.enqueue(arguments[-1], lambda: kernel(*arguments))

        launches = {name: queued(getattr(kernels, name)) for name in ("attention", "log_distance", "decide", "resize")}
        return SimpleNamespace(**{**vars(kernels), **launches})

    def _handle(self, *_):
        self.handles.add(number := next(self._numbers))
        return number

    def _release(self, handle):
        self.handles.remove(handle)

    def _allocate(self, size):
        memory = np.full(size, 0xFF, np.uint8)
        self.allocations[memory.ctypes.data] = memory, self.device
        return memory.ctypes.data

    def _free(self, address):
        memory, _ = self.allocations.pop(address)
        memory[:] = 0xFF
        self._graveyard.append(memory)

    _cudaStreamCreateWithFlags = _cudaEventCreateWithFlags = _handle
    _cudaStreamDestroy = _cudaEventDestroy = _cudaGraphDestroy = _cudaGraphExecDestroy = _release
    _cudaMalloc = _cudaMallocHost = _allocate
    _cudaFree = _cudaFreeHost = _free

    def _cudaGetLastError(self):
        pass

    def _cudaGetDeviceCount(self):
        return self.device_count

    def _cudaGetDevice(self):
        return self.device

    def _cudaSetDevice(self, device):
        self.device = device

    def _cudaDeviceGetAttribute(self, attribute, device):
        return self.capability[attribute == real.cudaDeviceAttr.cudaDevAttrComputeCapabilityMinor]

    def _cudaPointerGetAttributes(self, address):
        return SimpleNamespace(device=0)

    def _cudaMemcpyAsync(self, to, source, size, kind, stream):
        for address in (to, source):
            start = max((start for start in self.allocations if start <= address), default=None)
            if start is not None and address < (end := start + len(self.allocations[start][0])):
                assert address + size <= end, "the copy runs past its buffer"
        self.enqueue(stream, lambda: ctypes.memmove(to, source, size))

    def _cudaStreamSynchronize(self, stream):
        self.run(stream)

    def _cudaEventRecord(self, event, stream):
        self._events[event] = stream, self._queued[stream]

    def _cudaStreamWaitEvent(self, stream, event, flags):
        leader, position = self._events[event]
        self.enqueue(stream, lambda: self.run(leader, position))

    def _cudaStreamBeginCapture(self, stream, mode):
        self._capturing[stream] = []

    def _cudaStreamEndCapture(self, stream):
        self._graphs[graph := self._handle()] = self._capturing.pop(stream)
        return graph

    def _cudaGraphInstantiate(self, graph, flags):
        self._graphs[executable := self._handle()] = self._graphs[graph]
        return executable

    def _cudaGraphLaunch(self, executable, stream):
        for work in self._graphs[executable]:
            self.enqueue(stream, work)


class SimulatedArray:
    """Host memory behind the CUDA array interface. It is made as PyCUDA's GPUArray is."""

    def __init__(self, shape, dtype, values=None, stream=None):
        self.values = np.full(shape, np.nan, dtype) if values is None else values
        self.__cuda_array_interface__ = {**self.values.__array_interface__, "stream": stream}

    @classmethod
    def of(cls, values, stream=None):
        return cls(values.shape, values.dtype, values, stream)


class SimulatedTorch:
    """The twin of bench.gpu.torch_stages.Cuda."""

    device = "cpu"

    def __init__(self, simulator):
        self._simulator = simulator

    def tensor(self, address, shape, typestr):
        import torch

        return torch.from_numpy(view(address, shape, typestr))

    def queued(self, work, stream):
        return lambda: self._simulator.enqueue(stream, work)
