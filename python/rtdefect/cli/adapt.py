from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from rtdefect.cli.options import BitDepth, Device, EngineOption, Force, Json, Output, Threads
from rtdefect.cli.output import print_json, say
from rtdefect.data.pictures import expand_folders
from rtdefect.runtime.engine import load


def adapt(
    pictures: Annotated[list[Path], Argument(metavar="IMAGES...", help="Unlabelled frames from the line.")],
    source: EngineOption,
    output: Output,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Move the class means toward what the line's own camera sees."""
    paths = expand_folders(pictures)
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        adaptation = engine.adapt(paths)
        engine.save(output, force=force)
    if as_json:
        print_json(asdict(adaptation))
        return
    moved = ", ".join(f"{name} ({count} frames)" for name, count in adaptation.used.items())
    say(f"wrote {output}: moved {moved}; left out {adaptation.unknown} unknown frames of {adaptation.frames}")
