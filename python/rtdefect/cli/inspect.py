from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rtdefect.cli.options import BitDepth, Device, EngineOption, Json, MmPerPx, Threads
from rtdefect.cli.output import exit_on, print_json, print_table, say
from rtdefect.data.pictures import expand_folders
from rtdefect.errors import InputError
from rtdefect.files import prepare_output, write_atomically
from rtdefect.runtime.engine import load

if TYPE_CHECKING:
    from rtdefect.line.coil import Coil


def inspect(
    frames: Annotated[list[Path], Argument(metavar="FRAMES...", help="Pictures, folders and videos of one coil.")],
    source: EngineOption,
    mm_per_px: MmPerPx = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .json or .csv file; or --archive's folder.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Also write the coil map.")] = None,
    archive: Annotated[bool, Option("--archive", help="Each folder or video in FRAMES is a coil.")] = False,
    scheduler: Annotated[str | None, Option(help="With --archive, the address of a Dask scheduler.")] = None,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    as_json: Json = False,
) -> None:
    """Find the defects on a recorded coil. Exits with 0 whether or not there are any."""
    from rtdefect.line.coil import inspect_recording
    from rtdefect.line.recordings import RECORDING_SUFFIXES

    if archive or scheduler:
        if output is None or report or not archive:
            raise InputError("for many coils, give --archive and -o FOLDER, and no --report")
        settings = {"threads": threads, "scheduler": scheduler, "bit_depth": bit_depth, "device": device}
        _inspect_archive(source, frames, output, mm_per_px, settings, as_json)
        return
    if output and output.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"{output} must end in .json or .csv; for a folder of coils, add --archive")
    paths = expand_folders(frames, RECORDING_SUFFIXES)
    for path in filter(None, (output, report)):
        prepare_output(path, source, *paths)
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        coil = inspect_recording(engine, paths, mm_per_px)
    # Printed first, so that a full disk loses nothing.
    if as_json:
        print_json(coil.document())
    else:
        _print_coil(coil)
    if output:
        write_atomically(output, coil.as_csv() if output.suffix.lower() == ".csv" else coil.as_json())
    if report:
        from rtdefect.report.coil_map import write_coil_map

        write_coil_map(coil, frames[0].resolve().name, report)
    exit_on(coil.errors)


def _print_coil(coil: "Coil") -> None:
    rows = [
        (
            f"row {event.top_px}" if event.along_m is None else f"{event.along_m:.3f} m",
            f"{event.left_px} px" if event.across_mm is None else f"{event.across_mm:.0f} mm",
            f"{event.height_px}x{event.width_px} px",
            event.label if event.kind == "defect" else f"{event.kind.replace('_', ' ')}: {event.label}",
            event.detail
            if event.kind != "defect"
            else "like no known class"
            if event.unknown
            else f"{event.score:.3f}",
        )
        for event in coil.events
    ]
    if rows:
        print_table(("along", "across", "size", "", ""), rows)
    for repeat in coil.repeats:
        period = f"{repeat.period_px:.0f} rows" if repeat.period_m is None else f"{repeat.period_m:.3f} m"
        say(f"{repeat.marks} marks repeat every {period}, as from a damaged roll")
    say(f"{len(coil.of_kind('defect'))} defects in {coil.rows} rows; {coil.rows_not_inspected} rows not inspected")


def _inspect_archive(
    source: str, archives: list[Path], folder: Path, mm_per_px: float | None, settings: dict[str, Any], as_json: bool
) -> None:
    from rtdefect.line.archive import inspect_archive

    outcomes = inspect_archive(source, archives, folder, mm_per_px, **settings)
    if as_json:
        print_json({"coils": [{**asdict(outcome), "result": str(outcome.result)} for outcome in outcomes]})
    else:
        print_table(
            ("coil", "defects", "rows not inspected", "alarms", "result", ""),
            (
                (o.coil, o.events, o.rows_not_inspected, o.alarms, o.result, "done earlier" * o.was_done)
                for o in outcomes
            ),
        )
    exit_on([error for outcome in outcomes for error in outcome.errors])
