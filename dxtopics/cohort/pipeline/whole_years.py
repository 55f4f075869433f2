"""Ages in whole years are completed years: a diagnosis at 55 came between 55 and 56, and one at 0 came after birth.

Whole ages of entry and exit may be completed years too, or exact, as in follow-up from 50 to 70. The first diagnoses
tell which: a year that was observed from a random day, or until one, holds half as many as the year beside it.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options
from dxtopics.cohort.pipeline.follow_up import moment
from dxtopics.cohort.report import AFTER_EXIT, ENDS_AT_LAST_RECORD, HISTORY, CohortReport, Ledger

# Below these, whole ages may be a table that someone typed, and mean just what they say.
_FEWEST_DIAGNOSES, _FEWEST_AGES = 200, 3
# A year's count against that of the year beside it: about none below the first, a half up to the second, and then all.
_NONE, _HALF = 0.2, 0.78
_STRAYS = 0.05  # After an exact exit there are only strays, whereas records often thin out before any exit.
_ENOUGH_TO_COMPARE = 20
# A code with this many times more diagnoses in the year of entry than in the next is recorded at entry itself.
_AT_ENTRY = 5


@dataclass(frozen=True)
class Evidence:
    """Counts that show what a cohort's whole ages mean. Those of its parts add up."""

    counts: Counter[str]
    last_years: Counter[tuple[float, int]]  # survivors' diagnoses by their age at exit, and the years before it
    first_years: Counter[tuple[str, int]]  # diagnoses by code, in the year of entry (0) and the next (1)

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.counts + other.counts, self.last_years + other.last_years, self.first_years + other.first_years
        )

    @classmethod
    def of(cls, cohort: Cohort, options: Options) -> "Evidence":
        """Count a cohort whose ages are as they were written."""
        age = cohort.diagnoses["age"].to_numpy()
        if not has_whole_ages(cohort):
            return cls(Counter(fractions=1), Counter(), Counter())
        spans, person = _Spans.of(cohort, options), cohort.diagnoses["person"].cat.codes.to_numpy()
        first, last = np.floor(spans.entry), np.floor(spans.exit)
        # Only someone who was followed through the year beside it can be compared.
        long = (last >= first + 2)[person]
        entering, since = long & ~spans.entry_is_exact[person], age - first[person]
        counts = Counter(
            diagnoses=len(age),
            ages=len(np.unique(age)),
            after_exit=cohort.report.count("diagnoses", "dropped", AFTER_EXIT),
            whole_exits=int(np.count_nonzero(~spans.died & _is_whole(spans.exit))),
            fractional_exits=int(np.count_nonzero(~spans.died & ~_is_whole(spans.exit))),
            fractional_deaths=int(np.count_nonzero(spans.died & ~_is_whole(spans.exit))),
        )
        for year in (-1, 0, 1):
            counts[f"diagnoses {year}"] = int(np.count_nonzero(entering & (since == year)))
        for year in (0, 1):
            reached = ~spans.entry_is_exact & (last >= first + year)
            counts[f"people {year}"] = int(np.count_nonzero(reached))
            counts[f"deaths {year}"] = int(
                np.count_nonzero(reached & spans.died & (np.floor(spans.exit - first) == year))
            )
        leaving = long & (~spans.died & (spans.exit < spans.end))[person] & (age >= last[person] - 1)
        years = pd.DataFrame({"exit": last[person[leaving]], "before": (last[person] - age)[leaving].astype(int)})
        early = pd.DataFrame({"code": cohort.diagnoses["code"], "year": since.astype(int)})[
            entering & (since >= 0) & (since <= 1)
        ]
        return cls(counts, Counter(years.value_counts().to_dict()), Counter(early.value_counts().to_dict()))

    def codes_at_entry(self) -> list[str]:
        """The codes that are recorded as people enter, such as the one that defines the cohort."""
        counts = self.first_years
        return [
            code
            for (code, year), count in counts.items()
            if year == 0 and count >= max(_ENOUGH_TO_COMPARE, _AT_ENTRY * counts[code, 1])
        ]

    def share(self, count: float, beside: float, unsure: float = 0.5) -> float:
        """One year's count against that of the year beside it."""
        return count / beside if beside >= _ENOUGH_TO_COMPARE else unsure

    def last_year(self, exits: set[float]) -> float:
        """The `share` of the year of exit, among survivors who leave at these ages."""
        return self.share(*(sum(self.last_years[age, before] for age in exits) for before in (0, 1)))


@dataclass(frozen=True)
class _Spans:
    """Each person's follow-up as it was written."""

    entry: Floats  # before any run-in
    exit: Floats
    died: Flags
    entry_is_exact: Flags  # at birth, or at the age of `entry=`
    end: float  # the age of `end=`, which is exact

    @classmethod
    def of(cls, cohort: Cohort, options: Options) -> "_Spans":
        def stated(value: object, option: str) -> float:
            unit, age = ("", 0.0) if value is None else moment(value, option, options.day_first)
            return age if unit == "age" else np.inf

        people = cohort.people
        entry = (people["entry_age"].to_numpy() - options.run_in).round(9)
        died = people["died"].to_numpy() if "died" in people else np.zeros(len(people), bool)
        start, end = stated(options.entry, "entry"), stated(options.end, "end")
        return cls(entry, people["exit_age"].to_numpy(), died, (entry == 0) | (entry == start), end)


def has_whole_ages(cohort: Cohort) -> bool:
    """Tell whether no diagnosis has an age with a fraction."""
    age = cohort.diagnoses["age"].to_numpy()
    return bool(_is_whole(age[:_FEWEST_DIAGNOSES]).all() and _is_whole(age).all())


def as_completed_years(cohort: Cohort, options: Options, evidence: Evidence | None = None) -> Cohort:
    """Move whole ages into the years that they stand for, if they are completed years.

    A part of a larger cohort is given the `evidence` of the whole.
    """
    if options.whole_years is False or not has_whole_ages(cohort):
        return cohort
    evidence = evidence or Evidence.of(cohort, options)
    counts = evidence.counts
    has_history = bool(options.run_in) or evidence.share(counts["diagnoses -1"], counts["diagnoses 1"], 1) > _NONE
    first_year = evidence.share(counts["diagnoses 0"], counts["diagnoses 1"])
    # With nothing in the year of entry or before it, each age is that at the end of its year, as the model has it.
    rounded_up = not has_history and first_year < _NONE
    typed = counts["diagnoses"] < _FEWEST_DIAGNOSES or counts["ages"] < _FEWEST_AGES
    if options.whole_years is None and (typed or rounded_up or counts["fractions"]):
        return cohort

    ledger = Ledger(line for line in cohort.report.lines if line.reason not in (HISTORY, ENDS_AT_LAST_RECORD))
    spans = _Spans.of(cohort, options)
    people, records_go_on = _exits(cohort.people, spans, evidence, ledger)
    people = _entries(people, spans, evidence, has_history, options.run_in, ledger)

    person, year = cohort.diagnoses["person"].cat.codes.to_numpy(), cohort.diagnoses["age"].to_numpy()
    entry, exit_age = (people[name].to_numpy()[person] for name in ("entry_age", "exit_age"))
    # Each diagnosis goes in the middle of the part of its year in which it could have been recorded.
    start = year if has_history else np.where(entry < year + 1, np.maximum(year, entry), year)
    age = (start + np.where(records_go_on[person], year + 1, np.minimum(year + 1, exit_age))) / 2
    at_entry = cohort.diagnoses["code"].isin(evidence.codes_at_entry()).to_numpy() & (year == spans.entry[person])
    at_entry &= ~spans.entry_is_exact[person]
    age[at_entry] = year[at_entry]
    keep = age <= exit_age
    ledger.add("diagnoses", "moved", "age in whole years, so put in the middle of that year", keep & ~at_entry)
    ledger.add("diagnoses", "dropped", AFTER_EXIT, ~keep)
    ledger.add("diagnoses", "kept", "", -np.count_nonzero(~keep))
    ledger.add("diagnoses", "note", HISTORY, keep & (age <= entry))
    diagnoses = cohort.diagnoses.assign(age=age)[keep].reset_index(drop=True)
    report = replace(cohort.report, lines=CohortReport.of(ledger).lines)
    return Cohort(people, diagnoses, cohort.unknown_onset, cohort.codes, report, cohort.coding)


def _exits(people: pd.DataFrame, spans: _Spans, evidence: Evidence, ledger: Ledger) -> tuple[pd.DataFrame, Flags]:
    """Return the people with their exits moved on, and whose records go on after their exit."""
    ages = {age for age, _ in evidence.last_years}
    # Follow-up often stops at one birthday, whatever the other exits are.
    oldest = max(ages, default=np.inf)
    end = min(spans.end, oldest if evidence.last_year({oldest}) < _STRAYS else np.inf)
    last_year = evidence.last_year({age for age in ages if age < end})
    before_exit = sum(count for (_, before), count in evidence.last_years.items() if before)
    go_on = last_year > _HALF and evidence.counts["after_exit"] > _NONE * before_exit
    exact = last_year < _STRAYS or evidence.counts["fractional_exits"] > evidence.counts["whole_exits"]
    step = 0.0 if go_on or exact else 0.5 if last_year <= _HALF else 1.0

    def moved_on(age: Floats) -> Floats:
        return np.where(_is_whole(age) & (age < end), age + step, age)

    censor = moved_on(people["censor_age"].to_numpy()) if "censor_age" in people else np.full(len(people), np.nan)
    dying = spans.died & _is_whole(spans.exit) & (not evidence.counts["fractional_deaths"])
    year_end = np.fmin(spans.exit + 1, censor)
    exit_age = np.where(dying, (spans.exit + year_end) / 2, np.where(spans.died, spans.exit, moved_on(spans.exit)))
    outlived = dying & (exit_age == spans.exit)  # The year of their death began as follow-up ended.
    ledger.add("people", "moved", "exit in whole years, so moved into that year", exit_age > spans.exit)
    ledger.add("people", "note", "died after follow-up ended, so alive at exit", outlived)
    changed = {"exit_age": exit_age, "died": spans.died & ~outlived, "censor_age": np.maximum(censor, exit_age)}
    people = people.assign(**{name: values for name, values in changed.items() if name in people})
    return people, (go_on | (spans.exit == spans.end)) & (~spans.died | outlived)


def _entries(
    people: pd.DataFrame, spans: _Spans, evidence: Evidence, has_history: bool, run_in: float, ledger: Ledger
) -> pd.DataFrame:
    """Return the people with the part of the first year before they really joined taken out of their time at risk."""
    counts, exit_age, whole = evidence.counts, people["exit_age"].to_numpy(), _is_whole(spans.entry)
    if run_in:
        # A year cannot be split into history and new diagnoses.
        entry = people["entry_age"].to_numpy()
        return people.assign(entry_age=np.where(whole, np.minimum(np.ceil(entry), exit_age), entry))
    if has_history:
        # The whole first year has its diagnoses, so only its deaths can tell.
        expected = counts["deaths 1"] * counts["people 0"] / max(counts["people 1"], 1)
        first_year = evidence.share(counts["deaths 0"], expected)
    else:
        first_year = evidence.share(counts["diagnoses 0"], counts["diagnoses 1"])
    late = whole & ~spans.entry_is_exact & (first_year <= _HALF)
    joined = np.where(late, spans.entry + np.minimum(exit_age - spans.entry, 1) / 2, spans.entry)
    if not has_history:
        ledger.add("people", "moved", "entry in whole years, so moved into that year", late)
        people = people.assign(entry_age=joined)
    if "recruitment_age" in people:
        recruited = people["recruitment_age"].to_numpy()
        middle = np.where(_is_whole(recruited), recruited + np.clip(exit_age - recruited, 0, 1) / 2, recruited)
        return people.assign(recruitment_age=np.where(recruited == spans.entry, joined, middle))
    if has_history and late.any() and "died" in people:
        ledger.add("people", "moved", "entry in whole years, so at risk of death from the middle of that year", late)
        return people.assign(recruitment_age=joined)
    return people


def _is_whole(age: Floats) -> Flags:
    return np.asarray(age == np.floor(age))
