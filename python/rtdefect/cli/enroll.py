from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtdefect.cli.options import BitDepth, Device, EngineOption, Force, Json, Output, Threads
from rtdefect.cli.output import print_json, print_table, say
from rtdefect.data.frames import Frame
from rtdefect.data.pictures import expand_folders
from rtdefect.errors import InputError
from rtdefect.runtime.engine import load
from rtdefect.runtime.examples import examples_in


def enroll(
    source: EngineOption,
    output: Output,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Labelled pictures of the classes.")] = None,
    name: Annotated[str | None, Option(help="DATA is a picture, or a folder of pictures, of this one class.")] = None,
    replace: Annotated[bool, Option("--replace", help="Known classes forget their old pictures.")] = False,
    remove: Annotated[list[str] | None, Option(metavar="CLASS", help="Remove a class. May be repeated.")] = None,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Add classes to an engine from a few pictures, or extend, replace or remove them."""
    if data is None and not remove:
        raise InputError("there is nothing to do; give DATA to enrol, or a class to --remove")
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        examples: dict[str, list[Frame]] = defaultdict(list)
        if data and name is not None:
            examples[name] += expand_folders([data])
        elif data:
            examples = examples_in(data, engine.card)
        enrolment = engine.enroll(examples, replace=replace, remove=remove or ())
        engine.save(output, force=force)
    codes = {row.name: row.code for row in engine.classes.rows}
    if as_json:
        print_json({**asdict(enrolment), "codes": codes})
        return
    print_table(("code", "class", ""), ((codes.get(n, "-"), n, change) for n, change in enrolment.changes.items()))
    if enrolment.false_alarms:
        say("held-out clean frames that alarm: {:.1%} before, {:.1%} now".format(*enrolment.false_alarms))
    say(f"wrote {output}")
