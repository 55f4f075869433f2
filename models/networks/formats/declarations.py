"""What all network files have in common: declarations that remember their place, and the network they add up to."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.formats.scanner import LineError
from dxtopics.models.networks.names import unknown
from dxtopics.models.networks.network import CycleError, Network
from dxtopics.models.networks.table import MAX_ENTRIES, Table, checked_shape, checked_states, describe_cell, table_of

# Three rows of 0.33 are rounding. A sum further from 1 than this is a mistyped number or a table in the wrong order.
_SUM_TOLERANCE = 0.05


class Family(NamedTuple):
    """The head of a table's declaration: a node and its parents."""

    place: int
    node: str
    given: dict[str, tuple[str, ...]]
    n_rows: int
    width: int

    def name_of(self, row: int) -> str:
        """A row in words. The last parent's state varies fastest."""
        labels = describe_cell(self.given, np.unravel_index(row, [len(states) for states in self.given.values()]))
        return f"the row of {self.node!r}" + (f" for {labels}" if labels else "")


class Declarations:
    """Collects a file's nodes, then its tables.

    Args:
        line: Gives the line of a *place*, which is whatever number a reader finds cheapest to keep.
    """

    def __init__(self, line: Callable[[int], int]) -> None:
        self.line = line
        self.states: dict[str, tuple[str, ...]] = {}
        self._declared_at: dict[str, int] = {}
        self._tables: dict[str, Table] = {}
        self._table_at: dict[str, int] = {}
        self._entries = 0

    def error(self, place: int, message: str) -> LineError:
        """The error for a fault at `place`."""
        return LineError(self.line(place), message)

    def add_node(self, place: int, node: str, states: list[str]) -> None:
        """Declare a node."""
        if node in self.states:
            earlier = self.line(self._declared_at[node])
            raise self.error(place, f"the node {node!r} is already declared on line {earlier}.")
        if "\ufffd" in node + "".join(states):
            raise self.error(place, f"the node {node!r} or a state of it is not UTF-8 text. Save the file as UTF-8.")
        try:
            self.states[node], self._declared_at[node] = checked_states(node, states), place
        except DxtopicsError as error:
            raise self.error(place, str(error)) from None

    def family(self, place: int, names: list[str]) -> Family:
        """Check the head of a table, its node and then its parents, before any memory is spent on it."""
        if not names:
            raise self.error(place, "this table does not name its node.")
        node, *parents = names
        axes: dict[str, tuple[str, ...]] = {}
        for name in (*parents, node):
            if name not in self.states:
                raise self.error(place, unknown(name, self.states, "node"))
            if name in axes:
                fault = "is its own parent, which is a cycle" if name == node else "is named twice as a parent"
                raise self.error(place, f"{name!r} {fault}.")
            axes[name] = self.states[name]
        if node in self._tables:
            raise self.error(place, f"the node {node!r} already has a table on line {self.line(self._table_at[node])}.")
        try:
            entries = math.prod(checked_shape(axes, "Give the node fewer parents."))
        except DxtopicsError as error:
            raise self.error(place, str(error)) from None
        self._entries += entries
        if self._entries > MAX_ENTRIES:
            raise self.error(place, f"the tables are too large for memory: together they pass {MAX_ENTRIES:,} entries.")
        width = len(axes.pop(node))
        return Family(place, node, axes, entries // width, width)

    def numbers(self, words: list[str], place_of: Callable[[str], int]) -> Floats:
        """Convert words, each of which must be a weight: finite and not negative."""
        try:
            values = np.fromiter(map(float, words), float, len(words))
            if np.minimum.reduce(values, initial=0) >= 0 and np.maximum.reduce(values, initial=0) < math.inf:
                return values
        except ValueError:
            pass
        word = next(filter(_fault, words))
        raise self.error(place_of(word), f"{word[:30]!r} is {_fault(word)}.")

    def check_sums(self, family: Family, rows: Floats, place_of: Callable[[int], int]) -> None:
        """Refuse a row that is no distribution, for the formats that hold probabilities and not raw weights."""
        totals = np.add.reduce(np.minimum(rows, 1e300), axis=1)
        gaps = np.abs(totals - 1)
        if np.maximum.reduce(gaps) > _SUM_TOLERANCE:
            row = int(np.argmax(gaps > _SUM_TOLERANCE))
            raise self.error(place_of(row), f"{family.name_of(row)} sums to {totals[row]:.6g}. It must sum to 1.")

    def add_table(self, family: Family, rows: Floats) -> None:
        """Declare a family's checked numbers, with the node's state varying fastest and then its last parent's."""
        axes = {**family.given, family.node: self.states[family.node]}
        self._tables[family.node] = table_of(axes, rows.reshape(list(map(len, axes.values()))), family.given)
        self._table_at[family.node] = family.place

    def network(self) -> Network:
        """The network, with its nodes in the order of their declarations."""
        for node, place in self._declared_at.items():
            if node not in self._tables:
                raise self.error(place, f"the node {node!r} has no table. Add its probabilities.")
        try:
            return Network(self._tables[node] for node in self.states)
        except CycleError as error:
            raise self.error(self._table_at[error.node], str(error)) from None


def _fault(word: str) -> str | None:
    try:
        value = float(word)
    except ValueError:
        return "not a number. Write decimal points, and no commas" if "," in word else "not a number"
    if value < 0:
        return "negative, which no probability can be"
    return None if value < math.inf else "infinite or undefined"
