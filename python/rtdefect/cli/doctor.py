from dataclasses import asdict
from typing import Annotated

import typer

from rtdefect import capi
from rtdefect.cli.options import Json
from rtdefect.cli.output import print_json, print_table


def doctor(
    cflags: Annotated[bool, typer.Option("--cflags", help="Print only the C compiler's flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Print only the linker's flags.")] = False,
    as_json: Json = False,
) -> None:
    """Show what this machine offers and what it lacks. Exits with 1 if the install itself is broken."""
    from rtdefect.doctor import run_checks

    if cflags or libs:
        print(*[capi.compiler_flags()] * cflags, *[capi.linker_flags()] * libs)
        return
    checks = run_checks()
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        print_table(("", "", ""), ((check.name, "yes" if check.ok else "no", check.detail) for check in checks))
    if any(check.required and not check.ok for check in checks):
        raise typer.Exit(1)
