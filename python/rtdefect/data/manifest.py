"""Data sets listed in a CSV of `path,label[,split]`, as spreadsheets save it."""

import csv
import io
import os
from pathlib import Path, PurePosixPath

from rtdefect.data.pictures import SUFFIXES
from rtdefect.data.samples import SPLIT_NAMES, Sample, clean_label
from rtdefect.errors import InputError

_COLUMNS = ("path", "label", "split")
_Row = tuple[int, list[str]]  # line number, cells


def read_manifest(path: Path) -> list[Sample]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from error
    for delimiter in ",;\t":
        rows = _rows(text, delimiter, path)
        if table := _find_table(rows):
            header, body = table
            samples = [_sample(path, line, header, cells) for line, cells in body]
            if samples and all(sample.label.lower() in SPLIT_NAMES for sample in samples):
                raise InputError(f"{path} has splits where its labels should be; the columns are path,label,split")
            return samples
    raise InputError(f"{path} has no `path` and `label` columns; start it with the line path,label,split")


def _rows(text: str, delimiter: str, path: Path) -> list[_Row]:
    reader = csv.reader(io.StringIO(text.replace("\0", "")), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _find_table(rows: list[_Row]) -> tuple[list[str], list[_Row]] | None:
    """The header and the rows under it. Titles may come first; a list of pictures needs no header."""
    for index, (_, cells) in enumerate(rows):
        header = [cell.lower() for cell in cells]
        if "path" in header and "label" in header:
            return header, [row for row in rows[index + 1 :] if row[1] != cells]
        if len(cells) > 1 and PurePosixPath(header[0]).suffix in SUFFIXES:
            return list(_COLUMNS), rows[index:]
    return None


def _sample(manifest: Path, line: int, header: list[str], cells: list[str]) -> Sample:
    where = f"{manifest}, line {line}"
    if any(cells[len(header) :]):
        raise InputError(f"{where} has more cells than there are columns; quote names that hold a separator")
    by_column = dict(zip(header, cells, strict=False))
    name, label, split = (by_column.get(column, "") for column in _COLUMNS)
    if not name or not label:
        raise InputError(f"{where} has no {'label' if name else 'path'}; fill it in or remove the line")
    if split and split.lower() not in SPLIT_NAMES:
        raise InputError(f"{where}: the split is {split!r}; use train, val or test")
    picture = manifest.parent / name.replace("\\", "/")
    if not os.path.isfile(picture):  # noqa: PTH113  (Path.is_file raises for a name that is too long)
        raise InputError(f"{where}: {picture} does not exist; paths are relative to the CSV")
    return Sample(picture, clean_label(label), SPLIT_NAMES.get(split.lower()))
