"""Writing a network's tables as BIF that other tools read too."""

import gzip
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from dxtopics.errors import DxtopicsError
from dxtopics.files import replaced_atomically
from dxtopics.models.networks.table import Table

# aGrUM reads only plain names. Any other is written in a plain form, and kept in this property, which aGrUM skips.
NAMES_PROPERTY = "dxtopics_names"
_PLAIN_NODE = re.compile(r"(?:[0-9]*_|[A-Za-z])[A-Za-z0-9_]*")
_PLAIN_STATE = re.compile(rf"[0-9]+|{_PLAIN_NODE.pattern}")
_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}


def _plain(names: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    """Keep the names that every reader accepts, and give the others distinct stand-ins."""
    usable = {name for name in names if pattern.fullmatch(name) and name not in _KEYWORDS}
    taken = set(usable)
    plain: list[str] = []
    for name in names:
        if name not in usable:
            name = re.sub(r"[^A-Za-z0-9_]", "_", name)
            if not pattern.fullmatch(name) or name in _KEYWORDS:
                name = f"_{name}"
            if name in taken:
                name = f"{name}_{len(plain)}"
            while name in taken:
                name += "_"
            taken.add(name)
        plain.append(name)
    return plain


def _lines(tables: Mapping[str, Table]) -> Iterator[str]:
    full_states = {node: table.states[node] for node, table in tables.items()}
    nodes = dict(zip(tables, _plain(list(tables), _PLAIN_NODE), strict=True))
    states = {node: _plain(names, _PLAIN_STATE) for node, names in full_states.items()}
    yield "network unknown {\n}"
    for node, names in full_states.items():
        yield f"variable {nodes[node]} {{\n  type discrete [ {len(names)} ] {{ {', '.join(states[node])} }};"
        if [nodes[node], *states[node]] != [node, *names]:
            yield f'  property {NAMES_PROPERTY} = "{" ".join(quote(name, safe="") for name in (node, *names))}";'
        yield "}"
    for node, table in tables.items():
        parents = f" | {', '.join(nodes[parent] for parent in table.given)}" if table.given else ""
        yield f"probability ( {nodes[node]}{parents} ) {{"
        rows = table.values.reshape(-1, len(states[node])).tolist()
        for labels, row in zip(itertools.product(*(states[parent] for parent in table.given)), rows, strict=True):
            yield f"  {f'({", ".join(labels)})' if labels else 'table'} {', '.join(map(repr, row))};"
        yield "}"


def write_bif(tables: Mapping[str, Table], path: str | os.PathLike[str]) -> None:
    """Write each node's table to `path`. The file appears only once it is complete."""
    path = Path(path)
    if not path.name.lower().endswith((".bif", ".bif.gz")):
        raise DxtopicsError(f"Networks are saved as BIF, so end the name {path} in .bif or .bif.gz.")
    content = "".join(f"{line}\n" for line in _lines(tables)).encode()
    with replaced_atomically(path, "network") as draft:
        draft.write_bytes(gzip.compress(content, mtime=0) if path.suffix.lower() == ".gz" else content)
