"""The interface that both exact engines share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.evidence import Evidence, impossible, parse_evidence
from dxtopics.models.networks.names import as_names, listing, resolve_all
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import Table, checked_shape, table_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from dxtopics.inference.networks.credible import Answer
    from dxtopics.inference.networks.message_passing import MessagePassing
    from dxtopics.models.networks.cases import Cases, Codes

type Nodes = str | Iterable[str]

MAX_SIMULATED_CELLS = 2**28


class Explanation(NamedTuple):
    """The likeliest states of all unobserved nodes together, and their probability given the evidence."""

    states: dict[str, str]
    probability: float
    log_probability: float


class Engine(ABC):
    """A network and some evidence. An engine never changes: `observe` and `retract` return a new one."""

    def __init__(self, network: Network) -> None:
        if not isinstance(network, Network):
            raise DxtopicsError(
                f"An engine needs a Network, not {type(network).__name__}. Use read_network(path) or Network(tables)."
            )
        self.network = network
        self._evidence = Evidence({}, {})
        self._log_probability = 0.0

    @abstractmethod
    def _condition(self) -> float:
        """Take in new evidence, and return its log probability."""

    @abstractmethod
    def _joint(self, nodes: list[str]) -> Floats:
        """The joint distribution of `nodes`, observed or not."""

    @abstractmethod
    def _marginals(self, nodes: list[str] | None) -> dict[str, Table]:
        """The marginals of `nodes`, or of all unobserved nodes."""

    @abstractmethod
    def _best(self) -> tuple[Ints, float]:
        """The likeliest state of every node, and the log of its probability together with the evidence."""

    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> Ints:
        """(case, node) states, drawn given the evidence."""

    @abstractmethod
    def _predict(self, cases: Codes, soft: Evidence, targets: list[str]) -> tuple[Floats, Flags]:
        """For each row of evidence, with `soft`: the targets' marginals side by side, and whether it is possible."""

    def _set_numbers(self, network: Network) -> None:
        """Change to a network that has the same nodes and arrows."""
        self.network = network

    def _attempt(self, evidence: Evidence, network: Network | None = None) -> Self:
        """A copy of this engine with other evidence, which may be impossible."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._evidence = evidence
        if network is not None:
            other._set_numbers(network)
        other._log_probability = other._condition()
        return other

    def _is_impossible(self, evidence: Evidence) -> bool:
        try:
            return self._attempt(evidence)._log_probability == -math.inf
        except DxtopicsError:  # too large to tell
            return False

    def _with(self, evidence: Evidence, network: Network | None = None) -> Self:
        other = self._attempt(evidence, network)
        if other._log_probability == -math.inf:
            raise impossible(other.network._states, evidence, other._is_impossible)
        return other

    def _nodes(self, nodes: Nodes) -> list[str]:
        return resolve_all(nodes, self.network._states, "node")

    def observe(self, evidence: Mapping[str, object]) -> Self:
        """Add evidence, replacing any on the same nodes. Evidence of probability zero is refused.

        Args:
            evidence: For each node, either its state (`{"asia": "yes"}`) or soft evidence: the likelihood of what was
                found under each state (`{"xray": {"yes": 0.8, "no": 0.2}}`, or a list in the declared order).
        """
        return self._with(self._evidence.updated(parse_evidence(self.network._states, evidence)))

    def retract(self, nodes: Nodes | None = None) -> Self:
        """Remove the evidence on `nodes`, or all of it."""
        known = self._evidence.nodes()
        names = known if nodes is None else self._nodes(nodes)
        if unseen := [name for name in names if name not in self._evidence.hard and name not in self._evidence.soft]:
            raise DxtopicsError(f"There is no evidence on {listing(unseen)}. There is on: {listing(known) or 'none'}.")
        return self._with(self._evidence.without(names))

    @property
    def evidence(self) -> dict[str, str | dict[str, float]]:
        """The evidence, in the form that `observe` takes."""
        return self._evidence.labelled(self.network._states)

    @property
    def log_probability(self) -> float:
        """The natural log of the probability of the evidence. Soft evidence counts with its likelihoods as given."""
        return self._log_probability

    @property
    def probability(self) -> float:
        """The probability of the evidence. Below 1e-308 it rounds to 0; use `log_probability` there."""
        return float(np.exp(self._log_probability))

    def marginals(self, nodes: Nodes | None = None) -> dict[str, Table]:
        """The distribution of each of `nodes` given the evidence; by default, of each node without hard evidence."""
        return self._marginals(None if nodes is None else self._nodes(nodes))

    def joint(self, nodes: Nodes) -> Table:
        """The joint distribution of any `nodes` given the evidence, with its axes in the order asked for."""
        names = self._nodes(nodes)
        if not names:
            raise DxtopicsError("Name at least one node.")
        states = {name: self.network._states[name] for name in names}
        checked_shape(states, "Ask about fewer nodes at once.")
        return table_of(states, self._joint(names))

    def conditional(self, nodes: Nodes, given: Nodes) -> Table:
        """The distribution of `nodes` under each combination of `given`, and the evidence.

        The axes of `given` come first. A combination that cannot occur has NaN.
        """
        given = as_names(given)
        return self.joint(given + as_names(nodes)).normalise(given)

    def most_probable(self) -> Explanation:
        """The most probable explanation: the likeliest joint state of all nodes without hard evidence."""
        best, log_joint = self._best()
        states = {
            node: names[state]
            for (node, names), state in zip(self.network._states.items(), best, strict=True)
            if node not in self._evidence.hard
        }
        log_probability = min(log_joint - self._log_probability, 0.0)
        return Explanation(states, math.exp(log_probability), log_probability)

    def most_informative(self, target: str, among: Nodes | None = None) -> pd.DataFrame:
        """Rank the unobserved nodes by how much observing each is expected to tell about `target`, given the evidence.

        Args:
            target: The node in question.
            among: The nodes that could be observed. By default, all others without hard evidence.

        Returns:
            By node, best first: `bits`, its mutual information with the target, and `share`, the part of the target's
            entropy that this is.
        """
        from dxtopics.inference.networks.information import information_table

        (target,) = self._nodes([target])
        if target in self._evidence.hard:
            raise DxtopicsError(f"{target!r} is observed, so nothing can tell more about it. Retract it first.")
        names = self.network if among is None else self._nodes(among)
        others = [node for node in names if node != target and node not in self._evidence.hard]
        chances = self._marginals([target])[target].values
        states = np.flatnonzero(chances).tolist()
        given = [self._attempt(self._evidence.updated(Evidence({target: state}, {}))) for state in states]
        return information_table(chances[states], [seen._marginals(others) if others else {} for seen in given])

    def simulate(self, cases: int, seed: int | np.random.Generator | None = 0) -> pd.DataFrame:
        """Draw independent cases given the evidence, exactly: one row a case, and one categorical column a node."""
        import pandas as pd

        most = MAX_SIMULATED_CELLS // len(self.network)
        if not isinstance(cases, int | np.integer) or not 0 <= cases <= most:
            raise DxtopicsError(f"The number of cases must be a whole number from 0 to {most:,}, not {cases!r}.")
        drawn = self._draw(int(cases), np.random.default_rng(seed))
        columns = zip(self.network._states.items(), drawn.T, strict=True)
        return pd.DataFrame({node: pd.Categorical.from_codes(codes, states) for (node, states), codes in columns})

    def predict(
        self, cases: Cases, targets: Nodes | None = None, *, impossible: Literal["raise", "nan"] = "raise"
    ) -> pd.DataFrame:
        """The distribution of each target for each row of `cases`, with columns `(node, state)` and the cases' index.

        Every filled cell is evidence, a target's own too, so drop a column that is to be predicted. This engine's
        evidence holds for every case, except where the case has a cell of its own.

        Args:
            cases: A DataFrame or a table file, with one column for each known node and empty cells where unknown.
            targets: By default, all nodes.
            impossible: What a case of probability zero gets: an error that names it, or a row of NaN.
        """
        from dxtopics.inference.networks.prediction import predict

        if impossible not in ("raise", "nan"):
            raise DxtopicsError(f"`impossible` must be 'raise' or 'nan', not {impossible!r}.")
        names = list(self.network) if targets is None else self._nodes(targets)
        return predict(
            self.network._states, self._evidence, cases, names, impossible, self._predict, self._is_impossible
        )

    def credible(
        self,
        draws: xr.DataTree | xr.Dataset,
        query: Callable[[Self], Answer] | None = None,
        interval: float = 0.89,
    ) -> pd.DataFrame:
        """Answer a query under every draw of the learned tables, and return its `mean`, `lower` and `upper` bounds.

        Args:
            draws: What `pm.sample` returned for `network.to_pymc(cases=...)`.
            query: Takes an engine with this evidence, and returns a number, a Table, or a dict of either, as in
                `lambda seen: seen.joint(["tub", "lung"])`. By default, all marginals.
            interval: The probability inside the equal-tailed interval.
        """
        from dxtopics.inference.networks.credible import networks_of, summarise

        ask = query or Engine.marginals
        if not callable(ask):
            raise DxtopicsError("`query` is a function of an engine, such as `lambda seen: seen.marginals('lung')`.")
        return summarise((ask(self._with(self._evidence, net)) for net in networks_of(self.network, draws)), interval)

    def message_passing(self, root: Nodes | None = None) -> MessagePassing:
        """The junction tree's potentials with the evidence entered, ready to send one message at a time."""
        from dxtopics.inference.networks.message_passing import MessagePassing

        states = self.network._states
        hard = {node: np.arange(len(states[node])) == state for node, state in self._evidence.hard.items()}
        findings = [Table({node: states[node]}, weights) for node, weights in (hard | self._evidence.soft).items()]
        tables = list(self.network._tables.values())
        return MessagePassing(tables + findings, tables[-1].axes if root is None else root)

    def __repr__(self) -> str:
        head = f"{type(self).__name__} on {len(self.network):,} nodes"
        if not self._evidence.nodes():
            return f"{head}, without evidence"
        chance = f"{self.probability:.7g}" if self.probability > 0 else f"exp({self._log_probability:.7g})"
        return f"{head}, given {self._evidence.describe(self.network._states)}; P(evidence) = {chance}"
