"""What to build, from options or from a TOML file. Importing this needs no extra."""

from pathlib import Path
from typing import Literal

import msgspec

from rtdefect.errors import InputError

BackendChoice = Literal["auto", "tensorrt", "onnxruntime", "openvino"]
PrecisionChoice = Literal["auto", "fp32", "fp16", "int8"]


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    backend: BackendChoice = "auto"
    precision: PrecisionChoice = "auto"
    gpu_arch: str | None = None
    threads: int | None = None  # to race at
    max_drop: float = 0.01  # the share of any one class's pictures that a candidate may lose
    portable: bool = False
    emit_plan: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop <= 1:
            raise InputError(f"--max-drop is a share of a class's pictures, from 0 to 1, not {self.max_drop}")
        if self.wants_tensorrt and (self.portable or self.backend not in ("auto", "tensorrt")):
            raise InputError("--gpu-arch and --emit-plan are for TensorRT, and a portable engine is for CPUs")
        if self.portable and (self.backend == "openvino" or self.precision not in ("auto", "fp32")):
            raise InputError("--portable ends in FP32 on ONNX Runtime; leave --backend and --precision on auto")

    @property
    def wants_tensorrt(self) -> bool:
        return self.backend == "tensorrt" or self.gpu_arch is not None or self.emit_plan


def read_recipe(path: Path) -> Recipe:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Recipe)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; engines/ has recipes to start from") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}; engines/ has recipes to start from") from error
