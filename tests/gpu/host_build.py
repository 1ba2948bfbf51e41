"""Builds the CUDA kernels and their binding for the host, against the shim."""

import importlib.util
import subprocess
import sysconfig
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[2]
CSRC = ROOT / "csrc"
SHIM = Path(__file__).parent / "shim"
KERNELS = ("attention.cu", "decision.cu", "resize.cu")


def compile_object(source, output, *flags, include=CSRC):
    includes = [f"-I{path}" for path in (SHIM, include, pybind11.get_include(), sysconfig.get_path("include"))]
    command = ["g++", "-std=c++17", "-fPIC", "-fvisibility=hidden", *includes, *flags, "-x", "c++", "-c"]
    subprocess.run([*command, source, "-o", output], check=True)
    return output


def build_binding(folder):
    return compile_object(CSRC / "bindings/cuda.cpp", folder / "binding.o")


def build_module(folder, binding, *flags, csrc=CSRC):
    folder.mkdir(exist_ok=True)
    objects = [compile_object(csrc / "cuda" / k, folder / f"{k}.o", "-O1", "-g", *flags, include=csrc) for k in KERNELS]
    subprocess.run(["g++", "-shared", "-pthread", *flags, binding, *objects, "-o", folder / "_cuda.so"], check=True)
    return folder / "_cuda.so"


def import_module(path):
    spec = importlib.util.spec_from_file_location("host_kernels._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
