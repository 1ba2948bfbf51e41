"""Keeping prepared pictures on disk, so that a data set need not fit in memory."""

import os
import tempfile
from collections.abc import Iterable

import numpy as np

from rtdefect.data.pictures import Pixels
from rtdefect.errors import InputError


def spilled(arrays: Iterable[Pixels]) -> Pixels:
    """Their bytes, one after another, mapped from a file that has no name and so is never left behind."""
    folder = os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often memory itself
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(array.data for array in arrays)
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r")) if file.tell() else np.empty(0, np.uint8)
    except OSError as error:
        raise InputError(f"cannot keep the resized pictures in {folder}: {error.strerror}; set TMPDIR") from error
