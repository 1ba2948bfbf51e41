"""Taking one candidate through compiling and the guard, raising sensitive layers until it passes."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from rtdefect.backends.tensorrt.compiler import Target
from rtdefect.builder import graphs
from rtdefect.builder.assemble import assemble
from rtdefect.builder.candidates import Candidate
from rtdefect.builder.evidence import Evidence
from rtdefect.builder.guard import Finding, Guard, Runner
from rtdefect.builder.precision import Typer
from rtdefect.builder.recipe import Recipe
from rtdefect.errors import FormatError, InferenceError, VerificationError
from rtdefect.runtime.classes import to_points
from rtdefect.runtime.engine_file import EngineFile, Program
from rtdefect.runtime.selftest import TOLERANCES, SelfTest, probe_frames
from rtdefect.runtime.startup import Placement, open_pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    finding: Finding
    program: Program | None = None  # set if it passed
    latency_ms: float | None = None


class Trials:
    def __init__(self, source: EngineFile, evidence: Evidence | None, recipe: Recipe, placement: Placement) -> None:
        self.typer = Typer(source.network, evidence.calibration if evidence else None, recipe.portable)
        self._card = source.card
        self._placement = placement
        self._probes = probe_frames(*self._card.frames.shape)
        self._sensitivity_frames = evidence.calibration if evidence else self._probes
        reference = partial(graphs.literal_outputs, graphs.to_blob(self.typer.graph))
        self._guard = Guard(reference, self._card, evidence, recipe.max_drop)
        self._rankings: dict[tuple[str, bool], list[str]] = {}

    def run(self, candidate: Candidate, target: Target | None) -> Outcome:
        """Tries the candidate with 0, 1, 2, 4... layers in FP32, up to three quarters of them."""
        try:
            outcome = self._attempt(candidate, target)
            layer_count, count = len(graphs.convolutions(self.typer.graph)), 1
            while not outcome.program and candidate.precision != "fp32" and count <= 0.75 * layer_count:
                log.info("%s: %s; keeping %d layers in FP32", candidate, outcome.finding.objection, count)
                outcome = self._attempt(
                    replace(candidate, float_layers=tuple(self._ranking(candidate)[:count])), target
                )
                count = max(min(2 * count, int(0.75 * layer_count)), count + 1)
        except (VerificationError, FormatError, InferenceError) as error:
            return Outcome(candidate, Finding(str(error)))
        return outcome

    def _ranking(self, candidate: Candidate) -> list[str]:
        key = candidate.precision, candidate.backend == "tensorrt"  # the CPU backends round alike
        if key not in self._rankings:
            frames = self._probes if candidate.precision == "fp16" else self._sensitivity_frames
            self._rankings[key] = self.typer.most_sensitive_layers(candidate, frames)
        return self._rankings[key]

    def _attempt(self, candidate: Candidate, target: Target | None) -> Outcome:
        program = assemble(self.typer, candidate, target, self._card)
        if target and target.device is None:
            return self._judge(candidate, program, partial(graphs.literal_outputs, self.typer.emulation(candidate)))
        with closing(open_pipeline(program, self._card, self._placement)) as pipeline:
            return self._judge(candidate, program, lambda frames: pipeline.outputs(list(frames)))

    def _judge(self, candidate: Candidate, program: Program, run: Runner) -> Outcome:
        finding = self._guard.examine(run, candidate.precision)
        if finding.objection:
            return Outcome(candidate, finding)
        expected = to_points(run(self._probes), self._card.classes.metric)
        return Outcome(
            candidate, finding, replace(program, self_test=SelfTest(expected, TOLERANCES[candidate.precision]))
        )
