from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from rtdefect.builder.recipe import BackendChoice, PrecisionChoice, Recipe, read_recipe
from rtdefect.cli.options import BitDepth, Device, Force, Json, Output, Threads
from rtdefect.cli.output import print_json, print_table, say
from rtdefect.extras import require_extra
from rtdefect.runtime.storage import open_engine
from rtdefect.runtime.summary import summarise


def build(
    model: Annotated[str, Argument(help="An exported model, an engine or a starter.")],
    output: Output,
    backend: Annotated[BackendChoice | None, Option(help="[default: auto, the fastest here]")] = None,
    precision: Annotated[PrecisionChoice | None, Option(help="[default: auto, the fastest that passes]")] = None,
    calibration: Annotated[Path | None, Option(metavar="DATA", help="Real pictures, for INT8 and the guard.")] = None,
    gpu_arch: Annotated[str | None, Option(help="Build for another machine's GPU, such as sm_86.")] = None,
    recipe: Annotated[Path | None, Option(help="A TOML file like those in engines/; options given here win.")] = None,
    max_drop: Annotated[float | None, Option(help="The share of a class that may be lost. [default: 0.01]")] = None,
    portable: Annotated[bool, Option("--portable", help="Keep fallbacks, so that it runs on any CPU.")] = False,
    emit_plan: Annotated[bool, Option("--emit-plan", help="Also write a bare .plan for trtexec or Triton.")] = False,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Compile a model into the fastest engine that keeps its answers."""
    require_extra("build", "building an engine")
    from rtdefect.builder import run

    given = {"backend": backend, "precision": precision, "gpu_arch": gpu_arch, "max_drop": max_drop, "threads": threads}
    given |= {"portable": portable or None, "emit_plan": emit_plan or None}
    fields: dict[str, Any] = msgspec.structs.asdict(read_recipe(recipe)) if recipe else {}
    fields.update((name, value) for name, value in given.items() if value is not None)
    settings = Recipe(**fields)
    engine = run.build(model, output, settings, calibration, bit_depth=bit_depth, device=device, force=force)
    if as_json:
        print_json(summarise(open_engine(output)))
        return
    print_race(engine.build)
    program = engine.programs[0]
    types = ", ".join(f"{count} {name}" for name, count in program.convolutions.items())
    say(f"wrote {output}: {program.name}{f' for {program.target}' if program.target else ''}; convolutions: {types}")
    if settings.emit_plan:
        say(f"wrote {run.plan_path(output)}")


def print_race(record: dict[str, Any]) -> None:
    rows = [
        (
            entry["candidate"],
            "-" if entry["latency_ms"] is None else f"{entry['latency_ms']:.3f}",
            entry["changed_verdicts"],
            ", ".join(entry["float_layers"]) or "-",
            f"refused: {entry['objection']}" if entry["objection"] else "passed",
        )
        for entry in record["race"]
    ]
    print_table(("candidate", "ms", "verdicts changed", "kept in FP32", "guard"), rows)
    count, trained = record["guard_pictures"], record["guard_pictures_trained_on"]
    pictures = (
        f"{count} pictures that did not calibrate ({trained or 'none'} trained on)"
        if count
        else "generated frames only"
    )
    say(f"the guard ran {record['checked_on']}, with {pictures}")
