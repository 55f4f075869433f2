"""Turn each person's dates, ages and the user's window into the ages at which follow-up starts and ends."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from dxtopics.cohort import limits
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options
from dxtopics.cohort.pipeline.people import WORKING_COLUMNS, person_ids
from dxtopics.cohort.tables.cells import Indices, Mask
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR, Floats, day_number, readings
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
    ledger = options.ledger
    keep = np.ones(len(people), dtype=bool)
    birth: Floats | None = people["birth_date"].to_numpy() if "birth_date" in people else None

    def drop(bad: Mask, reason: str) -> None:
        ledger.add("people", "dropped", reason, bad & keep)
        keep[bad] = False

    def reject(bad: Mask, reason: str, advice: str) -> None:
        if own_table is not None and (bad := bad & keep).any():
            where = own_table.locate(people.index[bad.argmax()])
            raise DxtopicsError(f"{where}: {reason} ({np.count_nonzero(bad):,} of {len(people):,} people). {advice}.")
        drop(bad, reason)

    def age_on(days: Floats | float, what: str) -> Floats:
        if birth is None:
            raise DxtopicsError(f"{what} is a date, so the people table needs a birth_date or birth_year column.")
        return np.asarray((days - birth) / DAYS_PER_YEAR)

    def column(name: str, narrower: np.ufunc = np.fmin) -> Floats:
        ages = people[f"{name}_age"].to_numpy() if f"{name}_age" in people else np.full(len(people), np.nan)
        if f"{name}_date" in people:
            ages = narrower(ages, age_on(people[f"{name}_date"].to_numpy(), f"{name}_date"))
        return ages

    def stated(value: object, option: str) -> Floats:
        unit, number = ("age", np.nan) if value is None else moment(value, option, options.day_first)
        return np.full(len(people), number) if unit == "age" else age_on(number, f"{option}= (--{option})")

    def has(*names: str) -> bool:
        return any(f"{name}_{unit}" in people for name in names for unit in ("age", "date"))

    if not has("entry", "recruitment") and options.entry is None:
        raise DxtopicsError(
            "Nothing says when follow-up starts. Give the people an entry_age or entry_date column, or state an age "
            "or date for everyone with entry= (--entry); 'birth' suits records that are complete from birth."
        )
    if not has("exit", "censor") and options.end is None:
        raise DxtopicsError(
            "Nothing says when follow-up ends, and it is never guessed from the last diagnosis. Give the people an "
            "exit_age or exit_date column, or state the age or date at which the records end with end= (--end)."
        )
    if birth is not None and not ("entry_age" in people and "exit_age" in people):
        reject(np.isnan(birth), "no date of birth", "Fill it in, or remove the row")

    recruitment, death, censor, own_exit = column("recruitment"), column("death"), column("censor"), column("exit")
    own_entry = column("entry", np.fmax) if has("entry") or options.entry is not None else recruitment
    if "died" in people:
        died = people["died"].to_numpy() == 1
        reject(~died & (death <= own_exit), "a date of death, but marked as alive", "Correct one of the two")
        death = np.where(died & np.isnan(death), own_exit, death)
        reject(died & np.isnan(death), "marked as dead, with no exit or death to date it", "Fill it in")
    start, stop = stated(options.entry, "entry"), stated(options.end, "end")
    entry = np.fmax(own_entry, start)
    planned = np.fmin(np.fmin(own_exit, censor), stop)
    reject(np.isnan(entry), "no start of follow-up", "Fill it in, remove the row, or state entry= (--entry)")
    reject(
        np.isnan(np.fmin(planned, death)), "no end of follow-up", "Fill it in, remove the row, or state end= (--end)"
    )
    reject(own_exit < own_entry, "exit is before entry", "Correct the ages or dates, or remove the row")
    reject(censor < np.fmin(own_exit, death), "censor_age is before exit", "It is when follow-up would have ended")
    reject(death < np.fmax(own_entry, recruitment), "death is before entry or recruitment", "Correct or remove the row")

    planned = np.fmin(planned, column("lost"))
    exit_age = np.fmin(planned, death)
    died = death == exit_age
    reject(exit_age > limits.AGE, f"exit is past age {limits.AGE}", "Correct it, or close open dates with end= (--end)")
    reject(np.fmin(own_exit, death) < 0, "exit is before birth", "Correct the dates, or remove the row")
    unborn, entry = entry < 0, np.maximum(entry, 0)
    drop(exit_age < entry, "no time inside the window from entry to end")
    drop(exit_age < entry + options.run_in, "follow-up ends during the run-in")
    if not keep.any():
        reasons = "; ".join(
            f"{line.number:,}: {line.reason}" for line in ledger if line[:2] == ("people", "dropped") and line.number
        )
        raise DxtopicsError(f"The cohort is empty: every person was dropped ({reasons}).")

    final = {"person": people["person"].array, "entry_age": entry + options.run_in, "exit_age": exit_age}
    if has("death") or "died" in people:
        final["died"] = died
    # When follow-up would have ended without the death: known only if some end other than the death was given.
    beyond = np.fmin(np.fmin(np.where(own_exit > exit_age, own_exit, np.nan), censor), np.fmin(stop, column("lost")))
    censor_age = np.where(died, beyond, np.fmin(censor, stop) if has("censor") else exit_age)
    if has("censor") or not np.isnan(censor_age[died & keep]).all():
        final["censor_age"] = np.minimum(censor_age, limits.AGE)
    if has("recruitment"):
        final["recruitment_age"] = np.where(np.isnan(recruitment), entry, recruitment)
    if "sex" in people:
        final["sex"] = pd.Categorical.from_codes(people["sex"].fillna(-1).astype(int), SEXES)
        ledger.add("people", "note", "sex unknown", people["sex"].isna().to_numpy() & keep)
    final |= {name: people[name].array for name in people if name == "weight" or name not in WORKING_COLUMNS}

    ledger.add("people", "kept", "", keep)
    ledger.add("people", "moved", "entry is before birth, so it is at birth", unborn & keep)
    ledger.add("people", "note", "died after follow-up ended, so alive at exit", (death > exit_age) & keep)
    ledger.add("people", "note", "no time at risk", (exit_age == entry + options.run_in) & keep)
    return FollowUp(
        people=pd.DataFrame(final)[keep].reset_index(drop=True),
        birth=None if birth is None else birth[keep],
        entry_before_run_in=entry[keep],
        ids=person_ids(people),
        row_of_id=np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32),
    )
