"""Tables from any source behind one interface: a header, and a stream of rows with only the columns that are needed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dxtopics.cohort import limits
from dxtopics.cohort.options import ROLES, Options, header_key
from dxtopics.cohort.report import printable
from dxtopics.cohort.tables.cells import Rows
from dxtopics.errors import DxtopicsError

BATCH_ROWS = 1_000_000
TITLE_ROWS = 100  # how far down a header is looked for
_COLUMNS_SHOWN = 20
_ID_KEYS = {"person", "personid", "eid", "feid", "id", "subjectid", "patientid"}
# What a record has and a header has not: a number, a date, a long run of digits, or a sex.
_VALUE = re.compile(r"^\W*\d|\d[.,/:-]\d|\d{3}|^(f|m|female|male)$", re.IGNORECASE)
_HEADER_WORD = re.compile(
    r"(?<![a-z])(id|age|date|sex|dx|icd|eid|(phe)?code|diag|patient|person|subject|concept)(?![a-z])|^diagnos|^patient",
    re.IGNORECASE,
)


class Table(ABC):
    """A file, sheet, database table or DataFrame. Columns are addressed by position, as headers may repeat."""

    delimited = False
    decimal_comma = False  # whether the file's own conventions say that 1,234 is a little over one
    decimals: Collection[int] = ()  # columns in which some cells were decimal numbers before they became text
    first_line = 1
    known_rows = 0  # the number of rows, where it is known without reading them

    def __init__(self, name: str, header: Sequence[str], options: Options) -> None:
        limits.enforce(len(header), limits.COLUMNS, f"columns in {name}", "Export only the columns that you need.")
        self.name = name
        self.header = list(header)
        self.keys = [header_key(name) for name in header]
        self.options = options
        self._day_first = options.day_first

    @abstractmethod
    def scan(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        """Yield these columns in pieces, in the table's own order."""

    def locate(self, line: int) -> str:
        """Name a row as its owner would look for it."""
        return f"{self.name}, {'line' if self.delimited else 'row'} {line:,}"

    def position(self, *names: str) -> int | None:
        """Return the column with the first of these headers that the table has, whatever its case and spacing."""
        for name in names:
            found = [n for n, key in enumerate(self.keys) if key == header_key(name)]
            if len(found) > 1:
                found = [n for n in found if self.header[n] == name] or found
            if len(found) > 1:
                raise DxtopicsError(
                    f"{self.name} has {len(found)} columns named {name!r}. Rename or remove the others."
                )
            if found:
                return found[0]
        return None

    def require(self, *names: str, advice: str = "") -> int:
        """Like `position`, but refuse a table that has none of them."""
        position = self.position(*names)
        if position is None:
            wanted = " or ".join(map(repr, names))
            raise DxtopicsError(f"{self.name} has no column {wanted}. {self._describe_header()} {advice}".strip())
        return position

    def roles(self, kind: str, *required: str, ignore: Collection[str] = ()) -> dict[str, int]:
        """Find the column of each role in a table of this kind. A requirement such as "age|date" takes either."""
        named = {**self.options.named(kind), **{role: [] for role in ignore}}
        found = {}
        for role, names in named.items():
            if names:
                shared = role in ROLES["deaths"]
                advice = f"If it is another table's, put that table before the role, as in 'people.{role}'." * shared
                found[role] = self.require(names[0], advice=advice)
        for role, others in ROLES[kind].items():
            headers = (*others, role) if role == "weight" else (role, *others)  # a bare `weight` says the least
            position = None if role in named else self.position(*headers)
            if position is not None and position not in found.values():
                found[role] = position
        unmet = [needs.split("|") for needs in required if not found.keys() & needs.split("|")]
        if unmet:
            roles = [needs[0] if kind in ("diagnoses", "people") else f"{kind}.{needs[0]}" for needs in unmet]
            flags = " ".join(f"--column {role}=NAME" for role in roles)
            advice = f"Name yours with columns={dict.fromkeys(roles, 'NAME')} ({flags})."
            self.require(*unmet[0], advice=advice)
            raise DxtopicsError(f"No column of {self.name} is left to be its {unmet[0][0]!r}. {advice}")
        return found

    def columns_of(self, kind: str, role: str, roles: Mapping[str, int]) -> list[int]:
        """Return all the columns of a role for which the user may name several. `roles` has only the first."""
        return [self.require(name) for name in self.options.named(kind).get(role, ())] or [roles[role]]

    def batches(self, columns: Mapping[str, int], size: int | None = None) -> Iterator[Rows]:
        """Yield the rows in batches of about `size`, with these columns under these names."""
        positions = sorted(set(columns.values()))
        line = self.first_line
        for piece in _regroup(self.scan(positions), size or BATCH_ROWS, self.name):
            data = pa.table({role: piece.column(positions.index(n)) for role, n in columns.items()})
            yield Rows(self, data, np.arange(line, line + len(piece)), columns)
            line += len(piece)

    def read(self, columns: Mapping[str, int], limit: int) -> Rows:
        """Return all rows that are not blank."""
        advice = "Check that it is the right table, or read it in parts."
        limits.enforce(self.known_rows, limit, f"rows in {self.name}", advice)
        empty = pa.table({role: pa.array([], pa.string()) for role in columns})
        rows = next(self.batches(columns, size=limit + 1), Rows(self, empty, np.arange(0), columns))
        limits.enforce(len(rows), limit, f"rows in {self.name}", advice)
        return rows.filter(~rows.blank())

    def is_day_first(self, rows: Rows) -> bool | None:
        """Tell how this table writes 01/02/2010, from a date that can be read only one way. None if there is none."""
        if self._day_first is None:
            roles = {role: n for role, n in rows.positions.items() if "date" in role}
            for batch in self.batches(roles, size=max(BATCH_ROWS // len(roles), 1)):
                impossible = np.isnan(np.concatenate([batch.date_readings(role)[1] for role in roles]))
                votes = impossible[impossible[:, 0] != impossible[:, 1], 1]
                if len(votes):
                    self._day_first = bool(votes.mean() >= 0.5)
                    break
        return self._day_first

    def _describe_header(self) -> str:
        """List the columns, unless the first row may be somebody's record, which no message may show."""
        if _ID_KEYS.isdisjoint(self.keys) and any(map(_VALUE.search, self.header)):
            return f"Its first row has {len(self.header):,} cells, and looks like a record: add a row of headers."
        if _ID_KEYS.isdisjoint(self.keys) and not any(map(_HEADER_WORD.search, self.header)):
            return f"Its first row has {len(self.header):,} cells. If they are a record, add a row of headers."
        more = ", ..." if len(self.header) > _COLUMNS_SHOWN else ""
        return f"Its columns are: {', '.join(printable(name) for name in self.header[:_COLUMNS_SHOWN])}{more}."


def find_header(rows: Sequence[Sequence[str]], known: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return how much the best of these first rows looks like a header, and its position. Titles may stand above it."""
    scores = [(len({header_key(cell) for cell in row} & set(known)), sum(map(bool, row))) for row in rows]
    # A title may mention a column's name, but it is narrower than the table.
    best = max(range(len(rows)), key=scores.__getitem__)
    return scores[best], best


def _regroup(pieces: Iterator[pa.Table], size: int, name: str) -> Iterator[pa.Table]:
    def join() -> pa.Table:
        try:
            return pa.concat_tables(waiting, promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise DxtopicsError(f"The files of {name} store a column in different types: {error}") from None

    waiting: list[pa.Table] = []
    rows = 0
    for piece in pieces:
        waiting.append(piece.rename_columns([str(n) for n in range(piece.num_columns)]))
        rows += len(piece)
        if rows >= size:
            yield join()
            waiting, rows = [], 0
    if rows:
        yield join()
