"""Folders of images/ beside masks/."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from rtdefect.data.pictures import Pixels, find_files, read_picture
from rtdefect.data.samples import Sample, clean_label
from rtdefect.errors import InputError

DEFECT_CLASS = "defect"

_MASK_ENDING = re.compile(r"[ _.-](mask|gt|label)$", re.IGNORECASE)
_MAX_INDEX_LEVELS = 16


def read_masked(images: Path, masks: Path, ok_class: str) -> list[Sample]:
    """A picture's class is its folder. Outside any folder, it is `defect` if its mask marks something."""
    pictures, by_stem = find_files(images), defaultdict(list)
    for picture in pictures:
        by_stem[picture.stem].append(picture)
    mask_of = {}
    for mask in find_files(masks):
        found = by_stem.get(mask.stem) or by_stem.get(_MASK_ENDING.sub("", mask.stem), [])
        if len(found) > 1:
            found = [each for each in found if each.parent.relative_to(images) == mask.parent.relative_to(masks)]
        if len(found) != 1:  # or its picture might pass as clean
            raise InputError(f"{mask} does not match one picture in {images}; name and file it like its picture")
        mask_of[found[0]] = mask

    def label(picture: Path) -> str:
        if picture.parent != images:
            return clean_label(picture.relative_to(images).parts[0])
        return DEFECT_CLASS if picture in mask_of and read_mask(mask_of[picture]).any() else ok_class

    return [Sample(picture, label(picture), mask=mask_of.get(picture)) for picture in pictures]


def read_mask(path: Path) -> Pixels:
    """1 where it marks. A mask of many levels was blurred or compressed; one of a few holds indices or colours."""
    levels = read_picture(path)
    levels = levels.max(2) if levels.ndim == 3 else levels
    counts = np.bincount(levels.ravel())
    is_indexed = np.count_nonzero(counts) <= _MAX_INDEX_LEVELS and path.suffix.lower() not in (".jpg", ".jpeg")
    return (levels > (0 if is_indexed else (len(counts) - 1) // 2)).astype(np.uint8)
