"""The most probable tables for given arrows: by counting, or by EM where cells are missing."""

import math
import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.networks.compiled.circuit import build_circuit, logs, total_and_counts
from dxtopics.inference.networks.compiled.compiled import compile_network
from dxtopics.models.networks.cases import (
    MISSING,
    Cases,
    CodedCases,
    case_keys,
    code_cases,
    fewest_cases,
    load_cases,
    states_in,
)
from dxtopics.models.networks.names import resolve
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import States, Table, checked_shape, table_of

_TOLERANCE = 1e-6  # EM has converged once a step moves no probability by more than this


class LearnedNetwork(Network):
    """A `Network` from `learn_network`, with the verdict on its learning.

    Attributes:
        method: `"counts"`, or `"em"` where cells were missing.
        converged: Whether the tables had stopped changing. Counts always have.
        iterations: The steps of EM.
        log_likelihood: Of the cases' recorded cells.
    """

    def __init__(
        self, tables: Iterable[Table], method: str, converged: bool, iterations: int, log_likelihood: float
    ) -> None:
        super().__init__(tables)
        self.method, self.converged, self.iterations, self.log_likelihood = (
            method,
            converged,
            iterations,
            log_likelihood,
        )
        self._cases_digest: int | None = None  # lets `compare` refuse to test on the training cases

    def __repr__(self) -> str:
        how = (
            "counts"
            if self.method == "counts"
            else "EM, which " + ("converged" if self.converged else "did NOT converge")
        )
        steps = f" in {self.iterations:,} steps" if self.iterations else ""
        return f"{super().__repr__()}\nLearned by {how}{steps}; log-likelihood {self.log_likelihood:,.1f}"


def learn_network(
    cases: Cases,
    arrows: Iterable[tuple[str, str]],
    *,
    states: Mapping[str, Iterable[object]] | None = None,
    smoothing: float = 1.0,
    max_iterations: int = 2000,
    seed: int = 0,
) -> LearnedNetwork:
    """Learn a network's tables from cases: by counts, or by EM where cells are missing at random.

    Args:
        cases: A DataFrame or a table file, with one row a case. Every column becomes a node, with arrows or without.
        arrows: Pairs of (parent, child), such as `network.graph().edges`.
        states: The states of any nodes, in order. By default a column's categories, or else its sorted values. A node
            that is named here and has no column is never recorded.
        smoothing: Imaginary cases that are added to every entry of every table, so that what has not been seen is
            still possible. With 0, the tables are the maximum-likelihood ones.
        max_iterations: The most steps of EM.
        seed: For the starting tables of nodes that are never recorded.

    Returns:
        A `Network` that also has `method`, `converged`, `iterations` and `log_likelihood`.
    """
    if not isinstance(smoothing, int | float) or not 0 <= smoothing < math.inf:
        raise DxtopicsError(f"`smoothing` is a number of cases, zero or more, not {smoothing!r}.")
    if not isinstance(max_iterations, int) or max_iterations < 1:
        raise DxtopicsError(f"`max_iterations` must be a whole number, 1 or more, not {max_iterations!r}.")
    pairs = _pairs(arrows)
    table = load_cases([node for pair in pairs for node in pair], cases)
    if not len(table):
        raise DxtopicsError("The table of cases has no rows.")
    all_states = states_in(table, {} if states is None else states)
    coded = code_cases(all_states, table)
    is_missing = coded.distinct == MISSING
    hidden = {node for node, is_hidden in zip(all_states, is_missing.all(axis=0), strict=True) if is_hidden}
    start = _starting_network(all_states, pairs, hidden, np.random.default_rng(seed))
    learned = (
        _by_em(start, coded, smoothing, max_iterations) if is_missing.any() else _by_counts(start, coded, smoothing)
    )
    learned._cases_digest = int(case_keys(all_states, coded).sum())
    learned._fewest_cases = fewest_cases(learned.tables, coded.distinct[coded.which])
    if not learned.converged:
        warnings.warn(
            f"EM did not converge in {max_iterations:,} steps. Raise max_iterations, or raise smoothing if the cases "
            "say little about some rows.",
            DxtopicsWarning,
            stacklevel=2,
        )
    return learned


def _pairs(arrows: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    listed = list(arrows) if isinstance(arrows, Iterable) else [arrows]
    for arrow in listed:
        if not isinstance(arrow, tuple | list) or len(arrow) != 2:
            raise DxtopicsError(f"Each arrow is a pair of (parent, child), such as ('smoke', 'lung'), not {arrow!r}.")
    return [(str(parent), str(child)) for parent, child in listed]


def _starting_network(
    states: States, arrows: list[tuple[str, str]], hidden: set[str], rng: np.random.Generator
) -> Network:
    """Uniform tables, but random ones around a hidden node, whose states EM could otherwise never tell apart."""
    given: dict[str, dict[str, tuple[str, ...]]] = {node: {} for node in states}
    for arrow in arrows:
        parent, child = (resolve(name, states, "column") for name in arrow)
        given[child][parent] = states[parent]
    tables = []
    for node, parents in given.items():
        shape = checked_shape({**parents, node: states[node]}, f"Give {node!r} fewer parents.")
        weights = rng.uniform(0.1, 1, shape) if hidden & {node, *parents} else np.ones(shape)
        tables.append(Table({node: states[node]}, weights, parents))
    return Network(tables)


def _rows(counts: Floats, smoothing: float) -> Floats:
    """Counts as probabilities along the last axis. A row without any is uniform."""
    weights = counts + smoothing
    weights[~weights.any(axis=-1)] = 1
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _by_counts(start: Network, cases: CodedCases, smoothing: float) -> LearnedNetwork:
    column, copies = dict(zip(start, cases.distinct.T, strict=True)), np.bincount(cases.which)
    tables, log_likelihood = [], 0.0
    for table in start.tables.values():
        entries = np.ravel_multi_index([column[axis] for axis in table.axes], table.values.shape)
        values = _rows(np.bincount(entries, copies, table.values.size).reshape(table.values.shape), smoothing)
        tables.append(table_of(table.states, values, table.given))
        log_likelihood += float(copies @ np.log(values.ravel()[entries]))
    return LearnedNetwork(tables, "counts", True, 0, log_likelihood)


def _by_em(start: Network, cases: CodedCases, smoothing: float, max_iterations: int) -> LearnedNetwork:
    compiled = compile_network(start)
    circuit, entries = build_circuit(compiled, cases), compiled.factors.values
    iterations, change = 0, math.inf
    while change > _TOLERANCE and iterations < max_iterations:
        counts = total_and_counts(logs(entries), circuit)[1]
        updated = np.concatenate([_rows(part, smoothing).ravel() for part in compiled.split(counts).values()])
        entries, change = updated, float(np.abs(updated - entries).max())
        iterations += 1
    values = compiled.split(entries)
    tables = [table_of(table.states, values[node], table.given) for node, table in start.tables.items()]
    return LearnedNetwork(tables, "em", change <= _TOLERANCE, iterations, total_and_counts(logs(entries), circuit)[0])
