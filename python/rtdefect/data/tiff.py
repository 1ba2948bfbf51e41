"""Telling a TIFF of several frames, of which OpenCV would decode the first alone."""

import struct
from contextlib import suppress

# By signature: the byte order, the type of an offset, and that of a page's count of tags.
_LAYOUTS = {b"II*\0": ("<", "I", "H"), b"MM\0*": (">", "I", "H"), b"II+\0": ("<", "Q", "Q")}
_SUBFILE_TYPE = 254  # the lowest tag, and so a page's first
_THUMBNAIL_OR_MASK = 0b101
_MAX_SIDE_PAGES = 32


def has_second_page(content: bytes) -> bool:
    """A page is a list of tags, followed by the offset of the next page. Nothing is decoded."""
    if content[:4] not in _LAYOUTS:
        return False
    order, offset, count = _LAYOUTS[content[:4]]
    offset_bytes, count_bytes = struct.calcsize(order + offset), struct.calcsize(order + count)
    (start,) = struct.unpack_from(order + offset, content, offset_bytes)
    with suppress(struct.error, OverflowError):  # the chain ends in nothing readable
        for page in range(_MAX_SIDE_PAGES):
            tags, tag, _, _, value = struct.unpack_from(f"{order}{count}HH{offset}I", content, start)
            if page and not (tag == _SUBFILE_TYPE and value & _THUMBNAIL_OR_MASK):
                return True
            (start,) = struct.unpack_from(order + offset, content, start + count_bytes + tags * (4 + 2 * offset_bytes))
            if not start:
                break
    return False
