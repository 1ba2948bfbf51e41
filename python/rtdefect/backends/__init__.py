"""One module per inference runtime, each imported only when it is used."""

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, cast

from numpy.typing import NDArray

from rtdefect.errors import VerificationError
from rtdefect.extras import has_extra, install_command

Tensors = dict[str, NDArray[Any]]


class HostBackend(Protocol):
    """A module that runs ONNX graphs on the CPU."""

    def bind(self, graph: bytes, inputs: Tensors, outputs: Tensors, threads: int) -> Callable[[], object]:
        """Compiles `graph` for exactly these arrays. Each call then reads and writes them in place."""

    def built_convolutions(self, graph: bytes) -> dict[str, int]:
        """How many convolutions the runtime builds in each type."""


def host_backend(name: str) -> HostBackend:
    return cast(HostBackend, import_module(f"{__name__}.{name}"))


def why_unavailable(name: str) -> str | None:
    """What stops this machine from running a backend, with the cure."""
    if name == "openvino" and not has_extra("openvino"):
        return f"OpenVINO is not installed: {install_command('openvino')}"
    if name == "openvino":
        try:
            host_backend(name)
        except ImportError as error:
            return f"OpenVINO is installed, but does not load ({error}); install it again"
    if name == "tensorrt":
        from rtdefect.backends.tensorrt.library import why_not_runnable

        return why_not_runnable()
    return None


def check_types(built: Counter[str], precision: str, float_layers: int) -> None:
    """A build can succeed in the wrong precision. Compilers merge layers, so only the strays are counted."""
    if not built[precision] or built.total() - built[precision] > float_layers:
        found = ", ".join(f"{count} {name}" for name, count in built.items()) or "no"
        raise VerificationError(f"{precision} was asked for, but it built {found} convolutions")
