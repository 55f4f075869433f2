"""Read the user's own tables about codes: maps from codes to diseases, and diseases' labels, groups and sexes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort import limits
from dxtopics.cohort.codes.code_map import CodeMap
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.codes.vocabularies import (
    ICD9,
    ICD10,
    KNOWN,
    UNSTATED,
    nation_named,
    vocabulary_in_header,
    vocabulary_named,
)
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options
from dxtopics.cohort.pipeline.people import SEX_WORDS
from dxtopics.cohort.tables.arrow import Indices
from dxtopics.cohort.tables.cells import YES_NO, Rows, keyword
from dxtopics.cohort.tables.sources import open_table
from dxtopics.errors import DxtopicsError

_DISEASE_SEX = SEX_WORDS | dict.fromkeys(["both", "all", "any", "either", "none"], 2.0)
_DISEASE_SEX |= {"female only": 0.0, "male only": 1.0}
_PHECODE_DECIMALS = 1
_PHECODE = re.compile(r"(\d{1,4})(\.\d+)?")


@dataclass
class Facts:
    """What is known about diseases, by code. Later statements replace earlier ones."""

    label: dict[str, str] = field(default_factory=dict)
    group: dict[str, str] = field(default_factory=dict)
    sex: dict[str, str | None] = field(default_factory=dict)
    recorded: dict[str, bool] = field(default_factory=dict)
    rolls_up: dict[str, bool] = field(default_factory=dict)

    def learn(self, codes: list[str | None], rows: Rows) -> None:
        """Take in the columns that describe diseases, from rows that are about these codes."""
        for role, known in (("label", self.label), ("group", self.group)):
            if role in rows:
                cells = _cells(rows.distinct(role, strict=False))
                known.update({code: cell for code, cell in zip(codes, cells, strict=True) if code and cell})
        sex = np.full(len(rows), np.nan)
        if "sex" in rows:
            sex = rows.choices("sex", _DISEASE_SEX, "is not female, male or both")
        elif "female_only" in rows or "male_only" in rows:
            female, male = (_yes(rows, f"{name}_only") == 1 for name in SEXES)
            sex = np.where(female == male, 2, male)
        self.sex |= {code: (*SEXES, None)[int(n)] for code, n in zip(codes, sex, strict=True) if code and n >= 0}
        for role, flags in (("recorded", self.recorded), ("rollup", self.rolls_up)):
            flags.update({code: bool(n) for code, n in zip(codes, _yes(rows, role), strict=True) if code and n >= 0})


def read_coding(options: Options) -> tuple[Coding, Facts]:
    """Return the coding that the options describe, and what their tables say about its diseases."""
    facts = Facts()
    tables = list(_map_tables(options))
    phecodes = any("phecode" in rows.table.keys[rows.positions["disease"]] for rows in tables)
    respell = _phecode_spelling(tables if phecodes else [])
    entries = {entry for rows in tables for entry in _entries(rows, facts, respell)}
    coding = _with_options(options.coding or Coding(), options)
    mapped = bool(tables or coding.code_map)
    _read_facts(facts, options, respell if mapped else coding.respelled)
    if tables:
        per_code = Counter(entry[:2] for entry in entries)
        advice = "Check that the map's columns are the right way round."
        limits.enforce(max(per_code.values(), default=0), limits.DISEASES_PER_CODE, "diseases for one code", advice)
        level = options.map_level
        if level is None:
            level = coding.code_map.level if coding.code_map else _PHECODE_DECIMALS if phecodes else None
        unrolled = {disease for disease, rolls in facts.rolls_up.items() if not rolls}
        unrolled |= set(coding.code_map.unrolled if coding.code_map else ())
        coding = replace(coding, code_map=CodeMap(tuple(sorted(entries)), level, tuple(sorted(unrolled)), phecodes))
    if coding.vocabulary not in ("", *KNOWN) and coding.code_map is None:
        raise DxtopicsError(
            f"Without a map, vocabulary (--vocabulary) is one of {', '.join(KNOWN)}, not {options.vocabulary!r}."
        )
    if options.coding is not None and (option := _contradiction(options.coding, coding, options)):
        raise DxtopicsError(
            f"{option}= (--{option.replace('_', '-')}) contradicts the way in which the fit's own codes were read: "
            f"{options.coding}. Leave the option out, and the fit's way is used."
        )
    return coding, facts


def disease_sex(value: str | None) -> str | None:
    """Read one value of `single_sex=`."""
    if keyword(value) not in _DISEASE_SEX:
        raise DxtopicsError(f"single_sex (--single-sex) maps a code to female, male or both, not to {value!r}.")
    return (*SEXES, None)[int(_DISEASE_SEX[keyword(value)])]


def _with_options(coding: Coding, options: Options) -> Coding:
    return replace(
        coding,
        vocabulary=vocabulary_named(options.vocabulary).name or coding.vocabulary,
        nation=nation_named(options.vocabulary) or coding.nation,
        roll_up=coding.roll_up if options.roll_up is None else bool(options.roll_up),
        min_records=int(options.min_records or coding.min_records),
        source_codes=bool(options.source_codes or coding.source_codes),
        code_prefix=tuple(options.code_prefix) or coding.code_prefix,
    )


def _contradiction(kept: Coding, asked: Coding, options: Options) -> str | None:
    """Name an option that would give codes other meanings. Another source may need its own vocabulary and map."""
    if kept.code_map is None or asked.code_map is None:
        spelled_alike = kept.roll_up and {kept.vocabulary, asked.vocabulary} in ({"", ICD10.name}, {"", ICD9.name})
        differs = {
            "code_map": asked.code_map is not None,
            "vocabulary": asked.vocabulary != kept.vocabulary and not spelled_alike,
        }
    else:
        differs = {
            "map_level": options.map_level not in (None, kept.code_map.level),
            "code_map": not kept.code_map.agrees_with(asked.code_map),
        }
    differs |= {"roll_up": asked.roll_up != kept.roll_up, "min_records": asked.min_records != kept.min_records}
    return next((option for option, differing in differs.items() if differing), None)


def _map_tables(options: Options) -> Iterator[Rows]:
    """Yield each map, once for each of its columns of diseases."""
    for source in options.code_map:
        if isinstance(source, Mapping):
            pairs = [(code, disease) for code, value in source.items() for disease in _several(value)]
            source = pd.DataFrame(pairs, columns=["code", "disease"])
        table = open_table(source, "map", options.headers("map"), options)
        roles = table.roles("map", "code", "disease")
        for n, column in enumerate(table.columns_of("map", "disease", roles)):
            # The label and the sex beside several diseases cannot describe them all.
            wanted = {role: at for role, at in roles.items() if not n or role in ("code", "vocabulary")}
            rows = table.read(wanted | {"disease": column}, limits.MAP_ROWS)
            if not len(rows):
                raise DxtopicsError(f"The map is empty: {table.name} has no rows.")
            yield rows


def _phecode_spelling(maps: list[Rows]) -> Callable[[str], str]:
    """Return what gives a phecode the maps' fullest spelling of it. The published files have both 070.4 and 70.4."""
    names = {name for rows in maps for name in rows.codes("disease")[1] if name and _PHECODE.fullmatch(name)}
    whole = {int(part): part for part in sorted({name.partition(".")[0] for name in names}, key=len)}

    def respell(name: str) -> str:
        parts = _PHECODE.fullmatch(name)
        return whole.get(int(parts[1]), parts[1]) + (parts[2] or "") if parts else name

    return respell


def _entries(rows: Rows, facts: Facts, respell: Callable[[str], str]) -> Iterator[tuple[str, str, str]]:
    codes, diseases = _cells(rows.codes("code")), [name and respell(name) for name in _cells(rows.codes("disease"))]
    facts.learn(diseases, rows)
    implied = vocabulary_in_header(rows.table.header[rows.positions["code"]])
    names = _cells(rows.distinct("vocabulary")) if "vocabulary" in rows else [None] * len(rows)
    for code, name, disease in zip(codes, names, diseases, strict=True):
        if code:
            vocabulary = vocabulary_named(name)
            yield (implied if vocabulary is UNSTATED else vocabulary).name, code, disease or ""


def _read_facts(facts: Facts, options: Options, respell: Callable[[str], str]) -> None:
    """Add the `codes=` tables to what is known, with each code spelled as the cohort will spell it."""
    for source in options.codes:
        if isinstance(source, Mapping):
            source = pd.DataFrame(source.items(), columns=["code", "label"])
        table = open_table(source, "codes", options.headers("codes"), options)
        roles = table.roles("codes", "code", "label|group|sex|female_only|male_only|recorded|rollup")
        rows = table.read(roles, limits.MAP_ROWS)
        facts.learn([code and respell(code) for code in _cells(rows.codes("code"))], rows)


def _cells(distinct: tuple[Indices, list[str | None]]) -> list[str | None]:
    index, values = distinct
    return [values[n] for n in index.tolist()]


def _yes(rows: Rows, role: str) -> Floats:
    return rows.choices(role, YES_NO, "is neither yes nor no") if role in rows else np.full(len(rows), np.nan)


def _several(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
