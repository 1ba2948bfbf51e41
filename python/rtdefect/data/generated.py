"""Generated strip pictures, for the demo and the tests. They prove the plumbing, never accuracy."""

import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels, encode_picture
from rtdefect.data.samples import OK_CLASS

Layer = NDArray[np.float32]  # grey levels to add to the surface


def clean_surface(height_px: int, width_px: int, rng: np.random.Generator, level: float | None = None) -> Layer:
    """Fine grain, with streaks along the rolling direction, which runs down the picture."""
    streaks = cv2.blur(rng.standard_normal((height_px, width_px), np.float32), (1, 25)) * 14
    grain = rng.standard_normal((height_px, width_px), np.float32) * 4
    return np.float32(rng.uniform(90, 170) if level is None else level) + streaks + grain


def _point(size_px: int, rng: np.random.Generator, margin: float = 0.2) -> tuple[int, int]:
    x, y = (rng.uniform(margin, 1 - margin, 2) * size_px).astype(int).tolist()
    return x, y


def _scratch(layer: Layer, rng: np.random.Generator) -> None:
    size = len(layer)
    x, _ = _point(size, rng)
    lean = int(rng.uniform(-0.08, 0.08) * size)
    cv2.line(layer, (x, size // 10), (x + lean, size - size // 10), rng.uniform(50, 80), int(rng.integers(1, 3)))


def _pits(layer: Layer, rng: np.random.Generator) -> None:
    for _ in range(rng.integers(25, 50)):
        cv2.circle(layer, _point(len(layer), rng, 0.1), int(rng.integers(1, 3)), -rng.uniform(40, 70), -1)


def _patch(layer: Layer, rng: np.random.Generator) -> None:
    axes = (rng.uniform(0.1, 0.2, 2) * len(layer)).astype(int).tolist()
    cv2.ellipse(layer, _point(len(layer), rng, 0.3), axes, rng.uniform(0, 180), 0, 360, -rng.uniform(40, 65), -1)
    cv2.GaussianBlur(layer, (0, 0), 2, layer)


def _crack(layer: Layer, rng: np.random.Generator) -> None:
    size = len(layer)
    xs = np.linspace(0.1, 0.9, 12) * size
    ys = _point(size, rng, 0.3)[1] + np.cumsum(rng.normal(0, size / 50, 12))
    cv2.polylines(layer, [np.stack([xs, ys], 1).astype(np.int32)], False, -rng.uniform(50, 80), 2)


DEFECTS: dict[str, Callable[[Layer, np.random.Generator], None]] = {
    "crack": _crack,
    "patch": _patch,
    "pits": _pits,
    "scratch": _scratch,
}


def defect_layer(name: str, size_px: int, rng: np.random.Generator) -> Layer:
    layer = np.zeros((size_px, size_px), np.float32)
    DEFECTS[name](layer, rng)
    return layer


def to_pixels(surface: Layer) -> Pixels:
    return surface.clip(0, 255).astype(np.uint8)


def strip_picture(name: str, size_px: int, rng: np.random.Generator) -> Pixels:
    """Clean surface for `ok`, else surface with the named defect."""
    surface = clean_surface(size_px, size_px, rng)
    return to_pixels(surface if name == OK_CLASS else surface + defect_layer(name, size_px, rng))


def write_dataset(
    folder: Path, per_class: int = 100, size_px: int = 200, seed: int = 0, names: tuple[str, ...] = (OK_CLASS, *DEFECTS)
) -> Path:
    rng = np.random.default_rng(seed)
    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            picture = encode_picture(strip_picture(name, size_px, rng), ".png")
            (folder / name / f"{name}_{index}.png").write_bytes(picture)
    return folder


if __name__ == "__main__":
    write_dataset(Path(sys.argv[1]))
