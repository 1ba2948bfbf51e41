"""One subcommand per method, whose options are the fields of that method's dataclass."""

from dataclasses import fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from rtdefect.cli.options import Data, Output
from rtdefect.cli.output import say
from rtdefect.extras import require_extra
from rtdefect.training.options import METHODS, Options

app = typer.Typer(help="Train a network. An interrupted run resumes when it is repeated.", no_args_is_help=True)


def _scores(notes: dict[str, Any]) -> str:
    if "val_clean_frames" in notes:
        threshold = f"the threshold is set on {notes['val_clean_frames']} clean frames"
        if "val_found" not in notes:
            return threshold
        return f"{threshold}, and finds {notes['val_found']:.0%} of {notes['val_defective_frames']} defective ones"
    parts = (part for part in ("val", "test") if f"{part}_accuracy" in notes)
    scores = ", ".join(f"{part} {notes[f'{part}_accuracy']:.1%} of {notes[f'{part}_pictures']}" for part in parts)
    return f"accuracy on {scores} pictures"


def _add_command(name: str, options_type: type[Options]) -> None:
    def command(data: Path, output: Path, **settings: Any) -> None:
        options = options_type(**settings)
        require_extra("train", "training")
        from rtdefect.training.run import train

        notes = train(data, output, options).training
        say(f"wrote {output} in {notes['seconds']} s: {_scores(notes)}")

    parameters = [
        Parameter(n, Parameter.KEYWORD_ONLY, annotation=kind) for n, kind in (("data", Data), ("output", Output))
    ]
    for field in fields(options_type):
        kind, description = get_args(field.type)
        annotation = Annotated[kind, typer.Option(help=description)]  # type: ignore[valid-type]
        parameters.append(Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=options_type.__doc__)(command)


for _name, _options_type in METHODS.items():
    _add_command(_name, _options_type)
