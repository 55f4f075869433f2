"""Find the columns of the user's own table of diagnoses, which may be wide: several codes side by side in a row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dxtopics.cohort.codes.vocabularies import ICD10, UNSTATED, Vocabulary, vocabulary_in_header
from dxtopics.cohort.options import warn
from dxtopics.cohort.report import printable
from dxtopics.cohort.tables.arrow import TEXT, as_mask
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

_CODE_HEADER = re.compile(r"code|diag|^[hb]dia|dx|icd|^read|ctv3|snomed|condition|cause")
_TIME_HEADER = re.compile(r"date|^age|age$|time|year|dt$")
_ABOUT_CODES = re.compile(r"type|version|flag|poa|desc|name|label|postcode|zipcode")
_SAMPLED_ROWS = 1_000


def looks_like_diagnoses(table: Table) -> bool:
    """Tell whether the headers suggest a column of codes and one of times."""
    return bool(_code_columns(table)) and any(map(_TIME_HEADER.search, table.keys))


def diagnosis_roles(table: Table, person: int | None = None) -> dict[str, int]:
    """Find the roles of a table of diagnoses. Further columns of codes are never left unread in silence."""
    if not table.options.named("diagnoses").get("code") and table.position("code") is None:
        for position in _code_columns(table):
            if len(alike := _numbered(table, position)) > 1:
                raise DxtopicsError(f"{table.name} has no column 'code'. {_advice(table, 'code', alike)}")
    if person is None:
        roles = table.roles("diagnoses", "person", "code", "age|date")
    else:
        roles = table.roles("diagnoses", "code", "age|date", ignore={"person"}) | {"person": person}
    wide = len(table.columns_of("diagnoses", "code", roles)) > 1
    for role in roles.keys() & ({"date", "age"} if wide else {"code"}):
        read = table.columns_of("diagnoses", role, roles)
        similar = {*_numbered(table, roles[role]), *(() if wide else _holding_other_codes(table, roles))}
        if len(read) == 1 and (unread := sorted(similar - set(roles.values()))):
            advice = _advice(table, role, sorted({*read, *unread}))
            warn(f"The column {table.header[unread[0]]!r} of {table.name} is not read. {advice}")
    return roles


def diagnosis_rows(
    table: Table, roles: Mapping[str, int], size: int, vocabulary: Vocabulary = UNSTATED
) -> Iterator[Rows]:
    """Yield one row for each code. `vocabulary` is that of a single column of codes, where its rows state none."""
    codes = table.columns_of("diagnoses", "code", roles)
    when = "date" if "date" in roles else "age"
    times = table.columns_of("diagnoses", when, roles)
    if len(times) not in (1, len(codes)):
        raise DxtopicsError(
            f"columns= (--column) names {len(codes)} for code and {len(times)} for {when}. Name one {when} for them "
            "all, or one for each code in the same order."
        )
    if len(codes) == 1:
        return (in_vocabulary(rows, vocabulary) for rows in table.batches(roles, size))
    # Side by side, icd9 and icd10 or read_2 and read_3 each have their own vocabulary.
    vocabularies = [vocabulary_in_header(table.header[n]) for n in codes]
    vocabularies = vocabularies if len(set(vocabularies)) > 1 else [vocabulary] * len(codes)
    shared = {role: n for role, n in roles.items() if role in ("person", "vocabulary")}
    return melted(
        table, shared, when, list(zip(codes, times * (len(codes) // len(times)), vocabularies, strict=True)), size
    )


def melted(
    table: Table, shared: Mapping[str, int], when: str, columns: Sequence[tuple[int, int, Vocabulary]], size: int
) -> Iterator[Rows]:
    """Yield a row for each filled cell of several columns, each given with its column of times and its vocabulary."""
    wanted = {f"code {code}": code for code, _, _ in columns} | {f"{when} {time}": time for _, time, _ in columns}
    for rows in table.batches({**shared, **wanted}, max(size // len(columns), 1)):
        filled = [as_mask(rows.text(f"code {code}").is_valid()) for code, _, _ in columns]
        # A row with no code at all is passed on once, so that the report counts it.
        filled[0] = filled[0] | ~np.any(filled, axis=0)
        for (code, time, vocabulary), keep in zip(columns, filled, strict=True):
            names = {role: role for role in shared} | {"code": f"code {code}", when: f"{when} {time}"}
            data = pa.table({role: rows.data[name] for role, name in names.items()})
            one = replace(rows, data=data, positions={role: rows.positions[name] for role, name in names.items()})
            yield in_vocabulary(one.filter(keep), vocabulary)


def in_vocabulary(rows: Rows, vocabulary: Vocabulary) -> Rows:
    """State the vocabulary of rows that have no column for it."""
    if vocabulary is UNSTATED or "vocabulary" in rows:
        return rows
    return rows.assign(vocabulary=pa.repeat(pa.scalar(vocabulary.name, TEXT), len(rows)))


def _numbered(table: Table, position: int) -> list[int]:
    """The columns whose headers differ from this one's only by a number at the end, as dx1 and dx2 do."""
    stems = [key.rstrip("0123456789") for key in table.keys]
    return [n for n, stem in enumerate(stems) if stem and stem == stems[position]]


def _code_columns(table: Table) -> list[int]:
    keys = enumerate(table.keys)
    return [
        n for n, key in keys if _CODE_HEADER.search(key) and not (_TIME_HEADER.search(key) or _ABOUT_CODES.search(key))
    ]


def _holding_other_codes(table: Table, roles: Mapping[str, int]) -> list[int]:
    """The columns such as `secondary_dx` whose first rows hold ICD-10 codes other than those that are read."""
    others = {str(n): n for n in _code_columns(table) if n not in roles.values()}
    rows = next(table.batches({"code": roles["code"], **others}, _SAMPLED_ROWS), None) if others else None
    if rows is None:
        return []
    rows = rows.take(np.arange(min(len(rows), _SAMPLED_ROWS)))
    cells = {role: rows.text(role, strict=False).fill_null("").to_pylist() for role in ("code", *others)}
    return [
        n
        for role, n in others.items()
        if any(
            ICD10.has_shape(other) and (not code or ICD10.has_shape(code)) and other[:3].upper() != code[:3].upper()
            for code, other in zip(cells["code"], cells[role], strict=True)
        )
    ]


def _advice(table: Table, role: str, positions: Sequence[int]) -> str:
    names = [printable(table.header[n]) for n in positions]
    flags = " ".join(f"--column {role}={name}" for name in names[:2]) + (" and so on" if len(names) > 2 else "")
    return f"If a row holds several diagnoses, name all of their columns: columns={{'{role}': {names}}} ({flags})."
