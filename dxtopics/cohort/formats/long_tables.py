"""The plain format: a table of diagnoses, and a table of people."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from dxtopics.cohort import limits
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.formats.diagnosis_columns import diagnosis_roles, diagnosis_rows
from dxtopics.cohort.options import warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import follow_up
from dxtopics.cohort.pipeline.people import add_deaths, parse_people, read_people
from dxtopics.cohort.tables.arrow import as_mask
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError


def read_long_tables(
    diagnoses: Sequence[Table], people: Table | None, deaths: Rows | None, coder: Coder, all_codes: bool = False
) -> Cohort:
    """Read a cohort from the user's own tables."""
    options = coder.options
    columns = [diagnosis_roles(table) for table in diagnoses]
    home = people or diagnoses[0]
    roles = home.roles("people", "person")
    # Where both an age and a date are given, the age is usually the rounded one. Use one kind throughout.
    named = {*options.named("diagnoses"), *options.named("people")}
    has_birth = bool(roles.keys() & {"birth_date", "birth_year"})
    for found in columns:
        _choose(found, "date", "age", named, dated=has_birth)
    for moment in ("entry", "exit", "censor", "recruitment", "death"):
        _choose(roles, f"{moment}_date", f"{moment}_age", named, dated=has_birth and "date" in columns[0])

    if people is None and len(diagnoses) > 1:
        raise DxtopicsError("Several tables of diagnoses need one table of people: give people= (--people).")
    frame = _people_in_diagnoses(home, roles) if people is None else read_people(people, roles)
    if frame.empty:
        raise DxtopicsError(f"The cohort is empty: {home.name} has no people.")
    options.ledger.add("people", "read", "", len(frame))
    followed = follow_up(frame if deaths is None else add_deaths(frame, deaths, options), options, home)
    if people is None:
        warn(
            "With no people table, the cohort is only those who appear among the diagnoses. If people without any "
            "diagnosis are missing from it, every rate will be too high: give people= (--people)."
        )
    batches = (
        diagnosis_rows(table, found, batch_size(followed)) for table, found in zip(diagnoses, columns, strict=True)
    )
    return build_cohort(followed, chain.from_iterable(batches), coder, all_codes)


def _choose(roles: dict[str, int], date: str, age: str, named: set[str], dated: bool) -> None:
    """Of a date and an age for the same moment, keep the one that the user named, or else the date if `dated`."""
    if date in roles and age in roles:
        prefer_date = date in named if (date in named) != (age in named) else dated
        roles[f"unused {age}"] = roles.pop(age if prefer_date else date)


def _people_in_diagnoses(table: Table, roles: dict[str, int]) -> pd.DataFrame:
    """Take the people from a table that repeats their columns on each diagnosis row."""
    seen: Rows | None = None
    for rows in table.batches(roles):
        text = {role: rows.identifiers(role) if role == "person" else rows.text(role) for role in roles}
        rows = rows.assign(**text).filter(as_mask(text["person"].is_valid()))
        if seen is not None:
            rows = replace(rows, data=pa.concat_tables([seen.data, rows.data]), lines=np.r_[seen.lines, rows.lines])
        seen = rows.filter(~rows.data.to_pandas().duplicated().to_numpy())
        limits.enforce(len(seen), limits.PEOPLE, "people", "Check that the person column holds people's ids.")
    return pd.DataFrame() if seen is None else parse_people(seen)
