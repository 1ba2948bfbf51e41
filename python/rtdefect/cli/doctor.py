from dataclasses import asdict

import typer

from rtdefect.cli.options import Json
from rtdefect.cli.output import print_json, print_table


def doctor(as_json: Json = False) -> None:
    """Show what this machine offers and what it lacks. Exits with 1 if the install itself is broken."""
    from rtdefect.doctor import run_checks

    checks = run_checks()
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        print_table(("", "", ""), ((check.name, "yes" if check.ok else "no", check.detail) for check in checks))
    if any(check.required and not check.ok for check in checks):
        raise typer.Exit(1)
