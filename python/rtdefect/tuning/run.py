"""Tuning: train on every core, then build, score and time on a quiet machine."""

import logging
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np

from rtdefect.backends import why_unavailable
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.data.split import Splits
from rtdefect.errors import FormatError, InputError, RtdefectError, UnavailableError, VerificationError
from rtdefect.evaluation.drift import score_drifts
from rtdefect.evaluation.scoring import evaluate
from rtdefect.export.run import export
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.models.pretrained import imagenet_network
from rtdefect.models.taps import FAST_BACKBONE
from rtdefect.report.plots import accuracy_against_latency
from rtdefect.runtime.engine import load
from rtdefect.runtime.engine_file import Precision
from rtdefect.runtime.fitting import assign_codes
from rtdefect.runtime.startup import Placement, usable_cores
from rtdefect.runtime.storage import check_overwrite, open_engine, save_engine
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.latency import camera_frames
from rtdefect.training.corpus import class_names, read_splits
from rtdefect.training.method import training_device
from rtdefect.training.options import Options
from rtdefect.training.run import run_hash, table_of, train
from rtdefect.tuning.choice import Entrant, choose
from rtdefect.tuning.plan import Trial, plan_trials

log = logging.getLogger(__name__)

_MAX_WORKERS = 8
_TIMING_S = 0.3


@dataclass(frozen=True)
class Tuning:
    entrants: list[Entrant]
    chosen: Entrant
    plot: Path


def tune(
    data: StrPath,
    output: StrPath,
    options: Options | None = None,
    *,
    minutes: float = 30,
    max_latency_ms: float | None = None,
    threads: int | None = None,
    pretrained: bool = True,
    force: bool = False,
) -> Tuning:
    """`threads` is what the line will give the engine. Called again after an interruption, it resumes."""
    if not (minutes > 0 and (max_latency_ms is None or max_latency_ms > 0)):
        raise InputError("--minutes and --max-latency-ms must be above 0")
    deadline_s, output, options = time.monotonic() + 60 * minutes, Path(output), options or Options()
    prepare_output(output, data)
    splits, options = read_splits(data, options)
    if output.exists():
        with suppress(FormatError):  # no line can be loading that
            open_engine(output)
            options = replace(options, codes_from=options.codes_from or output)
    check_overwrite(output, _labels_to_come(splits, options), force)
    work = output.with_name(f"{output.name}.work")
    folder = work / run_hash(splits, (options, minutes))[:12]
    workers = 1 if training_device().type == "cuda" else min(usable_cores(), _MAX_WORKERS)
    trials = plan_trials(options, minutes, workers, pretrained and _has_backbone())
    log.info("training %s", ", ".join(trial.name for trial in trials))
    jobs = (joblib.delayed(_train)(data, trial, folder) for trial in trials)
    # joblib renews a worker whose memory has grown, as it does with each larger network, and warns of a leak.
    warnings.filterwarnings("ignore", "A worker stopped", module="joblib")
    models = dict(_finished(trials, joblib.Parallel(min(workers, len(trials)), return_as="generator")(jobs)))

    entrants: list[Entrant] = []
    lower: tuple[Precision, ...] = ("int8",) if why_unavailable("tensorrt") else ("fp16", "int8")
    for name, model in models.items():
        entrants += _enter(name, model, "fp32", data, threads)
    if not entrants:
        raise VerificationError("no network could be trained and built; the warnings above say why")
    slowest_s = 0.0
    for base in sorted(entrants, key=lambda entrant: -entrant.accuracy):
        for precision in lower:
            if (started_s := time.monotonic()) + slowest_s < deadline_s:
                name = base.name.removesuffix(" fp32")
                entrants += _enter(name, models[name], precision, data, threads)
                slowest_s = max(slowest_s, time.monotonic() - started_s)

    entrants = _timed(entrants, threads)
    chosen, plot = choose(entrants, max_latency_ms), output.with_name(f"{output.stem}.tuning.svg")
    save_engine(open_engine(chosen.path).content, output, force)
    points = [(entrant.name, entrant.latency_ms, entrant.accuracy) for entrant in entrants]
    write_atomically(plot, accuracy_against_latency(points, entrants.index(chosen)).encode())
    shutil.rmtree(work)
    return Tuning(entrants, chosen, plot)


def _labels_to_come(splits: Splits, options: Options) -> dict[int, str]:
    names = class_names(splits.train)
    codes = assign_codes(names, table_of(options.codes_from) if options.codes_from else None)[0]
    return dict(zip(codes, names, strict=True))


def _has_backbone() -> bool:
    try:
        imagenet_network(FAST_BACKBONE)
    except UnavailableError as error:
        log.warning("only networks that start from scratch are tried: %s", error)
        return False
    return True


@contextmanager
def _quietly() -> Iterator[None]:
    """Every trial would repeat what has been said about the data once."""
    logger = logging.getLogger("rtdefect")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _train(data: StrPath, trial: Trial, folder: Path) -> Path | RtdefectError:
    checkpoint, model = (folder / f"{trial.name}.{suffix}" for suffix in ("safetensors", "onnx"))
    try:
        if not checkpoint.exists():
            with _quietly():
                train(data, checkpoint, trial.options)
        if not model.exists():
            export(checkpoint, model)
    except VerificationError as error:  # one network that diverges need not end the search
        return error
    return model


def _finished(trials: list[Trial], results: Iterator[Path | RtdefectError]) -> Iterator[tuple[str, Path]]:
    for trial, result in zip(trials, results, strict=True):
        if isinstance(result, Path):
            log.info("trained %s", trial.name)
            yield trial.name, result
        else:
            log.warning("%s is left out: %s", trial.name, result)


def _enter(name: str, model: Path, precision: Precision, data: StrPath, threads: int | None) -> list[Entrant]:
    """Small validation sets tie often, and drifted copies of them break the ties in the way that matters."""
    path = model.with_name(f"{name} {precision} on {Placement.of(threads).threads} threads.rtd")
    try:
        if not path.exists():
            with _quietly():
                build(model, path, Recipe(precision=precision, threads=threads), None if precision == "fp32" else data)
    except RtdefectError as error:
        log.info("%s %s is left out: %s", name, precision, error)
        return []
    with load(path, threads) as engine:
        scores = [score.accuracy for score in score_drifts(engine, evaluate(engine, data, "val")).values()]
    return [Entrant(f"{name} {precision}", path, float(np.mean(scores)), scores[0])]


def _timed(entrants: list[Entrant], threads: int | None) -> list[Entrant]:
    with ExitStack() as stack:
        engines = [stack.enter_context(load(entrant.path, threads)) for entrant in entrants]
        timings = time_in_turns([partial(each.predict, camera_frames(each, 1)[0]) for each in engines], _TIMING_S)
    timed = (replace(entrant, latency_ms=timing.p50_ms) for entrant, timing in zip(entrants, timings, strict=True))
    return sorted(timed, key=lambda entrant: entrant.latency_ms)
