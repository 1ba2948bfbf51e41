"""Progress bars on standard error, shown only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")


@cache
def console() -> "Console":
    """One for bars and log lines, so that a line printed during a bar appears above it."""
    from rich.console import Console  # a controller that prints nothing is spared its 5 MB

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tracked(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    if total == 1 or not sys.stderr.isatty():
        return iter(items)
    from rich.progress import track

    return iter(track(items, description, total=total, console=console(), transient=True))
