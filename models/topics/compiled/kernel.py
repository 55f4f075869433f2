"""The one pass over people: the log-likelihood, the expected counts and, from them, the gradient.

In each bin, Bayes' rule gives E[u = k] ∝ Θ[k] · P(the bin's diagnoses | u = k). That probability is the chance of no
diagnosis at all, which a whole group shares, corrected for the person's few diseases. With odds = β / (1 − β), a
disease that is no longer at risk multiplies it by 1 + odds, and a new one by odds. So a bin costs K × (1 + history).

Each step below is a short loop whose turns do not depend on each other, so that the processor can overlap them.
"""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.beta import hazard_curves
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    exp,
    expm1,
    full,
    inlined,
    largest,
    lean,
    log,
    log1p,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.sums import ACTIVATIONS, COUNTS, Pass, empty_pass, unpadded_pass
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import (
    Weights,
    baseline_weight,
    covariate_factor,
    evidence_weight,
    lag,
    topic_weights,
)
from dxtopics.models.topics.compiled.tiles import (
    LARGEST_PRODUCT,
    Tile,
    close_group,
    close_tile,
    empty_tile,
    open_group,
    open_tile,
)
from dxtopics.models.topics.people.shard import Shard

# Products stay in range while the log chance of no diagnosis, and the chance of the bin's diagnoses, are above these.
_LOWEST_LOG_QUIET, _LOWEST_PROBABILITY = -200.0, 1e-100
_LOWEST_ODDS = 1e-280


class _Bins(NamedTuple):
    """One person's working values in each of the tile's ages."""

    prior: Rows  # the topics' weights: Θ before it is normalised
    likelihood: Rows  # of the bin's diagnoses under each topic
    posterior: Rows  # E[u] × weighted time
    pull: Rows  # the gradient for each topic's weight
    chance: Floats  # of the bin's diagnoses


class _Stay(NamedTuple):
    """One person's follow-up. They are seen in the bins from `first` to `last` of a tile that begins at `start`."""

    start: int
    first: int
    last: int
    entry: float
    exit: float
    mortal: float
    weight: float
    death: int  # the index of the last disease, which alone waits for `mortal`


class _Records(NamedTuple):
    """A person's records up to the end of a stay. Those before `events` were history when it began."""

    begin: np.uint64
    events: np.uint64
    end: np.uint64


@cached
def run_kernel(lanes: Lanes, tables: Tables, basis: Floats, people: Shard, detail: int) -> Pass:
    """One serial pass over a shard. `basis` is the design's topic basis."""
    (n_diseases, n_ages), n_topics = tables.common.shape, tables.level.shape[1]
    found = empty_pass(lanes, tables, len(people.row), detail)
    tile = empty_tile(lanes, n_diseases, n_ages, len(tables.stratum))
    size = len(tile.quiet.array)
    bins = _Bins(
        zeros(lanes, (size,)), zeros(lanes, (size,)), zeros(lanes, (size,)), zeros(lanes, (size,)), np.empty(size)
    )
    curves, weights = hazard_curves(lanes, tables, basis), topic_weights(lanes, tables)
    is_topic = padded(lanes, np.ones((1, n_topics)))[0]
    for start in range(0, n_ages, size):
        stop = min(start + size, n_ages)
        open_tile(tile, start, stop, curves, is_topic)
        for group in range(len(people.contrasts)):
            if not _is_present(people, group, start, stop):
                continue
            open_group(lanes, tile, stop - start, curves, people, group, found)
            _visit(lanes, tile, bins, start, stop, weights, is_topic, people, group, found, detail)
            close_group(lanes, tile, stop - start)
        close_tile(lanes, tile, start, stop, curves, found, detail)
    result: Pass = unpadded_pass(found, n_topics)
    return result


@inlined
def _is_present(people: Shard, group: int, start: int, stop: int) -> bool:
    """Whether anyone in a group is followed at these ages."""
    for i in range(people.group_start[group], people.group_start[group + 1]):
        if people.entry[i] < stop and people.exit[i] > start:
            return True
    return False


@lean
def _visit(
    lanes: Lanes,
    tile: Tile,
    bins: _Bins,
    start: int,
    stop: int,
    weights: Weights,
    is_topic: Vector,
    people: Shard,
    group: int,
    found: Pass,
    detail: int,
) -> None:
    """The E-step for one group over one tile."""
    out_of_range, death = False, people.eligible.shape[1] - 1
    for s in range(stop - start):
        out_of_range |= not largest(0.0 - tile.log_quiet[s]) < -_LOWEST_LOG_QUIET

    for i in range(np.uint64(people.group_start[group]), np.uint64(people.group_start[group + 1])):
        entry, exit_ = people.entry[i], people.exit[i]
        first, last = max(int(entry), start), min(math.ceil(exit_), stop)
        if first >= last or exit_ <= entry:
            continue
        stay = _Stay(start, first, last, entry, exit_, people.mortal[i], people.weight[i], death)
        personal = covariate_factor(lanes, weights, people.covariates, i)
        records, improbable = _weigh_whole_bins(tile, bins, stay, weights, personal, is_topic, people, i)
        careful, logarithm = out_of_range or improbable, 0.0
        if careful or first < max(entry, stay.mortal) or last > exit_:
            logarithm = _weigh_by_logarithms(lanes, tile, bins, stay, is_topic, people, records, careful)
        d_personal = _apply_bayes(lanes, tile, bins, stay, weights, personal, found.gradient.baseline)
        found.log_likelihood[i] += _log_chance(bins, stay, logarithm)
        for column in range(people.covariates.shape[1]):
            found.gradient.covariate[column] += people.covariates[i, column] * d_personal
        _credit_records(lanes, tile, bins, stay, weights, people, records, found, detail)
        if detail >= COUNTS:
            _count_activation(bins, stay, weights, personal, found, i, detail)


@inlined
def _shares(stay: _Stay, age: int) -> tuple[float, float]:
    """The share of a bin that is observed, and the share in which death is at risk."""
    opens, closes = max(stay.entry, float(age)), min(stay.exit, age + 1.0)
    return closes - opens, closes - min(max(stay.mortal, opens), closes)


@inlined
def _weigh_whole_bins(
    tile: Tile, bins: _Bins, stay: _Stay, weights: Weights, personal: Vector, is_topic: Vector, people: Shard, i: int
) -> tuple[_Records, bool]:
    """Fill in the topics' weights, and each bin's likelihood as if the bin were whole.

    Returns the records that matter, and whether some bin is too improbable for products.
    """
    start, first, last, one = stay.start, stay.first, stay.last, np.uint64(1)
    prior, likelihood, odds, improbable = bins.prior, bins.likelihood, tile.odds, False
    for t in range(first, last):
        prior[t - start], likelihood[t - start] = baseline_weight(weights, personal, t), tile.quiet[t - start]
    begin = end = events = np.uint64(people.record_start[i])
    records_end = np.uint64(people.record_start[i + one])
    while end < records_end and people.active[end] <= last:
        d, evidence = people.disease[end], weights.evidence[people.code[end]]
        onset, known = people.onset[end], people.active[end]
        if known <= first:
            events += one
        elif d <= stay.death:
            likelihood[known - 1 - start] *= odds[d, known - 1 - start]
            improbable |= not largest(likelihood[known - 1 - start] * is_topic) > _LOWEST_PROBABILITY
        for t in range(max(first, known), last):
            prior[t - start] += evidence_weight(weights, evidence, onset, t)
            likelihood[t - start] += likelihood[t - start] * odds[d, t - start]
        end += one
    for t in range(first, min(int(stay.mortal), last)):
        likelihood[t - start] += likelihood[t - start] * odds[stay.death, t - start]
    return _Records(begin, events, end), improbable


@inlined
def _weigh_by_logarithms(
    lanes: Lanes, tile: Tile, bins: _Bins, stay: _Stay, is_topic: Vector, people: Shard, records: _Records, every: bool
) -> float:
    """Redo the likelihood of each partial bin, or of `every` bin, and return the log of the factor taken out of it."""
    logarithm, odds, disease, active = 0.0, tile.odds, people.disease, people.active
    for t in range(stay.first, stay.last):
        observed, at_risk_of_death = _shares(stay, t)
        if observed == 1 and not 0 < at_risk_of_death < 1 and not every:
            continue
        s = t - stay.start
        terms, spared = tile.log_quiet[s], full(lanes, 1.0)
        for r in range(records.begin, records.end):
            if active[r] <= t:
                spared += spared * odds[disease[r], s]
                if every and largest(spared) > LARGEST_PRODUCT:
                    terms, spared = terms + log(spared), full(lanes, 1.0)
        terms = (terms + log(spared)) * observed
        if at_risk_of_death < observed:
            terms += (observed - at_risk_of_death) * log1p(odds[stay.death, s])
        for r in range(records.events, records.end):
            if active[r] == t + 1 and disease[r] <= stay.death:
                at_risk = at_risk_of_death if disease[r] == stay.death else observed
                terms += log(expm1(at_risk * log1p(at_least(odds[disease[r], s], _LOWEST_ODDS))))
        # The spare lanes must not count as the highest.
        highest = largest(terms + (is_topic - 1.0) * 1e300)
        bins.likelihood[s], logarithm = exp((terms - highest) * is_topic), logarithm + highest
    return logarithm


@inlined
def _apply_bayes(
    lanes: Lanes, tile: Tile, bins: _Bins, stay: _Stay, weights: Weights, personal: Vector, d_baseline: Rows
) -> Vector:
    """Fill in E[u] and the pull on the topics' weights, and return the gradient for the person's log baseline."""
    d_personal = full(lanes, 0.0)
    for t in range(stay.first, stay.last):
        s = t - stay.start
        joint = bins.prior[s] * bins.likelihood[s]
        joint_total, per_prior = total(joint), 1 / total(bins.prior[s])
        per_joint, bins.chance[np.uint64(s)] = stay.weight / joint_total, joint_total * per_prior
        joint *= per_joint * _shares(stay, t)[0]
        pulled = bins.likelihood[s] * per_joint - stay.weight * per_prior
        from_baseline = pulled * baseline_weight(weights, personal, t)
        bins.posterior[s], bins.pull[s] = joint, pulled
        tile.exposure[s] += joint
        d_baseline[t] += from_baseline
        d_personal += from_baseline
    return d_personal


@inlined
def _log_chance(bins: _Bins, stay: _Stay, logarithm: float) -> float:
    """The log-likelihood of a stay, with one logarithm for many bins."""
    product = 1.0
    for s in range(stay.first - stay.start, stay.last - stay.start):
        product *= bins.chance[np.uint64(s)]
        if product < _LOWEST_PROBABILITY:
            product, logarithm = 1.0, logarithm + math.log(product)
    return logarithm + math.log(product)


@inlined
def _credit_records(
    lanes: Lanes,
    tile: Tile,
    bins: _Bins,
    stay: _Stay,
    weights: Weights,
    people: Shard,
    records: _Records,
    found: Pass,
    detail: int,
) -> None:
    """Share each new diagnosis among the topics, take later time out of its risk set, and credit its evidence."""
    start, first, last, posterior = stay.start, stay.first, stay.last, bins.posterior
    for t in range(first, min(math.ceil(stay.mortal), last)):
        observed, at_risk_of_death = _shares(stay, t)
        tile.removed[stay.death, t - start] += (1 - at_risk_of_death / observed) * posterior[t - start]
    for r in range(records.begin, records.end):
        d, code, onset, known = people.disease[r], people.code[r], people.onset[r], people.active[r]
        if known > first and d <= stay.death:
            s = known - 1 - start
            observed, at_risk_of_death = _shares(stay, known - 1)
            case, at_risk = posterior[s] * (1 / observed), at_risk_of_death if d == stay.death else observed
            if detail >= COUNTS:
                found.counts.certainty[d] += case * case * (1 / stay.weight)
            if at_risk < 1:
                its = at_least(tile.odds[d, s], _LOWEST_ODDS)
                case *= at_risk * its / ((1.0 + its) * (0.0 - expm1(-at_risk * log1p(its))))
            tile.cases[d, s] += case
            tile.totals[0, d] += total(case)
        evidence, pulled = weights.evidence[code], full(lanes, 0.0)
        for t in range(max(first, known), last):
            from_record = bins.pull[t - start] * evidence_weight(weights, evidence, onset, t)
            pulled += from_record
            found.gradient.decay[lag(t, onset)] += from_record
            tile.removed[d, t - start] += posterior[t - start]
        found.gradient.evidence[code] += pulled
        if detail >= COUNTS:
            found.counts.evidence_information[code] += pulled * pulled * (1 / stay.weight)


@inlined
def _count_activation(
    bins: _Bins, stay: _Stay, weights: Weights, personal: Vector, found: Pass, i: int, detail: int
) -> None:
    """Add up Θ, E[u] and the squared scores of the topics' weights."""
    counts, weight = found.counts, stay.weight
    for t in range(stay.first, stay.last):
        s, observed = t - stay.start, _shares(stay, t)[0]
        theta = bins.prior[s] * (1 / total(bins.prior[s]))
        from_baseline = bins.pull[s] * baseline_weight(weights, personal, t)
        from_history = bins.pull[s] * bins.prior[s] - from_baseline
        counts.prior[t] += theta * (weight * observed)
        counts.posterior[t] += bins.posterior[s]
        counts.baseline_information[t] += from_baseline * from_baseline * (1 / weight)
        counts.carryover_information[0] += from_history * from_history * (1 / weight)
        if detail >= ACTIVATIONS:
            found.prior[i, t], found.posterior[i, t] = theta, bins.posterior[s] * (1 / (weight * observed))
