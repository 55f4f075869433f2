"""A network packed into arrays, and the queries that the propagation kernel answers on it."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.elimination import pack_scopes
from dxtopics.inference.networks.compiled.ordering import search_order
from dxtopics.inference.networks.compiled.passes import Factors
from dxtopics.inference.networks.compiled.propagation import Tree, propagate, propagate_cases
from dxtopics.inference.networks.compiled.pruning import EVERYTHING, FOR_MARGINALS, FOR_PROBABILITY
from dxtopics.models.networks.evidence import Evidence
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import Layout

ENTRIES_PER_GB = 2**27
DEFAULT_MEMORY_GB = 2.0


class TooLargeError(DxtopicsError):
    """A query whose junction tree would not fit in the memory allowed."""


class CompiledNetwork:
    """The arrays behind a `Network`. Nodes are numbered parents first, and states by their position."""

    def __init__(self, network: Network) -> None:
        self.names = network._parents_first
        self.index = {node: number for number, node in enumerate(self.names)}
        self.scopes = [[self.index[axis] for axis in network._tables[node].axes] for node in self.names]
        self.sizes = np.array([len(network._states[node]) for node in self.names])
        self.columns = np.argsort(self.numbers(network))  # each node's place in the network's own order
        self.state_start = np.cumsum([0, *self.sizes])
        self.n_states = int(self.state_start[-1])
        self.order = search_order(self.scopes, self.sizes)
        # Where each node's marginal lies in a buffer of all marginals.
        self.parts: dict[str, tuple[str, Layout, slice]] = {}
        for node, states in network._states.items():
            start = int(self.state_start[self.index[node]])
            self.parts[node] = node, Layout({node: states}), slice(start, start + len(states))
        # The kernel's `column` argument for all marginals, and for none.
        self.every_column = self.state_start[:-1]
        self.no_column = np.full(len(self.names), -1)
        self._set_tables(network)

    def with_tables_of(self, network: Network) -> CompiledNetwork:
        """Reuse this structure for a network that differs only in its numbers."""
        other = copy.copy(self)
        other._set_tables(network)
        return other

    def _set_tables(self, network: Network) -> None:
        self.tables = [network._tables[node].values for node in self.names]
        zeros = [(table == 0).reshape(-1, table.shape[-1]).any(axis=0) for table in self.tables]
        self._state_has_zero = np.concatenate(zeros)
        self.factors = self._pack(self.scopes, self.tables)

    def _pack(self, scopes: list[list[int]], tables: list[Floats]) -> Factors:
        value_start = np.cumsum([0, *(table.size for table in tables)])
        values = np.concatenate([table.ravel() for table in tables])
        floor = np.minimum.reduceat(np.where(values > 0, values, 1.0), value_start[:-1])
        has_zero = np.logical_or.reduceat(values == 0, value_start[:-1])
        return Factors(
            self.state_start,
            *pack_scopes(scopes),
            value_start,
            values,
            floor,
            has_zero,
            self._state_has_zero,
            self.order,
        )

    def numbers(self, nodes: Iterable[str]) -> Ints:
        """The numbers of named nodes."""
        return np.array([self.index[node] for node in nodes], dtype=np.int64)

    def split(self, entries: Floats) -> dict[str, Floats]:
        """Each node's table, as a view of an array that is laid out like `factors.values`."""
        parts = np.split(entries, self.factors.value_start[1:-1])
        return {
            node: part.reshape(table.shape) for node, part, table in zip(self.names, parts, self.tables, strict=True)
        }

    def observed(self, evidence: Evidence) -> Ints:
        """Each node's observed state, or -1."""
        states, index = self.no_column.copy(), self.index
        for node, state in evidence.hard.items():
            states[index[node]] = state
        return states

    def factors_with(self, evidence: Evidence, joined: Sequence[int] = ()) -> tuple[Factors, float]:
        """Add a factor for each soft finding, and one of ones that puts the nodes `joined` in a common bucket.

        Likelihoods are scaled to a maximum of 1. Returns the log of the scale too.
        """
        if not evidence.soft and not joined:
            return self.factors, 0.0
        scopes = [[self.index[node]] for node in evidence.soft]
        tables = [weights / weights.max() for weights in evidence.soft.values()]
        if joined:
            scopes.append(list(joined))
            tables.append(np.ones(self.sizes[joined]))
        log_scale = sum(math.log(weights.max()) for weights in evidence.soft.values())
        return self._pack(self.scopes + scopes, self.tables + tables), log_scale

    def all_marginals(self, evidence: Evidence, max_entries: float) -> tuple[Floats, float] | None:
        """Return every marginal, laid out as `parts`, and the log probability; or None if that tree is too large."""
        factors, log_scale = self.factors_with(evidence)
        found, log_probability = np.zeros((1, self.n_states)), np.empty(1)
        if propagate_cases(
            factors,
            self.observed(evidence)[None],
            self.every_column,
            found,
            log_probability,
            FOR_PROBABILITY,
            max_entries,
        ):
            return found[0], log_probability.item() + log_scale
        return None

    def marginals(self, factors: Factors, cases: Ints, nodes: Ints, max_entries: float) -> tuple[Floats, Flags]:
        """Return the marginals of `nodes` side by side, one row a case, and whether each case is possible.

        Where one tree for all of them is too large, the nodes are halved: a half needs only its own ancestors.
        """
        column, bounds = self.no_column.copy(), np.concatenate([[0], self.sizes[nodes].cumsum()])
        column[nodes] = bounds[:-1]
        found, log_probability = np.zeros((len(cases), bounds[-1])), np.zeros(len(cases))
        done = propagate_cases(factors, cases, column, found, log_probability, FOR_MARGINALS, max_entries)
        is_possible = log_probability > -np.inf
        if done < len(cases):
            if len(nodes) <= 1:
                raise _too_large(max_entries)
            halves = [self.marginals(factors, cases[done:], half, max_entries) for half in np.array_split(nodes, 2)]
            found[done:], is_possible[done:] = np.hstack([halves[0][0], halves[1][0]]), halves[0][1]
        return found, is_possible


# By the identity of each living network. Networks compare by value, so they cannot be the keys of a weak dictionary.
_compiled: dict[int, CompiledNetwork] = {}


def compile_network(network: Network) -> CompiledNetwork:
    """The arrays behind `network`. They are kept as long as it is, since finding an elimination order takes time."""
    if id(network) not in _compiled:
        _compiled[id(network)] = CompiledNetwork(network)
        weakref.finalize(network, _compiled.pop, id(network), None)
    return _compiled[id(network)]


def _too_large(max_entries: float, entries: float = math.inf) -> TooLargeError:
    need = f"{entries / ENTRIES_PER_GB:.3g} GB, which is " if entries < math.inf else ""
    return TooLargeError(
        f"This query's junction tree is too large for memory: it needs {need}more than the "
        f"{max_entries / ENTRIES_PER_GB:.3g} GB allowed. Observe more of the nodes that connect the network, "
        "ask about fewer nodes at once, or raise `memory_gb`."
    )


class Posterior:
    """The distribution of a case given its evidence, held as one junction tree.

    Args:
        compiled: The network.
        evidence: What is known.
        max_entries: The largest tree to propagate.
        joined: Nodes whose joint distribution `joint` returns.
        maximise: Keep the best explanation of everything else instead of summing over it, for `most_probable`.
    """

    def __init__(
        self,
        compiled: CompiledNetwork,
        evidence: Evidence,
        max_entries: float,
        joined: Sequence[int] = (),
        maximise: bool = False,
    ) -> None:
        self._compiled, self._joined = compiled, list(joined)
        factors, log_scale = compiled.factors_with(evidence, joined)
        column = compiled.no_column.copy()
        column[self._joined] = compiled.every_column[self._joined]
        # Summing over a node without observed descendants gives 1, so it can be dropped. Maximising does not.
        need, unused = EVERYTHING if maximise else FOR_PROBABILITY, np.zeros(compiled.n_states)
        self._tree: Tree = propagate(factors, compiled.observed(evidence), column, unused, need, max_entries)
        if math.isnan(self._tree.log_probability):
            raise _too_large(max_entries, self._tree.buckets.entries)
        self.log_probability = self._tree.log_probability + log_scale

    def _live(self, node: int) -> Ints:
        """The states of `node` that the evidence has not ruled out."""
        start = self._compiled.state_start[node]
        return self._tree.live[start : start + self._tree.size[node]]

    @cached_property
    def _buckets(self) -> list[tuple[list[int], Floats]]:
        tree, buckets = self._tree, []
        for members, width, start in zip(tree.buckets.members, tree.buckets.width, tree.start[::2], strict=False):
            shape = tree.size[members[:width]]
            buckets.append((members[:width].tolist(), tree.tables[start : start + shape.prod()].reshape(shape)))
        return buckets

    def joint(self) -> Floats:
        """The joint distribution of the joined nodes."""
        free = [node for node in self._joined if self._tree.size[node] > 1]
        found = np.ones(())
        if free:
            members, table = next(bucket for bucket in self._buckets if bucket[0][0] in free)
            found = np.einsum(table, range(len(members)), [members.index(node) for node in free])
        joint = np.zeros(self._compiled.sizes[self._joined])
        joint[np.ix_(*map(self._live, self._joined))] = found.reshape(self._tree.size[self._joined])
        return joint

    def draw(self, count: int, rng: np.random.Generator | None) -> Ints:
        """Return (case, node) states, drawn independently or, without `rng`, the likeliest at each step."""

        def choose(rows: Floats) -> Ints:
            if rng is None:
                return rows.argmax(axis=1)
            cumulative = rows.cumsum(axis=1)
            return np.asarray((cumulative <= rng.random((count, 1)) * cumulative[:, -1:]).sum(axis=1))

        compiled = self._compiled
        drawn = np.zeros((len(compiled.names), count), np.int64)
        for (node, *others), table in reversed(self._buckets):
            drawn[node] = choose(np.atleast_2d(np.moveaxis(table, 0, -1)[tuple(drawn[others])]))
        # So far these are positions among the live states. Dropped nodes follow from their parents.
        for node, (*parents, _) in enumerate(compiled.scopes):
            if self._tree.size[node]:
                drawn[node] = self._live(node)[drawn[node]]
            else:
                drawn[node] = choose(np.atleast_2d(compiled.tables[node][tuple(drawn[parents])]))
        return drawn.T
