"""Tables of cases: one row a case, one column a node, and empty cells for what is unknown."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping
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
from dxtopics.models.networks.names import as_number, fold, listing, match, nearest, unknown
from dxtopics.models.networks.table import States, Table, checked_states

type Cases = pd.DataFrame | str | os.PathLike[str]
type Codes = NDArray[np.int32]

MISSING = -1
# A column with more values than this is an identifier or a measurement, as is one whose values are all different.
_MOST_STATES, _FEWEST_IDENTIFIERS = 100, 10
# These mark a missing cell, unless the node has a state of that name.
_MISSING_TEXTS = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "?", "*", "."}


class CodedCases(NamedTuple):
    """Cases as the positions of their states. Equal cases are stored once."""

    distinct: Codes  # (distinct case, node), nodes in the network's order
    which: Ints  # (case,): its row of `distinct`
    labels: pd.Index


def load_cases(nodes: Iterable[str], cases: Cases, encoding: str = "utf-8", sheet: str | None = None) -> pd.DataFrame:
    """Return `cases` as a DataFrame. A file is read as text, indexed by its line numbers, without its empty lines."""
    if isinstance(cases, pd.DataFrame):
        return cases
    if not isinstance(cases, str | os.PathLike):
        raise DxtopicsError(f"Cases are a DataFrame or the path of a table file, not {type(cases).__name__}.")
    from dxtopics.cohort.options import Options, header_key
    from dxtopics.cohort.tables.sources import open_table

    table = open_table(cases, "cases", {header_key(node) for node in nodes}, Options(encoding=encoding, sheet=sheet))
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
            if state is None and not _is_missing(spelling):
                row = _row_name(table.index, int(np.argmax(cells == at)))
                raise DxtopicsError(f"In {row} of the cases: {unknown(spelling, states[node], 'state', node)}")
            positions.append(MISSING if state is None else states[node].index(state))
        codes[number[node]] = np.array(positions, np.int32).take(cells)
    return CodedCases(*distinct_rows(codes.T), table.index)


def _is_missing(cell: object) -> bool:
    return cell is None or fold(cell) in _MISSING_TEXTS


def distinct_rows(codes: Ints) -> tuple[Codes, Ints]:
    """The distinct rows of `codes`, and which of them each row is."""
    rows = np.ascontiguousarray(codes, np.int32)
    _, first, which = np.unique(rows.view(f"V{4 * rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return rows[first], which


def case_keys(states: States, cases: CodedCases) -> NDArray[np.uint64]:
    """A hash of each case's recorded states. It does not depend on the order of the nodes or of their states."""
    keys = np.zeros(len(cases.distinct), np.uint64)
    for (node, names), column in zip(states.items(), cases.distinct.T, strict=True):
        hashes = [int.from_bytes(hashlib.sha256(repr((node, name)).encode()).digest()[:8]) for name in names]
        keys += np.array([*hashes, 0], np.uint64)[column]
    return np.asarray(pd.util.hash_array(keys)[cases.which])


def fewest_cases(tables: Mapping[str, Table], cases: Ints) -> dict[str, int]:
    """By node, the fewest cases in any row of its table that has some. A case counts if it records the whole family."""
    column, found = dict(zip(tables, cases.T, strict=True)), {}
    for node, table in tables.items():
        family = np.array([column[axis] for axis in table.axes])
        entries = np.ravel_multi_index(tuple(family[:, (family != MISSING).all(axis=0)]), table.values.shape)
        counts = np.bincount(entries // table.values.shape[-1])
        if counts.any():
            found[node] = int(counts[counts > 0].min())
    return found


def states_in(table: pd.DataFrame, declared: Mapping[str, Iterable[object]]) -> dict[str, tuple[str, ...]]:
    """Take every column as a node, and find the states of those that are not `declared`."""
    if not isinstance(declared, Mapping):
        raise DxtopicsError("`states` maps nodes to their states, as in {'tub': ['yes', 'no']}.")
    given = {node: checked_states(node, names) for node, names in declared.items()}
    found = {}
    for name, column in table.items():
        node = match(name, given) or str(name).strip()
        found[node] = given.get(node) or checked_states(node, _states_of(node, column))
    return found | given


def _states_of(node: str, column: pd.Series) -> list[str]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [_as_state(value) for value in column.cat.categories]
    # Spellings that differ only in case, padding or number format are one state, under the commonest of them.
    counts = {value: count for value, count in column.value_counts().items() if not _is_missing(value)}
    spellings: dict[float | str, str] = {}
    for value in counts:
        number = as_number(value)
        spellings.setdefault(fold(value) if number is None else number, _as_state(value))
    if not spellings:
        raise DxtopicsError(f"The column {node!r} is empty. Drop it, or give its states in `states`.")
    if len(spellings) > _MOST_STATES or len(spellings) == sum(counts.values()) >= _FEWEST_IDENTIFIERS:
        raise DxtopicsError(
            f"The column {node!r} has {len(spellings):,} different values, like an identifier or a measurement. "
            "Every column becomes a node, so drop it, cut it into bands, or give its states in `states`."
        )
    return [spellings[key] for key in sorted(spellings, key=lambda key: (isinstance(key, str), key))]


def _as_state(value: object) -> str:
    # pandas holds whole numbers as floats in a column that has gaps.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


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
