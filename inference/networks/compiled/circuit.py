"""The likelihood of many incomplete cases, compiled once into sums of products of table entries.

Variable elimination is run on the names of numbers instead of on numbers. Each number has a *cell*. Observed states cut
each case into small independent pieces, and cases share most pieces, so the circuit grows far more slowly than the
cases do. One pass forward gives the log-likelihood, and one back its gradient, the expected counts.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.compiled import CompiledNetwork
from dxtopics.models.networks.cases import MISSING, CodedCases, distinct_rows

MAX_OPERANDS = 2**26
_NO_NODE = -1


class Circuit(NamedTuple):
    """Cells are numbered: first the entries of all tables, as in `Factors.values`, then the sums, block by block."""

    blocks: Ints  # (block, 3): so many sums, each of so many products, each of so many operands
    operands: Ints  # cell numbers, in that nested order
    weights: Floats  # (cell,): in how many cases the cell is a factor of the likelihood
    factors: Ints  # (factor, 2): a distinct case, and a cell that is a factor of its likelihood
    which: Ints  # (case,): its distinct case


class _Piece(NamedTuple):
    """A table of cell numbers over some missing nodes, which are in the order of elimination."""

    nodes: tuple[int, ...]
    cells: Ints


class _Builder:
    """Eliminates in all cases together. Only the distinct pieces are handled one by one."""

    def __init__(self, compiled: CompiledNetwork, cases: Ints) -> None:
        self._compiled, self._cases = compiled, cases
        self._rank: list[int] = np.argsort(compiled.order).tolist()
        self._pieces: list[_Piece] = []
        # A bucket is the pieces that wait for one node to be summed out. Cases with equal buckets share a number.
        self._buckets: list[tuple[int, ...]] = [()]
        self._bucket_of = np.zeros(cases.shape[::-1], np.int64)  # (node, case)
        self._n_operands = 0.0
        self.n_cells = len(compiled.factors.values)
        self.blocks: list[tuple[int, ...]] = []
        self.operands = [np.empty(0, np.int64)]
        self.factors = [np.empty((0, 2), np.int64)]

    def enter(self, node: int, is_needed: Flags) -> None:
        """Place the slice of `node`'s table that each case needs."""
        rows = np.flatnonzero(is_needed)
        families, which = distinct_rows(self._cases[np.ix_(rows, self._compiled.scopes[node])])
        self._place(rows, [self._slice(node, family) for family in families.tolist()], which)

    def eliminate(self, node: int) -> None:
        """Sum `node` out in each case where something waits for it."""
        rows = np.flatnonzero(self._bucket_of[node])
        buckets, which = np.unique(self._bucket_of[node, rows], return_inverse=True)
        self._place(rows, [self._sum(self._buckets[bucket]) for bucket in buckets.tolist()], which)

    def _place(self, rows: Ints, pieces: list[_Piece], which: Ints) -> None:
        """Case `rows[i]` gets `pieces[which[i]]`: as a factor if it is one number, or else in a bucket."""
        first_piece = len(self._pieces)
        self._pieces += pieces
        nodes = np.array([piece.nodes[0] if piece.nodes else _NO_NODE for piece in pieces], np.int64)[which]
        cells = np.array([piece.cells.flat[0] for piece in pieces], np.int64)[which]
        is_factor = nodes == _NO_NODE
        self.factors.append(np.column_stack([rows[is_factor], cells[is_factor]]))
        rows, nodes, which = rows[~is_factor], nodes[~is_factor], which[~is_factor]
        pairs, pair_of = np.unique(self._bucket_of[nodes, rows] * len(pieces) + which, return_inverse=True)
        self._bucket_of[nodes, rows] = len(self._buckets) + pair_of
        for pair in pairs.tolist():
            bucket, piece = divmod(pair, len(pieces))
            self._buckets.append((*self._buckets[bucket], first_piece + piece))

    def _slice(self, node: int, states: list[int]) -> _Piece:
        compiled = self._compiled
        free = [member for member, state in zip(compiled.scopes[node], states, strict=True) if state == MISSING]
        nodes = sorted(free, key=self._rank.__getitem__)
        shape = compiled.tables[node].shape
        axes = [np.arange(size) if state == MISSING else [state] for size, state in zip(shape, states, strict=True)]
        cells = compiled.factors.value_start[node] + np.ravel_multi_index(np.ix_(*axes), shape)
        return _Piece(tuple(nodes), cells.reshape(compiled.sizes[free]).transpose(list(map(free.index, nodes))))

    def _sum(self, bucket: tuple[int, ...]) -> _Piece:
        """Multiply pieces that start with the same node, and sum that node out."""
        pieces = [self._pieces[piece] for piece in bucket]
        nodes = sorted({node for piece in pieces for node in piece.nodes}, key=self._rank.__getitem__)
        sizes = self._compiled.sizes[nodes].tolist()
        self._n_operands += math.prod(sizes) * len(pieces)
        if self._n_operands > MAX_OPERANDS:
            raise DxtopicsError(
                f"Summing out the missing cells is too large for memory: it takes over {MAX_OPERANDS:,} terms. "
                "Use fewer cases, those with fewer missing cells, or a sparser network."
            )
        operands = np.empty((*sizes, len(pieces)), np.int64)
        for at, piece in enumerate(pieces):
            shape = [size if node in piece.nodes else 1 for node, size in zip(nodes, sizes, strict=True)]
            operands[..., at] = piece.cells.reshape(shape)
        block = operands.reshape(sizes[0], -1, len(pieces)).swapaxes(0, 1)
        self.blocks.append(block.shape)
        self.operands.append(block.ravel())
        self.n_cells += len(block)
        return _Piece(tuple(nodes[1:]), np.arange(self.n_cells - len(block), self.n_cells).reshape(sizes[1:]))


def build_circuit(compiled: CompiledNetwork, cases: CodedCases) -> Circuit:
    """Compile the likelihood of `cases`, for any numbers in the network's tables."""
    distinct = cases.distinct[:, compiled.columns]
    builder = _Builder(compiled, distinct)
    # A missing node without an observed descendant sums to 1, whatever its table.
    is_needed = (distinct != MISSING).T.copy()
    for node in reversed(range(len(compiled.names))):
        is_needed[compiled.scopes[node]] |= is_needed[node]
        builder.enter(node, is_needed[node])
    for node in compiled.order.tolist():
        builder.eliminate(node)
    factors = np.concatenate(builder.factors)
    weights = np.bincount(factors[:, 1], np.bincount(cases.which)[factors[:, 0]], builder.n_cells).astype(float)
    blocks = np.array(builder.blocks, np.int64).reshape(-1, 3)
    return Circuit(blocks, np.concatenate(builder.operands), weights, factors, cases.which)


@njit(error_model="numpy")
def _forward(log_entries: Floats, circuit: Circuit) -> tuple[Floats, Floats]:
    """The log of every cell, and the share of each product in its sum."""
    blocks, operands = circuit.blocks, circuit.operands
    value = np.empty(len(circuit.weights))
    for cell in range(len(log_entries)):
        value[cell] = log_entries[cell]
    n_products = 0
    for block in range(len(blocks)):
        n_products += blocks[block, 0] * blocks[block, 1]
    share = np.empty(n_products)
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
    return value, share


@cached
def total_and_counts(log_entries: Floats, circuit: Circuit) -> tuple[float, Floats]:
    """Return the log-likelihood, and its gradient by the logs of the table entries: their expected counts."""
    blocks, operands, weights = circuit.blocks, circuit.operands, circuit.weights
    value, share = _forward(log_entries, circuit)
    log_likelihood, flow = 0.0, weights.copy()
    for at in range(len(weights)):
        if weights[at] > 0:
            log_likelihood += weights[at] * value[at]
    cell, product, operand = len(value), len(share), len(operands)
    for block in range(len(blocks) - 1, -1, -1):
        for _ in range(blocks[block, 0]):
            cell -= 1
            for _ in range(blocks[block, 1]):
                product -= 1
                for _ in range(blocks[block, 2]):
                    operand -= 1
                    flow[operands[operand]] += flow[cell] * share[product]
    return log_likelihood, flow[: len(log_entries)].copy()


@cached
def case_log_likelihoods(log_entries: Floats, circuit: Circuit) -> Floats:
    """The log probability of each case's recorded states."""
    value, _ = _forward(log_entries, circuit)
    factors, which = circuit.factors, circuit.which
    distinct, each = np.zeros(len(which)), np.empty(len(which))
    for factor in range(len(factors)):
        distinct[factors[factor, 0]] += value[factors[factor, 1]]
    for case in range(len(which)):
        each[case] = distinct[which[case]]
    return each


def logs(entries: Floats) -> Floats:
    """The logs of table entries, among which zeros are no fault."""
    with np.errstate(divide="ignore"):
        return np.log(entries)
