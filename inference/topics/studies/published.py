"""Reading a published table of loadings."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import ICD10
from dxtopics.cohort.options import Options, header_key
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.sources import open_table
from dxtopics.errors import DxtopicsError
from dxtopics.files import PathName
from dxtopics.models.topics.design import Design

_TOPIC_HEADERS = ("topic", "signature", "cluster", "factor", "component")
_VALUE_HEADERS = ("loading", "loadings", "weight", "value", "probability")
# Numbers under these headers are no topic. The first two head the row numbers that R and pandas save.
_NOT_TOPICS = {"", "unnamed0", "index", "n", "cases", "count", "prevalence", "total"}
_MOST_CELLS = 5_000_000
_SHAPES = "Give one row a disease and one column a topic, or the columns code, topic and loading."


def read_loadings(source: pd.DataFrame | PathName, design: Design) -> pd.DataFrame:
    """A table's loadings, with a row for each code that the design has too and a column a topic. Blanks are 0."""
    if isinstance(source, pd.DataFrame) and source.index.names == [None] and source.index.dtype.kind not in "iu":
        source = source.rename_axis("row")
    options, code_of = Options(), _code_finder(design)
    table = open_table(source, "loadings", {*options.headers("codes"), *_TOPIC_HEADERS, *_VALUE_HEADERS}, options)
    names = [str(n) for n in range(len(table.header))]
    rows = table.read({name: int(name) for name in names}, min(_MOST_CELLS // max(len(names), 1), limits.CODES))
    topic, value = table.position(*_TOPIC_HEADERS), table.position(*_VALUE_HEADERS)

    across = {name: code for name, header in zip(names, table.header, strict=True) if (code := code_of(header))}
    down = {name: len(set(map(code_of, rows.distinct(name, strict=False)[1])) - {None}) for name in names}
    if not across and not any(down.values()):
        raise DxtopicsError(
            f"No row or column of {table.name} names the fit's diseases, which have codes such as "
            f"{design.diseases[0]!r}. Load its codes as text, and map them to the fit's own."
        )
    if len(across) > max(down.values()):
        labels = range(len(rows)) if "0" in across and topic is None else rows.text(str(topic or 0)).to_pylist()
        found = pd.DataFrame([_loadings(rows, name) for name in across], list(across.values()), list(labels))
    else:
        index, cells = rows.codes(column := max(down, key=down.__getitem__))
        codes = np.array(list(map(code_of, cells)), dtype=object)[index]
        if topic is not None and value is not None:
            found = _from_long(codes, rows.text(str(topic)).to_pylist(), _loadings(rows, str(value)), table.name)
        else:
            found = _from_wide(rows, [name for name in names if name != column and _is_topic(rows, name)])
            found = found.set_axis(pd.Index(codes))[pd.notna(codes)]
    for what, axis in (("disease", found.index), ("topic", found.columns)):
        if axis.has_duplicates:
            raise DxtopicsError(_repeated(table.name, f"the {what} {axis[axis.duplicated()][0]!r}"))
    if len(found.columns) < 2:
        raise DxtopicsError(f"{table.name} has fewer than two topics. {_SHAPES}")
    return found.fillna(0.0)


def _code_finder(design: Design) -> Callable[[str | None], str | None]:
    """From a cell to the design's code: by that code, by another spelling of it in ICD-10, or by its label."""

    def key(text: str) -> str:
        return (ICD10.spell(text) or text) if ICD10.has_shape(text) else text.casefold()

    exact = set(design.diseases)
    known = {
        key(name): code
        for names in (design.labels, design.diseases)
        for name, code in zip(names, design.diseases, strict=False)
    }
    return lambda cell: cell if cell is None or cell in exact else known.get(key(cell))


def _is_topic(rows: Rows, column: str) -> bool:
    """Whether a column holds mostly numbers, and is not known for something else."""
    values, unreadable = rows.try_numbers(column, small=True)
    is_numbers = np.isfinite(values).sum() > unreadable.sum()
    return bool(is_numbers and header_key(rows.table.header[int(column)]) not in _NOT_TOPICS)


def _loadings(rows: Rows, column: str) -> Floats:
    values = rows.numbers(column, small=True)
    rows.refuse(column, values < 0, "is negative. If the loadings are logarithms, give their exponentials")
    return values


def _from_wide(rows: Rows, columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame({name: _loadings(rows, name) for name in columns}, range(len(rows)))
    table.columns = pd.Index([rows.table.header[int(name)] for name in columns])
    is_count = (table.fillna(0) % 1 == 0).all() & (table.max() > 1)
    if is_count.any() and not is_count.all():
        raise DxtopicsError(
            f"Column {is_count.idxmax()!r} of {rows.table.name} looks like counts among loadings. Remove it."
        )
    return table


def _from_long(codes: ArrayLike, topics: list[str | None], values: Floats, name: str) -> pd.DataFrame:
    long = pd.DataFrame({"code": codes, "topic": topics, "value": values}).dropna(subset="code")
    if long["topic"].isna().any():
        raise DxtopicsError(f"Some rows of {name} have no topic. Fill it in on every row.")
    if (twice := long.duplicated(["code", "topic"])).any():
        raise DxtopicsError(_repeated(name, f"the disease {long['code'][twice].iloc[0]!r} in one topic"))
    return long.pivot(index="code", columns="topic", values="value")[long["topic"].unique()]


def _repeated(table: str, what: str) -> str:
    return f"{table} lists {what} more than once. Give one loading a disease and topic, such as the mean over ages."
