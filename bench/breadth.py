"""Times each interface on small and large inputs, beside its floor, and prints a Markdown table.

    python -m bench.breadth WINDOW_ENGINE ENGINE...

All on one thread. The first ENGINE also runs the commands, on generated pictures.
"""

import ctypes
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import rtdefect
from rtdefect import capi
from rtdefect.data.frames import resize
from rtdefect.data.generated import write_dataset
from rtdefect.data.generated_strip import coil_frames
from rtdefect.data.pictures import encode_picture, find_files
from rtdefect.line import Line
from rtdefect.timing.bare import bare_backend
from rtdefect.timing.clock import fastest, time_in_turns, time_once
from rtdefect.timing.latency import camera_frames
from tests.serve.running import running, tensor


class CFrame(ctypes.Structure):
    _fields_ = tuple(
        zip("abcde", (ctypes.c_void_p, *[ctypes.c_int32] * 2, ctypes.c_int64, ctypes.c_int32), strict=True)
    )


def show(what, ours_ms, floor, floor_ms):
    print(f"| {what} | {ours_ms:.4g} | {floor} | {floor_ms:.4g} | {ours_ms / floor_ms:.2f} |", flush=True)


def compare(what, ours, floor, theirs):
    ours_ms, floor_ms = (timing.p50_ms for timing in time_in_turns([ours, theirs], 0.25))
    show(what, ours_ms, floor, floor_ms)


def command_ms(*arguments):
    return time_once(partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True))


def calls(source):
    with rtdefect.load(source, 1) as engine:
        name = f"{engine.opened.path.stem}: "
        for count in (1, 256):
            frames = camera_frames(engine, count)
            singly = bare_backend(engine, frames[:1])
            bare = fastest([bare_backend(engine, frames), lambda: [singly() for _ in frames]])  # noqa: B023
            compare(f"{name}`predict`, batch {count}", partial(engine.predict, frames), "resize and backend", bare)
        five = camera_frames(engine, 5)
        compare(
            f"{name}`enroll` 5 pictures", lambda: engine.enroll({"new": five}), "`embed`", lambda: engine.embed(five)
        )
        few, frame = rtdefect.load(source, 1), five[0]
        engine.enroll({str(index): np.roll(frame, index) for index in range(1000 - len(engine.classes.rows))})
        compare(
            f"{name}`predict`, 1000 classes", partial(engine.predict, frame), "its own", partial(few.predict, frame)
        )


def interfaces(source):
    library, handle = ctypes.CDLL(capi.library_folder() / "librtdefect.so"), ctypes.c_void_p()
    assert library.rtdefect_start(None) == library.rtdefect_open(source.encode(), 1, 0, ctypes.byref(handle)) == 0
    with rtdefect.load(source, 1) as engine, running("--engine", source) as server, server.client() as client:
        frames = camera_frames(engine, 256)
        plain, (_, height, width) = partial(engine.predict, frames), frames.shape
        given = (CFrame * 256)(*(CFrame(frame.ctypes.data, width, height, width, 8) for frame in frames))
        in_c = partial(library.rtdefect_predict, handle, given, ctypes.c_size_t(256), ctypes.create_string_buffer(8192))
        assert in_c() == 0
        compare("C, batch 256", in_c, "`predict`", plain)
        compare(
            "`submit` 256", lambda: [f.result() for f in list(map(engine.submit, frames))[::-1]], "`predict`", plain
        )
        compare("HTTP, batch 256", partial(client.infer, Path(source).stem, tensor(frames)), "`predict`", plain)
        deep = cv2.resize(frames[0], (4 * width - 7, 4 * height - 7)).astype(np.uint16) << 8
        odd = partial(engine.predict, deep)
        compare("`predict`, 16 bits, 16x the area", odd, "resize", partial(resize, deep, *engine.frame_spec.shape))


def commands(source, folder):
    with rtdefect.load(source, 1) as engine:
        names = engine.classes.names
        bare_ms = time_in_turns([bare_backend(engine, camera_frames(engine, 1))], 0.3)[0].p50_ms
    originals = find_files(write_dataset(folder / "few", 100))
    for index in range(20_000):
        (link := folder / str(index % 2) / names[index // 2 % len(names)] / f"{index}.png").parent.mkdir(
            exist_ok=True, parents=True
        )
        link.symlink_to(originals[index % len(originals)])
    each_ms = bare_ms + time_once(lambda: [cv2.imread(str(path), 0) for path in originals]) / len(originals)
    imports_ms = min(command_ms("-c", "import cv2, rtdefect.backends.onnxruntime") for _ in range(3))
    tool, floor = ("-m", "rtdefect"), "imports, decoding and backend"
    settings = ("--engine", source, "--threads", 1)
    show("`rtdefect predict`, 1 picture", command_ms(*tool, "predict", *settings, originals[0]), floor, imports_ms)
    many_ms = command_ms(*tool, "predict", *settings, folder / "0", folder / "1")
    show("`rtdefect predict`, 20,000", many_ms, floor, imports_ms + 20_000 * each_ms)
    show(
        "`rtdefect eval`, 10,000", command_ms(*tool, "eval", *settings, folder / "0"), floor, imports_ms + 1e4 * each_ms
    )
    report_ms = command_ms(*tool, "eval", *settings, folder / "0", "--report", folder / "r.html")
    size = f"{(folder / 'r.html').stat().st_size / 1e6:.1f} MB"
    show(f"the same with `--report` ({size})", report_ms, floor, imports_ms + 24_000 * each_ms)
    for name in ("enroll", "adapt"):
        edit_ms = command_ms(*tool, name, *settings, folder / "0", "-o", folder / f"{name}.rtd")
        show(f"`rtdefect {name}`, 10,000", edit_ms, floor, imports_ms + 1e4 * each_ms)
    show("`rtdefect info`", command_ms(*tool, "info", source), "imports", imports_ms)
    return imports_ms


def strips(source, folder, imports_ms):
    with rtdefect.load(source, 1) as engine, Line(engine) as line:
        grid = engine.card.grid
        block_ms = time_in_turns([bare_backend(engine, np.zeros((1, *grid.block), np.uint8))], 0.3)[0].p50_ms
        ms_per_px = block_ms / (grid.block_cells * grid.stride[0] * grid.shrink) ** 2

        def run(chunks):
            for chunk in chunks:
                line.push(chunk)
            line.finish()

        for shape, rows in (((1250, 55), 1250), ((1000, 8192), 1000), ((1000, 8192), 1)):
            strip = np.concatenate(list(coil_frames([], 4, shape)))
            ours_ms = time_in_turns([partial(run, np.split(strip, len(strip) // rows))], 0.3)[0].p50_ms
            show(f"`Line`, {shape[1]} px wide, pushed {rows} at a time", ours_ms, "backend", ms_per_px * strip.size)
    for suffix in (".bmp", ".png"):
        (path := folder / f"frame{suffix}").write_bytes(encode_picture(strip[:1000], suffix))
        each_ms = min(time_once(partial(cv2.imread, str(path), 0)) for _ in range(5)) + ms_per_px * strip[:1000].size
        ours_ms = command_ms("-m", "rtdefect", "inspect", "--engine", source, "--threads", 1, *[path] * 100)
        floor = "imports, decoding and backend", imports_ms + 100 * each_ms
        show(f"`rtdefect inspect`, 100 {suffix} frames of 8192x1000", ours_ms, *floor)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    window, *engines = sys.argv[1:]
    print("| What | ms | Floor | ms | Ratio |\n|---|---|---|---|---|")
    for each in engines:
        calls(each)
    interfaces(engines[0])
    with tempfile.TemporaryDirectory() as scratch:
        strips(window, Path(scratch), commands(engines[0], Path(scratch)))
