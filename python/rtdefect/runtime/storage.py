"""Finding, opening and saving whatever a user names as X: an engine, a model or a starter."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rtdefect.errors import FormatError, InputError, NewerFormatError
from rtdefect.files import StrPath, exclusive, prepare_output, write_atomically
from rtdefect.runtime.classes import ClassTable
from rtdefect.runtime.engine_file import MAGIC, EngineFile, decode_engine, encode_engine

STARTERS = Path(__file__).parents[1] / "starters"
MAX_FILE_BYTES = 2 << 30


@dataclass(frozen=True)
class Opened:
    path: Path
    id: str  # the start of the file's SHA-256
    content: EngineFile


def starter_names() -> list[str]:
    return sorted(path.stem for path in STARTERS.glob("*.rtd"))


def open_engine(source: StrPath) -> Opened:
    path = Path(source)
    if not path.is_file() and str(source) in starter_names():
        path = STARTERS / f"{source}.rtd"
    if path.suffix == ".safetensors":
        raise FormatError(f"{path} is a checkpoint; turn it into a model with `rtdefect export` first")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FormatError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB for an engine or model")
        content = path.read_bytes()
    except OSError as error:
        raise FormatError(
            f"cannot read {path}: {error.strerror}; name an engine, an exported model, or a starter "
            f"({', '.join(starter_names())})"
        ) from error
    return decode_opened(content, path)


def decode_opened(content: bytes, path: Path) -> Opened:
    if not content:
        raise FormatError(f"{path} is empty; copy it again")
    if content.startswith(MAGIC):
        return Opened(path, engine_id(content), decode_engine(content, path))
    from rtdefect.runtime.model_file import decode_model  # importing onnx takes as long as all the rest

    return Opened(path, engine_id(content), decode_model(content, path))


def with_bit_depth(engine: EngineFile, bit_depth: int | None) -> EngineFile:
    return replace(engine, card=replace(engine.card, frames=replace(engine.card.frames, bit_depth=bit_depth)))


def engine_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def prepare_engine_output(path: Path, classes: ClassTable, force: bool) -> None:
    if path.suffix in (".onnx", ".safetensors"):
        raise InputError(f"{path} is named like a model or checkpoint; name the engine {path.stem}.rtd")
    prepare_output(path)
    check_overwrite(path, classes.labels_by_code, force)


def check_overwrite(path: Path, labels: Mapping[int, str], force: bool, expected_id: str | None = None) -> None:
    """A line may be loading `path`, so the codes in it must keep their meanings."""
    if force or not path.exists():
        return
    try:
        old = open_engine(path)
    except FormatError as error:
        is_damaged = os.access(path, os.R_OK) and not isinstance(error, NewerFormatError)
        if not path.stat().st_size or (is_damaged and path.suffix in (".rtd", ".onnx")):
            return  # no line can load it either
        raise InputError(
            f"{path} is not an engine or model that this release opens, and is left as it is; "
            "choose another name, or overwrite it with --force (force=True)"
        ) from error
    if expected_id not in (None, old.id):
        raise InputError(
            f"{path} was changed by another writer after it was read, and is left as it is; "
            "repeat your change on the new file, or overwrite it with --force (force=True)"
        )
    old.content.card.classes.check_replaceable_by(labels, f"overwriting {path}")


def save_engine(engine: EngineFile, path: Path, force: bool = False, expected_id: str | None = None) -> str:
    """Returns the new file's id. `expected_id` is that of the file at `path` that `engine` was made from."""
    prepare_engine_output(path, engine.card.classes, force=True)
    content = encode_engine(engine)
    with exclusive(path.resolve().parent):
        check_overwrite(path, engine.card.classes.labels_by_code, force, expected_id)
        write_atomically(path, content)
    return engine_id(content)
