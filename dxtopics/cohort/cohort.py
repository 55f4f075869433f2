"""People, their follow-up and their first diagnoses, as the models see them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from html import escape
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort.checks import Problem, find_problems
from dxtopics.cohort.codes.chapters import hierarchy
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.person_ids import by_person_id
from dxtopics.cohort.report import CohortReport, Line
from dxtopics.cohort.writing import Frames, write_cohort_tables
from dxtopics.errors import DxtopicsError

SEXES = ["female", "male"]
CODING_FILE = "coding.json"

type Groups = str | ArrayLike | pd.Series | Mapping[str, object] | None


class Cohort:
    """People with their follow-up, and the age at which each first had each disease.

    `read_cohort` builds one from raw tables. The constructor itself checks nothing: it takes tables that are already
    in the form below.

    Attributes:
        people: One row a person: `person` (text), `entry_age` and `exit_age`; where known, `died`, `censor_age`,
            `recruitment_age`, `sex` and `weight`; then any covariates. A person is at risk on (entry, exit].
        diagnoses: `person`, `code` and `age` of each first diagnosis up to exit, history before entry included, sorted
            by people row, age and code. `person` is a Categorical over `people.person`, and `code` a Categorical with
            sorted categories.
        unknown_onset: `person` and `code` of diseases that a person has, but since nobody knows when. Such a person is
            neither a case nor a control for that disease.
        codes: Indexed by code: `label`, `sex` ("female" or "male" for a single-sex disease, otherwise missing),
            `recorded` (false for a disease that this cohort's source cannot record), and `group` (by default the ICD
            chapter or phecode category, where that is known).
        report: What became of every person and row that was read.
        coding: How codes became diseases, or None if that is not known.
    """

    def __init__(
        self,
        people: pd.DataFrame,
        diagnoses: pd.DataFrame,
        unknown_onset: pd.DataFrame | None = None,
        codes: pd.DataFrame | None = None,
        report: CohortReport | None = None,
        coding: Coding | None = None,
    ) -> None:
        self.coding = coding
        self.people = people
        self.diagnoses = diagnoses
        self.unknown_onset = diagnoses.iloc[:0][["person", "code"]] if unknown_onset is None else unknown_onset
        self.codes = _complete_codes(diagnoses["code"].cat.categories, codes, coding)
        self.report = report or CohortReport.of(
            Line(name, outcome, "", len(table))
            for name, table in (("people", people), ("diagnoses", diagnoses))
            for outcome in ("read", "kept")
        )

    def __len__(self) -> int:
        return len(self.people)

    def take(self, rows: ArrayLike) -> "Cohort":
        """Return the people at these positions of `people` (or where a mask is true), in the order given.

        A mask that is a Series is matched to people by its index, which holds their ids or their rows of `people`.
        """
        if isinstance(rows, pd.Series) and pd.api.types.infer_dtype(rows) == "boolean":
            mask = by_person_id(self.people, rows, "The mask")
            if missing := int(mask.isna().sum()):
                raise DxtopicsError(f"The mask is neither true nor false for {missing:,} of {len(self):,} people.")
            rows = mask.to_numpy(bool)
        rows = np.asarray(rows)
        try:
            rows = np.arange(len(self))[rows if rows.size else rows.astype(int)].reshape(-1)
        except IndexError as error:
            raise DxtopicsError(f"take needs row positions or a mask for {len(self):,} people: {error}.") from None
        position = np.full(len(self), -1)
        position[rows] = np.arange(len(rows))
        if np.count_nonzero(position >= 0) < len(rows):
            raise DxtopicsError("A person can be in a cohort only once. To resample, give people a weight instead.")
        people = self.people.iloc[rows].reset_index(drop=True)
        ids = pd.CategoricalDtype(pd.Index(people["person"]))
        diagnoses, unknown = (_follow(table, position, ids) for table in (self.diagnoses, self.unknown_onset))
        left_out = {"people": len(self) - len(people), "diagnoses": len(self.diagnoses) - len(diagnoses)}
        # Notes describe the whole source, and would misdescribe a part of it.
        lines = [line for line in self.report.lines if line.outcome != "note"]
        for table, number in left_out.items():
            lines += [Line(table, "dropped", "not selected", number), Line(table, "kept", "", -number)]
        report = replace(self.report, lines=CohortReport.of(lines).lines)
        return Cohort(people, diagnoses, unknown, self.codes, report, self.coding)

    def select(self, ids: Iterable[object] | str | int) -> "Cohort":
        """Return the people with these ids, in the order given. Ids are compared as text."""
        wanted = pd.Index([ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids))
        if wanted.empty:
            raise DxtopicsError("No ids were given, so the cohort would be empty.")
        if wanted.dtype == bool:
            raise DxtopicsError("select takes ids. For a true/false mask, use cohort.take(mask).")
        rows = pd.Index(self.people["person"]).get_indexer(wanted.astype(str).str.strip().unique())
        if (rows < 0).any():
            raise DxtopicsError(
                f"{np.count_nonzero(rows < 0):,} of the {len(rows):,} ids are not in this cohort. Ids are text as "
                "written, so 7, 007 and 7.0 differ: compare them with cohort.people.person."
            )
        return self.take(rows)

    def split(self, test_fraction: float = 0.2, seed: int = 0, groups: Groups = None) -> tuple["Cohort", "Cohort"]:
        """Split people at random into `(train, test)`.

        Args:
            test_fraction: The share of people to hold out.
            seed: The same seed gives the same split, whatever the order of the people.
            groups: A column of `people`, or one label a person, such as a family. A group is never divided. A Series
                or dict is matched to people by id.
        """
        if not 0 < test_fraction < 1:
            raise DxtopicsError(f"The fraction to hold out must lie between 0 and 1, not {test_fraction}.")
        part = self._deal(np.array([test_fraction]), seed, groups)
        return self.take(part == 1), self.take(part == 0)

    def folds(self, n: int = 5, seed: int = 0, groups: Groups = None) -> Iterator[tuple["Cohort", "Cohort"]]:
        """Yield `n` pairs `(train, test)` in which everyone is tested once. `seed` and `groups` are as in `split`."""
        if not 2 <= n <= len(self):
            raise DxtopicsError(f"The number of folds must lie between 2 and the {len(self):,} people, not {n}.")
        part = self._deal(np.arange(1, n) / n, seed, groups)
        return ((self.take(part != fold), self.take(part == fold)) for fold in range(n))

    def with_ineligible(self, codes: Iterable[str] | str) -> "Cohort":
        """Declare diseases that this cohort's source cannot record, so that nobody counts as free of them.

        The codes need not occur in the cohort: they are usually those of a fit made elsewhere.
        """
        names = pd.Index([codes] if isinstance(codes, str) else list(codes), dtype=str)
        known = self.codes.index.union(names.unique()).sort_values()
        diagnoses, unknown = (
            table.assign(code=table["code"].cat.set_categories(known)) for table in (self.diagnoses, self.unknown_onset)
        )
        table = _complete_codes(known, self.codes, self.coding)
        table["recorded"] &= ~known.isin(names)
        return Cohort(self.people, diagnoses, unknown, table, self.report, self.coding)

    def check(self) -> list[Problem]:
        """Look for what could mislead a fit, such as years without deaths or a spike of diagnoses after entry."""
        return find_problems(self)

    def write(self, folder: str | os.PathLike[str], format: Literal["csv", "parquet"] = "csv") -> None:
        """Write the tables `people`, `diagnoses`, `codes` and `categorical`, and the coding, for `read_cohort(folder)`.

        A disease of unknown onset is a row of `diagnoses` with no age. These files hold person-level data, so only
        their owner can read them. They never replace the cohort's own sources, or tables written by other means.
        """
        # Without this list, sites named 1, 2 and 3 would come back as numbers.
        categorical = [name for name in self.people.select_dtypes("category") if name != "sex"]
        tables: dict[str, Frames | str] = {
            "people": self.people,
            "diagnoses": [self.diagnoses, self.unknown_onset.assign(age=np.nan)],
            "codes": self.codes.reset_index(),
            "categorical": pd.DataFrame({"column": categorical}, dtype="str"),
            CODING_FILE: "" if self.coding is None else self.coding.to_json(),
        }
        write_cohort_tables(tables, folder, format, self.report.files)

    def __repr__(self) -> str:
        people = self.people
        entry = people["entry_age"].to_numpy()[self.diagnoses["person"].cat.codes.to_numpy()]
        new = np.count_nonzero(self.diagnoses["age"].to_numpy() > entry)
        deaths = f"{people['died'].sum():,} deaths" if "died" in people else "deaths not recorded"
        return (
            f"Cohort of {len(self):,} people: {(people['exit_age'] - people['entry_age']).sum():,.0f} person-years, "
            f"{deaths}, {len(self.codes):,} codes, {len(self.diagnoses):,} first diagnoses ({new:,} after entry)"
        )

    def _repr_html_(self) -> str:
        return f"<p><strong>{escape(repr(self))}</strong></p>{self.report._repr_html_()}"

    def _deal(self, cuts: Floats, seed: int, groups: Groups) -> NDArray[np.intp]:
        """Shuffle the groups, cut the line of people near these fractions, and return each person's part."""
        group = self._groups(groups)
        sizes = np.bincount(group)
        parts = len(cuts) + 1
        if len(sizes) < parts:
            unit = "people" if groups is None else "groups"
            raise DxtopicsError(f"Cannot divide {len(sizes)} {unit} into {parts} parts.")
        order = np.random.default_rng(seed).permutation(len(sizes))
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        # Every part gets at least one group, however uneven the groups are.
        steps = np.arange(1, parts)
        spare = np.clip(np.searchsorted(middles, cuts * len(self)) - steps, 0, len(sizes) - parts)
        starts = np.maximum.accumulate(spare) + steps
        return np.searchsorted(starts, np.argsort(order)[group], side="right")

    def _groups(self, groups: Groups) -> NDArray[np.intp]:
        """Number the groups in sorted order. Someone without a label is a group alone."""
        by_id: NDArray[np.intp] = pd.factorize(self.people["person"], sort=True)[0]
        if groups is None:
            return by_id
        if isinstance(groups, str):
            matches = [name for name in self.people if name.casefold() == groups.casefold()]
            if not matches:
                raise DxtopicsError(f"groups={groups!r} is not a column of people: {', '.join(self.people)}.")
            groups = self.people[matches[0]]
        elif isinstance(groups, Mapping):
            groups = by_person_id(self.people, pd.Series(groups).rename_axis("person"), "groups")
        elif isinstance(groups, pd.Series):
            groups = by_person_id(self.people, groups, "groups")
        labels = pd.Series(groups)
        if len(labels) != len(self):
            raise DxtopicsError(f"groups has {len(labels):,} labels for {len(self):,} people.")
        group, names = pd.factorize(labels, sort=True)
        return np.unique(np.where(group < 0, len(names) + by_id, group), return_inverse=True)[1]


def diagnosis_table(people: pd.DataFrame, codes: pd.Index, person: Ints, code: Ints, **others: Floats) -> pd.DataFrame:
    """Return a cohort's table of diagnoses, from positions in `people` and in `codes`."""
    pair = {
        "person": pd.Categorical.from_codes(person, dtype=pd.CategoricalDtype(pd.Index(people["person"]))),
        "code": pd.Categorical.from_codes(code, dtype=pd.CategoricalDtype(codes)),
    }
    return pd.DataFrame(pair | others, copy=False)


def _complete_codes(names: pd.Index, codes: pd.DataFrame | None, coding: Coding | None) -> pd.DataFrame:
    index = pd.Index(names, name="code")
    columns = ["label", "sex", "recorded", "group"]
    given = (pd.DataFrame() if codes is None else codes).reindex(index=index, columns=columns)
    groups = given["group"]
    # Categories mark a table that was completed before, which a part of a cohort need not do again.
    if codes is None or not (isinstance(groups.dtype, pd.CategoricalDtype) and codes.index.equals(index)):
        known = zip(index.tolist(), groups.tolist(), strict=True)
        found = [
            group if isinstance(group, str) else next(iter(hierarchy(str(code), coding)), None) for code, group in known
        ]
        groups = pd.Series(found, index, dtype=object).astype("category")
    return pd.DataFrame(
        {
            "label": given["label"].astype(object).where(given["label"].notna(), index).astype(str),
            "sex": given["sex"].astype(object).astype(pd.CategoricalDtype(SEXES)),
            "recorded": given["recorded"].astype("boolean").fillna(True).astype(bool),
            "group": groups,
        }
    )


def _follow(table: pd.DataFrame, position: NDArray[np.int64], ids: pd.CategoricalDtype) -> pd.DataFrame:
    """Keep the rows of the people who have a new position, and put them in that order."""
    owner = position[table["person"].cat.codes.to_numpy()]
    rows = np.flatnonzero(owner >= 0)
    rows = rows[np.argsort(owner[rows], kind="stable")]
    return table.iloc[rows].assign(person=pd.Categorical.from_codes(owner[rows], dtype=ids)).reset_index(drop=True)
