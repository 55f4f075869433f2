"""Cumulative hazards along the one future in which every diagnosis comes by its expected amount.

That is too rough for a risk. But it is quick and free of noise, so it shows how a risk moves with the parameters.
"""

import math

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.beta import Curves, hazard_curves, shared_logit, stratum_offset
from dxtopics.models.topics.compiled.lanes import Lanes, Rows, exp, full, inlined, lean, total, zeros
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


@cached
def expected_hazards(lanes: Lanes, tables: Tables, basis: Floats, people: Shard, ends: Floats, death: int) -> Floats:
    """(person, horizon, disease): each bin's hazard, times the chance of being alive, summed up to `ends`.

    `death` is the position of death among the diseases, or −1.
    """
    curves, weights, n_diseases = hazard_curves(lanes, tables, basis), topic_weights(lanes, tables), len(tables.level)
    n_ages = math.ceil(ends.max()) - int(people.entry.min())
    hazards, work = np.zeros((len(ends), ends.shape[1], n_diseases)), np.zeros((_SUMMED + 1, n_diseases))
    chances, gained = zeros(lanes, (n_ages, n_diseases)), zeros(lanes, (n_ages,))
    for group in range(len(people.contrasts)):
        start, stop = people.group_start[group], people.group_start[group + 1]
        first, last = int(people.entry[start:stop].min()), math.ceil(ends[start:stop].max())
        _fill_chances(chances, curves, people, group, first, last)
        for i in range(start, stop):
            _follow(lanes, chances, first, weights, gained, work, people, i, death, ends[i], hazards[i])
    return hazards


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
    for t in range(first, last):
        opens, weight = max(people.entry[i], float(t)), recorded_weight(weights, personal, people, i, t)
        for earlier in range(first, t):
            weight += evidence_weight(weights, gained[earlier - first], earlier, t)
        observed, theta, evidence, count = t + 1.0 - opens, weight * (1 / total(weight)), full(lanes, 0.0), 1e-300
        for d in range(np.uint64(len(chance))):
            chance[d] = total(theta * chances[t - start, d])
            new = chance[d] * spared[d] * observed
            evidence, count, spared[d] = evidence + new * weights.evidence[d], count + new, spared[d] - new
        # A whole diagnosis now and then moves Θ less than a fraction of one every time.
        gained[t - first] = evidence * (1 / (1 + weights.decay[1] * total(evidence) / (count * total(weight))))
        dying = chance[death] * observed if death >= 0 else 0.0
        for d in range(np.uint64(len(chance))):
            # This ratio is close to −log(1 − chance) / chance, and needs no logarithm.
            chance[d] *= alive * (1 - chance[d] / 2) / (1 - chance[d] * (1 - chance[d] / 6))
        if death >= 0:
            chance[death] /= max(alive, 1e-300)
        for h in range(len(ends)):
            for d in range(np.uint64(len(chance) if opens < ends[h] <= t + 1.0 else 0)):
                hazards[h, d] = summed[d] + (ends[h] - opens) * chance[d]
        for d in range(np.uint64(len(chance))):
            summed[d] += observed * chance[d]
        alive *= 1 - dying
