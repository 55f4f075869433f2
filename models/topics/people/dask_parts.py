"""People held by the workers of a Dask cluster. Only the client's own methods are used, so nothing imports Dask."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import batched
from typing import Any

from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.people.parts import LocalParts, Parts, add

_FAN_IN = 16


def hold(items: Iterable[Any], client: Any) -> Parts:
    """These items as parts: on the client's workers, or in this process if there is no client."""
    if client is None:
        return LocalParts(list(items))
    if not hasattr(client, "submit") or not hasattr(client, "gather"):
        raise DxtopicsError(
            f"client must be a dask.distributed.Client, not a {type(client).__name__}. It comes with dxtopics[dask]."
        )
    return ClusterParts(client, [_send(client, item) for item in items])


class ClusterParts:
    """Parts as Dask futures. Each is the result of a task, so the scheduler remakes those of a worker that dies."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self.futures = client, futures

    def map(self, function: Callable[..., Any], *arguments: Any) -> "ClusterParts":
        # The call goes to each worker once, however many parts that worker holds.
        call = _send(self.client, (function, arguments))
        return ClusterParts(self.client, self.client.map(_apply, self.futures, call=call, pure=False))

    def results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return (future.result() for future in self.map(function, *arguments).futures)

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        futures = self.map(function, *arguments).futures
        while len(futures) > 1:
            futures = [self.client.submit(_add_all, *some, pure=False) for some in batched(futures, _FAN_IN)]
        return futures[0].result()


class _Parcel:
    """Keeps Dask from walking through a tuple in search of tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def open(self) -> Any:
        return self.content


def _send(client: Any, item: Any) -> Any:
    with warnings.catch_warnings():
        # Dask advises scattering large items instead, but scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_Parcel.open, _Parcel(item), pure=False)


def _apply(part: Any, call: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
    function, arguments = call
    return function(part, *arguments)


def _add_all(*results: Any) -> Any:
    return reduce(add, results)
