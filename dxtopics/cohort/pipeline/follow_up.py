"""Turn each person's dates, ages and the user's window into the ages at which follow-up starts and ends."""

import datetime
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort import limits
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options
from dxtopics.cohort.pipeline.people import WORKING_COLUMNS, person_ids
from dxtopics.cohort.report import Outcome
from dxtopics.cohort.tables.arrow import Indices
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR, day_number, is_open_end, readings
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

# OHDSI's convention: records may trail a death by up to 60 days. The half day absorbs rounding.
DEATH_ALLOWANCE = 60.5 / DAYS_PER_YEAR


@dataclass(frozen=True)
class FollowUp:
    """The final people table, and what placing diagnoses needs to know about it."""

    people: pd.DataFrame
    birth: Floats | None  # days since 1970
    entry_before_run_in: Floats
    ids: pa.Array  # everyone who was read, dropped people included
    row_of_id: Indices  # their rows in `people`, or -1


def moment(value: object, option: str, day_first: bool | None) -> tuple[str, float]:
    """Read `entry=` or `end=` as ("age", years) or ("date", days since 1970)."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, datetime.date):
        return "date", day_number(value.year, value.month, value.day)
    text = "0" if value == "birth" else str(value).strip()
    usage = f"{option}= (--{option}) is an age up to {limits.AGE} or a full date such as 2022-10-31, not {value!r}."
    if re.fullmatch(r"\d+\.?\d*", text) and float(text) <= limits.AGE:
        return "age", float(text)
    try:
        first, second = readings(text)
    except ValueError:
        raise DxtopicsError(usage) from None
    if len(text) < 8 or (abs(first - second) > 0 and day_first is None):
        raise DxtopicsError(usage)
    return "date", second if np.isnan(first) or (day_first is False and not np.isnan(second)) else first


def follow_up(people: pd.DataFrame, options: Options, own_table: Table | None = None) -> FollowUp:
    """Work out everyone's follow-up: the part of the table's own span that lies inside the user's window.

    A contradiction in the user's `own_table` is an error, since they can mend it. In an export, the person is dropped.
    """
    roster = _Roster(people, options, own_table)
    _require_both_ends(roster)
    _refuse_open_ends(roster)
    stated = _stated_ages(roster)
    _reject_contradictions(roster, stated)
    entry, exit_age = _span(roster, stated)
    final = _final_table(roster, stated, entry, exit_age)
    keep = roster.keep
    return FollowUp(
        people=final[keep].reset_index(drop=True),
        birth=None if roster.birth is None else roster.birth[keep],
        entry_before_run_in=entry[keep],
        ids=person_ids(people),
        row_of_id=np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32),
    )


class _Roster:
    """Everyone who was read, their moments as ages, and who of them is still kept."""

    def __init__(self, people: pd.DataFrame, options: Options, own_table: Table | None) -> None:
        self.people, self.options, self.own_table = people, options, own_table
        self.keep = np.ones(len(people), dtype=bool)
        self.birth: Floats | None = people["birth_date"].to_numpy() if "birth_date" in people else None

    def has(self, *names: str) -> bool:
        return any(f"{name}_{unit}" in self.people for name in names for unit in ("age", "date"))

    def ages(self, name: str, narrower: np.ufunc = np.fmin) -> Floats:
        """The age at a moment such as "exit", from its age column, its date column, or the narrower of the two."""
        people = self.people
        ages = people[f"{name}_age"].to_numpy() if f"{name}_age" in people else np.full(len(people), np.nan)
        if f"{name}_date" in people:
            ages = narrower(ages, self._age_on(people[f"{name}_date"].to_numpy(), f"{name}_date"))
        return ages

    def ages_at_option(self, value: object, option: str) -> Floats:
        unit, number = ("age", np.nan) if value is None else moment(value, option, self.options.day_first)
        return np.full(len(self.people), number) if unit == "age" else self._age_on(number, f"{option}= (--{option})")

    def drop(self, bad: Flags, reason: str) -> None:
        self.options.ledger.add("people", "dropped", reason, bad & self.keep)
        self.keep[bad] = False

    def reject(self, bad: Flags, reason: str, advice: str) -> None:
        if self.own_table is not None and (bad := bad & self.keep).any():
            where = self.own_table.locate(self.people.index[bad.argmax()])
            raise DxtopicsError(f"{where}: {reason} ({np.count_nonzero(bad):,} of {len(bad):,} people). {advice}.")
        self.drop(bad, reason)

    def note(self, outcome: Outcome, reason: str, applies: Flags) -> None:
        self.options.ledger.add("people", outcome, reason, applies & self.keep)

    def _age_on(self, days: Floats | float, what: str) -> Floats:
        if self.birth is None:
            raise DxtopicsError(f"{what} is a date, so the people table needs a birth_date or birth_year column.")
        return np.asarray((days - self.birth) / DAYS_PER_YEAR)


class _Ages(NamedTuple):
    """Each person's age at every moment that the table or the user's window states, and otherwise NaN."""

    entry: Floats
    exit: Floats
    recruitment: Floats
    death: Floats
    censor: Floats
    lost: Floats
    window_start: Floats
    window_end: Floats

    @property
    def start(self) -> Floats:
        return np.fmax(self.entry, self.window_start)

    @property
    def planned_end(self) -> Floats:
        return np.fmin(np.fmin(self.exit, self.censor), self.window_end)


def _require_both_ends(roster: _Roster) -> None:
    if not roster.has("entry", "recruitment") and roster.options.entry is None:
        raise DxtopicsError(
            "Nothing says when follow-up starts. Give the people an entry_age or entry_date column, or state an age "
            "or date for everyone with entry= (--entry); 'birth' suits records that are complete from birth."
        )
    if not roster.has("exit", "censor") and roster.options.end is None:
        raise DxtopicsError(
            "Nothing says when follow-up ends, and it is never guessed from the last diagnosis. Give the people an "
            "exit_age or exit_date column, or state the age or date at which the records end with end= (--end)."
        )


def _refuse_open_ends(roster: _Roster) -> None:
    """Follow-up that is still going on is often given an end such as 2099-12-31, which nobody was followed to."""
    people = roster.people
    if "exit_date" not in people or roster.options.end is not None or roster.has("censor"):
        return
    start = people.get("entry_date", people.get("birth_date", people["exit_date"])).to_numpy()
    still_open = is_open_end(start, people["exit_date"].to_numpy()) & np.isnan(roster.ages("death"))
    if "died" in people:
        still_open &= people["died"].to_numpy() != 1
    if still_open.any():
        raise DxtopicsError(
            f"Follow-up has no real end for {np.count_nonzero(still_open):,} of {len(people):,} people: it is left "
            "open, or ends on a date such as 2099-12-31. State the date on which the records end with end= (--end)."
        )


def _stated_ages(roster: _Roster) -> _Ages:
    people, options = roster.people, roster.options
    if roster.birth is not None and not ("entry_age" in people and "exit_age" in people):
        roster.reject(np.isnan(roster.birth), "no date of birth", "Fill it in, or remove the row")
    recruitment, death, censor, own_exit, lost = map(roster.ages, ("recruitment", "death", "censor", "exit", "lost"))
    own_entry = roster.ages("entry", np.fmax) if roster.has("entry") or options.entry is not None else recruitment
    if "died" in people:
        died = people["died"].to_numpy() == 1
        roster.reject(~died & (death <= own_exit), "a date of death, but marked as alive", "Correct one of the two")
        death = np.where(died & np.isnan(death), own_exit, death)
        roster.reject(died & np.isnan(death), "marked as dead, with no exit or death to date it", "Fill it in")
    window = roster.ages_at_option(options.entry, "entry"), roster.ages_at_option(options.end, "end")
    return _Ages(own_entry, own_exit, recruitment, death, censor, lost, *window)


def _reject_contradictions(roster: _Roster, ages: _Ages) -> None:
    end, left = np.fmin(ages.planned_end, ages.death), np.fmin(ages.exit, ages.death)
    joined = np.fmax(ages.entry, ages.recruitment)
    for bad, reason, advice in (
        (np.isnan(ages.start), "no start of follow-up", "Fill it in, remove the row, or state entry= (--entry)"),
        (np.isnan(end), "no end of follow-up", "Fill it in, remove the row, or state end= (--end)"),
        (ages.exit < ages.entry, "exit is before entry", "Correct the ages or dates, or remove the row"),
        (ages.censor < left, "censor_age is before exit", "It is when follow-up would have ended"),
        (ages.death < joined, "death is before entry or recruitment", "Correct or remove the row"),
        (
            np.fmin(end, ages.lost) > limits.AGE,
            f"exit is past age {limits.AGE}",
            "Correct it, or close open dates with end= (--end)",
        ),
        (left < 0, "exit is before birth", "Correct the dates, or remove the row"),
    ):
        roster.reject(bad, reason, advice)


def _span(roster: _Roster, ages: _Ages) -> tuple[Floats, Floats]:
    """Return entry, before any run-in, and exit. People with no time between them are dropped."""
    entry, exit_age = np.maximum(ages.start, 0), np.fmin(np.fmin(ages.planned_end, ages.lost), ages.death)
    roster.drop(exit_age < entry, "no time inside the window from entry to end")
    roster.drop(exit_age < entry + roster.options.run_in, "follow-up ends during the run-in")
    if not roster.keep.any():
        dropped = [line for line in roster.options.ledger if line[:2] == ("people", "dropped") and line.number]
        reasons = "; ".join(f"{line.number:,}: {line.reason}" for line in dropped)
        raise DxtopicsError(f"The cohort is empty: every person was dropped ({reasons}).")
    roster.note("kept", "", roster.keep)
    roster.note("moved", "entry is before birth, so it is at birth", ages.start < 0)
    roster.note("note", "died after follow-up ended, so alive at exit", ages.death > exit_age)
    roster.note("note", "no time at risk", exit_age == entry + roster.options.run_in)
    return entry, exit_age


def _final_table(roster: _Roster, ages: _Ages, entry: Floats, exit_age: Floats) -> pd.DataFrame:
    people, died = roster.people, ages.death == exit_age
    final = {"person": people["person"].array, "entry_age": entry + roster.options.run_in, "exit_age": exit_age}
    if roster.has("death") or "died" in people:
        final["died"] = died
    # When follow-up would have ended without the death: known only if some end other than the death was given.
    stated_end = np.fmin(ages.censor, ages.window_end)
    beyond = np.fmin(np.where(ages.exit > exit_age, ages.exit, np.nan), np.fmin(stated_end, ages.lost))
    censor_age = np.where(died, beyond, stated_end if roster.has("censor") else exit_age)
    if roster.has("censor") or not np.isnan(censor_age[died & roster.keep]).all():
        final["censor_age"] = np.minimum(censor_age, limits.AGE)
    if roster.has("recruitment"):
        final["recruitment_age"] = np.where(np.isnan(ages.recruitment), entry, ages.recruitment)
    if "sex" in people:
        final["sex"] = pd.Categorical.from_codes(people["sex"].fillna(-1).astype(int), SEXES)
        roster.note("note", "sex unknown", people["sex"].isna().to_numpy())
    final |= {name: people[name].array for name in people if name == "weight" or name not in WORKING_COLUMNS}
    return pd.DataFrame(final)
