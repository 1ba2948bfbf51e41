"""A data set as examples to enrol."""

import logging
from collections import defaultdict

from rtdefect.data.dataset import read_dataset
from rtdefect.data.frames import Frame
from rtdefect.data.regions import is_outlined, window_crops
from rtdefect.data.samples import match_class
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.runtime.card import Card

log = logging.getLogger(__name__)


def examples_in(data: StrPath, card: Card) -> dict[str, list[Frame]]:
    """Its training part. A window engine gets windows around the outlines, and keeps its calibrated clean class."""
    examples: dict[str, list[Frame]] = defaultdict(list)
    ok_class = card.classes.ok_class
    samples = read_dataset(data, ok_class, allow_empty_classes=False)
    samples = [sample for sample in samples if sample.split in (None, "train")]
    if card.window:
        defective = [sample for sample in samples if not match_class(sample.label, (ok_class,))]
        if len(defective) < len(samples):
            log.warning("the clean frames are left out: only training changes a window engine's %s", ok_class)
        samples = defective
    for sample in samples:
        if not (card.window and is_outlined(sample)):
            examples[sample.label].append(sample.path)
        elif crops := window_crops(sample, card.frames.trained_height_px, card.frames.bit_depth):
            for label, windows in crops.items():
                examples[label] += windows
        else:
            log.warning("%s has an empty outline, and is left out", sample.path)
    if not examples:
        raise InputError(f"{data} has nothing to enrol; its val and test parts are never used for that")
    return examples
