"""A map from source codes to diseases, which follows the hierarchy of both."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from dxtopics.cohort.codes.patterns import Pattern
from dxtopics.cohort.codes.vocabularies import CTV3, ICD10, KNOWN, READ, UNSTATED, Vocabulary, shapes, shown_by

_SHORTEST_CODE = 3
_DANISH_PREFIX = re.compile(r"\bD(?=[A-Z]\d)")

type Level = int | Literal["all"] | None
type _Listed = dict[tuple[str, str], set[str]]  # the diseases of each (vocabulary, code as written)


class Match(NamedTuple):
    """What a map makes of one code."""

    diseases: tuple[str, ...] = ()
    by_prefix: bool = False
    ambiguous: bool = False  # it matches entries that disagree


@dataclass(frozen=True, repr=False)
class CodeMap:
    """Source codes to diseases, one to many and by vocabulary.

    Attributes:
        entries: Sorted rows of vocabulary ("" if unstated), code or pattern, and disease ("" for none).
        level: How many decimals of a disease are kept. With "all", a disease also gives those above it.
        unrolled: Diseases that do not imply the one above them, which phecode 1.2 marks with `rollup` 0.
        phecodes: Whether the diseases are phecodes.
    """

    entries: tuple[tuple[str, str, str], ...]
    level: Level = None
    unrolled: tuple[str, ...] = ()
    phecodes: bool = False

    def __repr__(self) -> str:
        return f"CodeMap of {len(self.entries):,} rows"

    @cached_property
    def diseases(self) -> frozenset[str]:
        """Every disease that some code can give."""
        return frozenset(self._cut(disease) for _, _, disease in self.entries if disease)

    def implied_by(self, disease: str) -> list[str]:
        """Return the map's diseases that lie above this one, as 250.2 and 250 do above 250.21."""
        return [parent for parent in self._above(disease) if parent in self.diseases]

    def lists(self, code: str) -> bool:
        """Tell whether this very text is an entry with no vocabulary, so that matching it needs no guess."""
        return ("", code) in self._listed

    def look_up(self, code: str, vocabulary: Vocabulary, by_prefix: bool = True) -> Match:
        """Find a code's own entry, or else the nearest one above it. Every pattern that it fits counts too."""
        index, patterns = self._index(vocabulary)
        spelled = vocabulary.spell(code)
        keys = [] if spelled is None else vocabulary.lineage(spelled)
        if vocabulary is UNSTATED and shapes(code):
            keys = []  # Case and dots can matter in a code of that look.
        steps = next((n for n, key in enumerate(keys if by_prefix else keys[:1]) if key in index), None)
        entries = [] if steps is None else index[keys[steps]]
        if self.lists(code) and (vocabulary is UNSTATED or _family(vocabulary) not in shapes(code)):
            entries, steps = [("", code)], 0
        entries = [entry for entry in entries if entry[1] == code] or entries
        fitting = {
            disease for pattern, diseases in patterns if pattern.matches(spelled or code) for disease in diseases
        }
        answers = {self._at_level(listed | fitting) for listed in [self._listed[entry] for entry in entries] or [set()]}
        return Match(ambiguous=True) if len(answers) > 1 else Match(answers.pop(), by_prefix=bool(steps))

    def agrees_with(self, other: "CodeMap") -> bool:
        """Tell whether the two can serve one model: they share diseases, and give no code different ones."""
        if self is other or self == other:
            return True
        shared = self._listed.keys() & other._listed.keys()
        return (
            self.level == other.level
            and not self.diseases.isdisjoint(other.diseases)
            and all(self._at_level(self._listed[entry]) == other._at_level(other._listed[entry]) for entry in shared)
        )

    def __getstate__(self) -> dict[str, object]:
        """Leave the indexes out of a pickle: they are larger than the map."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _listed(self) -> _Listed:
        listed: _Listed = defaultdict(set)
        for vocabulary, code, disease in self.entries:
            listed[vocabulary, code].add(disease)
        return dict(listed)

    @cached_property
    def _indexes(self) -> dict[str, tuple[dict[str, list[tuple[str, str]]], list[tuple[Pattern, set[str]]]]]:
        return {}

    def _index(self, vocabulary: Vocabulary) -> tuple[dict[str, list[tuple[str, str]]], list[tuple[Pattern, set[str]]]]:
        """The entries that can be of this vocabulary: plain codes by their keys, and patterns."""
        if vocabulary.name not in self._indexes:
            index, patterns = defaultdict(list), []
            for (name, code), diseases in self._listed.items():
                if name not in ("", vocabulary.name) and (vocabulary is not UNSTATED or name in KNOWN):
                    continue
                pattern = Pattern.parse(_DANISH_PREFIX.sub("", code) if vocabulary is ICD10 else code)
                if not name and not self._could_be(vocabulary, pattern.low if pattern else code):
                    continue
                if pattern:
                    patterns.append((pattern, diseases))
                elif spelled := vocabulary.spell(code):
                    index[vocabulary.lineage(spelled)[0]].append((name, code))
            self._indexes[vocabulary.name] = dict(index), patterns
        return self._indexes[vocabulary.name]

    @cached_property
    def _shown(self) -> set[Vocabulary]:
        """The vocabularies that the entries with none stated give away."""
        return {shown for name, code in self._listed if not name and (shown := shown_by(code))}

    def _could_be(self, vocabulary: Vocabulary, code: str) -> bool:
        """An entry with no vocabulary is of any that it looks like. The other entries settle a doubt."""
        possible = set(shapes(code))
        if vocabulary is UNSTATED:
            return not possible
        if vocabulary.name not in KNOWN:
            return True
        family = _family(vocabulary)
        if family is READ and READ in self._shown:
            return True  # Beside codes that are filled with dots, G30 is one that is not.
        if possible:
            return family in (possible & self._shown or possible)
        # The start of a pattern is too short to have a look. Read codes, and both ICDs, can start with E or V.
        in_doubt = len(code) < _SHORTEST_CODE and (family is READ or code.startswith(("E", "V")))
        return not (in_doubt and self._shown) or family in self._shown

    @cached_property
    def _unrolled(self) -> frozenset[str]:
        return frozenset(self.unrolled)

    def _above(self, disease: str) -> list[str]:
        parents = []
        while disease not in self._unrolled and re.search(r"\.\d+$", disease):
            disease = disease[:-1].removesuffix(".")
            parents.append(disease)
        return parents

    def _cut(self, disease: str) -> str:
        if not isinstance(self.level, int):
            return disease
        levels = [disease, *self._above(disease)]
        return next((name for name in levels if len(name.partition(".")[2]) <= self.level), levels[-1])

    def _at_level(self, listed: Iterable[str]) -> tuple[str, ...]:
        diseases = {self._cut(disease) for disease in listed if disease}
        parents = {parent for disease in diseases for parent in self.implied_by(disease)}
        return tuple(sorted(diseases | parents if self.level == "all" else diseases - parents))


def _family(vocabulary: Vocabulary) -> Vocabulary:
    return READ if vocabulary is CTV3 else vocabulary
