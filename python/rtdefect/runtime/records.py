"""Versioned JSON for the frozen dataclasses that files hold, checked against their annotations when read.

msgspec is imported on use, so that the kernels and pipelines also run where no file is opened.
"""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from rtdefect.errors import FormatError, NewerFormatError

T = TypeVar("T")


class Blob(bytes):
    """Bulky bytes that the record only names; its container stores them."""


@dataclass(frozen=True)
class _Array:
    shape: tuple[int, ...]
    float32: bytes  # little-endian


@dataclass(frozen=True)
class _Envelope:
    kind: str
    version: int
    content: Any


@dataclass(frozen=True)
class RecordFormat(Generic[T]):
    kind: str
    version: int
    content_type: type[T]

    def encode(self, content: T) -> tuple[bytes, dict[str, Blob]]:
        """The JSON, and the blobs that it names."""
        import msgspec

        names: dict[Blob, str] = {}

        def encode_other(value: Any) -> Any:
            if isinstance(value, Blob):
                return names.setdefault(value, f"blobs/{len(names)}")
            if isinstance(value, np.ndarray):
                return _Array(value.shape, value.astype("<f4").tobytes())
            if isinstance(value, np.generic):
                return value.item()
            raise NotImplementedError(type(value))

        envelope = _Envelope(self.kind, self.version, content)
        text = msgspec.json.encode(envelope, enc_hook=encode_other, order="deterministic")
        return text, {name: blob for blob, name in names.items()}

    def decode(self, text: bytes | str, name: object, blobs: dict[str, Blob] | None = None) -> T:
        import msgspec

        def decode_other(kind: Any, value: Any) -> Any:
            if kind is Blob:
                return (blobs or {})[value]
            array = msgspec.convert(value, _Array)
            return np.frombuffer(array.float32, "<f4").reshape(array.shape)

        try:
            envelope = msgspec.json.decode(text, type=_Envelope)
            if envelope.kind != self.kind:
                raise FormatError(f"{name} is an rtdefect {envelope.kind}; this needs the {self.kind}")
            if envelope.version > self.version:
                raise NewerFormatError(
                    f"{name} has {self.kind} format {envelope.version}, and this release reads up to "
                    f"{self.version}; upgrade rtdefect"
                )
            return msgspec.convert(envelope.content, self.content_type, dec_hook=decode_other)
        except (msgspec.DecodeError, ValueError, KeyError, RecursionError) as error:
            raise FormatError(f"{name} is damaged ({error}); copy the {self.kind} again") from error
