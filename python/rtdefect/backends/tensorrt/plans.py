"""Plans for this machine's GPU: the engine's own if they fit, else rebuilt from its graphs and cached."""

import hashlib
import logging
import os
from collections import Counter
from pathlib import Path

from rtdefect.backends import check_types
from rtdefect.backends.tensorrt.compiler import Target, compile_plan, find_target
from rtdefect.backends.tensorrt.library import Library, library
from rtdefect.backends.tensorrt.stage import PlanStage
from rtdefect.errors import FormatError, RtdefectError, UnavailableError
from rtdefect.files import prepare_output, write_atomically
from rtdefect.ops import cuda
from rtdefect.runtime.device_pipeline import AttentionStage, DeviceStage
from rtdefect.runtime.engine_file import Program

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32


def device_stages(program: Program, device: int) -> list[DeviceStage]:
    package, version, arch = program.target.split()
    installed, here = library(package), cuda.architecture(device)
    fits = installed.trt.__version__ == version and (here == arch or (arch == "sm_80+" and int(here[3:]) >= 80))
    why = f"this machine has {installed.release} {here}"
    if fits:
        try:
            return _stages(program, installed, [stage.plan or b"" for stage in program.stages if stage.graph])
        except FormatError as error:  # such as a plan from another operating system
            why = str(error)
    try:
        target = find_target(None, device)
    except UnavailableError as error:
        raise UnavailableError(f"the engine is for {program.target}, but {why}, and {error}") from error
    return _stages(program, target.library, _local_plans(program, target, why))


def _stages(program: Program, found: Library, plans: list[bytes]) -> list[DeviceStage]:
    remaining = iter(plans)
    return [
        PlanStage(found, stage, next(remaining)) if stage.graph else AttentionStage(*stage.inputs, *stage.outputs)
        for stage in program.stages
    ]


def _local_plans(program: Program, target: Target, why: str) -> list[bytes]:
    paths = [cache_folder() / f"{hashlib.sha256(str(target).encode() + g).hexdigest()}.plan" for g in program.graphs]
    cached = [plan for plan in map(_read_cached, paths) if plan]
    if len(cached) == len(paths):
        log.warning("the engine is for %s, but %s; using the plans rebuilt for it earlier", program.target, why)
        return cached
    log.warning("the engine is for %s, but %s; rebuilding it, which is done once", program.target, why)
    plans = [compile_plan(graph, target) for graph in program.graphs]
    float_layers = sum(count for name, count in program.convolutions.items() if name != program.precision)
    check_types(sum((plan.convolutions for plan in plans), Counter[str]()), program.precision, float_layers)
    try:
        for path, plan in zip(paths, plans, strict=True):
            prepare_output(path)
            write_atomically(path, hashlib.sha256(plan.content).digest() + plan.content)
    except RtdefectError as error:
        log.warning("the rebuilt plans are not cached: %s", error)
    return [plan.content for plan in plans]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rtdefect"


def _read_cached(path: Path) -> bytes | None:
    content = path.read_bytes() if path.is_file() else b""
    digest, plan = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return plan if digest == hashlib.sha256(plan).digest() else None
