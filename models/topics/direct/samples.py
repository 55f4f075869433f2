"""Real diagnoses beside imagined ones, from which the factor is learned without visiting every disease in every bin.

Imagined diagnoses are drawn from the topic model, given each person's real history. The log odds that a diagnosis is
real are then η plus a known offset, so η is a logistic regression.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.beta import Curves, hazard_curves, shared_logit, stratum_offset
from dxtopics.models.topics.compiled.chance import guide_table, mix, rank_at, uniform
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_most,
    exp,
    expm1,
    full,
    inlined,
    lean,
    log1p,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import (
    Weights,
    covariate_factor,
    recorded_weight,
    topic_weights,
)
from dxtopics.models.topics.direct.terms import Terms, since_entry
from dxtopics.models.topics.people.shard import Shard

_NEVER = 2**30
_LARGEST_OFFSET = 30.0


class Drawn(NamedTuple):
    """Room for real and imagined diagnoses, which are written in the order of the people."""

    person: Ints
    disease: Ints
    age: Ints
    history: Ints  # how many codes are evidence by then
    is_real: Flags
    offset: NDArray[np.float32]
    timely: NDArray[np.float32]  # (sample, feature) from TOPICS on: with those of entry, or without
    through_topics: NDArray[np.float32]  # how far the covariates move the log of the topics' hazard; empty without any


class _Source(NamedTuple):
    """What diagnoses are drawn from: `ratio` times the rates where every stratum contrast is zero."""

    ratio: float
    cumulative: Floats  # (age, topic, disease)
    guides: Ints
    any_disease: Rows  # (age,)
    curves: Curves
    weights: Weights
    average: Rows  # (age,)
    timescales: Floats


class _Work(NamedTuple):
    shift: Floats  # (disease,) this group's stratum offsets
    held_from: Ints  # (disease + 1,) the bin from which this person is no longer at risk
    row: Rows


class _Moment(NamedTuple):
    """One bin of one person."""

    person: int
    age: int
    history: int
    opens: float
    closes: float


@cached
def draw_samples(
    lanes: Lanes,
    tables: Tables,
    basis: Floats,
    cumulative: Floats,
    ratio: float,
    terms: Terms,
    people: Shard,
    keys: NDArray[np.uint64],
    drawn: Drawn,
) -> int:
    """Fill `drawn` as far as it has room, and return how many samples there are."""
    any_disease, n_diseases = padded(lanes, cumulative[:, :, -1].copy()), cumulative.shape[2]
    curves, weights = hazard_curves(lanes, tables, basis), topic_weights(lanes, tables)
    average = padded(lanes, terms.average)
    source = _Source(ratio, cumulative, guide_table(cumulative), any_disease, curves, weights, average, terms.entry)
    work = _Work(np.zeros(n_diseases), np.full(n_diseases + 1, _NEVER), zeros(lanes, (1,)))
    # A literal 0 has a type of its own, for which numba would compile the functions below once more.
    count = int(np.int64(0))
    for group in range(len(people.contrasts)):
        for d in range(n_diseases):
            work.shift[d] = stratum_offset(curves, people.contrasts[group], d)
        for i in range(people.group_start[group], people.group_start[group + 1]):
            count = _draw_person(lanes, source, work, people, people.eligible[group], i, keys[i], drawn, count)
    return count


@lean
def _draw_person(
    lanes: Lanes,
    source: _Source,
    work: _Work,
    people: Shard,
    eligible: Flags,
    i: int,
    key: np.uint64,
    drawn: Drawn,
    count: int,
) -> int:
    """Imagined diagnoses are spread evenly along the person's summed hazard, which leaves less noise than chance."""
    begin, end, n_codes = people.record_start[i], people.record_start[i + 1], len(source.weights.evidence.array) - 1
    for r in range(begin, end):
        work.held_from[people.disease[r]] = people.active[r]
    personal = covariate_factor(lanes, source.weights, people.covariates, i)
    r, history, ahead = begin, int(np.int64(0)), uniform(key)
    for t in range(int(people.entry[i]), math.ceil(people.exit[i]) if people.exit[i] > people.entry[i] else 0):
        while r < end and people.active[r] <= t:
            r, history = r + 1, history + (people.code[r] < n_codes)
        now = _Moment(i, t, history, max(people.entry[i], float(t)), min(people.exit[i], t + 1.0))
        weight = recorded_weight(source.weights, personal, people, i, t)
        theta = weight * (1 / total(weight))
        for event in range(r, end):
            if people.active[event] > t + 1:
                break
            d = np.int64(people.disease[event])
            if d < len(eligible):
                count += _record(lanes, source, work, people, now, theta, d, -1.0, drawn, count)
        work.row[0] = theta * source.any_disease[t] * (source.ratio * (now.closes - now.opens))
        expected, topic, passed = total(work.row[0]), 0, 0.0
        while ahead < expected:
            while topic < source.cumulative.shape[1] - 1 and passed + work.row.array[0, topic] <= ahead:
                topic, passed = topic + 1, passed + work.row.array[0, topic]
            key, ahead = mix(key, 0), ahead + 1.0
            position = uniform(key) * source.cumulative[t, topic, -1]
            d = np.int64(rank_at(source.cumulative[t], source.guides[t], topic, position))
            if eligible[d] and work.held_from[d] > t:
                count += _record(lanes, source, work, people, now, theta, d, uniform(mix(key, 1)), drawn, count)
        ahead -= expected
    for r in range(begin, end):
        work.held_from[people.disease[r]] = _NEVER
    return count


@inlined
def _rates(source: _Source, disease: int, age: int, shift: float) -> Vector:
    return log1p(exp(at_most(shared_logit(source.curves, disease, age) + shift, 40.0)))


@inlined
def _hazard(theta: Vector, chances: Vector) -> float:
    return -math.log1p(-min(max(total(theta * chances), 1e-300), 1 - 1e-16))


@lean
def _record(
    lanes: Lanes,
    source: _Source,
    work: _Work,
    people: Shard,
    now: _Moment,
    theta: Vector,
    d: int,
    luck: float,
    drawn: Drawn,
    at: int,
) -> bool:
    """Write one sample, and say whether it counts. `luck` is negative for a real one, and otherwise uniform."""
    observed = at_risk = now.closes - now.opens
    if d == len(work.shift) - 1:
        at_risk = now.closes - min(max(people.mortal[now.person], now.opens), now.closes)
    chances = 0.0 - expm1(-at_risk * _rates(source, d, now.age, work.shift[d]))
    hazard = _hazard(theta, chances)
    # Time at risk ends at a real diagnosis, on average a little before the middle of its bin.
    if at_risk <= 0 or (work.held_from[d] == now.age + 1 and luck > max(0.5 - hazard / 12, 0.1)):
        return False
    if at < len(drawn.person):
        offset = math.log(hazard / (source.ratio * observed * total(theta * _rates(source, d, now.age, 0.0))))
        drawn.offset[at] = min(max(offset, -_LARGEST_OFFSET), _LARGEST_OFFSET)
        drawn.person[at], drawn.disease[at], drawn.age[at] = now.person, d, now.age
        drawn.history[at], drawn.is_real[at], entry = now.history, luck < 0, people.entered[now.person]
        drawn.timely[at, 0] = math.log(hazard / _hazard(source.average[now.age], chances))
        for n in range(1, drawn.timely.shape[1]):
            drawn.timely[at, n] = since_entry(source.timescales[n - 1], now.opens - entry, now.closes - entry)
        if len(drawn.through_topics):
            plain = recorded_weight(source.weights, full(lanes, 1.0), people, now.person, now.age)
            drawn.through_topics[at] = math.log(hazard / _hazard(plain * (1 / total(plain)), chances))
    return True
