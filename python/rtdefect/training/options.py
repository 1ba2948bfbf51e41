"""What every training method can be told. Importing this needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from rtdefect.data.frames import check_bit_depth
from rtdefect.data.samples import OK_CLASS
from rtdefect.errors import InputError
from rtdefect.runtime.fitting import DEFAULT_UNKNOWN_RATE, check_unknown_rate

Preset = Literal["fast", "paper"]
Schedule = Literal["cosine", "step"]
Distillation = Literal["decaying", "constant"]


@dataclass(frozen=True)
class Options:
    """Each field is an option of `rtdefect train`, with its help beside it. None leaves it to the preset."""

    preset: Annotated[Preset, "A small, quick network, or the paper's own."] = "fast"
    epochs: Annotated[int | None, "Passes over the training pictures."] = None
    minutes: Annotated[float | None, "Shorten the schedule, if need be, to end the epochs in this time."] = None
    size_px: Annotated[int | None, "The input has the area of this square, in the pictures' proportions."] = None
    seed: Annotated[int, "Decides the split, the first weights and the augmentation."] = 0
    bit_depth: Annotated[int | None, "The camera's bits per pixel, for 16-bit pictures."] = None
    ok_class: Annotated[str, "The class that is defect-free surface."] = OK_CLASS
    unknown_rate: Annotated[float, "The share of known frames that may be flagged unknown."] = DEFAULT_UNKNOWN_RATE
    window: Annotated[int | None, "Learn windows of this many pixels from outlined and clean frames."] = None
    false_alarm_rate: Annotated[float, "With --window, the share of clean frames that may alarm."] = 0.05
    codes_from: Annotated[Path | None, "Keep the class codes of this engine, model or checkpoint."] = None
    schedule: Annotated[Schedule, "Warm-up and cosine, or two tenfold drops of the learning rate."] = "cosine"

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)
        check_unknown_rate(self.unknown_rate)
        if self.epochs is not None and self.epochs < 0:
            raise InputError(f"--epochs cannot be negative: {self.epochs}")
        if self.size_px is not None and not 32 <= self.size_px <= 2048:
            raise InputError(f"--size-px must be 32 to 2048 px, not {self.size_px}")
        if self.minutes is not None and not self.minutes > 0:
            raise InputError(f"--minutes must be above 0, not {self.minutes}")
        if not 0 < self.false_alarm_rate <= 0.5:
            raise InputError(f"--false-alarm-rate must be above 0 and at most 0.5, not {self.false_alarm_rate}")
        if self.window is None:
            self._refuse("without --window", "false_alarm_rate")
        else:
            self._refuse("with --window, which sets the input's size", "size_px")
        if self.seed < 0:
            raise InputError(f"--seed cannot be negative: {self.seed}")

    def _refuse(self, case: str, *names: str) -> None:
        """An option that would do nothing must not look as if it had worked."""
        if given := next((name for name in names if getattr(self, name) != getattr(type(self), name)), None):
            raise InputError(f"--{given.replace('_', '-')} has no effect {case}; leave it out")


@dataclass(frozen=True)
class SokdOptions(Options):
    """Distil a small student from a frozen ImageNet teacher. For classes with dozens of pictures or more."""

    teacher: Annotated[str | None, "A timm name, a safetensors file named like one, or none."] = None
    unit: Annotated[str | None, "slim, bottleneck, or another of the paper's ten unit types."] = None
    units: Annotated[int, "How many of the paper's units, 1 to 4."] = 1
    width: Annotated[float, "Multiplies every layer's channels."] = 1.0
    distillation: Annotated[Distillation, "Whether the teacher's weight falls to zero."] = "decaying"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None and (self.unit or self.units != 1 or (self.teacher or "none").lower() != "none"):
            raise InputError("--window has no teacher or choice of units; for pretrained weights, train odnet")
        if (self.unit or ("slim" if self.preset == "fast" else "")) == "slim":
            self._refuse("on the slim network; it counts the paper's units", "units")


@dataclass(frozen=True)
class EpisodicOptions(Options):
    backbone: Annotated[str | None, "A timm name, or a safetensors file named like one."] = None
    pretrained: Annotated[bool, "Start the backbone from its ImageNet weights."] = True
    ways: Annotated[int, "Classes in a training episode, at most."] = 10
    shots: Annotated[int, "Pictures per class that make an episode's means."] = 2
    queries: Annotated[int, "Pictures per class that an episode classifies."] = 2
    learning_rate: Annotated[float | None, "At the top of the schedule."] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ways < 2 or min(self.shots, self.queries) < 1:
            raise InputError("--ways must be at least 2, and --shots and --queries at least 1")
        if self.learning_rate is not None and not 0 < self.learning_rate < 1:
            raise InputError(f"--learning-rate must lie between 0 and 1, not {self.learning_rate}")


@dataclass(frozen=True)
class OdnetOptions(EpisodicOptions):
    """Train ODNet on episodes. For enrolling new classes from a few pictures."""

    decomposition: Annotated[bool, "Keep the layer's columns orthogonal."] = True
    skip: Annotated[bool, "Add the plain layer beside the orthogonal one."] = True
    distance: Annotated[Literal["euclidean", "cosine"], "With --preset paper; fast has unit vectors."] = "euclidean"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None:
            episodic = "ways", "shots", "queries", "learning_rate", "decomposition", "skip", "distance"
            self._refuse("with --window, which trains no episodes", *episodic)


@dataclass(frozen=True)
class LieOptions(EpisodicOptions):
    """Train the Lie-group detector on episodes. For enrolling new classes, and adapting to the line."""

    attention: Annotated[Literal["intrinsic", "se", "cbam", "simam", "none"], "The attention block."] = "intrinsic"
    attention_from: Annotated[int, "The first of the paper's five stages that has attention."] = 1
    distance: Annotated[Literal["log", "euclidean"], "Between logarithms of the features, or the features."] = "log"
    update: Annotated[bool, "Update an episode's means from its queries."] = True
    loss: Annotated[Literal["three-part", "cross-entropy"], "The paper's loss, or its first term."] = "three-part"
    width: Annotated[float, "Multiplies the channels of the paper's backbone."] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.attention_from <= 5:
            raise InputError(f"--attention-from must be 1 to 5, not {self.attention_from}")
        if self.backbone or self.preset == "fast":
            self._refuse("on a pretrained backbone; it shapes the paper's", "attention_from", "width")
        if self.window is not None:
            raise InputError(
                "this attention pools the whole picture, so windows cannot share it; train sokd or odnet with "
                "--window, or train lie on cut-out pictures with an ok class, which `inspect` runs tiled"
            )


METHODS: dict[str, type[Options]] = {"sokd": SokdOptions, "odnet": OdnetOptions, "lie": LieOptions}
