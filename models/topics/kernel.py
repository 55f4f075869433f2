"""The one pass over people: the log-likelihood, the expected counts and, from them, the gradient.

In each bin, Bayes' rule gives E[u = k] ∝ Θ[k] · P(the bin's diagnoses | u = k). That probability is the chance of no
diagnosis at all, which a whole group shares, corrected for the person's few diseases. With odds = β / (1 − β), a
disease that is no longer at risk multiplies it by 1 + odds, and a new one by odds. So a bin costs K × (1 + history).

Ages are taken a few at a time, so that their tables stay in the processor's cache while every person visits them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dxtopics.models.topics.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    copy_topics,
    exp,
    expm1,
    full,
    inlined,
    largest,
    log,
    log1p,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.parameters import Tables
from dxtopics.models.topics.shard import Shard

# What a pass returns besides the log-likelihood and its gradient. Each level includes those before it.
GRADIENT, COUNTS, ACTIVATIONS = 0, 1, 2

_TILE_CELLS = 64_000
# Products are exact while no diagnosis at all has log probability above −300 and the bin has probability above 1e-150.
_LOWEST_LOG_QUIET, _LOWEST_PROBABILITY = -300.0, 1e-150
_LOWEST_ODDS = 1e-280


class Counts(NamedTuple):
    """Weighted sums over people."""

    cases: Any  # (disease, age, topic) expected first diagnoses
    expected: Any  # (disease, age, topic) expected time at risk × β
    stratum_expected: Any  # (stratum, disease) `expected` × the squared contrast
    certainty: Any  # (disease, topic) Σ E[u]² over first diagnoses
    prior: Any  # (age, topic) Σ Θ over observed time
    posterior: Any  # (age, topic) Σ E[u] over observed time
    baseline_information: Any  # (age, topic) squared scores
    carryover_information: Any  # (topic,)
    evidence_information: Any  # (code, topic)


class Pass(NamedTuple):
    """What `run_kernel` returns. Arrays that were not asked for are empty."""

    log_likelihood: Any  # (person,) not weighted
    gradient: Tables  # of the weighted sum
    counts: Counts
    prior: Any  # (person, age, topic) Θ; NaN outside follow-up
    posterior: Any  # (person, age, topic) E[u]


class Weights(NamedTuple):
    """The tables behind Θ, exponentiated and padded. `evidence` ends with a row of zeros for the spare code."""

    baseline: Rows
    covariate: Rows
    evidence: Rows
    decay: Any


@njit
def topic_weights(lanes: Lanes, tables: Tables) -> Weights:
    evidence = zeros(lanes, (len(tables.evidence) + 1,))
    copy_topics(np.exp(tables.evidence), evidence.array)
    baseline = padded(lanes, np.exp(tables.baseline))
    return Weights(baseline, padded(lanes, tables.covariate), evidence, np.exp(tables.decay))


@inlined
def covariate_factor(lanes: Lanes, effects: Rows, covariates: Any, person: int) -> Vector:
    """exp(x · γ)."""
    if covariates.shape[1] == 0:
        return full(lanes, 1.0)
    linear = full(lanes, 0.0)
    for column in range(covariates.shape[1]):
        linear += covariates[person, column] * effects[column]
    return exp(linear)


@inlined
def lag(age: int, onset: int) -> Any:
    """The whole bins between a diagnosis and bin `age`."""
    return np.uint64(max(age - onset - 1, 0))


@njit(cache=True, nogil=True, error_model="numpy")
def run_kernel(lanes: Lanes, tables: Tables, basis: Any, death: int, people: Shard, detail: int) -> Pass:
    """One serial pass over a shard. `basis` is the design's topic basis; `death` is the last disease's index."""
    n_diseases, n_ages = tables.common.shape
    n_topics, n_codes, n_people = tables.level.shape[1], len(tables.evidence), len(people.row)
    n_strata, n_covariates = len(tables.stratum), len(tables.covariate)
    tile = min(max(_TILE_CELLS // (n_diseases * len(lanes)), 4), n_ages)
    zero, one = full(lanes, 0.0), full(lanes, 1.0)
    disease, code, onset, active = people.disease, people.code, people.onset, people.active

    level, shape = padded(lanes, tables.level), padded(lanes, tables.shape)
    baseline, effects, evidence, decay = topic_weights(lanes, tables)
    real = padded(lanes, np.ones((1, n_topics)))[0]
    # Added to a logarithm, this keeps the spare lanes out of a maximum.
    spare = (real - 1.0) * 1e300

    log_likelihood = np.zeros(n_people)
    d_common, d_stratum = np.zeros((n_diseases, n_ages)), np.zeros((n_strata, n_diseases))
    d_level, d_shape = zeros(lanes, (n_diseases,)), zeros(lanes, (n_diseases, basis.shape[1]))
    d_baseline, d_covariate = zeros(lanes, (n_ages,)), zeros(lanes, (n_covariates,))
    d_evidence, d_decay = zeros(lanes, (n_codes + 1,)), zeros(lanes, (len(decay),))

    counted = n_diseases if detail >= COUNTS else 0
    all_cases, all_expected = zeros(lanes, (counted, n_ages)), zeros(lanes, (counted, n_ages))
    stratum_expected, certainty = np.zeros((n_strata, counted)), zeros(lanes, (n_diseases,))
    prior_sum, posterior_sum = zeros(lanes, (n_ages,)), zeros(lanes, (n_ages,))
    baseline_information, evidence_information = zeros(lanes, (n_ages,)), zeros(lanes, (n_codes + 1,))
    carryover_information = zeros(lanes, (1,))
    shown = n_people if detail >= ACTIVATIONS else 0
    priors, posteriors = zeros(lanes, (shown, n_ages)), zeros(lanes, (shown, n_ages))
    priors.array.fill(np.nan)
    posteriors.array.fill(np.nan)

    # For one tile of ages. The spare disease keeps odds of zero.
    shared_odds, odds = zeros(lanes, (n_diseases, tile)), zeros(lanes, (n_diseases + 1, tile))
    cases, removed = zeros(lanes, (n_diseases, tile)), zeros(lanes, (n_diseases + 1, tile))
    quiet, log_quiet, exposure = zeros(lanes, (tile,)), zeros(lanes, (tile,)), zeros(lanes, (tile,))
    in_range = np.zeros(tile, np.bool_)
    own_exposure, d_weight = zeros(lanes, (tile,)), zeros(lanes, (tile,))
    history_end = people.record_start[:-1].copy()

    for start in range(0, n_ages, tile):
        stop = min(start + tile, n_ages)
        for d in range(n_diseases):
            for t in range(start, stop):
                logit = level[d] + tables.common[d, t]
                for j in range(basis.shape[1]):
                    logit += basis[t, j] * shape[d, j]
                shared_odds[d, t - start] = exp(logit) * real

        for group in range(len(people.contrasts)):
            for s in range(stop - start):
                quiet[s], log_quiet[s], exposure[s] = one, zero, zero
            for d in range(n_diseases):
                offset = 0.0
                for column in range(n_strata):
                    offset += people.contrasts[group, column] * tables.stratum[column, d]
                ratio = math.exp(offset) if people.eligible[group, d] else 0.0
                for s in range(stop - start):
                    odds[d, s] = ratio * shared_odds[d, s]
                    quiet[s] *= 1.0 + odds[d, s]
                    if largest(quiet[s]) > 1e100 or d == n_diseases - 1:
                        log_quiet[s] -= log(quiet[s])
                        quiet[s] = one
            for s in range(stop - start):
                quiet[s] = exp(log_quiet[s])
                in_range[s] = largest(0.0 - log_quiet[s]) < -_LOWEST_LOG_QUIET

            for i in range(people.group_start[group], people.group_start[group + 1]):
                entry, exit_, mortal, weight = people.entry[i], people.exit[i], people.mortal[i], people.weight[i]
                first, last = max(int(entry), start), min(math.ceil(exit_), stop)
                if first >= last or exit_ <= entry:
                    continue
                personal = covariate_factor(lanes, effects, people.covariates, i)
                begin, end = np.uint64(people.record_start[i]), np.uint64(people.record_start[i + 1])
                known = np.uint64(history_end[i])
                while known < end and active[known] <= first:
                    known += np.uint64(1)
                d_personal, product, logarithm = zero, 1.0, 0.0
                history = known

                for t in range(first, last):
                    s, history = t - start, known
                    while known < end and active[known] == t + 1:
                        known += np.uint64(1)
                    opens, closes = max(entry, float(t)), min(exit_, t + 1.0)
                    observed = closes - opens
                    immortal = min(max(mortal, opens), closes) - opens

                    # Θ before it is normalised, and the chance of no diagnosis under each topic.
                    own = baseline[t] * personal
                    prior, no_event = own, quiet[s]
                    for r in range(begin, history):
                        prior += decay[lag(t, onset[r])] * evidence[code[r]]
                        no_event += no_event * odds[disease[r], s]

                    # The likelihood of the bin under each topic, as a product where that is safe.
                    likelihood, evidence_sum, prior_total = no_event, 0.0, total(prior)
                    if observed == 1.0 and (immortal == 0.0 or immortal == 1.0) and in_range[s]:
                        if immortal:
                            likelihood += likelihood * odds[death, s]
                        for r in range(history, known):
                            if disease[r] < n_diseases:
                                likelihood *= odds[disease[r], s]
                        evidence_sum = total(prior * likelihood)
                    if not evidence_sum > _LOWEST_PROBABILITY * prior_total:
                        if in_range[s]:
                            terms = log(no_event)
                        else:
                            terms = log_quiet[s]
                            for r in range(begin, history):
                                terms += log1p(odds[disease[r], s])
                        terms *= observed
                        if immortal:
                            terms += immortal * log1p(odds[death, s])
                        for r in range(history, known):
                            if disease[r] < n_diseases:
                                at_risk = observed - immortal if disease[r] == death else observed
                                terms += log(expm1(at_risk * log1p(at_least(odds[disease[r], s], _LOWEST_ODDS))))
                        highest = largest(terms + spare)
                        logarithm += highest
                        likelihood = exp((terms - highest) * real)
                        evidence_sum = total(prior * likelihood)
                    per_prior, per_evidence = 1.0 / prior_total, 1.0 / evidence_sum
                    product *= evidence_sum * per_prior
                    if product < 1e-100:
                        logarithm += math.log(product)
                        product = 1.0

                    # Bayes' rule, and the counts that it weights.
                    posterior = prior * likelihood * per_evidence
                    pull = likelihood * (weight * per_evidence) - weight * per_prior
                    d_weight[s], own_exposure[s] = pull, (weight * observed) * posterior
                    exposure[s] += own_exposure[s]
                    d_baseline[t] += pull * own
                    d_personal += pull * own
                    if immortal:
                        removed[death, s] += (weight * immortal) * posterior
                    for r in range(history, known):
                        if disease[r] < n_diseases:
                            at_risk = observed - immortal if disease[r] == death else observed
                            case = weight * posterior
                            if detail >= COUNTS:
                                certainty[disease[r]] += case * posterior
                            if at_risk < 1.0:
                                its = at_least(odds[disease[r], s], _LOWEST_ODDS)
                                case *= at_risk * its / ((1.0 + its) * (0.0 - expm1(-at_risk * log1p(its))))
                            cases[disease[r], s] += case
                    if detail >= COUNTS:
                        prior_sum[t] += prior * (weight * observed * per_prior)
                        posterior_sum[t] += own_exposure[s]
                        from_own, from_history = pull * own, pull * (prior - own)
                        baseline_information[t] += from_own * from_own * (1.0 / weight)
                        carryover_information[0] += from_history * from_history * (1.0 / weight)
                        if detail >= ACTIVATIONS:
                            priors[i, t], posteriors[i, t] = prior * per_prior, posterior

                history_end[i] = known
                log_likelihood[i] += logarithm + math.log(product)
                for column in range(n_covariates):
                    d_covariate[column] += people.covariates[i, column] * d_personal
                for r in range(begin, history):
                    strength, pulled, row, since = evidence[code[r]], zero, disease[r], onset[r]
                    for t in range(max(first, active[r]), last):
                        pull = decay[lag(t, since)] * d_weight[t - start]
                        pulled += pull
                        d_decay[lag(t, since)] += pull * strength
                        removed[row, t - start] += own_exposure[t - start]
                    pulled *= strength
                    d_evidence[code[r]] += pulled
                    if detail >= COUNTS:
                        evidence_information[code[r]] += pulled * pulled * (1.0 / weight)

            # The gradient for logit β is expected cases less expected exposure × β.
            for d in range(n_diseases):
                over_ages, expected_over_ages = zero, zero
                for t in range(start, stop):
                    s = t - start
                    expected = (exposure[s] - removed[d, s]) * odds[d, s] / (1.0 + odds[d, s])
                    excess = cases[d, s] - expected
                    if detail >= COUNTS:
                        all_cases[d, t] += cases[d, s]
                        all_expected[d, t] += expected
                        expected_over_ages += expected
                    cases[d, s], removed[d, s] = zero, zero
                    over_ages += excess
                    d_common[d, t] += total(excess)
                    for j in range(basis.shape[1]):
                        d_shape[d, j] += basis[t, j] * excess
                d_level[d] += over_ages
                for column in range(n_strata):
                    contrast = people.contrasts[group, column]
                    d_stratum[column, d] += contrast * total(over_ages)
                    if detail >= COUNTS:
                        stratum_expected[column, d] += contrast * contrast * total(expected_over_ages)

    d_log_decay = np.zeros(len(decay))
    for j in range(len(decay)):
        d_log_decay[j] = total(d_decay[j])
    gradient = Tables(
        d_common,
        d_stratum,
        _unpadded(d_level, n_diseases, n_topics),
        _unpadded(d_shape, n_diseases, n_topics),
        _unpadded(d_baseline, n_ages, n_topics),
        _unpadded(d_covariate, n_covariates, n_topics),
        _unpadded(d_evidence, n_codes, n_topics),
        d_log_decay,
    )
    counts = Counts(
        _unpadded(all_cases, counted, n_topics),
        _unpadded(all_expected, counted, n_topics),
        stratum_expected,
        _unpadded(certainty, n_diseases, n_topics),
        _unpadded(prior_sum, n_ages, n_topics),
        _unpadded(posterior_sum, n_ages, n_topics),
        _unpadded(baseline_information, n_ages, n_topics),
        _unpadded(carryover_information, 1, n_topics).reshape(-1),
        _unpadded(evidence_information, n_codes, n_topics),
    )
    activations = _unpadded(priors, shown, n_topics), _unpadded(posteriors, shown, n_topics)
    return Pass(log_likelihood, gradient, counts, activations[0], activations[1])


@njit
def _unpadded(rows: Rows, n_rows: int, n_topics: int) -> Any:
    array = np.empty((n_rows,) + rows.array.shape[1:-1] + (n_topics,))  # noqa: RUF005
    copy_topics(rows.array, array)
    return array
