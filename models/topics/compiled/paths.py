"""Risk over several bins, from simulated paths.

A new diagnosis changes Θ, so the future is a tree too large to sum. Paths sample it, but no event is ever counted:
the paths only supply the mean Θ of those who are alive and still free of an outcome, and its hazard follows exactly.
Death is a weight on a path rather than its end. Within a bin, paths are sampled systematically, so each topic gets
its expected number of paths with a diagnosis, give or take one.
"""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.chance import guide_table, mix, rank_at, uniform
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
    lean,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import (
    Weights,
    covariate_factor,
    evidence_weight,
    recorded_weight,
    topic_weights,
)
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.shard import Shard

_GOLDEN = (math.sqrt(5) - 1) / 2


class Rates(NamedTuple):
    """One group's −log(1 − β), for the bins from `first` on."""

    first: int
    outcome: Floats  # (age, outcome, topic)
    death: Floats  # (age, topic)
    cumulative: Floats  # (age, topic, rank) summed over the diseases in `order`, without death
    order: Ints  # (topic, rank)
    includes_death: Flags  # (outcome,)


class _Paths(NamedTuple):
    """One person's paths. A path's rows are the diseases, then the endpoints, that it has acquired."""

    counts: Ints  # (path,) how many rows
    diagnoses: Ints  # (path,) how many of them are diseases
    rows: Ints  # (slot, path)
    onsets: Ints  # (slot, path) the bin of each
    held: Ints  # (path, word) one bit a row
    weights: Floats  # (path,) the chance of being alive
    by_count: Ints  # (path,) sorted by `diagnoses`
    starts: Ints  # working space for that sort


class _Struck(NamedTuple):
    """The paths that get at least one diagnosis in this bin."""

    path: Ints
    topic: Ints
    position: Floats  # of the next diagnosis, along the topic's summed rates
    chances: Rows  # of each topic and a diagnosis
    any_chance: Rows  # one row: of any diagnosis under each topic
    phases: Floats  # (topic, 2) how far each systematic sample has come


class _Padded(NamedTuple):
    """One group's tables, with the topics as lanes."""

    outcome: Rows  # (age, outcome) rates
    whole_bin: Rows  # (age, outcome) chances
    death: Rows  # (age,) rates
    any_disease: Rows  # (age,) rates
    evidence: Rows  # (row,) zero for an endpoint
    guides: Ints


class _Course(NamedTuple):
    """How far one person's outcomes have come."""

    taken: Rows  # (row,) Θ summed over the paths that have it
    incidence: Floats  # (outcome,)
    spared: Floats  # (outcome,) the chance of being alive and free of it


class _Bin(NamedTuple):
    """The part of an age bin that lies ahead of a person."""

    age: int
    at: int  # its place in `Rates`
    opens: float
    observed: float
    key: np.uint64


@inlined
def _sort_by_count(counts: Ints, starts: Ints, order: Ints) -> None:
    """Like paths side by side make for even samples, and for loops whose lengths the processor can foresee."""
    most = 0
    for count in counts:
        starts[count + 1] += 1
        most = max(most, count + 1)
    for count in range(most):
        starts[count + 1] += starts[count]
    for path in range(len(counts)):
        order[starts[counts[path]]] = path
        starts[counts[path]] += 1
    for count in range(most + 1):
        starts[count] = 0


@lean
def _choose_topics(struck: _Struck, n_struck: int, key: np.uint64) -> None:
    """Each topic in turn takes its systematic sample of the paths that earlier topics left."""
    chances, phases, n_topics = struck.chances, struck.phases, len(struck.phases)
    for k in range(n_topics):
        phases[k, 0], phases[k, 1] = uniform(mix(key, 2 * k)), uniform(mix(key, 2 * k + 1))
    for n in range(np.uint64(n_struck)):
        left, topic = total(chances[n]), np.uint64(0)
        while topic < n_topics - 1:
            its = chances.array[n, topic]
            phases[topic, 0] += its / max(left, its, 1e-300)
            if phases[topic, 0] >= 1.0:
                break
            left -= its
            topic += np.uint64(1)
        phases[topic, 0] -= 1.0
        phases[topic, 1] += _GOLDEN - (phases[topic, 1] >= 1.0 - _GOLDEN)
        struck.topic[n], struck.position[n] = topic, 1.0 - phases[topic, 1] * struck.any_chance.array[0, topic]


@inlined
def _acquire(paths: _Paths, path: int, row: np.uint64, t: int) -> bool:
    """Give a path a row, and say whether it was new."""
    word, bit, count = row >> np.uint64(6), np.uint64(1) << (row & np.uint64(63)), paths.counts[path]
    paths.rows[count, path], paths.onsets[count, path] = row, t
    is_new = not paths.held[path, word] & bit
    paths.counts[path] += is_new
    paths.held[path, word] |= bit
    return is_new


@lean
def _diagnose(
    paths: _Paths, struck: _Struck, left: int, rates: Rates, guides: Ints, endpoints: Flags, now: _Bin
) -> None:
    """Exponential jumps along a topic's summed rates land on each disease with its own probability.

    All paths take their first jump, then those that are still in range their second, so that no jump waits for another.
    """
    cumulative, guide, order = rates.cumulative[now.at], guides[now.at], rates.order
    n_diseases, per_span, t, key = cumulative.shape[1], 1.0 / now.observed, now.age, now.key
    for n in range(np.uint64(left)):
        struck.position[n] = -math.log(struck.position[n]) * per_span
    while left:
        key, kept = mix(key, -2), np.uint64(0)
        for n in range(np.uint64(left)):
            path, topic, position = struck.path[n], struck.topic[n], struck.position[n]
            struck.path[kept], struck.topic[kept], struck.position[kept] = path, topic, position
            kept += np.uint64(position < cumulative[topic, n_diseases - 1])
        for n in range(kept):
            path, topic, position = struck.path[n], struck.topic[n], struck.position[n]
            rank = rank_at(cumulative, guide, topic, position)
            disease = np.uint64(order[topic, rank])
            paths.diagnoses[path] += _acquire(paths, path, disease, t)
            for e in range(len(endpoints)):
                if endpoints[e, disease]:
                    _acquire(paths, path, np.uint64(n_diseases + e), t)
            struck.position[n] = cumulative[topic, rank] - math.log(uniform(mix(key, path))) * per_span
        left = int(np.int64(kept))


@cached
def follow_group(
    lanes: Lanes,
    tables: Tables,
    rates: Rates,
    outcomes: Outcomes,
    people: Shard,
    group: int,
    ends: Floats,
    n_paths: int,
    seed: np.uint64,
    risks: Floats,
) -> None:
    """Fill `risks` for one group."""
    weights, (_, n_topics, n_diseases) = topic_weights(lanes, tables), rates.cumulative.shape
    n_rows, n_outcomes = n_diseases + len(outcomes.endpoints), len(rates.includes_death)
    table = _pad(lanes, rates, weights, n_rows)
    paths, struck = _empty_paths(lanes, n_paths, n_rows, n_topics)
    course = _Course(zeros(lanes, (n_rows,)), np.zeros(n_outcomes), np.zeros(n_outcomes))
    for i in range(people.group_start[group], people.group_start[group + 1]):
        _begin(paths, course, people, i, n_diseases)
        personal = covariate_factor(lanes, weights, people.covariates, i)
        first, last, rescale = int(people.entry[i]), math.ceil(ends[i].max()), 1.0
        for t in range(first, last):
            opens = max(people.entry[i], float(t))
            now = _Bin(t, t - rates.first, opens, t + 1.0 - opens, mix(seed, t - first))
            given = recorded_weight(weights, personal, people, i, t)
            alive, n_struck = _sum_paths(lanes, paths, struck, course, table, weights, given, now, rescale)
            rescale = 1.0 / total(alive)
            _step_outcomes(lanes, course, table, rates, outcomes, alive, now, ends[i], risks[i])
            if t < last - 1:
                _choose_topics(struck, n_struck, now.key)
                _diagnose(paths, struck, n_struck, rates, table.guides, outcomes.endpoints, now)


@compiled
def _pad(lanes: Lanes, rates: Rates, weights: Weights, n_rows: int) -> _Padded:
    (n_ages, n_topics, n_diseases), n_outcomes = rates.cumulative.shape, len(rates.includes_death)
    outcome, whole_bin = padded(lanes, rates.outcome), zeros(lanes, (n_ages, n_outcomes))
    any_disease, evidence = zeros(lanes, (n_ages,)), zeros(lanes, (n_rows,))
    for s in range(n_ages):
        for k in range(n_topics):
            any_disease.array[s, k] = rates.cumulative[s, k, n_diseases - 1]
        for o in range(n_outcomes):
            whole_bin[s, o] = 0.0 - expm1(0.0 - outcome[s, o])
    copy_topics(weights.evidence.array[:n_diseases], evidence.array)
    return _Padded(outcome, whole_bin, padded(lanes, rates.death), any_disease, evidence, guide_table(rates.cumulative))


@compiled
def _empty_paths(lanes: Lanes, n_paths: int, n_rows: int, n_topics: int) -> tuple[_Paths, _Struck]:
    numbers, slots = np.zeros((5, n_paths), np.uint32), np.empty((2, n_rows + 1, n_paths), np.uint16)
    held, starts = np.zeros((n_paths, n_rows // 64 + 1), np.uint64), np.zeros(n_rows + 2, np.uint32)
    chances, any_chance = zeros(lanes, (n_paths,)), zeros(lanes, (1,))
    return (
        _Paths(numbers[0], numbers[1], slots[0], slots[1], held, np.zeros(n_paths), numbers[2], starts),
        _Struck(numbers[3], numbers[4], np.zeros(n_paths), chances, any_chance, np.zeros((n_topics, 2))),
    )


@compiled
def _begin(paths: _Paths, course: _Course, people: Shard, i: int, n_diseases: int) -> None:
    """Start every path from a person's history."""
    paths.held.fill(0)
    for r in range(people.record_start[i], people.record_start[i + 1]):
        if people.disease[r] < n_diseases:
            for path in range(len(paths.held)):
                paths.held[path, people.disease[r] >> 6] |= np.uint64(1) << np.uint64(people.disease[r] & 63)
    paths.counts.fill(0)
    paths.diagnoses.fill(0)
    paths.weights.fill(1.0)
    course.incidence.fill(0.0)
    course.spared.fill(1.0)


@inlined
def _sum_paths(
    lanes: Lanes,
    paths: _Paths,
    struck: _Struck,
    course: _Course,
    table: _Padded,
    weights: Weights,
    given: Vector,
    now: _Bin,
    rescale: float,
) -> tuple[Vector, int]:
    """Sum Θ over all paths and over those with each row, and choose the paths that get a diagnosis.

    Returns the first sum, and how many paths were chosen.
    """
    survives = exp(-now.observed * table.death[now.at])
    struck.any_chance[0] = 0.0 - expm1(-now.observed * table.any_disease[now.at])
    falls_ill, alive, n_struck, phase = (
        survives * struck.any_chance[0],
        full(lanes, 0.0),
        np.uint64(0),
        uniform(now.key),
    )
    _sort_by_count(paths.diagnoses, paths.starts, paths.by_count)
    for path in paths.by_count:
        theta = given
        for slot in range(paths.counts[path]):
            theta += evidence_weight(weights, table.evidence[paths.rows[slot, path]], paths.onsets[slot, path], now.age)
        share = theta * (paths.weights[path] * rescale / total(theta))
        alive += share
        for slot in range(paths.counts[path]):
            course.taken[paths.rows[slot, path]] += share
        paths.weights[path], chance = total(share * survives), share * falls_ill
        phase += total(chance) / (paths.weights[path] + 1e-300)
        is_struck = phase >= 1.0
        struck.path[n_struck], struck.chances[n_struck] = path, chance
        n_struck += np.uint64(is_struck)
        phase -= is_struck
    return alive, int(np.int64(n_struck))


@inlined
def _step_outcomes(
    lanes: Lanes,
    course: _Course,
    table: _Padded,
    rates: Rates,
    outcomes: Outcomes,
    alive: Vector,
    now: _Bin,
    ends: Floats,
    risks: Floats,
) -> None:
    """The product-limit step for each outcome, among the paths that are free of it."""
    n_chosen, n_diseases, s = len(outcomes.diseases), rates.cumulative.shape[2], now.at
    survives, one, per_alive = exp(-now.observed * table.death[s]), full(lanes, 1.0), 1.0 / total(alive)
    for o in range(len(course.spared)):
        row = outcomes.diseases[o] if o < n_chosen else n_diseases + o - n_chosen
        free = at_least(alive - course.taken[row], 0.0)
        course.taken[row] = full(lanes, 0.0)
        if total(free) * per_alive < 1e-9:
            free = alive
        mass = course.spared[o] / total(free)
        for h in range(len(ends)):
            if now.opens < ends[h] <= now.age + 1.0:
                chance = _chance(table, s, o, ends[h] - now.opens)
                risks[o, h] = min(course.incidence[o] + mass * total(free * chance), 1.0)
        chance = _chance(table, s, o, now.observed)
        course.incidence[o] += mass * total(free * chance)
        course.spared[o] = mass * total(free * (1.0 - chance) * (one if rates.includes_death[o] else survives))


@inlined
def _chance(table: _Padded, at: int, outcome: int, span: float) -> Vector:
    """The chance of an outcome under each topic, in `span` of a bin."""
    return table.whole_bin[at, outcome] if span == 1.0 else 0.0 - expm1(-span * table.outcome[at, outcome])
