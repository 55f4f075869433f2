"""The record of how a cohort's codes were read, and the one rule from a source code to its diseases."""

import json
from dataclasses import dataclass, fields
from typing import NamedTuple

from dxtopics.cohort.codes.certainty import certainty
from dxtopics.cohort.codes.code_map import CodeMap, Match
from dxtopics.cohort.codes.vocabularies import (
    ICD9,
    ICD10,
    KNOWN,
    READ,
    UNSTATED,
    Vocabulary,
    nation_named,
    shown_by,
    split_cell,
    vocabulary_named,
)
from dxtopics.cohort.report import AMBIGUOUS, UNCONFIRMED, UNMAPPED
from dxtopics.errors import DxtopicsError


class Meaning(NamedTuple):
    """What one source code stands for, and how that was decided."""

    code: str  # in its vocabulary's spelling
    diseases: tuple[str, ...]
    dropped: str = ""  # why it stands for none
    rolled_up: bool = False
    by_prefix: bool = False
    misfit: bool = False  # it cannot be of the vocabulary that was stated for it
    unstated: bool = False  # no vocabulary was stated for it
    assumed: Vocabulary | None = None  # the ICD version that it was taken to be of, by its look
    doubtful: bool = False  # it looks like the other version too, and would mean something else there
    written: str = ""  # the code as it came
    maybe_unconfirmed: bool = False  # it lost a letter that in Germany means suspected or excluded


@dataclass(frozen=True)
class Coding:
    """How codes became diseases. A fit keeps its cohort's coding, so that new people are read in the same way.

    It holds the options and the map, and nothing that was seen in anyone's records. The attributes are the options of
    `read_cohort` with the same names, and `nation` is the national version that `vocabulary=` named, such as "GM".
    """

    vocabulary: str = ""
    roll_up: bool = False
    code_map: CodeMap | None = None
    min_records: int = 1
    source_codes: bool = False
    code_prefix: tuple[str, ...] = ()
    nation: str = ""

    def to_json(self) -> str:
        """Return the text that `from_json` reads back."""
        return json.dumps(self, default=lambda record: {f.name: getattr(record, f.name) for f in fields(record)})

    @classmethod
    def from_json(cls, text: str) -> "Coding":
        """Read what `to_json` wrote."""
        try:
            saved = json.loads(text)
            if (table := saved["code_map"]) is not None:
                lists = {"entries": tuple(map(tuple, table["entries"])), "unrolled": tuple(table["unrolled"])}
                saved["code_map"] = CodeMap(**table | lists)
            return cls(**saved | {"code_prefix": tuple(saved["code_prefix"])})
        except (ValueError, TypeError, KeyError):
            raise DxtopicsError("The saved coding is damaged, or a later version of dxtopics wrote it.") from None

    @property
    def as_written(self) -> bool:
        """Whether each code is its own disease, spelled as it came."""
        return not (self.vocabulary or self.roll_up or self.code_map)

    def translate(self, cell: str, stated: str | None) -> list[Meaning]:
        """Return the meaning of each code in a cell, whose row states the vocabulary of this name or none."""
        vocabulary = vocabulary_named(stated)
        vocabulary = vocabulary_named(self.vocabulary) if vocabulary is UNSTATED else vocabulary
        whole = self.code_map is not None and self.code_map.lists(cell)
        return [
            self.meaning(code, vocabulary, nation_named(stated))
            for code in ([cell] if whole else split_cell(cell, vocabulary))
        ]

    def meaning(self, code: str, vocabulary: Vocabulary, nation: str = "") -> Meaning:
        """Return what one code stands for. A prefix such as `ICD9:` states its vocabulary."""
        prefix, _, rest = code.partition(":")
        if rest and not self.as_written and (named := vocabulary_named(prefix)).name in KNOWN and not prefix.isdigit():
            code, vocabulary, nation = rest.strip(), named, nation_named(prefix) or nation
        listed = self.code_map is not None and self.code_map.lists(code) and not self.roll_up
        if listed or not (vocabulary is ICD10 or (vocabulary is UNSTATED and not self.as_written)):
            return self._meaning_in(code, vocabulary)
        marks = certainty(code, nation or self.nation)
        if marks.unconfirmed:
            return Meaning(code, (), UNCONFIRMED, written=code)
        meaning = self._meaning_in(marks.code, vocabulary)
        loses_letter = meaning.rolled_up or self.code_map is not None or " " in code
        return meaning._replace(written=code, maybe_unconfirmed=marks.in_doubt and loses_letter)

    def _meaning_in(self, code: str, vocabulary: Vocabulary) -> Meaning:
        if vocabulary is UNSTATED:
            return self._guess(code)._replace(unstated=True)
        spelled = vocabulary.spell(code)
        rolled = vocabulary.category(spelled) if spelled and self.roll_up else None
        if self.code_map is not None:
            match = self.code_map.look_up(rolled or code, vocabulary)
        else:
            match = Match((code if spelled is None else self._name(rolled or spelled, vocabulary),))
        return _meaning(spelled or code, match)._replace(rolled_up=rolled is not None, misfit=spelled is None)

    def respelled(self, code: str) -> str:
        """Spell a code that the user names, in a table of labels say, as a cohort with no map will spell it."""
        vocabulary = vocabulary_named(self.vocabulary)
        spelled = None if "*" in code else vocabulary.spell(code)
        return code if spelled is None or vocabulary is UNSTATED else self._name(spelled, vocabulary)

    def source_of(self, name: str) -> tuple[str, Vocabulary]:
        """Return the code and vocabulary behind a disease's name, where no map made that name."""
        prefix, _, code = name.partition(":")
        if code and prefix in KNOWN:
            return code, KNOWN[prefix]
        stated = [ICD9, ICD10] if self.vocabulary == ICD9.name else [ICD10] if self.vocabulary else []
        return name, next((icd for icd in stated if icd.spell(name) == name), UNSTATED)

    def _name(self, code: str, vocabulary: Vocabulary) -> str:
        """Put the vocabulary before a code that could be mistaken: V10 is in both ICD-9 and ICD-10."""
        if self.vocabulary == ICD9.name:
            plain = vocabulary is ICD9 or (vocabulary is ICD10 and not ICD9.has_shape(code))
        else:
            plain = vocabulary is ICD10
        return code if plain else f"{vocabulary.name}:{code}"

    def _guess(self, code: str) -> Meaning:
        """With no vocabulary, a code is taken for ICD only to be rolled up or mapped. `Tally` checks such guesses."""
        table = self.code_map
        versions: list[Vocabulary] = [icd for icd in (ICD10, ICD9) if icd.has_shape(code)]
        if table is None and not (self.roll_up and versions):
            return Meaning(code, (code,))
        if table is not None and (not versions or (table.lists(code) and not self.roll_up)):
            return self._as_listed(code, table, versions)
        readings = {}
        for icd in versions:
            spelled = icd.spell(code) or code
            rolled = icd.category(spelled) if self.roll_up else None
            # Bare digits are as likely an id as an ICD-9 code, and an id's first digits mean nothing.
            match = table.look_up(rolled or code, icd, not code.isdigit()) if table else Match((rolled or code,))
            readings[icd] = _meaning(code, match)._replace(rolled_up=self.roll_up)
        answers = {reading.diseases for reading in readings.values()}
        fruitful = [icd for icd in versions if readings[icd].diseases]
        if not fruitful:
            return readings[versions[0]]
        if table is not None and len(answers - {()}) > 1:
            return Meaning(code, (), AMBIGUOUS)
        return readings[fruitful[0]]._replace(assumed=fruitful[0], doubtful=len(answers) > 1)

    def _as_listed(self, code: str, table: CodeMap, versions: list[Vocabulary]) -> Meaning:
        """Match a code that the map lists as it is written, or that is no ICD code."""
        if shown_by(code) is READ and not table.lists(code):
            return _meaning(code, table.look_up(code, READ, by_prefix=False))
        match = table.look_up(code, UNSTATED)
        # The patterns of its vocabulary count too.
        fuller = (found for icd in versions if set((found := table.look_up(code, icd)).diseases) > set(match.diseases))
        return _meaning(code, next(fuller, match))


def _meaning(code: str, match: Match) -> Meaning:
    dropped = AMBIGUOUS if match.ambiguous else "" if match.diseases else UNMAPPED
    return Meaning(code, match.diseases, dropped, by_prefix=match.by_prefix and not dropped)
