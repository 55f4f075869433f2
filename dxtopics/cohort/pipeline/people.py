"""Read tables with one row a person into typed columns named by their roles."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.options import ROLES, Options, SexCodes, header_key, warn
from dxtopics.cohort.pipeline.covariates import covariate
from dxtopics.cohort.tables.arrow import as_mask
from dxtopics.cohort.tables.cells import RESPELLED, YES_NO, Rows, keyword, respells
from dxtopics.cohort.tables.dates import MONTHS, from_parts
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

# Sex is parsed to its position in SEXES.
SEX_WORDS = {
    **dict.fromkeys(["f", "female", "woman", "women", "w", "fem", "girl", "weiblich", "femme"], 0.0),
    **dict.fromkeys(["m", "male", "man", "men", "masc", "boy", "männlich", "homme"], 1.0),
    # OMOP's standard concepts, and the answers that All of Us keeps in their place.
    **dict.fromkeys(["8532", "45878463"], 0.0),
    **dict.fromkeys(["8507", "45880669"], 1.0),
}
_SEX_UNKNOWN = ["u", "unk", "unknown", "not known", "o", "other", "x", "i", "intersex", "indeterminate", "?", "none"]
_SEX_UNKNOWN += [
    "missing",
    "non-binary",
    "nonbinary",
    "not specified",
    "not stated",
    "prefer not to say",
    "8551",
    "8521",
    "8570",
]
_DIED = YES_NO | {"dead": 1.0, "died": 1.0, "deceased": 1.0, "x": 1.0, "alive": 0.0, "living": 0.0, "censored": 0.0}
_MONTH = {name: float(n) for name, n in MONTHS.items()} | {f"{n:0{w}}": float(n) for n in range(1, 13) for w in (1, 2)}

# Loss to follow-up only shortens a follow-up that is known from elsewhere, so it is no role for users' own tables.
WORKING_COLUMNS = (*ROLES["people"], "lost_date")


def read_people(
    table: Table,
    roles: Mapping[str, int],
    skip: Collection[int] = (),
    sex_codes: SexCodes | None = None,
    no_answer: Collection[str] = (),
) -> pd.DataFrame:
    """Read the roles' columns, and as covariates all others but those in `skip`.

    In a column of numbers, the words of `no_answer` are missing values.
    """
    if "weight" in roles and "weight" not in table.options.named("people") and table.keys[roles["weight"]] == "weight":
        raise DxtopicsError(
            f"The column 'weight' of {table.name} could be body weight or a sampling weight. If it is body weight, "
            "rename it or pass columns={'weight': None} (--column weight=). If it is a sampling weight, rename it "
            "sampling_weight or pass columns={'weight': 'weight'} (--column weight=weight)."
        )
    others = other_columns(table, {*roles.values(), *skip})
    rows = table.read({**roles, **{f" {n}": n for n in others}}, limits.PEOPLE)
    people = parse_people(rows, sex_codes)
    rows = rows.filter(np.isin(rows.lines, people.index))
    declared = {header_key(name): levels for name, levels in table.options.categorical.items()}
    covariates = {
        name: covariate(rows, f" {n}", name, declared.get(header_key(name), declared.get(table.keys[n])), no_answer)
        for n, name in others.items()
    }
    if "centre" in roles:
        covariates["centre"] = covariate(rows, "centre", "centre", declared.get("centre", ()))
    return pd.concat([people, pd.DataFrame(covariates, index=people.index)], axis=1)


def parse_people(rows: Rows, sex_codes: SexCodes | None = None) -> pd.DataFrame:
    """Parse the role columns. Dates become days since 1970, and the index holds each person's line in the source."""
    ids = rows.identifiers("person")
    if len(rows) and keyword(ids[-1]).rstrip(":") in ("total", "totals", "grand total", "sum"):
        rows.table.options.ledger.add("people", "note", "row of totals below the table, skipped", 1)
        rows, ids = rows.filter(rows.lines < rows.lines[-1]), ids[:-1]
    rows.refuse("person", as_mask(ids.is_null()), "is not an id. Give the person one, or remove the row")
    people = pd.DataFrame({"person": ids.to_pandas()}).set_axis(rows.lines)
    if (repeated := people["person"].duplicated().to_numpy()).any():
        lines = people.index[people["person"] == people["person"].iloc[repeated.argmax()]]
        raise DxtopicsError(
            f"{rows.table.locate(lines[1])} is a duplicate of the person at {lines[0]:,} ({repeated.sum():,} "
            "duplicates in all). The people table needs exactly one row a person: merge or remove the others."
        )
    for role in WORKING_COLUMNS:
        if role in rows and role.endswith("_date"):
            people[role] = rows.dates(role)
        elif role in rows and role.endswith("_age"):
            people[role] = ages = rows.ages(role)
            rows.refuse(role, ages < 0, "is a negative age")
    if "birth_year" in rows:
        people["birth_date"] = _birth(rows, people)
    if "died" in rows:
        people["died"] = died = rows.choices("died", _DIED, "is neither yes nor no. Write 1 for died and 0 for alive")
        if (died == 0).any():  # otherwise only the deaths were marked
            rows.refuse("died", np.isnan(died), "does not say whether the person died. Write 1 or 0")
    if "sex" in rows:
        people["sex"] = _sex(rows, rows.table.options.sex_codes or sex_codes or {})
    if "weight" in rows:
        people["weight"] = weight = rows.numbers("weight")
        advice = "If this column is not a sampling weight, pass columns={'weight': None} (--column weight=)"
        rows.refuse("weight", ~(weight > 0), f"is not a sampling weight above 0. {advice}")
    return people


def join_people(people: pd.DataFrame, extra: pd.DataFrame, name: str, options: Options) -> pd.DataFrame:
    """Keep the people who are in both tables. The second may narrow follow-up, and adds or replaces other columns."""
    row = pd.Index(extra["person"]).get_indexer(people["person"])
    if respells(person_ids(people[row < 0]), person_ids(extra)).any():
        raise DxtopicsError(f"In {name}, {RESPELLED}")
    if not (row >= 0).any():
        raise DxtopicsError(f"No id in {name} is in the rest of the data. Check that both write their ids alike.")
    options.ledger.add("people", "dropped", f"not in {Path(name).name}", row < 0)
    options.ledger.add(
        "people", "note", f"only in {Path(name).name}, and ignored", len(extra) - np.count_nonzero(row >= 0)
    )
    people, extra = people[row >= 0], extra.iloc[row[row >= 0]].set_axis(people.index[row >= 0])
    for role, narrower in (("entry_date", np.fmax), ("exit_date", np.fmin), ("death_date", np.fmin)):
        if role in people and role in extra:
            extra = extra.assign(**{role: narrower(people[role], extra[role])})
    return pd.concat([people.drop(columns=extra.columns, errors="ignore"), extra], axis=1)


def add_deaths(people: pd.DataFrame, rows: Rows, options: Options) -> pd.DataFrame:
    """Give each person the earliest death in a table that may have several rows for them."""
    role = "death_date" if "death_date" in rows else "death_age"
    when = rows.dates(role) if role == "death_date" else rows.ages(role)
    person = rows.find("person", person_ids(people))
    if len(rows) and (person < 0).all():
        warn(f"No id in {rows.table.name} is in the people table, so it adds no deaths. Check how ids are written.")
    usable = (person >= 0) & ~np.isnan(when)
    first, last = np.full((2, len(people)), np.nan)
    np.fmin.at(first, person[usable], when[usable])
    np.fmax.at(last, person[usable], when[usable])
    deaths = np.count_nonzero(~np.isnan(first))
    ledger = options.ledger
    ledger.add("deaths", "read", "", len(rows))
    ledger.add("deaths", "dropped", "person is not in the people table", person < 0)
    ledger.add("deaths", "dropped", "no date", (person >= 0) & ~usable)
    ledger.add("deaths", "dropped", "repeats a person's death", np.count_nonzero(usable) - deaths)
    ledger.add("deaths", "kept", "", deaths)
    ledger.add("people", "note", "conflict: several dates of death, of which the earliest is used", last > first)
    return people.assign(**{role: np.fmin(people[role], first) if role in people else first})


def person_ids(people: pd.DataFrame) -> pa.Array:
    """Return the ids in the form that `Rows.find` takes."""
    return pa.table(people[["person"]])["person"].cast(pa.large_string()).combine_chunks()


def _birth(rows: Rows, people: pd.DataFrame) -> Floats:
    missing = np.full(len(rows), np.nan)
    year = rows.numbers("birth_year")
    month = rows.choices("birth_month", _MONTH | {"0": np.nan}, "is not a month") if "birth_month" in rows else missing
    birth = from_parts(year, month, rows.numbers("birth_day") if "birth_day" in rows else missing)
    rows.refuse("birth_year", (year < 1000) | (np.isnan(birth) & ~np.isnan(year)), "does not give a date of birth")
    if "birth_date" not in people:
        return birth
    whole = people["birth_date"].to_numpy()
    return np.where(np.isnan(whole), birth, whole)


def sex_meanings(codes: SexCodes) -> dict[str, float]:
    """Return the sex that each word or code stands for, by its `keyword`. An unknown sex is NaN."""
    meanings = SEX_WORDS | dict.fromkeys(_SEX_UNKNOWN, np.nan)
    if wrong := [sex for sex in codes.values() if keyword(sex) not in meanings]:
        raise DxtopicsError(f"sex_codes (--sex-code) maps your values to female, male or unknown, not to {wrong[0]!r}.")
    return meanings | {keyword(code): meanings[keyword(sex)] for code, sex in codes.items()}


def _sex(rows: Rows, codes: SexCodes) -> Floats:
    meanings = sex_meanings(codes)
    advice = (
        "say what each value means, as in sex_codes={0: 'female', 1: 'male'} (--sex-code 0=female --sex-code 1=male)"
    )
    return rows.choices("sex", meanings, f"does not name a sex, and sources number the sexes differently: {advice}")


def other_columns(table: Table, used: Collection[int]) -> dict[int, str]:
    """Choose the possible covariates, and give each a name that no role and no other covariate has."""
    positions = [n for n, name in enumerate(table.header) if name and n not in used]
    if table.options.keep is not None:
        wanted = {header_key(name) for name in (*table.options.keep, *table.options.categorical)}
        positions = [n for n in positions if table.keys[n] in wanted]
    elif len(positions) > limits.OTHER_COLUMNS:
        warn(
            f"{table.name} has {len(positions):,} other columns, past the limit of {limits.OTHER_COLUMNS}, so none "
            "was read. Name those that you need as covariates with keep= (--keep)."
        )
        return {}
    taken = set(WORKING_COLUMNS)
    names = {}
    for n in positions:
        name = table.header[n]
        while name in taken:
            name += "_other"
        taken.add(name)
        names[n] = name
    return names
