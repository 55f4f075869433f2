"""Which counts a report may show: none that is small, and none from which a subtraction gives a small one."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.cohort.report import CohortReport, Line

HIDDEN = "hidden"


@dataclass(frozen=True)
class Disclosure:
    """Counts from 1 to `limit` are small."""

    limit: int

    def is_small(self, count: Any) -> Any:
        return (count >= 1) & (count <= self.limit)

    def reveals(self, count: Any, beside: Iterable[int] = ()) -> Any:
        """Whether a count is small, or differs by a small one from any that the reader may know."""
        return np.any([self.is_small(np.abs(count - other)) for other in (0, *beside)], axis=0)

    def text(self, count: int, beside: Iterable[int] = ()) -> str:
        return HIDDEN if self.reveals(count, beside) else f"{count:,}"

    def hide_parts(self, counts: Any, hidden: Any = False, rest: int = 0) -> Any:
        """Which parts of a known total to hide, besides those in `hidden`. `rest` is the part that is not listed.

        If any is hidden, so is the smallest of the others, which leaves the total with two unknowns.
        """
        hidden = self.is_small(counts) | hidden
        others = np.flatnonzero(~hidden & (counts > 0))
        if (hidden.any() or self.is_small(rest)) and len(others):
            hidden[others[counts[others].argmin()]] = True
        return hidden

    def flow(self, report: CohortReport) -> list[tuple[Line, str]]:
        """Each line with its count as text. `read` is hidden with any other part of read + added = kept + dropped."""
        shown = []
        for table, group in groupby(report.lines, lambda line: line.table):
            lines = list(group)
            totals = [report.count(table, "read"), report.count(table, "kept")]
            balance = [line.number for line in lines if line.outcome not in ("moved", "note")]
            for line in lines:
                if line.outcome == "read" and self.is_small(np.array(balance)).any():
                    shown.append((line, HIDDEN))
                else:
                    shown.append((line, self.text(line.number, totals if line.outcome in ("moved", "note") else ())))
        return shown

    def scored_rows(self, table: pd.DataFrame, members: dict[str, list[str]]) -> pd.DataFrame:
        """The rows of an evaluation that rest on enough cases, and on enough non-cases.

        An endpoint goes too if its cases differ by a small count from those of a member, or of its members together.
        """
        table = table[table[["cases", "non_cases"]].min(axis=1) > self.limit]
        cases = table.groupby("disease")["cases"].first()
        for endpoint, codes in members.items():
            known = cases[cases.index.isin(codes)]
            if endpoint in cases and self.reveals(cases[endpoint], [*known, known.sum()]):
                table = table[table["disease"] != endpoint]
        return table
