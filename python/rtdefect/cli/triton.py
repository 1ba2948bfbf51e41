from pathlib import Path
from typing import Annotated

from typer import Option

from rtdefect.cli.options import EngineOption, Force
from rtdefect.cli.output import say


def triton(
    source: EngineOption,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The model repository.")],
    frame_px: Annotated[
        tuple[int, int] | None, Option(metavar="HEIGHT WIDTH", help="[default: the training pictures' size]")
    ] = None,
    name: Annotated[str | None, Option(help="The model's name. [default: the engine's]")] = None,
    force: Force = False,
) -> None:
    """Add an engine to a Triton model repository, as its next version."""
    from rtdefect.serve.triton import write_repository

    say(f"wrote {write_repository(source, output, frame_px, name, force)}")
