"""What a data set is made of."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rtdefect.errors import InputError

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
OK_CLASS = "ok"

_NEU_NAMES = {
    "cr": "crazing",
    "in": "inclusion",
    "pa": "patches",
    "ps": "pitted_surface",
    "rs": "rolled_in_scale",
    "sc": "scratches",
}


@dataclass(frozen=True)
class Box:
    """A labelled rectangle: pixels count from 0, and `right` and `bottom` lie just outside it."""

    label: str
    left: int
    top: int
    right: int
    bottom: int

    @property
    def area_px(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    split: Split | None = None
    boxes: tuple[Box, ...] = ()
    mask: Path | None = None


def clean_label(text: str) -> str:
    """One spelling for a name, whether macOS or Windows wrote its accents."""
    if any(unicodedata.category(character) == "Cs" for character in text):
        raise InputError(f"the class name {text!a} is not UTF-8, as from an archive made on Windows; rename it")
    return unicodedata.normalize("NFC", text.strip())


def match_class(label: str, names: tuple[str, ...]) -> str | None:
    """The name that `label` means, if any, ignoring case, separators and NEU's abbreviations."""
    if label in names:
        return label
    matches = [name for name in names if _loose(name) == _loose(label)]
    return matches[0] if len(matches) == 1 else None


def _loose(name: str) -> str:
    folded = name.casefold().replace("-", "_").replace(" ", "_")
    return _NEU_NAMES.get(folded, folded)
