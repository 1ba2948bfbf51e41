"""Doing the next pieces of work on other threads while the caller uses this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, in order, on up to `threads` at once. Only that many results ever wait."""
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        upcoming: deque[Future[R]] = deque()
        for item in items:
            upcoming.append(pool.submit(function, item))
            if len(upcoming) >= threads:  # so that while the caller works, one thread fewer does
                yield upcoming.popleft().result()
        while upcoming:
            yield upcoming.popleft().result()
