"""Open a DataFrame, file of any known format, folder of parts or DuckDB table as a `Table`."""

import datetime
import json
import os
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from dxtopics.cohort import limits
from dxtopics.cohort.options import Options, Source
from dxtopics.cohort.tables.delimited import DelimitedTable
from dxtopics.cohort.tables.statistical import PROGRAMS, read_frame
from dxtopics.cohort.tables.tables import TITLE_ROWS, Table, find_header
from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PIECE_ROWS = 250_000
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TEXT = tuple(kind + packed for kind in (".csv", ".tsv", ".tab", ".txt") for packed in ("", ".gz", ".bz2", ".zst"))
_ZIPPED = tuple(f"{kind}.zip" for kind in (".csv", ".tsv", ".tab", ".txt"))
_UNREAD = {
    ending: kind
    for kind, endings in {
        "an SPSS file": ".sav .zsav .por",
        "a SAS transport file": ".xpt .xport .cpt",
        "an Arrow or Feather file": ".arrow .feather .ipc",
        "an fst or qs file of R's": ".fst .qs .qs2",
        "a JSON file": ".json .jsonl .ndjson",
        "an XML or HTML file": ".xml .html .htm",
        "a Python pickle": ".pkl .pickle",
        "an HDF5 or MATLAB file": ".h5 .hdf5 .mat",
        "a database": ".sqlite .sqlite3 .db .duckdb .mdb .accdb .dbf",
        "an ORC or Avro file": ".orc .avro",
        "an archive that must be unpacked": ".7z .rar .tar .tgz .tar.gz .xz",
        "an Apple Numbers file": ".numbers",
        "a PDF or Word document": ".pdf .doc .docx",
    }.items()
    for ending in endings.split()
}


def open_table(source: Source, what: str, known: Collection[str], options: Options) -> Table:
    """Open the table of `what`. Its header is the first row with the most `known` header keys."""
    if isinstance(source, pd.DataFrame):
        return FrameTable(source, f"the {what} table", options)
    if not isinstance(source, str | os.PathLike):
        raise DxtopicsError(f"The {what} table must be a path or a pandas DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise DxtopicsError(f"Cannot read the {what}: {path} does not exist.")
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if _is_table(file) and not _is_hidden(file, path)]
        files = files or [
            file for file in sorted(path.glob("[!._]*")) if file.name.lower().endswith((*_ZIPPED, *PROGRAMS))
        ]
        if not files:
            raise DxtopicsError(f"Cannot read the {what}: the folder {path} holds no CSV or Parquet file.")
        return PartedTable(path, [open_table(file, what, known, options) for file in files], options)
    options.files.add(note_input(path))
    if path.suffix.lower() in _PARQUET:
        return ParquetTable(path, options)
    if path.suffix.lower() in _WORKBOOKS:
        return WorkbookTable(path, what, known, options)
    if path.suffix.lower() in PROGRAMS:
        return FrameTable(read_frame(path, what), str(path), options)
    if kind := next((kind for ending, kind in _UNREAD.items() if path.name.lower().endswith(ending)), None):
        raise DxtopicsError(f"Cannot read the {what}: {path} is {kind}. Save the table as CSV or Parquet.")
    return DelimitedTable(path, known, options)


def find_table(folder: Path, name: str) -> Path | None:
    """Return the file, or the folder of parts, that holds the table with this name in any letter case."""

    def ending_in(*endings: str) -> list[Path]:
        return [path for path in sorted(folder.iterdir()) if path.name.lower() in (name + end for end in endings)]

    # The original often lies beside its export. A file that cannot be read is found too, to be refused by name.
    found = (
        ending_in("", *_PARQUET, *_WORKBOOKS, *_TEXT) or ending_in(".zip", *_ZIPPED, *PROGRAMS) or ending_in(*_UNREAD)
    )
    if len(found) > 1:
        names = " and ".join(path.name for path in found)
        raise DxtopicsError(f"{folder} holds both {names}. Move away the one that should not be read.")
    return found[0] if found else None


def _is_table(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_PARQUET + _TEXT)


def _is_hidden(path: Path, root: Path) -> bool:
    return any(part.startswith((".", "_")) for part in path.relative_to(root).parts)


class FrameTable(Table):
    """A DataFrame. A named index counts as a column."""

    def __init__(self, frame: pd.DataFrame, name: str, options: Options) -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(levels) if levels else frame
        self.known_rows = len(frame)
        self.decimals: set[int] = set()
        super().__init__(name, [str(column).strip() for column in self.frame.columns], options)

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        table = pa.table({str(n): self._column(n) for n in positions})
        return (table.slice(start, _PIECE_ROWS) for start in range(0, len(table), _PIECE_ROWS))

    def _column(self, position: int) -> pa.Array:
        column = self.frame.iloc[:, position]
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type in (
            "interval",
            "period",
        ):
            column = column.cat.rename_categories(str)
        try:
            array = pa.array(column, from_pandas=True)
            if not isinstance(array.type, pa.ExtensionType):
                return array
        except (pa.ArrowException, OverflowError):
            pass
        cells = column.astype(object).where(column.notna(), None)
        if any(map(_is_decimal, cells)):
            self.decimals.add(position)
        return pa.array(map(_cell_text, cells), pa.string())


class ParquetTable(Table):
    """One Parquet file."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                self.known_rows, self.names = file.metadata.num_rows, file.schema_arrow.names
        except (pa.ArrowException, OSError) as error:
            raise DxtopicsError(f"{path} is not a whole Parquet file: {error}") from None
        super().__init__(str(path), [name.strip() for name in self.names], options)

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        names = [self.names[n] for n in positions]
        try:
            with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False) as file:
                size = min(_PIECE_ROWS, 20 * _PIECE_ROWS // len(names))
                for batch in file.iter_batches(size, columns=names):
                    yield pa.table(batch.select(names))
        except (pa.ArrowException, OSError) as error:
            raise DxtopicsError(f"{self.path} is damaged: {error}") from None


class PartedTable(Table):
    """One table saved as a folder of files, which are read in the order of their names."""

    def __init__(self, folder: Path, parts: Sequence[Table], options: Options) -> None:
        super().__init__(str(folder), parts[0].header, options)
        self.parts = parts
        self.delimited, self.decimal_comma = parts[0].delimited, parts[0].decimal_comma
        self.known_rows = sum(part.known_rows for part in parts)

    def locate(self, line: int) -> str:
        return f"{self.name}, row {line:,} of its files taken together"

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        for part in self.parts:
            yield from part.scan([part.require(self.header[n]) for n in positions])


class WorkbookTable(Table):
    """The sheet of a workbook that is named for the table, or else the one whose header fits it best."""

    def __init__(self, path: Path, what: str, known: Collection[str], options: Options) -> None:
        sheets = _read_sheets(path, what, options.sheet)
        tops = {
            name: [[_cell_text(cell) or "" for cell in row] for row in rows[:TITLE_ROWS]]
            for name, rows in sheets.items()
        }
        found = {name: find_header(top, known) for name, top in tops.items()}
        best = max(score[0] for score, _ in found.values())
        fitting = [name for name, (score, _) in found.items() if score[0] == best]
        if len(fitting) > 1 and best > 1:
            raise DxtopicsError(
                f"The sheets {' and '.join(map(repr, fitting))} of {path} could each be the {what}. "
                f"Name the right one {what!r}, or choose it with sheet= (--sheet)."
            )
        sheet = max(fitting, key=lambda name: found[name][0])
        top = found[sheet][1]
        super().__init__(f"{path}, sheet {sheet!r}", [cell.strip() for cell in tops[sheet][top]], options)
        self.rows = sheets[sheet][top + 1 :]
        self.first_line = top + 2
        self.decimals: set[int] = set()

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        self.decimals.update(n for n in positions if any(_is_decimal(row[n]) for row in self.rows))
        yield pa.table({str(n): pa.array([_cell_text(row[n]) for row in self.rows], pa.string()) for n in positions})


def _read_sheets(path: Path, what: str, chosen: str | None) -> dict[str, Sequence[Sequence[object]]]:
    import python_calamine

    advice = "Save the table as CSV or Parquet."
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.enforce(size, limits.WORKBOOK_BYTES, f"bytes in {path} once unpacked", advice)
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            if chosen is not None and chosen not in book.sheet_names and what == "diagnoses":
                raise DxtopicsError(f"{path} has no sheet {chosen!r}, only {', '.join(map(repr, book.sheet_names))}.")
            names = [name for name in book.sheet_names if name.strip().casefold() == what]
            names = [chosen] if chosen in book.sheet_names and what == "diagnoses" else names or book.sheet_names
            sheets: dict[str, Sequence[Sequence[object]]] = {}
            for name in names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end is not None:
                    cells = (sheet.end[0] + 1) * (sheet.end[1] + 1)
                    limits.enforce(cells, limits.WORKBOOK_CELLS, f"cells in sheet {name!r} of {path}", advice)
                    sheets[name] = sheet.to_python(skip_empty_area=False)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DxtopicsError(f"{path} is not a workbook that can be read: {error}. {advice}") from None
    if not sheets:
        raise DxtopicsError(f"{path} is empty.")
    return sheets


def _is_decimal(cell: object) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


def _cell_text(cell: object) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:  # a spreadsheet keeps 15 digits
        return str(int(cell))
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:10]
    if isinstance(cell, list | tuple | set | np.ndarray):
        return json.dumps(list(map(str, cell)), ensure_ascii=False)
    return None if cell is None or cell == "" else str(cell)


class DatabaseTable(Table):
    """A table or view of an open DuckDB database."""

    def __init__(self, connection: "DuckDBPyConnection", schema: str, table: str, options: Options) -> None:
        self.connection = connection
        self.source = f"{_quoted(schema)}.{_quoted(table)}"
        header = [column[0] for column in connection.execute(f"SELECT * FROM {self.source} LIMIT 0").description]
        super().__init__(f"table {table}", header, options)

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        columns = ", ".join(_quoted(self.header[n]) for n in positions)
        with self.connection.cursor() as cursor:
            for batch in pa.RecordBatchReader.from_stream(cursor.sql(f"SELECT {columns} FROM {self.source}")):
                yield pa.table(batch)


def _quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
