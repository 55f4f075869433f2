"""The user's own tables about codes: maps from codes to diseases, and diseases' labels and sexes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.cohort import limits
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options, as_list
from dxtopics.cohort.pipeline.people import SEX_WORDS
from dxtopics.cohort.pipeline.vocabularies import ICD9, ICD10, bare, vocabulary_name
from dxtopics.cohort.tables.cells import YES_NO, Rows, keyword
from dxtopics.cohort.tables.sources import open_table
from dxtopics.errors import DxtopicsError

_DISEASE_SEX = SEX_WORDS | dict.fromkeys(["both", "all", "any", "either", "none"], 2.0)
_DISEASE_SEX |= {"female only": 0.0, "male only": 1.0}


@dataclass
class Facts:
    """What is known about diseases, by code. Later statements replace earlier ones."""

    label: dict[str, str] = field(default_factory=dict)
    sex: dict[str, str | None] = field(default_factory=dict)
    recorded: dict[str, bool] = field(default_factory=dict)

    def learn(self, codes: list[str | None], rows: Rows) -> None:
        """Take in the label, sex and recorded columns of rows that are about these codes."""
        if "label" in rows:
            labels = _cells(rows.distinct("label", strict=False))
            self.label |= {code: label for code, label in zip(codes, labels, strict=True) if code and label}
        sex = np.full(len(rows), np.nan)
        if "sex" in rows:
            sex = rows.choices("sex", _DISEASE_SEX, "is not female, male or both")
        elif "female_only" in rows or "male_only" in rows:
            female, male = (_yes(rows, f"{name}_only") == 1 for name in SEXES)
            sex = np.where(female == male, 2, male)
        self.sex |= {code: (*SEXES, None)[int(n)] for code, n in zip(codes, sex, strict=True) if code and n >= 0}
        recorded = _yes(rows, "recorded")
        self.recorded |= {code: bool(n) for code, n in zip(codes, recorded, strict=True) if code and n >= 0}


def read_facts(facts: Facts, options: Options, respell: Callable[[str], str]) -> None:
    """Add the `codes=` tables to what is known, with each code spelled as the cohort will spell it."""
    for source in options.codes:
        if isinstance(source, Mapping):
            source = pd.DataFrame(source.items(), columns=["code", "label"])
        table = open_table(source, "codes", options.headers("codes"), options)
        rows = table.read(table.roles("codes", "code", "label|sex|female_only|male_only|recorded"), limits.MAP_ROWS)
        facts.learn([code and respell(code) for code in _cells(rows.codes("code"))], rows)


def disease_sex(value: str | None) -> str | None:
    """Read one value of `single_sex=`."""
    if keyword(value) not in _DISEASE_SEX:
        raise DxtopicsError(f"single_sex (--single-sex) maps a code to female, male or both, not to {value!r}.")
    return (*SEXES, None)[int(_DISEASE_SEX[keyword(value)])]


class CodeMap:
    """Source codes to diseases, one to many and by vocabulary, whatever their dots and case."""

    def __init__(self, facts: Facts, options: Options) -> None:
        self.level = options.map_level
        self.examples: list[str] = []
        # bare code -> (vocabulary, code as written) -> diseases
        self._entries: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))
        for source in options.code_map:
            if isinstance(source, Mapping):
                pairs = [(code, disease) for code, value in source.items() for disease in _several(value)]
                source = pd.DataFrame(pairs, columns=["code", "disease"])
            table = open_table(source, "map", options.headers("map"), options)
            rows = table.read(table.roles("map", "code", "disease"), limits.MAP_ROWS)
            if not len(rows):
                raise DxtopicsError(f"The map is empty: {table.name} has no rows.")
            self._add(rows, facts)

    def diseases(self, code: str, vocabulary: str) -> list[str] | None:
        """Return a code's diseases, or None if it matches entries that disagree, as V10.0 does in ICD-9 and ICD-10."""
        spellings = {bare(code, name) for name in ([vocabulary] if vocabulary else ["", ICD9, ICD10])}
        entries = {
            (name, written): diseases
            for spelling in spellings
            for (name, written), diseases in self._entries.get(spelling, {}).items()
            if not vocabulary or name in (vocabulary, "")
        }
        matches = (
            [diseases for (_, written), diseases in entries.items() if written == code]
            or [diseases for (_, written), diseases in entries.items() if written.upper() == code.upper()]
            or list(entries.values())
        )
        answers = {self._one_level(diseases) for diseases in matches}
        return None if len(answers) > 1 else list(answers.pop()) if answers else []

    def _add(self, rows: Rows, facts: Facts) -> None:
        keys = rows.table.keys
        codes, diseases = _cells(rows.codes("code")), _cells(rows.codes("disease"))
        facts.learn(diseases, rows)
        implied = vocabulary_name(keys[rows.positions["code"]])
        names = _cells(rows.distinct("vocabulary")) if "vocabulary" in rows else [None] * len(rows)
        families = {name: vocabulary_name(name) or (implied if implied in (ICD9, ICD10) else "") for name in set(names)}
        level = 1 if self.level is None and "phecode" in keys[rows.positions["disease"]] else self.level
        for code, name, disease in zip(codes, names, diseases, strict=True):
            if code and disease:
                targets = self._entries[bare(code, families[name])][families[name], code]
                if isinstance(level, int):
                    disease = re.sub(rf"(\.\d{{{level}}})\d+$" if level else r"()\.\d+$", r"\1", disease)
                targets.add(disease)
                advice = "Check that the map's columns are the right way round."
                limits.enforce(len(targets), limits.DISEASES_PER_CODE, "diseases for one code in the map", advice)
        self.examples += [code for code in codes[:3] if code]

    def _one_level(self, diseases: set[str]) -> tuple[str, ...]:
        """Leave out each disease that is only the parent of another, such as 250 beside 250.2."""

        def is_parent(disease: str) -> bool:
            stem = re.escape(disease) + ("" if re.search(r"\.\d+$", disease) else r"\.")
            return any(re.fullmatch(stem + r"\d+", other) for other in diseases)

        return tuple(sorted(disease for disease in diseases if self.level == "all" or not is_parent(disease)))


def _cells(distinct: tuple[Any, list[str | None]]) -> list[str | None]:
    index, values = distinct
    return [values[n] for n in index.tolist()]


def _yes(rows: Rows, role: str) -> np.ndarray:
    return rows.choices(role, YES_NO, "is neither yes nor no") if role in rows else np.full(len(rows), np.nan)


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else as_list(value)
