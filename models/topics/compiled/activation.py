"""Θ for every person and age, and the gradient of any function of it."""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import Lanes, copy_topics, folded, full, padded, total, zeros
from dxtopics.models.topics.compiled.sums import GRADIENT, empty_pass, unpadded_pass
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import (
    baseline_weight,
    covariate_factor,
    evidence_weight,
    lag,
    recorded_weight,
    topic_weights,
)
from dxtopics.models.topics.people.shard import Shard


@cached
def theta_table(lanes: Lanes, tables: Tables, people: Shard) -> Floats:
    """(person, age, topic): Θ given the diagnoses recorded before each bin, during follow-up or not."""
    (n_ages, n_topics), weights = tables.baseline.shape, topic_weights(lanes, tables)
    theta, own = np.empty((len(people.row), n_ages, n_topics)), zeros(lanes, (n_ages,))
    for i in range(len(people.row)):
        personal = covariate_factor(lanes, weights, people.covariates, i)
        for t in range(n_ages):
            weight = recorded_weight(weights, personal, people, i, t)
            own[t] = weight * (1 / total(weight))
        copy_topics(own.array, theta[i])
    return theta


@cached
def theta_gradient(lanes: Lanes, tables: Tables, people: Shard, of_theta: Floats) -> Tables:
    """A gradient with respect to `theta_table`, as one with respect to the tables."""
    weights, found = topic_weights(lanes, tables), empty_pass(lanes, tables, 0, 0, GRADIENT)
    gradient, given = found.gradient, padded(lanes, of_theta)
    for i in range(len(people.row)):
        personal, d_personal = covariate_factor(lanes, weights, people.covariates, i), full(lanes, 0.0)
        for t in range(of_theta.shape[1]):
            # Most models use one age of each person.
            if total(given[i, t] * given[i, t]) == 0:
                continue
            weight = recorded_weight(weights, personal, people, i, t)
            pull = (given[i, t] - total(given[i, t] * weight) / total(weight)) * (1 / total(weight))
            from_baseline = pull * baseline_weight(weights, personal, t)
            gradient.baseline[t] += from_baseline
            d_personal += from_baseline
            for r in range(people.record_start[i], people.record_start[i + 1]):
                if people.active[r] <= t:
                    from_record = pull * evidence_weight(weights, weights.evidence[people.code[r]], people.onset[r], t)
                    gradient.evidence[people.code[r]] += from_record
                    gradient.decay[lag(t, people.onset[r])] += folded(from_record)
        for column in range(people.covariates.shape[1]):
            gradient.covariate[column] += people.covariates[i, column] * d_personal
    result: Tables = unpadded_pass(found, of_theta.shape[2]).gradient
    return result
