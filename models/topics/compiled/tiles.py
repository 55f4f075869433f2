"""Working tables for a few ages at a time, which stay in the processor's cache while every person visits them."""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.models.topics.compiled.beta import Curves, shared_logit
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    compiled,
    exp,
    full,
    inlined,
    lean,
    log,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.sums import COUNTS, Pass
from dxtopics.models.topics.people.shard import Shard

_TILE_CELLS, _FEWEST_AGES = 128_000, 4
# A running product is turned into a logarithm when it passes this, well before it could overflow.
LARGEST_PRODUCT = 1e100


class Tile(NamedTuple):
    """Tables indexed from the first of the tile's ages. The spare disease has odds 0."""

    shared_odds: Rows  # (disease + 1, age) before a group's strata and eligibility
    cases: Rows  # (disease + 1, age) over all groups so far
    expected: Rows  # (disease + 1, age) over all groups so far: time at risk × β
    totals: Floats  # (2, disease) those two, summed over ages and topics
    # The rest belong to one group of people.
    contrasts: Floats  # (stratum,)
    offsets: Floats  # (disease,) what they add to logit β
    ratios: Floats  # (disease + 1,) what they multiply the odds by; 0 for a disease that the group cannot have
    log_quiet: Rows  # (age,) the log chance of no diagnosis, with every disease at risk
    quiet: Rows  # (age,) that chance
    exposure: Rows  # (age,) expected time at risk
    removed: Rows  # (disease + 1, age) the part of it spent without that disease at risk
    has_removed: Flags  # (disease + 1,) whether there is any. In a small group there mostly is none.


@compiled
def empty_tile(lanes: Lanes, n_diseases: int, n_ages: int, n_strata: int) -> Tile:
    most = max(_TILE_CELLS // (n_diseases * len(lanes)), _FEWEST_AGES)
    size = math.ceil(n_ages / math.ceil(n_ages / most))
    by_age, by_disease = (size,), (n_diseases + 1, size)
    return Tile(
        shared_odds=zeros(lanes, by_disease),
        cases=zeros(lanes, by_disease),
        expected=zeros(lanes, by_disease),
        totals=np.zeros((2, n_diseases)),
        contrasts=np.zeros(n_strata),
        offsets=np.zeros(n_diseases),
        ratios=np.zeros(n_diseases + 1),
        log_quiet=zeros(lanes, by_age),
        quiet=zeros(lanes, by_age),
        exposure=zeros(lanes, by_age),
        removed=zeros(lanes, by_disease),
        has_removed=np.zeros(n_diseases + 1, np.bool_),
    )


@inlined
def odds(tile: Tile, disease: int, s: int) -> Vector:
    """β ÷ (1 − β) for the open group, at the tile's age `s`."""
    return tile.ratios[disease] * tile.shared_odds[disease, s]


@lean
def open_tile(tile: Tile, start: int, stop: int, curves: Curves, is_topic: Vector) -> None:
    """Fill in the odds that all groups share, for the ages from `start` to `stop`."""
    for d in range(len(curves.common)):
        for t in range(start, stop):
            tile.shared_odds[d, t - start] = exp(shared_logit(curves, d, t)) * is_topic


@inlined
def _set_contrast(tile: Tile, curves: Curves, column: int, contrast: float, found: Pass) -> None:
    """Move one stratum contrast, and the offsets with it.

    Neighbouring groups differ in few contrasts, even among hundreds. So Σ contrast × a group's sum is taken by parts:
    each change of a contrast is charged with the running total so far.
    """
    before = tile.contrasts[column]
    if contrast != before:
        tile.contrasts[column] = contrast
        for d in range(len(tile.offsets)):
            tile.offsets[d] += (contrast - before) * curves.stratum[column, d]
            found.gradient.stratum[column, d] -= (contrast - before) * (tile.totals[0, d] - tile.totals[1, d])
            found.counts.stratum_expected[column, d] -= (contrast**2 - before**2) * tile.totals[1, d]


@lean
def open_group(
    lanes: Lanes, tile: Tile, first: int, last: int, curves: Curves, people: Shard, group: int, found: Pass
) -> None:
    """Fill in a group's ratios, and its chance of no diagnosis at the tile's ages from `first` to `last`."""
    log_quiet, quiet, eligible = tile.log_quiet, tile.quiet, people.eligible[group]
    for column in range(len(tile.contrasts)):
        _set_contrast(tile, curves, column, people.contrasts[group, column], found)
    for d in range(len(eligible)):
        tile.ratios[d] = math.exp(tile.offsets[d]) if eligible[d] else 0.0
    for s in range(first, last):
        quiet[s], tile.exposure[s] = full(lanes, 1.0), full(lanes, 0.0)
    for d in range(np.uint64(len(eligible))):
        for s in range(first, last):
            quiet[s] += quiet[s] * odds(tile, d, s)
    for s in range(first, last):
        log_quiet[s] = 0.0 - log(quiet[s])
        if not total(quiet[s]) < LARGEST_PRODUCT:
            log_quiet[s] = full(lanes, 0.0)
            for d in range(len(eligible)):
                log_quiet[s] -= log(1.0 + odds(tile, d, s))
        quiet[s] = exp(log_quiet[s])


@lean
def close_group(lanes: Lanes, tile: Tile, first: int, last: int) -> None:
    """Add up the cases that the group's time at risk leads one to expect."""
    zero = full(lanes, 0.0)
    for d in range(np.uint64(len(tile.offsets))):
        summed, has_removed = zero, tile.has_removed[d]
        for s in range(first, last):
            at_risk, its = tile.exposure[s], odds(tile, d, s)
            if has_removed:
                at_risk, tile.removed[d, s] = at_risk - tile.removed[d, s], zero
            expected = at_risk * its / (1.0 + its)
            tile.expected[d, s] += expected
            summed += expected
        tile.totals[1, d] += total(summed)
        tile.has_removed[d] = False


@lean
def close_tile(lanes: Lanes, tile: Tile, start: int, stop: int, curves: Curves, found: Pass, detail: int) -> None:
    """Add the gradient for logit β, expected cases less expected exposure × β, and clear the tile."""
    gradient, counts, zero = found.gradient, found.counts, full(lanes, 0.0)
    for column in range(len(tile.contrasts)):
        _set_contrast(tile, curves, column, 0.0, found)
    for d in range(len(gradient.common)):
        tile.totals[0, d] = tile.totals[1, d] = tile.offsets[d] = 0.0
        for t in range(start, stop):
            cases, expected = tile.cases[d, t - start], tile.expected[d, t - start]
            tile.cases[d, t - start], tile.expected[d, t - start], excess = zero, zero, cases - expected
            if detail >= COUNTS:
                counts.cases[d, t], counts.expected[d, t] = cases, at_least(expected, 0.0)
            gradient.common[d, t] = total(excess)
            gradient.level[d] += excess
            for j in range(curves.basis.shape[1]):
                gradient.shape[d, j] += curves.basis[t, j] * excess
