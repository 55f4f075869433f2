"""UK Biobank's sources of diagnoses, each turned into rows of person, code, vocabulary and date."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import limits
from dxtopics.cohort.codes.vocabularies import CTV3, ICD9, ICD10, READ
from dxtopics.cohort.formats.diagnosis_columns import in_vocabulary, melted
from dxtopics.cohort.formats.ukb_fields import CODE_FIELDS, EPISODE_DATES, FIRST_OCCURRENCES, Columns
from dxtopics.cohort.tables.arrow import TEXT, as_dates, as_mask
from dxtopics.cohort.tables.cells import Rows
from dxtopics.errors import DxtopicsError

_WIDE_CELLS = 20_000_000
_WIDE_DATE = "date first reported"


def first_occurrences(columns: Columns) -> Iterator[Rows]:
    """Turn each filled first-occurrence cell into a diagnosis row."""
    table, fields = columns.table, columns.of_fields(FIRST_OCCURRENCES)
    positions = {f"date {n}": n for n in fields}
    roles = list(positions)
    codes = pa.array([FIRST_OCCURRENCES[field.number] for field in fields.values()], TEXT)
    labels = pa.array([field.label for field in fields.values()], TEXT)
    for rows in table.batches({"person": columns.person, **positions}, max(_WIDE_CELLS // len(roles), 1)):
        ids = rows.identifiers("person")
        # Cells of one type are parsed together: one pass a column would spend its time on a thousand small calls.
        types = [rows.data[role].type for role in roles]
        for kind in dict.fromkeys(types):
            alike = np.flatnonzero([other == kind for other in types])
            chunks = [chunk for n in alike for chunk in rows.data[roles[n]].chunks]
            cells = pa.chunked_array(chunks, kind)
            field, row = np.divmod(np.flatnonzero(as_mask(cells.is_valid())), len(rows))
            filled = replace(rows, data=pa.table({_WIDE_DATE: cells.drop_null()}), lines=rows.lines[row])
            days = filled.dates(_WIDE_DATE)
            dated = ~np.isnan(days)
            field, row = alike[field[dated]], row[dated]
            data = {"person": ids.take(row), "code": codes.take(field), "label": labels.take(field)}
            data["date"] = as_dates(days[dated])
            yield in_vocabulary(Rows(table, pa.table(data), rows.lines[row], {}), ICD10)


def coded_fields(columns: Columns, number: int) -> Iterator[Rows]:
    """Date each code of a field such as 41270 by the cell at the same instance and place in its field of dates."""
    date_field, vocabulary = CODE_FIELDS[number]
    codes, dates = columns.of_fields({number}), columns.of_fields({date_field})
    wanted = {"person": columns.person} | {f"code {n}": n for n in codes} | {f"date {n}": n for n in dates}
    date_at = {(field.instance, field.place): n for n, field in dates.items()}
    for rows in columns.table.batches(wanted, max(_WIDE_CELLS // len(wanted), 1)):
        found = []
        for n, field in codes.items():
            row, place, cells = _listed(_icd_cells(rows, f"code {n}"))
            days = np.full(len(row), np.nan)
            for step, at in pd.Series(place).groupby(place).indices.items():
                if (column := date_at.get((field.instance, field.place + step))) is not None:
                    days[at] = rows.only(f"date {column}").take(row[at]).dates(f"date {column}")
            found.append((row, cells, days))
        row = np.concatenate([part[0] for part in found])
        data = {
            "person": rows.identifiers("person").take(row),
            "code": pa.concat_arrays([part[1] for part in found]),
            "date": as_dates(np.concatenate([part[2] for part in found])),
        }
        yield in_vocabulary(Rows(columns.table, pa.table(data), rows.lines[row], {}), vocabulary)


def _listed(cells: pa.Array) -> tuple[Ints, Ints, pa.Array]:
    """Return the row, the place in its cell, and the text of every code. A cell may be `A|B` or `["A","B"]`."""
    filled = np.flatnonzero(as_mask(cells.is_valid()))
    text = pc.replace_substring_regex(cells.take(filled), r"""["']\s*,\s*["']""", "|")
    # A comma separates codes only where no disease's name stands beside them.
    text = pc.if_else(pc.match_substring_regex(text, "[a-z]{3}"), text, pc.replace_substring_regex(text, "[,;]", "|"))
    lists = pc.split_pattern(pc.utf8_trim(text, "[]\"' "), "|")
    owner = pc.list_parent_indices(lists).to_numpy()
    place = np.arange(len(owner)) - lists.offsets.to_numpy()[owner]
    codes = pc.utf8_trim_whitespace(lists.flatten())
    written = as_mask(pc.not_equal(codes, ""))
    return filled[owner[written]], place[written], codes.filter(written)


def primary_care(columns: Columns, size: int) -> Iterator[Rows]:
    """Read `gp_clinical`, where each row has a code in one of the two versions of Read."""
    date = columns.require("event_dt")
    versions = [
        (n, date, read) for name, read in (("read_2", READ), ("read_3", CTV3)) if (n := columns.named(name)) is not None
    ]
    return melted(columns.table, {"person": columns.person}, "date", versions, size)


def hospital(columns: Columns, episodes: Sequence[Columns], ids: pa.Array, size: int) -> Iterator[Rows]:
    """Date each hesin_diag row by its episode, from its own columns if the tables were joined, or else from hesin."""
    wanted = {name: n for name in ("diag_icd10", "diag_icd9") if (n := columns.named(name)) is not None}
    wanted |= {"person": columns.person} | columns.episode_dates
    joined = bool(columns.episode_dates)
    if not joined and len(episodes) != 1:
        raise DxtopicsError(
            f"{columns.table.name} has no dates: they are in the hesin table. Give both tables as a list (or with "
            "--also), or join them on eid and ins_index so that each row has its epistart."
        )
    if not joined:
        keyed = {"person": episodes[0].person, "episode": episodes[0].require("ins_index")}
        dated = episodes[0].table.read(keyed | episodes[0].episode_dates, limits.EPISODES)
        if not len(dated):
            raise DxtopicsError(f"{episodes[0].table.name} has no episodes, so no hospital diagnosis can be dated.")
        keys, dates = _episode_keys(dated, ids), as_dates(_first_date(dated))
        wanted["episode"] = columns.require("ins_index")
        size = max(size, len(dated))
    for rows in columns.table.batches(wanted, size):
        date = as_dates(_first_date(rows)) if joined else dates.take(pc.index_in(_episode_keys(rows, ids), keys))
        new, old = (_icd_cells(rows, name) for name in ("diag_icd10", "diag_icd9"))
        vocabulary = pc.if_else(new.is_valid(), ICD10.name, pc.if_else(old.is_valid(), ICD9.name, None))
        yield rows.assign(date=date, code=pc.coalesce(new, old), vocabulary=vocabulary)


def _icd_cells(rows: Rows, role: str) -> pa.Array:
    if role not in rows:
        return pa.nulls(len(rows), TEXT)
    if rows.data[role].null_count < len(rows) and pa.types.is_integer(rows.data[role].type):
        header = rows.table.header[rows.positions[role]]
        raise DxtopicsError(
            f"{header} of {rows.table.name} is stored as numbers, which lose leading zeros. Load it as text."
        )
    index, codes = rows.codes(role)
    return pa.array(codes, TEXT).take(index)


def _episode_keys(rows: Rows, ids: pa.Array) -> pa.Array:
    person = rows.find("person", ids)
    return pa.array(rows.numbers("episode") * len(ids) + person, mask=person < 0)


def _first_date(rows: Rows) -> Floats:
    return rows.first_date([f"{name} date" for name in EPISODE_DATES])
