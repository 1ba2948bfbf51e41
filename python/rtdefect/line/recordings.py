"""A recorded coil's frames, from pictures and videos."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from rtdefect.ahead import map_ahead
from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import MAX_PIXELS, SUFFIXES, Pixels
from rtdefect.errors import InputError

VIDEO_SUFFIXES = frozenset({".avi", ".mkv", ".mov", ".mp4"})
RECORDING_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Unreadable:
    message: str
    frames: int = 1


def read_recording(
    paths: Sequence[Path], bit_depth: int | None, threads: int = 1
) -> Iterator[tuple[Path, Pixels | Unreadable]]:
    def frames_of(path: Path) -> Iterable[Pixels | Unreadable]:
        try:
            return _video_frames(path) if path.suffix.lower() in VIDEO_SUFFIXES else [to_grey(path, bit_depth)]
        except InputError as error:
            return [Unreadable(str(error))]

    for path, frames in zip(paths, map_ahead(frames_of, paths, threads), strict=True):
        try:
            yield from ((path, frame) for frame in frames)
        except (InputError, OSError) as error:
            yield path, Unreadable(str(error))


def _video_frames(path: Path) -> Iterator[Pixels | Unreadable]:
    if not path.is_file():
        raise InputError(f"{path} does not exist; check the path")
    # From a stream of our own, FFmpeg can take nothing in the name for an address or a pattern.
    with path.open("rb") as file:
        video = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])  # type: ignore[call-overload]
        try:
            if video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
                raise InputError(f"{path} has frames over the limit of {MAX_PIXELS // 10**6} million pixels")
            promised, count = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0
            while (frame := video.read()[1]) is not None:
                count += 1
                yield to_grey(frame, None)
        finally:
            video.release()
    if not count:
        raise InputError(f"{path} is damaged or not a video; copy it again")
    if count < promised:
        yield Unreadable(f"{path} ends after {count} of {promised} frames; copy it again", promised - count)
