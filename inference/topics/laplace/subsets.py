"""Parts of a cohort that stand in for all of it, where hundreds of passes over everyone would cost too much."""

import math
from collections.abc import Sequence

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.people.parts import LocalParts, Parts
from dxtopics.models.topics.people.shard import Shard, divide, run_starts

_PEOPLE_PER_PAIR_OF_SHARDS = 50_000


def one_in(shards: Parts, step: int, seed: int) -> Parts:
    """One person in `step`, each weighted to stand for that many."""
    return shards if step <= 1 else _gathered(shards.map(_one_in, step, seed))


def enough_cases(shards: Parts, cases: Ints, wanted: int, seed: int) -> Parts:
    """Bins in which each disease has `wanted` cases, or all that it has. Their weighted cases are unbiased.

    Each bin is a person of its own, with the history so far. The many bins without a diagnosis are left out.
    """
    return _gathered(shards.map(_enough_cases, wanted / np.maximum(cases, wanted), seed))


def _one_in(shard: Shard, step: int, seed: int) -> Shard:
    some = shard.take(np.flatnonzero(shard_generator(shard, seed).random(len(shard.row)) < 1 / step))
    return some._replace(weight=some.weight * step)


def _enough_cases(shard: Shard, by_disease: Floats, seed: int) -> Shard:
    events = shard.is_event
    person, age = shard.owner[events], shard.onset[events]
    firsts = np.flatnonzero(np.diff(person, prepend=-1) | np.diff(age, prepend=-1))
    chance = np.maximum.reduceat(by_disease[shard.disease[events]], firsts)
    is_chosen = shard_generator(shard, seed).random(len(chance)) < chance
    bins, age = shard.take(person[firsts[is_chosen]]), age[firsts[is_chosen]]
    return bins.with_records(bins.active <= age[bins.owner] + 1)._replace(
        entry=np.maximum(bins.entry, age), exit=np.minimum(bins.exit, age + 1), weight=bins.weight / chance[is_chosen]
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
