"""The logistic regression of real against imagined diagnoses, one shard at a time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.direct import linear
from dxtopics.models.topics.direct.linear import Samples
from dxtopics.models.topics.direct.samples import Drawn, draw_samples
from dxtopics.models.topics.direct.terms import Cells, Terms
from dxtopics.models.topics.hazards import bin_rates
from dxtopics.models.topics.people.shard import Shard, run_starts

_LARGEST_LOGIT = 300.0


def personal_features(shard: Shard, design: Design, terms: Terms) -> Floats:
    """(person, feature): sex, then the covariates."""
    sex = shard.contrasts[shard.group, 0] if design.has_sex else np.zeros(len(shard.row))
    return np.ascontiguousarray(np.column_stack([sex, shard.covariates[:, terms.covariates]]))


def samples_of(
    shard: Shard, design: Design, tables: Tables, terms: Terms, ratio: float, with_entry: bool, seed: int
) -> Samples:
    """A shard's real diagnoses, and about `ratio` imagined ones for each."""
    cumulative = bin_rates(design, tables, np.zeros(shard.contrasts.shape[1])).cumsum(2)
    lanes, n_timely, keys = lanes_for(design.n_topics), 1 + with_entry * len(terms.entry), _keys(shard, seed)
    room, count = 0, int(1.2 * (1 + ratio) * np.count_nonzero(shard.is_event)) + 1000
    while count > room:
        room, drawn = count, _room(count, n_timely, len(terms.covariates) > 0)
        count = draw_samples(lanes, tables, design.topic_basis, cumulative, ratio, terms, shard, keys, drawn)
    # Equal histories side by side make loops whose lengths the processor can foresee.
    order = np.argsort(drawn.history[:count], kind="stable")
    order = order[np.argsort(drawn.disease[order], kind="stable")]
    person, is_evidence = drawn.person[order], shard.code < len(design.codes)
    return Samples(
        start=run_starts(np.bincount(drawn.disease[:count], minlength=len(design.diseases))),
        person=person,
        begin=run_starts(is_evidence)[shard.record_start].astype(np.uint32)[person],
        history=drawn.history[order],
        age=drawn.age[order],
        timely=drawn.timely[order],
        offset=drawn.offset[order],
        weight=shard.weight.astype(np.float32)[person],
        is_real=drawn.is_real[order],
        personal=personal_features(shard, design, terms),
        code=shard.code[is_evidence],
        onset=shard.onset[is_evidence],
        through_topics=drawn.through_topics[order[: len(drawn.through_topics)]],
    )


def _room(size: int, n_timely: int, with_covariates: bool) -> Drawn:
    disease, age, history = np.empty((3, size), np.uint16)
    offset, timely, moved = (np.empty(shape, np.float32) for shape in (size, (size, n_timely), size * with_covariates))
    return Drawn(np.empty(size, np.uint32), disease, age, history, np.empty(size, bool), offset, timely, moved)


def _keys(shard: Shard, seed: int) -> NDArray[np.uint64]:
    """(person,): a random key from each person's own data, so that neither order nor partitions change the draws."""
    mix = pd.util.hash_array
    records = mix(shard.code.astype(np.int64) << 16 | shard.onset.astype(np.uint16))
    keys = np.diff(np.append(np.uint64(0), records.cumsum())[shard.record_start]) + np.uint64(seed % 2**64)
    strata = shard.contrasts @ np.sqrt(np.arange(2, 2 + shard.contrasts.shape[1]))
    for values in (shard.entry, shard.exit, shard.covariates.sum(1), strata[shard.group]):
        keys = mix(keys + np.rint(values * 1e4).astype(np.int64).view(np.uint64))
    # People who are alike in everything must still get different draws.
    return np.asarray(mix(keys + pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)))


def _odds(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> tuple[Floats, Floats]:
    """(sample,): the log odds, and the odds, of being real."""
    logit = linear.times_effects(samples, terms, cells, effects)
    logit += samples.offset
    return logit, np.exp(np.minimum(logit, _LARGEST_LOGIT, out=logit))


def score(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> tuple[float, Floats]:
    """The weighted log-likelihood, and its gradient for each cell."""
    logit, odds = _odds(samples, terms, cells, effects)
    odds += 1
    logit *= samples.is_real
    logit -= np.log(odds)
    residuals = np.reciprocal(odds, out=odds)
    residuals -= ~samples.is_real
    residuals *= samples.weight
    logit *= samples.weight
    return float(logit.sum()), linear.times_residuals(samples, terms, cells, residuals)


def _information(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> Floats:
    imagined = 1 / (1 + _odds(samples, terms, cells, effects)[1])
    return np.asarray(samples.weight * imagined * (1 - imagined))


def through_topics(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> Floats:
    """(cell,): how much the gradient would gain if the covariates did not act on the topics."""
    moved = _information(samples, terms, cells, effects) * samples.through_topics
    return linear.times_residuals(samples, terms, cells, moved)


def moments(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The sources summed with each sample's information as its weight, and then `weighted_squares` of them."""
    information = _information(samples, terms, cells, effects)
    sums = linear.times_residuals(samples, terms, cells, information)
    return sums, *linear.weighted_squares(samples, terms, cells, information)


def diseases_of(samples: Samples) -> Ints:
    """(sample,)."""
    return np.repeat(np.arange(len(samples.start) - 1), np.diff(samples.start))


def expected_cases(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> Floats:
    """(without or with the factor, disease): the weighted cases that are expected, from the imagined ones."""
    weight, diseases = samples.weight * ~samples.is_real, diseases_of(samples)
    odds = np.exp(samples.offset), _odds(samples, terms, cells, effects)[1]
    return np.array([np.bincount(diseases, weight * each, len(samples.start) - 1) for each in odds], dtype=float)


def census(samples: Samples, terms: Terms, place: Ints) -> tuple[Ints, Ints, Floats]:
    """`count_people`, and the real samples' weights summed as they are and squared."""
    real = np.flatnonzero(samples.is_real)
    real = real[np.argsort(samples.person[real], kind="stable")]
    sides, links = linear.count_people(samples, terms, real, samples.start.searchsorted(real, "right") - 1, place)
    weight = samples.weight[real].astype(float)
    return sides, links, np.array([weight.sum(), weight @ weight])
