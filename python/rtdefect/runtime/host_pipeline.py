"""Runs a program on the CPU: stage, kernel, stage, over buffers that are allocated and bound once."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from rtdefect.backends import host_backend
from rtdefect.data.frames import Frame, FrameSpec, is_blank
from rtdefect.ops import cpu
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.classes import ClassTable, Floats, Verdicts
from rtdefect.runtime.engine_file import Program

# A batch spreads the cost of a call, but only pays while its activations stay in the cache.
_BATCH_PIXELS = 100_000
_MAX_BATCH = 8


class Bucket:
    """The program, compiled for one batch size."""

    def __init__(self, program: Program, spec: FrameSpec, size: int, threads: int) -> None:
        backend = host_backend(program.backend)
        tensors = {name: cpu.aligned_zeros((size, *shape), np.float32) for name, shape in program.shapes.items()}
        tensors[INPUT] = cpu.aligned_zeros((size, *spec.shape), np.uint8)
        self.size = size
        self.input = tensors[INPUT]
        self.slots = list(self.input)
        self.output: Floats = tensors[EMBEDDING]
        self.calls: list[Callable[[], object]] = []
        for stage in program.stages:
            inputs, outputs = ({name: tensors[name] for name in names} for names in (stage.inputs, stage.outputs))
            if stage.graph:
                self.calls.append(backend.bind(stage.graph, inputs, outputs, threads))
            else:
                self.calls.append(partial(cpu.kernels().attention, *inputs.values(), *outputs.values()))

    def run(self) -> Floats:
        for call in self.calls:
            call()
        return self.output


class HostPipeline:
    def __init__(self, program: Program, spec: FrameSpec, threads: int) -> None:
        largest = min(_BATCH_PIXELS // (spec.height_px * spec.width_px), _MAX_BATCH)
        self.batch_sizes: tuple[int, ...] = (1, 1 << (largest.bit_length() - 1)) if largest > 1 else (1,)
        self._spec = spec
        self.buckets = [Bucket(program, spec, size, threads) for size in self.batch_sizes]

    def outputs(self, frames: Sequence[Frame]) -> Floats:
        return self._run(frames)[0]

    def decide(self, frames: Sequence[Frame], classes: ClassTable) -> Verdicts:
        if len(frames) != 1:
            outputs, blank = self._run(frames)
            return classes.reject(classes.decide(outputs), blank)
        bucket = self.buckets[0]  # the line's usual call, spared the loop and the copy
        grey = self._spec.prepare(frames[0], bucket.slots[0])
        verdicts = classes.decide(bucket.run())
        return classes.reject(verdicts, (0,)) if is_blank(grey) else verdicts

    def _run(self, frames: Sequence[Frame]) -> tuple[Floats, list[int]]:
        """The outputs, and which frames are blank."""
        outputs, blank = np.empty((len(frames), self.buckets[0].output.shape[1]), np.float32), []
        done = 0
        for bucket in reversed(self.buckets):
            while len(frames) - done >= bucket.size:
                self._spec.prepare_all(frames[done : done + bucket.size], bucket.input, done)
                blank += [row for row, grey in enumerate(bucket.slots, done) if is_blank(grey)]
                outputs[done : done + bucket.size] = bucket.run()
                done += bucket.size
        return outputs, blank

    def close(self) -> None:
        self.buckets.clear()
