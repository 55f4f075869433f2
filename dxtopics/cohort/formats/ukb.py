"""UK Biobank: participant tables with first-occurrence fields, hospital episodes, and the death register."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.formats.ukb_fields import (
    CENTRE_NATIONS,
    FIRST_OCCURRENCES,
    ID_HEADERS,
    PARTICIPANT_FIELDS,
    Field,
    parse_field,
)
from dxtopics.cohort.options import Moment, Options, header_key, warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import follow_up, moment
from dxtopics.cohort.pipeline.people import add_deaths, join_people, read_people
from dxtopics.cohort.tables.cells import TEXT, Rows, as_mask, keyword
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

_EPISODE_DATES = ("epistart", "admidate", "epiend", "disdate")  # in order of preference
HEADERS = {header_key(name) for name in (*ID_HEADERS, "ins_index", "diag_icd10", "diag_icd9", *_EPISODE_DATES)}
_SEX_CODES: Mapping[str | int, str] = {0: "female", 1: "male"}
_WIDE_CELLS = 20_000_000
_WIDE_DATE = "date first reported"


def is_ukb(table: Table) -> bool:
    """Tell whether a table has UK Biobank's participant ids and its diagnoses or years of birth."""
    return not set(map(header_key, ID_HEADERS)).isdisjoint(table.keys) and (
        _is_hospital(table)
        or bool(_first_occurrences(table))
        or any(field.number == 34 and table.keys[n] != "yearofbirth" for n, field in _fields(table).items())
    )


def read_ukb(tables: Sequence[Table], deaths: Rows | None, coder: Coder) -> Cohort:
    """Read any mix of UK Biobank's tables, each known by its header, and tables of the user's own keyed by `eid`."""
    options, coding = coder.options, coder.coding
    hospital = [table for table in tables if _is_hospital(table)]
    episodes = [table for table in tables if table not in hospital and _episode_dates(table)]
    register = [
        table for table in tables if table not in hospital + episodes and _column(table, "ins_index") is not None
    ]
    code = (options.named("diagnoses").get("code") or ["code"])[0]
    own = [table for table in tables if table not in hospital and table.position(code) is not None]
    participants = [table for table in tables if table not in hospital + episodes + register + own]
    wide = [table for table in participants if _first_occurrences(table)]
    if not wide and not hospital and not own:
        raise DxtopicsError(
            "These UK Biobank tables hold no diagnoses. Export the first-occurrence date fields (130000 to 132604), "
            "or add the hesin and hesin_diag tables."
        )
    if wide and not hospital and coding.min_records > 1:
        raise DxtopicsError(
            "First-occurrence fields hold one date a disease, so min_records (--min-records) must be 1."
        )

    people = _people(participants, options)
    for table in register:
        columns = {"person": _id(table), "death_date": table.require("date_of_death", "death.date_of_death")}
        people = add_deaths(people, table.read(columns, limits.EPISODES), options)
    if deaths is not None:
        people = add_deaths(people, deaths, options)
    if isinstance(options.end, Mapping):
        people["censor_date"], options = _end_by_nation(people, options.end, options), replace(options, end=None)
    _check_follow_up(people, options)
    followed = follow_up(people, options)

    # First occurrences have three characters, and I21 beside I21.0 would count one disease as two.
    roll_up = coding.roll_up or bool(wide and hospital and not coding.code_map)
    size = batch_size(followed)
    batches = chain(
        *(_melt(table) for table in wide),
        *(_hospital(table, episodes, followed.ids, size) for table in hospital),
        *(_own_diagnoses(table, size) for table in own),
    )
    coding = replace(coding, roll_up=roll_up, vocabulary=coding.vocabulary if own else ICD10.name)
    return build_cohort(followed, batches, Coder(coding, coder.facts, options))


def _fields(table: Table) -> dict[int, Field]:
    return {n: field for n, name in enumerate(table.header) if (field := parse_field(name))}


def _first_occurrences(table: Table) -> dict[int, Field]:
    return {n: field for n, field in _fields(table).items() if field.number in FIRST_OCCURRENCES}


def _column(table: Table, name: str) -> int | None:
    return table.position(name, *(f"{entity}.{name}" for entity in ("hesin", "hesin_diag", "death")))


def _id(table: Table) -> int:
    named = table.options.named("people").get("person") or ["person"]
    position = table.position(*ID_HEADERS)
    return table.require("eid", *named) if position is None else position


def _is_hospital(table: Table) -> bool:
    if (code := table.options.named("diagnoses").get("code")) and table.position(*code) is not None:
        return False  # whoever names the code column has made a table of their own
    return _column(table, "diag_icd10") is not None or _column(table, "diag_icd9") is not None


def _episode_dates(table: Table) -> dict[str, int]:
    return {f"{name} date": n for name in _EPISODE_DATES if (n := _column(table, name)) is not None}


def _people(tables: Sequence[Table], options: Options) -> pd.DataFrame:
    named = {role: names[0] for role, names in options.named("people").items() if names and role != "person"}
    frames = []
    for table in tables:
        fields = _fields(table)
        roles = {
            PARTICIPANT_FIELDS[field.number][1]: n
            for n, field in fields.items()
            if field.number in PARTICIPANT_FIELDS and field.instance == 0
        }
        # Later instances repeat a death or describe a later visit, and neither is known at entry.
        known = PARTICIPANT_FIELDS.keys() | FIRST_OCCURRENCES.keys() | {field + 1 for field in FIRST_OCCURRENCES}
        skip = [n for n, field in fields.items() if field.number in known]
        absent = {role for role, name in named.items() if table.position(name) is None}
        roles |= table.roles("people", ignore={"person", *absent}) | {"person": _id(table)}
        frames.append(read_people(table, roles, skip, _SEX_CODES))
    for name in named.values():
        if all(table.position(name) is None for table in tables):
            tables[-1].require(name)
    frames.sort(key=lambda frame: "birth_date" not in frame)
    if not frames or "birth_date" not in frames[0]:
        raise DxtopicsError(
            "No table has the year of birth (field 34). Export fields 31, 34, 52, 53, 191 and 40000, and give that "
            "table too, as people= (--people)."
        )
    people = frames[0]
    if people.empty:
        raise DxtopicsError("The cohort is empty: the participant table has no people.")
    options.ledger.add("people", "read", "", len(people))
    for frame in frames[1:]:
        people = join_people(people, frame, "one of the participant tables", options)
    return people


def _end_by_nation(people: pd.DataFrame, ends: Mapping[str, Moment], options: Options) -> Floats:
    stated = {keyword(nation): moment(end, "end", options.day_first) for nation, end in ends.items()}
    if stated.keys() != {"england", "scotland", "wales"} or any(unit != "date" for unit, _ in stated.values()):
        raise DxtopicsError("An end= (--end) by nation needs a date for each of England, Scotland and Wales.")
    if "centre" not in people:
        raise DxtopicsError("An end= (--end) by nation needs the assessment centre: export field 54.")
    centres = people["centre"].cat
    ends_by_centre = [stated[CENTRE_NATIONS.get(keyword(name), "england")][1] for name in centres.categories]
    return np.take([*ends_by_centre, np.nan], np.asarray(centres.codes))


def _check_follow_up(people: pd.DataFrame, options: Options) -> None:
    if options.end is None and not {"exit_date", "exit_age", "censor_date", "censor_age"} & set(people):
        raise DxtopicsError(
            "State the censoring date with end= (--end). It differs by release, source and nation, so it is neither "
            "built in nor guessed: UK Biobank lists it under 'Data providers and dates of data availability'."
        )
    recruited = bool({"recruitment_date", "recruitment_age"} & set(people))
    if not recruited and options.entry is None and not {"entry_date", "entry_age"} & set(people):
        raise DxtopicsError(
            "Entry is at recruitment, so export field 53, or state another entry with entry= (--entry)."
        )
    if not {"death_date", "death_age", "died"} & set(people):
        warn("There is no date of death (field 40000), so people who died are followed to the censoring date.")
    elif not recruited:
        warn("There is no date of recruitment (field 53), so years in which nobody could die count as survived.")


def _melt(table: Table) -> Iterator[Rows]:
    """Turn each filled first-occurrence cell into a diagnosis row."""
    fields = _first_occurrences(table)
    columns = {f"date {n}": n for n in fields}
    roles = list(columns)
    codes = pa.array([FIRST_OCCURRENCES[field.number] for field in fields.values()], TEXT)
    labels = pa.array([field.label for field in fields.values()], TEXT)
    for rows in table.batches({"person": _id(table), **columns}, max(_WIDE_CELLS // len(columns), 1)):
        ids = rows.identifiers("person")
        # Cells of one type are parsed together: one pass a column would spend its time on a thousand small calls.
        types = [rows.data[role].type for role in columns]
        for kind in dict.fromkeys(types):
            alike = np.flatnonzero([other == kind for other in types])
            chunks = [chunk for n in alike for chunk in rows.data[roles[n]].chunks]
            cells = pa.chunked_array(chunks, kind)
            field, row = np.divmod(np.flatnonzero(as_mask(cells.is_valid())), len(rows))
            filled = replace(rows, data=pa.table({_WIDE_DATE: cells.drop_null()}), lines=rows.lines[row])
            days = filled.dates(_WIDE_DATE)
            dated = ~np.isnan(days)
            field, row = alike[field[dated]], row[dated]
            data = {"person": ids.take(row), "code": codes.take(field), "label": labels.take(field)}
            yield Rows(table, pa.table(data | {"date": _as_dates(days[dated])}), rows.lines[row], {})


def _hospital(table: Table, episodes: Sequence[Table], ids: pa.Array, size: int) -> Iterator[Rows]:
    """Date each hesin_diag row by its episode, from its own columns if the tables were joined, or else from hesin."""
    columns = {name: n for name in ("diag_icd10", "diag_icd9") if (n := _column(table, name)) is not None}
    columns |= {"person": _id(table)} | _episode_dates(table)
    joined = bool(_episode_dates(table))
    if not joined and len(episodes) != 1:
        raise DxtopicsError(
            f"{table.name} has no dates: they are in the hesin table. Give both tables as a list (or with --also), or "
            "join them on eid and ins_index so that each row has its epistart."
        )
    if not joined:
        keyed = {"person": _id(episodes[0]), "episode": _episode_column(episodes[0])}
        dated = episodes[0].read(keyed | _episode_dates(episodes[0]), limits.EPISODES)
        if not len(dated):
            raise DxtopicsError(f"{episodes[0].name} has no episodes, so no hospital diagnosis can be dated.")
        keys, dates = _episode_keys(dated, ids), _as_dates(_first_date(dated))
        columns["episode"] = _episode_column(table)
        size = max(size, len(dated))
    for rows in table.batches(columns, size):
        date = _as_dates(_first_date(rows)) if joined else dates.take(pc.index_in(_episode_keys(rows, ids), keys))
        new, old = (_icd_codes(rows, name) for name in ("diag_icd10", "diag_icd9"))
        vocabulary = pc.if_else(new.is_valid(), ICD10.name, pc.if_else(old.is_valid(), ICD9.name, None))
        yield rows.assign(date=date, code=pc.coalesce(new, old), vocabulary=vocabulary)


def _own_diagnoses(table: Table, size: int) -> Iterator[Rows]:
    """Read a long table that the user made, such as one from primary care."""
    columns = table.roles("diagnoses", "code", "date|age", ignore={"person"}) | {"person": _id(table)}
    if "date" in columns:
        columns.pop("age", None)
    return table.batches(columns, size)


def _icd_codes(rows: Rows, role: str) -> pa.Array:
    if role not in rows:
        return pa.nulls(len(rows), TEXT)
    if rows.data[role].null_count < len(rows) and pa.types.is_integer(rows.data[role].type):
        raise DxtopicsError(
            f"{role} of {rows.table.name} is stored as numbers, which lose leading zeros. Load it as text."
        )
    index, codes = rows.codes(role)
    # Exports with coded values replaced put the disease's name after its code.
    return pa.array([code and code.split()[0] for code in codes], TEXT).take(index)


def _episode_column(table: Table) -> int:
    position = _column(table, "ins_index")
    return table.require("ins_index") if position is None else position


def _episode_keys(rows: Rows, ids: pa.Array) -> pa.Array:
    person = rows.find("person", ids)
    return pa.array(rows.numbers("episode") * len(ids) + person, mask=person < 0)


def _first_date(rows: Rows) -> Floats:
    days = np.full(len(rows), np.nan)
    for role in (role for name in _EPISODE_DATES if (role := f"{name} date") in rows):
        missing = np.isnan(days)
        days[missing] = rows.filter(missing).dates(role)
    return days


def _as_dates(days: Floats) -> pa.Array:
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())
