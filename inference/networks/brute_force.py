"""The obvious exact engine, against which the fast one is checked. It shares no numerical code with it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.inference.networks.engine import Engine
from dxtopics.models.networks.evidence import Evidence
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import Table, checked_shape, table_of

if TYPE_CHECKING:
    from dxtopics.models.networks.cases import Codes


class BruteForce(Engine):
    """Exact inference from the joint table of all unobserved nodes, which limits it to about 27 binary ones."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._table: Table | None = None

    def _condition(self) -> float:
        states, evidence = self.network._states, self._evidence
        free = {node: names for node, names in states.items() if node not in evidence.hard}
        log_joint = np.zeros(checked_shape(free, "Use JunctionTree, which never builds the joint table."))
        likelihoods = [table_of({node: states[node]}, weights) for node, weights in evidence.soft.items()]
        for table in [*self.network._tables.values(), *likelihoods]:
            seen = {axis: states[axis][evidence.hard[axis]] for axis in table.axes if axis in evidence.hard}
            with np.errstate(divide="ignore"):
                log_joint += np.log(table.slice(seen).aligned(list(free)))
        top = float(log_joint.max())
        if top == -math.inf:
            return top
        log_joint -= top
        joint = np.exp(log_joint, out=log_joint)
        total = joint.sum()
        joint /= total
        self._table = table_of(free, joint)
        return top + math.log(total)

    @property
    def _posterior(self) -> Table:
        # Built on first use: a network too large for it may become small enough once evidence is observed.
        if self._table is None:
            self._condition()
        assert self._table is not None
        return self._table

    def _joint(self, nodes: list[str]) -> Floats:
        hard = self._evidence.hard
        joint = np.zeros([len(self.network._states[node]) for node in nodes])
        free = self._posterior.marginal([node for node in nodes if node not in hard])
        joint[tuple(hard.get(node, slice(None)) for node in nodes)] = free.values
        return joint

    def _marginals(self, nodes: list[str] | None) -> dict[str, Table]:
        return {node: self.joint(node) for node in (self._posterior.axes if nodes is None else nodes)}

    def _cases(self, entries: Ints) -> Ints:
        table = self._posterior
        states = dict(zip(table.axes, np.unravel_index(entries, table.values.shape or 1), strict=False))
        states |= {node: np.full(len(entries), state) for node, state in self._evidence.hard.items()}
        return np.column_stack([states[node] for node in self.network])

    def _best(self) -> tuple[Ints, float]:
        values = self._posterior.values
        return self._cases(np.array([values.argmax()]))[0], math.log(values.max()) + self._log_probability

    def _draw(self, count: int, rng: np.random.Generator) -> Ints:
        values = self._posterior.values
        return self._cases(rng.choice(values.size, count, p=values.ravel()))

    def _predict(self, cases: Codes, soft: Evidence, targets: list[str]) -> tuple[Floats, Flags]:
        from dxtopics.models.networks.cases import evidence_of

        found = np.zeros((len(cases), sum(len(self.network._states[node]) for node in targets)))
        is_possible = np.empty(len(cases), bool)
        for row, case in enumerate(cases):
            seen = self._attempt(soft.updated(evidence_of(self.network._states, case)))
            is_possible[row] = seen._log_probability > -math.inf
            if is_possible[row]:
                found[row] = np.concatenate([seen._joint([node]) for node in targets])
        return found, is_possible
