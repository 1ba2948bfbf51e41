"""A command that is killed at any moment leaves what was there whole, and completes when it is repeated."""

import json
import random
import shutil
import signal
import subprocess
import sys

import pytest

import rtdefect
from rtdefect.models.checkpoint import load_checkpoint

# It dies at its nth step of writing: before a file is flushed, before it is renamed, or just after.
MORTAL = """
import itertools, os, signal, sys
steps, last = itertools.count(), int(sys.argv.pop())
def mortal(function):
    def call(*arguments):
        if ".part" not in str(arguments) and function is not fsync:
            return function(*arguments)
        for action in (lambda: function(*arguments), lambda: None):
            if next(steps) == last:
                os.killpg(0, signal.SIGKILL)
            action()
    return call
fsync = os.fsync
os.fsync, os.replace = mortal(os.fsync), mortal(os.replace)
from rtdefect.cli import main
main()
"""


def opens(path):
    if path.suffix == ".rtd":
        rtdefect.load(path).close()
    elif path.suffix == ".json":
        assert json.loads(path.read_text())["version"] == 1
    else:
        load_checkpoint(path)


@pytest.mark.parametrize(
    ("command", "output", "steps"),
    [
        ("train sokd {data} -o {out} --teacher none --epochs 2", "r.safetensors", 12),
        ("build {out} -o {out} --backend onnxruntime", "x.rtd", 4),
        ("enroll --engine {out} {data} -o {out}", "x.rtd", 4),
        ("adapt --engine {out} {data}/ok -o {out}", "x.rtd", 4),
        ("inspect --engine {engine} {data}/pits -o {out}", "x.json", 4),
        ("tune {data} -o {out} --minutes 0.02 --no-pretrained", "x.rtd", 8),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_a_kill_loses_nothing(command, output, steps, trained, engine_path, data, tmp_path, cli):
    path = tmp_path / output
    if path.suffix == ".json":
        path.write_text('{"version": 1}')
    else:
        shutil.copy(engine_path if path.suffix == ".rtd" else trained("sokd").checkpoint, path)
    arguments = command.format(data=data, out=path, engine=engine_path).split()
    for step in random.Random(command).sample(range(steps), 2 if steps == 4 else 1):
        killed = subprocess.run([sys.executable, "-c", MORTAL, *arguments, str(step)], start_new_session=True)
        assert killed.returncode == -signal.SIGKILL
        opens(path)
    assert cli(*arguments).code == 0
    opens(path)
    assert not [*tmp_path.glob("*.resume"), *tmp_path.glob("*.work")]
