"""Credible intervals for any query, from posterior draws of a network's tables."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.draws import learned_tables
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import Table, table_of

type Answer = float | Table | Mapping[str, float] | Mapping[str, Table]


def networks_of(network: Network, draws: xr.DataTree | xr.Dataset) -> Iterator[Network]:
    """Yield `network` with each draw's learned tables in place of its own."""
    tables = {node: table for node, table in network.tables.items() if node not in network._intervened}
    learned = learned_tables(tables.values(), draws)
    if not learned and not network._intervened:
        raise DxtopicsError("`draws` holds no learned table of this network. Were they drawn for another?")
    for draw in zip(*learned.values(), strict=True) if learned else [()]:
        drawn = zip(learned, draw, strict=True)
        yield network._with_tables(
            {node: table_of(tables[node].states, row, tables[node].given) for node, row in drawn}
        )


def summarise(answers: Iterable[Answer], interval: float) -> pd.DataFrame:
    """Return the mean and the equal-tailed interval of every number in `answers`, which are all of one form."""
    if not 0 < interval < 1:
        raise DxtopicsError(f"`interval` is a probability between 0 and 1, such as 0.95, not {interval!r}.")
    answers = iter(answers)
    first = next(answers)
    labels = _labels(first)
    values = np.array([_numbers(answer) for answer in itertools.chain([first], answers)])
    lower, upper = np.quantile(values, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    return pd.DataFrame({"mean": values.mean(axis=0), "lower": lower, "upper": upper}, index=labels)


def _numbers(answer: Answer) -> Floats:
    parts = answer.values() if isinstance(answer, Mapping) else [answer]
    return np.concatenate([np.empty(0), *(np.asarray(part, dtype=float).ravel() for part in parts)])


def _labels(answer: Answer) -> pd.Index:
    if isinstance(answer, Table):
        return answer.to_pandas().index
    if isinstance(answer, int | float | np.number):
        return pd.Index(["value"])
    if isinstance(answer, Mapping):
        if all(isinstance(part, int | float | np.number) for part in answer.values()):
            return pd.Index(list(answer))
        tables = {name: part for name, part in answer.items() if isinstance(part, Table)}
        if len(tables) == len(answer):
            cells = [(name, ", ".join(c)) for name, t in tables.items() for c in itertools.product(*t.states.values())]
            return pd.MultiIndex.from_tuples(cells, names=["node", "state"])
    raise DxtopicsError("`query` must return a number, a Table, a dict of numbers or a dict of Tables.")
