"""Optional packages, and the one-line message for each that is missing."""

from importlib.util import find_spec

from rtdefect.errors import UnavailableError

_MODULES = {
    "train": ("torch", "timm", "safetensors", "onnxscript", "onnx_graphsurgeon", "matplotlib", "joblib"),
    "build": ("onnx_graphsurgeon",),
    "openvino": ("openvino",),
    "cuda": ("cuda",),
    "report": ("matplotlib", "sklearn"),
    "serve": ("starlette", "uvicorn", "httptools", "prometheus_client"),
    "cluster": ("distributed",),
}
EXTRAS = tuple(_MODULES)


def has_extra(extra: str) -> bool:
    return all(find_spec(module) is not None for module in _MODULES[extra])


def install_command(extra: str) -> str:
    return f'pip install "rtdefect[{extra}]"'


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise UnavailableError(f"{purpose} needs the {extra} extra: {install_command(extra)}")
