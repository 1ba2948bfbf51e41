"""Writing files so that a failed or killed run leaves the old one whole."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rtdefect.errors import InputError

StrPath = str | os.PathLike[str]


def prepare_output(path: Path, *inputs: StrPath) -> None:
    """Makes the folder of `path`, and fails now, before long work, if writing there will not work."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the file to write")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is also the input; write the output under another name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder of {path}: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only; choose another")


def write_atomically(path: Path, content: bytes) -> None:
    """As with any other program, a link stays a link, and a file keeps its permissions."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; what was there is unchanged") from error
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Writers to `folder` take turns. The lock leaves no file behind, and dies with its holder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
