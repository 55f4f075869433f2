"""The kernel applied to a design: per person, and summed over shards."""

import math
import warnings
from collections.abc import Iterable
from functools import cached_property, partial, reduce
from itertools import pairwise
from operator import iadd
from typing import NamedTuple, Protocol

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.models.topics.compiled.kernel import run_kernel
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.sums import COUNTS, GRADIENT, Counts, Pass
from dxtopics.models.topics.compiled.tables import TABLE_DIMS, Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.parts import LocalParts, Parts
from dxtopics.models.topics.people.shard import Shard, divide

_PEOPLE_PER_PAIR_OF_SHARDS = 50_000
# A small cohort's pass is divided into up to this many parts: by age if it has many diseases × ages, and few groups.
_PARTS, _CELLS_FOR_RANGES, _MANY_GROUPS = 8, 8_000, 100
# A part costs about one person-bin for each disease × age, and this many more. It must hold this many times that.
_BINS_A_CALL, _WORTH = 2_000, 5
_NO_PACES = np.empty(0)
_AGE_AXES: dict[type, dict[str, int]] = {
    Tables: {name: dims.index("age") for name, dims in TABLE_DIMS.items() if "age" in dims},
    Counts: {"cases": 1, "expected": 1, "prior": 0, "posterior": 0, "baseline_information": 0},
}


class Sums(NamedTuple):
    """The weighted log-likelihood of many people, its gradient, and their expected counts if asked for."""

    log_likelihood: float
    gradient: Tables
    counts: Counts | None


def run_pass(shard: Shard, design: Design, tables: Tables, detail: int = GRADIENT, paces: Floats = _NO_PACES) -> Pass:
    return run_kernel(lanes_for(design.n_topics), tables, design.topic_basis, shard, detail, paces)


def shard_sums(shard: Shard, design: Design, tables: Tables, with_counts: bool, ages: slice = slice(None)) -> Sums:
    """With `ages`, the shard holds those bins alone, and so do the sums."""
    by_age = {name: _at(getattr(tables, name), axis, ages) for name, axis in _AGE_AXES[Tables].items()}
    lanes, detail = lanes_for(design.n_topics), COUNTS if with_counts else GRADIENT
    result = run_kernel(lanes, tables._replace(**by_age), design.topic_basis[ages], shard, detail, _NO_PACES)
    return Sums(
        float((shard.weight * result.log_likelihood).sum()), result.gradient, result.counts if with_counts else None
    )


def _at(table: Floats, axis: int, ages: slice) -> Floats:
    return np.ascontiguousarray(table[(*[slice(None)] * axis, ages)])


class _ShardsByAge(LocalParts):
    """A small cohort with many diseases. Its passes are divided by age, since every part would remake the same tables.

    The log-likelihood is a sum over bins, so each range of ages needs only its own tables.
    """

    def __init__(self, whole: Shard, count: int, n_ages: int) -> None:
        super().__init__(divide(whole, count))
        self.whole, self.n_ages = whole, n_ages

    @cached_property
    def ranges(self) -> LocalParts:
        whole, size = self.whole, self.n_ages + 1

        def present(since: Floats, until: Floats) -> Floats:
            changes = np.bincount(since.astype(int), minlength=size) - np.bincount(until.astype(int), minlength=size)
            return np.asarray(changes.cumsum()[:-1])

        # A bin costs about as much for its person as for three of their earlier diagnoses.
        until = whole.exit[whole.owner]
        cost = (1 + 3 * present(whole.entry, whole.exit) + present(np.minimum(whole.active, until), until)).cumsum()
        cuts = np.unique([0, *np.searchsorted(cost, cost[-1] * np.arange(1, _PARTS) / _PARTS), self.n_ages]).tolist()
        return LocalParts([slice(*pair) for pair in pairwise(cuts)]).map(
            lambda ages: (whole.within(ages.start, ages.stop), ages)
        )

    def sums(self, design: Design, tables: Tables, with_counts: bool) -> Sums:
        found = list(self.ranges.results(lambda part: shard_sums(part[0], design, tables, with_counts, part[1])))
        counts = _over_ages([each.counts for each in found]) if with_counts else None
        return Sums(sum(each.log_likelihood for each in found), _over_ages([each.gradient for each in found]), counts)


def _over_ages[T: (Tables, Counts)](parts: list[T]) -> T:
    """Sums for consecutive ranges of ages, as one."""
    kind, joined = type(parts[0]), {}
    for name, fields in zip(kind._fields, zip(*parts, strict=True), strict=True):
        axis = _AGE_AXES[kind].get(name)
        joined[name] = reduce(iadd, fields) if axis is None else np.concatenate(fields, axis)
    return kind(**joined)


class StandIn(Protocol):
    """A part that is no shard, and works out its own sums."""

    def sums(self, design: Design, tables: Tables, with_counts: bool) -> Sums: ...


def _part_sums(part: Shard | StandIn, design: Design, tables: Tables, with_counts: bool) -> Sums:
    return (partial(shard_sums, part) if isinstance(part, Shard) else part.sums)(design, tables, with_counts)


def sums(shards: Parts, design: Design, tables: Tables, with_counts: bool = False) -> Sums:
    """One pass over everyone."""
    if isinstance(shards, _ShardsByAge):
        return shards.sums(design, tables, with_counts)
    return shards.sum(_part_sums, design, tables, with_counts)  # type: ignore[no-any-return]


def local_shards(cohort: Cohort, design: Design) -> LocalParts:
    """A cohort ready for the kernel. How it is divided depends on its size alone, so results do not depend on cores."""
    if not len(cohort):
        raise DxtopicsError("The cohort is empty: it has no people.")
    warn_outside_grid(design, *outside_grid(cohort, design))
    whole, n_ages = encode(cohort, design), design.grid.count
    count, cells = 2 * math.ceil(len(cohort) / _PEOPLE_PER_PAIR_OF_SHARDS), len(design.diseases) * n_ages
    if count < _PARTS and cells >= _CELLS_FOR_RANGES and n_ages >= 2 * _PARTS and len(whole.contrasts) < _MANY_GROUPS:
        return _ShardsByAge(whole, count, n_ages)
    worthwhile = int((whole.exit - whole.entry).sum()) // (_WORTH * (cells + _BINS_A_CALL))
    return LocalParts(divide(whole, max(count, min(worthwhile // 2 * 2, _PARTS))))


def outside_grid(cohort: Cohort, design: Design) -> tuple[int, float]:
    """How many people have follow-up beyond the design's ages, and how many years of it."""
    grid, entry, exit_ = design.grid, cohort.people["entry_age"].to_numpy(), cohort.people["exit_age"].to_numpy()
    years = (exit_ - entry) - (exit_.clip(grid.start, grid.end) - entry.clip(grid.start, grid.end))
    return int(np.count_nonzero(years > 1e-6)), float(years.sum())


def warn_outside_grid(design: Design, people: int, years: float) -> None:
    grid = design.grid
    if people:
        warnings.warn(
            f"{years:,.1f} person-years of {people:,} people lie outside the model's ages, {grid.start:g} to "
            f"{grid.end:g}, and are left out. To include them, build the model with wider ages=.",
            DxtopicsWarning,
            stacklevel=4,
        )


def by_person(shards: LocalParts, values: Iterable[Floats]) -> Floats:
    """One array a shard, as one array in the cohort's order."""
    size, joined = sum(len(shard.row) for shard in shards.items), None
    for shard, part in zip(shards.items, values, strict=True):
        joined = np.empty((size, *part.shape[1:])) if joined is None else joined
        joined[shard.row] = part
    return np.asarray(joined)


def person_log_likelihood(shards: LocalParts, design: Design, tables: Tables) -> Floats:
    """(person,): each person's log-likelihood, not weighted."""
    return by_person(shards, (result.log_likelihood for result in shards.results(run_pass, design, tables)))
