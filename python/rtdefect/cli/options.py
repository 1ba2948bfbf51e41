"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

EngineOption = Annotated[str, Option("--engine", metavar="X", help="An engine, an exported model or a starter.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="Class folders, a flat or Pascal VOC folder, or a CSV of path,label[,split].")
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Threads = Annotated[int | None, Option(help="The most CPU threads to use. [default: up to 4]")]
BitDepth = Annotated[int | None, Option(help="The camera's bits per pixel, for 16-bit pictures.")]
Device = Annotated[int, Option(help="The GPU's number, for TensorRT.")]
MmPerPx = Annotated[float | None, Option(help="The size of a pixel on the strip, for metres and millimetres.")]
Json = Annotated[bool, Option("--json", help="Write one JSON document to standard output.")]
Force = Annotated[bool, Option("--force", help="Overwrite even if class codes would change their meaning.")]


class NumberLists(TyperCommand):
    """Reads `--batch 1 8` as `--batch 1 --batch 8`, likewise `--shots`, and a bare `--episodes` as 1000."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for argument, following in zip(args, [*args[1:], ""], strict=False):
            if argument.isdecimal() and spelled[-2:-1] in (["--batch"], ["--shots"]):
                spelled.append(spelled[-2])
            spelled.append(argument)
            if argument == "--episodes" and not following.lstrip("-").isdecimal():
                spelled.append("1000")
        return super().parse_args(ctx, spelled)
