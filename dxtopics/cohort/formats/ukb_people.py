"""UK Biobank's participant tables: birth, sex, recruitment, death, the end of follow-up, and covariates."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.formats.ukb_fields import (
    AGE_AT_DEATH,
    CENTRE_NATIONS,
    DATE_OF_DEATH,
    EVENT_FIELDS,
    PARTICIPANT_FIELDS,
    Columns,
    parse_field,
)
from dxtopics.cohort.options import Moment, Options, SexCodes, warn
from dxtopics.cohort.pipeline.follow_up import moment
from dxtopics.cohort.pipeline.people import WORKING_COLUMNS, join_people, read_people
from dxtopics.cohort.tables.cells import keyword
from dxtopics.errors import DxtopicsError

_SEX_CODES: SexCodes = {0: "female", 1: "male"}
# "Do not know" and "Prefer not to answer": at the assessment centre, in the online questionnaires, and as labels.
_NO_ANSWER = (-1, -3, -121, -818)
_NO_ANSWER_LABELS = ("Do not know", "Prefer not to answer")
# Answers that are no amount either, such as "None of the above" (-7) and "Less than one" (-10).
_OTHER_ANSWERS = (-2, -4, -5, -6, -7, -10, -11, -13, -17, -21, -23, -27, -313, -999)
# Measurements that can be negative: deprivation, genetic components and scores, bone density, sight and hearing.
_SIGNED_FIELDS = {
    189, 22189, 22009, *range(26200, 26300), 78, 4106, 4125, 4138, 4143, *range(5084, 5088), 5201, 5208, 20019, 20021,
}  # fmt: skip
_SIGNED_TITLES = re.compile(
    r"townsend|deprivation|component|(?<![a-z])([tz].?score|prs)|power|logmar|threshold", re.IGNORECASE
)


def read_participants(tables: Sequence[Columns], options: Options) -> pd.DataFrame:
    """Join the participant tables, keeping the people who are in all of them."""
    named = {role: names[0] for role, names in options.named("people").items() if names and role != "person"}
    frames = [_participants(columns, named) for columns in tables]
    for name in named.values():
        if tables and all(columns.table.position(name) is None for columns in tables):
            tables[-1].table.require(name)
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


def end_by_nation(people: pd.DataFrame, ends: Mapping[str, Moment], options: Options) -> Floats:
    """Return each person's censoring date, which is that of the nation of their assessment centre."""
    stated = {keyword(nation): moment(end, "end", options.day_first) for nation, end in ends.items()}
    if stated.keys() != {"england", "scotland", "wales"} or any(unit != "date" for unit, _ in stated.values()):
        raise DxtopicsError("An end= (--end) by nation needs a date for each of England, Scotland and Wales.")
    if "centre" not in people:
        raise DxtopicsError("An end= (--end) by nation needs the assessment centre: export field 54.")
    centres = people["centre"].cat
    ends_by_centre = [stated[CENTRE_NATIONS.get(keyword(name), "england")][1] for name in centres.categories]
    return np.take([*ends_by_centre, np.nan], np.asarray(centres.codes))


def check_follow_up(people: pd.DataFrame, options: Options) -> None:
    """Ask for what the export does not say about follow-up, in UK Biobank's own terms."""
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


def _participants(columns: Columns, named: Mapping[str, str]) -> pd.DataFrame:
    table = columns.table
    # Later instances describe a later visit, which is not known at entry, or are a second certificate of one death.
    fields = columns.of_fields(PARTICIPANT_FIELDS)
    roles = {PARTICIPANT_FIELDS[field.number]: n for n, field in fields.items() if field.instance == 0}
    certificates = {f"date {n}": n for n in columns.of_fields({DATE_OF_DEATH})}
    absent = {role for role, name in named.items() if table.position(name) is None}
    turned_off = {role for role, names in table.options.named("people").items() if not names}
    roles = {role: n for role, n in roles.items() if role not in turned_off}
    roles |= table.roles("people", ignore={"person", *absent}) | {"person": columns.person}
    if certificates and roles.get("death_age") in columns.of_fields({AGE_AT_DEATH}):
        del roles["death_age"]  # It is rounded to a tenth of a year.
    people = read_people(table, roles, {*fields, *columns.of_fields(EVENT_FIELDS)}, _SEX_CODES, _NO_ANSWER_LABELS)
    if set(certificates.values()) - set(roles.values()) and "death_date" not in {*named, *turned_off}:
        rows = table.read(certificates, limits.PEOPLE)
        earliest = pd.DataFrame({role: rows.dates(role) for role in certificates}, index=rows.lines).min(axis=1)
        people["death_date"] = earliest.reindex(people.index)
    return _without_answer_codes(people, table.options)


def _without_answer_codes(people: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Make missing the negative numbers that stand for no answer, in columns that have no other negative number."""
    doubtful, cleaned = [], {}
    for name in people.select_dtypes("float").columns.difference(WORKING_COLUMNS):
        values, field = people[name], parse_field(name)
        negative = set(values[values < 0].unique())
        signed = _SIGNED_TITLES.search(name) or (field and field.number in _SIGNED_FIELDS)
        if signed or not negative or not negative <= {*_NO_ANSWER, *_OTHER_ANSWERS}:
            continue
        if field:
            unanswered = values.isin(_NO_ANSWER)
            cleaned[name] = values.mask(unanswered)
            options.ledger.add("people", "note", f"no answer in {name}, so missing", unanswered.to_numpy())
        if not field or negative - set(_NO_ANSWER):
            doubtful.append(name)
    if doubtful:
        warn(
            f"Negative numbers in {', '.join(map(repr, doubtful))} may be UK Biobank's codes for answers, such as -10 "
            "for 'less than one', but are read as amounts. Recode them, or name the column in categorical= "
            "(--categorical)."
        )
    return people.assign(**cleaned)
