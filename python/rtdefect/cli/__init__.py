"""The command line. A command parses its options, calls the library and prints."""

import logging
import sys
from collections.abc import Sequence

import cv2
import typer

from rtdefect.cli import (
    adapt,
    bench,
    build,
    doctor,
    enroll,
    evaluate,
    export,
    info,
    inspect,
    predict,
    serve,
    train,
    triton,
    tune,
)
from rtdefect.cli.options import NumberLists
from rtdefect.cli.output import USER_ERROR, complain, show_log
from rtdefect.errors import RtdefectError

app = typer.Typer(
    help="From steel-surface pictures to a verified, low-latency engine: train, export, build, predict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(train.app, name="train")
app.command()(export.export)
app.command()(build.build)
app.command()(info.info)
app.command()(predict.predict)
app.command("eval", cls=NumberLists)(evaluate.evaluate)
app.command(cls=NumberLists)(bench.bench)
app.command()(enroll.enroll)
app.command()(adapt.adapt)
app.command()(tune.tune)
app.command()(inspect.inspect)
app.command()(serve.serve)
app.command()(triton.triton)
app.command()(doctor.doctor)


def main(arguments: Sequence[str] | None = None) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    show_log(logging.getLogger("rtdefect"))
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # our own message names the file
    cv2.setNumThreads(1)  # its own pool would go past --threads, and the commands share out their work themselves
    try:
        app(arguments, prog_name="rtdefect")
    except RtdefectError as error:
        complain(str(error))
        sys.exit(USER_ERROR)
    except OSError as error:
        if error.filename is None:
            raise
        complain(f"{error.filename}: {error.strerror}")
        sys.exit(USER_ERROR)
