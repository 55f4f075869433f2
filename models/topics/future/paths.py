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
from dxtopics.models.topics.compiled.chance import mix, rank_at, uniform
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    compiled,
    exp,
    expm1,
    full,
    inlined,
    lean,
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
from dxtopics.models.topics.future.ahead import (
    Effects,
    begin_person,
    close_bin,
    empty_ahead,
    held_code,
)
from dxtopics.models.topics.future.steps import (
    Asked,
    Bin,
    Course,
    Padded,
    Rates,
    empty_course,
    pad_rates,
    step_outcomes,
    weigh_factor,
)
from dxtopics.models.topics.people.shard import Shard

_GOLDEN = (math.sqrt(5) - 1) / 2


class _Paths(NamedTuple):
    """One person's paths. A path's rows are the codes and the endpoints that it has acquired."""

    counts: Ints  # (path,) how many rows
    diagnoses: Ints  # (path,) how many of them are codes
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
    paths: _Paths, struck: _Struck, left: int, rates: Rates, guides: Ints, endpoints: Flags, now: Bin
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
    asked: Asked,
    effects: Effects,
    people: Shard,
    group: int,
    ends: Floats,
    n_paths: int,
    seed: np.uint64,
    risks: Floats,
) -> None:
    """Fill `risks` for one group."""
    weights, (_, n_topics, n_codes) = topic_weights(lanes, tables), rates.cumulative.shape
    n_rows, n_outcomes, has_factor = rates.row.shape[1], len(asked.rows), len(effects.values) > 0
    table, ahead = pad_rates(lanes, rates, weights, effects.terms.average), empty_ahead(effects, n_codes)
    paths, struck = _empty_paths(lanes, n_paths, n_rows, n_topics)
    course = empty_course(lanes, n_rows, n_outcomes)
    for i in range(people.group_start[group], people.group_start[group + 1]):
        _begin(paths, course, people, i, n_codes)
        if has_factor:
            begin_person(ahead, effects, people, i, rates.sex)
        personal = covariate_factor(lanes, weights, people.covariates, i)
        first, last, rescale = int(people.entry[i]), math.ceil(ends[i].max()), 1.0
        for t in range(first, last):
            opens = max(people.entry[i], float(t))
            now = Bin(t, t - rates.first, opens, t + 1.0 - opens, opens - people.entered[i], mix(seed, t - first))
            given = recorded_weight(weights, personal, people, i, t)
            alive, n_struck = _sum_paths(lanes, paths, struck, course, table, weights, given, now, rescale)
            rescale = 1.0 / total(alive)
            if has_factor:
                weigh_factor(ahead, effects, table, alive * rescale, now)
            step_outcomes(lanes, course, table, asked, ahead, effects, alive, now, ends[i], risks[i])
            if t < last - 1:
                _choose_topics(struck, n_struck, now.key)
                _diagnose(paths, struck, n_struck, rates, table.guides, asked.endpoints, now)
                if has_factor:
                    close_bin(ahead, effects, now.observed)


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
def _begin(paths: _Paths, course: Course, people: Shard, i: int, n_codes: int) -> None:
    """Start every path from a person's history."""
    paths.held.fill(0)
    for r in range(people.record_start[i], people.record_start[i + 1]):
        code = held_code(people, r, n_codes)
        if code >= 0:
            for path in range(len(paths.held)):
                paths.held[path, code >> 6] |= np.uint64(1) << np.uint64(code & 63)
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
    course: Course,
    table: Padded,
    weights: Weights,
    given: Vector,
    now: Bin,
    rescale: float,
) -> tuple[Vector, int]:
    """Sum Θ over all paths and over those with each row, and choose the paths that get a diagnosis.

    Returns the first sum, and how many paths were chosen.
    """
    survives = exp(-now.observed * table.death[now.at])
    struck.any_chance[0] = 0.0 - expm1(-now.observed * table.any_code[now.at])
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
