from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from rtdefect.cli.options import BitDepth, Device, EngineOption, Json, Threads
from rtdefect.cli.output import exit_on, print_json
from rtdefect.data.pictures import expand_folders
from rtdefect.runtime.engine import load
from rtdefect.runtime.reading import judge_files
from rtdefect.runtime.result import Result
from rtdefect.text import printable


def predict(
    pictures: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    source: EngineOption,
    heatmap: Annotated[Path | None, Option(metavar="FOLDER", help="Draw where the evidence lies.")] = None,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    as_json: Json = False,
) -> None:
    """Classify pictures. If one cannot be read, the rest are still classified, and the exit code is 2."""
    paths = expand_folders(pictures)
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        read, table = judge_files(engine, paths), engine.classes
        verdicts = Result(np.concatenate(read.verdicts), table, engine.opened.id).rows()
        results = [{"path": str(paths[row]), **verdict} for row, verdict in zip(read.rows, verdicts, strict=True)]
        faults = read.faults
        if heatmap:
            from rtdefect.report.heatmap import write_heat_maps

            drawn = write_heat_maps(engine, [Path(result["path"]) for result in results], heatmap)
            results = [{**result, "heatmap": str(path)} for result, path in zip(results, drawn, strict=True)]
    if as_json:
        print_json({"results": results, "errors": [{"path": str(paths[r]), "error": e} for r, e in faults.items()]})
    else:
        for result in results:
            cells = (result["path"], result["label"], f"{result['score']:.3f}", *["unknown"] * result["unknown"])
            print(*map(printable, cells), sep="\t")
    exit_on(list(faults.values()))
