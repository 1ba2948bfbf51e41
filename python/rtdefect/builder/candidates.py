"""Which programs are worth building on this machine."""

import logging
from dataclasses import dataclass

from rtdefect.backends import why_unavailable
from rtdefect.builder.recipe import Recipe
from rtdefect.errors import InputError, UnavailableError
from rtdefect.runtime.engine_file import BackendName, Precision

log = logging.getLogger(__name__)

_PRECISIONS: dict[BackendName, tuple[Precision, ...]] = {
    "tensorrt": ("fp16", "int8", "fp32"),  # where nothing can be timed, the first that passes is kept
    "onnxruntime": ("fp32", "int8"),
    "openvino": ("fp32", "int8"),
}


@dataclass(frozen=True)
class Candidate:
    backend: BackendName
    precision: Precision
    cut: bool = False  # at the attention blocks
    float_layers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}" + (" with native attention" if self.cut else "")


def list_candidates(recipe: Recipe, has_calibration: bool, has_attention: bool) -> list[Candidate]:
    if not has_calibration and recipe.precision == "int8":
        raise InputError("INT8 needs real pictures to calibrate and check it on; pass --calibration DATA")
    if not has_calibration and recipe.precision == "auto":
        log.info("INT8 is left out: it needs real pictures, from --calibration DATA")
    candidates = [
        Candidate(backend, precision, cut)
        for backend in _backends(recipe)
        for precision in _PRECISIONS[backend]
        if recipe.precision in ("auto", precision) and (precision != "int8" or has_calibration)
        for cut in ((True, False) if has_attention else (False,))
    ]
    if not candidates:
        raise UnavailableError(
            "FP16 needs TensorRT, since the CPU runtimes would compute it in FP32; choose fp32 or int8, "
            "or build for a GPU with --backend tensorrt --gpu-arch sm_86"
        )
    return candidates


def _backends(recipe: Recipe) -> list[BackendName]:
    if recipe.wants_tensorrt:
        return ["tensorrt"]  # it may build for a GPU that is not here
    if recipe.backend != "auto":
        if reason := why_unavailable(recipe.backend):
            raise UnavailableError(reason)
        return [recipe.backend]
    offered: list[BackendName] = []
    for backend in _PRECISIONS:
        reason = (
            "a portable engine is for CPUs" if recipe.portable and backend == "tensorrt" else why_unavailable(backend)
        )
        if reason:
            log.info("%s is left out: %s", backend, reason)
        else:
            offered.append(backend)
    return offered
