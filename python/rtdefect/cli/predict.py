from pathlib import Path
from typing import Annotated

from typer import Argument

from rtdefect.cli.options import BitDepth, Device, EngineOption, Json, Threads
from rtdefect.cli.output import exit_on, print_json, printable
from rtdefect.data.pictures import expand_folders
from rtdefect.runtime.engine import load
from rtdefect.runtime.reading import read_chunks


def predict(
    pictures: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    source: EngineOption,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    as_json: Json = False,
) -> None:
    """Classify pictures. If one cannot be read, the rest are still classified, and the exit code is 2."""
    paths = expand_folders(pictures)
    results = []
    faults: dict[int, str] = {}
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        for chunk in read_chunks(paths, engine.frame_spec, engine.placement.threads):
            verdicts = engine.predict(chunk.frames).rows()
            results += [{"path": str(paths[row]), **verdict} for row, verdict in zip(chunk.rows, verdicts, strict=True)]
            faults |= chunk.faults
    if as_json:
        print_json({"results": results, "errors": [{"path": str(paths[r]), "error": e} for r, e in faults.items()]})
    else:
        for result in results:
            cells = (result["path"], result["label"], f"{result['score']:.3f}", *["unknown"] * result["unknown"])
            print(*map(printable, cells), sep="\t")
    exit_on(list(faults.values()))
