"""A discrete Bayesian network: one table for each node, on a directed acyclic graph."""

from __future__ import annotations

import graphlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.draws import drawn_tables, observed_cases
from dxtopics.models.networks.evidence import parse_evidence
from dxtopics.models.networks.names import listing, resolve, resolve_all, unknown
from dxtopics.models.networks.table import Table, describe_cell, shared_states, table_of

if TYPE_CHECKING:
    import networkx as nx
    import pymc as pm
    import xarray as xr

    from dxtopics.models.networks.cases import Cases

_ROUNDING = 1e-14


class CycleError(DxtopicsError):
    """Arrows that lead back to where they began. `node` is one of the nodes on the way."""

    node: str


class Network:
    """A discrete Bayesian network. It never changes; `net["tub"]` is a node's table, and iterating gives the names.

    Args:
        tables: One for each node, in any order, each `given` that node's parents. Every row is scaled to sum to 1,
            so raw weights and counts will do.
    """

    def __init__(self, tables: Iterable[Table]) -> None:
        self._tables: dict[str, Table] = {}
        for table in tables:
            node = _node_of(table)
            if node in self._tables:
                raise DxtopicsError(f"The node {node!r} has two tables. Keep one.")
            self._tables[node] = _as_probabilities(table)
        if not self._tables:
            raise DxtopicsError("A network needs at least one table.")
        for node, table in self._tables.items():
            for parent in table.given:
                if parent not in self._tables:
                    raise DxtopicsError(f"A parent of {node!r} has no table. {unknown(parent, self._tables, 'node')}")
        states = shared_states(self._tables.values())
        self._states = {node: states[node] for node in self._tables}
        self._parents_first = _parents_first({node: table.given for node, table in self._tables.items()})
        self._intervened: frozenset[str] = frozenset()  # nodes whose tables were set by `do`, and are never learned
        self._fewest_cases: dict[str, int] = {}  # by learned node, the fewest cases behind a row that has any

    @staticmethod
    def from_draws(draws: xr.DataTree) -> Network:
        """The network of posterior mean tables, from what `pm.sample` returned for `to_pymc(cases=...)`."""
        from dxtopics.models.networks.cases import fewest_cases

        means, learned = drawn_tables(draws)
        network = Network(means)
        if (cases := observed_cases(draws)) is not None:
            counts = fewest_cases(network._tables, cases)
            network._fewest_cases = {node: count for node, count in counts.items() if node in learned}
        return network

    @property
    def nodes(self) -> tuple[str, ...]:
        """The node names, in the order of their tables."""
        return tuple(self._tables)

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        """Each node's states, in their declared order."""
        return dict(self._states)

    @property
    def tables(self) -> dict[str, Table]:
        """Each node's table of probabilities given its parents."""
        return dict(self._tables)

    def parents(self, node: str) -> tuple[str, ...]:
        """The parents of `node`."""
        return self[node].given

    def graph(self) -> nx.DiGraph:
        """The arrows, as a networkx graph."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self._tables)
        graph.add_edges_from((parent, node) for node, table in self._tables.items() for parent in table.given)
        return graph

    def markov_blanket(self, node: str) -> tuple[str, ...]:
        """The parents, children and children's other parents of `node`. Given those, no other node tells more of it."""
        graph, node = self.graph(), resolve(node, self._tables, "node")
        families = {member for child in (node, *graph.successors(node)) for member in self._tables[child].axes}
        return tuple(other for other in self._tables if other in families and other != node)

    def d_separated(
        self, nodes: str | Iterable[str], others: str | Iterable[str], given: str | Iterable[str] = ()
    ) -> bool:
        """Whether the arrows alone make `nodes` independent of `others`, once the nodes `given` are known."""
        import networkx as nx

        groups = [resolve_all(group, self._tables, "node") for group in (nodes, others, given)]
        resolve_all([node for group in groups for node in group], self._tables, "node")  # none may be in two groups
        return bool(nx.is_d_separator(self.graph(), *map(set, groups)))

    def do(self, interventions: Mapping[str, object]) -> Network:
        """The network after an intervention: each named node loses its parents and is set from outside.

        Args:
            interventions: For each node, its state (`{"bronc": "yes"}`), or the shares in which its states are
                assigned at random (`{"smoke": {"yes": 0.1, "no": 0.9}}`).
        """
        hard, soft = parse_evidence(self._states, interventions)
        weights = {node: np.arange(len(self._states[node])) == state for node, state in hard.items()} | soft
        changed = self._with_tables({node: Table({node: self._states[node]}, row) for node, row in weights.items()})
        changed._intervened |= frozenset(weights)
        return changed

    def _with_tables(self, tables: Mapping[str, Table]) -> Network:
        changed = Network({**self._tables, **tables}.values())
        changed._intervened = self._intervened
        changed._fewest_cases = {node: count for node, count in self._fewest_cases.items() if node not in tables}
        return changed

    def save(self, path: str | os.PathLike[str], *, min_people: int = 10) -> None:
        """Write a BIF file, gzipped if `path` ends in `.gz`, which `read_network` reads back exactly.

        Args:
            path: The file.
            min_people: A learned network is refused if a row rests on fewer cases, whose states it would give away.
        """
        from dxtopics.models.networks.saving import write_bif

        if thin := [node for node, count in self._fewest_cases.items() if count < min_people]:
            raise DxtopicsError(
                f"Some rows of {listing(thin)} were learned from fewer than {min_people} cases, whose states the file "
                "could give away. Merge rare states or remove arrows; or, if the file stays as private as the cases, "
                "pass min_people=0."
            )
        write_bif(self._tables, path)

    def to_pymc(
        self,
        evidence: Mapping[str, object] | None = None,
        *,
        cases: Cases | None = None,
        learn: str | Iterable[str] | None = None,
        prior_cases: float = 0.0,
    ) -> pm.Model:
        """The network as a PyMC model, either for one case or for learning its tables from many.

        Without `cases`, each node is a variable of its own name whose value is the position of its state; `pm.do` and
        `pm.observe` take states by name too. With `cases`, each learned table `p_<node>` has a Dirichlet prior on every
        row, and the observed variable `cases` has its missing cells summed out exactly, so that NUTS applies. Its draws
        go to `Network.from_draws`, to `compare`, and to an engine's `credible` for any query with an interval.

        Args:
            evidence: Hard or soft evidence about the one case, as for an engine's `observe`.
            cases: A DataFrame or a table file with one row a case, one column a node, and empty cells where unknown.
                Cells are taken to be missing at random.
            learn: The nodes whose tables are learned; the others keep this network's numbers. By default all but those
                set by `do` and the logical nodes, which have parents and a table of only zeros and ones.
            prior_cases: How many cases each of this network's rows is worth. A row's prior is
                Dirichlet(1 + prior_cases × row), which by default is flat.
        """
        from dxtopics.inference.networks.pymc.learning import learning_model
        from dxtopics.inference.networks.pymc.twin import twin_model

        if cases is None:
            if learn is not None or prior_cases:
                raise DxtopicsError("`learn` and `prior_cases` say how tables are learned, so they need `cases`.")
            return twin_model(self, {} if evidence is None else evidence)
        if evidence:
            raise DxtopicsError(
                "Give `cases` or `evidence`, not both. Learn from the cases first, then ask "
                "JunctionTree(network).observe(evidence).credible(draws)."
            )
        return learning_model(self, cases, learn, prior_cases)

    def __getitem__(self, node: str) -> Table:
        return self._tables[resolve(node, self._tables, "node")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __contains__(self, node: object) -> bool:
        return node in self._tables

    def __len__(self) -> int:
        return len(self._tables)

    def __eq__(self, other: object) -> bool:
        return self._tables == other._tables if isinstance(other, Network) else NotImplemented

    def __repr__(self) -> str:
        terms = [
            f"P({node} | {', '.join(table.given)})" if table.given else f"P({node})"
            for node, table in self._tables.items()
        ]
        more = [f"... and {len(terms) - 20:,} more"] if len(terms) > 20 else []
        return "\n  ".join([f"Network of {len(terms):,} nodes", *terms[:20], *more])


def is_deterministic(table: Table) -> bool:
    """Whether the parents fix the node's state."""
    return bool(np.all((table.values == 0) | (table.values == 1)))


def _node_of(table: Table) -> str:
    if not isinstance(table, Table):
        raise DxtopicsError(f"A network is made from a list of Tables, not of {type(table).__name__}.")
    own = table.axes[len(table.given) :]
    if len(own) != 1:
        raise DxtopicsError(
            f"The table over {listing(table.axes)} does not say which axis is its node. "
            "Put the parents in `given=`, or call `.normalise(given=parents)`."
        )
    return own[0]


def _as_probabilities(table: Table) -> Table:
    # Rows that already sum to 1 are kept as they are, so that saving and reading changes no digit.
    totals = np.add.reduce(np.minimum(table.values, 2), axis=-1, keepdims=True)
    gaps = np.abs(totals - 1)
    if (widest := np.maximum.reduce(gaps, axis=None)) < _ROUNDING:
        return table
    if widest < 0.5:  # as in files, whose digits are rounded; no sum has overflowed or underflowed
        scaled = table.values / totals
    elif (empty := ~(totals[..., 0] > 0)).any():
        row = f"the row for {describe_cell(table.states, np.argwhere(empty)[0])}" if table.given else "its only row"
        raise DxtopicsError(f"In the table of {table.axes[-1]!r}, {row} has no positive weight. Give it one.")
    else:
        scaled = table.normalise().values
    return table_of(table.states, np.where(gaps < _ROUNDING, table.values, scaled), table.given)


def _parents_first(parents: dict[str, tuple[str, ...]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as found:
        error = CycleError(f"The arrows form a cycle: {' -> '.join(found.args[1])}. Remove or reverse one of them.")
        error.node = found.args[1][0]
        raise error from None


def chest_clinic() -> Network:
    """The chest clinic of Lauritzen and Spiegelhalter (1988), also known as Asia."""
    yes_no = ("yes", "no")

    def table(node: str, parents: list[str], weights: list[object]) -> Table:
        return Table({node: yes_no}, np.array(weights), given=dict.fromkeys(parents, yes_no))

    return Network(
        [
            table("asia", [], [1, 99]),
            table("tub", ["asia"], [[5, 95], [1, 99]]),
            table("smoke", [], [5, 5]),
            table("lung", ["smoke"], [[1, 9], [1, 99]]),
            table("bronc", ["smoke"], [[6, 4], [3, 7]]),
            table("either", ["lung", "tub"], [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]),
            table("xray", ["either"], [[98, 2], [5, 95]]),
            table("dysp", ["bronc", "either"], [[[9, 1], [8, 2]], [[7, 3], [1, 9]]]),
        ]
    )
