"""Which first diagnoses stand, where a disease also has an undated record or lies above another that came first."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import limits
from dxtopics.cohort.codes.code_map import CodeMap
from dxtopics.cohort.report import REPEAT, Ledger


def pack(person: Ints, code: Ints) -> Ints:
    """Pack a person and a disease into one sortable number."""
    return np.asarray(person.astype(np.int64) * limits.CODES + code)


def unpack(pairs: Ints) -> tuple[Ints, Ints]:
    """Return the people and the diseases of packed pairs."""
    return np.divmod(pairs, limits.CODES)


def settle_onsets(
    first: tuple[Ints, Ints, Floats],
    undated: Ints,
    entry: Floats,
    names: Sequence[str],
    code_map: CodeMap | None,
    ledger: Ledger,
) -> tuple[Flags, Ints]:
    """Return which first diagnoses stand, and the packed pairs whose onset stays unknown.

    `first` holds the person, disease and age of each first dated record. People index `entry`, and diseases `names`.
    """
    person, code, age = first
    gone = np.zeros(len(person), bool)
    if len(undated):
        # A dated record by entry shows that the disease is history. One after entry may not be its onset.
        rows = np.flatnonzero(np.isin(person, unpack(undated)[0]))
        rows = rows[np.isin(pack(person[rows], code[rows]), undated)]
        history = rows[age[rows] <= entry[person[rows]]]
        undated = np.setdiff1d(undated, pack(person[history], code[history]))
        gone[rows], gone[history] = True, False
        ledger.add("diagnoses", "dropped", "onset unknown: the same disease also has an undated record", gone)
    if code_map is not None and code_map.level != "all" and len(links := _links(names, code_map)):
        implied = _implied(first, undated, entry, links) & ~gone
        ledger.add("diagnoses", "dropped", f"{REPEAT}: the person already had a disease below it", implied)
        gone |= implied
    return ~gone, undated


def _links(names: Sequence[str], code_map: CodeMap) -> pd.DataFrame:
    number = {name: n for n, name in enumerate(names)}
    pairs = [(n, number[above]) for name, n in number.items() for above in code_map.implied_by(name) if above in number]
    return pd.DataFrame(pairs, columns=["child", "parent"])


def _implied(first: tuple[Ints, Ints, Floats], undated: Ints, entry: Floats, links: pd.DataFrame) -> Flags:
    """Someone with systolic heart failure at 55, or since nobody knows when, does not get heart failure at 62."""
    person, code, age = first
    above = np.flatnonzero(np.isin(code, links["parent"]))
    below = np.flatnonzero(np.isin(code, links["child"]) & np.isin(person, person[above]))
    who, what = unpack(undated)
    children = {
        "person": np.r_[person[below], who],
        "child": np.r_[code[below], what],
        "since": np.r_[age[below], np.nextafter(entry[who], np.inf)],
    }
    parents = pd.DataFrame({"person": person[above], "parent": code[above], "row": above})
    both = parents.merge(pd.DataFrame(children).merge(links))
    rows = both["row"].to_numpy()
    implied = np.zeros(len(code), bool)
    implied[rows[both["since"].to_numpy() <= age[rows]]] = True
    return implied
