"""Decide which diseases each source code stands for. Each distinct code is decided once, however many rows it has."""

from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from dxtopics.cohort import limits
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.pipeline.code_maps import CodeMap, Facts, disease_sex, read_facts
from dxtopics.cohort.pipeline.vocabularies import ICD9, ICD10, category, dotted, vocabulary_name
from dxtopics.cohort.tables.cells import Indices, Rows
from dxtopics.errors import DxtopicsError

_NO_CODE = "no code"
_UNMAPPED = "code is not in the map"
_AMBIGUOUS = "code matches entries of the map that disagree; state its vocabulary"


@dataclass
class _Decision:
    code: str
    diseases: list[int]
    dropped: str = ""
    rolled_up: bool = False
    rows: int = 0


class Coder:
    """Numbers diseases in the order in which they are met, and counts the rows behind each source code."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.vocabulary = vocabulary_name(options.vocabulary)
        self.facts = Facts()
        self.map = CodeMap(self.facts, options) if options.code_map else None
        if self.vocabulary not in ("", ICD9, ICD10) and self.map is None:
            raise DxtopicsError(
                f"Without a map, vocabulary (--vocabulary) is ICD9 or ICD10, not {options.vocabulary!r}."
            )
        read_facts(self.facts, options, self._respelled)
        self._single_sex = {self._respelled(str(code)): disease_sex(sex) for code, sex in options.single_sex.items()}
        self._decisions: dict[tuple[str | None, str | None], _Decision] = {}
        self._source_labels: dict[str, str] = {}
        self.numbers: dict[str, int] = {}
        self.sexes: list[int] = []  # by disease number: a position in SEXES, or -1 for both

    def translate(self, rows: Rows) -> tuple[NDArray[np.intp] | slice, Indices]:
        """Return which rows stand for a disease, each as often as it has diseases, and those diseases' numbers."""
        index, codes = rows.codes("code")
        if self.vocabulary == ICD9 and pa.types.is_integer(rows.data["code"].type):
            raise DxtopicsError(
                f"The ICD-9 codes of {rows.table.name} are stored as numbers, which lose leading zeros: "
                "038.11 turns into 381.1. Load them as text (dtype=str in pandas)."
            )
        keys: list[tuple[str | None, str | None]] = [(code, None) for code in codes]
        if "vocabulary" in rows:
            which, names = rows.distinct("vocabulary")
            index, pairs = pd.factorize(index.astype(np.int64) * len(names) + which)
            keys = [(codes[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
        advice = "Check that the code column holds diagnosis codes, and not ids or free text."
        limits.enforce(len(self._decisions.keys() | keys), limits.CODES, "different codes", advice)
        new = [n for n, key in enumerate(keys) if key not in self._decisions]
        for n in new:
            self._decisions[keys[n]] = self._decide(*keys[n])
        decisions = [self._decisions[key] for key in keys]
        if new and "label" in rows and self.map is None:
            self._learn_labels(rows, index, decisions)
        for decision, count in zip(decisions, np.bincount(index, minlength=len(keys)).tolist(), strict=True):
            decision.rows += count

        sizes = np.array([len(decision.diseases) for decision in decisions], dtype=np.intp)
        flat = np.array([number for decision in decisions for number in decision.diseases], dtype=np.int32)
        if (sizes == 1).all():
            return slice(None), flat[index]
        source = np.repeat(np.arange(len(index)), sizes[index])
        # Each copy of a row takes the next of its code's diseases.
        shift = np.cumsum(sizes)[index] - np.cumsum(sizes[index])
        return source, flat[np.arange(len(source)) + shift[source]]

    def close(self) -> tuple[tuple[tuple[str, int], ...], tuple[tuple[str, str, int], ...]]:
        """Enter the rows in the ledger, and return the unmapped codes and the diseases that share rows."""
        ledger, names = self.options.ledger, list(self.numbers)
        unmapped: Counter[str] = Counter()
        shared: Counter[tuple[str, str]] = Counter()
        for decision in self._decisions.values():
            if decision.dropped:
                ledger.add("diagnoses", "dropped", decision.dropped, decision.rows)
                unmapped[decision.code] += decision.rows * (decision.dropped != _NO_CODE)
            elif extra := len(decision.diseases) - 1:
                ledger.add("diagnoses", "added", "the map gives a code several diseases", decision.rows * extra)
                shared.update(
                    dict.fromkeys(combinations(sorted(names[n] for n in decision.diseases), 2), decision.rows)
                )
        commonest = tuple(sorted((+unmapped).items(), key=lambda item: (-item[1], item[0])))
        coded = [decision for decision in self._decisions.values() if decision.dropped != _NO_CODE]
        hint = "For OMOP, add source_codes=True (--source-codes)."
        if self.map is not None and commonest and not names:
            raise DxtopicsError(
                f"No code is in the map. The data have codes like {', '.join(code for code, _ in commonest[:5])}, and "
                f"the map like {', '.join(self.map.examples[:5])}. Check the columns and the vocabulary. {hint}"
            )
        if self.options.roll_up and coded:
            if not any(decision.rolled_up for decision in coded):
                raise DxtopicsError(f"roll_up (--roll-up) needs ICD codes, but these are like {coded[0].code}. {hint}")
            others = sum(decision.rows for decision in coded if not decision.rolled_up)
            ledger.add("diagnoses", "note", "not an ICD code, so not rolled up", others)
        if self.map is None:
            _warn_of_respellings(names)
        if idle := [code for code in self._single_sex if not any(_matches(name, code) for name in names)]:
            warn(f"single_sex (--single-sex) names codes that nobody has: {', '.join(idle[:5])}.")
        return commonest, tuple(sorted(((*pair, rows) for pair, rows in shared.items()), key=lambda x: (-x[2], x)))

    def describe(self, names: list[str]) -> pd.DataFrame:
        """Return the `codes` table of a cohort with these diseases."""
        labels = self._source_labels | self.facts.label
        columns = {
            "label": [labels.get(name) for name in names],
            "sex": [self._sex(name) for name in names],
            "recorded": [self.facts.recorded.get(name, True) for name in names],
        }
        return pd.DataFrame(columns, index=pd.Index(names, dtype="str"))

    def _decide(self, code: str | None, own_vocabulary: str | None) -> _Decision:
        if code is None:
            return _Decision("", [], _NO_CODE)
        vocabulary = vocabulary_name(own_vocabulary) or self.vocabulary
        full = dotted(code, vocabulary) or code
        rolled = category(code, vocabulary) if self.options.roll_up else None
        if self.map is None:
            # Where rows name their vocabularies, the same code may mean two things, as V10 does in ICD-9 and ICD-10.
            prefix = f"{vocabulary}:" if own_vocabulary and vocabulary not in (ICD10, self.vocabulary) else ""
            names: list[str] | None = [prefix + (rolled or full)]
        else:
            names = self.map.diseases(rolled or code, vocabulary)
        dropped = "" if names else _AMBIGUOUS if names is None else _UNMAPPED
        return _Decision(full, [self._number(name) for name in names or []], dropped, rolled is not None)

    def _number(self, name: str) -> int:
        if name not in self.numbers:
            self.numbers[name] = len(self.numbers)
            limits.enforce(len(self.numbers), limits.CODES, "different diseases", "Use a coarser map.")
            sex = self._sex(name)
            self.sexes.append(-1 if sex is None else SEXES.index(sex))
        return self.numbers[name]

    def _sex(self, name: str) -> str | None:
        if name in self._single_sex:
            return self._single_sex[name]
        patterns = (sex for pattern, sex in reversed(self._single_sex.items()) if _matches(name, pattern))
        return next(patterns, self.facts.sex.get(name))

    def _respelled(self, code: str) -> str:
        """Spell a code that the user names as the cohort will."""
        return code if self.map is not None or code.endswith("*") else dotted(code, self.vocabulary) or code

    def _learn_labels(self, rows: Rows, index: Indices, decisions: list[_Decision]) -> None:
        which, labels = rows.distinct("label", strict=False)
        labelled = np.flatnonzero(np.array([label is not None for label in labels], dtype=bool)[which])[::-1]
        first = np.full(len(decisions), -1)
        first[index[labelled]] = which[labelled]
        names = list(self.numbers)
        for decision, n in zip(decisions, first.tolist(), strict=True):
            # The label of I21.0 does not describe all of I21.
            if n >= 0 and decision.diseases and not (decision.rolled_up and len(decision.code) > 3):
                self._source_labels.setdefault(names[decision.diseases[0]], labels[n] or "")


def _warn_of_respellings(names: list[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (full := dotted(name, ICD10)) and first.setdefault(full, name) != name:
            warn(
                f"The codes {first[full]} and {name} count as two diseases, because codes are read as written. "
                "If they are one ICD code, give vocabulary='ICD10' (--vocabulary ICD10)."
            )
            return


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or ("*" in pattern and fnmatchcase(name, pattern))
