"""The likelihood of many incomplete cases, compiled once into sums of products of table entries.

Variable elimination is run on the names of numbers instead of on numbers. Observed cells cut each case into small
independent pieces, and cases share most pieces, so the circuit grows far more slowly than the cases do. One pass
forward gives the log-likelihood, and one pass back gives the expected counts, which are its gradient.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.compiled import CompiledNetwork
from dxtopics.models.networks.cases import MISSING, Codes

MAX_OPERANDS = 2**26


class Circuit(NamedTuple):
    """Cells are numbered: first the entries of all tables, then the sums, block by block."""

    blocks: Ints  # (block, 3): so many sums, each of so many products, each of so many operands
    operands: Ints  # cell numbers, in that nested order
    weights: Floats  # (cell,): in how many cases the cell is a factor of the likelihood

    def with_entries(self, order: Ints) -> "Circuit":
        """The same circuit for table entries that are handed over as `entries[order]`."""
        cells = np.concatenate([order, np.arange(len(order), len(self.weights))])
        return Circuit(self.blocks, np.argsort(cells)[self.operands], self.weights[cells])


class _Piece(NamedTuple):
    """A table of cell numbers over some missing nodes, which are in the order of elimination."""

    nodes: tuple[int, ...]
    cells: Ints


class _Builder:
    def __init__(self, compiled: CompiledNetwork) -> None:
        self._compiled = compiled
        self._rank: list[int] = np.argsort(compiled.order).tolist()
        self.pieces: list[_Piece] = []
        self._known: dict[tuple[object, ...], int] = {}
        self.blocks: list[tuple[int, ...]] = []
        self.operands: list[Ints] = []
        self.n_cells = len(compiled.factors.values)
        self._n_operands = 0

    def factors(self, case: list[int]) -> list[int]:
        """Return the cells whose product is the probability of `case`."""
        scopes, rank = self._compiled.scopes, self._rank
        needed = [state != MISSING for state in case]
        buckets: defaultdict[int, list[int]] = defaultdict(list)
        finished: list[int] = []

        def place(piece: int) -> None:
            nodes, cells = self.pieces[piece]
            if nodes:
                buckets[nodes[0]].append(piece)
            else:
                finished.append(int(cells))

        # A missing node without an observed descendant sums to 1, whatever its table.
        for node in reversed(range(len(case))):
            if needed[node]:
                for parent in scopes[node]:
                    needed[parent] = True
                place(self._slice(node, tuple(case[member] for member in scopes[node])))
        for node in sorted((n for n, state in enumerate(case) if needed[n] and state == MISSING), key=rank.__getitem__):
            place(self._sum(tuple(buckets[node])))
        return finished

    def _slice(self, node: int, states: tuple[int, ...]) -> int:
        if (node, states) not in self._known:
            compiled = self._compiled
            start, stop = compiled.factors.value_start[node : node + 2]
            cells = np.arange(start, stop).reshape(compiled.tables[node].shape)
            cells = np.array(cells[tuple(slice(None) if state == MISSING else state for state in states)])
            free = [member for member, state in zip(compiled.scopes[node], states, strict=True) if state == MISSING]
            nodes = sorted(free, key=self._rank.__getitem__)
            self._known[node, states] = len(self.pieces)
            self.pieces.append(_Piece(tuple(nodes), cells.transpose([free.index(member) for member in nodes])))
        return self._known[node, states]

    def _sum(self, inputs: tuple[int, ...]) -> int:
        """Multiply pieces that start with the same node, and sum that node out."""
        if inputs not in self._known:
            pieces = [self.pieces[piece] for piece in inputs]
            nodes = sorted({node for piece in pieces for node in piece.nodes}, key=self._rank.__getitem__)
            sizes = self._compiled.sizes[nodes]
            self._n_operands += sizes.prod(dtype=float) * len(pieces)
            if self._n_operands > MAX_OPERANDS:
                raise DxtopicsError(
                    f"Summing out the missing cells is too large for memory: it takes over {MAX_OPERANDS:,} terms. "
                    "Learn from fewer cases, from those with fewer missing cells, or with a sparser network."
                )
            operands = np.empty((*sizes, len(pieces)), np.int64)
            for at, piece in enumerate(pieces):
                shape = [size if node in piece.nodes else 1 for node, size in zip(nodes, sizes, strict=True)]
                operands[..., at] = piece.cells.reshape(shape)
            operands = operands.reshape(sizes[0], -1, len(pieces)).swapaxes(0, 1)
            self.blocks.append(operands.shape)
            self.operands.append(operands.ravel())
            self._known[inputs] = len(self.pieces)
            self.pieces.append(_Piece(tuple(nodes[1:]), self.n_cells + np.arange(len(operands)).reshape(sizes[1:])))
            self.n_cells += len(operands)
        return self._known[inputs]


def build_circuit(compiled: CompiledNetwork, cases: Codes, counts: Ints) -> Circuit:
    """Compile the likelihood of `counts` copies of each of `cases`, whose columns are in `compiled`'s order."""
    builder, uses = _Builder(compiled), Counter[int]()
    for case, count in zip(cases, counts.tolist(), strict=True):
        for cell in builder.factors(case.tolist()):
            uses[cell] += count
    weights = np.zeros(builder.n_cells)
    weights[list(uses)] = list(uses.values())
    operands = np.concatenate([np.empty(0, np.int64), *builder.operands])
    return Circuit(np.array(builder.blocks, np.int64).reshape(-1, 3), operands, weights)


@cached
def evaluate(log_entries: Floats, blocks: Ints, operands: Ints, weights: Floats) -> tuple[float, Floats]:
    """Return the log-likelihood, and its gradient by the logs of the table entries: their expected counts."""
    value = np.empty(len(weights))
    for cell in range(len(log_entries)):
        value[cell] = log_entries[cell]
    n_products = 0
    for block in range(len(blocks)):
        n_products += blocks[block, 0] * blocks[block, 1]
    share = np.empty(n_products)  # of each product in its sum
    cell, product, operand = len(log_entries), 0, 0
    for block in range(len(blocks)):
        for _ in range(blocks[block, 0]):
            first, top, total = product, -np.inf, 0.0
            for _ in range(blocks[block, 1]):
                term = 0.0
                for _ in range(blocks[block, 2]):
                    term += value[operands[operand]]
                    operand += 1
                share[product], top = term, max(top, term)
                product += 1
            for at in range(first, product):
                share[at] = np.exp(share[at] - top) if share[at] > -np.inf else 0.0
                total += share[at]
            for at in range(first, product):
                share[at] /= max(total, 1.0)
            value[cell] = top + np.log(total)
            cell += 1

    log_likelihood, flow = 0.0, weights.copy()
    for at in range(len(weights)):
        if weights[at] > 0:
            log_likelihood += weights[at] * value[at]
    for block in range(len(blocks) - 1, -1, -1):
        for _ in range(blocks[block, 0]):
            cell -= 1
            for _ in range(blocks[block, 1]):
                product -= 1
                for _ in range(blocks[block, 2]):
                    operand -= 1
                    flow[operands[operand]] += flow[cell] * share[product]
    return log_likelihood, flow[: len(log_entries)].copy()
