"""The Medical Event Data Standard: one stream of (subject, time, code), in which births and deaths are events too."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dxtopics.arrays import Ints
from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import NATIONS
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import follow_up
from dxtopics.cohort.pipeline.people import add_deaths, join_people, person_ids, read_people, sex_meanings
from dxtopics.cohort.report import END_IS_LAST_RECORD, NOT_READ, OTHER_EVENT, printable
from dxtopics.cohort.tables.arrow import TEXT
from dxtopics.cohort.tables.cells import Rows, keyword
from dxtopics.cohort.tables.sources import open_table
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

_HEADERS = {"subjectid", "time", "code"}
_SUBJECT = ("subject_id", "patient_id")
_ICD = rf"ICD[-_/]*((?:9|10)(?:[-_]?(?:{NATIONS}))?)/+(.+)"
_DIAGNOSIS = re.compile(rf"(?:DIAGNOSIS|CONDITION)/+|(?={_ICD})", re.IGNORECASE)
_MAYBE_DIAGNOSIS = re.compile(
    r"diagnos|condition|problem|(?<![a-z])dx|^(snomed|read|ctv3|phecode|icd$|icd.?o)", re.IGNORECASE
)
_EDGE = re.compile(r"//(start|end)$", re.IGNORECASE)
_SEX = re.compile(r"(?:[^/]*[_/]+)?(?:GENDER|SEX)(?:_AT_BIRTH)?(?:[/_:]+(.*))?", re.IGNORECASE)
# Early versions of the standard used SNOMED's codes.
_BIRTH = re.compile(r"(MEDS_BIRTH|BIRTH|DOB|SNOMED/+(184099003|3950001))(//.*)?")
_DEATH = re.compile(r"(MEDS_DEATH|DEATH|SNOMED/+419620001)(/.*)?", re.IGNORECASE)
_KINDS_SHOWN = 20
_SUMMARY = {"birth_date": "min", "death_date": "min", "first": "min", "last": "max", "sex": "min", "other_sex": "max"}


def is_meds(path: Path) -> bool:
    """Tell whether this is the root folder of a MEDS dataset."""
    return path.is_dir() and any((path / "data").rglob("*.parquet"))


def read_meds(root: Path, extra: Table | None, deaths: Rows | None, coder: Coder) -> Cohort:
    """Read the diagnosis events. MEDS has no observation period, so the user must say what follow-up is."""
    options = replace(coder.options, code_prefix=coder.coding.code_prefix)
    if extra is None and (options.entry is None or options.end is None):
        raise DxtopicsError(
            "MEDS does not say when follow-up starts or ends, and it is never guessed. State entry= and end= "
            "(--entry, --end), each as a date, an age, or first_record and last_record for each person's first and "
            "last event of any kind; or give people= (--people) with entry and exit columns."
        )
    table = open_table(root / "data", "events", _HEADERS, options)
    columns = {"person": table.require(*_SUBJECT), "date": table.require("time"), "code": table.require("code")}
    people = _people(table, columns, options)
    first, last = people.pop("first"), people.pop("last")
    if options.entry == "first_record":
        people["entry_date"], options = first, replace(options, entry=None)
    if options.end == "last_record":
        people["exit_date"], options = last, replace(options, end=None)
        options.ledger.add("people", "note", END_IS_LAST_RECORD, len(people))
    if deaths is not None:
        people = add_deaths(people, deaths, options)
    if (splits := _metadata(root, "subject_splits", {"person": _SUBJECT, "split": ("split",)}, options)) is not None:
        row = splits.find("person", person_ids(people))
        options.ledger.add("people", "note", "in the split file but not in the data", row < 0)
        names = splits.text("split").to_pandas().set_axis(row)
        people["split"] = names[~names.index.duplicated()].reindex(people.index).astype("category")
    if extra is not None:
        people = join_people(people, read_people(extra, extra.roles("people", "person")), "the people table", options)
    followed = follow_up(people, options)
    labels = {}
    if (codes := _metadata(root, "codes", {"code": ("code",), "label": ("description",)}, options)) is not None:
        labels = dict(zip(codes.text("code").to_pylist(), codes.text("label", strict=False).to_pylist(), strict=True))
    return build_cohort(followed, _diagnoses(table.batches(columns, batch_size(followed)), labels, options), coder)


def _metadata(root: Path, name: str, columns: dict[str, tuple[str, ...]], options: Options) -> Rows | None:
    """Read an optional table of the metadata folder, if it has these columns."""
    path = root / "metadata" / f"{name}.parquet"
    if not path.exists():
        return None
    table = open_table(path, name, (), options)
    found = {role: n for role, names in columns.items() if (n := table.position(*names)) is not None}
    return table.read(found, limits.PEOPLE) if len(found) == len(columns) else None


def _people(table: Table, columns: dict[str, int], options: Options) -> pd.DataFrame:
    summaries, meanings = [], sex_meanings(options.sex_codes)
    unread_sex: set[str] = set()
    undated_deaths = 0
    for rows in table.batches(columns):
        index, values = rows.distinct("code")
        codes = [code or "" for code in values]
        born, died = (np.array([bool(kind.fullmatch(code)) for code in codes])[index] for kind in (_BIRTH, _DEATH))
        words = {code: keyword(match[1] or "") for code in codes if (match := _SEX.fullmatch(code))}
        unread_sex.update(code for code, word in words.items() if word not in meanings)
        sex = np.array([meanings.get(words.get(code, ""), np.nan) for code in codes])[index]
        days = rows.dates("date")
        undated_deaths += int(np.count_nonzero(died & np.isnan(days)))
        # Some sources date a person's fixed facts at birth, which is no sign of observation.
        seen = np.where(born | np.array([code in words for code in codes])[index], np.nan, days)
        events = {
            "birth_date": np.where(born, days, np.nan),
            "death_date": np.where(died, days, np.nan),
            **dict.fromkeys(["first", "last"], seen),
            **dict.fromkeys(["sex", "other_sex"], sex),
        }
        ids = rows.identifiers("person").to_pandas()
        summaries.append(pd.DataFrame(events).groupby(ids, sort=False).agg(_SUMMARY))
        limits.enforce(sum(map(len, summaries)), limits.PEOPLE, "people", "Read the dataset in parts.")
    if not summaries:
        raise DxtopicsError(f"The cohort is empty: {table.name} has no events.")
    people = pd.concat(summaries).groupby(level=0).agg(_SUMMARY).reset_index(names="person")
    # Ids are integers, and their order must not depend on how the dataset was sharded.
    people = people.iloc[np.argsort(people["person"].str.len(), kind="stable")].reset_index(drop=True)
    people["sex"] = people["sex"].where(people["sex"] == people.pop("other_sex"))
    options.ledger.add("people", "read", "", len(people))
    options.ledger.add("people", "note", "deaths with no time, which are ignored", undated_deaths)
    if unread_sex and people["sex"].isna().any():
        warn(
            f"Some people have no sex, and codes such as {min(unread_sex)!r} name none. Say what their last part means "
            "with sex_codes= (--sex-code), or give people= (--people) with a sex column."
        )
    return people.drop(columns=[name for name in ("death_date", "sex") if people[name].isna().all()])


def _diagnoses(batches: Iterator[Rows], labels: dict[str, str], options: Options) -> Iterator[Rows]:
    chosen = re.compile("|".join(map(re.escape, options.code_prefix))) if options.code_prefix else _DIAGNOSIS
    kinds: set[str] = set()
    any_diagnosis = False
    for rows in batches:
        index, codes = rows.distinct("code")
        parts = [_split(code or "", chosen) for code in codes]
        if not options.code_prefix:
            _note_unread(codes, np.bincount(index), chosen, options)
        wanted = np.array([part is not None for part in parts])[index]
        options.ledger.add("diagnoses", "read", "", ~wanted)
        options.ledger.add("diagnoses", "dropped", OTHER_EVENT, ~wanted)
        any_diagnosis |= bool(wanted.any())
        if not any_diagnosis:
            kinds.update(code.partition("/")[0] for code in codes if code and "/" in code)
        values = {
            "vocabulary": [part and part[0] for part in parts],
            "code": [part and part[1] for part in parts],
            "label": [labels.get(code or "") for code in codes],
        }
        yield rows.filter(wanted).assign(
            **{role: pa.array(cells, TEXT).take(index[wanted]) for role, cells in values.items()}
        )
    if not any_diagnosis:
        starts = ", ".join(map(printable, sorted(kinds)[:_KINDS_SHOWN]))
        raise DxtopicsError(
            f"No event is a diagnosis. The codes start with: {starts}. "
            "Say which are diagnoses with code_prefix= (--code-prefix)."
        )


def _note_unread(codes: list[str | None], rows: Ints, chosen: re.Pattern[str], options: Options) -> None:
    """Name the kinds of event that may be diagnoses too. SNOMED and Read also code procedures and findings."""
    for code, count in zip(codes, rows, strict=True):
        if code and "/" in code and not (chosen.match(code) or _BIRTH.fullmatch(code) or _DEATH.fullmatch(code)):
            kind = code.partition("/")[0]
            if _MAYBE_DIAGNOSIS.search(kind):
                reason = f"{NOT_READ}codes that start {printable(kind)}/, unless code_prefix= names them"
                options.ledger.add("diagnoses", "note", reason, count)


def _split(code: str, chosen: re.Pattern[str]) -> tuple[str | None, str] | None:
    """Return the vocabulary and the code proper of an event such as DIAGNOSIS//ICD//9//49390, if it is a diagnosis."""
    # A condition that was taken from OMOP is two events, of which its end is no diagnosis.
    edge = _EDGE.search(code)
    code = code[: edge.start()] if edge else code
    if not (prefix := chosen.match(code)) or (edge and edge[1].lower() == "end"):
        return None
    if icd := re.search(rf"(?:^|/){_ICD}", code, re.IGNORECASE):
        return f"ICD{icd[1]}", icd[2]
    return None, code[prefix.end() :].lstrip("/") if chosen is _DIAGNOSIS else code
