"""Getting frames into the network's input on a GPU, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rtdefect.data.frames import Frame, FrameSpec, is_blank
from rtdefect.errors import InputError
from rtdefect.ops import cuda
from rtdefect.ops.device_arrays import DeviceArray, is_device_array
from rtdefect.runtime.device_memory import DeviceResources, copy_async, follow

# A batch's size, and the call that queues its move into the input. The caller makes that call once
# the batch before has finished.
Batch = tuple[int, Callable[[], None]]


@dataclass(frozen=True)
class _Slot:
    rows: list[Any]  # of pinned memory, one per frame
    pinned: int
    staging: int


class DeviceInput:
    def __init__(self, resources: DeviceResources, spec: FrameSpec, max_batch: int, stream: int) -> None:
        self._device = resources.device
        self._spec = spec
        self._max_batch = max_batch
        self._frame_bytes = spec.height_px * spec.width_px
        self._stream = stream
        self._event = resources.event()
        self.upload_stream = resources.stream()
        self.address = resources.buffer(max_batch * self._frame_bytes)
        resources.upload(self.address, np.zeros((max_batch, *spec.shape), np.uint8), stream)
        self.blank: list[int] = []  # among the host frames of the last call
        self._slots = []
        for _ in range(2):
            pinned = resources.pinned((max_batch, *spec.shape), np.uint8)
            self._slots.append(_Slot(list(pinned), pinned.ctypes.data, resources.buffer(pinned.nbytes)))

    def batches(self, frames: Sequence[Frame]) -> Iterator[Batch]:
        self.blank = []
        is_on_device = len(frames) > 0 and not isinstance(frames[0], np.ndarray) and is_device_array(frames[0])
        return self._from_device(frames) if is_on_device else self._from_host(frames)

    def _from_host(self, frames: Sequence[Frame]) -> Iterator[Batch]:
        """Each batch is resized and uploaded while the one before it computes."""
        for number, start in enumerate(range(0, len(frames), self._max_batch)):
            slot, count = self._slots[number % 2], min(len(frames) - start, self._max_batch)
            for index in range(count):
                if is_blank(self._spec.prepare(frames[start + index], slot.rows[index], start + index)):
                    self.blank.append(start + index)
            size_bytes = count * self._frame_bytes
            if number == 0:  # nothing is computing, so it goes straight in
                yield count, partial(copy_async, self.address, slot.pinned, size_bytes, self._stream)
            else:
                copy_async(slot.staging, slot.pinned, size_bytes, self.upload_stream)
                follow(self._stream, self.upload_stream, self._event)
                yield count, partial(copy_async, self.address, slot.staging, size_bytes, self._stream)

    def _from_device(self, arrays: Sequence[Any]) -> Iterator[Batch]:
        pending: list[Callable[[], None]] = []
        filled = 0
        for index, array in enumerate(arrays):
            frames = self._checked(array, index)
            follow(self._stream, frames.stream, self._event)
            total, (frame_stride, *_) = frames.shape[0], frames.strides
            done = 0
            while done < total:
                count = min(total - done, self._max_batch - filled)
                source, target = (frames.address + done * frame_stride, self.address + filled * self._frame_bytes)
                arguments = (source, (count, *frames.shape[1:]), frames.strides, target, *self._spec.shape)
                pending.append(partial(cuda.kernels().resize, *arguments, self._stream))
                done, filled = done + count, filled + count
                if filled == self._max_batch:
                    yield filled, partial(_call_all, pending)
                    pending, filled = [], 0
        if filled:
            yield filled, partial(_call_all, pending)

    def _checked(self, array: Any, index: int) -> DeviceArray:
        """As NxHxW."""
        if not is_device_array(array):
            raise InputError(f"frame {index} is on the host, and frame 0 on a GPU; pass one kind in a call")
        frames = DeviceArray.of(array)
        shape, strides = frames.shape, frames.strides
        if (
            frames.dtype != np.uint8
            or len(shape) not in (2, 3)
            or min(shape[-2:]) < 1
            or shape[2:] in ((1,), (3,), (4,))
        ):
            raise InputError(
                f"frame {index} is {frames.dtype} of shape {shape}; on a GPU, pass grey uint8, HxW or NxHxW"
            )
        self._spec.check_size(shape[-2:], array, index)
        if all(shape) and (holder := cuda.call("cudaPointerGetAttributes", frames.address).device) != self._device:
            raise InputError(
                f"frame {index} is on GPU {holder}, and the engine on {self._device}; load it with device={holder}"
            )
        if len(shape) == 2:
            shape, strides = (1, *shape), (0, *strides)
        return DeviceArray(array, frames.address, shape, strides, frames.dtype, frames.stream)


def _call_all(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()
