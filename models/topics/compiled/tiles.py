"""Working tables for a few ages at a time, which stay in the processor's cache while every person visits them."""

import math
from typing import NamedTuple

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.beta import Curves, shared_logit, stratum_offset
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    compiled,
    exp,
    full,
    largest,
    lean,
    log,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.sums import COUNTS, Pass
from dxtopics.models.topics.people.shard import Shard

_TILE_CELLS, _FEWEST_AGES = 64_000, 4
# A running product is turned into a logarithm when it passes this, well before it could overflow.
LARGEST_PRODUCT = 1e100


class Tile(NamedTuple):
    """Tables for one group of people, indexed from the first of the tile's ages. The spare disease has odds 0."""

    shared_odds: Rows  # (disease + 1, age) before the group's strata and eligibility
    odds: Rows  # (disease + 1, age)
    log_quiet: Rows  # (age,) the log chance of no diagnosis, with every disease at risk
    quiet: Rows  # (age,) that chance
    exposure: Rows  # (age,) expected time at risk
    removed: Rows  # (disease + 1, age) the part of it spent without that disease at risk
    cases: Rows  # (disease + 1, age)


@compiled
def empty_tile(lanes: Lanes, n_diseases: int, n_ages: int) -> Tile:
    size = min(max(_TILE_CELLS // (n_diseases * len(lanes)), _FEWEST_AGES), n_ages)
    by_age, by_disease = (size,), (n_diseases + 1, size)
    return Tile(
        shared_odds=zeros(lanes, by_disease),
        odds=zeros(lanes, by_disease),
        log_quiet=zeros(lanes, by_age),
        quiet=zeros(lanes, by_age),
        exposure=zeros(lanes, by_age),
        removed=zeros(lanes, by_disease),
        cases=zeros(lanes, by_disease),
    )


@lean
def move_tile(tile: Tile, start: int, stop: int, curves: Curves, is_topic: Vector) -> None:
    """Fill in the odds that all groups share, for the ages from `start` to `stop`."""
    for d in range(len(curves.common)):
        for t in range(start, stop):
            tile.shared_odds[d, t - start] = exp(shared_logit(curves, d, t)) * is_topic


@lean
def open_tile(lanes: Lanes, tile: Tile, size: int, curves: Curves, people: Shard, group: int) -> None:
    """Fill in a group's odds, and its chance of no diagnosis."""
    odds, log_quiet, quiet = tile.odds, tile.log_quiet, tile.quiet
    contrasts, eligible = people.contrasts[group], people.eligible[group]
    for s in range(size):
        quiet[s], log_quiet[s], tile.exposure[s] = full(lanes, 1.0), full(lanes, 0.0), full(lanes, 0.0)
    for d in range(len(eligible)):
        ratio = math.exp(stratum_offset(curves, contrasts, d)) if eligible[d] else 0.0
        for s in range(size):
            odds[d, s] = ratio * tile.shared_odds[d, s]
            quiet[s] *= 1.0 + odds[d, s]
            if d == len(eligible) - 1 or largest(quiet[s]) > LARGEST_PRODUCT:
                log_quiet[s] -= log(quiet[s])
                quiet[s] = full(lanes, 1.0)
    for s in range(size):
        quiet[s] = exp(log_quiet[s])


@lean
def close_tile(
    lanes: Lanes, tile: Tile, start: int, stop: int, basis: Floats, contrasts: Floats, found: Pass, detail: int
) -> None:
    """Add a group's gradient for logit β, expected cases less expected exposure × β, and clear the tile."""
    odds, removed, cases = tile.odds, tile.removed, tile.cases
    gradient, counts, zero = found.gradient, found.counts, full(lanes, 0.0)
    for d in range(len(gradient.common)):
        excess_sum, expected_sum = zero, zero
        for t in range(start, stop):
            s = t - start
            expected = (tile.exposure[s] - removed[d, s]) * odds[d, s] / (1.0 + odds[d, s])
            excess = cases[d, s] - expected
            if detail >= COUNTS:
                counts.cases[d, t] += cases[d, s]
                counts.expected[d, t] += at_least(expected, 0.0)
            cases[d, s], removed[d, s] = zero, zero
            excess_sum, expected_sum = excess_sum + excess, expected_sum + expected
            gradient.common[d, t] += total(excess)
            for j in range(basis.shape[1]):
                gradient.shape[d, j] += basis[t, j] * excess
        gradient.level[d] += excess_sum
        for column in range(len(contrasts)):
            gradient.stratum[column, d] += contrasts[column] * total(excess_sum)
            counts.stratum_expected[column, d] += contrasts[column] ** 2 * total(expected_sum)
