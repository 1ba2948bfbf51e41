"""Compiling a typed ONNX graph into a plan, and reading back what was built."""

import json
import re
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from rtdefect.backends.tensorrt.library import RTX, Library, library
from rtdefect.errors import InputError, UnavailableError, VerificationError
from rtdefect.ops import cuda
from rtdefect.runtime.records import Blob

Profile = tuple[int, int, int]  # the smallest batch, the one to tune for, and the largest

# Each batch size that the pipeline runs has a profile of its own, in this order. Stored plans rely on it.
BATCH_SIZES = (1, 4, 16, 64)
ENGINE_PROFILES = tuple((size, size, size) for size in BATCH_SIZES)
BARE_PROFILES = ((1, 1, BATCH_SIZES[-1]),)

_TYPES = {"int8": "int8", "half": "fp16", "fp16": "fp16", "float": "fp32", "fp32": "fp32"}
_one_build_at_a_time = threading.Lock()  # the logger is shared


@dataclass(frozen=True)
class Target:
    library: Library
    arch: str | None  # such as sm_86; None asks TensorRT for RTX for every GPU from sm_80 on
    device: int | None  # the GPU to tune on, if this machine has one of that architecture

    def __str__(self) -> str:
        return f"{self.library.release} {self.arch or 'sm_80+'}"


@dataclass(frozen=True)
class Plan:
    content: Blob
    convolutions: Counter[str]  # by built type


def find_target(gpu_arch: str | None = None, device: int = 0) -> Target:
    """This machine's GPU, or `gpu_arch`, which only TensorRT for RTX can build for from afar."""
    if gpu_arch and not re.fullmatch(r"sm_\d{2,3}", gpu_arch):
        raise InputError(f"--gpu-arch is {gpu_arch!r}; write it like sm_86")
    no_gpu = cuda.why_no_gpu()
    present = None if no_gpu else cuda.architecture(device)
    is_local = present is not None and gpu_arch in (None, present)
    found = library(None if is_local else RTX)
    if found.package != RTX and not is_local:
        raise UnavailableError(
            f"{found.release} builds only for the GPU that it runs on ({no_gpu or f'here, {present}'}); "
            "build on the target machine, or install the rtx extra"
        )
    arch = gpu_arch or present
    if found.package == RTX and arch and not hasattr(found.trt.ComputeCapability, _capability(arch)):
        known = (f"sm_{name[2:]}" for name in found.trt.ComputeCapability.__members__ if name.startswith("SM"))
        raise UnavailableError(
            f"{found.release} builds for {', '.join(known)}, not {arch}; use the tensorrt extra on that machine"
        )
    return Target(found, arch, device if is_local else None)


def compile_plan(graph: bytes, target: Target, profiles: Sequence[Profile] = ENGINE_PROFILES) -> Plan:
    """The network is strongly typed, so the graph alone decides each layer's precision."""
    trt, logger = target.library.trt, target.library.logger
    with _one_build_at_a_time, nullcontext() if target.device is None else cuda.on_device(target.device):
        builder = trt.Builder(logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(bytes(graph)):
            raise VerificationError(f"{target} cannot read the network: {parser.get_error(0)}")
        config = _configure(builder, network, target, profiles)
        target.library.layer_reports.clear()
        serialised = builder.build_serialized_network(network, config)
        if serialised is None:
            raise VerificationError(f"{target} cannot build the network: {target.library.take_errors()}")
        content = Blob(serialised)
        if target.library.package == RTX:
            types = logged_convolution_types("\n".join(target.library.layer_reports))
        else:
            types = inspected_convolution_types(_inspect(content, target.library))
    # Each profile has its own copy of the layers. Rounding up keeps a type that only one of them fell to.
    return Plan(content, Counter({name: -(-count // len(profiles)) for name, count in Counter(types).items()}))


def _configure(builder: Any, network: Any, target: Target, profiles: Sequence[Profile]) -> Any:
    trt = target.library.trt
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.clear_flag(trt.BuilderFlag.TF32)
    config.max_aux_streams = 0  # everything stays on the pipeline's one stream
    for batches in profiles:
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            profile.set_shape(tensor.name, *((batch, *tuple(tensor.shape)[1:]) for batch in batches))
        config.add_optimization_profile(profile)
    if target.library.package == RTX:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or a CUDA graph cannot capture it
        if target.arch:
            config.num_compute_capabilities = 1
            config.set_compute_capability(getattr(trt.ComputeCapability, _capability(target.arch)), 0)
    return config


def _capability(arch: str) -> str:
    return arch.upper().replace("_", "")


def _inspect(plan: bytes, found: Library) -> str:
    runtime = found.trt.Runtime(found.logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise VerificationError(f"{found.release} cannot load its own plan: {found.take_errors()}")
    inspector = engine.create_engine_inspector()
    return inspector.get_engine_information(found.trt.LayerInformationFormat.JSON)


def logged_convolution_types(report: str) -> list[str]:
    """From the build log of TensorRT for RTX, which needs no GPU. A layer's first type is its input's."""
    return [_type_in(name) for name in re.findall(r"LayerType: correlation,.*?Datatype: (\w+)", report)]


def inspected_convolution_types(information: str) -> list[str]:
    """From the engine inspector, whose key for a tensor's type differs between releases."""
    types = []
    for layer in json.loads(information)["Layers"]:
        kind = f"{layer.get('LayerType')} {layer.get('ParameterType')}".lower()
        if "conv" in kind or "correlation" in kind:
            types.append(_type_in(" ".join(str(v) for key, v in layer["Inputs"][0].items() if "Datatype" in key)))
    return types


def _type_in(description: str) -> str:
    return next((name for word, name in _TYPES.items() if word in description.lower()), "other")
