"""Reading DATA in each of its forms."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from rtdefect.data.manifest import read_manifest
from rtdefect.data.masks import read_masked
from rtdefect.data.pictures import SUFFIXES, find_files, is_clutter, natural_key
from rtdefect.data.samples import OK_CLASS, SPLIT_NAMES, Sample, clean_label
from rtdefect.data.voc import read_voc
from rtdefect.errors import InputError
from rtdefect.files import StrPath

log = logging.getLogger(__name__)

_FORMS = (
    "a folder of class folders (also under train/val/test), pictures named like Cr_12.bmp, "
    "a Pascal VOC folder, or a CSV of path,label[,split]"
)
_NUMBERED = re.compile(r"(.+?)[ _-]+(?:\(\d+\)|\d+(?: - Copy)?(?: \(\d+\))?)")
_CAMERA_NAME = re.compile(r"(img|image|dsc|frame|pic|picture|photo|capture|snapshot|\d{4})[\d _-]*", re.IGNORECASE)


def read_dataset(data: StrPath, ok_class: str = OK_CLASS, *, allow_empty_classes: bool = True) -> list[Sample]:
    """Lists the labelled pictures of DATA without decoding them."""
    samples = read_samples(data, ok_class, allow_empty_classes=allow_empty_classes)
    if nameless := next((sample.path for sample in samples if not sample.label), None):
        raise InputError(
            f"{nameless} has no class in its name; name it like Cr_12.bmp, use class folders, or enrol with --name"
        )
    return samples


def read_samples(data: StrPath, ok_class: str, *, allow_empty_classes: bool = True) -> list[Sample]:
    """For checks that need no labels: a plain folder of frames will do, and gives empty ones."""
    path = Path(data)
    if path.is_dir():
        samples = _read_folder(path, ok_class, allow_empty_classes)
    elif not path.exists():
        raise InputError(f"{path} does not exist; give {_FORMS}")
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        samples = read_manifest(path)
    else:
        raise InputError(f"{path} is not a data set; give {_FORMS}")
    if not samples:
        raise InputError(f"{path} holds no labelled pictures; give {_FORMS}")
    return samples


def _read_folder(folder: Path, ok_class: str, allow_empty_classes: bool) -> list[Sample]:
    entries = sorted((p for p in folder.iterdir() if not is_clutter(p.name)), key=lambda p: natural_key(p.name))
    subfolders = [entry for entry in entries if entry.is_dir()]
    loose = [entry for entry in entries if entry.suffix.lower() in SUFFIXES and not entry.is_dir()]
    by_name = {subfolder.name.lower(): subfolder for subfolder in subfolders}

    if any(SPLIT_NAMES.get(name) == "train" for name in by_name) or (by_name and by_name.keys() <= SPLIT_NAMES.keys()):
        for name in by_name.keys() - SPLIT_NAMES.keys():
            log.warning("%s is not named train, val or test, and is left out", by_name[name])
        _warn_of_loose(loose, "train, val and test")
        return [
            replace(sample, split=SPLIT_NAMES[name])
            for name, subfolder in by_name.items()
            if name in SPLIT_NAMES
            for sample in _read_folder(subfolder, ok_class, allow_empty_classes)
        ]
    annotations = find_files(folder, frozenset({".xml"}))
    if annotations and (boxed := read_voc(folder, annotations, ok_class)):
        return boxed
    if by_name.keys() >= {"images", "masks"}:
        return read_masked(by_name["images"], by_name["masks"], ok_class)
    return _read_classes(subfolders, loose, allow_empty_classes)


def _read_classes(subfolders: list[Path], loose: list[Path], allow_empty_classes: bool) -> list[Sample]:
    pictures = {subfolder: find_files(subfolder) for subfolder in subfolders}
    if not any(pictures.values()) and loose:
        return [Sample(picture, _label_in_name(picture)) for picture in loose]
    _warn_of_loose(loose, "the class folders")
    for empty in (subfolder for subfolder, found in pictures.items() if not found):
        if not allow_empty_classes:
            raise InputError(f"the class folder {empty} holds no pictures; add some or remove it")
        log.warning("the class folder %s holds no pictures and is left out", empty)
    return [Sample(picture, clean_label(folder.name)) for folder, found in pictures.items() for picture in found]


def _warn_of_loose(pictures: list[Path], place: str) -> None:
    if pictures:
        log.warning("%d pictures lie outside %s and are left out, such as %s", len(pictures), place, pictures[0])


def _label_in_name(picture: Path) -> str:
    """Empty for a name such as IMG_0001, which a camera gave."""
    match = _NUMBERED.fullmatch(picture.stem)
    return "" if match is None or _CAMERA_NAME.fullmatch(match[1]) else clean_label(match[1])
