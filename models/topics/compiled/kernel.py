"""The one pass over people: the log-likelihood, the expected counts and, from them, the gradient.

In each bin, Bayes' rule gives E[u = k] ∝ Θ[k] · P(the bin's diagnoses | u = k). That probability is the chance of no
diagnosis at all, which a whole group shares, corrected for the person's few diseases. With odds = β / (1 − β), a
disease that is no longer at risk multiplies it by 1 + odds, and a new one by odds. So a bin costs K × (1 + history).

Each step below is a short loop whose turns hardly depend on each other, so that the processor can overlap them.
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
    folded,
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
    odds,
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
    paced: Rows  # `posterior` × the person's pace; the same array if there are no paces
    log_spared: Rows  # with paces, what they multiply: the log chance of no other diagnosis, per unit of time


class _Stay(NamedTuple):
    """One person's follow-up. They are seen in the bins from `first` to `last` of a tile that begins at `start`."""

    person: int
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


class _Work(NamedTuple):
    """What stays the same throughout a pass."""

    weights: Weights
    is_topic: Rows  # (1,) zero in the spare lanes
    paces: Floats  # (person,) or empty
    bins: _Bins
    chance: Floats  # (person,) the factor of their likelihood whose logarithm is still to be taken
    detail: int


@cached
def run_kernel(lanes: Lanes, tables: Tables, basis: Floats, people: Shard, detail: int, paces: Floats) -> Pass:
    """One serial pass over a shard. `basis` is the design's topic basis.

    `paces` (person,) multiply a person's log chance of being spared the diseases that they do not get. They serve
    a stand-in for the model, which itself gives an empty array.
    """
    (n_diseases, n_ages), n_topics = tables.common.shape, tables.level.shape[1]
    found = empty_pass(lanes, tables, len(people.row), len(paces), detail)
    tile = empty_tile(lanes, n_diseases, n_ages, len(tables.stratum))
    size, curves = len(tile.quiet.array), hazard_curves(lanes, tables, basis)
    is_topic, rows = padded(lanes, np.ones((1, n_topics))), [zeros(lanes, (size,)) for _ in range(6)]
    bins = _Bins(rows[0], rows[1], rows[2], rows[3], rows[4 if len(paces) else 2], rows[5])
    work = _Work(topic_weights(lanes, tables), is_topic, paces, bins, np.ones(len(people.row)), detail)
    for start in range(0, n_ages, size):
        stop = min(start + size, n_ages)
        open_tile(tile, start, stop, curves, is_topic[0])
        for group in range(len(people.contrasts)):
            first, last = _ages_followed(people, group, start, stop)
            if first < last:
                open_group(lanes, tile, first - start, last - start, curves, people, group, found)
                _visit(lanes, tile, start, first, last, work, people, group, found)
                close_group(lanes, tile, first - start, last - start)
        close_tile(lanes, tile, start, stop, curves, found, detail)
    for i in range(len(people.row)):
        found.log_likelihood[i] += math.log(work.chance[i])
    result: Pass = unpadded_pass(found, n_topics)
    return result


@inlined
def _ages_followed(people: Shard, group: int, start: int, stop: int) -> tuple[int, int]:
    """The narrowest range of the bins from `start` to `stop` that holds all of a group's follow-up in them."""
    first, last = stop, start
    for i in range(people.group_start[group], people.group_start[group + 1]):
        if people.entry[i] < stop and people.exit[i] > start:
            first, last = min(first, int(people.entry[i])), max(last, math.ceil(people.exit[i]))
            if first <= start and last >= stop:
                break
    return max(first, start), min(last, stop)


@lean
def _visit(
    lanes: Lanes, tile: Tile, start: int, since: int, until: int, work: _Work, people: Shard, group: int, found: Pass
) -> None:
    """The E-step for one group, in the bins from `since` to `until` of a tile that begins at `start`."""
    lowest, death = 0.0, people.eligible.shape[1] - 1
    for s in range(since - start, until - start):
        lowest = min(lowest, -largest(0.0 - tile.log_quiet[s]))
    in_range = lowest > _LOWEST_LOG_QUIET

    for i in range(np.uint64(people.group_start[group]), np.uint64(people.group_start[group + 1])):
        entry, exit_ = people.entry[i], people.exit[i]
        first, last = max(int(entry), since), min(math.ceil(exit_), until)
        if first >= last or exit_ <= entry:
            continue
        stay = _Stay(i, start, first, last, entry, exit_, people.mortal[i], people.weight[i], death)
        personal = covariate_factor(lanes, work.weights, people.covariates, i)
        records = _weigh_whole_bins(tile, stay, work, personal, people)
        if len(work.paces):
            _apply_pace(tile, stay, work, people, records)
        d_personal = _apply_bayes(lanes, tile, stay, work, personal, people, records, found, in_range)
        for column in range(people.covariates.shape[1]):
            found.gradient.covariate[column] += people.covariates[i, column] * d_personal
        if len(work.paces):
            _credit_pace(lanes, tile, stay, work, found)
        _credit_records(lanes, tile, stay, work, people, records.end, found)
        if work.detail >= COUNTS:
            _count_activation(stay, work, personal, found)


@inlined
def _shares(stay: _Stay, age: int) -> tuple[float, float]:
    """The share of a bin that is observed, and the share in which death is at risk."""
    opens, closes = max(stay.entry, float(age)), min(stay.exit, age + 1.0)
    return closes - opens, closes - min(max(stay.mortal, opens), closes)


@inlined
def _weigh_whole_bins(tile: Tile, stay: _Stay, work: _Work, personal: Vector, people: Shard) -> _Records:
    """Fill in the topics' weights, and each bin's likelihood as if the bin were whole.

    With paces, the likelihood is left without the new diagnoses, for `_apply_pace` to finish.
    """
    i, start, first, last, one = np.uint64(stay.person), stay.start, stay.first, stay.last, np.uint64(1)
    prior, likelihood, weights = work.bins.prior, work.bins.likelihood, work.weights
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
            its = odds(tile, d, known - 1 - start)
            likelihood[known - 1 - start] *= 1.0 + its if len(work.paces) else its
        for t in range(max(first, known), last):
            prior[t - start] += evidence_weight(weights, evidence, onset, t)
            likelihood[t - start] += likelihood[t - start] * odds(tile, d, t - start)
        end += one
    for t in range(first, min(int(stay.mortal), last)):
        likelihood[t - start] += likelihood[t - start] * odds(tile, stay.death, t - start)
    return _Records(begin, events, end)


@inlined
def _apply_bayes(
    lanes: Lanes,
    tile: Tile,
    stay: _Stay,
    work: _Work,
    personal: Vector,
    people: Shard,
    records: _Records,
    found: Pass,
    in_range: bool,
) -> Vector:
    """Fill in E[u] and the pull on the topics' weights, and return the gradient for the person's log baseline."""
    bins, product, d_personal = work.bins, work.chance[stay.person], full(lanes, 0.0)
    whole_from, whole_to = math.ceil(stay.entry), int(stay.exit) if in_range else 0
    half_mortal = int(stay.mortal) if int(stay.mortal) < stay.mortal else -1
    for t in range(stay.first, stay.last):
        s = t - stay.start
        prior, likelihood, observed = bins.prior[s], bins.likelihood[s], 1.0
        prior_total, joint_total = total(prior), total(prior * likelihood)
        if not (whole_from <= t < whole_to and t != half_mortal and joint_total > prior_total * _LOWEST_PROBABILITY):
            likelihood, taken_out = _by_logarithms(lanes, tile, stay, t, work, people, records)
            joint_total, observed = total(prior * likelihood), _shares(stay, t)[0]
            found.log_likelihood[stay.person] += taken_out
        per_prior, per_joint = 1 / prior_total, stay.weight / joint_total
        # One logarithm serves many bins.
        product *= joint_total * per_prior
        if product < _LOWEST_PROBABILITY:
            found.log_likelihood[stay.person] += math.log(product)
            product = 1.0
        posterior, pull = prior * likelihood * (per_joint * observed), likelihood * per_joint - stay.weight * per_prior
        from_baseline = pull * baseline_weight(work.weights, personal, t)
        bins.posterior[s], bins.pull[s] = posterior, pull
        tile.exposure[s] += posterior
        found.gradient.baseline[t] += from_baseline
        d_personal += from_baseline
    work.chance[stay.person] = product
    return d_personal


@inlined
def _apply_pace(tile: Tile, stay: _Stay, work: _Work, people: Shard, records: _Records) -> None:
    """Raise the chance of being spared to the person's pace, and multiply it by β for each new diagnosis."""
    bins = work.bins
    for s in range(stay.first - stay.start, stay.last - stay.start):
        bins.log_spared[s] = log(bins.likelihood[s])
        bins.likelihood[s] = exp(work.paces[stay.person] * bins.log_spared[s])
    for r in range(records.events, records.end):
        if people.disease[r] <= stay.death:
            s = people.active[r] - 1 - stay.start
            its = odds(tile, people.disease[r], s)
            bins.likelihood[s] *= its / (1.0 + its)


@inlined
def _credit_pace(lanes: Lanes, tile: Tile, stay: _Stay, work: _Work, found: Pass) -> None:
    """Add the gradient for a person's pace, and let their time at risk count by it."""
    bins, pulled = work.bins, full(lanes, 0.0)
    for s in range(stay.first - stay.start, stay.last - stay.start):
        bins.paced[s] = bins.posterior[s] * work.paces[stay.person]
        pulled += bins.posterior[s] * bins.log_spared[s]
        tile.exposure[s] += bins.paced[s] - bins.posterior[s]
    found.pace_gradient[stay.person] += total(pulled)


@inlined
def _by_logarithms(
    lanes: Lanes, tile: Tile, stay: _Stay, age: int, work: _Work, people: Shard, records: _Records
) -> tuple[Vector, float]:
    """The likelihood of a bin that is partial or very improbable, and the log of the factor taken out of it."""
    (observed, at_risk_of_death), s, disease = _shares(stay, age), age - stay.start, people.disease
    terms, spared, is_topic = tile.log_quiet[s], full(lanes, 1.0), work.is_topic[0]
    for r in range(records.begin, records.end):
        if people.active[r] <= age:
            spared += spared * odds(tile, disease[r], s)
            if total(spared) > LARGEST_PRODUCT:
                terms, spared = terms + log(spared), full(lanes, 1.0)
    terms = (terms + log(spared)) * observed
    if at_risk_of_death < observed:
        terms += (observed - at_risk_of_death) * log1p(odds(tile, stay.death, s))
    log_spared = terms
    for r in range(records.events, records.end):
        if people.active[r] == age + 1 and disease[r] <= stay.death:
            at_risk = at_risk_of_death if disease[r] == stay.death else observed
            rate = at_risk * log1p(at_least(odds(tile, disease[r], s), _LOWEST_ODDS))
            terms, log_spared = terms + log(expm1(rate)), log_spared + rate
    if len(work.paces):
        work.bins.log_spared[s] = log_spared * (1 / observed)
        terms += (work.paces[stay.person] - 1.0) * log_spared
    # The spare lanes must not count as the highest.
    highest = largest(terms + (is_topic - 1.0) * 1e300)
    return exp((terms - highest) * is_topic), highest


@inlined
def _credit_records(
    lanes: Lanes, tile: Tile, stay: _Stay, work: _Work, people: Shard, end: np.uint64, found: Pass
) -> None:
    """Share each new diagnosis among the topics, take later time out of its risk set, and credit its evidence."""
    start, first, last, weights = stay.start, stay.first, stay.last, work.weights
    posterior, paced = work.bins.posterior, work.bins.paced
    for t in range(first, min(math.ceil(stay.mortal), last)):
        observed, at_risk_of_death = _shares(stay, t)
        tile.removed[stay.death, t - start] += (1 - at_risk_of_death / observed) * paced[t - start]
        tile.has_removed[stay.death] = True
    for r in range(np.uint64(people.record_start[stay.person]), end):
        d, code, onset, known = people.disease[r], people.code[r], people.onset[r], people.active[r]
        if known > first and d <= stay.death:
            s = known - 1 - start
            observed, at_risk_of_death = _shares(stay, known - 1)
            case, at_risk = posterior[s] * (1 / observed), at_risk_of_death if d == stay.death else observed
            if work.detail >= COUNTS:
                found.counts.certainty[d] += case * case * (1 / stay.weight)
            if len(work.paces):
                tile.removed[d, s] += (paced[s] - posterior[s]) * (at_risk / observed)
            if at_risk < 1:
                its = at_least(odds(tile, d, s), _LOWEST_ODDS)
                case *= at_risk * its / ((1.0 + its) * (0.0 - expm1(-at_risk * log1p(its))))
            tile.cases[d, s] += case
            tile.totals[0, d] += total(case)
        evidence, pulled = weights.evidence[code], full(lanes, 0.0)
        for t in range(max(first, known), last):
            from_record = work.bins.pull[t - start] * evidence_weight(weights, evidence, onset, t)
            pulled += from_record
            found.gradient.decay[lag(t, onset)] += folded(from_record)
            tile.removed[d, t - start] += paced[t - start]
        found.gradient.evidence[code] += pulled
        tile.has_removed[d] = True
        if work.detail >= COUNTS:
            found.counts.evidence_information[code] += pulled * pulled * (1 / stay.weight)


@inlined
def _count_activation(stay: _Stay, work: _Work, personal: Vector, found: Pass) -> None:
    """Add up Θ, E[u] and the squared scores of the topics' weights."""
    counts, bins, per_weight = found.counts, work.bins, 1 / stay.weight
    carryover = counts.carryover_information[0]
    for t in range(stay.first, stay.last):
        s, observed = np.uint64(t - stay.start), _shares(stay, t)[0]
        theta = bins.prior[s] * (1 / total(bins.prior[s]))
        from_baseline = bins.pull[s] * baseline_weight(work.weights, personal, t)
        from_history = bins.pull[s] * bins.prior[s] - from_baseline
        carryover += from_history * from_history * per_weight
        counts.prior[t] += theta * (stay.weight * observed)
        counts.posterior[t] += bins.posterior[s]
        counts.baseline_information[t] += from_baseline * from_baseline * per_weight
        if work.detail >= ACTIVATIONS:
            found.prior[stay.person, t] = theta
            found.posterior[stay.person, t] = bins.posterior[s] * (per_weight / observed)
    counts.carryover_information[0] = carryover
