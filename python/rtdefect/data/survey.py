"""Decoding a data set once, to learn each picture's size and to recognise identical ones."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import Pixels
from rtdefect.data.samples import Sample
from rtdefect.errors import InputError
from rtdefect.progress import tracked

log = logging.getLogger(__name__)

_KEEP_FIRST = ("train", None, "val", "test")


@dataclass(frozen=True)
class Picture:
    sample: Sample
    fingerprint: str
    height_px: int
    width_px: int

    @property
    def label(self) -> str:
        return self.sample.label


def fingerprint(grey: Pixels) -> str:
    """Equal for equal pixels under any name or lossless format, and too short to reveal them."""
    return hashlib.blake2b(repr(grey.shape).encode() + grey.tobytes(), digest_size=8).hexdigest()


def survey(samples: Sequence[Sample], bit_depth: int | None) -> list[Picture]:
    """Decodes every picture, and names all the unreadable ones in one error."""
    pictures, faults = [], []
    for sample in tracked(samples, "Reading pictures"):
        try:
            grey = to_grey(sample.path, bit_depth)
        except InputError as error:
            faults.append(str(error))
        else:
            pictures.append(Picture(sample, fingerprint(grey), *grey.shape))
    if faults:
        more = [f"and {len(faults) - 10} more"] if len(faults) > 10 else []
        raise InputError("\n".join(faults[:10] + more))
    return pictures


def distinct(pictures: Sequence[Picture]) -> list[Picture]:
    """Keeps one of each set of identical pictures, and none where the copies' labels disagree.

    A copy that a given split trains on is the one kept, so no held-out picture was also trained on.
    """
    copies: dict[str, list[Picture]] = defaultdict(list)
    for picture in pictures:
        copies[picture.fingerprint].append(picture)
    kept = []
    for group in copies.values():
        if rival := next((copy for copy in group if copy.label != group[0].label), None):
            log.warning(
                "%s and %s are one picture under two classes; both are left out",
                group[0].sample.path,
                rival.sample.path,
            )
        else:
            kept.append(min(group, key=lambda copy: _KEEP_FIRST.index(copy.sample.split)))
    if repeats := len(pictures) - len(copies):
        log.info("%d pictures repeat another and count once", repeats)
    return kept
