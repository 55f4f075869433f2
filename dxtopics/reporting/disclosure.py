"""Which counts may be shown: none that is small, and none from which a subtraction gives a small one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.arrays import Flags, Ints
from dxtopics.cohort.report import CohortReport, Line
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.result import EVERYONE, MODEL, TREAT_ALL, Evaluation, setting_of

HIDDEN = "hidden"


@dataclass(frozen=True)
class Disclosure:
    """Counts from 1 to `limit` are small."""

    limit: int

    def __post_init__(self) -> None:
        if not isinstance(self.limit, Integral) or self.limit < 0:
            raise DxtopicsError(f"hide_up_to must be a whole number, zero or more, not {self.limit!r}.")

    def is_small(self, count: ArrayLike) -> Flags:
        return np.asarray((np.asarray(count) >= 1) & (np.asarray(count) <= self.limit))

    def reveals(self, count: ArrayLike, beside: Iterable[int] = ()) -> Flags:
        """Whether a count is small, or differs by a small one from any that the reader may know."""
        return np.asarray(self.is_small(np.abs(np.subtract.outer(count, [0, *beside]))).any(-1))

    def text(self, count: int, beside: Iterable[int] = ()) -> str:
        return HIDDEN if self.reveals(count, beside) else f"{count:,}"

    def hide_parts(self, counts: Ints, hidden: Flags | bool = False, totals: Iterable[int] = ()) -> Flags:
        """Which parts of a whole to hide, besides those in `hidden`. `totals` are known sums of them and of more.

        If any is hidden, or a total leaves a small rest, the smallest of the others is hidden too. A subtraction then
        gives only their sum, which is not small.
        """
        hide: Flags = self.is_small(counts) | hidden
        others = np.flatnonzero(~hide & (counts > 0))
        if (hide.any() or self.reveals(counts.sum(), totals)) and len(others):
            hide[others[counts[others].argmin()]] = True
        return hide

    def pool(self, counts: pd.DataFrame) -> dict[str, str]:
        """For each level (a row of counts), the name under which it is shown, so that no cell is small.

        Levels with a small cell go together, unnamed, with as many of the smallest others as it takes.
        """
        pooled = list(counts.index[self.is_small(counts).any(1)])
        partners: list[str] = []
        for level in counts.drop(index=pooled).sum(axis=1).sort_values(kind="stable").index:
            if not self.is_small(counts.loc[pooled + partners].sum()).any():
                break
            partners.append(level)
        name = " or ".join([*partners, "other"])
        while name in counts.index.drop(pooled + partners):
            name += " levels"
        return {level: name if level in pooled + partners else level for level in counts.index}

    def flow(self, report: CohortReport) -> list[tuple[Line, str]]:
        """Each line with its count as text. `read` is hidden with any other part of read + added = kept + dropped."""
        shown = []
        for table, group in groupby(report.lines, lambda line: line.table):
            lines = list(group)
            known = [report.count(table, "read"), report.count(table, "kept")]
            balance = [line.number for line in lines if line.outcome not in ("moved", "note")]
            for line in lines:
                if line.outcome in ("moved", "note"):
                    # One such line may count a part of another.
                    text = self.text(line.number, known)
                    known += [line.number] * (text != HIDDEN)
                else:
                    text = HIDDEN if line.outcome == "read" and self.is_small(balance).any() else self.text(line.number)
                shown.append((line, text))
        return shown

    def safe_rows(self, table: pd.DataFrame, members: Mapping[str, Sequence[str]]) -> Flags:
        """The rows of an evaluation's table whose cases give no small count away. `members` are endpoints' codes."""
        safe = pd.Series(~self.is_small(table[["cases", "non_cases"]]).any(1), table.index)
        setting, model = setting_of(table), table[table["score"] == MODEL]

        def among(along: str) -> Iterable[pd.DataFrame]:
            """The model's rows, in sets that differ only along one column."""
            keys = [key for key in ("disease", *setting) if key != along]
            return (rows for _, rows in model.groupby(keys, sort=False)) if model[along].nunique() > 1 else ()

        for rows in among("disease") if members else ():
            cases = rows["cases"][safe[rows.index]].set_axis(rows["disease"][safe[rows.index]])
            for row, endpoint in rows["disease"][rows["disease"].isin(members)].items():
                known = cases[cases.index.isin(members[endpoint])]
                safe[row] &= not self.reveals(rows["cases"][row], [*known, known.sum()])
        for rows in among("horizon"):
            safe[rows.index] &= self._far_apart(rows[["cases"]].to_numpy(), np.zeros((0, 1), dtype=int))
        for rows in among("subgroup") if "subgroup" in table else ():
            cases = rows.loc[rows["subgroup"] != EVERYONE, "cases"]
            # The subgroups add up to everyone, so they would give away a hidden total too.
            hidden = ~safe[cases.index].to_numpy() & (cases > 0).to_numpy()
            safe[cases.index] &= ~self.hide_parts(cases.to_numpy(), hidden) & safe[rows.index[0]]

        # Each score's row follows the model's, and differs from it only by the people who lack that score.
        is_model = table["score"] == MODEL
        of_model = table.assign(safe=safe)[["safe", "cases"]].astype(float).where(is_model, axis=0).ffill()
        return np.asarray(safe & (of_model["safe"] == 1) & ~self.is_small(of_model["cases"] - table["cases"]))

    def _far_apart(self, counts: Ints, known: Ints) -> Flags:
        """Which rows of nested counts to keep, so that no two differ by a small count, from each other or the known."""
        kept = np.zeros(len(counts), dtype=bool)
        for row, own in enumerate(counts):
            kept[row] = not self.is_small(np.abs(np.vstack([known, counts[kept]]) - own)).any()
        return kept

    def evaluation(self, whole: Evaluation, members: Mapping[str, Sequence[str]]) -> Evaluation:
        """An evaluation without the rows, and the points of curves, that rest on few people or would give them away."""
        table = whole.table[self.safe_rows(whole.table, members)]
        keys = ["disease", *setting_of(table)]
        curves = whole.curves.merge(table[[*keys, "score"]]).astype(whole.curves.dtypes)
        decisions = whole.decisions.merge(table[[*keys, "score"]], "left", indicator=True)
        totals = table[table["score"] == MODEL].set_index(keys)[["cases", "non_cases"]]
        kept = pd.Series(False, decisions.index)
        for (*key, score), rows in decisions.groupby([*keys, "score"], sort=False):
            if tuple(key) in totals.index and (score == TREAT_ALL or (rows["_merge"] == "both").all()):
                known = np.array([[0, 0], totals.loc[tuple(key)]])
                kept[rows.index] = self._far_apart(rows[["cases", "non_cases"]].to_numpy(), known)
        return replace(whole, table=table, curves=curves, decisions=decisions[kept].drop(columns="_merge"))
