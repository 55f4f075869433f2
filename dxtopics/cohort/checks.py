"""Signs that a cohort was put together in a way that will mislead a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort.report import (
    END_IS_LAST_RECORD,
    ENDS_AT_LAST_RECORD,
    NOT_READ,
    OTHER_EVENT,
    CohortReport,
    printable,
    with_rows,
)
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR

# A Gompertz death rate below that of any general population: 2 in 1,000 a year at 60, and 13 in 1,000 at 80.
_LOW_RATE, _RATE_GROWTH = 1e-5, 0.09
_SURPRISING_DEATHS = 10
_SPIKE_YEARS, _SETTLED_YEARS, _SPIKE_RATIO = 0.25, (1.0, 3.0), 2.0
_ENOUGH_CASES = 20
_ENDS_AT_RECORD_SHARE = 0.2
_SAME_DAY_SHARE = 0.9
_LOST_SHARE = 0.2
_COMMON_CODE_SHARE = 0.001


class CohortTables(Protocol):
    """The parts of a cohort that the checks look at."""

    people: pd.DataFrame
    diagnoses: pd.DataFrame
    codes: pd.DataFrame
    report: CohortReport


@dataclass(frozen=True)
class Problem:
    """Something to look into before fitting: a short stable name, and what was seen and what to do about it."""

    name: str
    message: str

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


def find_problems(cohort: CohortTables) -> list[Problem]:
    """Run every check."""
    checks = (
        _stretches_without_deaths,
        _spike_after_entry,
        _ends_at_last_record,
        _shared_rows,
        _lost_rows,
        _lost_codes,
    )
    return [problem for check in checks for problem in check(cohort)]


def _stretches_without_deaths(cohort: CohortTables) -> Iterator[Problem]:
    people = cohort.people
    if "died" not in people or not people["died"].any():
        yield Problem("no deaths", "The cohort records no deaths, so risks will be those of people who cannot die.")
        return
    start, stop = people["entry_age"].to_numpy(), people["exit_age"].to_numpy()
    if "recruitment_age" in people:
        start = np.minimum(np.fmax(start, people["recruitment_age"].to_numpy()), stop)
    for scale, origin in (("ages {} to {}", np.zeros(len(people))), ("years {} to {} after entry", start)):
        years = range(int((start - origin).min()), int(np.ceil((stop - origin).max())))
        with_death = set(np.ceil((stop - origin)[people["died"].to_numpy()]) - 1)
        stretches = [list(run) for dying, run in groupby(years, with_death.__contains__) if not dying]
        spans = [(_expected_deaths(start, stop, origin + run[0], origin + run[-1] + 1), run) for run in stretches]
        if spans and (worst := max(spans))[0] >= _SURPRISING_DEATHS:
            yield Problem(
                "stretch without deaths",
                f"Nobody dies at {scale.format(worst[1][0], worst[1][-1] + 1)}, where even a very healthy population "
                f"would lose {worst[0]:,.0f}. If people had to survive to be included, give their recruitment_age or "
                "a later entry. If the death records stop early, end follow-up there.",
            )
            return


def _expected_deaths(start: Floats, stop: Floats, low: Floats, high: Floats) -> float:
    growth = np.exp(_RATE_GROWTH * np.clip(stop, low, high)) - np.exp(_RATE_GROWTH * np.clip(start, low, high))
    return float(_LOW_RATE / _RATE_GROWTH * growth.sum())


def _spike_after_entry(cohort: CohortTables) -> Iterator[Problem]:
    entry = cohort.people["entry_age"].to_numpy()
    # The first months of life really are full of diagnoses.
    followed = np.where(entry >= 1, cohort.people["exit_age"].to_numpy() - entry, 0)
    person = cohort.diagnoses["person"].cat.codes.to_numpy()
    since = (cohort.diagnoses["age"].to_numpy() - entry[person])[entry[person] >= 1]
    (early, early_years), (later, later_years) = (
        (np.count_nonzero((since > low) & (since < high)), (followed.clip(low, high) - low).sum())
        for low, high in ((0, _SPIKE_YEARS), _SETTLED_YEARS)
    )
    if (
        early >= _ENOUGH_CASES
        and later_years > early_years
        and early / early_years > _SPIKE_RATIO * (later + 1) / later_years
    ):
        yield Problem(
            "spike after entry",
            f"First diagnoses come at {early / early_years:.2g} a person-year in the three months after entry, against "
            f"{later / later_years:.2g} in the second and third years. They are probably old conditions being written "
            "down. Make them history with run_in= (--run-in), such as 0.5 or 1 year.",
        )


def _ends_at_last_record(cohort: CohortTables) -> Iterator[Problem]:
    people = cohort.people
    alive = ~people["died"].to_numpy() if "died" in people else np.ones(len(people), bool)
    person = cohort.diagnoses["person"].cat.codes.to_numpy()
    at_exit = cohort.diagnoses["age"].to_numpy() > people["exit_age"].to_numpy()[person] - 1 / DAYS_PER_YEAR
    # The reader also saw the repeated records, which the cohort no longer has.
    ending = max(
        np.count_nonzero(alive[np.unique(person[at_exit])]),
        cohort.report.count("people", "note", ENDS_AT_LAST_RECORD),
        np.count_nonzero(alive) if cohort.report.count("people", "note", END_IS_LAST_RECORD) else 0,
    )
    diagnosed = np.count_nonzero(alive & (np.bincount(person, minlength=len(people)) > 0))
    if ending > max(_ENDS_AT_RECORD_SHARE * diagnosed, 2):
        yield Problem(
            "follow-up ends at the last record",
            f"For {ending:,} of the {np.count_nonzero(alive):,} survivors, follow-up ends on the day of their last "
            "record. The healthy time after it is missing, so rates will be too high. Use the date on which they "
            "left, or the records end.",
        )


def _shared_rows(cohort: CohortTables) -> Iterator[Problem]:
    import scipy.sparse  # slow to import, and reading does not need it

    advice = "A topic will form around each such pair. Merge them in a map, or leave one out."
    if pairs := cohort.report.shared_rows:
        examples = ", ".join(f"{printable(a)} and {printable(b)} ({rows:,} rows)" for a, b, rows in pairs[:5])
        message = f"The map derives {_count(len(pairs))} from the same source rows: {examples}. {advice}"
        yield Problem("diseases share source rows", message)

    # Tables that were mapped before they were read show it only by their dates.
    person, code = (cohort.diagnoses[name].cat.codes.to_numpy() for name in ("person", "code"))
    age = cohort.diagnoses["age"].to_numpy()
    cases = np.bincount(code, minlength=len(cohort.codes))
    starts = np.flatnonzero(np.r_[True, (np.diff(person) != 0) | (np.diff(age) != 0), True])
    common = np.flatnonzero(cases >= _ENOUGH_CASES)
    if len(common) < 2:
        return
    days = scipy.sparse.csr_array((np.ones(len(code), np.int32), code, starts), (len(starts) - 1, len(cases)))
    days = days[np.diff(starts) > 1][:, common]
    together = scipy.sparse.triu(days.T @ days, k=1).tocoo()
    first, second = common[together.row], common[together.col]
    twins = np.flatnonzero(together.data >= _SAME_DAY_SHARE * np.minimum(cases[first], cases[second]))
    names, told = cohort.codes.index, {pair[:2] for pair in pairs}
    found = [(names[first[n]], names[second[n]]) for n in twins[np.argsort(-together.data[twins], kind="stable")]]
    if found := [pair for pair in found if pair not in told]:
        examples = ", ".join(f"{printable(a)} and {printable(b)}" for a, b in found[:5])
        message = (
            f"In {_count(len(found))}, one nearly always starts on the same day as the other: {examples}. {advice}"
        )
        yield Problem("diseases share source rows", message)


def _count(pairs: int) -> str:
    return f"{pairs:,} pair{'s' * (pairs != 1)} of diseases"


def _lost_rows(cohort: CohortTables) -> Iterator[Problem]:
    report = cohort.report
    expected = ("repeats", OTHER_EVENT, "not selected")
    for table in ("people", "diagnoses"):
        read = report.count(table, "read") - report.count(table, "dropped", OTHER_EVENT)
        for line in report.lines:
            if (
                line[:2] == (table, "dropped")
                and line.number > _LOST_SHARE * read
                and not line.reason.startswith(expected)
            ):
                yield Problem("much was dropped", f"{line.number / read:.0%} of the {table}: {line.reason}.")


def _lost_codes(cohort: CohortTables) -> Iterator[Problem]:
    report = cohort.report
    read = report.count("diagnoses", "read") - report.count("diagnoses", "dropped", OTHER_EVENT)
    # In a small table, a code is common long before it has enough rows to be modelled.
    enough = max(min(_ENOUGH_CASES, _COMMON_CODE_SHARE * _ENOUGH_CASES * read), _COMMON_CODE_SHARE * read)
    if common := [(code, rows) for code, rows in report.unmapped if rows >= enough]:
        yield Problem(
            "common codes are not in the map",
            f"The map loses {len(common):,} common codes. With their rows, the commonest are {with_rows(common)}. "
            "Add those that matter to the map, or state their vocabulary with vocabulary= (--vocabulary).",
        )
    for line in report.lines:
        if line.reason.startswith(NOT_READ):
            yield Problem("diagnoses may be unread", f"{line.number:,} rows were {line.reason}.")
    if report.misfits:
        yield Problem(
            "codes do not fit their vocabulary",
            f"{len(report.misfits):,} codes cannot be of the vocabulary that was stated for them, so they were taken "
            f"as written: {with_rows(report.misfits)}. Correct them, or give each row's own in a vocabulary column.",
        )
