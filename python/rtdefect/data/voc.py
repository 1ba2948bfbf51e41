"""Pascal VOC folders: pictures, with an XML file of boxes for each."""

import logging
import os
from collections import Counter, defaultdict
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from rtdefect.data.pictures import find_files
from rtdefect.data.samples import SPLIT_NAMES, Box, Sample, Split, clean_label, match_class
from rtdefect.errors import InputError

log = logging.getLogger(__name__)


def read_voc(folder: Path, annotations: list[Path], ok_class: str) -> list[Sample]:
    """Labels each picture with the class whose boxes cover most of it; one with no box is `ok_class`.

    Labelling tools write no file for a clean picture, so those in a folder of that name need none.
    """
    pictures: dict[str, list[Path]] = defaultdict(list)
    for picture in find_files(folder):
        if not any(part.startswith("Segmentation") for part in picture.relative_to(folder).parts):
            pictures[picture.stem].append(picture)
    splits = _image_sets(folder)
    samples = []
    for annotation in annotations:
        root = _parse(annotation, annotation.stem in pictures)
        if root is None or root.tag != "annotation":
            continue
        picture = _picture_of(annotation, root, pictures)
        boxes = tuple(dict.fromkeys(_box(element, annotation) for element in root.findall("object")))
        areas: Counter[str] = Counter()
        for box in boxes:
            areas[box.label] += box.area_px
        label = areas.most_common(1)[0][0] if boxes else ok_class
        samples.append(Sample(picture, label, _split_of(picture, splits), boxes))
    annotated = {sample.path for sample in samples}
    others = [picture for group in pictures.values() for picture in group if samples and picture not in annotated]
    clean = [picture for picture in others if match_class(ok_class, picture.parent.relative_to(folder).parts)]
    if len(others) > len(clean):
        log.warning("%d pictures in %s have no annotation and are left out", len(others) - len(clean), folder)
    return samples + [Sample(picture, ok_class, _split_of(picture, splits)) for picture in clean]


def _parse(annotation: Path, has_picture: bool) -> ElementTree.Element | None:
    """A camera's settings may lie among the pictures, in any encoding."""
    try:
        return ElementTree.parse(annotation).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        if has_picture or b"<annotation" in annotation.read_bytes():
            raise InputError(f"{annotation} is not valid UTF-8 XML ({error}); save the annotation again") from error
        log.warning("%s is not valid UTF-8 XML, and is left out", annotation)
        return None


def _picture_of(annotation: Path, root: ElementTree.Element, pictures: dict[str, list[Path]]) -> Path:
    """Trusts the annotation's own name first: `<filename>` goes stale when files are renamed."""
    stated = PureWindowsPath(root.findtext("filename", "").strip())
    found = pictures.get(annotation.stem) or pictures.get(stated.stem) or pictures.get(stated.name)
    if not found:
        raise InputError(f"{annotation} has no picture named {annotation.stem}; add it or remove the annotation")
    nearness = [(len(os.path.commonpath([p, annotation])), p.parent == annotation.parent) for p in found]
    found = [picture for picture, shared in zip(found, nearness, strict=True) if shared == max(nearness)]
    if len(found) > 1:
        raise InputError(f"{annotation} could belong to {found[0]} or {found[1]}; rename one")
    return found[0]


def _box(element: ElementTree.Element, annotation: Path) -> Box:
    label = clean_label(element.findtext("name", ""))
    try:
        x0, y0, x1, y1 = (
            round(float(element.findtext(f"bndbox/{edge}", ""))) for edge in ("xmin", "ymin", "xmax", "ymax")
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"{annotation}: a box needs numbers for xmin, ymin, xmax and ymax") from error
    if not label:
        raise InputError(f"{annotation}: an object has no <name>; label it or remove it")
    return Box(label, max(min(x0, x1) - 1, 0), max(min(y0, y1) - 1, 0), max(x0, x1), max(y0, y1))


def _image_sets(folder: Path) -> dict[tuple[Path, str], Split]:
    """By the folder that holds the lists, and a picture's stem."""
    return {
        (listing.parents[2], stem.strip()): SPLIT_NAMES[listing.stem]
        for listing in sorted(folder.glob("**/ImageSets/Main/*.txt"))
        if listing.stem in SPLIT_NAMES
        for stem in listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    }


def _split_of(picture: Path, splits: dict[tuple[Path, str], Split]) -> Split | None:
    return next(filter(None, (splits.get((parent, picture.stem)) for parent in picture.parents)), None)
