"""The Bayesian Interchange Format, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

import itertools
import re
from collections.abc import Sequence
from urllib.parse import unquote as percent_decode

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.formats.declarations import Declarations, Family
from dxtopics.models.networks.formats.scanner import (
    Scanner,
    family_names,
    listed_names,
    step,
    unquote,
    without_comments,
)
from dxtopics.models.networks.names import unknown
from dxtopics.models.networks.network import Network
from dxtopics.models.networks.saving import NAMES_PROPERTY
from dxtopics.models.networks.table import Table

_QUOTED = r'"[^"\n]*+"'
_NAMES = rf'(?:[^;(){{}}"]++|{_QUOTED})*+'
# Some writers leave a property's semicolon out, so the end of the line ends it too.
_PROPERTY = r'property\b(?:[^;"\n{}]++|"[^"]*+"|\{[^{}\n]*+\})*+;?'
_PROPERTIES = rf"(?:\s*+{_PROPERTY})*+\s*+"
_HEAD = rf'\((?:[^()";]++|{_QUOTED})*+\)|table|default'
_NUMBERS = r"[-+.,0-9eE \t\n]*+"

_COMMENT = re.compile(rf"{_QUOTED}|{_PROPERTY}|(?P<comment>//[^\n]*+|/\*[\s\S]*?\*/)|/\*[\s\S]*+")
_BLOCK = step(
    rf"(?P<keyword>network|variable|probability)\b"
    rf'(?:\s*+\((?P<family>{_NAMES})\)|\s*+(?P<name>{_QUOTED}|[^;(){{}}"]*+))\s*+\{{'
)
_SKIPPED = re.compile(_PROPERTIES)
_TYPE = step(rf"type\s++discrete\s*+\[\s*+(?P<size>[0-9]{{1,9}})\s*+\]\s*+\{{(?P<states>{_NAMES})\}}\s*+;?")
_ROWS = re.compile(rf"(?:\s*+(?:(?:{_HEAD}){_NUMBERS};|{_PROPERTY}))*+")
_ROW = step(rf"({_HEAD})([^;]*+);|{_PROPERTY}")
_UNFINISHED_ROW = step(rf"(?:{_HEAD}){_NUMBERS}")
_END = step(r"\}")
_FULL_NAMES = re.compile(rf'property {NAMES_PROPERTY} = "([^"]*)"')


def parse_bif(text: str) -> Network:
    """Read a network from BIF text."""
    scanner = Scanner(without_comments(text, _COMMENT) if "//" in text or "/*" in text else text, "BIF")
    declared = Declarations(scanner.line)
    full_names: dict[str, list[str]] = {}
    # Tables wait until all nodes are known, since blocks may come in any order.
    tables: list[tuple[re.Match[str], re.Match[str]]] = []
    while scanner.position < len(scanner.text):
        block = scanner.expect(_BLOCK, "`variable NAME {` or `probability ( NODE | PARENTS ) {`")
        if block["keyword"] == "probability":
            tables.append((block, scanner.expect(_ROWS, "rows")))
            if scanner.take(_UNFINISHED_ROW):
                raise scanner.unexpected("a number or `;`")
        elif block["keyword"] == "variable":
            full_names |= _read_variable(scanner, declared, block)
        else:
            scanner.take(_SKIPPED)
        scanner.expect(_END, "`}`")
    for block, rows in tables:
        family = declared.family(block.start("keyword"), family_names(block["family"] or "", declared.states))
        declared.add_table(family, _table(scanner, declared, family, *rows.span()))
    network = declared.network()
    try:
        return _renamed(network, full_names) if full_names else network
    except DxtopicsError as error:
        raise declared.error(scanner.text.index(NAMES_PROPERTY), str(error)) from None


def _read_variable(scanner: Scanner, declared: Declarations, block: re.Match[str]) -> dict[str, list[str]]:
    """Declare a node. If it was saved under a stand-in, return its real name followed by those of its states."""
    place, node = block.start("keyword"), unquote((block["name"] or "").strip())
    scanner.take(_SKIPPED)
    found = scanner.expect(_TYPE, "`type discrete [ COUNT ] { STATES }`")
    scanner.take(_SKIPPED)
    size = int(found["size"])
    states = listed_names(found["states"], size)
    if size != len(states):
        raise declared.error(place, f"{node!r} is declared with {size} states, but {len(states)} are listed.")
    declared.add_node(place, node, states)
    kept = _FULL_NAMES.search(scanner.text, place, scanner.position)
    if kept and len(kept[1].split()) != size + 1:
        raise declared.error(place, f"the property {NAMES_PROPERTY} of {node!r} does not fit its states. Remove it.")
    return {node: list(map(percent_decode, kept[1].split()))} if kept else {}


def _table(scanner: Scanner, declared: Declarations, family: Family, start: int, stop: int) -> Floats:
    """Put each row where its labels say, whatever the order of the lines between `start` and `stop`."""
    lines, n_rows, width = _ROW.findall(scanner.text, start, stop), family.n_rows, family.width

    def place_of(at: int) -> int:
        return next(itertools.islice(_ROW.finditer(scanner.text, start, stop), at, None)).start(1)

    def find(word: str) -> int:
        return scanner.find(word, start)

    positions: dict[str, dict[str, int]] = {}
    usual = _usual_heads(family) if 1 < n_rows <= len(lines) else {}
    given_at: dict[int, int] = {}  # the line of each row, or of the default under the key -1
    listed: list[str] = []
    for at, (head, run) in enumerate(lines):
        if not head:  # a property
            continue
        words = run.replace(",", " ").split()
        if len(words) != (needed := width * n_rows if head == "table" else width):
            declared.numbers(words, find)  # two numbers that have run together are the likelier cause
            raise declared.error(place_of(at), f"{family.node!r} needs {needed} numbers here, but has {len(words)}.")
        rows: Sequence[int]
        if head in usual:
            rows = (usual[head],)
        elif head == "table":  # in which the node's own state varies slowest
            rows, words = range(n_rows), [word for row in range(n_rows) for word in words[row::n_rows]]
        else:
            try:
                rows = (-1 if head == "default" else _row_number(family, positions, head),)
            except DxtopicsError as error:
                raise declared.error(place_of(at), str(error)) from None
        for row in rows:
            if given_at.setdefault(row, at) != at:
                name = family.name_of(row) if row >= 0 else f"the default row of {family.node!r}"
                earlier = scanner.line(place_of(given_at[row]))
                raise declared.error(place_of(at), f"{name} is already given on line {earlier}.")
        listed += words

    values = declared.numbers(listed, find).reshape(-1, width)
    if len(given_at) < n_rows and -1 not in given_at:
        missing = next(row for row in range(n_rows) if row not in given_at)
        raise declared.error(
            family.place,
            f"{family.name_of(missing)} is missing; only {len(given_at):,} of {n_rows:,} rows are given. "
            "Add the others, or a `default` row.",
        )
    table, order = np.empty((n_rows + 1, width)), list(given_at)  # the spare last row takes the default
    if -1 in given_at:
        table[:] = values[order.index(-1)]
    table[order] = values
    declared.check_sums(family, table[:-1], lambda row: place_of(given_at[row if row in given_at else -1]))
    return table[:-1]


def _usual_heads(family: Family) -> dict[str, int]:
    """Each row's number by its labels as nearly all writers spell them, which saves splitting those."""
    return {f"({', '.join(labels)})": row for row, labels in enumerate(itertools.product(*family.given.values()))}


def _row_number(family: Family, positions: dict[str, dict[str, int]], head: str) -> int:
    """The row that `head` labels. `positions` keeps each parent's numbered states from one call to the next."""
    labels = listed_names(head[1:-1], len(family.given))
    if len(labels) != len(family.given):
        raise DxtopicsError(f"{family.node!r} has {len(family.given)} parents, but this row has {len(labels)} labels.")
    row = 0
    for (parent, states), label in zip(family.given.items(), labels, strict=True):
        if parent not in positions:
            positions[parent] = {state: at for at, state in enumerate(states)}
        if label not in positions[parent]:
            raise DxtopicsError(unknown(label, states, "state", parent))
        row = row * len(states) + positions[parent][label]
    return row


def _renamed(network: Network, names: dict[str, list[str]]) -> Network:
    """Rename nodes, where `names` holds a node's new name followed by those of its states."""
    names = {node: names.get(node, [node, *states]) for node, states in network.states.items()}

    def axes(nodes: Sequence[str]) -> dict[str, list[str]]:
        return {names[node][0]: names[node][1:] for node in nodes}

    return Network(Table(axes([node]), table.values, axes(table.given)) for node, table in network.tables.items())
