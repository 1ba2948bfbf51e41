"""The stock export that peers run: the paper's network at 224 px, with three-channel float input."""

import logging
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
import onnx
import timm
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import nn
from torch.fx.experimental.optimization import fuse

from rtdefect.data.generated import DEFECTS, strip_picture
from rtdefect.data.pictures import Pixels
from rtdefect.models.network import PIXEL_MEAN, PIXEL_STD, feature_width
from rtdefect.models.students import Student
from rtdefect.runtime.card import INPUT

SIZE_PX = 224


def preprocess(frames: Pixels, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    """Resizes and normalises one channel, then copies it to three: faster than OpenCV's own blob call."""
    out = np.empty((len(frames), 3, SIZE_PX, SIZE_PX), np.float32) if out is None else out
    for frame, planes in zip(frames, out, strict=True):
        grey = cv2.resize(frame, (SIZE_PX, SIZE_PX))
        cv2.addWeighted(grey, 1 / PIXEL_STD, grey, 0, -PIXEL_MEAN / PIXEL_STD, planes[0], cv2.CV_32F)
        planes[1:] = planes[0]
    return out


@dataclass(frozen=True, eq=False)
class Stock:
    """Its weights are random, which changes no timing."""

    name: str
    module: nn.Module

    @cached_property
    def fused(self) -> nn.Module:
        """For torch: batch norm folded, and channels last."""
        return fuse(self.module).to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]

    @cached_property
    def fp32(self) -> bytes:
        from rtdefect.export.tracing import trace

        return trace(self.module, torch.from_numpy(calibration_input()[:2])).SerializeToString()

    @cached_property
    def int8(self) -> bytes:
        batches = iter([{INPUT: calibration_input()}])

        class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> object:
                return next(batches, None)

        logging.disable(logging.WARNING)  # the quantiser gives advice through the root logger
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "int8.onnx")
                model, unsigned = onnx.load_model_from_string(self.fp32), quantization.QuantType.QUInt8
                quantization.quantize_static(model, path, Reader(), per_channel=True, activation_type=unsigned)
                return path.read_bytes()
        finally:
            logging.disable(logging.NOTSET)

    @cached_property
    def ncnn(self) -> tuple[str, bytes]:
        """The layout and the weights, from ncnn's own converter."""
        import pnnx

        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "stock.onnx").write_bytes(self.fp32)
            arguments = ["stock.onnx", f"inputshape=[1,3,{SIZE_PX},{SIZE_PX}]", "fp16=0"]
            subprocess.run([pnnx.EXEC_PATH, *arguments], cwd=folder, check=True, capture_output=True)
            return Path(folder, "stock.ncnn.param").read_text(), Path(folder, "stock.ncnn.bin").read_bytes()


def calibration_input() -> NDArray[np.float32]:
    rng = np.random.default_rng(0)
    return preprocess(np.stack([strip_picture(name, 200, rng) for name in DEFECTS]))


@cache
def stock_network(family: str, class_count: int) -> Stock:
    if family != "sokd":
        return Stock("ResNet-18", timm.create_model("resnet18", num_classes=class_count).eval())
    student = Student("bottleneck")
    linear = nn.Linear(feature_width(student.paper_trunk()), class_count)
    return Stock("Unit-1", nn.Sequential(student.paper_trunk(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear).eval())
