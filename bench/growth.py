"""The time and memory of training, exporting and building, on a usual data set and on ten times as much.

    python -m bench.growth

A default schedule shows a fixed number of pictures, whatever the size of the set. So each is cut to a few
seconds here, which leaves what does grow: reading, resizing, whitening, validating and fitting the classes.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rtdefect.data.generated import write_dataset
from rtdefect.data.generated_strip import write_frames

SHORT = "--minutes 0.05"
COMMANDS = (
    f"train sokd pictures -o sokd.safetensors --teacher none {SHORT}",
    "export sokd.safetensors -o model.onnx --check pictures",
    "build model.onnx -o line.rtd --calibration pictures",
    f"train odnet pictures -o odnet.safetensors {SHORT}",
    f"train sokd frames -o window.safetensors --window 96 {SHORT}",
)


def cost(command, folder):
    """Seconds, and the most megabytes that were not a file's, and so could not be given back."""
    started_s, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "rtdefect", *command.split()], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.05)
    assert process.returncode == 0, command
    return f"{time.perf_counter() - started_s:.0f} s, {peak / 1e6:.0f} MB"


def costs(scale):
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder, "pictures"), 300 * scale)
        write_frames(Path(folder, "frames"), 10 * scale, 160 * scale)
        return [cost(command, folder) for command in COMMANDS]


if __name__ == "__main__":
    print("| Command | Usual | Tenfold |\n|---|---|---|")
    for command, *cells in zip(COMMANDS, costs(1), costs(10), strict=True):
        print(f"| `{command.removesuffix(SHORT).strip()}` | {' | '.join(cells)} |")
