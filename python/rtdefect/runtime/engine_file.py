"""The engine file: a stored zip of one JSON record and its blobs, sealed by a hash of the whole."""

import hashlib
import io
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rtdefect.errors import FormatError, InputError
from rtdefect.runtime.card import EMBEDDING, INPUT, Card
from rtdefect.runtime.records import Blob, RecordFormat
from rtdefect.runtime.selftest import PROBE_COUNT, SelfTest

BackendName = Literal["tensorrt", "onnxruntime", "openvino"]
Precision = Literal["fp32", "fp16", "int8"]

MAGIC = b"PK\x03\x04"
_RECORD = "engine.json"
_MAX_TENSOR = 1 << 28
_SEAL_LENGTH = 64  # the zip's comment: the SHA-256, in hexadecimal, of every byte before it


@dataclass(frozen=True, eq=False)
class Stage:
    """A typed ONNX graph, with its TensorRT plan if it has one. Without a graph, the native attention kernel."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    graph: Blob | None = None
    plan: Blob | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """The network, compiled for one backend and precision, from frames to the embedding."""

    backend: BackendName
    precision: Precision
    stages: tuple[Stage, ...]
    shapes: dict[str, tuple[int, ...]]  # of one frame's share of each float32 tensor that a stage writes
    self_test: SelfTest
    target: str = ""  # the TensorRT release and GPU architecture that the plans are for
    convolutions: dict[str, int] = field(default_factory=dict)  # a count per built type
    needs_int8_dot_product: bool = False

    def __post_init__(self) -> None:
        written = {INPUT}
        for stage in self.stages:
            is_whole = stage.graph or len(stage.inputs) == len(stage.outputs) == 1
            if not (is_whole and stage.inputs and written.issuperset(stage.inputs)):
                raise InputError("a stage reads what no stage before it writes")
            shapes = {self.shapes.get(name, ()) for name in stage.inputs + stage.outputs}
            if not stage.graph and [len(shape) for shape in shapes] != [3]:
                raise InputError("an attention stage's feature maps do not agree")
            written.update(stage.outputs)
        if written != {INPUT, *self.shapes} or len(self.shapes.get(EMBEDDING, ())) != 1:
            raise InputError("the stages and their tensors do not agree")
        if not all(min(shape, default=0) > 0 and math.prod(shape) <= _MAX_TENSOR for shape in self.shapes.values()):
            raise InputError(f"a tensor is empty, or over the limit of {_MAX_TENSOR} values")
        if self.backend == "tensorrt" and len(self.target.split()) != 3:
            raise InputError("the plans do not say what they are for")

    @property
    def name(self) -> str:
        return f"{self.backend} {self.precision}"

    @property
    def graphs(self) -> list[Blob]:
        return [stage.graph for stage in self.stages if stage.graph]


@dataclass(frozen=True, eq=False)
class EngineFile:
    card: Card
    network: Blob  # FP32 ONNX up to the embedding, from which any other program can be built
    programs: tuple[Program, ...]  # fastest first; `load` takes the first that the machine can run
    build: dict[str, Any] = field(default_factory=dict)  # the race and the guard, for people to read

    def __post_init__(self) -> None:
        width = self.card.classes.width
        shapes = (width * self.card.grid.block_cells**2,), (PROBE_COUNT, width)
        if {(each.shapes[EMBEDDING], each.self_test.expected.shape) for each in self.programs} != {shapes}:
            raise InputError("the programs and the classes do not agree")


_FORMAT = RecordFormat("engine", 1, EngineFile)


def encode_engine(engine: EngineFile) -> bytes:
    record, blobs = _FORMAT.encode(engine)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_RECORD: record, **blobs}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
        archive.comment = bytes(_SEAL_LENGTH)
    body = buffer.getbuffer()[:-_SEAL_LENGTH]
    return b"".join((body, _seal(body)))


def decode_engine(content: bytes, path: Path) -> EngineFile:
    cure = "copy it again, or rebuild it with `rtdefect build`"
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise FormatError(f"{path} is truncated or damaged; {cure}") from error
    if _RECORD not in archive.namelist():
        raise FormatError(f"{path} is an archive, but not an rtdefect engine; make one with `rtdefect build`")
    members = archive.infolist()
    stored_bytes = sum(member.file_size for member in members)
    is_plain = stored_bytes <= len(content) and all(m.compress_type == zipfile.ZIP_STORED for m in members)
    if not is_plain or archive.comment != _seal(memoryview(content)[:-_SEAL_LENGTH]):
        raise FormatError(f"{path} was altered or damaged after it was built: its hash does not match; {cure}")
    blobs = {member.filename: Blob(archive.read(member)) for member in members}
    engine = _FORMAT.decode(blobs[_RECORD], path, blobs)
    for graph in (engine.network, *(graph for program in engine.programs for graph in program.graphs)):
        refuse_external_data(graph, path)
    return engine


def refuse_external_data(graph: bytes, path: Path) -> None:
    """ONNX can keep a tensor in another file, under this key. Our graphs never do, so none is ever opened."""
    if b"location" in graph:
        raise FormatError(f"{path} refers to other files, which rtdefect never reads; export it again")


def _seal(body: memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
