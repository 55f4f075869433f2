"""Decide whether a column of the people table holds numbers or categories, and name its categories."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort.options import warn
from dxtopics.cohort.tables.arrow import as_mask
from dxtopics.cohort.tables.cells import YES_NO, Rows, keyword

_FEW_LEVELS = 100
_MOST_LEVELS = 10_000  # more than any model takes, so a column of measurements need not be held whole


def covariate(
    rows: Rows, role: str, name: str, levels: Sequence[str] | None, no_answer: Collection[str] = ()
) -> Floats | pd.Categorical:
    """Return numbers where every cell is a number or a yes or no, and categories otherwise.

    With `levels`, even none, the column holds categories, and a cell that means one of the levels is given its name.
    """
    kind = rows.data[role].type
    declared = levels is not None or pa.types.is_dictionary(kind)
    if pa.types.is_floating(kind) and not declared:
        return rows.try_numbers(role)[0]
    text = rows.text(role, strict=False)
    rows = rows.assign(**{role: text})
    if not declared:
        numbers, unreadable = rows.try_numbers(role)
        if no_answer and not np.isnan(numbers).all():
            unreadable = unreadable & ~as_mask(pc.is_in(text, pa.array(no_answer, text.type)))
        if not unreadable.any() and not _labels_in_digits(text).any():
            return numbers
        if 0 < np.count_nonzero(unreadable) <= np.count_nonzero(~np.isnan(numbers)):
            where = rows.table.locate(rows.lines[unreadable.argmax()])
            warn(f"Column {name!r} is read as categories, not numbers, because of a cell that is no number: {where}.")
    cells = text.to_pandas()
    if levels:
        found = cells.dropna().unique()
        names = zip(found, level_positions(found, levels), strict=True)
        return pd.Categorical(cells.replace({cell: levels[n] for cell, n in names if n >= 0}))
    if declared or cells.nunique() > _FEW_LEVELS:
        return pd.Categorical(cells)
    counts = Counter(cells.value_counts().to_dict())
    if _is_yes_or_no(counts):
        return rows.choices(role, YES_NO, "is neither yes nor no")
    return pd.Categorical(cells.map(_usual_spellings(counts)))


@dataclass
class ColumnType:
    """What `covariate` would make of a column that is seen a part at a time."""

    counts: Counter[str] = field(default_factory=Counter)
    declared: bool = False
    has_text: bool = False

    def add(self, rows: Rows, role: str, declared: bool) -> None:
        """Take in some of its cells."""
        self.declared |= declared or pa.types.is_dictionary(rows.data[role].type)
        text = rows.text(role, strict=False)
        self.has_text |= bool(rows.try_numbers(role)[1].any() or _labels_in_digits(text).any())
        if len(self.counts) <= _MOST_LEVELS:
            self.counts.update(text.to_pandas().value_counts().head(_MOST_LEVELS + 1).to_dict())

    def levels(self) -> list[str]:
        """Return the names of its categories, or none if it holds numbers."""
        if self.declared:
            return sorted(self.counts)
        return (
            sorted(set(_usual_spellings(self.counts).values()))
            if self.has_text and not _is_yes_or_no(self.counts)
            else []
        )


def _labels_in_digits(text: pa.Array) -> Flags:
    """Leading zeros and very long digit strings mark labels, such as postcodes and family ids."""
    return as_mask(pc.match_substring_regex(text, "^(0[0-9]+|-?[0-9]{16,})$"))


def _is_yes_or_no(cells: Iterable[str]) -> bool:
    """Tell whether every cell says yes or no."""
    return all(keyword(cell) in YES_NO for cell in cells)


def _usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Name each cell's category. Spellings that differ only in case or spacing are one, named by the commonest."""
    if len(counts) > _FEW_LEVELS:
        return {cell: cell for cell in counts}
    usual: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        usual.setdefault(_spelling(cell), unicodedata.normalize("NFC", " ".join(cell.split())))
    return {cell: usual[_spelling(cell)] for cell in counts}


def level_positions(values: Iterable[object], levels: Collection[str]) -> Ints:
    """Return the position of each value among a model's levels, or -1 if it is none of them or could be several.

    A few new people may not show what kind of column they come from: a lone `no` is read as the number 0. So a
    number matches the level that would be read as that number, and text matches whatever its case and spacing.
    """
    exact = {level: n for n, level in enumerate(levels)}
    alike: dict[str | float, list[int]] = {}
    for level, n in exact.items():
        alike.setdefault(_spelling(level), []).append(n)
        with suppress(ValueError):
            alike.setdefault(_number(level), []).append(n)

    def position(value: object) -> int:
        if isinstance(value, int | float | np.number | np.bool_):
            found = alike.get(float(value), [])
            return found[0] if len(found) == 1 else -1
        found = alike.get(_spelling(str(value)), [])
        return exact.get(str(value), found[0] if len(found) == 1 else -1)

    return np.array([position(value) for value in values], dtype=np.intp)


def _number(level: str) -> float:
    """The number that a level would be read as, were it alone in its column."""
    if keyword(level) in YES_NO:
        return YES_NO[keyword(level)]
    if level[1:2].isdigit() and level.startswith("0"):
        raise ValueError("A leading zero marks a label.")
    return float(level)


def _spelling(level: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", level).casefold().split())
