"""Results go to standard output; progress, notes and errors to standard error."""

import json
import logging
from collections.abc import Iterable, Sequence

import typer

from rtdefect.progress import console
from rtdefect.text import printable

USER_ERROR = 2


def say(text: str) -> None:
    print(printable(text))


def complain(text: str) -> None:
    for line in text.splitlines():
        console().print(f"error: {printable(line)}", style="red")


def exit_on(faults: Sequence[str]) -> None:
    """For a command that went on past unreadable pictures."""
    for fault in faults:
        complain(fault)
    if faults:
        raise typer.Exit(USER_ERROR)


def print_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(printable, columns), box=None, pad_edge=False, show_header=any(columns))
    for row in rows:
        table.add_row(*map(printable, row))
    for column in table.columns:
        column.overflow = "fold"
    out = Console(markup=False, highlight=False, emoji=False)
    out.width = out.width if out.is_terminal else 200
    out.print(table)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = ("warning: ", "yellow") if record.levelno >= logging.WARNING else ("", "dim")
        console().print(prefix + printable(record.getMessage()), style=style)


def show_log(logger: logging.Logger) -> None:
    logger.handlers = [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
