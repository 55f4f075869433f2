"""Turn the code cells of a stream of rows into diseases. Each distinct cell is decided once, however common it is."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from dxtopics.cohort import limits
from dxtopics.cohort.codes.coding import Coding, Meaning
from dxtopics.cohort.codes.patterns import matches
from dxtopics.cohort.codes.tally import Tally
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.pipeline.code_tables import Facts, disease_sex
from dxtopics.cohort.report import CohortReport
from dxtopics.cohort.tables.arrow import Indices
from dxtopics.cohort.tables.cells import Rows
from dxtopics.errors import DxtopicsError


@dataclass
class _Decision:
    meanings: list[Meaning]
    diseases: list[int]
    rows: int = 0


class Coder:
    """Numbers diseases in the order in which they are met, and counts the rows behind each source code.

    With `verbatim`, the cells are the diseases of a cohort that was read before, and the coding is not applied again.
    """

    def __init__(self, coding: Coding, facts: Facts, options: Options, verbatim: bool = False) -> None:
        self.coding, self.facts, self.options, self.verbatim = coding, facts, options, verbatim
        self._single_sex = {
            str(code) if coding.code_map else coding.respelled(str(code)): disease_sex(sex)
            for code, sex in options.single_sex.items()
        }
        self._decisions: dict[tuple[str | None, str | None], _Decision] = {}
        self._source_labels: dict[str, str] = {}
        self.numbers: dict[str, int] = {}
        self.sexes: list[int] = []  # by disease number: a position in SEXES, or -1 for both

    def translate(self, rows: Rows) -> tuple[NDArray[np.intp] | slice, Indices]:
        """Return which rows stand for a disease, each as often as it has diseases, and those diseases' numbers."""
        index, codes = rows.codes("code")
        if self.coding.vocabulary == ICD9.name and pa.types.is_integer(rows.data["code"].type):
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
        if new and "label" in rows and self.coding.code_map is None:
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

    def close(self) -> CohortReport:
        """Refuse codes that cannot have been read rightly, and return the account of the others."""
        rows: Counter[Meaning] = Counter()
        for decision in self._decisions.values():
            for meaning in decision.meanings:
                rows[meaning] += decision.rows
            if decision.meanings:
                extra = decision.rows * (len(decision.meanings) - 1)
                self.options.ledger.add("diagnoses", "added", "a cell holds several codes", extra)
            else:
                self.options.ledger.add("diagnoses", "dropped", "no code", decision.rows)
        tally = Tally(self.coding, rows)
        if not self.verbatim:
            # A few new people may happen to have no ICD code. The fit then judges whether their history matches.
            tally.refuse_misreadings(needs_icd=self.options.coding is None and bool(self.options.roll_up))
        names = list(self.numbers)
        if self.coding.code_map is None:
            _warn_of_respellings(names)
        if idle := [code for code in self._single_sex if not any(matches(name, code) for name in names)]:
            warn(f"single_sex (--single-sex) names codes that nobody has: {', '.join(idle[:5])}.")
        return CohortReport(()) if self.verbatim else tally.report()

    def describe(self, names: list[str]) -> pd.DataFrame:
        """Return the `codes` table of a cohort with these diseases."""
        labels = self._source_labels | self.facts.label
        columns = {
            "label": [labels.get(name) for name in names],
            "sex": [self._sex(name) for name in names],
            "recorded": [self.facts.recorded.get(name, True) for name in names],
            "group": [self.facts.group.get(name) for name in names],
        }
        return pd.DataFrame(columns, index=pd.Index(names, dtype="str"))

    def _decide(self, cell: str | None, vocabulary: str | None) -> _Decision:
        if cell is None:
            return _Decision([], [])
        meanings = [Meaning(cell, (cell,))] if self.verbatim else self.coding.translate(cell, vocabulary)
        if self.options.coding is not None and self.coding.code_map is not None:
            # New people may come with the fit's own diseases, mapped beforehand.
            mapped = not meanings or meanings[0].diseases or cell not in self.coding.code_map.diseases
            meanings = meanings if mapped else [Meaning(cell, (cell,))]
        return _Decision(meanings, [self._number(name) for meaning in meanings for name in meaning.diseases])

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
        patterns = (sex for pattern, sex in reversed(self._single_sex.items()) if matches(name, pattern))
        return next(patterns, self.facts.sex.get(name))

    def _learn_labels(self, rows: Rows, index: Indices, decisions: list[_Decision]) -> None:
        which, labels = rows.distinct("label", strict=False)
        labelled = np.flatnonzero(np.array([label is not None for label in labels], dtype=bool)[which])[::-1]
        first = np.full(len(decisions), -1)
        first[index[labelled]] = which[labelled]
        for decision, n in zip(decisions, first.tolist(), strict=True):
            if n >= 0 and len(decision.meanings) == 1:
                meaning = decision.meanings[0]
                # The label of I21.0 does not describe all of I21.
                if not meaning.rolled_up or meaning.diseases[0].endswith(meaning.code):
                    self._source_labels.setdefault(meaning.diseases[0], labels[n] or "")


def _warn_of_respellings(names: list[str]) -> None:
    first: dict[str | None, str] = {}
    for name in filter(ICD10.has_shape, names):
        if (other := first.setdefault(ICD10.spell(name), name)) != name:
            warn(
                f"The codes {other} and {name} count as two diseases, because codes are read as written. "
                "If they are one ICD code, give vocabulary='ICD10' (--vocabulary ICD10)."
            )
            return
