"""Give a cohort that is already read the coding of a fit."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from dxtopics.cohort.codes.coding import Coding, Meaning
from dxtopics.cohort.codes.onsets import pack, settle_onsets, unpack
from dxtopics.cohort.codes.tally import Tally
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, UNSTATED, vocabulary_named
from dxtopics.cohort.cohort import Cohort, diagnosis_table
from dxtopics.cohort.report import REPEAT, CohortReport, Ledger
from dxtopics.errors import DxtopicsError

_TOO_MANY_FOR_CHANCE = 20
_READ_AGAIN = "Read the people again from their raw tables, with coding=fit.design.coding and no option about codes."


def recode(cohort: Cohort, coding: Coding | None, codes: Collection[str] = ()) -> Cohort:
    """Return the cohort as if it had been read with this coding. It is the same object if nothing needs to change.

    Args:
        cohort: People who were read in any way.
        coding: The coding of a fit, or None if it is unknown.
        codes: The fit's codes. A cohort may be rolled up where the fit was not, if these are all categories.

    Raises:
        DxtopicsError: If the coding needs something that the cohort no longer holds.
    """
    if coding is None or coding is cohort.coding or coding == cohort.coding:
        return cohort
    have = cohort.coding or Coding(min_records=coding.min_records)
    if problem := _lost_detail(have, coding, codes):
        raise DxtopicsError(f"These people's codes were read differently from the fit's: {problem}. {_READ_AGAIN}")
    if coding.as_written or (coding.code_map and have.code_map):
        return cohort
    if have.as_written and _has_the_diseases(cohort, coding, codes):
        return cohort
    meanings = [_meaning(name, have, coding) for name in cohort.codes.index]
    if all(meaning.diseases == (name,) for name, meaning in zip(cohort.codes.index, meanings, strict=True)):
        return cohort
    if coding.min_records > 1 and (coding.roll_up or coding.code_map):
        raise DxtopicsError(
            f"The fit counts {coding.min_records} records of a disease after rolling up or mapping its codes, and "
            f"these people's were counted before. {_READ_AGAIN}"
        )
    return _translated(cohort, coding, meanings)


def _lost_detail(have: Coding, wanted: Coding, codes: Collection[str]) -> str | None:
    if have.min_records != wanted.min_records:
        return f"with min_records={have.min_records}, not {wanted.min_records}"
    if have.code_map and wanted.code_map:
        if not wanted.code_map.agrees_with(have.code_map):
            return "with another map, or at another map_level"
        if have.roll_up != wanted.roll_up:
            return f"with roll_up={have.roll_up} before the map"
    elif have.roll_up and not wanted.roll_up and not have.code_map:
        finer = [code for _, code, _ in wanted.code_map.entries] if wanted.code_map else codes
        if any(map(_is_subcode, finer)):
            return "rolled up, which lost the digits that the fit needs"
    return None


def _is_subcode(name: str) -> bool:
    code = name.rpartition(":")[2]
    return any("." in (icd.spell(code) or "") for icd in (ICD10, ICD9) if icd.has_shape(code))


def _has_the_diseases(cohort: Cohort, coding: Coding, codes: Collection[str]) -> bool:
    """Tell whether codes that were read as written are the fit's diseases already, as simulated ones are."""
    names = cohort.codes.index[cohort.codes["recorded"]]
    if not names.isin([*codes, *(coding.code_map.diseases if coding.code_map else ())]).all():
        return False
    # Phecodes look like ICD-9 codes, so a few of the one may all happen to be the other.
    if cohort.coding and coding.code_map and len(names) < _TOO_MANY_FOR_CHANCE:
        for name in names:
            if _meaning(name, cohort.coding, coding).diseases not in ((), (name,)):
                raise DxtopicsError(
                    f"{name!r} could be a source code or one of the fit's diseases. If these people are mapped "
                    f"already, set cohort.coding = fit.design.coding. If not: {_READ_AGAIN}"
                )
    return True


def _meaning(name: str, have: Coding, wanted: Coding) -> Meaning:
    code, vocabulary = (name, UNSTATED) if have.code_map else have.source_of(name)
    return wanted.meaning(code, vocabulary_named(wanted.vocabulary) if vocabulary is UNSTATED else vocabulary)


def _translated(cohort: Cohort, coding: Coding, meanings: list[Meaning]) -> Cohort:
    """Give each row its code's diseases, and keep each person's first of each."""
    counts = np.bincount(cohort.diagnoses["code"].cat.codes, minlength=len(meanings))
    rows: Counter[Meaning] = Counter()
    for n in np.flatnonzero(counts):
        rows[meanings[n]] += int(counts[n])
    tally = Tally(coding, rows)
    tally.refuse_misreadings(needs_icd=False)
    links, codes = _new_codes(cohort.codes, meanings)

    def diseases(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(person=table["person"].cat.codes, code=table["code"].cat.codes).merge(links, on="code")

    every = diseases(cohort.diagnoses).sort_values(["person", "age", "disease"])
    first = every.drop_duplicates(["person", "disease"])
    person, code, age = (first[name].to_numpy() for name in ("person", "disease", "age"))
    unknown = diseases(cohort.unknown_onset)
    undated = np.unique(pack(unknown["person"].to_numpy(), unknown["disease"].to_numpy()))
    ledger = Ledger(line for line in cohort.report.lines if line[:2] != ("diagnoses", "note"))
    entry = cohort.people["entry_age"].to_numpy()
    keep, undated = settle_onsets((person, code, age), undated, entry, list(codes.index), coding.code_map, ledger)
    ledger.add("diagnoses", "dropped", REPEAT, len(every) - len(first))
    ledger.add("diagnoses", "kept", "", np.count_nonzero(keep) - len(cohort.diagnoses))
    report = tally.report()
    return Cohort(
        cohort.people,
        diagnosis_table(cohort.people, codes.index, person[keep], code[keep], age=age[keep]),
        diagnosis_table(cohort.people, codes.index, *unpack(undated)),
        codes,
        replace(report, lines=CohortReport.of([*ledger, *report.lines]).lines, files=cohort.report.files),
        coding,
    )


def _new_codes(old: pd.DataFrame, meanings: list[Meaning]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return which old code gives which disease, both by position, and the table of the diseases."""
    unrecorded = set(old.index[~old["recorded"]])
    # A code that was declared unrecordable is usually one of the fit's own diseases already.
    targets = [
        meaning.diseases or (name,) * (name in unrecorded) for name, meaning in zip(old.index, meanings, strict=True)
    ]
    links = pd.DataFrame([(n, name) for n, names in enumerate(targets) for name in names], columns=["code", "name"])
    names = pd.Index(sorted(set(links["name"])), dtype="str")
    recorded = links["name"][old["recorded"].to_numpy()[links["code"].to_numpy(int)]]
    codes = old.astype({"group": object}).reindex(names).assign(recorded=names.isin(recorded) & ~names.isin(unrecorded))
    return pd.DataFrame({"code": links["code"].astype(int), "disease": names.get_indexer(links["name"])}), codes
