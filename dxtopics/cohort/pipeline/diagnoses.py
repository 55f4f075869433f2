"""The one pipeline from a stream of diagnosis rows, in any format, to a cohort."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import limits
from dxtopics.cohort.codes.onsets import pack, settle_onsets, unpack
from dxtopics.cohort.cohort import Cohort, diagnosis_table
from dxtopics.cohort.options import warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.follow_up import DEATH_ALLOWANCE, FollowUp
from dxtopics.cohort.report import AFTER_EXIT, ENDS_AT_LAST_RECORD, HISTORY, REPEAT, CohortReport
from dxtopics.cohort.tables import dates, tables
from dxtopics.cohort.tables.arrow import Indices, as_mask
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR
from dxtopics.errors import DxtopicsError

# A birth known only to the year is put on 1 July, so a true record can precede it by half a year.
_BIRTH_ALLOWANCE = 183 / DAYS_PER_YEAR
NOT_A_MEMBER = "person is not in the people table"
COMPACT_ROWS = 16_000_000


def batch_size(people: FollowUp) -> int:
    """Each batch builds a hash table of the ids, so it must have enough rows to pay for that."""
    return max(tables.BATCH_ROWS, 2 * len(people.ids))


def build_cohort(people: FollowUp, batches: Iterable[Rows], coder: Coder, all_codes: bool = False) -> Cohort:
    """Reduce rows with `person`, `code`, `age` or `date`, and perhaps `vocabulary` and `label`, to first diagnoses.

    With `all_codes`, every code of the `codes=` tables is in the cohort, even if nobody has it.
    """
    records = _Records(people, coder)
    for rows, found in _one_ahead((rows, rows.find("person", people.ids)) for rows in batches):
        records.add(rows, found)
    return records.finish(all_codes)


def _one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Prepare the next item on another thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item


class _Records:
    """The records that can still become first diagnoses. Repeats are thrown out as they come, which bounds memory."""

    def __init__(self, people: FollowUp, coder: Coder) -> None:
        self.people, self.coder, self.options, self.ledger = people, coder, coder.options, coder.options.ledger
        self.min_records = 1 if coder.verbatim else coder.coding.min_records
        table = people.people
        self.exit = table["exit_age"].to_numpy()
        self.died = table["died"].to_numpy() if "died" in table else np.zeros(len(table), bool)
        self.sex = table["sex"].cat.codes.to_numpy() if "sex" in table else np.full(len(table), -1)
        self.recorded_at_exit, self.recorded_after_death = np.zeros((2, len(table)), bool)
        self.pieces: list[tuple[Indices, Indices, Floats]] = [
            (np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        ]
        self.undated: list[Ints] = [np.empty(0, np.int64)]
        self.matched = False

    def add(self, rows: Rows, found: Indices) -> None:
        """Take in a batch, given each row's position among all the ids."""
        self.ledger.add("diagnoses", "read", "", len(rows))
        self.matched |= bool((found >= 0).any())
        person = self.people.row_of_id[found]
        self._drop("person was dropped", (found >= 0) & (person < 0))
        if (found < 0).any():
            self._drop_strangers(rows.filter(found < 0))
        member = (found >= 0) & (person >= 0)
        rows, person = rows.filter(member), person[member]
        if not len(rows):
            return
        age = self._ages(rows, person)
        source, code = self.coder.translate(rows)
        person, age = person[source], age[source]

        keep = np.ones(len(code), bool)
        if max(self.coder.sexes, default=-1) >= 0:
            only, sex = np.array(self.coder.sexes, np.int8)[code], self.sex[person]
            keep = ~self._drop("disease of the other sex", (only >= 0) & (sex >= 0) & (only != sex))
        undated = self._drop("onset unknown: no date", keep & np.isnan(age))
        undated |= self._drop(
            "onset unknown: a placeholder date, or one before birth", keep & (age < -_BIRTH_ALLOWANCE)
        )
        self.undated.append(pack(person[undated], code[undated]))
        keep &= ~undated
        self.ledger.add("diagnoses", "moved", "dated just before birth, so put at birth", keep & (age < 0))
        age = np.maximum(age, 0)

        near_exit = np.flatnonzero(keep & (age > self.exit[person] - 1 / DAYS_PER_YEAR))
        keep[near_exit], age[near_exit] = self._end_at_exit(person[near_exit], age[near_exit])
        self.pieces.append((person[keep], code[keep], age[keep]))
        if sum(len(piece[0]) for piece in self.pieces[1:]) > max(COMPACT_ROWS, len(self.pieces[0][0]) // 2):
            self._compact()

    def finish(self, all_codes: bool) -> Cohort:
        """Pick each first diagnosis, number the codes in sorted order, and close the report."""
        from dxtopics.cohort.pipeline.earliest import sort_within_people

        table, about_codes = self.people.people, self.coder.close()
        person, code, age, unknown = self._first_diagnoses()
        unknown_person, unknown_code = unpack(unknown)
        met = np.array(list(self.coder.numbers), dtype=object)
        present = np.zeros(len(met), bool)
        present[code] = present[unknown_code] = True
        listed = [name for name, recorded in self.coder.facts.recorded.items() if all_codes or not recorded]
        codes = self.coder.describe(sorted({*met[present], *listed}))
        renumber = codes.index.get_indexer(pd.Index(met, dtype="str")).astype(np.int32)
        code = renumber[code]
        sort_within_people(person, code, age)
        unknown = np.sort(pack(unknown_person, renumber[unknown_code]))

        self._close_ledger(person, age, len(unknown))
        report = replace(about_codes, lines=CohortReport.of([*self.ledger, *about_codes.lines]).lines)
        if not self.matched and report.count("diagnoses", "dropped", NOT_A_MEMBER):
            raise DxtopicsError(
                "No id in the diagnoses is in the people table. Check that both person columns hold the same kind of "
                "id, written the same way: ids are compared as text."
            )
        if self.options.single_sex and "sex" not in table:
            warn("single_sex (--single-sex) has no effect, because the people have no sex column.")
        if not len(person):
            warn("The cohort has no diagnoses. Its report says what became of each row.")
        diagnoses = diagnosis_table(table, codes.index, person, code, age=age)
        undated = diagnosis_table(table, codes.index, *unpack(unknown))
        return Cohort(table, diagnoses, undated, codes, report, self.coder.coding)

    def _first_diagnoses(self) -> tuple[Indices, Indices, Floats, Ints]:
        """Return the person, code and age of each first diagnosis, and the pairs whose onset is unknown."""
        rank, need = self._compact(), self.min_records
        person, code, age = self.pieces.pop()
        if need > 1:
            too_few = np.count_nonzero(rank == 1) - np.count_nonzero(rank == need)
            self.ledger.add("diagnoses", "dropped", f"recorded on fewer than {need} days", too_few)
            self.ledger.add("diagnoses", "dropped", REPEAT, np.count_nonzero(rank != need) - too_few)
            person, code, age = person[rank == need], code[rank == need], age[rank == need]
        stands, unknown = settle_onsets(
            (person, code, age),
            np.unique(np.concatenate(self.undated)),
            self.people.people["entry_age"].to_numpy(),
            list(self.coder.numbers),
            self.coder.coding.code_map,
            self.ledger,
        )
        return (person, code, age, unknown) if stands.all() else (person[stands], code[stands], age[stands], unknown)

    def _drop(self, reason: str, rows: Flags) -> Flags:
        self.ledger.add("diagnoses", "dropped", reason, rows)
        return rows

    def _drop_strangers(self, rows: Rows) -> None:
        blank = rows.blank()
        self.ledger.add("diagnoses", "read", "", -np.count_nonzero(blank))
        self.ledger.add("diagnoses", "note", "blank rows, skipped", blank)
        ids = rows.identifiers("person")
        self._drop("no person", as_mask(ids.is_null()) & ~blank)
        self._drop(NOT_A_MEMBER, as_mask(ids.is_valid()))

    def _ages(self, rows: Rows, person: Indices) -> Floats:
        if "age" in rows:
            return rows.ages("age")
        if self.people.birth is None:
            raise DxtopicsError(
                "The diagnoses have dates, so the people table needs a birth_date or birth_year column."
            )
        days, birth = rows.dates("date"), self.people.birth[person]
        age = (days - birth) / DAYS_PER_YEAR
        if np.isnan(age).any():
            no_birth = np.isnan(birth) & ~np.isnan(days)
            rows.refuse("date", no_birth, "belongs to a person with no date of birth. Fill that in")
        # UK Biobank's placeholders travel into other formats. They count as such wherever they cannot be real dates.
        early = np.flatnonzero(age < 0)
        at_birth, in_year = early[days[early] == dates.AT_BIRTH], early[days[early] == dates.IN_BIRTH_YEAR]
        age[at_birth] = 0
        age[in_year] = (dates.middle_of_rest_of_year(birth[in_year]) - birth[in_year]) / DAYS_PER_YEAR
        self.ledger.add(
            "diagnoses", "moved", "placeholder date, put at or soon after birth", len(at_birth) + len(in_year)
        )
        future = np.flatnonzero(days == dates.IN_FUTURE)
        age[future[age[future] > self.exit[person[future]]]] = -np.inf
        return age

    def _end_at_exit(self, person: Indices, age: Floats) -> tuple[Flags, Floats]:
        """Decide which records near or past exit to keep, and at what age."""
        exit_age, died = self.exit[person], self.died[person]
        late = age > exit_age
        trailing = late & died & (age <= exit_age + DEATH_ALLOWANCE)
        self.ledger.add("diagnoses", "moved", "up to 60 days after death, so put at death", trailing)
        self.recorded_after_death[person[self._drop("more than 60 days after death", late & died & ~trailing)]] = True
        self._drop(AFTER_EXIT, late & ~died)
        self.recorded_at_exit[person[~late]] = True
        return ~late | trailing, np.minimum(age, exit_age)

    def _compact(self) -> NDArray[np.int8]:
        # Numba takes a moment to import, which a cohort built from clean tables should not pay.
        from dxtopics.cohort.pipeline.earliest import earliest_days

        person, code, age = (np.concatenate(column) for column in zip(*self.pieces, strict=True))
        self.pieces.clear()
        n_codes, days = len(self.coder.numbers), self.min_records
        rank: NDArray[np.int8] = earliest_days(person, code, age, len(self.exit), n_codes, days)
        self.ledger.add("diagnoses", "dropped", REPEAT, len(person) - len(rank))
        limits.enforce(len(rank), limits.FIRST_DIAGNOSES, "first diagnoses", "Roll up or map the codes.")
        self.pieces.append((person[: len(rank)].copy(), code[: len(rank)].copy(), age[: len(rank)].copy()))
        return rank

    def _close_ledger(self, person: Indices, age: Floats, unknown: int) -> None:
        add = self.ledger.add
        history = age <= self.people.people["entry_age"].to_numpy()[person]
        add("diagnoses", "read", "", 0)
        add("diagnoses", "kept", "", len(person))
        if self.options.run_in:
            in_run_in = history & (age > self.people.entry_before_run_in[person])
            add("diagnoses", "moved", "in the run-in, so history", in_run_in)
        add("diagnoses", "note", HISTORY, history)
        add("diagnoses", "note", "unknown onsets: the person is neither a case nor a control", unknown)
        add("people", "note", "conflict: diagnoses more than 60 days after death", self.recorded_after_death)
        add("people", "note", ENDS_AT_LAST_RECORD, self.recorded_at_exit & ~self.died)
