"""Hugin's NET language, as Hugin, GeNIe, gRain, bnlearn and aGrUM write it for discrete chance nodes."""

import itertools
import re

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.networks.formats.declarations import Declarations, Family
from dxtopics.models.networks.formats.scanner import (
    LineError,
    Scanner,
    family_names,
    step,
    unquote,
    without_comments,
)
from dxtopics.models.networks.network import Network

type _Attributes = dict[str, re.Match[str]]

_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
# aGrUM writes states without quotes, even those with `;`, `)` or `%` in them, such as `[40;60[`.
_BARE_STATES = r'\((?:[^")\n]++|\)(?!\s*+;))*+\)'
_COMMENT = re.compile(rf"{_STRING}|\n[ \t]*+states = {_BARE_STATES}|(?P<comment>%[^\n]*+)")
_CLASS = step(r"class\s[^{}]++\{")
_BLOCK = step(
    r"(?P<keyword>net|potential\s*+\((?P<family>[^(){}]*+)\)"
    r'|(?P<kinds>(?:(?:node|discrete|continuous|decision|utility|function)\s++(?!\{))++)(?P<node>[^(){}|=;,"]++))\s*+\{'
)
_ATTRIBUTE = step(
    rf'(?P<name>states(?=\s*+=\s*+{_BARE_STATES})()|[^\s(){{}}|=;,"]++)\s*+=\s*+'
    rf'(?P<value>(?(2){_BARE_STATES}|(?:[^;"{{}}]++|{_STRING})*+))\s*+;'
)
_END = step(r"\}")
_STATE = re.compile(rf'{_STRING}|[^\s"]+')
_ROW = re.compile(r"[^()\s][^()]*+")


def parse_hugin(text: str) -> Network:
    """Read a network from Hugin NET text."""
    scanner = Scanner(without_comments(text, _COMMENT) if "%" in text else text, "Hugin NET")
    declared = Declarations(scanner.line)
    # Tables wait until all nodes are known, since blocks may come in any order.
    potentials: list[tuple[re.Match[str], _Attributes]] = []
    in_class = scanner.take(_CLASS) is not None
    while True:
        if in_class:
            _attributes(scanner)
        if not (block := scanner.take(_BLOCK)):
            break
        attributes = _attributes(scanner)
        scanner.expect(_END, "`NAME = VALUE;` or `}`")
        if block["node"]:
            declared.add_node(block.start("node"), block["node"].strip(), _states(declared, block, attributes))
        elif block["family"] is not None:
            potentials.append((block, attributes))
    if (in_class and not scanner.take(_END)) or scanner.position < len(scanner.text):
        raise scanner.unexpected("`node NAME {` or `potential ( NODE | PARENTS ) {`")
    for block, attributes in potentials:
        family = declared.family(block.start("keyword"), family_names(block["family"], declared.states))
        declared.add_table(family, _weights(scanner, declared, family, attributes))
    return declared.network()


def _attributes(scanner: Scanner) -> _Attributes:
    found: _Attributes = {}
    while attribute := scanner.take(_ATTRIBUTE):
        name = attribute["name"]
        if name in found and name in ("states", "data"):
            line, earlier = (scanner.line(each.start("name")) for each in (attribute, found[name]))
            raise LineError(line, f"`{name}` is already given on line {earlier}.")
        found[name] = attribute
    return found


def _listed(attributes: _Attributes, name: str) -> str:
    return attributes[name]["value"].strip().removeprefix("(").removesuffix(")") if name in attributes else ""


def _states(declared: Declarations, block: re.Match[str], attributes: _Attributes) -> list[str]:
    place, node = block.start("node"), block["node"].strip()
    for kind in block["kinds"].split():
        if kind not in ("discrete", "node"):
            raise declared.error(place, f"{node!r} is a {kind} node. Only discrete chance nodes are supported.")
    words = _STATE.findall(_listed(attributes, "states"))
    if len({word.startswith('"') for word in words}) > 1 or any(word.endswith(",") for word in words):
        raise declared.error(place, f'write the states of {node!r} in quotes and without commas: ("yes" "no").')
    states = [unquote(word) for word in words]
    if any(states):
        return states
    # Numbered and interval nodes leave their labels empty, and list values or the bounds between the states instead.
    values = " ".join(_listed(attributes, "state_values").split()).replace("- ", "-").split()
    if len(values) == len(states) + 1:
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values if len(values) == len(states) else states


def _weights(scanner: Scanner, declared: Declarations, family: Family, attributes: _Attributes) -> Floats:
    node, width = family.node, family.width
    if "data" not in attributes:
        raise declared.error(
            family.place, f"the potential of {node!r} has no `data`. Save it with its table filled in."
        )
    data = attributes["data"]
    start, stop = data.span("value")
    if data["value"].count("(") != data["value"].count(")"):
        raise declared.error(start, f"the brackets in the data of {node!r} do not match.")
    words: list[str] = []
    places: list[int] = []
    uneven = None
    # Brackets are optional, so the numbers between two of them may be several rows.
    for run in _ROW.finditer(scanner.text, start, stop):
        found = run[0].split()
        if len(found) % width and not uneven:
            uneven = run
        words += found
        places += [run.start()] * (len(found) // width)
    values = declared.numbers(words, lambda word: scanner.find(word, start))
    if uneven:
        raise declared.error(
            uneven.start(),
            f"a row of {node!r} needs {width} numbers, but this one has {len(uneven[0].split())}. "
            "If a state's name has a space in it, put each of the node's states in quotes.",
        )
    if len(places) != family.n_rows:
        fault = "a row is missing" if len(places) < family.n_rows else "there are too many rows"
        raise declared.error(
            data.start("name"),
            f"{fault}: {node!r} needs {family.n_rows:,}, but has {len(places):,}. "
            "If a state's name has a space in it, put each of that node's states in quotes.",
        )
    table = values.reshape(-1, width)
    for empty in np.flatnonzero(~table.any(axis=1)).tolist():
        raise declared.error(places[empty], f"{family.name_of(empty)} has no positive weight. Give it one.")
    return table
