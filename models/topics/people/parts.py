"""People held in parts. Model building and EM see them only through functions applied to each part."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any, Protocol

from numba import config


class Parts(Protocol):
    """Parts held in this process, or on the workers of a cluster."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> "Parts":
        """New parts, `function(part, *arguments)`, kept where the old ones are."""

    def results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """`function(part, *arguments)` for each part, in order."""

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The `add` of those results, in an order that does not depend on timing."""


def add(left: Any, right: Any) -> Any:
    """Add numbers or arrays, or tuples of them field by field."""
    if not isinstance(left, tuple):
        return None if left is None else left + right
    fields = map(add, left, right)
    return type(left)(*fields) if hasattr(left, "_fields") else tuple(fields)


def thread_count() -> int:
    """One thread a core, or as many as the environment variable NUMBA_NUM_THREADS says."""
    return int(config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    # One pool a process, because threads do not survive a fork.
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="dxtopics")


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map` on all cores, for functions that release the GIL. `function` must not itself call this."""
    return _pool(os.getpid()).map(function, items)


class LocalParts:
    """Parts in this process, worked on by threads."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def map(self, function: Callable[..., Any], *arguments: Any) -> "LocalParts":
        return LocalParts(list(self.results(function, *arguments)))

    def results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return in_threads(lambda item: function(item, *arguments), self.items)

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return reduce(add, self.results(function, *arguments))
