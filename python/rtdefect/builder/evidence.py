"""Choosing the pictures that calibrate INT8, and the others that judge the result."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.dataset import read_samples
from rtdefect.data.pictures import Pixels
from rtdefect.data.samples import match_class
from rtdefect.data.split import shuffled
from rtdefect.data.survey import Picture, distinct, survey
from rtdefect.errors import InputError
from rtdefect.runtime.dense_graph import block_network
from rtdefect.runtime.engine_file import EngineFile
from rtdefect.runtime.startup import usable_cores
from rtdefect.scanning.cells import decisive_windows

log = logging.getLogger(__name__)

_MIN_PICTURES = 8
_CALIBRATION_PICTURES = 256
_GUARD_PICTURES = 1000
_MIN_GUARD_PER_CLASS = 5  # a class with fewer fresh pictures is guarded by its trained ones too
_FLAT_RANGE = 3  # grey levels


@dataclass(frozen=True, eq=False)
class Evidence:
    calibration: Pixels
    guard: Pixels
    guard_targets: NDArray[np.int64]  # rows of the class table; -1 where the label names none
    guard_trained: int  # guard pictures that the model trained on, for want of others


def gather_evidence(data: Path, model: EngineFile) -> Evidence:
    card = model.card
    pictures = _balanced(distinct(survey(read_samples(data, card.classes.ok_class), card.frames.bit_depth)))
    untested = [p for p in pictures if p.fingerprint not in card.tested_on and p.sample.split != "test"]
    pictures = untested if len(untested) >= _MIN_PICTURES else pictures  # test pictures choose nothing
    if len(pictures) < _MIN_PICTURES:
        raise InputError(f"{data} has {len(pictures)} distinct pictures; calibrating takes at least {_MIN_PICTURES}")

    # Trained pictures calibrate, which leaves the fresh ones to judge.
    trained = [picture for picture in pictures if picture.fingerprint in card.trained_on]
    fresh = [picture for picture in pictures if picture.fingerprint not in card.trained_on]
    calibration = (trained + fresh)[: min(_CALIBRATION_PICTURES, len(pictures) // 2)]
    spent = {picture.fingerprint for picture in calibration}
    guard = [picture for picture in fresh if picture.fingerprint not in spent][:_GUARD_PICTURES]
    counts = Counter(picture.label for picture in guard)
    fill = [p for p in trained if p.fingerprint not in spent and counts[p.label] < _MIN_GUARD_PER_CLASS]
    fill = fill[: _GUARD_PICTURES - len(guard)]
    guard += fill

    calibration_frames, guard_frames = (_inputs(part, model) for part in (calibration, guard))
    is_flat = np.ptp(calibration_frames, axis=(1, 2)) <= _FLAT_RANGE
    if is_flat.mean() >= 0.5:
        raise InputError(
            f"{data} is mostly black or blank pictures, such as {calibration[is_flat.argmax()].sample.path}; "
            "calibrate on pictures of the real surface"
        )
    names = card.classes.names
    rows = {label: names.index(name) for label in {p.label for p in guard} if (name := match_class(label, names))}
    targets = np.array([rows.get(picture.label, -1) for picture in guard])
    if (targets >= 0).any() and (missing := [name for row, name in enumerate(names) if row not in targets]):
        log.warning("%s has no pictures to guard these classes with: %s", data, ", ".join(missing))
    return Evidence(calibration_frames[~is_flat], guard_frames, targets, len(fill))


def _inputs(pictures: list[Picture], model: EngineFile) -> Pixels:
    """For a window network, the window that decides each frame in FP32: any other says nothing about alarms."""
    card, paths = model.card, [picture.sample.path for picture in pictures]
    if not card.window:
        return card.frames.prepare_all(paths)
    return decisive_windows(block_network(model, usable_cores()), paths, card)


def _balanced(pictures: list[Picture]) -> list[Picture]:
    """Shuffled, with the classes taking turns, so that any first few cover them all."""
    seen: Counter[str] = Counter()

    def turn(picture: Picture) -> int:
        seen[picture.label] += 1
        return seen[picture.label]

    return sorted(shuffled(pictures, 0), key=turn)
