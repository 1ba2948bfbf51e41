"""Building an engine: try every candidate, race those that pass, and write the winner."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rtdefect.backends import check_types
from rtdefect.backends.tensorrt.compiler import BARE_PROFILES, Target, compile_plan, find_target
from rtdefect.builder import graphs
from rtdefect.builder.candidates import list_candidates
from rtdefect.builder.cutting import has_attention
from rtdefect.builder.evidence import Evidence, gather_evidence
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.trial import Outcome, Trials
from rtdefect.errors import UnavailableError, VerificationError
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.runtime.card import Card
from rtdefect.runtime.engine_file import EngineFile, Program
from rtdefect.runtime.head import append_head
from rtdefect.runtime.selftest import probe_frames
from rtdefect.runtime.startup import Placement, start
from rtdefect.runtime.storage import open_engine, prepare_engine_output, save_engine, with_bit_depth
from rtdefect.timing.clock import time_in_turns

log = logging.getLogger(__name__)

_RACE_S = 0.3  # per candidate


def build(
    source: StrPath,
    output: StrPath,
    recipe: Recipe | None = None,
    calibration: StrPath | None = None,
    *,
    bit_depth: int | None = None,
    device: int = 0,
    force: bool = False,
) -> EngineFile:
    """`source` is a model, an engine or a starter. Nothing is written unless a candidate passes the guard."""
    recipe, output = recipe or Recipe(), Path(output)
    opened = open_engine(source)
    model = opened.content if bit_depth is None else with_bit_depth(opened.content, bit_depth)
    placement = Placement.of(recipe.threads, device)
    prepare_engine_output(output, model.card.classes, force)
    if recipe.emit_plan:
        prepare_output(plan_path(output), source)
    candidates = list_candidates(recipe, calibration is not None, has_attention(graphs.from_bytes(model.network)))
    target = _tensorrt_target(recipe, device) if any(c.backend == "tensorrt" for c in candidates) else None
    candidates = [candidate for candidate in candidates if target or candidate.backend != "tensorrt"]
    evidence = gather_evidence(Path(calibration), model) if calibration else None
    is_remote = target is not None and target.device is None

    trials = Trials(model, evidence, recipe, placement)
    outcomes = []
    for candidate in candidates:
        log.info("trying %s", candidate)
        outcomes.append(trials.run(candidate, target if candidate.backend == "tensorrt" else None))
        if is_remote and outcomes[-1].program:
            break
    passed = [outcome for outcome in outcomes if outcome.program]
    if not passed:
        reasons = "; ".join(f"{outcome.candidate}: {outcome.finding.objection}" for outcome in outcomes)
        raise VerificationError(
            f"no candidate passed, so {output} was not written ({reasons}); try --precision auto, "
            "or accept some loss with --max-drop"
        )
    if is_remote:
        log.warning(
            "there is no such GPU here, so nothing was timed and the guard ran the typed graph on the CPU; "
            "the self-test at first load will check the plan itself"
        )
    else:
        passed = _race(passed, model.card, placement)

    programs = _portable_programs(passed) if recipe.portable else _programs(passed[:1])
    record = _record(
        [*passed, *(outcome for outcome in outcomes if not outcome.program)], evidence, placement, is_remote
    )
    engine = EngineFile(model.card, model.network, programs, record)
    bare_plan = _bare_plan(trials, passed[0], model.card, target) if recipe.emit_plan and target else None
    save_engine(engine, output, force, opened.id if opened.path.resolve() == output.resolve() else None)
    if bare_plan:
        write_atomically(plan_path(output), bare_plan)
    return engine


def plan_path(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.rtd')}.plan")


def _tensorrt_target(recipe: Recipe, device: int) -> Target | None:
    try:
        return find_target(recipe.gpu_arch, device)
    except UnavailableError as error:
        if recipe.wants_tensorrt:
            raise
        log.warning("tensorrt is left out: %s", error)
        return None


def _race(passed: list[Outcome], card: Card, placement: Placement) -> list[Outcome]:
    """Fastest first, from one frame to its verdict. Each is started just as `load` will start it."""
    frames = [probe_frames(*card.frames.shape)[0]]
    with ExitStack() as stack:
        pipelines = [stack.enter_context(closing(start(p, card, placement, p.name))) for p in _programs(passed)]
        timings = time_in_turns([partial(pipeline.decide, frames, card.classes) for pipeline in pipelines], _RACE_S)
    order = sorted(range(len(passed)), key=lambda index: timings[index].p50_ms)
    return [replace(passed[index], latency_ms=timings[index].p50_ms) for index in order]


def _programs(outcomes: list[Outcome]) -> tuple[Program, ...]:
    return tuple(outcome.program for outcome in outcomes if outcome.program)


def _portable_programs(ranked: list[Outcome]) -> tuple[Program, ...]:
    """The fastest, and the runners-up down to the first that every machine can run."""
    programs = []
    for program in _programs(ranked):
        programs.append(replace(program, needs_int8_dot_product=program.precision == "int8"))
        if (program.backend, program.precision) == ("onnxruntime", "fp32"):
            break
    return tuple(programs)


def _bare_plan(trials: Trials, winner: Outcome, card: Card, target: Target) -> bytes:
    model = append_head(graphs.to_inlined_proto(trials.typer.whole(winner.candidate)), card.classes)
    plan = compile_plan(model.SerializeToString(), target, BARE_PROFILES)
    check_types(plan.convolutions, winner.candidate.precision, len(winner.candidate.float_layers))
    return plan.content


def _record(
    outcomes: list[Outcome], evidence: Evidence | None, placement: Placement, is_remote: bool
) -> dict[str, Any]:
    return {
        "threads": placement.threads,
        "checked_on": "the typed graph, on the CPU" if is_remote else "the built program",
        "calibration_pictures": len(evidence.calibration) if evidence else 0,
        "guard_pictures": len(evidence.guard) if evidence else 0,
        "guard_pictures_trained_on": evidence.guard_trained if evidence else 0,
        "race": [
            {
                "candidate": str(outcome.candidate),
                "latency_ms": outcome.latency_ms,
                "float_layers": outcome.candidate.float_layers,
                "changed_verdicts": outcome.finding.changed,
                "objection": outcome.finding.objection,
            }
            for outcome in outcomes
        ],
    }
