"""The Bayesian Interchange Format, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote as percent_decode

import numpy as np
from lark import Lark, Token, Transformer

from dxtopics.arrays import Floats
from dxtopics.models.networks.formats.declarations import (
    Declarations,
    Family,
    error_at,
    located,
    numbers,
    parse,
    unquote,
)
from dxtopics.models.networks.names import unknown
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.saving import NAMES_PROPERTY
from dxtopics.models.networks.table import Table, describe_cell

_GRAMMAR = r"""
start: (network | variable | probability)*
network: "network" NAME* "{" PROPERTY* "}"
variable: "variable" NAME "{" PROPERTY* "type" "discrete" "[" COUNT "]" "{" (NAME ","?)* "}" ";"? PROPERTY* "}"
probability: "probability" "(" NAME "|"? (NAME ","?)* ")" "{" (row | PROPERTY)* "}"
row: (LABELS | TABLE | DEFAULT) NUMBERS+ ";"

TABLE: "table"
DEFAULT: "default"
COUNT: /[0-9]{1,9}/
NAME: /"[^"\n]*"|(?:[^\s,;|(){}"\/]|\/(?![\/*]))++/
LABELS: /\((?:[^()";]++|"[^"\n]*")*+\)/
NUMBERS: /[-+.,0-9][-+.,0-9eE \t\r\n]*/
// Some writers leave a property's semicolon out, so the end of the line ends it too.
PROPERTY: /property\b(?:[^;"\n{}]++|"[^"]*"|\{[^{}\n]*\})*+;?/
%ignore /\s+/
%ignore /\/\/[^\n]*|\/\*[\s\S]*?\*\//
"""
_LABEL = re.compile(r'"[^"]*"|[^\s,"]+')
# Three rows of 0.33 are rounding. A sum further from 1 than this is a mistyped number or a table in the wrong order.
_SUM_TOLERANCE = 0.05

_FULL_NAMES = re.compile(rf'property {NAMES_PROPERTY} = "([^"]*)"')


class _Variable(NamedTuple):
    name: Token
    size: int
    states: list[str]
    full_names: list[str]


class _Probability(NamedTuple):
    names: list[Token]
    rows: list[list[Token]]


class _Blocks(Transformer[Token, Any]):
    def start(self, items: list[Any]) -> list[Any]:
        return items

    row = start

    def variable(self, tokens: list[Token]) -> _Variable:
        name, *states = (token for token in tokens if token.type == "NAME")
        size = next(int(token) for token in tokens if token.type == "COUNT")
        kept = (found[1] for token in tokens if token.type == "PROPERTY" and (found := _FULL_NAMES.match(token)))
        return _Variable(name, size, list(map(unquote, states)), list(map(percent_decode, next(kept, "").split())))

    def probability(self, items: list[Any]) -> _Probability:
        names = [item for item in items if isinstance(item, Token) and item.type == "NAME"]
        return _Probability(names, [item for item in items if isinstance(item, list)])


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Blocks())


def parse_bif(text: str) -> Network:
    """Read a network from BIF text."""
    blocks, declared = parse(_parser(), text, "BIF"), Declarations()
    variables = [block for block in blocks if isinstance(block, _Variable)]
    for name, size, states, full_names in variables:
        if size != len(states):
            raise error_at(name, f"{unquote(name)!r} is declared with {size} states, but {len(states)} are listed.")
        if full_names and len(full_names) != size + 1:
            raise error_at(
                name, f"the property dxtopics_names of {unquote(name)!r} does not fit its states. Remove it."
            )
        declared.add_node(name, states)
    for block in blocks:
        if isinstance(block, _Probability):
            family = declared.family(block.names[0], block.names[1:])
            declared.add_table(family, _rows(family, block.rows))
    network = declared.network()
    renamed = [variable for variable in variables if variable.full_names]
    if not renamed:
        return network
    with located(renamed[0].name):
        return _renamed(network, {unquote(variable.name): variable.full_names for variable in renamed})


def _rows(family: Family, rows: list[list[Token]]) -> Floats:
    """Put each row where its labels say, whatever the order of the rows in the file."""
    *parents, width = family.shape
    count = math.prod(parents)
    positions = [{state: at for at, state in enumerate(states)} for states in family.given.values()]

    def name_of(row: int) -> str:
        labels = describe_cell(family.given, np.unravel_index(row, parents))
        return f"the row of {family.node!r} for {labels}" if parents else f"the row of {family.node!r}"

    heads: dict[int, Token] = {}
    listed: list[list[float]] = []
    default: tuple[Token, list[float]] | None = None
    for head, *runs in rows:
        values = numbers(runs)
        needed = width * count if head.type == "TABLE" else width
        if len(values) != needed:
            raise error_at(head, f"{family.node!r} needs {needed} numbers here, but has {len(values)}.")
        if head.type == "DEFAULT":
            if default:
                raise error_at(head, f"{family.node!r} already has a default row on line {default[0].line}.")
            default = head, values
            continue
        # In a `table`, the node's own state varies slowest.
        for row in range(count) if head.type == "TABLE" else (_row_number(family, positions, head),):
            if row in heads:
                raise error_at(head, f"{name_of(row)} is already given on line {heads[row].line}.")
            heads[row] = head
            listed.append(values[row::count] if head.type == "TABLE" else values)
    if len(heads) < count and not default:
        missing = next(row for row in range(count) if row not in heads)
        raise error_at(
            family.token,
            f"{name_of(missing)} is missing; only {len(heads):,} of {count:,} rows are given. "
            "Add the others, or a `default` row.",
        )
    table = np.full((count, width), default[1] if default else 0.0)
    table[list(heads)] = np.reshape(listed, (-1, width))
    with np.errstate(over="ignore"):
        totals = table.sum(axis=1)
    for row in np.flatnonzero(np.abs(totals - 1) > _SUM_TOLERANCE).tolist():
        head = heads.get(row, default[0] if default else family.token)
        raise error_at(head, f"{name_of(row)} sums to {totals[row]:.6g}. A row of a BIF file must sum to 1.")
    return table


def _row_number(family: Family, positions: list[dict[str, int]], head: Token) -> int:
    labels = _LABEL.findall(head, 1, len(head) - 1)
    if len(labels) != len(positions):
        raise error_at(head, f"{family.node!r} has {len(positions)} parents, but this row has {len(labels)} labels.")
    row = 0
    for parent, states, label in zip(family.given, positions, labels, strict=True):
        if label not in states and (label := unquote(label)) not in states:
            raise error_at(head, unknown(label, states, "state", parent))
        row = row * len(states) + states[label]
    return row


def _renamed(network: Network, names: dict[str, list[str]]) -> Network:
    """Rename nodes, where `names` holds a node's new name followed by those of its states."""
    names = {node: names.get(node, [node, *states]) for node, states in network.states.items()}

    def axes(nodes: Sequence[str]) -> dict[str, list[str]]:
        return {names[node][0]: names[node][1:] for node in nodes}

    return Network(Table(axes([node]), table.values, axes(table.given)) for node, table in network.tables.items())
