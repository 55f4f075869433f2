"""What BIF and Hugin files have in common: declarations that remember their line, and the network they add up to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from lark import Lark, Token, UnexpectedInput, UnexpectedToken

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.names import listing, unknown
from dxtopics.models.networks.network import CycleError, Network
from dxtopics.models.networks.table import MAX_ENTRIES, Table, checked_shape, checked_states


class LineError(DxtopicsError):
    """A fault whose message already starts with its line."""


def error_at(token: Token, message: str) -> LineError:
    """Return the error for a fault at `token`."""
    return LineError(f"line {token.line}: {message}")


@contextmanager
def located(token: Token) -> Iterator[None]:
    """Give `token`'s line to any error that has none."""
    try:
        yield
    except LineError:
        raise
    except DxtopicsError as error:
        raise error_at(token, str(error)) from None


def parse(parser: Lark, text: str, language: str) -> Any:
    """Parse `text`, turning a syntax error into one that says what was found and what was expected."""
    try:
        return parser.parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise LineError(f"line {error.line}: the file ends inside a declaration. Is it complete?") from None
        found = text[error.pos_in_stream :][:30].splitlines()[0]
        names = error.accepts if isinstance(error, UnexpectedToken) else getattr(error, "allowed", ())
        patterns = {name: parser.get_terminal(name).pattern for name in names if name != "$END"}
        expected = sorted(repr(p.value) if p.type == "str" else name.strip("_").lower() for name, p in patterns.items())
        raise LineError(
            f"line {error.line}: {found!r} is not valid {language} here. Expected: {listing(expected)}."
        ) from None


def unquote(token: str) -> str:
    """Return a name without its quotation marks."""
    return str(token[1:-1]).replace('\\"', '"') if token.startswith('"') else str(token)


def numbers(runs: list[Token]) -> list[float]:
    """Convert runs of numbers. A grammar takes a whole run as one token, which makes parsing several times faster."""
    found: list[float] = []
    for run in runs:
        words = run.replace(",", " ").split()
        try:
            found += map(float, words)
            if "-" not in run or min(found[-len(words) :]) >= 0:
                continue
        except ValueError:
            pass
        for offset, line in enumerate(run.split("\n")):
            for word in line.replace(",", " ").split():
                if fault := _fault(word):
                    raise LineError(f"line {(run.line or 0) + offset}: {word[:30]!r} is {fault}.")
    return found


def _fault(word: str) -> str | None:
    try:
        return "negative, which no probability can be" if float(word) < 0 else None
    except ValueError:
        return "not a number"


class Family(NamedTuple):
    """The head of a table's declaration."""

    token: Token
    node: str
    states: tuple[str, ...]
    given: dict[str, tuple[str, ...]]
    shape: tuple[int, ...]


class Declarations:
    """Collects a file's nodes, then its tables."""

    def __init__(self) -> None:
        self._states: dict[str, tuple[str, ...]] = {}
        self._declared_at: dict[str, Token] = {}
        self._tables: dict[str, Table] = {}
        self._table_at: dict[str, Token] = {}
        self._entries = 0

    def add_node(self, name: Token, states: list[str]) -> None:
        """Declare a node."""
        node = unquote(name)
        if node in self._states:
            raise error_at(name, f"the node {node!r} is already declared on line {self._declared_at[node].line}.")
        if "\ufffd" in node + "".join(states):
            raise error_at(name, f"the node {node!r} or one of its states is not UTF-8 text. Save the file as UTF-8.")
        with located(name):
            self._states[node], self._declared_at[node] = checked_states(node, states), name

    def family(self, child: Token, parents: list[Token]) -> Family:
        """Check the head of a table before any memory is spent on it."""
        states: dict[str, tuple[str, ...]] = {}
        for token in (*parents, child):
            name = unquote(token)
            if name not in self._states:
                raise error_at(token, unknown(name, self._states, "node"))
            if name in states:
                fault = "is its own parent, which is a cycle" if token is child else "is named twice as a parent"
                raise error_at(token, f"{name!r} {fault}.")
            states[name] = self._states[name]
        node = unquote(child)
        if node in self._tables:
            raise error_at(child, f"the node {node!r} already has a table on line {self._table_at[node].line}.")
        with located(child):
            shape = checked_shape(states, f"Give {node!r} fewer parents.")
        self._entries += int(np.prod(shape))
        if self._entries > MAX_ENTRIES:
            raise error_at(child, f"the tables are too large for memory: together they pass {MAX_ENTRIES:,} entries.")
        return Family(child, node, states.pop(node), states, shape)

    def add_table(self, family: Family, values: Floats) -> None:
        """Declare a family's numbers, with the node's state varying fastest."""
        with located(family.token):
            self._tables[family.node] = Table({family.node: family.states}, values.reshape(family.shape), family.given)
        self._table_at[family.node] = family.token

    def network(self) -> Network:
        """The network, with its nodes in the order of their declarations."""
        for node, token in self._declared_at.items():
            if node not in self._tables:
                raise error_at(token, f"the node {node!r} has no table. Add its probabilities.")
        try:
            return Network(self._tables[node] for node in self._states)
        except CycleError as error:
            raise error_at(self._table_at[error.node], str(error)) from None
