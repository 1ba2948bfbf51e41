"""Which networks to try, and how long each may train."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rtdefect.training.options import LieOptions, OdnetOptions, Options, SokdOptions

_TRAINING_SHARE = 0.6  # of the budget; the rest goes to reading, exporting, building and scoring
_MINUTES_PER_TRIAL = 9  # of one core, for each past the first two: a few trained well beat many cut short


@dataclass(frozen=True)
class Trial:
    name: str
    options: Options
    weight: float  # its share of the training time


def _ladder(pretrained: bool) -> Iterator[Trial]:
    """In the order in which a larger budget adds them: both ends of the range come first."""
    yield Trial("sokd slim", SokdOptions(teacher="none"), 1)
    if pretrained:
        yield Trial("odnet 160 px", OdnetOptions(size_px=160, epochs=40), 1.5)
        yield Trial("odnet 96 px", OdnetOptions(size_px=96, epochs=40), 0.7)
        yield Trial("odnet 224 px", OdnetOptions(size_px=224, epochs=40), 2.5)
    yield Trial("sokd slim x2 128 px", SokdOptions(teacher="none", width=2, size_px=128), 1)
    if pretrained:
        yield Trial("lie 128 px", LieOptions(epochs=40), 1)
    yield Trial("sokd slim 64 px", SokdOptions(teacher="none", size_px=64), 0.6)
    yield Trial("sokd Unit-2 128 px", SokdOptions(teacher="none", unit="bottleneck", units=2, size_px=128), 1.5)


def plan_trials(shared: Options, minutes: float, workers: int, pretrained: bool) -> list[Trial]:
    """The longest first, so that the workers end together."""
    ladder, total = list(_ladder(pretrained)), _TRAINING_SHARE * minutes * workers
    trials = ladder[: 2 + int(min(total / _MINUTES_PER_TRIAL, len(ladder)))]
    unit = min(total / sum(trial.weight for trial in trials), total / workers / max(trial.weight for trial in trials))
    settings = {name: getattr(shared, name) for name in ("seed", "bit_depth", "ok_class", "unknown_rate", "codes_from")}
    timed = (replace(t, options=replace(t.options, minutes=unit * t.weight, **settings)) for t in trials)
    return sorted(timed, key=lambda trial: -trial.weight)
