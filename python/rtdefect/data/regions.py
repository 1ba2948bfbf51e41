"""Where the defects lie in a large frame, from its boxes or its mask."""

import cv2
import numpy as np

from rtdefect.data.frames import to_grey
from rtdefect.data.masks import read_mask
from rtdefect.data.pictures import Pixels
from rtdefect.data.samples import Sample
from rtdefect.errors import InputError

_CROPS_PER_CLASS = 8  # of one frame


def is_outlined(sample: Sample) -> bool:
    return bool(sample.boxes or sample.mask)


def defect_masks(sample: Sample, shape: tuple[int, ...]) -> dict[str, Pixels]:
    """Per class that the frame shows, 1 where it lies and 0 elsewhere."""
    masks: dict[str, Pixels] = {}
    for box in sample.boxes:
        masks.setdefault(box.label, np.zeros(shape, np.uint8))[box.top : box.bottom, box.left : box.right] = 1
    if sample.mask:
        levels = masks[sample.label] = read_mask(sample.mask)
        if levels.shape != shape:
            raise InputError(
                f"{sample.mask} is {levels.shape[1]}x{levels.shape[0]}, and its picture {shape[1]}x{shape[0]}; "
                "save the mask at the picture's size"
            )
    return {label: mask for label, mask in masks.items() if mask.any()}


def window_crops(sample: Sample, window_px: int, bit_depth: int | None) -> dict[str, list[Pixels]]:
    """Per class, windows centred on the parts of the frame that hold most of it."""
    grey = to_grey(sample.path, bit_depth)
    padded = np.pad(grey, (window_px // 2, window_px), "reflect")
    crops: dict[str, list[Pixels]] = {}
    reach = window_px // 3
    for label, mask in defect_masks(sample, grey.shape).items():
        left, top, width, height = cv2.boundingRect(mask)
        marked = mask[top : top + height, left : left + width].astype(np.float32)
        density = cv2.GaussianBlur(marked, (0, 0), reach / 3, borderType=cv2.BORDER_CONSTANT) * marked
        crops[label] = []
        while len(crops[label]) < _CROPS_PER_CLASS and density.any():
            row, column = divmod(int(density.argmax()), width)
            crops[label].append(padded[top + row :, left + column :][:window_px, :window_px].copy())
            density[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach] = 0
    return crops
