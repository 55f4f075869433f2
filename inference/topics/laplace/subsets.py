"""Parts of a cohort that stand in for all of it, where hundreds of passes over everyone would cost too much."""

import math
from collections.abc import Sequence

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.people.parts import LocalParts, Parts
from dxtopics.models.topics.people.shard import Shard, divide, run_starts

_PEOPLE_PER_PAIR_OF_SHARDS = 50_000


def enough_cases(shards: Parts, cases: Ints, wanted: int, seed: int, quiet_share: float = 0) -> Parts:
    """Bins in which each disease has `wanted` cases, or all that it has. Their weighted sums are unbiased.

    Each bin is a person of its own, with the history so far. Of the many bins without a diagnosis, only about this
    share is taken.
    """
    return _gathered(shards.map(_enough_cases, wanted / np.maximum(cases, wanted), quiet_share, seed))


def _enough_cases(shard: Shard, by_disease: Floats, quiet_share: float, seed: int) -> Shard:
    first = shard.entry.astype(int)
    starts = run_starts(np.where(shard.exit > shard.entry, np.ceil(shard.exit).astype(int) - first, 0))
    events, chance = shard.is_event, np.full(starts[-1], float(quiet_share))
    their_bins = (starts[:-1] - first)[shard.owner[events]] + shard.onset[events]
    np.maximum.at(chance, their_bins, by_disease[shard.disease[events]])
    chosen = np.flatnonzero(shard_generator(shard, seed).random(len(chance)) < chance)
    person = np.searchsorted(starts, chosen, "right") - 1
    bins, age = shard.take(person), first[person] + chosen - starts[person]
    return bins.with_records(bins.active <= age[bins.owner] + 1)._replace(
        entry=np.maximum(bins.entry, age), exit=np.minimum(bins.exit, age + 1), weight=bins.weight / chance[chosen]
    )


def shard_generator(shard: Shard, *seed: int) -> np.random.Generator:
    """Random numbers that differ between shards, and are the same wherever a shard is held."""
    return np.random.default_rng([*seed, int(shard.row.sum()), int(shard.onset.sum(dtype=np.int64)) % 2**32])


def _gathered(shards: Parts) -> Parts:
    """Fewer and fuller shards, since each has a fixed cost. People on a cluster stay where they are."""
    if not isinstance(shards, LocalParts) or not any(len(shard.row) for shard in shards.items):
        return shards
    return regrouped(shards.items)


def regrouped(shards: Sequence[Shard]) -> LocalParts:
    """The people of several shards, grouped and divided afresh."""
    joined = Shard(*map(np.concatenate, zip(*shards, strict=True)))._replace(
        group_start=run_starts(np.concatenate([np.diff(shard.group_start) for shard in shards])),
        record_start=run_starts(np.concatenate([np.diff(shard.record_start) for shard in shards])),
    )
    kinds = np.hstack([joined.contrasts, joined.eligible])
    _, first, kind = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    group = kind[joined.group]
    whole = joined.take(np.argsort(group, kind="stable"))._replace(
        group_start=run_starts(np.bincount(group)), contrasts=joined.contrasts[first], eligible=joined.eligible[first]
    )
    return LocalParts(divide(whole, 2 * math.ceil(len(group) / _PEOPLE_PER_PAIR_OF_SHARDS)))
