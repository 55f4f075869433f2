"""The fast exact engine."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

import numba
import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.compiled import (
    DEFAULT_MEMORY_GB,
    ENTRIES_PER_GB,
    Posterior,
    TooLargeError,
    compile_network,
)
from dxtopics.inference.networks.engine import Engine
from dxtopics.models.networks.evidence import Evidence
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import Table, table_of, views_of

if TYPE_CHECKING:
    from dxtopics.inference.networks.clique_tree import CliqueTree
    from dxtopics.models.networks.cases import Codes

# `observe` must propagate to check the evidence. Up to this size it finds every marginal on the way.
_EAGER_ENTRIES = 3e7
_CASES_AT_ONCE = 1024
_CELLS_A_THREAD = 8000  # on fewer, starting a thread costs more than it saves


class JunctionTree(Engine):
    """Exact inference by compiled message passing, on a junction tree cut down to each query and its evidence.

    Args:
        network: The network.
        memory_gb: The most that one query's tables may take. A query that needs more is split or refused.
    """

    def __init__(self, network: Network, memory_gb: float = DEFAULT_MEMORY_GB) -> None:
        super().__init__(network)
        if not isinstance(memory_gb, int | float) or not 0 < memory_gb <= 2**16:
            raise DxtopicsError(f"`memory_gb` must be a positive number of gigabytes, not {memory_gb!r}.")
        self._max_entries = float(memory_gb * ENTRIES_PER_GB)
        self._compiled = compile_network(network)
        self._all: Floats | None = None  # every marginal, once they are known

    @property
    def tree(self) -> CliqueTree:
        """The whole network's moral graph, triangulation and junction tree."""
        from dxtopics.inference.networks.clique_tree import CliqueTree

        return CliqueTree(self.network._tables.values())

    def _set_numbers(self, network: Network) -> None:
        super()._set_numbers(network)
        self._compiled = self._compiled.with_tables_of(network)

    def _condition(self) -> float:
        found = self._compiled.all_marginals(self._evidence, min(_EAGER_ENTRIES, self._max_entries))
        if found is None:
            self._all = None
            return Posterior(self._compiled, self._evidence, self._max_entries).log_probability
        self._all, log_probability = found
        return log_probability

    def _marginals(self, nodes: list[str] | None) -> dict[str, Table]:
        compiled = self._compiled
        if self._all is None:
            numbers = np.arange(len(compiled.names)) if nodes is None else compiled.numbers(nodes)
            factors, _ = compiled.factors_with(self._evidence)
            found = compiled.marginals(factors, compiled.observed(self._evidence)[None], numbers, self._max_entries)[0]
            if nodes is not None:
                parts = np.split(found[0], compiled.sizes[numbers].cumsum())
                states = self.network._states
                return {node: table_of({node: states[node]}, part) for node, part in zip(nodes, parts, strict=False)}
            self._all = found[0]
        self._all.setflags(write=False)
        if nodes is not None:
            return views_of(self._all, [compiled.parts[node] for node in nodes])
        hard = self._evidence.hard
        return views_of(self._all, [part for node, part in compiled.parts.items() if node not in hard])

    def _joint(self, nodes: list[str]) -> Floats:
        return Posterior(
            self._compiled, self._evidence, self._max_entries, self._compiled.numbers(nodes).tolist()
        ).joint()

    def _best(self) -> tuple[Ints, float]:
        best = Posterior(self._compiled, self._evidence, self._max_entries, maximise=True)
        return best.draw(1, None)[0, self._compiled.numbers(self.network)], best.log_probability

    def _draw(self, count: int, rng: np.random.Generator) -> Ints:
        drawn = Posterior(self._compiled, self._evidence, self._max_entries).draw(count, rng)
        return drawn[:, self._compiled.numbers(self.network)]

    def _predict(self, cases: Codes, soft: Evidence, targets: list[str]) -> tuple[Floats, Flags]:
        compiled = self._compiled
        factors, _ = compiled.factors_with(soft)
        columns, numbers = compiled.columns, compiled.numbers(targets)

        def answer(chunk: Codes, max_entries: float = self._max_entries) -> tuple[Floats, Flags]:
            return compiled.marginals(factors, chunk[:, columns].astype(np.int64, order="C"), numbers, max_entries)

        threads = min(numba.config.NUMBA_NUM_THREADS, cases.size // _CELLS_A_THREAD)  # type: ignore[attr-defined]
        chunks = np.array_split(cases, min(len(cases), max(4 * threads, 1 + len(cases) // _CASES_AT_ONCE)))
        parts = []
        if threads > 1:
            # The threads share the memory allowed. Once a chunk needs more than its share, this thread does the rest.
            with ThreadPoolExecutor(threads) as pool, suppress(TooLargeError):
                for part in pool.map(answer, chunks, itertools.repeat(self._max_entries / threads)):
                    parts.append(part)
        parts += map(answer, chunks[len(parts) :])
        return np.vstack([found for found, _ in parts]), np.concatenate([is_possible for _, is_possible in parts])
