"""Splitting distinct pictures into training, validation and test."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rtdefect.data.samples import Split
from rtdefect.data.survey import Picture

VAL_SHARE = 0.1
TEST_SHARE = 0.1
CLEAN_VAL_SHARE = 1 / 3


@dataclass(frozen=True)
class Splits:
    train: list[Picture]
    val: list[Picture]
    test: list[Picture]


def split_pictures(pictures: Sequence[Picture], seed: int, clean_class: str | None = None) -> Splits:
    """Keeps a given split, and deals the other pictures of each class 80/10/10.

    A class with no given validation pictures lends some from training. The deal depends on the seed and
    the pixels alone, so renaming or reordering files changes nothing.

    For a window network, give the `clean_class`: a third of it validates, to set the threshold, and nothing
    is dealt to test, since defective frames are scarce.
    """
    validated = {picture.label for picture in pictures if picture.sample.split == "val"}
    groups: dict[tuple[str, Split | None], list[Picture]] = defaultdict(list)
    for picture in shuffled(pictures, seed):
        groups[picture.label, picture.sample.split].append(picture)

    splits = Splits([], [], [])
    for (label, given), group in groups.items():
        if given is not None and (given != "train" or label in validated):
            getattr(splits, given).extend(group)
            continue
        test_count = 0 if given or clean_class else round(len(group) * TEST_SHARE)
        val_count = round(len(group) * (CLEAN_VAL_SHARE if label == clean_class else VAL_SHARE))
        val_count = max(val_count, 1) if len(group) > 1 else 0
        splits.test.extend(group[:test_count])
        splits.val.extend(group[test_count : test_count + val_count])
        splits.train.extend(group[test_count + val_count :])
    return splits


def shuffled(pictures: Sequence[Picture], seed: int) -> list[Picture]:
    return sorted(pictures, key=lambda p: hashlib.blake2b(f"{seed}:{p.fingerprint}".encode()).digest())
