"""Generated frames and coils, with defects at known places. They prove the plumbing, never accuracy."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rtdefect.data.generated import DEFECTS, clean_surface, defect_layer, to_pixels
from rtdefect.data.pictures import Pixels, encode_picture
from rtdefect.data.samples import OK_CLASS

_BACKGROUND_LEVEL = 6


@dataclass(frozen=True)
class Mark:
    name: str
    row: int  # of its square's centre
    column: int
    size_px: int = 80


def write_frames(folder: Path, defective: int = 12, clean: int = 120, seed: int = 0) -> Path:
    """images/ and masks/ for `train --window`, with `defective` frames of each class."""
    rng = np.random.default_rng(seed)
    for name, count in {OK_CLASS: clean, **dict.fromkeys(DEFECTS, defective)}.items():
        for index in range(count):
            surface = clean_surface(256, 384, rng)
            layer = np.zeros_like(surface)
            if name != OK_CLASS:
                size = int(rng.integers(48, 112))
                top, left = rng.integers(0, np.subtract(surface.shape, size))
                layer[top : top + size, left : left + size] = defect_layer(name, size, rng)
            for kind, pixels in (("images", surface + layer), ("masks", (abs(layer) > 15) * np.float32(255))):
                _write(folder / kind / name / f"{name}_{index}.png", to_pixels(pixels))
    return folder


def coil_frames(
    marks: Sequence[Mark], frames: int, shape: tuple[int, int] = (1000, 1024), margin_px: int = 0, seed: int = 0
) -> Iterator[Pixels]:
    """With `margin_px` of dark background on each side. A mark may lie across two frames."""
    height, width = shape
    rng = np.random.default_rng(seed)
    layers = [(mark, defect_layer(mark.name, mark.size_px, rng)) for mark in marks]
    for start in range(0, frames * height, height):
        surface = clean_surface(height, width, rng, 130)
        for mark, layer in layers:
            if abs(mark.row - start - height / 2) < height / 2 + mark.size_px:
                corner = np.array([[1, 0, mark.column], [0, 1, mark.row - start]], np.float32)
                corner[:, 2] -= mark.size_px // 2
                surface += cv2.warpAffine(layer, corner, (width, height))
        surface[:, :margin_px] = surface[:, width - margin_px :] = _BACKGROUND_LEVEL
        yield to_pixels(surface)


def write_coil(folder: Path) -> Path:
    """Twenty metres at 0.5 mm: a roll's mark every 1.885 m, some stray defects, and a lamp that fails for a frame."""
    rng = np.random.default_rng(1)
    roll = [Mark("patch", row, 1150) for row in range(2500, 40_000, 3770)]
    names = [name for name in DEFECTS if name != "patch"] * 3
    strays = [Mark(name, int(rng.integers(500, 39_500)), int(rng.integers(200, 1000))) for name in names]
    for index, frame in enumerate(coil_frames(roll + strays, 40, (1000, 1536), margin_px=64)):
        _write(folder / f"frame_{index}.bmp", frame // 40 if index == 26 else frame)
    return folder


def _write(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_picture(pixels, path.suffix))


if __name__ == "__main__":
    write_frames(Path(sys.argv[1], "frames"))
    write_coil(Path(sys.argv[1], "coil"))
