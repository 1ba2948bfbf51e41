"""Finding picture files and decoding them."""

import io
import os
import re
from pathlib import Path

import cv2
import imagesize
import numpy as np
from numpy.typing import NDArray

from rtdefect.data.tiff import check_tiff
from rtdefect.errors import InputError
from rtdefect.files import StrPath

Pixels = NDArray[np.uint8]
RawPixels = NDArray[np.uint8 | np.uint16]

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 << 20
SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_SIGNATURE = re.compile(rb"BM|\xff\xd8|\x89PNG|P[1-6]|II|MM|RIFF")  # OpenCV has other decoders, which nobody here needs


def is_clutter(name: str) -> bool:
    """Whether an operating system or archiver left this file or folder behind."""
    return name.startswith((".", "$")) or name in ("__MACOSX", "@eaDir", "System Volume Information")


def natural_key(text: str) -> list[str | int]:
    """Sorts `frame_2` before `frame_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]


def find_files(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> list[Path]:
    """The files with these suffixes in `folder` and below, in natural order."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_refuse_folder):
        visited.add(os.path.realpath(parent))
        fresh = (name for name in folders if os.path.realpath(Path(parent, name)) not in visited)
        folders[:] = sorted((name for name in fresh if not is_clutter(name)), key=natural_key)
        files = (Path(parent, name) for name in sorted(names, key=natural_key) if not is_clutter(name))
        found += (file for file in files if file.suffix.lower() in suffixes)
    return found


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"cannot list {error.filename}: {error.strerror}") from error


def expand_folders(paths: list[Path], suffixes: frozenset[str] = SUFFIXES) -> list[Path]:
    """Replaces each folder by the pictures in it. Files stay as given, repeats included."""
    expanded: list[Path] = []
    for path in paths:
        found = find_files(path, suffixes) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no pictures; expected files ending {', '.join(sorted(suffixes))}")
        expanded += found
    return expanded


def read_picture(path: StrPath, *, with_alpha: bool = False) -> RawPixels:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB; cut it into frames")
            content = file.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    return decode_picture(content, str(path), with_alpha=with_alpha)


def decode_picture(content: bytes, name: str, *, with_alpha: bool = False) -> RawPixels:
    """Decodes to HxW grey or HxWx3 BGR, at the file's own depth and upright by its EXIF tag."""
    if not content:
        raise InputError(f"{name} is empty; copy the picture again")
    _check_header(content, name)
    flags = cv2.IMREAD_UNCHANGED if with_alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{name} is truncated or damaged; copy the picture again")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name} holds {pixels.dtype} pixels; save it with 8 or 16 bits")
    check_tiff(content, name, pixels.dtype == np.uint16)
    return pixels  # type: ignore[return-value]


def encode_picture(pixels: Pixels, suffix: str, jpeg_quality: int | None = None) -> bytes:
    return cv2.imencode(suffix, pixels, (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality) if jpeg_quality else ())[1].tobytes()


def compressed(grey: Pixels, jpeg_quality: int) -> Pixels:
    """What is left of `grey` after JPEG."""
    return cv2.imdecode(np.frombuffer(encode_picture(grey, ".jpg", jpeg_quality), np.uint8), cv2.IMREAD_GRAYSCALE)  # type: ignore[return-value]


def _check_header(content: bytes, name: str) -> None:
    """Refuses an oversized picture before memory is spent on it; OpenCV cannot read a header alone."""
    width, height = imagesize.get(io.BytesIO(content), exif_rotation=False)
    if min(width, height) < 1 or not _SIGNATURE.match(content):
        raise InputError(f"{name} is truncated or not a picture; copy it again, or save it as PNG, BMP, TIFF or JPEG")
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{name} is over the limit of {MAX_PIXELS // 10**6} million pixels, at {width}x{height}; cut it up"
        )
