"""The loop that every method runs in: schedule, validation, best weights and resuming."""

import copy
import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from rtdefect.errors import FormatError, VerificationError
from rtdefect.models.checkpoint import read_tensors, write_tensors
from rtdefect.progress import tracked
from rtdefect.training.method import Method
from rtdefect.training.options import Options, Schedule

log = logging.getLogger(__name__)

_WARM_UP = 0.05
_VALIDATIONS = 25
_RECORDED_VALIDATIONS = 4  # where they choose nothing
_MIN_SAVE_INTERVAL_S = 1.0


@dataclass
class Progress:
    run: str  # a hash of the pictures and the options; only the same run resumes
    epoch: int = 0
    share: float = 0.0  # of the schedule
    seconds: float = 0.0
    best_epoch: int = 0
    best_loss: float = 1e30
    curves: list[dict[str, float]] = field(default_factory=list)


def learning_rate_factor(progress: float, schedule: Schedule) -> float:
    if schedule == "step":
        return 0.1 ** min(int(progress * 3), 2)
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


class Loop:
    def __init__(self, method: Method, options: Options, run: str, resume_path: Path) -> None:
        self._method = method
        self._options = options
        self._resume_path = resume_path
        self._optimiser = method.optimiser()
        self._base_rates = [group["lr"] for group in self._optimiser.param_groups]
        self._best: dict[str, Tensor] = {}
        self._progress = Progress(run)
        self._started_s = time.monotonic()
        self._next_save_s = 0.0

    def run(self) -> Progress:
        """Leaves the method with the weights that validated best."""
        method = self._method
        if not self._resume():
            method.prepare()
            self._validate({})
        progress, validations = self._progress, _VALIDATIONS if method.keeps_best else _RECORDED_VALIDATIONS
        self._started_s = time.monotonic() - progress.seconds
        for epoch in tracked(range(progress.epoch, method.epochs), "Training"):
            if progress.share >= 1:
                break
            losses, before = self._train_epoch(epoch), progress.share
            progress.epoch, progress.share = epoch + 1, self._share(epoch + 1)
            if int(progress.share * validations) > int(before * validations):
                self._validate(losses)
            else:
                progress.curves.append({"epoch": progress.epoch, **losses})
            progress.seconds = time.monotonic() - self._started_s
            self._save()
        method.load_state_dict(self._best)
        return progress

    def _share(self, epochs_done: float) -> float:
        """How far along the schedule is: by the epochs, or by the clock if that is ahead."""
        by_clock = (time.monotonic() - self._started_s) / (60 * (self._options.minutes or math.inf))
        return min(max(epochs_done / self._method.epochs, by_clock), 1)

    def _train_epoch(self, epoch: int) -> dict[str, float]:
        rng = np.random.default_rng([self._options.seed, epoch])  # so a resumed run repeats exactly
        torch.manual_seed(int(rng.integers(2**62)))
        batches = self._method.batches(rng)
        method = self._method.train()
        totals: dict[str, Tensor] = {}
        for step, rows in enumerate(batches):
            share = self._share(epoch + step / len(batches))
            for group, rate in zip(self._optimiser.param_groups, self._base_rates, strict=True):
                group["lr"] = rate * learning_rate_factor(share, self._options.schedule)
            losses = method.step(rows, rng, share)
            self._optimiser.zero_grad()
            losses["loss"].backward()
            self._optimiser.step()
            method.after_step()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
            if share == 1:
                break
        if not totals["loss"].isfinite():
            raise VerificationError(f"training diverged in epoch {epoch + 1}; try another --seed")
        return {name: total.item() / (step + 1) for name, total in totals.items()}

    def _validate(self, losses: dict[str, float]) -> None:
        progress, loss = self._progress, self._method.validation_loss()
        progress.curves.append({"epoch": progress.epoch, **losses, "validation": loss})
        if loss < progress.best_loss or not self._best or not self._method.keeps_best:
            progress.best_loss, progress.best_epoch = loss, progress.epoch
            self._best = copy.deepcopy(self._method.state_dict())
        if sum("validation" in point for point in progress.curves) % 5 == 1:
            log.info("epoch %d of %d: validation loss %.4f", progress.epoch, self._method.epochs, loss)

    def _save(self) -> None:
        started_s = time.monotonic()
        if started_s < self._next_save_s:
            return
        sections = {"now": self._method.state_dict(), "best": self._best}
        sections |= {str(index): state for index, state in self._optimiser.state_dict()["state"].items()}
        tensors = {
            f"{s}/{key}": torch.as_tensor(value) for s, state in sections.items() for key, value in state.items()
        }
        write_tensors(self._resume_path, tensors, msgspec.json.encode(self._progress).decode())
        self._next_save_s = started_s + max(_MIN_SAVE_INTERVAL_S, 30 * (time.monotonic() - started_s))

    def _resume(self) -> bool:
        if not self._resume_path.exists():
            return False
        try:
            tensors, text = read_tensors(self._resume_path)
            progress = msgspec.json.decode(text, type=Progress)
        except (FormatError, msgspec.DecodeError):
            progress = None
        if progress is None or progress.run != self._progress.run:
            log.warning("%s is from other pictures or options; starting afresh", self._resume_path)
            return False
        sections: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            section, key = name.split("/", 1)
            sections.setdefault(section, {})[key] = tensor
        self._method.load_state_dict(sections.pop("now"))
        self._best = sections.pop("best")
        state = {int(index): values for index, values in sections.items()}
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
        self._progress = progress
        log.info("resuming after epoch %d", progress.epoch)
        return True
