"""Hugin's NET language, as Hugin, GeNIe, gRain and bnlearn write it for discrete chance nodes."""

import itertools
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from lark import Lark, Token, Transformer

from dxtopics.arrays import Floats
from dxtopics.models.networks.formats.declarations import Declarations, Family, error_at, numbers, parse, unquote
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.table import describe_cell

_GRAMMAR = r"""
start: _block* | "class" NAME "{" (_block | attribute)* "}"
_block: net | node | potential
net: "net" "{" attribute* "}"
node: (KIND? _NODE | KIND+) NAME "{" attribute* "}"
potential: "potential" "(" NAME ("|" NAME*)? ")" "{" attribute* "}"
attribute: NAME "=" _value* ";"
_value: group | STRING | NUMBERS | EXPRESSION
group: "(" _value* ")"

_NODE.2: /node(?=\s)/
KIND.2: /(?:discrete|continuous|decision|utility|function)(?=\s)/
NAME: /[^\s(){}|=;,"%]+/
STRING: /"(?:[^"\\]++|\\[\s\S])*+"/
NUMBERS.2: /[-+.0-9][-+.0-9eE \t\r\n]*/
EXPRESSION: /[^\s()";%{}]+/
%ignore /\s+/
%ignore /%[^\n]*/
"""


class _Attribute(NamedTuple):
    name: Token
    rows: list[list[Token]]  # the tokens between one bracket and the next


class _Node(NamedTuple):
    kinds: list[Token]
    name: Token
    attributes: dict[str, _Attribute]


class _Potential(NamedTuple):
    names: list[Token]
    attributes: dict[str, _Attribute]


class _Blocks(Transformer[Token, Any]):
    def start(self, items: list[Any]) -> list[Any]:
        return items

    group = start

    def attribute(self, items: list[Any]) -> _Attribute:
        rows: list[list[Token]] = [[]]
        groups = [iter(items[1:])]
        while groups:
            item = next(groups[-1], None)
            if isinstance(item, Token):
                rows[-1].append(item)
                continue
            rows.append([])
            if item is None:
                groups.pop()
            else:
                groups.append(iter(item))
        return _Attribute(items[0], [row for row in rows if row])

    def node(self, items: list[Any]) -> _Node:
        *kinds, name = (item for item in items if isinstance(item, Token))
        return _Node(kinds, name, _attributes(items))

    def potential(self, items: list[Any]) -> _Potential:
        return _Potential([item for item in items if isinstance(item, Token)], _attributes(items))


def _attributes(items: list[Any]) -> dict[str, _Attribute]:
    found: dict[str, _Attribute] = {}
    for item in items:
        if isinstance(item, _Attribute):
            if item.name in found and item.name in ("states", "data"):
                raise error_at(item.name, f"`{item.name}` is already given on line {found[item.name].name.line}.")
            found[str(item.name)] = item
    return found


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Blocks())


def parse_hugin(text: str) -> Network:
    """Read a network from Hugin NET text."""
    blocks, declared = parse(_parser(), text, "Hugin NET"), Declarations()
    for block in blocks:
        if isinstance(block, _Node):
            declared.add_node(block.name, _states(block))
    for block in blocks:
        if isinstance(block, _Potential):
            family = declared.family(block.names[0], block.names[1:])
            declared.add_table(family, _weights(family, block.attributes))
    return declared.network()


def _tokens(attributes: dict[str, _Attribute], name: str) -> list[Token]:
    return list(itertools.chain(*attributes[name].rows)) if name in attributes else []


def _states(node: _Node) -> list[str]:
    for kind in node.kinds:
        if kind != "discrete":
            raise error_at(kind, f"{str(node.name)!r} is a {kind} node. Only discrete chance nodes are supported.")
    tokens = _tokens(node.attributes, "states")
    for token in tokens:
        if token.type != "STRING":
            raise error_at(token, f'write the states of {str(node.name)!r} in quotes and without commas: ("yes" "no").')
    states = [unquote(token) for token in tokens]
    if any(states):
        return states
    # Numbered and interval nodes leave their labels empty, and list values or the bounds between the states instead.
    values = " ".join(_tokens(node.attributes, "state_values")).replace("- ", "-").split()
    if len(values) == len(states) + 1:
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values if len(values) == len(states) else states


def _weights(family: Family, attributes: dict[str, _Attribute]) -> Floats:
    if "data" not in attributes:
        raise error_at(
            family.token, f"the potential of {family.node!r} has no `data`. Save it with its table filled in."
        )
    width, values, starts = len(family.states), [], []
    for row in attributes["data"].rows:
        for token in row:
            if token.type != "NUMBERS":
                raise error_at(token, f"{token[:30]!r} is not a number. Write decimal points, and no commas.")
        weights = numbers(row)
        if len(weights) % width:
            raise error_at(row[0], f"a row of {family.node!r} needs {width} numbers, but this one has {len(weights)}.")
        values += weights
        starts += [row[0]] * (len(weights) // width)
    count = math.prod(family.shape[:-1])
    if len(starts) != count:
        fault = "a row is missing" if len(starts) < count else "there are too many rows"
        raise error_at(attributes["data"].name, f"{fault}: {family.node!r} needs {count:,}, but has {len(starts):,}.")
    table = np.reshape(values, (count, width))
    for empty in np.flatnonzero(~table.any(axis=1)).tolist():
        labels = describe_cell(family.given, np.unravel_index(empty, family.shape[:-1])) or "its states"
        raise error_at(starts[empty], f"the row of {family.node!r} for {labels} has no positive weight. Give it one.")
    return table
