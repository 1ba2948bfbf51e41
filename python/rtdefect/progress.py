"""Progress bars on standard error, shown only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

# One console for bars and log lines, so that a line printed during a bar appears above it.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tracked(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    if not console.is_terminal:
        return iter(items)
    return iter(track(items, description, total=total, console=console, transient=True))
