"""The two compiled loops of reading: finding each person's earliest records, and putting them in order."""

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Floats
from dxtopics.cohort.tables.dates import DAYS_PER_YEAR
from dxtopics.compiling import cached

type Ints = NDArray[np.int32]


@cached
def earliest_days(person: Ints, code: Ints, age: Floats, n_people: int, n_codes: int, days: int) -> NDArray[np.int8]:
    """Keep, for each person and code, the first record on each of the earliest `days` different days.

    The kept records overwrite the start of the three arrays, grouped by person. Returns each one's rank among its
    days, from 1. Applying this to its own output joined with more records gives the same as one pass over them all.
    """
    ends = np.zeros(n_people + 1, np.int64)
    for p in person:
        ends[p + 1] += 1
    for p in range(n_people):
        ends[p + 1] += ends[p]
    # Code and age sit side by side, so that scattering a record touches one cache line.
    grouped = np.empty((len(person), 2))
    for row in range(len(person)):
        slot = ends[person[row]]
        grouped[slot, 0], grouped[slot, 1] = code[row], age[row]
        ends[person[row]] += 1

    rank = np.empty(len(person), np.int8)
    best = np.full(n_codes, np.inf)
    last_day = np.empty(n_codes)
    kept = start = 0
    for p in range(n_people):
        for day in range(1, days + 1):
            first = kept
            for row in range(start, ends[p]):
                c, a = int(grouped[row, 0]), grouped[row, 1]
                if a < best[c] and (day == 1 or np.rint(a * DAYS_PER_YEAR) > last_day[c]):
                    if best[c] == np.inf:
                        code[kept] = c
                        kept += 1
                    best[c] = a
            for row in range(first, kept):
                c = code[row]
                person[row], age[row], rank[row] = p, best[c], day
                last_day[c], best[c] = np.rint(best[c] * DAYS_PER_YEAR), np.inf
            if kept == first:
                break
        start = ends[p]
    return rank[:kept]


@cached
def sort_within_people(person: Ints, code: Ints, age: Floats) -> None:
    """Sort each person's run of records by age and then code, in place. Runs are short, so Shell's sort suits them."""
    start = 0
    for end in range(1, len(person) + 1):
        if end < len(person) and person[end] == person[start]:
            continue
        gap = 1
        while gap < (end - start) // 9:
            gap = 3 * gap + 1
        while gap:
            for row in range(start + gap, end):
                c, a, slot = code[row], age[row], row
                while slot - gap >= start and (age[slot - gap] > a or (age[slot - gap] == a and code[slot - gap] > c)):
                    code[slot], age[slot] = code[slot - gap], age[slot - gap]
                    slot -= gap
                code[slot], age[slot] = c, a
            gap //= 3
        start = end
