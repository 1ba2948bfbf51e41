"""From an engine file to a warm, self-tested pipeline."""

import logging
import os
from dataclasses import dataclass
from functools import partial

import numpy as np

from rtdefect.backends import why_unavailable
from rtdefect.data.frames import FrameSpec
from rtdefect.errors import InputError, UnavailableError, VerificationError
from rtdefect.ops._cpu import has_int8_dot_product
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import to_points
from rtdefect.runtime.engine_file import Program
from rtdefect.runtime.host_pipeline import HostPipeline
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.runtime.selftest import PROBE_COUNT, probe_frames, relative_error
from rtdefect.runtime.storage import Opened
from rtdefect.runtime.window_pipeline import WindowPipeline

log = logging.getLogger(__name__)

_DEFAULT_MAX_THREADS = 4  # these networks are too small to keep more busy


@dataclass(frozen=True)
class Placement:
    """Where a program runs: a cap on CPU threads, and the GPU's number."""

    threads: int
    device: int = 0

    @classmethod
    def of(cls, threads: int | None = None, device: int = 0) -> "Placement":
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        return cls(min(threads or _DEFAULT_MAX_THREADS, usable_cores()), device)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_program(opened: Opened) -> Program:
    """The first program that this machine can run. Only a portable engine holds more than one."""
    reasons = []
    for program in opened.content.programs:
        reason = why_unavailable(program.backend)
        if reason is None and program.needs_int8_dot_product and not has_int8_dot_product():
            reason = "this processor has no INT8 dot product"
        if reason is None:
            return program
        log.debug("%s: not running %s: %s", opened.path, program.name, reason)
        reasons.append(f"{program.name}: {reason}")
    raise UnavailableError(
        f"{opened.path} cannot run here ({'; '.join(reasons)}). To run it on this machine as it is, "
        f"rebuild it: rtdefect build {opened.path.name} -o local.rtd"
    )


def open_pipeline(program: Program, card: Card, placement: Placement) -> Pipeline:
    pipeline = _open_program(program, card.program_input, placement)
    return WindowPipeline(pipeline, card) if card.window else pipeline


def _open_program(program: Program, spec: FrameSpec, placement: Placement) -> Pipeline:
    if program.backend != "tensorrt":
        return HostPipeline(program, spec, placement.threads)
    from rtdefect.backends.tensorrt.compiler import BATCH_SIZES
    from rtdefect.backends.tensorrt.plans import device_stages
    from rtdefect.runtime.device_pipeline import DevicePipeline

    stages = partial(device_stages, program, placement.device)
    return DevicePipeline(stages, program.shapes, spec, BATCH_SIZES, placement.device)


def start(program: Program, card: Card, placement: Placement, name: object) -> Pipeline:
    pipeline = open_pipeline(program, card, placement)
    try:
        self_test(pipeline, program, card, name)
    except BaseException:
        pipeline.close()
        raise
    return pipeline


def self_test(pipeline: Pipeline, program: Program, card: Card, name: object) -> None:
    """Runs every probe through every batch size, which also leaves each one warm."""
    probes = probe_frames(*card.frames.shape)
    for size in pipeline.batch_sizes:
        order = np.arange(-(-PROBE_COUNT // size) * size) % PROBE_COUNT
        outputs = np.concatenate([pipeline.outputs(list(probes[batch])) for batch in order.reshape(-1, size)])
        error = relative_error(to_points(outputs, card.classes.metric), program.self_test.expected[order])
        if not error <= program.self_test.tolerance:
            raise VerificationError(
                f"{name} fails its self-test: on this machine, {program.name} moves the embeddings by "
                f"{error:.1%} (the limit is {program.self_test.tolerance:.1%}); rebuild it here with "
                "`rtdefect build`"
            )
    pipeline.decide([probes[0]], card.classes)
