"""The C interface: rtdefect.h and librtdefect.so are installed in this folder."""

import shlex
from importlib.util import find_spec
from pathlib import Path

from rtdefect.errors import UnavailableError


def library_folder() -> Path:
    spec = find_spec(__name__)
    for folder in (spec and spec.submodule_search_locations) or ():  # an editable install has two
        if Path(folder, "librtdefect.so").is_file():
            return Path(folder)
    raise UnavailableError(
        "rtdefect was built with a Python that has no shared library (libpython3.x.so), so it has no C interface; "
        "install libpython3-dev, or build Python with --enable-shared, then install rtdefect again"
    )


def compiler_flags() -> str:
    return shlex.join([f"-I{library_folder()}"])


def linker_flags() -> str:
    return shlex.join([f"-L{library_folder()}", f"-Wl,-rpath,{library_folder()}", "-lrtdefect"])
