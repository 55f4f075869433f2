"""Tables of cases: one row a case, one column a node, and empty cells for what is unknown."""

import os
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from dxtopics.arrays import Flags, Ints
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.models.networks.evidence import Evidence
from dxtopics.models.networks.names import listing, match, nearest, unknown
from dxtopics.models.networks.table import States

type Cases = pd.DataFrame | str | os.PathLike[str]
type Codes = NDArray[np.int32]

MISSING = -1
# These mark a missing cell, unless the node has a state of that name.
_MISSING_TEXTS = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "?", "*", "."}


class CodedCases(NamedTuple):
    """Cases as the positions of their states. Equal cases are stored once."""

    distinct: Codes  # (distinct case, node), nodes in the network's order
    which: Ints  # (case,): its row of `distinct`
    labels: pd.Index


def load_cases(states: States, cases: Cases, encoding: str = "utf-8", sheet: str | None = None) -> pd.DataFrame:
    """Return `cases` as a DataFrame. A file is read as text, indexed by its line numbers, without its empty lines."""
    if isinstance(cases, pd.DataFrame):
        return cases
    from dxtopics.cohort.options import Options, header_key
    from dxtopics.cohort.tables.sources import open_table

    table = open_table(cases, "cases", {header_key(node) for node in states}, Options(encoding=encoding, sheet=sheet))
    columns = {str(position): position for position in range(len(table.header))}
    parts = [pd.DataFrame(columns=list(columns), dtype=str)]
    for rows in table.batches(columns):
        # `rows.text` reads `NA`, `-` and the like as missing. Here they can be states, so the raw cell fills in.
        cells = {
            c: pc.coalesce(rows.text(c), pc.utf8_trim_whitespace(rows.data[c].cast("large_string"))) for c in columns
        }
        parts.append(pa.table(cells).to_pandas().set_axis(rows.lines).replace("", None).dropna(how="all"))
    frame = pd.concat(parts).set_axis(table.header, axis=1).rename_axis("line" if table.delimited else "row")
    return frame.loc[:, frame.notna().any().to_numpy() | (frame.columns != "")]


def code_cases(states: States, cases: Cases) -> CodedCases:
    """Check every cell of `cases` against the `states` of each node."""
    table = load_cases(states, cases)
    number = {node: at for at, node in enumerate(states)}
    codes = np.full((len(number), len(table)), MISSING, np.int32)
    for node, (_, column) in zip(_column_nodes(states, list(table.columns)), table.items(), strict=True):
        if node is None:
            continue
        cells, spellings = _factorize(column.array)
        positions = []
        for at, spelling in enumerate(spellings):
            state = None if spelling is None else match(spelling, states[node])
            if state is None and spelling is not None and str(spelling).strip().casefold() not in _MISSING_TEXTS:
                row = _row_name(table.index, int(np.argmax(cells == at)))
                raise DxtopicsError(f"In {row} of the cases: {unknown(spelling, states[node], 'state', node)}")
            positions.append(MISSING if state is None else states[node].index(state))
        codes[number[node]] = np.array(positions, np.int32).take(cells)
    rows = np.ascontiguousarray(codes.T)
    _, first, which = np.unique(rows.view(f"V{4 * len(number)}").ravel(), return_index=True, return_inverse=True)
    return CodedCases(rows[first], which, table.index)


def _factorize(column: ExtensionArray) -> tuple[Ints, list[object]]:
    """Return each cell's index into a list of the column's values, where None stands for an empty cell."""
    if isinstance(column, pd.arrays.ArrowStringArray):
        # Arrow alone takes a third of the time, and on a small network this is half of `predict`.
        text = pa.array(column)
        found = (text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text).dictionary_encode("encode")
        return found.indices.to_numpy(), found.dictionary.to_pylist()
    cells, values = pd.factorize(column)
    return cells, [*values.tolist(), None]


def _column_nodes(states: States, columns: list[object]) -> list[str | None]:
    nodes = [match(column, states) for column in columns]
    found: dict[str, object] = {}
    for column, node in zip(columns, nodes, strict=True):
        if node in found:
            raise DxtopicsError(f"The columns {found[node]!r} and {column!r} both hold the node {node!r}. Keep one.")
        if node is not None:
            found[node] = column
    if not found:
        raise DxtopicsError(
            f"No column of the cases names a node. The columns are {listing(columns)}; the nodes are {listing(states)}."
        )
    unused = [column for column, node in zip(columns, nodes, strict=True) if node is None]
    absent = [node for node in states if node not in found]
    for column in unused:
        # Skipping a misspelt column would quietly change every answer.
        if close := nearest(column, absent, cutoff=0.75):
            raise DxtopicsError(f"The column {column!r} is not a node. Did you mean {close!r}? Rename it or drop it.")
    if unused:
        warnings.warn(
            f"These columns are not nodes, so they are not used as evidence: {listing(unused)}.",
            DxtopicsWarning,
            stacklevel=4,
        )
    return nodes


def _row_name(labels: pd.Index, position: int) -> str:
    return f"{labels.name or 'row'} {labels[position]}"


def evidence_of(states: States, case: Codes) -> Evidence:
    """One coded case as evidence."""
    return Evidence({node: state for node, state in zip(states, case.tolist(), strict=True) if state != MISSING}, {})


def impossible_cases(cases: CodedCases, is_impossible: Flags) -> tuple[str, Codes]:
    """Say which cases the flags on the distinct ones mark, and return the first of them."""
    rows = np.flatnonzero(is_impossible[cases.which])
    text = f"{len(rows):,} of {len(cases.which):,} cases cannot occur, first at {_row_name(cases.labels, rows[0])}."
    return text, cases.distinct[cases.which[rows[0]]]
