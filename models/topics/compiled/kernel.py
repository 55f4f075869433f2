"""The one pass over people: the log-likelihood, the expected counts and, from them, the gradient.

In each bin, Bayes' rule gives E[u = k] ∝ Θ[k] · P(the bin's diagnoses | u = k). That probability is the chance of no
diagnosis at all, which a whole group shares, corrected for the person's few diseases. With odds = β / (1 − β), a
disease that is no longer at risk multiplies it by 1 + odds, and a new one by odds. So a bin costs K × (1 + history).

Ages are taken a few at a time, so that their tables stay in the processor's cache while every person visits them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    compiled,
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
from dxtopics.models.topics.people.shard import Shard

# What a pass returns besides the log-likelihood and its gradient. Each level includes those before it.
GRADIENT, COUNTS, ACTIVATIONS = 0, 1, 2

_TILE_CELLS = 64_000
# Products stay in range while the log chance of no diagnosis, and the chance of the bin's diagnoses, are above these.
_LOWEST_LOG_QUIET, _LOWEST_PROBABILITY = -200.0, 1e-100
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


@compiled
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


class _Tile(NamedTuple):
    """Working tables for one group over a few ages, indexed from the first of them. The spare disease has odds 0."""

    odds: Rows  # (disease + 1, age)
    log_quiet: Rows  # (age,) the log chance of no diagnosis, with every disease at risk
    quiet: Rows  # (age,) that chance
    exposure: Rows  # (age,) expected time at risk
    removed: Rows  # (disease + 1, age) the part of it spent without that disease at risk
    cases: Rows  # (disease, age)


@cached
def run_kernel(lanes: Lanes, tables: Tables, basis: Any, death: int, people: Shard, detail: int) -> Pass:
    """One serial pass over a shard. `basis` is the design's topic basis; `death` is the last disease's index."""
    n_diseases, n_ages = tables.common.shape
    n_topics, n_codes, n_people = tables.level.shape[1], len(tables.evidence), len(people.row)
    counted, shown = n_diseases * (detail >= COUNTS), n_people * (detail >= ACTIVATIONS)
    gradient = Tables(
        np.zeros((n_diseases, n_ages)),
        np.zeros(tables.stratum.shape),
        zeros(lanes, (n_diseases,)),
        zeros(lanes, (n_diseases, basis.shape[1])),
        zeros(lanes, (n_ages,)),
        zeros(lanes, (len(tables.covariate),)),
        zeros(lanes, (n_codes + 1,)),
        zeros(lanes, (len(tables.decay),)),
    )
    counts = Counts(
        zeros(lanes, (counted, n_ages)),
        zeros(lanes, (counted, n_ages)),
        np.zeros(tables.stratum.shape),
        zeros(lanes, (n_diseases,)),
        zeros(lanes, (n_ages,)),
        zeros(lanes, (n_ages,)),
        zeros(lanes, (n_ages,)),
        zeros(lanes, (1,)),
        zeros(lanes, (n_codes + 1,)),
    )
    found = Pass(np.zeros(n_people), gradient, counts, zeros(lanes, (shown, n_ages)), zeros(lanes, (shown, n_ages)))
    found.prior.array.fill(np.nan)
    found.posterior.array.fill(np.nan)

    size = min(max(_TILE_CELLS // (n_diseases * len(lanes)), 4), n_ages)
    by_age, by_disease = (size,), (n_diseases + 1, size)
    shared_odds = zeros(lanes, by_disease)
    tile = _Tile(
        zeros(lanes, by_disease),
        zeros(lanes, by_age),
        zeros(lanes, by_age),
        zeros(lanes, by_age),
        zeros(lanes, by_disease),
        zeros(lanes, by_disease),
    )
    level, shape, weights = padded(lanes, tables.level), padded(lanes, tables.shape), topic_weights(lanes, tables)
    is_topic = padded(lanes, np.ones((1, n_topics)))[0]
    for start in range(0, n_ages, size):
        stop = min(start + size, n_ages)
        for d in range(n_diseases):
            for t in range(start, stop):
                logit = level[d] + tables.common[d, t]
                for j in range(basis.shape[1]):
                    logit += basis[t, j] * shape[d, j]
                shared_odds[d, t - start] = exp(logit) * is_topic
        for group in range(len(people.contrasts)):
            _open_tile(lanes, tile, stop - start, shared_odds, tables.stratum, people, group)
            _visit(lanes, tile, start, stop, weights, is_topic, death, people, group, found, detail)
            _close_tile(lanes, tile, start, stop, basis, people.contrasts[group], found, detail)

    d_decay = np.zeros(len(tables.decay))
    for j in range(len(d_decay)):
        d_decay[j] = total(gradient.decay[j])
    return Pass(
        found.log_likelihood,
        Tables(
            gradient.common,
            gradient.stratum,
            _unpadded(gradient.level, n_diseases, n_topics),
            _unpadded(gradient.shape, n_diseases, n_topics),
            _unpadded(gradient.baseline, n_ages, n_topics),
            _unpadded(gradient.covariate, len(tables.covariate), n_topics),
            _unpadded(gradient.evidence, n_codes, n_topics),
            d_decay,
        ),
        Counts(
            _unpadded(counts.cases, counted, n_topics),
            _unpadded(counts.expected, counted, n_topics),
            counts.stratum_expected,
            _unpadded(counts.certainty, n_diseases, n_topics),
            _unpadded(counts.prior, n_ages, n_topics),
            _unpadded(counts.posterior, n_ages, n_topics),
            _unpadded(counts.baseline_information, n_ages, n_topics),
            _unpadded(counts.carryover_information, 1, n_topics).reshape(-1),
            _unpadded(counts.evidence_information, n_codes, n_topics),
        ),
        _unpadded(found.prior, shown, n_topics),
        _unpadded(found.posterior, shown, n_topics),
    )


@compiled
def _open_tile(
    lanes: Lanes, tile: _Tile, size: int, shared_odds: Rows, stratum: Any, people: Shard, group: int
) -> None:
    """Fill in a group's odds, and its chance of no diagnosis."""
    odds, log_quiet, quiet, exposure, _, _ = tile
    contrasts, eligible = people.contrasts[group], people.eligible[group]
    for s in range(size):
        quiet[s], log_quiet[s], exposure[s] = full(lanes, 1.0), full(lanes, 0.0), full(lanes, 0.0)
    for d in range(len(eligible)):
        offset = 0.0
        for column in range(len(contrasts)):
            offset += contrasts[column] * stratum[column, d]
        ratio = math.exp(offset) if eligible[d] else 0.0
        for s in range(size):
            odds[d, s] = ratio * shared_odds[d, s]
            quiet[s] *= 1.0 + odds[d, s]
            if d == len(eligible) - 1 or largest(quiet[s]) > 1e100:
                log_quiet[s] -= log(quiet[s])
                quiet[s] = full(lanes, 1.0)
    for s in range(size):
        quiet[s] = exp(log_quiet[s])


@compiled
def _visit(
    lanes: Lanes,
    tile: _Tile,
    start: int,
    stop: int,
    weights: Weights,
    is_topic: Vector,
    death: int,
    people: Shard,
    group: int,
    found: Pass,
    detail: int,
) -> None:
    """The E-step for one group over one tile. Each short loop has independent turns, which the processor overlaps."""
    odds, log_quiet, quiet, exposure, removed, cases = tile
    baseline, effects, evidence, decay = weights
    log_likelihood, gradient, counts, shown_prior, shown_posterior = found
    d_baseline, d_covariate, d_evidence, d_decay = gradient[4:]
    certainty, prior_sum, posterior_sum, baseline_information, carryover_information, evidence_information = counts[3:]
    entries, exits, mortals, sampling_weights, covariates, record_start, disease, code, onset, active = people[4:]
    prior, likelihood = zeros(lanes, (stop - start,)), zeros(lanes, (stop - start,))
    posterior, pull = zeros(lanes, (stop - start,)), zeros(lanes, (stop - start,))
    chances, zero, one = np.empty(stop - start), full(lanes, 0.0), np.uint64(1)
    out_of_range = False
    for s in range(stop - start):
        out_of_range |= not largest(0.0 - log_quiet[s]) < -_LOWEST_LOG_QUIET

    for i in range(np.uint64(people.group_start[group]), np.uint64(people.group_start[group + 1])):
        entry, exit_, mortal, weight = entries[i], exits[i], mortals[i], sampling_weights[i]
        first, last = max(int(entry), start), min(math.ceil(exit_), stop)
        if first >= last or exit_ <= entry:
            continue
        personal = covariate_factor(lanes, effects, covariates, i)
        begin = end = events = np.uint64(record_start[i])
        records_end = np.uint64(record_start[i + one])

        # Θ before it is normalised, and each bin's likelihood under each topic, as if the bin were whole.
        for t in range(first, last):
            prior[t - start], likelihood[t - start] = baseline[t] * personal, quiet[t - start]
        careful = out_of_range
        while end < records_end and active[end] <= last:
            d, strength, since, known = disease[end], evidence[code[end]], onset[end], active[end]
            if known <= first:
                events += one
            elif d <= death:
                likelihood[known - 1 - start] *= odds[d, known - 1 - start]
                careful |= not largest(likelihood[known - 1 - start] * is_topic) > _LOWEST_PROBABILITY
            for t in range(max(first, known), last):
                prior[t - start] += decay[lag(t, since)] * strength
                likelihood[t - start] += likelihood[t - start] * odds[d, t - start]
            end += one
        for t in range(first, min(int(mortal), last)):
            likelihood[t - start] += likelihood[t - start] * odds[death, t - start]

        # A partial bin, or one too improbable for products, takes its likelihood from logarithms instead.
        logarithm = 0.0
        for t in range(first, last if careful or first < max(entry, mortal) or last > exit_ else first):
            observed, at_risk_of_death = _shares(t, entry, exit_, mortal)
            if observed == 1 and not 0 < at_risk_of_death < 1 and not careful:
                continue
            s = t - start
            terms, spared = log_quiet[s], full(lanes, 1.0)
            for r in range(begin, end):
                if active[r] <= t:
                    spared += spared * odds[disease[r], s]
                    if careful and largest(spared) > 1e100:
                        terms, spared = terms + log(spared), full(lanes, 1.0)
            terms = (terms + log(spared)) * observed
            if at_risk_of_death < observed:
                terms += (observed - at_risk_of_death) * log1p(odds[death, s])
            for r in range(events, end):
                if active[r] == t + 1 and disease[r] <= death:
                    at_risk = at_risk_of_death if disease[r] == death else observed
                    terms += log(expm1(at_risk * log1p(at_least(odds[disease[r], s], _LOWEST_ODDS))))
            highest = largest(terms + (is_topic - 1.0) * 1e300)
            likelihood[s], logarithm = exp((terms - highest) * is_topic), logarithm + highest

        # Bayes' rule. `posterior` is E[u] × weighted time; `pull` is the gradient for each topic's weight in Θ.
        d_personal = zero
        for t in range(first, last):
            s = t - start
            joint = prior[s] * likelihood[s]
            joint_total, per_prior = total(joint), 1 / total(prior[s])
            per_joint, chances[np.uint64(s)] = weight / joint_total, joint_total * per_prior
            joint *= per_joint * _shares(t, entry, exit_, mortal)[0]
            pulled = likelihood[s] * per_joint - weight * per_prior
            from_baseline = pulled * baseline[t] * personal
            posterior[s], pull[s] = joint, pulled
            exposure[s] += joint
            d_baseline[t] += from_baseline
            d_personal += from_baseline
        product = 1.0
        for s in range(first - start, last - start):
            product *= chances[np.uint64(s)]
            if product < 1e-100:
                product, logarithm = 1.0, logarithm + math.log(product)
        log_likelihood[i] += logarithm + math.log(product)

        for column in range(covariates.shape[1]):
            d_covariate[column] += covariates[i, column] * d_personal
        for t in range(first, min(math.ceil(mortal), last)):
            observed, at_risk_of_death = _shares(t, entry, exit_, mortal)
            removed[death, t - start] += (1 - at_risk_of_death / observed) * posterior[t - start]
        for r in range(begin, end):
            d, strength, since, known, pulled = disease[r], evidence[code[r]], onset[r], active[r], zero
            if known > first and d <= death:
                s = known - 1 - start
                observed, at_risk_of_death = _shares(known - 1, entry, exit_, mortal)
                case, at_risk = posterior[s] * (1 / observed), at_risk_of_death if d == death else observed
                if detail >= COUNTS:
                    certainty[d] += case * case * (1 / weight)
                if at_risk < 1:
                    its = at_least(odds[d, s], _LOWEST_ODDS)
                    case *= at_risk * its / ((1.0 + its) * (0.0 - expm1(-at_risk * log1p(its))))
                cases[d, s] += case
            for t in range(max(first, known), last):
                from_record = pull[t - start] * strength * decay[lag(t, since)]
                pulled += from_record
                d_decay[lag(t, since)] += from_record
                removed[d, t - start] += posterior[t - start]
            d_evidence[code[r]] += pulled
            if detail >= COUNTS:
                evidence_information[code[r]] += pulled * pulled * (1 / weight)

        if detail >= COUNTS:
            for t in range(first, last):
                s, observed = t - start, _shares(t, entry, exit_, mortal)[0]
                theta, from_baseline = prior[s] * (1 / total(prior[s])), pull[s] * baseline[t] * personal
                from_history = pull[s] * prior[s] - from_baseline
                prior_sum[t] += theta * (weight * observed)
                posterior_sum[t] += posterior[s]
                baseline_information[t] += from_baseline * from_baseline * (1 / weight)
                carryover_information[0] += from_history * from_history * (1 / weight)
                if detail >= ACTIVATIONS:
                    shown_prior[i, t], shown_posterior[i, t] = theta, posterior[s] * (1 / (weight * observed))


@inlined
def _shares(age: int, entry: float, exit_: float, mortal: float) -> tuple[float, float]:
    """The share of a bin that is observed, and the share in which death is at risk."""
    opens, closes = max(entry, float(age)), min(exit_, age + 1.0)
    return closes - opens, closes - min(max(mortal, opens), closes)


@compiled
def _close_tile(
    lanes: Lanes, tile: _Tile, start: int, stop: int, basis: Any, contrasts: Any, found: Pass, detail: int
) -> None:
    """Add a group's gradient for logit β, expected cases less expected exposure × β, and clear the tile."""
    odds, _, _, exposure, removed, cases = tile
    d_common, d_stratum, d_level, d_shape = found.gradient[:4]
    all_cases, all_expected, stratum_expected = found.counts[:3]
    zero = full(lanes, 0.0)
    for d in range(len(d_common)):
        excess_sum, expected_sum = zero, zero
        for t in range(start, stop):
            s = t - start
            expected = (exposure[s] - removed[d, s]) * odds[d, s] / (1.0 + odds[d, s])
            excess = cases[d, s] - expected
            if detail >= COUNTS:
                all_cases[d, t] += cases[d, s]
                all_expected[d, t] += at_least(expected, 0.0)
            cases[d, s], removed[d, s] = zero, zero
            excess_sum, expected_sum = excess_sum + excess, expected_sum + expected
            d_common[d, t] += total(excess)
            for j in range(basis.shape[1]):
                d_shape[d, j] += basis[t, j] * excess
        d_level[d] += excess_sum
        for column in range(len(contrasts)):
            d_stratum[column, d] += contrasts[column] * total(excess_sum)
            stratum_expected[column, d] += contrasts[column] ** 2 * total(expected_sum)


@compiled
def _unpadded(rows: Rows, n_rows: int, n_topics: int) -> Any:
    array = np.empty((n_rows,) + rows.array.shape[1:-1] + (n_topics,))  # noqa: RUF005
    copy_topics(rows.array, array)
    return array
