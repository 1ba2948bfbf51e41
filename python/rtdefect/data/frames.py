"""The one path from pixels to the network's input, for training, calibration, evaluation and the line."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import cv2
import numpy as np

from rtdefect.data.pictures import MAX_PIXELS, Pixels, RawPixels, decode_picture, read_picture
from rtdefect.errors import InputError
from rtdefect.files import StrPath
from rtdefect.ops.device_arrays import is_device_array

Frame = RawPixels | StrPath | bytes
Frames = Frame | Sequence[Frame]

MAX_ENLARGEMENT = 4  # a side this many times the longest seen in training is still accepted
MAX_INPUT_SIDE_PX = 4096
BLANK_LEVELS = 20, 240  # a frame with nothing above the one, or nothing below the other, shows no steel
_MAX_STACKED_PIXELS = 100_000
_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class FrameSpec:
    """The network's input size, the largest training picture, and the camera's bits per pixel."""

    height_px: int
    width_px: int
    trained_height_px: int
    trained_width_px: int
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)
        if not all(1 <= side <= MAX_INPUT_SIDE_PX for side in self.shape):
            raise InputError(f"an input side must be 1 to {MAX_INPUT_SIDE_PX} px, not {self.shape}")
        if not all(1 <= side <= MAX_PIXELS for side in (self.trained_height_px, self.trained_width_px)):
            raise InputError("the training pictures' size is out of range")

    @property
    def shape(self) -> tuple[int, int]:
        return self.height_px, self.width_px

    @cached_property
    def largest_frame(self) -> tuple[int, int]:
        return (
            max(MAX_ENLARGEMENT * self.trained_height_px, self.height_px),
            max(MAX_ENLARGEMENT * self.trained_width_px, self.width_px),
        )

    def prepare(self, frame: Frame, out: Pixels | None = None, index: int = 0) -> Pixels:
        """Makes one frame 8-bit grey at the input size, in `out` if given. Nothing is cropped."""
        grey = to_grey(frame, self.bit_depth, index)
        self.check_size(grey.shape, frame, index)
        return resize(grey, self.height_px, self.width_px, out)

    def prepare_all(self, frames: Sequence[Frame], out: Pixels | None = None, first_index: int = 0) -> Pixels:
        batch = np.empty((len(frames), *self.shape), np.uint8) if out is None else out
        if (tall := self._stacked(frames)) is not None:
            resize(tall, len(frames) * self.height_px, self.width_px, batch.reshape(-1, self.width_px))
            return batch
        for index, frame in enumerate(frames):
            self.prepare(frame, batch[index], first_index + index)
        return batch

    def _stacked(self, frames: Any) -> Pixels | None:
        """Equal frames that shrink by whole factors, as one tall picture, which gives the same pixels.

        Each resize gives up the GIL, and winning it back from a busy thread takes longer than the resize.
        """
        shape: Any = getattr(frames[0], "shape", ()) if len(frames) > 1 else ()
        if len(shape) != 2 or not 0 < shape[0] * shape[1] <= _MAX_STACKED_PIXELS:
            return None
        if shape[0] % self.height_px or shape[1] % self.width_px:
            return None
        if not all(
            type(f) is np.ndarray and f.shape == shape and f.dtype == _UINT8 and f.flags.c_contiguous for f in frames
        ):
            return None
        self.check_size(shape, frames[0])
        rows = frames if isinstance(frames, np.ndarray) else np.frombuffer(b"".join(frames), np.uint8)
        return rows.reshape(-1, shape[1])

    def check_size(self, shape: tuple[int, ...], frame: Frame, index: int = 0) -> None:
        if shape[0] > self.largest_frame[0] or shape[1] > self.largest_frame[1]:
            raise InputError(
                f"{frame_name(frame, index)} is {shape[1]}x{shape[0]}, far larger than the training pictures "
                f"(up to {self.trained_width_px}x{self.trained_height_px}), and shrinking it would erase "
                "small defects; use `rtdefect inspect` for whole frames"
            )


def check_bit_depth(bit_depth: int | None) -> None:
    if bit_depth is not None and not 8 <= bit_depth <= 16:
        raise InputError(f"--bit-depth must be 8 to 16, not {bit_depth}")


def as_frame_list(frames: Frames) -> Sequence[Frame]:
    """Reads a 3-D array that ends in 3 or 4 as one BGR(A) frame, and any other as a grey batch."""
    if isinstance(frames, np.ndarray):
        is_one = frames.ndim < 3 or (frames.ndim == 3 and frames.shape[2] in (3, 4))
        if frames.ndim == 3 and frames.shape[2] == 1:
            raise InputError(
                f"an array of shape {frames.shape} would be a batch of frames one pixel wide; "
                "for one grey frame, pass frame[:, :, 0]"
            )
        return (frames,) if is_one else frames  # type: ignore[return-value]
    if isinstance(frames, str | bytes | os.PathLike) or is_device_array(frames):
        return (cast(Frame, frames),)
    if isinstance(frames, Sequence):
        return cast(Sequence[Frame], frames)
    raise InputError(f"frames are a {type(frames).__name__}; pass a NumPy array, a path, or a list of them")


def frame_name(frame: Frame, index: int) -> str:
    return str(frame) if isinstance(frame, str | os.PathLike) else f"frame {index}"


def to_grey(frame: Frame, bit_depth: int | None, index: int = 0) -> Pixels:
    """Any accepted frame as HxW uint8, at its own size."""
    pixels: Any = frame if isinstance(frame, np.ndarray) else _decode(frame, index)
    if pixels.ndim == 2 and pixels.dtype == _UINT8 and pixels.size:
        return pixels
    name = frame_name(frame, index)
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
        raise InputError(f"{name} is {pixels.dtype}; pass uint8 or uint16 pixels as the camera gives them")
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"{name} has shape {pixels.shape}; pass HxW grey or HxWx3 BGR pixels")
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] > 1 else pixels[..., 0]
    if pixels.dtype != _UINT8:
        pixels = _to_8_bits(pixels, bit_depth, name)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.ndim == 3 else pixels


def _decode(frame: object, index: int) -> RawPixels:
    if isinstance(frame, bytes):
        return decode_picture(frame, f"frame {index}")
    if isinstance(frame, str | os.PathLike):
        return read_picture(frame)
    if is_device_array(frame):
        raise InputError(f"frame {index} is on a GPU, and this call takes host frames; copy it to a NumPy array")
    raise InputError(f"frame {index} is a {type(frame).__name__}; pass a NumPy array, a path or a file's bytes")


def _to_8_bits(pixels: RawPixels, bit_depth: int | None, name: str) -> Pixels:
    peak = int(pixels.max())
    if bit_depth is None and peak < 4096:
        raise InputError(
            f"{name} is 16-bit but has nothing above {peak}, as from a 10- or 12-bit camera; "
            "state the camera's depth with --bit-depth (bit_depth= in Python)"
        )
    bits = bit_depth or 16
    if peak >> bits:
        raise InputError(f"{name} reaches {peak}, more than {bits} bits hold; correct --bit-depth")
    return (pixels >> (bits - 8)).astype(np.uint8)


def is_blank(grey: Pixels) -> bool:
    """As from a covered lens, a dead lamp or a blinded camera. One pixel clears nearly every other frame."""
    dark, bright = BLANK_LEVELS
    corner = grey.item(0)
    return bool(grey.max() <= dark if corner <= dark else corner >= bright and grey.min() >= bright)


def resize(grey: Pixels, height_px: int, width_px: int, out: Pixels | None = None) -> Pixels:
    """Shrinks by averaging areas, so that a one-pixel scratch fades but stays; enlarges bilinearly."""
    height, width = grey.shape[:2]
    if height >= height_px and width >= width_px:
        return cv2.resize(grey, (width_px, height_px), out, 0, 0, cv2.INTER_AREA)  # type: ignore[return-value]
    if height > height_px or width > width_px:  # OpenCV stops averaging as soon as one side grows
        grey = resize(grey, min(height, height_px), min(width, width_px))
    return cv2.resize(grey, (width_px, height_px), out, 0, 0, cv2.INTER_LINEAR)  # type: ignore[return-value]


def scaled(pixels: Pixels, scale: float) -> Pixels:
    return resize(pixels, max(round(pixels.shape[0] * scale), 1), max(round(pixels.shape[1] * scale), 1))
