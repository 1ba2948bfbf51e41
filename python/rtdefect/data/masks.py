"""Folders of images/ beside masks/."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from rtdefect.data.pictures import Pixels, find_files, read_picture
from rtdefect.data.samples import SPLIT_NAMES, Sample, clean_label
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

    def sample(picture: Path) -> Sample:
        folders, mask = list(picture.parent.relative_to(images).parts), mask_of.get(picture)
        split = SPLIT_NAMES[folders.pop(0).lower()] if folders and folders[0].lower() in SPLIT_NAMES else None
        if folders:
            return Sample(picture, clean_label(folders[0]), split, mask=mask)
        return Sample(picture, DEFECT_CLASS if mask and read_mask(mask).any() else ok_class, split, mask=mask)

    return [sample(picture) for picture in pictures]


def read_mask(path: Path) -> Pixels:
    """1 where it marks. Low or few levels are indices or colours; any others were blurred or compressed."""
    layers = read_picture(path, with_alpha=True)  # this way of decoding ignores EXIF
    is_painted = layers.shape[2:] == (4,) and np.mean(layers[..., 3] == 0) > 0.5  # on a transparent layer
    levels = layers[..., 3] if is_painted else read_picture(path)
    levels = levels.max(2) if levels.ndim == 3 else levels
    used = np.unique(levels[levels > 0])
    peak, is_lossy = int(used.max(initial=0)), path.suffix.lower() in (".jpg", ".jpeg")
    is_indexed = not is_lossy and (len(used) < _MAX_INDEX_LEVELS or peak < 128)
    return (levels > (0 if is_indexed else peak // 2)).view(np.uint8)
