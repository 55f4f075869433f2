"""The OMOP Common Data Model, versions 5.3 and 5.4, from a folder or a DuckDB database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import KNOWN, vocabulary_named
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import DEATH_ALLOWANCE, follow_up
from dxtopics.cohort.pipeline.people import add_deaths, join_people, parse_people, person_ids, read_people
from dxtopics.cohort.tables.cells import TEXT, Rows, as_mask
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR
from dxtopics.cohort.tables.sources import DatabaseTable, find_table, open_table
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input

_HEADERS = {"personid", "conceptid", "conceptname", "yearofbirth", "deathdate", "conditionstartdate"}
_HEADERS |= {"observationperiodstartdate"}
_SEX = {"8532": 0.0, "8507": 1.0}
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
        if deaths is None and (table := find("death")) is not None:
            columns = {"person": table.require("person_id"), "death_date": table.require("death_date")}
            deaths = table.read(columns, limits.EPISODES)
        if deaths is not None and len(deaths):
            people = add_deaths(people, deaths, options)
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
    optional |= {"gender": "gender_concept_id", **{name: name for name in _CATEGORIES}}
    columns = {"person": table.require("person_id"), "birth_year": table.require("year_of_birth")}
    columns |= {role: n for role, name in optional.items() if (n := table.position(name)) is not None}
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
    if "gender" in rows:
        people["sex"] = _concept_ids(rows, "gender").to_pandas().set_axis(rows.lines).map(_SEX).astype(float)
    for name in _CATEGORIES:
        if name in rows and (ids := _concept_ids(rows, name)).null_count < len(rows):
            people[name] = ids.to_pandas().set_axis(rows.lines).astype("category")
    return people


def _with_longest_period(people: pd.DataFrame, table: Table, options: Options) -> pd.DataFrame:
    columns = {f"{edge}_date": table.require(f"observation_period_{edge}_date") for edge in ("start", "end")}
    rows = table.read({"person": table.require("person_id"), **columns}, limits.EPISODES)
    person, start, end = rows.find("person", person_ids(people)), rows.dates("start_date"), rows.dates("end_date")
    death = people["death_date"].to_numpy() if "death_date" in people else np.full(len(people), np.nan)
    usable = np.ones(len(rows), bool)
    options.ledger.add("observation periods", "read", "", len(rows))
    for reason, bad in (
        ("person is not in the people table", person < 0),
        ("a date is missing, or the end is before the start", ~(start <= end)),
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
    columns = {"person": table.require("person_id"), "date": table.require("condition_start_date")}
    if options.source_codes:
        columns["code"] = table.require("condition_source_value")
        concept = table.position("condition_source_concept_id")
    else:
        concept = columns["code"] = table.require("condition_concept_id")
    known = None if concepts is None or concept is None else _used_concepts(concepts, table, concept)
    for rows in table.batches(columns if concept is None else columns | {"concept": concept}, size):
        if known is not None:
            at = pc.index_in(_concept_ids(rows, "concept"), known["id"])
            described = ("label", "vocabulary") if options.source_codes else ("label",)
            rows = rows.assign(**{role: known[role].dictionary_encode().take(at) for role in described})
        if not options.source_codes:
            ids = _concept_ids(rows, "code", keep_zero=True)
            zero = as_mask(pc.equal(ids, "0"))
            options.ledger.add("diagnoses", "read", "", zero)
            options.ledger.add("diagnoses", "dropped", "concept 0: no standard concept (try source codes)", zero)
            rows = replace(rows.assign(code=ids), positions={k: n for k, n in rows.positions.items() if k != "code"})
            rows = rows.filter(~zero)
        yield rows


def _used_concepts(concepts: Table, conditions: Table, position: int) -> pa.Table:
    """Return the id, name and ICD family of just the concepts in use: the whole vocabulary has millions."""
    used = pa.array([], TEXT)
    for rows in conditions.batches({"concept": position}):
        used = pa.concat_arrays([used, _concept_ids(rows, "concept").drop_null().unique()]).unique()
    columns = {"id": concepts.require("concept_id"), "label": concepts.require("concept_name")}
    if (vocabulary := concepts.position("vocabulary_id")) is not None:
        columns["vocabulary"] = vocabulary
    found = [pa.table(dict.fromkeys(("id", "label", "vocabulary"), pa.array([], TEXT)))]
    for rows in concepts.batches(columns):
        rows = rows.filter(as_mask(pc.is_in(_concept_ids(rows, "id"), used)))
        names = map(
            vocabulary_named, rows.text("vocabulary").to_pylist() if "vocabulary" in rows else [None] * len(rows)
        )
        families = pa.array([found.name if found.name in KNOWN else None for found in names], TEXT)
        found.append(
            pa.table(
                {"id": _concept_ids(rows, "id"), "label": rows.text("label", strict=False), "vocabulary": families}
            )
        )
    return pa.concat_tables(found).combine_chunks()


def _concept_ids(rows: Rows, role: str, keep_zero: bool = False) -> pa.Array:
    """Concept ids are integers, however they were saved. Concept 0 means that there is none."""
    encoded = rows.identifiers(role).dictionary_encode()
    ids = pc.replace_substring_regex(encoded.dictionary, r"\.0+$", "")
    return (ids if keep_zero else pc.if_else(pc.equal(ids, "0"), None, ids)).take(encoded.indices)
