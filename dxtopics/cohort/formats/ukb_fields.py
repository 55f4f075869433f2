"""What UK Biobank's columns mean, in the header style of each of its export tools."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, Vocabulary
from dxtopics.cohort.options import header_key
from dxtopics.cohort.tables.tables import Table

# From the UK Biobank Showcase's schema: each three-character ICD-10 code in these ranges has a date field and then a
# source field, numbered consecutively from the given field.
_FIRST_OCCURRENCE_RANGES = {
    130000: "A00-09 A15-28 A30-44 A46 A48-60 A63-71 A74-75 A77-99 B00-09 B15-27 B30 B33-60 B64-83 B85-92 B94-99",
    130622: """
        D50-53 D55-77 D80-84 D86 D89 E00-07 E10-16 E20-32 E34-35 E40-46 E50-56 E58-61 E63-68 E70-80 E83-90 F00-07
        F09-25 F28-34 F38-45 F48 F50-55 F59-66 F68-73 F78-84 F88-95 F98-99 G00-14 G20-26 G30-32 G35-37 G40-41 G43-47
        G50-64 G70-73 G80-83 G90-99 H00-06 H10-11 H13 H15-22 H25-28 H30-36 H40 H42-55 H57-62 H65-75 H80-83 H90-95
        I00-02 I05-13 I15 I20-28 I30-52 I60-74 I77-89 I95 I97-99 J00-06 J09-18 J20-22 J30-47 J60-70 J80-82 J84-86
        J90-96 J98-99 K00-14 K20-23 K25-31 K35-38 K40-46 K50-52 K55-67 K70-77 K80-83 K85-87 K90-93 L00-05 L08 L10-14
        L20-30 L40-45 L50-60 L62-68 L70-75 L80-95 L97-99 M00-03 M05-25 M30-36 M40-43 M45-51 M53-54 M60-63 M65-68
        M70-73 M75-77 M79-96 M99 N00-08 N10-23 N25-37 N39-51 N60-64 N70-77 N80-99 O00-08 O10-16 O20-26 O28-36 O40-48
        O60-75 O80-92 O94-99 P00-05 P07-08 P10-15 P20-29 P35-39 P50-61 P70-72 P74-78 P80-81 P83 P90-96 Q00-07 Q10-18
        Q20-28 Q30-45 Q50-56 Q60-87 Q89-93 Q95-99
    """,
}


def _expand(ranges: str) -> list[str]:
    return [f"{span[0]}{n:02}" for span in ranges.split() for n in range(int(span[1:3]), int(span[-2:]) + 1)]


FIRST_OCCURRENCES = {
    start + 2 * n: code for start, ranges in _FIRST_OCCURRENCE_RANGES.items() for n, code in enumerate(_expand(ranges))
}
_FIELD_OF_CODE = {code: field for field, code in FIRST_OCCURRENCES.items()}

YEAR_OF_BIRTH, DATE_OF_DEATH, AGE_AT_DEATH = 34, 40000, 40007

# The fields that describe a participant, and their roles here.
PARTICIPANT_FIELDS = {
    31: "sex",
    33: "birth_date",
    YEAR_OF_BIRTH: "birth_year",
    52: "birth_month",
    53: "recruitment_date",
    54: "centre",
    191: "lost_date",
    DATE_OF_DEATH: "death_date",
    AGE_AT_DEATH: "death_age",
}
# The cancer register and the hospital summaries: fields of codes, each with its field of dates and its vocabulary.
CODE_FIELDS: dict[int, tuple[int, Vocabulary]] = {
    40006: (40005, ICD10),
    40013: (40005, ICD9),
    41270: (41280, ICD10),
    41271: (41281, ICD9),
    41202: (41262, ICD10),
    41203: (41263, ICD9),
}
# The codes, dates and sources of diagnoses, none of which is a covariate.
EVENT_FIELDS = {*FIRST_OCCURRENCES, *(field + 1 for field in FIRST_OCCURRENCES), *CODE_FIELDS}
EVENT_FIELDS |= {dates for dates, _ in CODE_FIELDS.values()}
# Fields that hold diagnoses too, and why they are not read.
UNREAD_FIELDS = {
    **dict.fromkeys([20001, 20002], "self-reported illnesses have codes of their own; first occurrences include most"),
    **dict.fromkeys([41201, 41204, 41205], "the field has no dates; 41270 and 41271 have the same codes"),
    **dict.fromkeys([40001, 40002], "a cause of death has no date of onset"),
    **dict.fromkeys(range(42000, 42038, 2), "an algorithmically defined outcome has no code"),
}

_TITLES = {
    31: "Sex",
    33: "Date of birth",
    YEAR_OF_BIRTH: "Year of birth",
    52: "Month of birth",
    53: "Date of attending assessment centre",
    54: "UK Biobank assessment centre",
    191: "Date lost to follow-up",
    20001: "Cancer code, self-reported",
    20002: "Non-cancer illness code, self-reported",
    DATE_OF_DEATH: "Date of death",
    40001: "Underlying (primary) cause of death: ICD10",
    40002: "Contributory (secondary) causes of death: ICD10",
    40005: "Date of cancer diagnosis",
    40006: "Type of cancer: ICD10",
    AGE_AT_DEATH: "Age at death",
    40013: "Type of cancer: ICD9",
    41201: "External causes - ICD10",
    41202: "Diagnoses - main ICD10",
    41203: "Diagnoses - main ICD9",
    41204: "Diagnoses - secondary ICD10",
    41205: "Diagnoses - secondary ICD9",
    41262: "Date of first in-patient diagnosis - main ICD10",
    41263: "Date of first in-patient diagnosis - main ICD9",
    41270: "Diagnoses - ICD10",
    41271: "Diagnoses - ICD9",
    41280: "Date of first in-patient diagnosis - ICD10",
    41281: "Date of first in-patient diagnosis - ICD9",
    42000: "Date of myocardial infarction",
    42006: "Date of stroke",
    42014: "Date of asthma report",
    42018: "Date of all cause dementia report",
}
_FIELD_OF_TITLE = {header_key(title): field for field, title in _TITLES.items()}

# The columns of the record tables: each one's name, and its titles.
_COLUMN_TITLES = {
    "eid": ("Participant ID", "f.eid", "n_eid", "Encoded anonymised participant ID"),
    "ins_index": ("Instance index",),
    "diag_icd10": ("Diagnoses - ICD10",),
    "diag_icd9": ("Diagnoses - ICD9",),
    "epistart": ("Episode start date",),
    "admidate": ("Date of admission to hospital",),
    "epiend": ("Episode end date",),
    "disdate": ("Date of discharge from hospital",),
    "date_of_death": (),
    "cause_icd10": ("Cause of death - ICD-10",),
    "event_dt": ("Date clinical code was entered",),
    "read_2": ("Read v2 code",),
    "read_3": ("CTV3 (Read v3) code",),
    "drug_name": (),
}
EPISODE_DATES = ("epistart", "admidate", "epiend", "disdate")  # in order of preference
_ENTITIES = ("participant", "hesin_diag", "hesin", "death_cause", "death", "gp_clinical")
_COLUMN_OF_KEY = {
    header_key(header): name
    for name, titles in _COLUMN_TITLES.items()
    for header in (name, *titles, *(f"{entity}.{name}" for entity in _ENTITIES))
}
HEADERS = set(_COLUMN_OF_KEY)

# Field 54's centres outside England, by code and by name.
CENTRE_NATIONS = {
    **dict.fromkeys(["11004", "glasgow", "11005", "edinburgh"], "scotland"),
    **dict.fromkeys(["11003", "cardiff", "11022", "swansea", "11023", "wrexham"], "wales"),
}

# Headers are matched as their lower-case words, which is all that survives renaming by R, SAS and Stata.
_NUMBERED = (
    re.compile(r"(?:.* )?(?:f|x|n|s|ts|ukb)?(\d{2,}) (\d+) (\d+)"),  # 53-0.0, f.53.0.0, n_53_0_0, date_of_visit_f53_0_0
    re.compile(r"(?:.* )?p(\d{2,})(?: i(\d+))?(?: a(\d+))?"),  # p53_i0, participant.p53_i0
    re.compile(r"(?:f ?)?(\d{2,})(?: i?(\d+))?(?: a(\d+))?"),  # 53, f53, 53-0
    re.compile(r"(?:f ?)?(\d{2,}) (\d) (\d+) [a-z].*"),  # 53-0.0 Date of attending
    re.compile(r"p(\d{5,}|\d{2,}(?= i\d))(?: i(\d+))?(?: a(\d+))? [a-z].*"),  # p53_i0_date, but not p53_status
)
_TITLED = (
    re.compile(r"(.+) (\d+) (\d+)"),  # date_of_death_0_0
    re.compile(r"(.+?)(?: (?:instance |i)(\d+))?(?: (?:array |a)(\d+))?"),  # Date of death | Instance 0
)
_FIRST_OCCURRENCE_TITLES = (
    re.compile(r"date ([a-z]\d\d) first reported\b"),
    re.compile(r"source of report of ([a-z]\d\d)\b"),
)
_NAME_IN_TITLE = re.compile(r"first reported \((.*)\)")
_ENTITY_AFTER_TITLE = re.compile(r"\s*\(\w+ - \w+\)$")  # Participant ID(participant - eid)


class Field(NamedTuple):
    """A column's field, its instance (0 is the first visit), its place in an array, and any disease's name."""

    number: int  # 0 for a title that is not known here
    instance: int = 0
    place: int = 0
    label: str | None = None


def parse_field(header: str) -> Field | None:
    """Return the field that a header names, if any."""
    words = " ".join(re.findall(r"[^\W_]+", _ENTITY_AFTER_TITLE.sub("", header).lower()))
    name = _NAME_IN_TITLE.search(header.lower())
    for pattern in _NUMBERED:
        if match := pattern.fullmatch(words):
            return Field(int(match[1]), int(match[2] or 0), int(match[3] or 0), name and name[1])
    for offset, pattern in enumerate(_FIRST_OCCURRENCE_TITLES):
        if (match := pattern.match(words)) and match[1].upper() in _FIELD_OF_CODE:
            return Field(_FIELD_OF_CODE[match[1].upper()] + offset, label=name and name[1])
    if match := _TITLED[0].fullmatch(words) or _TITLED[1].fullmatch(words):
        number = _FIELD_OF_TITLE.get(header_key(match[1]), 0)
        if number or " instance " in words:
            return Field(number, int(match[2] or 0), int(match[3] or 0))
    return None


class Columns:
    """A table, with its columns known as UK Biobank's fields or as those of its record tables."""

    def __init__(self, table: Table) -> None:
        self.table = table
        names = [_COLUMN_OF_KEY.get(header_key(_ENTITY_AFTER_TITLE.sub("", header))) for header in table.header]
        # A table that was joined to another may have its ids twice.
        self._positions = {name: n for n, name in reversed(list(enumerate(names))) if name}
        self.episode_dates = {
            f"{name} date": self._positions[name] for name in EPISODE_DATES if name in self._positions
        }

    @cached_property
    def fields(self) -> dict[int, Field]:
        """The field of each column that has one, by position."""
        return {n: field for n, name in enumerate(self.table.header) if (field := parse_field(name))}

    @property
    def person(self) -> int:
        """The column of ids."""
        position = self.named("eid")
        named = self.table.options.named("people").get("person") or ["person"]
        return self.table.require("eid", *named) if position is None else position

    def of_fields(self, numbers: Collection[int]) -> dict[int, Field]:
        """Return the columns of these fields, by position."""
        return {n: field for n, field in self.fields.items() if field.number in numbers}

    def named(self, name: str) -> int | None:
        """Return a record table's column, such as `epistart`, under its name or its title."""
        return self._positions.get(name)

    def require(self, name: str) -> int:
        """Like `named`, but refuse a table that lacks it."""
        position = self.named(name)
        return self.table.require(name) if position is None else position
