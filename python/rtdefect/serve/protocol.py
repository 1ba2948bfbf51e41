"""The Open Inference Protocol's tensors, as JSON and with its binary extension."""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from rtdefect.data.pictures import RawPixels
from rtdefect.errors import InputError
from rtdefect.runtime.card import INPUT
from rtdefect.runtime.result import Verdict

HEADER_LENGTH = "inference-header-content-length"
MAX_FRAMES = 1024
MAX_JSON_BYTES = 16 << 20  # pixels as JSON take ten times their size in memory

# Each output's field of a verdict, and its type.
OUTPUTS = {
    "labels": ("label", "BYTES"),
    "codes": ("code", "INT32"),
    "scores": ("score", "FP32"),
    "unknown": ("unknown", "BOOL"),
    "novelty": ("novelty", "FP32"),
    "engine": ("engine", "BYTES"),
    "reasons": ("reason", "BYTES"),
}
_DTYPES = {"UINT8": "u1", "UINT16": "<u2", "INT32": "<i4", "FP32": "<f4", "BOOL": "?"}


class TensorParameters(msgspec.Struct):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    classification: int = 0
    shared_memory_region: str | None = None


class Input(msgspec.Struct):
    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0, le=1 << 30)]], msgspec.Meta(max_length=8)]
    datatype: str
    parameters: TensorParameters = msgspec.field(default_factory=TensorParameters)
    data: list[Any] | None = None


class Output(msgspec.Struct):
    name: str
    parameters: TensorParameters = msgspec.field(default_factory=TensorParameters)


class Parameters(msgspec.Struct):
    binary_data_output: bool = False
    bit_depth: int | None = None
    deadline_ms: float | None = None
    position_m: float | None = None  # these two are for a line's rows
    dropped_rows: int = 0


class Inference(msgspec.Struct):
    inputs: list[Input]
    outputs: list[Output] = []
    id: str | None = None
    parameters: Parameters = msgspec.field(default_factory=Parameters)


def decode_request(body: bytes | bytearray, header_length: str | None) -> tuple[Inference, RawPixels]:
    """The request, and its NxHxW or NxHxWx3 frames."""
    if header_length is not None and not (header_length.isdecimal() and int(header_length[:12]) <= len(body)):
        raise InputError(f"{HEADER_LENGTH} must be the JSON's length, within the body's {len(body)} bytes")
    split = len(body) if header_length is None else int(header_length[:12])
    if split > MAX_JSON_BYTES:
        raise InputError(f"the JSON is over the limit of {MAX_JSON_BYTES >> 20} MiB; send the pixels as binary data")
    try:
        request = msgspec.json.decode(memoryview(body)[:split], type=Inference)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"the request is malformed: {error}") from error
    if [tensor.name for tensor in request.inputs] != [INPUT]:
        raise InputError(f"the request must have one input, named {INPUT}")
    if strange := [output.name for output in request.outputs if output.name not in OUTPUTS]:
        raise InputError(f"there is no output {strange[0][:40]}; there are {', '.join(OUTPUTS)}")
    tensors: list[Input | Output] = [*request.inputs, *request.outputs]
    if any(each.parameters.classification or each.parameters.shared_memory_region for each in tensors):
        raise InputError("the classification and shared memory extensions are not offered; ask for `labels`")
    return request, _pixels(request.inputs[0], memoryview(body)[split:])


def _pixels(tensor: Input, binary: memoryview) -> RawPixels:
    if tensor.datatype not in ("UINT8", "UINT16"):
        raise InputError(f"{INPUT} is {tensor.datatype[:20]}; send UINT8 or UINT16 pixels as the camera gives them")
    if len(tensor.shape) < 3 or tensor.shape[3:] not in ([], [1], [3], [4]) or not all(tensor.shape[1:]):
        raise InputError(f"{INPUT} has shape {tensor.shape}; send NxHxW grey or NxHxWx3 BGR frames")
    if tensor.shape[0] > MAX_FRAMES:
        raise InputError(f"{tensor.shape[0]} frames are over the limit of {MAX_FRAMES} in a request")
    dtype, count = np.dtype(_DTYPES[tensor.datatype]), math.prod(tensor.shape)
    if tensor.data is None:
        if not tensor.parameters.binary_data_size == len(binary) == count * dtype.itemsize:
            raise InputError(
                f"shape {tensor.shape} takes {count * dtype.itemsize} bytes, but binary_data_size is "
                f"{tensor.parameters.binary_data_size} and {len(binary)} came"
            )
        return np.frombuffer(binary, dtype).reshape(tensor.shape)
    complaint = f"the data must be {count} whole numbers that fit {tensor.datatype}"
    flat = tensor.data
    while flat and all(isinstance(each, list) for each in flat):
        flat = [value for each in flat for value in each]
    try:
        return np.array(msgspec.convert(flat, list[int]), dtype).reshape(tensor.shape)
    except (msgspec.ValidationError, ValueError, OverflowError) as error:
        raise InputError(complaint) from error


def encode_response(model: str, request: Inference, verdicts: Sequence[Verdict]) -> tuple[bytes, bytes | None]:
    """The JSON, and the binary data that follows it, if any was asked for."""
    outputs, binary = [], []
    for wanted in request.outputs or map(Output, OUTPUTS):
        field, datatype = OUTPUTS[wanted.name]
        values = [getattr(verdict, field) for verdict in verdicts]
        output: dict[str, Any] = {"name": wanted.name, "datatype": datatype, "shape": [len(values)]}
        is_binary = wanted.parameters.binary_data
        if request.parameters.binary_data_output if is_binary is None else is_binary:
            binary.append(_binary(values, datatype))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = values
        outputs.append(output)
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps({"model_name": model, "model_version": "1", **identity, "outputs": outputs})
    return header.encode(), b"".join(binary) if binary else None


def _binary(values: list[Any], datatype: str) -> bytes:
    if datatype != "BYTES":
        return np.array(values, _DTYPES[datatype]).tobytes()
    texts = (value.encode(errors="backslashreplace") for value in values)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
