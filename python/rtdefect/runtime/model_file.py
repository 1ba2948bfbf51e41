"""The exported model: one standard ONNX file, with the card in its metadata."""

import json
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from rtdefect.errors import FormatError
from rtdefect.runtime.card import EMBEDDING, INPUT, Card
from rtdefect.runtime.dense_graph import dense_graph
from rtdefect.runtime.engine_file import EngineFile, Program, Stage, refuse_external_data
from rtdefect.runtime.head import append_head, remove_head
from rtdefect.runtime.records import Blob, RecordFormat
from rtdefect.runtime.selftest import SelfTest

_KEY = "rtdefect"


@dataclass(frozen=True, eq=False)
class ModelRecord:
    card: Card
    self_test: SelfTest  # as the checkpoint answered it


_FORMAT = RecordFormat("model", 1, ModelRecord)


def encode_model(network: onnx.ModelProto, record: ModelRecord) -> bytes:
    model = append_head(network, record.card.classes)
    labels = json.dumps(record.card.classes.labels_by_code, ensure_ascii=False)
    onnx.helper.set_model_props(model, {"labels_by_code": labels, _KEY: _FORMAT.encode(record)[0].decode()})
    return model.SerializeToString()


def decode_model(content: bytes, path: Path) -> EngineFile:
    """The model as an engine whose one program is the FP32 graph on ONNX Runtime."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise FormatError(
            f"{path} is truncated, or neither an engine nor a model; copy it again, or make one with "
            "`rtdefect export` or `rtdefect build`"
        ) from error
    text = next((entry.value for entry in model.metadata_props if entry.key == _KEY), None)
    if text is None:
        raise FormatError(f"{path} holds no classes, so rtdefect did not write it; use `rtdefect export`")
    record = _FORMAT.decode(text, path)
    remove_head(model)
    del model.metadata_props[:]
    network = Blob(model.SerializeToString())
    refuse_external_data(network, path)
    card = record.card
    graph, shape = dense_graph(network, card) if card.window else (network, (card.classes.width,))
    stage = Stage((INPUT,), (EMBEDDING,), graph)
    program = Program("onnxruntime", "fp32", (stage,), {EMBEDDING: shape}, record.self_test)
    return EngineFile(card, network, (program,))
