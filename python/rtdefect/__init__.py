"""Real-time inspection of steel surfaces.

with rtdefect.load("line3.rtd", threads=2) as engine:
    result = engine.predict(frames)
"""

import os

# These libraries report usage by default, and read the switch when they are first imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")

from rtdefect import ops
from rtdefect.errors import FormatError, InferenceError, InputError, RtdefectError, UnavailableError, VerificationError
from rtdefect.runtime.classes import NOT_INSPECTED_CODE, UNKNOWN_CODE
from rtdefect.runtime.engine import Engine, load
from rtdefect.runtime.result import Result, Verdict

__all__ = [
    "NOT_INSPECTED_CODE",
    "UNKNOWN_CODE",
    "Engine",
    "FormatError",
    "InferenceError",
    "InputError",
    "Result",
    "RtdefectError",
    "UnavailableError",
    "Verdict",
    "VerificationError",
    "load",
    "ops",
]
