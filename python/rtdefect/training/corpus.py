"""A data set made ready for training: split, labelled by number, and resized once."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.dataset import read_dataset
from rtdefect.data.frames import FrameSpec
from rtdefect.data.pictures import Pixels, natural_key
from rtdefect.data.samples import OK_CLASS, clean_label, match_class
from rtdefect.data.split import Splits, split_pictures
from rtdefect.data.survey import Picture, distinct, survey
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.progress import tracked
from rtdefect.runtime.classes import check_class_name
from rtdefect.training.options import Options
from rtdefect.training.spill import spilled

log = logging.getLogger(__name__)

OptionsT = TypeVar("OptionsT", bound=Options)

_MIN_SIDE_PX = 32


@dataclass(frozen=True, eq=False)
class Part:
    pictures: list[Picture]
    frames: Pixels  # NxHxW, on disk
    targets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.pictures)


@dataclass(frozen=True, eq=False)
class Corpus:
    names: tuple[str, ...]
    spec: FrameSpec
    train: Part
    val: Part
    test: Part
    novel: Part  # validation pictures of classes that are not trained, as a few-shot split gives them


def read_splits(data: StrPath, options: OptionsT) -> tuple[Splits, OptionsT]:
    """With the options, in which `ok_class` is now spelled as the data spells it."""
    samples = read_dataset(data, options.ok_class)
    labels = tuple(sorted({sample.label for sample in samples}))
    if len(labels) < 2:
        raise InputError(f"{data} has one class, {labels[0]}; add pictures of another, such as ok")
    for label in labels:
        check_class_name(label)
    if ok_class := match_class(clean_label(options.ok_class), labels):
        options = replace(options, ok_class=ok_class)
    elif options.ok_class != OK_CLASS:
        raise InputError(f"--ok-class is {options.ok_class}, and the classes of {data} are {', '.join(labels)}")
    clean_class = options.ok_class if options.window else None
    splits = split_pictures(distinct(survey(samples, options.bit_depth)), options.seed, clean_class)
    counts = Counter(picture.label for picture in splits.train)
    if len(counts) < 2 or not counts.keys() & {picture.label for picture in splits.val}:
        raise InputError(f"{data} is too small: training needs two classes of at least two distinct pictures")
    if scarce := sorted(name for name, count in counts.items() if count < 10):
        log.warning("fewer than 10 training pictures, so expect poor results for: %s", ", ".join(scarce))
    return splits, options


def typical_shape(pictures: Sequence[Picture]) -> tuple[float, float]:
    height, width = np.median([(picture.height_px, picture.width_px) for picture in pictures], axis=0)
    return float(height), float(width)


def shape_with_area(pictures: Sequence[Picture], size_px: float) -> tuple[int, int]:
    """As many pixels as a square of `size_px`, in the pictures' own proportions."""
    height, width = typical_shape(pictures)
    scale = size_px / math.sqrt(height * width)
    return _side(height * scale), _side(width * scale)


def shape_near(pictures: Sequence[Picture], size_px: int) -> tuple[int, int]:
    """The pictures shrunk by the whole factor that comes nearest to `size_px`: the cheapest resize there is."""
    side = math.sqrt(math.prod(typical_shape(pictures)))
    return shape_with_area(pictures, side / max(round(side / size_px), 1))


def _side(length_px: float) -> int:
    return max(round(length_px), _MIN_SIDE_PX)


def load_corpus(splits: Splits, shape: tuple[int, int], bit_depth: int | None) -> Corpus:
    everything = splits.train + splits.val + splits.test
    largest = (max(picture.height_px for picture in everything), max(picture.width_px for picture in everything))
    spec = FrameSpec(*shape, *largest, bit_depth)
    names = class_names(splits.train)
    known = [
        [picture for picture in part if picture.label in names] for part in (splits.train, splits.val, splits.test)
    ]
    novel = [picture for picture in splits.val if picture.label not in names]
    train, val, test = (_load_part(part, names, spec) for part in known)
    return Corpus(names, spec, train, val, test, _load_part(novel, class_names(novel), spec))


def class_names(pictures: Sequence[Picture]) -> tuple[str, ...]:
    return tuple(sorted({picture.label for picture in pictures}, key=natural_key))


def _load_part(pictures: list[Picture], names: tuple[str, ...], spec: FrameSpec) -> Part:
    frames = spilled(spec.prepare(p.sample.path) for p in tracked(pictures, "Resizing")).reshape(-1, *spec.shape)
    index = {name: row for row, name in enumerate(names)}
    return Part(pictures, frames, np.array([index[picture.label] for picture in pictures], np.int64))
