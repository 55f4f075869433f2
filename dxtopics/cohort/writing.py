"""The one table writer: atomic, streaming, and safe to open in a spreadsheet."""

import gzip
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dxtopics.errors import DxtopicsError
from dxtopics.files import check_writable, replaced_atomically

# A spreadsheet runs text that starts with one of these signs, so it gets a leading apostrophe, which the reader takes
# off again. Text that already looks escaped gets one more, and plain negative numbers (OMOP ids) need none.
FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"
_SEPARATORS = {".csv": ",", ".csv.gz": ",", ".tsv": "\t", ".tsv.gz": "\t"}


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write a DataFrame, or a stream of DataFrames with the same columns, without the index.

    The name chooses the format: `.parquet`, or `.csv` or `.tsv` with an optional `.gz`. The file appears only once it
    is complete. In text formats, text that a spreadsheet would run as a formula is written with a leading apostrophe.
    """
    path = Path(path)
    suffix = table_format(path)
    frames = iter([table] if isinstance(table, pd.DataFrame) else table)
    first = next(frames, None)
    if first is None:
        raise DxtopicsError(f"There is nothing to write to {path}.")
    parts = (_to_arrow(frame) for frame in chain([first], frames))
    with replaced_atomically(path) as draft:
        if suffix == ".parquet":
            head = next(parts)
            with pyarrow.parquet.ParquetWriter(draft, head.schema) as writer:
                for part in chain([head], parts):
                    writer.write_table(part.cast(head.schema))
        else:
            with gzip.open(draft, "wb", compresslevel=3) if suffix.endswith(".gz") else draft.open("wb") as file:
                for number, part in enumerate(parts):
                    options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=_SEPARATORS[suffix])
                    names = _escape(pa.array(part.column_names)).to_pylist()
                    pyarrow.csv.write_csv(pa.table([_escape(column) for column in part.columns], names), file, options)


def table_format(path: str | os.PathLike[str]) -> str:
    """Return the suffix that chooses `path`'s format, or say why `write_table` cannot write there.

    Call it before a long computation whose result goes to `path`.
    """
    path = Path(path)
    suffix = next((suffix for suffix in (".parquet", *_SEPARATORS) if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise DxtopicsError(f"Cannot tell a format from the name {path}: end it in .csv, .tsv, .csv.gz or .parquet.")
    check_writable(path)
    return suffix


def _to_arrow(frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    # Categories may differ from one part of a stream to the next, so they are written as their values.
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def _escape(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    risky = pc.match_substring_regex(column, f"^{FORMULA}")
    if not pc.any(risky).as_py():
        return column
    escaped = pc.utf8_replace_slice(column, 0, 0, "'")
    return pc.if_else(pc.and_not(risky, pc.match_substring_regex(column, _NEGATIVE_NUMBER)), escaped, column)
