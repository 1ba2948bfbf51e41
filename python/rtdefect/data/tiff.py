"""Refusing the TIFF files that OpenCV would misread without a word."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from rtdefect.errors import InputError

# By signature: the byte order, the type of an offset, and that of a page's count of tags.
_LAYOUTS = {b"II*\0": ("<", "I", "H"), b"MM\0*": (">", "I", "H"), b"II+\0": ("<", "Q", "Q")}
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_MAX_PAGES = 32
_LEADING_TAGS = 16  # tags are in ascending order, and those two come early


def check_tiff(content: bytes, name: str, is_16_bit: bool) -> None:
    for number, tags in enumerate(_pages(content) if content[:4] in _LAYOUTS else ()):
        if number and not tags.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
            raise InputError(f"{name} is a TIFF of several pages; save each frame as a file of its own")
        if not number and is_16_bit and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            raise InputError(f"{name} stores white as 0, and would be read as a negative; save it with black as 0")


def _pages(content: bytes) -> Iterator[dict[int, int]]:
    """A page is a list of tags, followed by the offset of the next page. Nothing is decoded."""
    order, offset, count = _LAYOUTS[content[:4]]
    link, length, tag = (struct.Struct(order + fields) for fields in (offset, count, f"HH{offset}{offset}"))
    with suppress(struct.error, OverflowError):  # the chain ends in nothing readable
        (start,) = link.unpack_from(content, link.size)
        for _ in range(_MAX_PAGES):
            first, (tags,) = start + length.size, length.unpack_from(content, start)
            leading = tag.iter_unpack(content[first : first + tag.size * min(tags, _LEADING_TAGS)])
            yield {key: value for key, _, _, value in leading}
            (start,) = link.unpack_from(content, first + tag.size * tags)
            if not start:
                return
