"""Cells turned into text, numbers, dates and categories. Every reader parses its values here."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import limits
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.tables.arrow import TEXT, Indices, as_floats, as_indices, as_mask, plain_column
from dxtopics.cohort.tables.dates import TIME_OF_DAY, readings
from dxtopics.cohort.writing import FORMULA
from dxtopics.errors import DxtopicsError

YES_NO = {
    **dict.fromkeys(["1", "yes", "y", "true", "t", "ja", "oui", "si", "sí", "wahr", "vrai"], 1.0),
    **dict.fromkeys(["0", "no", "n", "false", "f", "nein", "non", "falsch", "faux"], 0.0),
}

RESPELLED = (
    "the id is the same number as one in the people table, but spelled another way, such as 007 and 7, 7.0 and 7, or "
    "1e+05 and 100000. Ids are text, so write them alike in every table."
)

_MISSING = ["", ".", "-", "na", "n/a", "<na>", "nan", "nat", "null", "\\n", "#n/a", "#div/0!", "#value!", "#ref!"]
_SPACES = " \t\r\n\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_SAVED_AS_NUMBER = re.compile(r"\d+,\d+|\d([.,]\d+)?[eE]\+\d+")
_SEPARATOR = re.compile(r"[,;|\t\n]")
_ENCODING_ADVICE = "Save the file as UTF-8, or give its encoding with encoding= (--encoding), such as cp1252"


class Origin(Protocol):
    """What rows need to know about the table that they come from."""

    name: str
    header: list[str]
    keys: list[str]
    options: Options
    delimited: bool
    decimal_comma: bool
    decimals: Collection[int]

    def locate(self, line: int) -> str: ...

    def is_day_first(self, rows: "Rows") -> bool | None: ...


@dataclass(frozen=True)
class Rows:
    """Some rows of a table, with the columns named by their roles, and enough about their origin to locate a fault."""

    table: Origin
    data: pa.Table
    lines: NDArray[np.int64]
    positions: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, role: str) -> bool:
        return role in self.data.column_names

    def filter(self, keep: Flags) -> "Rows":
        """Return the rows where `keep` is true."""
        return self if keep.all() else replace(self, data=self.data.filter(keep), lines=self.lines[keep])

    def take(self, rows: Ints) -> "Rows":
        """Return the rows at these positions."""
        return replace(self, data=self.data.take(rows), lines=self.lines[rows])

    def only(self, role: str) -> "Rows":
        """Return one column."""
        return replace(self, data=self.data.select([role]))

    def assign(self, **columns: pa.Array) -> "Rows":
        """Return the rows with these columns added or replaced."""
        return replace(self, data=pa.table(dict(zip(self.data.column_names, self.data.columns, strict=True)) | columns))

    def refuse(self, role: str, bad: Flags, problem: str) -> None:
        """If any row is bad, raise an error that names the first one and its value."""
        if bad.any():
            self._fail(role, int(bad.argmax()), problem, int(bad.sum()) - 1)

    def blank(self) -> Flags:
        """Tell which rows have nothing in any column that was read."""
        blank = np.ones(len(self), dtype=bool)
        for role in self.data.column_names:
            if blank.any():
                blank[blank] = as_mask(self.filter(blank).text(role, strict=False).is_null())
        return blank

    def text(self, role: str, strict: bool = True) -> pa.Array:
        """Return trimmed text, null where missing. Unless `strict`, bytes that are not text only cause a warning."""
        column = self._raw(role, strict)
        text = pc.utf8_trim(column, _SPACES)
        if self.table.delimited and as_mask(pc.match_substring_regex(text, "^['\"=]")).any():
            # Quotes that follow a space, Excel's guard for leading zeros, and write_table's guard against formulas.
            text = pc.replace_substring_regex(text, '^=?"([^"]*)"$', r"\1")
            text = pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
        return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_MISSING, TEXT)), None, text)

    def identifiers(self, role: str) -> pa.Array:
        """Return ids as text. Floats pass if they are whole, as a column of integers with gaps is in pandas."""
        column = self._column(role)
        if not pa.types.is_floating(column.type):
            return self.text(role)
        values = as_floats(column)
        largest = 2.0 ** (53 if column.type == pa.float64() else 24)
        inexact = ~np.isnan(values) & ((values != np.floor(values)) | (np.abs(values) > largest))
        self.refuse(role, inexact, "is an id stored as a float, which loses digits. Load the column as text")
        return pa.array(values, from_pandas=True).cast(pa.int64()).cast(TEXT)

    def find(self, role: str, ids: pa.Array) -> Indices:
        """Return each row's position among `ids`, or -1. An id that misses only by a number's spelling is refused."""
        if self.table.delimited and pa.types.is_binary(self.data[role].type):
            # Nearly every cell matches as it stands, so only the others pay for cleaning.
            found = as_indices(pc.index_in(self.data[role], ids.cast(pa.binary())))
            if (missed := found < 0).any():
                found[missed] = as_indices(pc.index_in(self.filter(missed).text(role), ids))
        else:
            found = as_indices(pc.index_in(self.identifiers(role), ids))
        if (missed := found < 0).any():
            strangers = self.filter(missed)
            if (respelled := respells(strangers.identifiers(role), ids)).any():
                raise DxtopicsError(f"{self.table.locate(strangers.lines[respelled.argmax()])}: {RESPELLED}")
        return found

    def distinct(self, role: str, strict: bool = True) -> tuple[Indices, list[str | None]]:
        """Return each row's index into a list of the column's values as text, so that each is handled only once."""
        column = self._column(role)
        if pa.types.is_null(column.type):
            return np.zeros(len(self), np.int32), [None]
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
        index = encoded.indices.to_numpy()
        lines = np.empty(len(encoded.dictionary), np.int64)
        lines[index[::-1]] = self.lines[::-1]
        values = replace(self, data=pa.table({role: encoded.dictionary}), lines=lines).text(role, strict)
        return index, values.to_pylist()

    def codes(self, role: str) -> tuple[Indices, list[str | None]]:
        """Like `distinct`, but refuse codes that were stored as decimals, since 250.10 and 250.1 differ."""
        column = self._column(role)
        stored_as_float = pa.types.is_floating(column.type) and not np.isnan(as_floats(column)).all()
        advice = "Numbers lose leading and trailing zeros, so that 038.10 becomes 38.1"
        if stored_as_float or self.positions.get(role) in self.table.decimals:
            raise DxtopicsError(
                f"The codes in column {self._header(role)!r} of {self.table.name} are stored as numbers (floats). "
                f"{advice}. Load them as text (dtype=str in pandas, or the Text format in a spreadsheet)."
            )
        index, values = self.distinct(role)
        codes = [_code(value) for value in values]
        mangled = np.array([bool(_SAVED_AS_NUMBER.fullmatch(code or "")) for code in codes], dtype=bool)
        if mangled.any():
            self.refuse(role, mangled[index], f"is a code that was saved as a number. {advice}. Export codes as text")
        return index, codes

    def choices(self, role: str, meanings: Mapping[str, float], problem: str) -> Floats:
        """Look up each cell, whatever its case, and refuse one that has no meaning. An empty cell is NaN."""
        index, values = self.distinct(role)
        words = [None if value is None else keyword(value) for value in values]
        self.refuse(role, np.array([word is not None and word not in meanings for word in words], bool)[index], problem)
        return np.array([np.nan if word is None else meanings[word] for word in words], dtype=float)[index]

    def try_numbers(self, role: str, small: bool = False) -> tuple[Floats, Flags]:
        """Return numbers, NaN where missing or unreadable, and where they were unreadable.

        `small` numbers, such as ages, have no thousands, so a comma in them is always a decimal comma.
        """
        column = self._column(role)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
            return as_floats(column), np.zeros(len(self), bool)
        with suppress(pa.ArrowInvalid):
            return as_floats(self._unchecked_text(role)), np.zeros(len(self), bool)
        text = pc.replace_substring_regex(pc.utf8_normalize(self.text(role, strict=False), "NFKC"), "^[−–]", "-")
        text = _with_decimal_points(text, small, self.table.decimal_comma)
        readable = pc.match_substring_regex(text, _NUMBER)
        return as_floats(pc.if_else(readable, text, None)), as_mask(pc.invert(readable))

    def numbers(self, role: str, small: bool = False) -> Floats:
        """Return finite numbers, NaN where missing."""
        values, unreadable = self.try_numbers(role, small)
        self.refuse(
            role, unreadable | np.isinf(values), "is not a plain number. Write it like 1234.5, or leave it empty"
        )
        return values

    def ages(self, role: str) -> Floats:
        """Return ages in years, NaN where missing."""
        values = self.numbers(role, small=True)
        self.refuse(role, values > limits.AGE, f"is not an age in years: the limit is {limits.AGE}")
        return values

    def dates(self, role: str) -> Floats:
        """Return dates as days since 1970, NaN where missing. A time of day is ignored."""
        column = self._column(role)
        if pa.types.is_timestamp(column.type) and column.type.tz:
            column = pc.local_timestamp(column)
        with suppress(pa.ArrowInvalid):
            typed = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
            iso = column if typed else self._unchecked_text(role)
            return as_floats(iso.cast(pa.date32(), safe=False).cast(pa.int32()))
        index, both = self.date_readings(role, self._fail)
        first, second = both.T
        if ((first != second) & ~np.isnan(both).all(axis=1)).any():
            day_first = self.table.is_day_first(self)
            if day_first is None:
                advice = "Say which with day_first=True or False (--day-first or --month-first)"
                unsure = np.abs(first - second) > 0
                self.refuse(
                    role, unsure[index], f"could be day first or month first, and no date there tells. {advice}"
                )
            first, second = (first, second) if day_first else (second, first)
            order = "day first" if day_first else "month first"
            self.refuse(role, (np.isnan(first) & ~np.isnan(second))[index], f"cannot be read {order} like the others")
        days: Floats = first[index]
        return days

    def first_date(self, roles: Iterable[str]) -> Floats:
        """Return each row's date from the first of these columns that the rows have, and that is filled."""
        days = np.full(len(self), np.nan)
        for role in filter(self.__contains__, roles):
            missing = np.isnan(days)
            days[missing] = self.only(role).filter(missing).dates(role)
        return days

    def date_readings(self, role: str, fail: Callable[[str, int, str], None] | None = None) -> tuple[Indices, Floats]:
        """Return each row's index into an array of (day first, month first) readings of the distinct dates."""
        days = pc.replace_substring_regex(self._raw(role, strict=fail is not None), TIME_OF_DAY, "")
        index, values = self.assign(**{role: days}).distinct(role)
        both = np.full((len(values), 2), np.nan)
        for number, value in enumerate(values):
            try:
                if value not in (None, "None"):
                    both[number] = readings(re.sub(TIME_OF_DAY, "", unicodedata.normalize("NFKC", value or "")))
            except ValueError as problem:
                if fail:
                    fail(role, int((index == number).argmax()), str(problem))
        return index, both

    def _column(self, role: str) -> pa.ChunkedArray:
        return plain_column(self.data[role])

    def _unchecked_text(self, role: str) -> pa.Array | pa.ChunkedArray:
        """Text for a parser that refuses bad bytes anyway, without the cost of checking and copying them."""
        column = self._column(role)
        return column.cast(pa.string(), safe=False) if pa.types.is_binary(column.type) else self._raw(role, False)

    def _raw(self, role: str, strict: bool = True) -> pa.Array:
        column = self._column(role)
        try:
            return column.cast(TEXT).combine_chunks()
        except pa.ArrowNotImplementedError:
            return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], TEXT)
        except pa.ArrowInvalid:
            text = pa.array([cell and cell.decode(errors="replace") for cell in column.to_pylist()], TEXT)
        if strict:
            self.refuse(role, as_mask(pc.match_substring(text, "\ufffd")), f"is not UTF-8 text. {_ENCODING_ADVICE}")
        where = f"Column {self._header(role)!r} of {self.table.name}"
        warn(f"{where} is not UTF-8 text, so some of its letters were replaced. {_ENCODING_ADVICE}.")
        return text

    def _header(self, role: str) -> str:
        return self.table.header[self.positions[role]] if role in self.positions else role

    def _fail(self, role: str, row: int, problem: str, others: int = 0) -> NoReturn:
        value = self.data[role][row].as_py()
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        shown = "an empty cell" if value is None else repr(str(value)[:40])
        if len(_SEPARATOR.findall(str(value))) > 1:
            shown = "a cell with several values"  # A stray quotation mark can put a whole record into one cell.
        more = f" ({others:,} more like it)" if others else ""
        raise DxtopicsError(
            f"{self.table.locate(self.lines[row])}, column {self._header(role)!r}{more}: {shown} {problem}."
        )


def _code(value: str | None) -> str | None:
    """Tidy a cell of codes. Some published maps put every code, and every blank, in single quotes."""
    if value is None or value == "None":
        return None
    if value.startswith("'") and value.endswith("'") and value.count("'") == 2:
        value = value[1:-1].strip()
    return unicodedata.normalize("NFKC", value) or None


def respells(strangers: pa.Array, ids: pa.Array) -> Flags:
    """Tell which ids that are not among `ids` are the same whole number as one that is."""
    encoded = strangers.dictionary_encode()
    numbers = _whole_numbers(encoded.dictionary)
    if numbers.null_count == len(numbers):
        return np.zeros(len(strangers), bool)
    return as_mask(pc.is_in(numbers, _whole_numbers(ids), skip_nulls=True).take(encoded.indices))


def _whole_numbers(text: pa.Array) -> pa.Array:
    """Spell whole numbers plainly. Anything else is null."""
    plain = "^[1-9][0-9]*$"
    if as_mask(pc.match_substring_regex(text, plain)).all():
        return text
    text = pc.utf8_normalize(text, "NFKC")
    exponent = pc.if_else(pc.match_substring_regex(text, r"^[0-9](\.[0-9]+)?[eE]\+[01]?[0-9]$"), text, None)
    text = pc.coalesce(exponent.cast(pa.float64()).cast(pa.int64(), safe=False).cast(TEXT), text)
    grouped = pc.match_substring_regex(text, "^[1-9][0-9]{0,2}([,. '][0-9]{3})+$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, "[,. ']", ""), text)
    text = pc.replace_substring_regex(text, "^0*([0-9]+?)([.,]0+)?$", r"\1")
    return pc.if_else(pc.match_substring_regex(text, "^[0-9]+$"), text, None)


def keyword(text: object) -> str:
    """Reduce a typed word or a numeric code to one spelling: ` Yes.` is `yes`, and `1.0` is `1`."""
    return re.sub(r"(?<=\d)[.,]0+$|\.$", "", unicodedata.normalize("NFKC", str(text)).strip().casefold())


def _with_decimal_points(text: pa.Array, small: bool, decimal_comma: bool) -> pa.Array:
    """Respell a column's numbers as 1234.5. Where 1,234 could mean either, it is left unreadable."""

    def matches(pattern: str) -> Flags:
        return as_mask(pc.match_substring_regex(text, pattern))

    def grouped(mark: str, point: str) -> Flags:
        return matches(f"^[+-]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+([{point}][0-9]+)?$")

    def without(mark: str, where: Flags) -> pa.Array:
        return pc.if_else(where, pc.replace_substring_regex(text, f"[{mark}]", ""), text)

    if small:
        return pc.replace_substring(text, ",", ".")
    text = without(" '’", grouped(" '’", ".,"))
    commas = grouped(",", ".")
    if (commas & matches(",.*[,.]")).any():
        return without(",", commas)
    if (decimal_comma and commas.any()) or (matches("^[+-]?[0-9.]*,[0-9]+([eE].*)?$") & ~commas).any():
        return pc.replace_substring(without(".", grouped(".", ",")), ",", ".")
    return text
