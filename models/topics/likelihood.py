"""The kernel applied to a design: per person, and summed over shards."""

import math
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.models.topics.compiled.kernel import run_kernel
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.sums import COUNTS, GRADIENT, Counts, Pass
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.parts import LocalParts, Parts
from dxtopics.models.topics.people.shard import Shard, divide

_PEOPLE_PER_PAIR_OF_SHARDS = 50_000


class Sums(NamedTuple):
    """The weighted log-likelihood of many people, its gradient, and their expected counts if asked for."""

    log_likelihood: float
    gradient: Tables
    counts: Counts | None


def run_pass(shard: Shard, design: Design, tables: Tables, detail: int = GRADIENT) -> Pass:
    return run_kernel(lanes_for(design.n_topics), tables, design.topic_basis, shard, detail)


def shard_sums(shard: Shard, design: Design, tables: Tables, with_counts: bool) -> Sums:
    result = run_pass(shard, design, tables, COUNTS if with_counts else GRADIENT)
    return Sums(
        float((shard.weight * result.log_likelihood).sum()), result.gradient, result.counts if with_counts else None
    )


def sums(shards: Parts, design: Design, tables: Tables, with_counts: bool = False) -> Sums:
    """One pass over everyone."""
    return shards.sum(shard_sums, design, tables, with_counts)  # type: ignore[no-any-return]


def local_shards(cohort: Cohort, design: Design) -> LocalParts:
    """A cohort ready for the kernel. How it is divided depends on its size alone, so results do not depend on cores."""
    if not len(cohort):
        raise DxtopicsError("The cohort is empty: it has no people.")
    warn_outside_grid(design, *outside_grid(cohort, design))
    return LocalParts(divide(encode(cohort, design), 2 * math.ceil(len(cohort) / _PEOPLE_PER_PAIR_OF_SHARDS)))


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
