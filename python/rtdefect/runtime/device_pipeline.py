"""Runs a program on a GPU: stages and kernels on one stream, replayed as one CUDA graph per batch size."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import Frame, FrameSpec
from rtdefect.errors import InferenceError
from rtdefect.ops import cuda
from rtdefect.ops._cpu import VERDICT
from rtdefect.ops.cuda import call
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts
from rtdefect.runtime.device_input import DeviceInput
from rtdefect.runtime.device_memory import DeviceResources, Enqueue, copy_async


@dataclass(frozen=True)
class Binding:
    """Where a stage is to run: every tensor's address and per-frame shape. All are float32 but the input."""

    batch: int
    bucket: int  # the batch size's place among the pipeline's
    addresses: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]
    stream: int
    resources: DeviceResources


class DeviceStage(Protocol):
    def bind(self, binding: Binding) -> Enqueue:
        """The call that queues this stage. After its first run, it may neither allocate nor wait."""


@dataclass(frozen=True)
class AttentionStage:
    input: str
    output: str

    def bind(self, binding: Binding) -> Enqueue:
        kernels, (channels, height, width) = cuda.kernels(), binding.shapes[self.output]
        shape = (binding.batch, channels, height * width)
        workspace = binding.resources.buffer(4 * kernels.attention_workspace_floats(shape))
        x, y = binding.addresses[self.input], binding.addresses[self.output]
        return partial(kernels.attention, x, y, shape, False, workspace, binding.stream)


class DevicePipeline:
    def __init__(
        self,
        make_stages: Callable[[], Sequence[DeviceStage]],
        shapes: Mapping[str, tuple[int, ...]],
        spec: FrameSpec,
        batch_sizes: tuple[int, ...],
        device: int,
    ) -> None:
        """`make_stages` is called with the GPU current."""
        self.batch_sizes = batch_sizes
        self._resources = DeviceResources(device)
        self._table_resources = DeviceResources(device)
        self._table: ClassTable | None = None
        self._streams: tuple[int, ...] = ()
        self._launches: dict[int, Enqueue] = {}
        try:
            with cuda.on_device(self._resources.device):
                self._allocate(shapes, spec)
                stages = make_stages()
                all_shapes = {INPUT: spec.shape, **shapes}
                for bucket, batch in enumerate(batch_sizes):
                    binding = Binding(batch, bucket, self._addresses, all_shapes, self._stream, self._resources)
                    self._launches[batch] = self._capture([stage.bind(binding) for stage in stages], batch)
        except BaseException:
            self.close()
            raise

    def outputs(self, frames: Sequence[Frame]) -> Floats:
        return self._run(frames, self._host_outputs, self._addresses[EMBEDDING])

    def decide(self, frames: Sequence[Frame], classes: ClassTable) -> Verdicts:
        if classes is not self._table:
            self._upload_table(classes)
        verdicts = self._run(frames, self._host_verdicts)
        return classes.reject(verdicts, self._input.blank)

    def replay(self, count: int) -> None:
        """Runs whatever the input holds and waits: the floor that `bench` measures."""
        with cuda.on_device(self._resources.device):
            for start in range(0, count, self.batch_sizes[-1]):
                self._launch(min(count - start, self.batch_sizes[-1]))
            call("cudaStreamSynchronize", self._stream)

    def close(self) -> None:
        # After a fault, even choosing the device fails; what is left then goes with the process.
        with suppress(InferenceError), cuda.on_device(self._resources.device):
            self._drain()
            self._launches.clear()
            self._table_resources.close()
            self._resources.close()

    def _allocate(self, shapes: Mapping[str, tuple[int, ...]], spec: FrameSpec) -> None:
        """Once, for the largest batch; the smaller ones use the start of each buffer."""
        resources, largest = self._resources, self.batch_sizes[-1]
        self._stream = resources.stream()
        self._input = DeviceInput(resources, spec, largest, self._stream)
        self._streams = self._stream, self._input.upload_stream
        self._addresses = {name: resources.buffer(4 * largest * math.prod(shape)) for name, shape in shapes.items()}
        self._addresses[INPUT] = self._input.address
        self._verdicts = resources.buffer(largest * VERDICT.itemsize)
        self._host_verdicts = resources.pinned((largest,), VERDICT)
        self._host_outputs = resources.pinned((largest, *shapes[EMBEDDING]), np.float32)
        self._classes = resources.buffer(cuda.kernels().CLASSES_BYTES)
        resources.upload(self._classes, np.zeros(cuda.kernels().CLASSES_BYTES, np.uint8), self._stream)  # no classes

    def _capture(self, enqueues: list[Enqueue], batch: int) -> Enqueue:
        stream = self._stream
        enqueues += [
            partial(cuda.kernels().decide, self._addresses[EMBEDDING], batch, self._classes, self._verdicts, stream),
            partial(copy_async, self._host_verdicts.ctypes.data, self._verdicts, batch * VERDICT.itemsize, stream),
        ]
        return self._resources.capture(enqueues, stream)

    def _upload_table(self, table: ClassTable) -> None:
        """The kernel finds the table through a pointer that it reads when it runs, so no graph changes."""
        with cuda.on_device(self._resources.device):
            spare = DeviceResources(self._resources.device)  # the old table stays valid until the switch
            try:
                addresses = []
                for values in (table.means, table.thresholds, table.codes):
                    addresses.append(spare.buffer(values.nbytes))
                    spare.upload(addresses[-1], values, self._stream)
                packed = cuda.kernels().pack_classes(
                    *addresses, *table.means.shape, table.ok_index, table.metric == "log", table.temperature
                )
                spare.upload(self._classes, np.frombuffer(packed, np.uint8), self._stream)
                self._table, self._table_resources, spare = table, spare, self._table_resources
            finally:
                spare.close()

    def _run(self, frames: Sequence[Frame], pinned: NDArray[Any], fetch_from: int | None = None) -> NDArray[Any]:
        """Results arrive in `pinned`: by the graph itself, or by a copy from `fetch_from`."""
        parts: list[NDArray[Any]] = []
        in_flight = 0

        def collect() -> None:
            call("cudaStreamSynchronize", self._stream)
            parts.append(pinned[:in_flight].copy())

        with cuda.on_device(self._resources.device):
            try:
                for count, load in self._input.batches(frames):
                    if in_flight:
                        collect()
                    load()
                    self._launch(count)
                    if fetch_from is not None:
                        copy_async(pinned.ctypes.data, fetch_from, pinned[:count].nbytes, self._stream)
                    in_flight = count
                collect()
            except BaseException:
                self._drain()  # or the next call would write over buffers that are still in use
                raise
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=pinned.dtype)

    def _launch(self, count: int) -> None:
        """Rows past `count` hold earlier frames; no verdict depends on its neighbours, and theirs are dropped."""
        next(launch for batch, launch in self._launches.items() if batch >= count)()

    def _drain(self) -> None:
        for stream in self._streams:
            cuda.runtime().cudaStreamSynchronize(stream)
