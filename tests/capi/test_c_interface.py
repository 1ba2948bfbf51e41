import ctypes
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rtdefect import UnavailableError, capi
from rtdefect.data.pictures import read_picture

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def library():
    try:
        return capi.library_folder() / "librtdefect.so"
    except UnavailableError as error:
        pytest.skip(str(error))


def compiled(source, flags, folder):
    subprocess.run(["cc", "-Wall", "-Werror", source, *shlex.split(flags), "-o", folder / "program"], check=True)
    return folder / "program"


def test_the_linked_example_and_the_python_one_agree(library, engine_path, data, tmp_path, cli):
    picture = data / "pits/pits_1.png"
    program = compiled(EXAMPLES / "controller.c", cli("doctor", "--cflags", "--libs").out, tmp_path)
    command = [program, sys.prefix, engine_path, "64", "64"]
    in_c = subprocess.check_output(command, input=read_picture(picture).tobytes(), env={}, timeout=60)
    in_python = subprocess.check_output([sys.executable, EXAMPLES / "controller.py", engine_path, picture, "gone.png"])
    assert in_c.startswith(b"3 pits ")
    assert in_python.startswith(in_c + b"HOLD cannot read gone.png")


def test_every_promise_through_dlopen(library, engine, engine_path, window_path, data, tmp_path):
    frame = read_picture(data / "pits/pits_1.png")
    program = compiled(Path(__file__).with_name("host.c"), f"{capi.compiler_flags()} -ldl -lm -pthread", tmp_path)
    command = [program, library, sys.prefix, engine_path, window_path]
    printed = subprocess.check_output(command, input=frame.tobytes(), timeout=120).decode()
    assert printed == f"3 pi {engine.predict(frame).scores[0]:.3f} {engine.opened.id}\n"


def test_it_joins_a_running_python(library):
    joined, handle, name = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.create_string_buffer(32)
    assert joined.rtdefect_start(b"not looked at") == 0
    assert joined.rtdefect_open(b"neu-fast", 1, 0, ctypes.byref(handle)) == 0
    assert joined.rtdefect_label(handle, 1, name, ctypes.c_size_t(32)) == 0
    assert (name.value, joined.rtdefect_close(handle)) == (b"crazing", 0)


def test_a_missing_library_is_explained(cli, monkeypatch):
    monkeypatch.setattr(capi, "find_spec", lambda name: None)
    assert (cli("doctor").code, "--enable-shared" in cli("doctor", "--libs").err) == (0, True)
