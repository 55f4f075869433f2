"""The account of what became of every person and row that was read. It holds counts, never ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Outcome = Literal["read", "added", "dropped", "kept", "moved", "note"]

ENDS_AT_LAST_RECORD = "alive, with follow-up that ends on the day of a diagnosis"
OTHER_EVENT = "another kind of event"
NOT_READ = "not read, but may be diagnoses: "
AFTER_EXIT = "after the end of follow-up"
HISTORY = "kept as history, at or before entry"
REPEAT = "repeats a diagnosis"
UNCONFIRMED = "marked as suspected or excluded"
UNMAPPED = "code is not in the map"
AMBIGUOUS = "code matches entries of the map that disagree; state its vocabulary"
END_IS_LAST_RECORD = "follow-up ends at their last event of any kind"

_CODES_SHOWN = 8
_ORDER: tuple[Outcome, ...] = ("read", "added", "dropped", "kept", "moved", "note")


class Line(NamedTuple):
    """How many entries of one table met one outcome, and why."""

    table: str
    outcome: Outcome
    reason: str
    number: int


@dataclass(frozen=True, repr=False)
class CohortReport:
    """What became of every person and diagnosis row.

    For each table, `read + added = kept + dropped`. Rows are `added` only where one source row stands for several
    diseases. `moved` and `note` lines describe entries that are already counted in those four.
    """

    lines: tuple[Line, ...]
    unmapped: tuple[tuple[str, int], ...] = ()
    """The codes that the map lacks, with their numbers of rows, most frequent first."""
    shared_rows: tuple[tuple[str, str, int], ...] = ()
    """Pairs of diseases that the map derives from the same source rows, with the number of such rows."""
    misfits: tuple[tuple[str, int], ...] = ()
    """The codes that cannot be of their stated vocabulary, with their numbers of rows, most frequent first."""
    files: frozenset[Path] = field(default=frozenset(), compare=False)
    """The files that were read, which `Cohort.write` must not replace."""

    @classmethod
    def of(cls, lines: Iterable[Line]) -> "CohortReport":
        """Merge lines that have the same reason, leave out empty ones, and put the rest in reading order."""
        totals: dict[tuple[str, Outcome, str], int] = {}
        for table, outcome, reason, number in lines:
            totals[table, outcome, reason] = totals.get((table, outcome, reason), 0) + int(number)
        tables = list(dict.fromkeys(["people", "diagnoses", *(key[0] for key in totals)]))
        merged = [Line(*key, number) for key, number in totals.items() if number or key[1] in ("read", "kept")]
        merged.sort(key=lambda line: (tables.index(line.table), _ORDER.index(line.outcome), -line.number, line.reason))
        return cls(tuple(merged))

    def count(self, table: str, outcome: Outcome, reason: str = "") -> int:
        """Total the lines of a table ("people" or "diagnoses") with this outcome whose reason contains `reason`."""
        return sum(line.number for line in self.lines if line[:2] == (table, outcome) and reason in line.reason)

    def to_frame(self) -> pd.DataFrame:
        """Return one row a line, with the columns `table`, `outcome`, `reason` and `count`."""
        return pd.DataFrame(self.lines, columns=["table", "outcome", "reason", "count"])

    def __repr__(self) -> str:
        width = max((len(f"{line.number:,}") for line in self.lines), default=1)
        text = []
        for table in dict.fromkeys(line.table for line in self.lines):
            text.append(table)
            text += [
                f"  {line.number:>{width},}  {line.outcome}{': ' if line.reason else ''}{line.reason}"
                for line in self.lines
                if line.table == table
            ]
        for title, codes in (("unmapped codes", self.unmapped), ("codes not of their vocabulary", self.misfits)):
            if codes:
                text.append(f"{title}: {len(codes):,}; the most rows have {with_rows(codes)}")
        return "\n".join(text)

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(index=False, formatters={"count": "{:,}".format}))


def printable(text: str, limit: int = 40) -> str:
    """Shorten text from a user's file for a message, and spell out its control characters."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:limit])


def with_rows(codes: Sequence[tuple[str, int]]) -> str:
    """List the first few codes, each with its number of rows."""
    return ", ".join(f"{printable(code)} ({rows:,})" for code, rows in codes[:_CODES_SHOWN])


class Ledger(list[Line]):
    """The lines of a report while a cohort is being read."""

    def add(self, table: str, outcome: Outcome, reason: str, amount: int | np.integer | NDArray[np.bool_]) -> None:
        """Record a number of entries, or those where a mask is true."""
        number = np.count_nonzero(amount) if isinstance(amount, np.ndarray) else amount
        self.append(Line(table, outcome, reason, int(number)))
