"""The one table writer: atomic, streaming, and safe to open in a spreadsheet."""

import gzip
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dxtopics.errors import DxtopicsError
from dxtopics.files import PathName, check_writable, make_folder, real, replaced_atomically

# A spreadsheet runs text that starts with one of these signs, so it gets a leading apostrophe, which the reader takes
# off again. Text that already looks escaped gets one more, and plain negative numbers (OMOP ids) need none.
FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"
_SEPARATORS = {".csv": ",", ".csv.gz": ",", ".tsv": "\t", ".tsv.gz": "\t"}


type Frames = pd.DataFrame | Iterable[pd.DataFrame]


def write_table(table: Frames, path: PathName, *, private: bool = True) -> None:
    """Write a DataFrame, or a stream of DataFrames with the same columns, without the index.

    The name chooses the format: `.parquet`, or `.csv` or `.tsv` with an optional `.gz`. The file appears only once it
    is complete. In text formats, text that a spreadsheet would run as a formula is written with a leading apostrophe.
    A new file is for its owner only, unless it is not `private` because it describes no one person.
    """
    suffix = table_format(path)
    with replaced_atomically(path, private=private) as draft:
        _write(table, draft, suffix)


def write_cohort_tables(
    tables: Mapping[str, Frames | str], folder: PathName, format: str, sources: Collection[Path]
) -> None:
    """Write a cohort's tables by name, all or none. They replace only those of another cohort that was written there.

    Text is written as it is, under its whole file name. `sources` are the files that this cohort was read from.
    """
    if format not in ("csv", "parquet"):
        raise DxtopicsError(f"format must be 'csv' or 'parquet', not {format!r}.")
    paths = {
        name: Path(folder, name if isinstance(table, str) else f"{name}.{format}") for name, table in tables.items()
    }
    existing = [path for path in paths.values() if real(path).exists()]
    if own := [path for path in existing if real(path) in sources]:
        raise DxtopicsError(f"Cannot write {own[0]}: the cohort was read from it. Choose another folder.")
    if existing and paths["categorical"] not in existing:
        raise DxtopicsError(
            f"Cannot write {existing[0]}: it exists, and cohort.write did not make it. Choose another folder."
        )
    make_folder(folder, private=True)
    with ExitStack() as drafts:
        files = [drafts.enter_context(replaced_atomically(path, "cohort", private=True)) for path in paths.values()]
        for table, file in zip(tables.values(), files, strict=True):
            if isinstance(table, str):
                file.write_text(table, encoding="utf-8")
            else:
                _write(table, file, f".{format}")


def table_format(path: PathName) -> str:
    """Return the suffix that chooses `path`'s format, or say why `write_table` cannot write there.

    Call it before a long computation whose result goes to `path`.
    """
    name = Path(path).name.lower()
    suffix = next((suffix for suffix in (".parquet", *_SEPARATORS) if name.endswith(suffix)), None)
    if suffix is None:
        raise DxtopicsError(f"Cannot tell a format from the name {path}: end it in .csv, .tsv, .csv.gz or .parquet.")
    check_writable(path)
    return suffix


def _write(table: Frames, path: Path, suffix: str) -> None:
    parts = map(_to_arrow, [table] if isinstance(table, pd.DataFrame) else table)
    if (head := next(parts, None)) is None:
        raise DxtopicsError(f"There is nothing to write to {path.name}.")
    if suffix == ".parquet":
        with pyarrow.parquet.ParquetWriter(path, head.schema) as writer:
            for part in chain([head], parts):
                writer.write_table(part.cast(head.schema))
        return
    with gzip.open(path, "wb", compresslevel=3) if suffix.endswith(".gz") else path.open("wb") as file:
        for number, part in enumerate(chain([head], parts)):
            options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=_SEPARATORS[suffix])
            names = _escape(pa.array(part.column_names)).to_pylist()
            pyarrow.csv.write_csv(pa.table([_escape(column) for column in part.columns], names), file, options)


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
