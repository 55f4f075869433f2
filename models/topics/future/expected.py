"""Cumulative hazards along the one future in which every diagnosis comes by its expected amount.

That is too rough for a risk. But it is quick and free of noise, so it shows how a risk moves with the parameters.
"""

import math

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.beta import Curves, hazard_curves, shared_logit, stratum_offset
from dxtopics.models.topics.compiled.lanes import Lanes, Rows, compiled, exp, full, inlined, lean, total, zeros
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import (
    Weights,
    covariate_factor,
    evidence_weight,
    recorded_weight,
    topic_weights,
)
from dxtopics.models.topics.people.shard import Shard

# The rows of the working array, each by disease.
_CHANCE, _SPARED, _SUMMED = range(3)
# A step is one bin longer for every this many bins that have passed, since later years move a ratio less.
_BINS_TO_LENGTHEN = 3


@cached
def expected_hazards(lanes: Lanes, tables: Tables, basis: Floats, people: Shard, ends: Floats, death: int) -> Floats:
    """(person, horizon, disease): each bin's hazard, times the chance of being alive, summed up to `ends`.

    `death` is the position of death among the diseases, or −1.
    """
    curves, weights, n_diseases = hazard_curves(lanes, tables, basis), topic_weights(lanes, tables), len(tables.level)
    n_ages = _last_bin(weights, people.entry, ends) - int(people.entry.min())
    hazards, work = np.zeros((len(ends), ends.shape[1], n_diseases)), np.zeros((_SUMMED + 1, n_diseases))
    chances, gained, middles = zeros(lanes, (n_ages, n_diseases)), zeros(lanes, (n_ages,)), np.zeros(n_ages, np.int64)
    for group in range(len(people.contrasts)):
        start, stop = people.group_start[group], people.group_start[group + 1]
        first, last = (
            int(people.entry[start:stop].min()),
            _last_bin(weights, people.entry[start:stop], ends[start:stop]),
        )
        _fill_chances(chances, curves, people, group, first, last)
        for i in range(start, stop):
            _follow(lanes, chances, first, weights, gained, middles, work, people, i, death, ends[i], hazards[i])
    return hazards


@compiled
def _last_bin(weights: Weights, entry: Floats, ends: Floats) -> int:
    """The end of the bins that these people's steps can be centred in."""
    longest = 1 + math.ceil((ends - entry.reshape(-1, 1)).max()) // _BINS_TO_LENGTHEN
    return min(math.ceil(ends.max()) + longest // 2, len(weights.baseline.array))


@inlined
def _fill_chances(chances: Rows, curves: Curves, people: Shard, group: int, first: int, last: int) -> None:
    for d in range(people.eligible.shape[1]):
        shift, eligible = stratum_offset(curves, people.contrasts[group], d), 1.0 * people.eligible[group, d]
        for t in range(first, last):
            chances[t - first, d] = eligible / (1.0 + exp(-shift - shared_logit(curves, d, t)))


@lean
def _follow(
    lanes: Lanes,
    chances: Rows,
    start: int,
    weights: Weights,
    gained: Rows,
    middles: Ints,
    work: Floats,
    people: Shard,
    i: int,
    death: int,
    ends: Floats,
    hazards: Floats,
) -> None:
    chance, spared, summed = work[_CHANCE], work[_SPARED], work[_SUMMED]
    for d in range(len(chance)):
        spared[d], summed[d] = 1.0 * (d != death), 0.0
    for r in range(people.record_start[i], people.record_start[i + 1]):
        if people.disease[r] < len(spared):
            spared[people.disease[r]] = 0.0
    personal, first, last, alive = covariate_factor(lanes, weights, people.covariates, i), int(people.entry[i]), 0, 1.0
    for end in ends:
        last = max(last, math.ceil(end))
    t, step = first, 0
    while t < last:
        opens, closes = max(people.entry[i], float(t)), t + 1 + (t - first) // _BINS_TO_LENGTHEN
        middle = min((t + closes) // 2, len(weights.baseline.array) - 1)
        weight = recorded_weight(weights, personal, people, i, middle)
        for earlier in range(step):
            weight += evidence_weight(weights, gained[earlier], middles[earlier], middle)
        observed, theta, evidence, count = closes - opens, weight * (1 / total(weight)), full(lanes, 0.0), 1e-300
        for d in range(np.uint64(len(chance))):
            chance[d] = total(theta * chances[middle - start, d])
            new = min(chance[d] * observed, 1.0) * spared[d]
            evidence, count, spared[d] = evidence + new * weights.evidence[d], count + new, spared[d] - new
        # A whole diagnosis now and then moves Θ less than a fraction of one every time.
        gained[step] = evidence * (1 / (1 + weights.decay[1] * total(evidence) / (count * total(weight))))
        survives = (1 - chance[death]) ** observed if death >= 0 else 1.0
        for d in range(np.uint64(len(chance))):
            # This ratio is close to −log(1 − chance) / chance, and needs no logarithm.
            chance[d] *= alive * (1 - chance[d] / 2) / (1 - chance[d] * (1 - chance[d] / 6))
        if death >= 0:
            chance[death] /= max(alive, 1e-300)
        for h in range(len(ends)):
            for d in range(np.uint64(len(chance) if opens < ends[h] <= closes else 0)):
                hazards[h, d] = summed[d] + (ends[h] - opens) * chance[d]
        for d in range(np.uint64(len(chance))):
            summed[d] += observed * chance[d]
        middles[step], alive, t, step = middle, alive * survives, closes, step + 1
