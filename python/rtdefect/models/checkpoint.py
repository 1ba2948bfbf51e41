"""The checkpoint: one safetensors file whose metadata rebuilds the network."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from rtdefect.errors import FormatError
from rtdefect.files import write_atomically
from rtdefect.models.lie import Lie
from rtdefect.models.network import Network
from rtdefect.models.odnet import Odnet
from rtdefect.models.students import Student
from rtdefect.models.windows import WindowNetwork
from rtdefect.runtime.card import Card
from rtdefect.runtime.records import RecordFormat

Architecture = Student | Odnet | Lie | WindowNetwork

_ARCHITECTURES: dict[str, type[Architecture]] = {"sokd": Student, "odnet": Odnet, "lie": Lie}
_KEY = "rtdefect"


@dataclass(frozen=True, eq=False)
class _Record:
    architecture: dict[str, Any]  # the fields of the class that the card's family names
    card: Card


_FORMAT = RecordFormat("checkpoint", 1, _Record)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    architecture: Architecture
    network: Network
    card: Card


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    record, _ = _FORMAT.encode(_Record(asdict(checkpoint.architecture), checkpoint.card))
    write_tensors(path, checkpoint.network.state_dict(), record.decode())


def load_checkpoint(path: Path) -> Checkpoint:
    import msgspec

    tensors, text = read_tensors(path)
    record = _FORMAT.decode(text, path)
    if str(record.architecture.get("backbone")).endswith(".safetensors"):
        raise FormatError(f"{path} names another file as its backbone, which rtdefect never reads")
    try:
        kind: Any = WindowNetwork if record.card.window else _ARCHITECTURES[record.card.family]
        architecture: Architecture = msgspec.convert(record.architecture, kind)
        network = architecture.build()
        network.load_state_dict(tensors)
    except (KeyError, RuntimeError, msgspec.ValidationError) as error:
        raise FormatError(f"{path} is damaged: its weights do not fit its network; train it again") from error
    return Checkpoint(architecture, network.eval(), record.card)


def write_tensors(path: Path, tensors: dict[str, Tensor], text: str) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(dense, {_KEY: text}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    cure = "name a file written by `rtdefect train`"
    if not path.is_file():
        raise FormatError(f"{path} does not exist; {cure}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise FormatError(f"{path} holds weights, but is not an rtdefect checkpoint; {cure}")
            return {name: file.get_tensor(name).clone() for name in file.keys()}, text  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise FormatError(f"{path} is truncated or not a checkpoint; copy it again, or {cure}") from error
