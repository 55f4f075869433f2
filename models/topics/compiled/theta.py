"""Θ, the chance of each topic before a bin's diagnoses are seen. Fitting, simulation and prediction all use this.

A topic's weight is a baseline for the person's age and covariates, plus evidence from each earlier diagnosis. Θ is the
weights divided by their total.
"""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    compiled,
    copy_topics,
    exp,
    full,
    inlined,
    padded,
    zeros,
)
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.people.shard import Shard


class Weights(NamedTuple):
    """The tables behind Θ, exponentiated and padded. `evidence` ends with a row of zeros for the spare code."""

    baseline: Rows
    covariate: Rows
    evidence: Rows
    decay: Floats


@compiled
def topic_weights(lanes: Lanes, tables: Tables) -> Weights:
    evidence = zeros(lanes, (len(tables.evidence) + 1,))
    copy_topics(np.exp(tables.evidence), evidence.array)
    baseline = padded(lanes, np.exp(tables.baseline))
    return Weights(baseline, padded(lanes, tables.covariate), evidence, np.exp(tables.decay))


@inlined
def covariate_factor(lanes: Lanes, weights: Weights, covariates: Floats, person: int) -> Vector:
    """exp(x · γ)."""
    if covariates.shape[1] == 0:
        return full(lanes, 1.0)
    linear = full(lanes, 0.0)
    for column in range(covariates.shape[1]):
        linear += covariates[person, column] * weights.covariate[column]
    return exp(linear)


@inlined
def baseline_weight(weights: Weights, personal: Vector, age: int) -> Vector:
    """The weights of someone with no history, whose `covariate_factor` is `personal`."""
    return weights.baseline[age] * personal


@inlined
def lag(age: int, onset: int) -> np.uint64:
    """The whole bins between a diagnosis and bin `age`."""
    return np.uint64(max(age - onset - 1, 0))


@inlined
def evidence_weight(weights: Weights, evidence: Vector, onset: int, age: int) -> Vector:
    """What a diagnosis in bin `onset`, with this row of `weights.evidence`, adds to the weights in bin `age`."""
    return weights.decay[lag(age, onset)] * evidence


@inlined
def recorded_weight(weights: Weights, personal: Vector, people: Shard, person: int, age: int) -> Vector:
    """A person's weights in a bin, from their baseline and every record that is history by then."""
    weight = baseline_weight(weights, personal, age)
    for r in range(people.record_start[person], people.record_start[person + 1]):
        if people.active[r] <= age:
            weight += evidence_weight(weights, weights.evidence[people.code[r]], people.onset[r], age)
    return weight
