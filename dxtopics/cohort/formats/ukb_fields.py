"""What UK Biobank's columns mean, in the header style of each of its export tools."""

import re
from typing import NamedTuple

from dxtopics.cohort.options import header_key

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

# The fields that describe a participant: their titles, and their roles here.
PARTICIPANT_FIELDS = {
    31: ("Sex", "sex"),
    33: ("Date of birth", "birth_date"),
    34: ("Year of birth", "birth_year"),
    52: ("Month of birth", "birth_month"),
    53: ("Date of attending assessment centre", "recruitment_date"),
    54: ("UK Biobank assessment centre", "centre"),
    191: ("Date lost to follow-up", "lost_date"),
    40000: ("Date of death", "death_date"),
}
_FIELD_OF_TITLE = {header_key(title): field for field, (title, _) in PARTICIPANT_FIELDS.items()}

ID_HEADERS = ("eid", "f.eid", "n_eid", "participant.eid", "Participant ID", "hesin.eid", "hesin_diag.eid", "death.eid")

# Field 54's centres outside England, by code and by name.
CENTRE_NATIONS = {
    **dict.fromkeys(["11004", "glasgow", "11005", "edinburgh"], "scotland"),
    **dict.fromkeys(["11003", "cardiff", "11022", "swansea", "11023", "wrexham"], "wales"),
}

_NUMBERED = (
    re.compile(
        r"(?:f\.|x|n_|s_|ts_)?(\d+)[-._](\d+)[._]\d+"
    ),  # 53-0.0 and f.53.0.0, and as R, SAS and Stata rename them
    re.compile(r"(?:participant\.)?p(\d+)(?:_i(\d+))?(?:_a\d+)?"),  # p53_i0
)
_TITLED_DATE = re.compile(r"date ([a-z]\d\d) first reported(?: \((.*)\))?")
_TITLED_SOURCE = re.compile(r"source of report of ([a-z]\d\d)\b.*")


class Field(NamedTuple):
    """A column's field, its instance (0 is the first visit), and the disease's name if the header has it."""

    number: int
    instance: int = 0
    label: str | None = None


def parse_field(header: str) -> Field | None:
    """Return the field that a header names, if any."""
    text = " ".join(header.lower().split())
    for pattern in _NUMBERED:
        if match := pattern.fullmatch(text):
            return Field(int(match[1]), int(match[2] or 0))
    for offset, pattern in enumerate((_TITLED_DATE, _TITLED_SOURCE)):
        if (match := pattern.fullmatch(text)) and match[1].upper() in _FIELD_OF_CODE:
            return Field(_FIELD_OF_CODE[match[1].upper()] + offset, label=None if offset else match[2])
    title, _, instance = text.partition(" | instance ")
    number = _FIELD_OF_TITLE.get(header_key(title))
    return None if number is None else Field(number, int(instance) if instance.isdecimal() else 0)
