from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtdefect.cli.options import Force, Output
from rtdefect.cli.output import say
from rtdefect.extras import require_extra


def export(
    checkpoint: Annotated[Path, Argument(help="A file written by `rtdefect train`.")],
    output: Output,
    check: Annotated[Path | None, Option(metavar="DATA", help="Also compare the verdicts on these pictures.")] = None,
    force: Force = False,
) -> None:
    """Write a checkpoint as one standard ONNX file, if that gives the same answers."""
    require_extra("train", "exporting")
    from rtdefect.export import run

    comparison = run.export(checkpoint, output, check, force)
    inputs = f"{comparison.pictures} pictures" if comparison.pictures else "generated frames"
    say(
        f"wrote {output}: same verdicts as the checkpoint on {inputs}, "
        f"embeddings within {comparison.embedding_error:.0e}"
    )
