"""The account of what a coding made of some rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

from dxtopics.cohort.codes.certainty import shows_another_nation
from dxtopics.cohort.codes.coding import Coding, Meaning
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, READ, shown_by
from dxtopics.cohort.report import UNCONFIRMED, CohortReport, Ledger, printable
from dxtopics.errors import DxtopicsError

_EXAMPLES = 5
_OMOP_HINT = "For OMOP, add source_codes=True (--source-codes)."


@dataclass(frozen=True)
class Tally:
    """How many rows had each meaning under a coding."""

    coding: Coding
    rows: Counter[Meaning]

    def refuse_misreadings(self, needs_icd: bool) -> None:
        """Refuse a coding that does not suit these codes, or that had to guess what they are."""
        self._refuse_guesses()
        self._refuse_unknown_certainty()
        commonest = [meaning.code for meaning, _ in self.rows.most_common() if meaning.dropped != UNCONFIRMED][
            :_EXAMPLES
        ]
        codes = ", ".join(map(repr, commonest))
        if self.coding.code_map is not None and commonest and not any(meaning.diseases for meaning in self.rows):
            listed = ", ".join(repr(code) for _, code, _ in self.coding.code_map.entries[:_EXAMPLES])
            raise DxtopicsError(
                f"No code is in the map. The data have codes like {codes}, and the map like {listed}. "
                "Check the columns. State the data's vocabulary with vocabulary= (--vocabulary), and the map's in a "
                f"column named vocabulary. {_OMOP_HINT}"
            )
        if needs_icd and commonest and not any(meaning.rolled_up for meaning in self.rows):
            raise DxtopicsError(
                f"roll_up (--roll-up) needs ICD codes, but these are like {codes}. If they are a national spelling of "
                f"ICD, state it with vocabulary= (--vocabulary). {_OMOP_HINT}"
            )

    def report(self) -> CohortReport:
        """Return the report's lines about codes, with the codes that were lost and the diseases that share rows."""
        ledger = Ledger()
        shared: Counter[tuple[str, str]] = Counter()
        for meaning, rows in self.rows.items():
            if meaning.dropped:
                ledger.add("diagnoses", "dropped", meaning.dropped, rows)
            elif extra := len(meaning.diseases) - 1:
                ledger.add("diagnoses", "added", "the map gives a code several diseases", rows * extra)
                shared.update(dict.fromkeys(combinations(meaning.diseases, 2), rows))
            cut = self.coding.roll_up and meaning.dropped != UNCONFIRMED
            for applies, note in (
                (meaning.by_prefix, "mapped by prefix: the map lists only a code above it"),
                (meaning.misfit, "cannot be a code of its vocabulary"),
                (cut and not meaning.rolled_up, "not an ICD code, so not rolled up"),
            ):
                if applies:
                    ledger.add("diagnoses", "note", note, rows)
        return CohortReport(
            CohortReport.of(ledger).lines,
            unmapped=self._commonest(lambda meaning: meaning.dropped not in ("", UNCONFIRMED)),
            shared_rows=tuple(sorted(((*pair, rows) for pair, rows in shared.items()), key=lambda x: (-x[2], x))),
            misfits=self._commonest(lambda meaning: meaning.misfit),
        )

    def _commonest(self, chosen: Callable[[Meaning], bool]) -> tuple[tuple[str, int], ...]:
        codes: Counter[str] = Counter()
        for meaning in filter(chosen, self.rows):
            codes[meaning.code] += self.rows[meaning]
        return tuple(sorted((+codes).items(), key=lambda item: (-item[1], item[0])))

    def _refuse_unknown_certainty(self) -> None:
        doubtful = [meaning.written for meaning in self.rows if meaning.maybe_unconfirmed and meaning.diseases]
        if doubtful and not shows_another_nation(meaning.written for meaning in self.rows):
            raise DxtopicsError(
                f"The letter after {printable(doubtful[0])!r} means suspected or excluded in Germany, but not "
                "elsewhere. State the national version with vocabulary= (--vocabulary), or in a column named "
                "vocabulary: ICD10GM for Germany, or else ICD10CM, ICD10UK, ICD10SE, ICD10DK and so on."
            )

    def _refuse_guesses(self) -> None:
        """A code that was taken for ICD by its look stands only if the other codes with no vocabulary bear that out."""
        guessed = [meaning for meaning in self.rows if meaning.assumed]
        if not guessed:
            return
        shown = {shown_by(meaning.code): meaning.code for meaning in self.rows if meaning.unstated}
        advice = "State the vocabulary with vocabulary= (--vocabulary), or for each row in a column named vocabulary."
        if READ in shown and (alike := [meaning.code for meaning in guessed if "." not in meaning.code]):
            raise DxtopicsError(
                f"{shown[READ]!r} is a Read code, so {alike[0]!r} may be one too, and not the ICD code that it looks "
                f"like. {advice}"
            )
        versions = shown.keys() & {ICD9, ICD10}
        if doubtful := [meaning.code for meaning in guessed if meaning.doubtful and versions != {meaning.assumed}]:
            raise DxtopicsError(f"{doubtful[0]!r} could be ICD-9 or ICD-10, and means another thing in each. {advice}")
