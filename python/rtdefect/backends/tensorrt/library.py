"""Finding the installed TensorRT, and hearing what it says."""

import logging
import os
from collections import deque
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rtdefect.errors import UnavailableError
from rtdefect.extras import install_command
from rtdefect.ops import cuda

log = logging.getLogger(__name__)

RTX = "tensorrt_rtx"
_PACKAGES = ("tensorrt", RTX)  # the lean runtime takes only version-compatible plans, which ours are not
_NOT_INSTALLED = f"TensorRT is not installed: {install_command('tensorrt')}, or [rtx] for TensorRT for RTX"


def installed_packages() -> list[str]:
    """In order of preference, or only the one that RTDEFECT_TENSORRT names."""
    named = os.environ.get("RTDEFECT_TENSORRT")
    return [name for name in _PACKAGES if named in (None, "", name) and find_spec(name)]


def why_not_runnable() -> str | None:
    return (cuda.why_no_gpu() or cuda.why_no_kernels()) if installed_packages() else _NOT_INSTALLED


def library(preferred: str | None = None) -> "Library":
    packages = installed_packages()
    if not packages:
        raise UnavailableError(_NOT_INSTALLED)
    return _load(preferred if preferred in packages else packages[0])


@cache
def _load(package: str) -> "Library":
    try:
        return Library(package, import_module(package))
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{package} is installed but does not load ({error}); reinstall it") from error


class Library:
    """One TensorRT package and its logger, of which TensorRT keeps one per process."""

    def __init__(self, package: str, trt: Any) -> None:
        self.package = package
        self.trt = trt
        self.release = f"{package} {trt.__version__}"
        self.layer_reports: list[str] = []
        self._errors: deque[str] = deque(maxlen=5)
        owner = self

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    owner._errors.append(message)
                elif "LayerType" in message:
                    owner.layer_reports.append(message)
                log.debug("%s", message)

        self.logger = Logger()

    def take_errors(self) -> str:
        text = "; ".join(self._errors) or "it gave no reason"
        self._errors.clear()
        return text
