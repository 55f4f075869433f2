"""Where a code stands: its ICD chapter and block, or its phecode category."""

import re
from bisect import bisect_right

from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, UNSTATED, shown_by

# Each group is listed by its first code, and runs to the next. So the codes that only a national version has, such
# as D49 and K95 in ICD-10-CM, fall in with their neighbours.
_ICD10_CHAPTERS = {
    "A00": "infectious", "C00": "neoplasms", "D50": "blood and immune", "E00": "endocrine and metabolic",
    "F00": "mental", "G00": "nervous system", "H00": "eye", "H60": "ear", "I00": "circulatory", "J00": "respiratory",
    "K00": "digestive", "L00": "skin", "M00": "musculoskeletal", "N00": "genitourinary", "O00": "pregnancy",
    "P00": "perinatal", "Q00": "congenital", "R00": "symptoms", "S00": "injury and poisoning",
    "U00": "special purposes", "V00": "external causes", "Z00": "health status",
}  # fmt: skip
_ICD9_CHAPTERS = {
    "000": "infectious", "140": "neoplasms", "240": "endocrine and metabolic", "280": "blood and immune",
    "290": "mental", "320": "nervous system", "360": "eye", "380": "ear", "390": "circulatory", "460": "respiratory",
    "520": "digestive", "580": "genitourinary", "630": "pregnancy", "680": "skin", "710": "musculoskeletal",
    "740": "congenital", "760": "perinatal", "780": "symptoms", "800": "injury and poisoning",
    "E": "external causes", "V": "health status",
}  # fmt: skip
_PHECODE_CATEGORIES = {
    0: "infectious", 140: "neoplasms", 240: "endocrine and metabolic", 280: "blood and immune", 290: "mental",
    320: "nervous system", 360: "sense organs", 390: "circulatory", 460: "respiratory", 520: "digestive",
    580: "genitourinary", 630: "pregnancy", 680: "skin", 710: "musculoskeletal", 747: "congenital", 760: "symptoms",
    800: "injury and poisoning", 1000: "other",
}  # fmt: skip
# The phecodes, with those below them, that version 1.2 puts in another category than their neighbours.
_PHECODES_APART = {
    "275.1": "blood and immune", "792": "genitourinary", "796": "genitourinary", "860": "neoplasms", "931": "skin",
    "938": "skin", "939": "skin", "947": "skin", "980": "infectious",
}  # fmt: skip
_PHECODE_X_CATEGORIES = {
    "BI": "blood and immune", "CA": "neoplasms", "CM": "congenital", "CV": "circulatory", "DE": "skin",
    "EM": "endocrine and metabolic", "GE": "genetic", "GI": "digestive", "GU": "genitourinary", "ID": "infectious",
    "MB": "mental", "MS": "musculoskeletal", "NB": "perinatal", "NS": "nervous system", "PP": "pregnancy",
    "RE": "respiratory", "SO": "sense organs", "SS": "symptoms",
}  # fmt: skip

# The blocks of the World Health Organization's ICD-10, 2019, and the sections of ICD-9-CM.
_ICD10_BLOCKS = """
    A00-09 A15-19 A20-28 A30-49 A50-64 A65-69 A70-74 A75-79 A80-89 A90-99 B00-09 B15-19 B20-24 B25-34 B35-49 B50-64
    B65-83 B85-89 B90-94 B95-98 B99-99 C00-14 C15-26 C30-39 C40-41 C43-44 C45-49 C50-50 C51-58 C60-63 C64-68 C69-72
    C73-75 C76-80 C81-96 C97-97 D00-09 D10-36 D37-48 D50-53 D55-59 D60-64 D65-69 D70-77 D80-89 E00-07 E10-14 E15-16
    E20-35 E40-46 E50-64 E65-68 E70-90 F00-09 F10-19 F20-29 F30-39 F40-48 F50-59 F60-69 F70-79 F80-89 F90-98 F99-99
    G00-09 G10-14 G20-26 G30-32 G35-37 G40-47 G50-59 G60-64 G70-73 G80-83 G90-99 H00-06 H10-13 H15-22 H25-28 H30-36
    H40-42 H43-45 H46-48 H49-52 H53-54 H55-59 H60-62 H65-75 H80-83 H90-95 I00-02 I05-09 I10-15 I20-25 I26-28 I30-52
    I60-69 I70-79 I80-89 I95-99 J00-06 J09-18 J20-22 J30-39 J40-47 J60-70 J80-84 J85-86 J90-94 J95-99 K00-14 K20-31
    K35-38 K40-46 K50-52 K55-64 K65-67 K70-77 K80-87 K90-93 L00-08 L10-14 L20-30 L40-45 L50-54 L55-59 L60-75 L80-99
    M00-25 M30-36 M40-54 M60-79 M80-94 M95-99 N00-08 N10-16 N17-19 N20-23 N25-29 N30-39 N40-51 N60-64 N70-77 N80-98
    N99-99 O00-08 O10-16 O20-29 O30-48 O60-75 O80-84 O85-92 O94-99 P00-04 P05-08 P10-15 P20-29 P35-39 P50-61 P70-74
    P75-78 P80-83 P90-96 Q00-07 Q10-18 Q20-28 Q30-34 Q35-37 Q38-45 Q50-56 Q60-64 Q65-79 Q80-89 Q90-99 R00-09 R10-19
    R20-23 R25-29 R30-39 R40-46 R47-49 R50-69 R70-79 R80-82 R83-89 R90-94 R95-99 S00-09 S10-19 S20-29 S30-39 S40-49
    S50-59 S60-69 S70-79 S80-89 S90-99 T00-07 T08-14 T15-19 T20-32 T33-35 T36-50 T51-65 T66-78 T79-79 T80-88 T90-98
    U00-49 U82-85 V00-X59 X60-84 X85-Y09 Y10-34 Y35-36 Y40-84 Y85-89 Y90-98 Z00-13 Z20-29 Z30-39 Z40-54 Z55-65 Z70-76
    Z80-99
"""
_ICD9_BLOCKS = """
    001-009 010-018 020-027 030-041 042-042 045-049 050-059 060-066 070-079 080-088 090-099 100-104 110-118 120-129
    130-136 137-139 140-149 150-159 160-165 170-176 179-189 190-199 200-208 209-209 210-229 230-234 235-238 239-239
    240-246 249-259 260-269 270-279 280-289 290-294 295-299 300-316 317-319 320-327 330-337 338-338 339-339 340-349
    350-359 360-379 380-389 390-392 393-398 401-405 410-414 415-417 420-429 430-438 440-449 451-459 460-466 470-478
    480-488 490-496 500-508 510-519 520-529 530-539 540-543 550-553 555-558 560-569 570-579 580-589 590-599 600-608
    610-612 614-616 617-629 630-639 640-649 650-659 660-669 670-677 678-679 680-686 690-698 700-709 710-719 720-724
    725-729 730-739 740-759 760-763 764-779 780-789 790-796 797-799 800-829 830-839 840-848 850-854 860-869 870-897
    900-904 905-909 910-919 920-924 925-929 930-939 940-949 950-957 958-959 960-979 980-989 990-995 996-999 E000-E999
    V01-V91
"""


def _blocks(ranges: str) -> dict[str, str]:
    ends = (block.split("-") for block in ranges.split())
    return {low: f"{low}-{low[: len(low) - len(high)]}{high}" for low, high in ends}


_ICD = {ICD10: (_ICD10_CHAPTERS, _blocks(_ICD10_BLOCKS)), ICD9: (_ICD9_CHAPTERS, _blocks(_ICD9_BLOCKS))}
# ICD-10-CM's own categories that sort away from their block: diabetes, gout and a skin cancer.
_STANDS_WITH = {"E08": "E10", "E09": "E10", "M1A": "M10", "C4A": "C43", "D3A": "D36", "Z3A": "Z34"}


def hierarchy(code: str, coding: Coding | None = None) -> tuple[str, ...]:
    """Return the groups above a disease of a cohort with this coding, widest first, or none where they are unknown.

    An ICD code has a chapter and a block, such as `("circulatory", "I20-I25")`. A phecode has a category.
    """
    coding = coding or Coding()
    if (phecode := re.fullmatch(r"([A-Z]{2})_\d{3}(\.\d+)?", code)) and phecode[1] in _PHECODE_X_CATEGORIES:
        return (_PHECODE_X_CATEGORIES[phecode[1]],)
    if coding.code_map is not None and coding.code_map.phecodes:
        if not re.fullmatch(r"\d{1,4}(\.\d+)?", code):
            return ()
        apart = (group for start, group in _PHECODES_APART.items() if code.startswith(start))
        return (next(apart, _group(_PHECODE_CATEGORIES, int(float(code)))),)
    code, vocabulary = (code, UNSTATED) if coding.code_map else coding.source_of(code)
    if vocabulary is UNSTATED and shown_by(code) is ICD10 and re.fullmatch(r"[A-Z]\d\d(\d|\.\w+)?", code):
        vocabulary = ICD10
    if vocabulary not in _ICD or not (spelled := vocabulary.spell(code)):
        return ()
    category = spelled.partition(".")[0]
    return tuple(_group(groups, _STANDS_WITH.get(category, category)) for groups in _ICD[vocabulary])


def _group[Code: (str, int)](groups: dict[Code, str], code: Code) -> str:
    starts = list(groups)
    return groups[starts[max(bisect_right(starts, code) - 1, 0)]]
