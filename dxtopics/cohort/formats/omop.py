"""The OMOP Common Data Model, versions 5.3 to 6, from a folder or a DuckDB database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, READ, vocabulary_named
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import DEATH_ALLOWANCE, follow_up, moment
from dxtopics.cohort.pipeline.people import add_deaths, join_people, parse_people, person_ids, read_people, sex_meanings
from dxtopics.cohort.tables.arrow import TEXT, as_dates, as_mask
from dxtopics.cohort.tables.cells import Rows, keyword
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR, NO_END, is_open_end
from dxtopics.cohort.tables.sources import DatabaseTable, find_table, open_table
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input

_HEADERS = {"personid", "conceptid", "conceptname", "yearofbirth", "deathdate", "conditionstartdate"}
_HEADERS |= {"observationperiodstartdate"}
# In order of preference. Where both are given, gender is how people describe themselves.
_SEX_CONCEPTS = ("sex_at_birth_concept_id", "gender_concept_id")
_SEX_VALUES = ("sex_at_birth_source_value", "gender_source_value")
_UNREAD_SEX_SHARE = 0.2
_DEATH_TABLES = ("death", "aou_death")
_DATES = ("date", "datetime")
_CAUSES = ("cause_concept_id", "cause_source_value")
_SOURCE_VOCABULARIES = (ICD9, ICD10, READ)
_CATEGORIES = ("race_concept_id", "ethnicity_concept_id", "care_site_id")


def is_omop(path: Path) -> bool:
    """Tell whether this is a DuckDB database, or a folder with any of OMOP's own tables."""
    if path.is_dir():
        return any(find_table(path, name) for name in ("condition_occurrence", "observation_period"))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"


def read_omop(path: Path, extra: Table | None, deaths: Rows | None, coder: Coder) -> Cohort:
    """Read conditions, with follow-up over each person's longest observation period."""
    options = replace(coder.options, source_codes=coder.coding.source_codes)
    with _tables(path, options) as find:

        def require(name: str) -> Table:
            if (table := find(name)) is None:
                raise DxtopicsError(f"{path} has no {name} table, which an OMOP cohort needs.")
            return table

        people = _people(require("person"), options)
        # All of Us keeps its fuller record of deaths in a table of its own.
        registers = [deaths] if deaths is not None else [_deaths(table) for table in map(find, _DEATH_TABLES) if table]
        for register in filter(len, registers):
            people = add_deaths(people, register, options)
        people = _with_longest_period(people, require("observation_period"), options)
        if extra is not None:
            people = join_people(
                people, read_people(extra, extra.roles("people", "person")), "the people table", options
            )
        followed = follow_up(people, options)
        rows = _conditions(require("condition_occurrence"), find("concept"), batch_size(followed), options)
        return build_cohort(followed, rows, coder)


@contextmanager
def _tables(path: Path, options: Options) -> Iterator[Callable[[str], Table | None]]:
    """Provide a function that opens a table by name, if it exists."""
    if path.is_dir():
        if options.schema:
            raise DxtopicsError(f"schema= (--schema) applies only to a DuckDB database, but {path} is a folder.")
        yield lambda name: open_table(file, name, _HEADERS, options) if (file := find_table(path, name)) else None
        return
    import duckdb

    try:
        # Rows are only streamed, so nothing needs to spill to disk or come from the network.
        settings = {"temp_directory": "", "autoinstall_known_extensions": "false"}
        with duckdb.connect(note_input(path), read_only=True, config=dict(settings)) as connection:
            listed = connection.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
            schemas = sorted(schema for schema, name in listed if name.lower() == "person")
            chosen = [schema for schema in schemas if (options.schema or schema).lower() == schema.lower()]
            if len(chosen) != 1:
                raise DxtopicsError(
                    f"{path} must have an OMOP person table in one schema, or in the one chosen with schema= "
                    f"(--schema). The schemas that have one: {', '.join(schemas) or 'none'}."
                )
            # The vocabulary often has a schema of its own.
            names = {name.lower(): (schema, name) for schema, name in listed if name.lower() == "concept"}
            names |= {name.lower(): (schema, name) for schema, name in listed if schema == chosen[0]}
            yield lambda name: DatabaseTable(connection, *names[name], options) if name in names else None
    except duckdb.Error as error:
        raise DxtopicsError(f"Cannot read the database {path}: {error}") from None


def _people(table: Table, options: Options) -> pd.DataFrame:
    optional = {"birth_month": "month_of_birth", "birth_day": "day_of_birth", "birth_date": "birth_datetime"}
    optional |= {"death_date": "death_datetime"}  # where version 6 keeps it
    optional |= {name: name for name in (*_CATEGORIES, *_SEX_CONCEPTS, *_SEX_VALUES)}
    columns = {"person": table.require("person_id"), "birth_year": table.require("year_of_birth")}
    columns |= {role: n for role, name in optional.items() if (n := table.position(name)) is not None}
    if "death_date" not in columns and (death := table.position("death_date")) is not None:
        columns["death_date"] = death
    rows = table.read(columns, limits.PEOPLE)
    if not len(rows):
        raise DxtopicsError(f"The cohort is empty: {table.name} has no people.")
    no_month = as_mask(rows.text("birth_month").is_null()) if "birth_month" in rows else np.ones(len(rows), bool)
    if "birth_date" in rows:
        # The year, month and day are the standard's own fields. The timestamp only fills in for them.
        rows = rows.assign(birth_date=pc.if_else(no_month, rows.text("birth_date"), None))
        no_month = no_month & as_mask(rows.data["birth_date"].is_null())
    people = parse_people(rows)
    options.ledger.add("people", "read", "", len(people))
    options.ledger.add("people", "note", "no month of birth, so born on 1 July", no_month)
    if sex_roles := [name for name in (*_SEX_CONCEPTS, *_SEX_VALUES) if name in rows]:
        people["sex"] = _sex(rows, sex_roles, options)
    if "death_date" in people and people["death_date"].isna().all():
        del people["death_date"]
    for name in _CATEGORIES:
        if name in rows and (ids := _concept_ids(rows, name)).null_count < len(rows):
            people[name] = ids.to_pandas().set_axis(rows.lines).astype("category")
    return people


def _sex(rows: Rows, roles: list[str], options: Options) -> Floats:
    """Take each person's sex from the first column that says anything. The user's own `sex_codes` come before all."""
    meanings, own = sex_meanings(options.sex_codes), set(map(keyword, options.sex_codes))
    sex, settled, unread = np.full(len(rows), np.nan), np.zeros(len(rows), bool), {}
    # Concept 0 is no concept, so the user's code 0 is looked for in the source values first.
    passes = [(role, True) for role in sorted(roles, key=_SEX_CONCEPTS.__contains__) if own]
    for role, only_own in [*passes, *((role, False) for role in roles)]:
        index, values = rows.distinct(role, strict=False)
        words = [keyword(value or "") for value in values]
        known = np.array([word in (own if only_own else meanings) for word in words])[index] & ~settled
        sex[known] = np.array([meanings.get(word, np.nan) for word in words])[index[known]]
        settled |= known
        if not only_own:
            unread[role] = np.array([word not in ("", "0") for word in words])[index] & ~settled
            # Someone who gave another answer about their sex at birth is not given the sex of their gender.
            settled |= unread[role] & (role == _SEX_CONCEPTS[0])
    for role, other in unread.items():
        if (lost := np.count_nonzero(other & np.isnan(sex))) > _UNREAD_SEX_SHARE * len(rows):
            warn(
                f"The sex of {lost:,} of {len(rows):,} people is unknown, because {role} holds values that name no "
                "sex. Say what they mean with sex_codes= (--sex-code)."
            )
            break
    return sex


def _deaths(table: Table) -> Rows:
    columns = {"person": table.require("person_id"), **_date_columns(table, "death")}
    causes = {name: n for name in _CAUSES if (n := table.position(name)) is not None}
    rows = table.read(columns | causes, limits.EPISODES)
    for name in causes:
        stated = as_mask(pc.not_equal(rows.text(name, strict=False), "0"))
        table.options.ledger.add("deaths", "note", f"the cause in {name} is not read as a diagnosis", stated)
    return rows.assign(death_date=as_dates(rows.first_date(_DATES)))


def _date_columns(table: Table, event: str) -> dict[str, int]:
    """An event has a date, a timestamp or both, and which of them is required depends on the version."""
    table.require(*(f"{event}_{kind}" for kind in _DATES))
    return {kind: n for kind in _DATES if (n := table.position(f"{event}_{kind}")) is not None}


def _with_longest_period(people: pd.DataFrame, table: Table, options: Options) -> pd.DataFrame:
    columns = {f"{edge}_date": table.require(f"observation_period_{edge}_date") for edge in ("start", "end")}
    rows = table.read({"person": table.require("person_id"), **columns}, limits.EPISODES)
    person, start, end = rows.find("person", person_ids(people)), rows.dates("start_date"), rows.dates("end_date")
    end = np.where(np.isnan(end), NO_END, end)
    if options.end is not None and (stated := moment(options.end, "end", options.day_first))[0] == "date":
        # Otherwise an open period would count as the longest, however late it began.
        end = np.where(is_open_end(start, end), np.maximum(start, stated[1]), end)
    death = people["death_date"].to_numpy() if "death_date" in people else np.full(len(people), np.nan)
    usable = np.ones(len(rows), bool)
    options.ledger.add("observation periods", "read", "", len(rows))
    for reason, bad in (
        ("person is not in the people table", person < 0),
        ("the start is missing, or the end is before it", ~(start <= end)),
        ("starts after death", start > death[person]),
    ):
        options.ledger.add("observation periods", "dropped", reason, bad & usable)
        usable &= ~bad
    periods = pd.DataFrame({"person": person, "start": start, "end": end})[usable].sort_values(["person", "start"])

    # Periods that overlap or touch are one stretch of observation.
    reached = periods.groupby("person")["end"].cummax().groupby(periods["person"]).shift()
    stretch = (~(periods["start"] <= reached + 1)).cumsum()
    stretches = periods.groupby(stretch).agg(
        person=("person", "first"), start=("start", "min"), end=("end", "max"), periods=("end", "size")
    )
    longest = stretches.loc[(stretches["end"] - stretches["start"]).groupby(stretches["person"]).idxmax()]
    options.ledger.add(
        "observation periods", "dropped", "not the person's longest", len(periods) - longest["periods"].sum()
    )
    options.ledger.add("observation periods", "kept", "", longest["periods"].sum())
    spans = longest.set_index("person").reindex(range(len(people)))
    start, end = spans["start"].to_numpy(), spans["end"].to_numpy()

    # A period often ends at the last record, shortly before the death that ended it. Censoring there hides the death.
    closing = (death > end) & (death <= end + DEATH_ALLOWANCE * DAYS_PER_YEAR) & (death <= periods["end"].max())
    options.ledger.add(
        "people", "moved", "died up to 60 days after the observation period, so followed to death", closing
    )
    options.ledger.add("people", "dropped", "no observation period", np.isnan(start))
    return people.assign(entry_date=start, exit_date=np.where(closing, death, end))[~np.isnan(start)]


def _conditions(table: Table, concepts: Table | None, size: int, options: Options) -> Iterator[Rows]:
    columns = {"person": table.require("person_id"), **_date_columns(table, "condition_start")}
    if options.source_codes:
        columns["code"] = table.require("condition_source_value")
        concept = table.position("condition_source_concept_id")
    else:
        concept = columns["code"] = table.require("condition_concept_id")
    known = None if concepts is None or concept is None else _used_concepts(concepts, table, concept)
    for rows in table.batches(columns if concept is None else columns | {"concept": concept}, size):
        if "datetime" in rows:
            rows = rows.assign(date=as_dates(rows.first_date(_DATES)))
        if known is not None:
            at = pc.index_in(_concept_ids(rows, "concept"), known["id"])
            described = ("label", "vocabulary") if options.source_codes else ("label",)
            rows = rows.assign(**{role: known[role].dictionary_encode().take(at) for role in described})
            if options.source_codes and known["code"].null_count < len(known):
                # A source value may be a hospital's own id. Its concept then has the code.
                index, values = rows.codes("code")
                rows = rows.assign(code=pc.coalesce(known["code"].take(at), pa.array(values, TEXT).take(index)))
        if not options.source_codes:
            ids = _concept_ids(rows, "code", keep_zero=True)
            zero = as_mask(pc.equal(ids, "0"))
            options.ledger.add("diagnoses", "read", "", zero)
            options.ledger.add("diagnoses", "dropped", "concept 0: no standard concept (try source codes)", zero)
            rows = replace(rows.assign(code=ids), positions={k: n for k, n in rows.positions.items() if k != "code"})
            rows = rows.filter(~zero)
        yield rows


def _used_concepts(concepts: Table, conditions: Table, position: int) -> pa.Table:
    """Return the id and name of just the concepts in use, of which there are millions in all.

    A concept of ICD or Read also has its vocabulary and its code.
    """
    used = pa.array([], TEXT)
    for rows in conditions.batches({"concept": position}):
        used = pa.concat_arrays([used, _concept_ids(rows, "concept").drop_null().unique()]).unique()
    columns = {"id": concepts.require("concept_id"), "label": concepts.require("concept_name")}
    optional = {"vocabulary": "vocabulary_id", "code": "concept_code"}
    columns |= {role: n for role, name in optional.items() if (n := concepts.position(name)) is not None}
    found = [pa.table(dict.fromkeys(("id", "label", *optional), pa.array([], TEXT)))]
    for rows in concepts.batches(columns):
        rows = rows.filter(as_mask(pc.is_in(_concept_ids(rows, "id"), used)))
        names, codes = (rows.text(role) if role in rows else pa.nulls(len(rows), TEXT) for role in optional)
        is_source = np.array([vocabulary_named(name) in _SOURCE_VOCABULARIES for name in names.to_pylist()], bool)
        described = {"vocabulary": pc.if_else(is_source, names, None), "code": pc.if_else(is_source, codes, None)}
        found.append(pa.table({"id": _concept_ids(rows, "id"), "label": rows.text("label", strict=False), **described}))
    return pa.concat_tables(found).combine_chunks()


def _concept_ids(rows: Rows, role: str, keep_zero: bool = False) -> pa.Array:
    """Concept ids are integers, however they were saved. Concept 0 means that there is none."""
    encoded = rows.identifiers(role).dictionary_encode()
    ids = pc.replace_substring_regex(encoded.dictionary, r"\.0+$|[eE]-[0-9]+$", "")
    return (ids if keep_zero else pc.if_else(pc.equal(ids, "0"), None, ids)).take(encoded.indices)
