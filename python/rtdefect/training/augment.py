"""What a real camera does to a picture: shifts, gain, uneven light, blur, noise and compression."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.pictures import Pixels, compressed

_MAX_SHIFT = 0.12
_MAX_LOG_ZOOM = 0.15
_MAX_LOG_GAIN = 0.4
_MAX_GRADIENT = 0.2  # from the centre to an edge
# These two are in the camera's own pixels.
_MAX_BLUR_PX = 1.5
_MAX_NOISE_LEVELS = 11.0


class Augmenter:
    """Works on frames that are already at the input size, which is several times cheaper.

    Pictures are mirrored but never turned: many defects are told apart by the rolling direction.
    """

    def __init__(self, shape: tuple[int, int], scale: float) -> None:
        """`scale` is input pixels per camera pixel."""
        self._height, self._width = shape
        self._scale = scale
        self._rows = np.linspace(-1, 1, self._height, dtype=np.float32)[:, None]
        self._columns = np.linspace(-1, 1, self._width, dtype=np.float32)
        self._noise = np.random.default_rng(0).standard_normal(2**20 + shape[0] * shape[1], np.float32)

    def __call__(self, frames: Pixels, rng: np.random.Generator) -> Pixels:
        return np.stack([self.degrade(self._move(frame, rng), rng) for frame in frames])

    def _move(self, frame: Pixels, rng: np.random.Generator) -> Pixels:
        size = np.array([self._width, self._height])
        mirror, shift, zoom = rng.uniform(-1, 1, (3, 2))
        # Half are moved by whole pixels only, since interpolation softens the grain.
        scale = np.sign(mirror) * (np.exp(zoom * _MAX_LOG_ZOOM) if rng.random() < 0.5 else 1)
        offset = (size - 1) / 2 * (1 - scale) + np.round(shift * _MAX_SHIFT * size)
        matrix = np.array([[scale[0], 0, offset[0]], [0, scale[1], offset[1]]])
        return cv2.warpAffine(frame, matrix, (self._width, self._height), borderMode=cv2.BORDER_REFLECT)  # type: ignore[return-value]

    def degrade(self, frame: Pixels, rng: np.random.Generator) -> Pixels:
        blur, light, noise, compression, blur_level, noise_level = rng.random(6).tolist()
        gain, down, across = rng.uniform(-1, 1, 3).tolist()
        x: NDArray[np.float32] = frame * np.float32(np.exp(gain * _MAX_LOG_GAIN))
        if blur < 0.3:
            x = cv2.GaussianBlur(x, (0, 0), (0.4 + 0.6 * blur_level) * _MAX_BLUR_PX * self._scale)  # type: ignore[assignment]
        if light < 0.3:
            x *= 1 + _MAX_GRADIENT * (down * self._rows + across * self._columns)
        if noise < 0.35:
            grain = self._noise[rng.integers(2**20) :][: x.size].reshape(x.shape)
            x += grain * (noise_level * _MAX_NOISE_LEVELS * min(self._scale, 1))
        result = cv2.convertScaleAbs(np.maximum(x, 0))
        if compression < 0.1:
            quality = int(rng.integers(50 if self._scale >= 1 else 80, 96))  # shrinking hides much of it
            result = compressed(result, quality)  # type: ignore[arg-type]
        return result  # type: ignore[return-value]
