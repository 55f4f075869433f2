"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import codecs
import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dxtopics.cohort import limits
from dxtopics.cohort.options import Options
from dxtopics.cohort.report import printable
from dxtopics.cohort.tables.tables import TITLE_ROWS, Table, find_header
from dxtopics.cohort.writing import FORMULA
from dxtopics.errors import DxtopicsError

_SEPARATORS = ",;\t| "
_HEADER_SEARCH_LETTERS = 200_000  # finding the header costs time for each cell, so wide tables get fewer lines
_HEADER_SEARCH_LINES = 5  # but never fewer than this
_ROW_PATTERN_CELLS = 100  # how many separators show that text inside a cell is a whole row
_ERROR_LETTERS = 80
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError)  # the last is a zip file's password
_END_OF_FILE = "\x1a"  # old Windows programs end a file with this character


class DelimitedTable(Table):
    """A text table, perhaps compressed. Every cell is read as written; nothing is inferred from its look."""

    delimited = True

    def __init__(self, path: Path, known: Collection[str], options: Options) -> None:
        self.path = path
        self.encoding = options.encoding
        lines = self._first_lines()
        self.separator, rows, top = _layout(lines, known)
        header = [re.sub(f"^'({FORMULA})", r"\1", cell) for cell in rows[top]]
        if _has_row_names(lines[top:], rows[top:], self.separator):
            header = ["", *header]
        # A separator may trail the header alone, or the rows alone.
        below = next((row for row in rows[top + 1 :] if any(row)), header)
        if not any(header[len(below) :]) and not any(below[len(header) :]):
            header = (header + [""] * len(below))[: len(below)]
        super().__init__(str(path), header, options)
        self.first_line = top + 2
        self.decimal_comma = self.separator == ";"
        # OHDSI's vocabulary files are tab-separated with bare quotation marks in their names.
        self.quoted = not (self.separator == "\t" and "conceptname" in self.keys and '"' not in lines[top])

    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        names = [str(n) for n in range(len(self.header))]
        wanted = [names[n] for n in positions]
        ragged: list[pyarrow.csv.InvalidRow] = []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t{_END_OF_FILE}"{self.separator}'):
                return "skip"
            ragged.append(row)
            return "error"

        read = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self.first_line - 1,
            block_size=limits.LINE_BYTES,
            encoding=self.encoding,
            use_threads=False,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            quote_char='"' if self.quoted else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_if_blank,
        )
        convert = pyarrow.csv.ConvertOptions(
            include_columns=list(dict.fromkeys([*wanted, names[-1]])),
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
        )
        if not self._has_rows:
            return
        try:
            with _opened(self.path) as stream:
                for batch in pyarrow.csv.open_csv(stream, read, parse, convert):
                    self._refuse_swallowed_rows(batch[names[-1]])
                    yield pa.table(batch.select(wanted))
        except UnicodeError:
            raise self._not_text() from None
        except (pa.ArrowInvalid, *_UNREADABLE) as error:
            if ragged:
                row = ragged[0]
                raise DxtopicsError(
                    f"{self.locate(row.number)} has {row.actual_columns} cells, but the header has "
                    f"{row.expected_columns}. Remove notes and totals, close any open quotation mark, and put "
                    f"quotation marks around values that hold {self.separator!r}."
                ) from None
            if "straddl" in str(error):
                raise self._long_line() from None
            raise DxtopicsError(
                f"{self.name} is damaged or cut short: {printable(str(error), _ERROR_LETTERS)}"
            ) from None

    @property
    def _has_rows(self) -> bool:
        return self._line_count >= self.first_line

    def _first_lines(self) -> list[str]:
        try:
            with _opened(self.path) as stream:
                start = stream.read(limits.LINE_BYTES)
        except _UNREADABLE as error:
            raise DxtopicsError(f"Cannot read {self.path}: {error}") from None
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self.encoding = "utf-16"
        text = start.decode(self.encoding, errors="replace").lstrip("\ufeff")
        lines = [line.rstrip("\n") for line in islice(io.StringIO(text, newline=None), TITLE_ROWS)]
        self._line_count = len(lines)
        if not any(map(str.strip, lines)):
            raise DxtopicsError(f"{self.path} is empty.")
        if "\0" in lines[0]:
            raise self._not_text()
        if len(start) == limits.LINE_BYTES and len(lines) == 1:
            raise self._long_line()
        return lines[: max(_HEADER_SEARCH_LINES, _HEADER_SEARCH_LETTERS // max(map(len, lines)))]

    def _refuse_swallowed_rows(self, last: pa.Array) -> None:
        """A quotation mark left open in the last column takes the following rows into its cell, without any error."""
        cells = last.buffers()[2]
        if cells is not None and b"\n" in cells.to_pybytes():
            row = f"\n([^\n]*[{self.separator}]){{{min(len(self.header) - 1, _ROW_PATTERN_CELLS)}}}"
            if pc.any(pc.match_substring_regex(last, row)).as_py():
                raise DxtopicsError(
                    f"{self.name}: a cell in the last column opens a quotation mark and does not close "
                    "it, so it swallows the rows below. Close or remove the mark."
                )

    def _not_text(self) -> DxtopicsError:
        return DxtopicsError(
            f"{self.path} is not {self.encoding} text. Give its encoding with encoding= (--encoding), or save it as "
            "CSV, TSV (plain or .gz), Parquet or an Excel workbook, under a name with that ending."
        )

    def _long_line(self) -> DxtopicsError:
        return DxtopicsError(
            f"{self.path} has a row of more than {limits.LINE_BYTES // 2**20} MB, which is the limit. "
            "Look for a quotation mark that is never closed."
        )


@contextmanager
def _opened(path: Path) -> Iterator[pa.NativeFile]:
    """Open a file's bytes, unpacked as its name says."""
    if path.suffix.lower() != ".zip":
        with pa.input_stream(path) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        # A Mac adds hidden files of its own to an archive.
        names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise DxtopicsError(f"{path} holds {len(names):,} files, and not one table. Unpack it.")
        with archive.open(names[0]) as member:
            yield pa.input_stream(member)


def _has_row_names(lines: Sequence[str], rows: Sequence[Sequence[str]], separator: str) -> bool:
    """R's `write.table` starts each row with its name, and gives that column no header."""
    header, body = rows[0], [row for row in rows[1:] if any(row)]
    named = max((n + 1 for n, cell in enumerate(header) if cell), default=0)
    if any(len(row) != len(header) + 1 for row in body) or not any(row[named] for row in body):
        return False
    names = [row[0] for row in body]
    quoted = all(line.startswith('"') for line in lines if line.strip())
    numbered = separator in " \t" and all(map(str.isdecimal, names))
    return len(set(names)) == len(names) and (quoted or numbered)


def _layout(lines: Sequence[str], known: Collection[str]) -> tuple[str, list[list[str]], int]:
    """Return the separator that gives the best header, the lines split by it, and the header's position."""
    ranked = {}
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        (known_cells, filled_cells), top = find_header(rows, known)
        # Spaces separate only where that finds more known headers, since any sentence splits into many words.
        is_space = separator == " "
        ranked[separator] = (known_cells - is_space, not is_space, filled_cells), rows, top
    best = max(ranked, key=lambda separator: ranked[separator][0])
    return best, *ranked[best][1:]


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # with the wrong separator, a wide header is one overlong cell
        return []
