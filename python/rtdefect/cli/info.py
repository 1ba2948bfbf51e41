from typing import Annotated

from typer import Argument

from rtdefect.cli.build import print_race
from rtdefect.cli.options import Json
from rtdefect.cli.output import print_json, print_table, say
from rtdefect.runtime.storage import open_engine
from rtdefect.runtime.summary import summarise


def info(
    source: Annotated[str, Argument(metavar="X", help="An engine, an exported model or a starter.")],
    as_json: Json = False,
) -> None:
    """Show the classes, and how the file was trained and built. Nothing is run."""
    summary = summarise(open_engine(source))
    if as_json:
        print_json(summary)
        return
    build, names, codes, pictures = (summary.pop(key) for key in ("build", "classes", "codes", "pictures"))
    facts = summary.pop("frames") | summary.pop("training")
    print_table(("", ""), ((key.replace("_", " "), _plain(value)) for key, value in (summary | facts).items() if value))
    say("")
    print_table(("code", "class", "pictures"), ((codes[name], name, pictures[name]) for name in names))
    if build:
        say("")
        print_race(build)


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
