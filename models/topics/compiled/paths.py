"""Risk over several bins, from simulated paths.

A new diagnosis changes Θ, so the future is a tree too large to sum. Paths sample it, but no event is ever counted:
the paths only supply the mean Θ of those who are alive and still free of an outcome, and its hazard follows exactly.
Death is a weight on a path rather than its end. Within a bin, paths are sampled systematically, so each topic gets
its expected number of paths with a diagnosis, give or take one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    at_least,
    compiled,
    copy_topics,
    exp,
    expm1,
    full,
    inlined,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import covariate_factor, evidence_weight, recorded_weight, topic_weights
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.shard import Shard

_GOLDEN = (math.sqrt(5) - 1) / 2


class Rates(NamedTuple):
    """One group's −log(1 − β), for the bins from `first` on."""

    first: int
    outcome: Any  # (age, outcome, topic)
    death: Any  # (age, topic)
    cumulative: Any  # (age, topic, rank) summed over the diseases in `order`, without death
    order: Any  # (topic, rank)
    includes_death: Any  # (outcome,)


@inlined
def _mix(key: Any, number: int) -> Any:
    """A new key from a key and a number (SplitMix64), so that no draw depends on how many came before it."""
    key += np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@inlined
def _uniform(key: Any) -> float:
    return (np.int64(key >> np.uint64(12)) + 0.5) * 2.0**-52


@compiled
def _guides(cumulative: Any) -> Any:
    """(age, topic, cell): the first rank that reaches into each of as many equal cells as there are diseases."""
    size = cumulative.shape[2]
    guides = np.zeros(cumulative.shape, np.uint16)
    for t in range(cumulative.shape[0]):
        for k in range(cumulative.shape[1]):
            rank, cell_width = 0, cumulative[t, k, size - 1] / size
            for cell in range(size):
                while rank < size - 1 and cumulative[t, k, rank] < cell * cell_width:
                    rank += 1
                guides[t, k, cell] = rank
    return guides


class _Paths(NamedTuple):
    """One person's paths. A path's rows are the diseases, then the endpoints, that it has acquired."""

    counts: Any  # (path,) how many rows
    diagnoses: Any  # (path,) how many of them are diseases
    rows: Any  # (slot, path)
    onsets: Any  # (slot, path) the bin of each
    held: Any  # (path, word) one bit a row


class _Struck(NamedTuple):
    """The paths that get at least one diagnosis in this bin."""

    path: Any
    topic: Any
    position: Any  # of the next diagnosis, along the topic's summed rates


@compiled
def _sort_by_count(counts: Any, starts: Any, order: Any) -> None:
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
    starts[: most + 1].fill(0)


@compiled
def _choose_topics(struck: _Struck, n_struck: int, chances: Any, any_chance: Any, phases: Any, key: Any) -> None:
    """Each topic in turn takes its systematic sample of the paths that earlier topics left."""
    n_topics = len(phases)
    for k in range(n_topics):
        phases[k, 0], phases[k, 1] = _uniform(_mix(key, 2 * k)), _uniform(_mix(key, 2 * k + 1))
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
        struck.topic[n], struck.position[n] = topic, 1.0 - phases[topic, 1] * any_chance[topic]


@inlined
def _acquire(paths: _Paths, path: Any, row: Any, t: int) -> bool:
    """Give a path a row, and say whether it was new."""
    word, bit, count = row >> np.uint64(6), np.uint64(1) << (row & np.uint64(63)), paths.counts[path]
    paths.rows[count, path], paths.onsets[count, path] = row, t
    is_new = not paths.held[path, word] & bit
    paths.counts[path] += is_new
    paths.held[path, word] |= bit
    return is_new


@compiled
def _diagnose(
    paths: _Paths, struck: _Struck, left: int, rates: Rates, guides: Any, endpoints: Any, t: int, span: float, key: Any
) -> None:
    """Exponential jumps along a topic's summed rates land on each disease with its own probability.

    All paths take their first jump, then those that are still in range their second, so that no jump waits for another.
    """
    cumulative, guide, order = rates.cumulative[t - rates.first], guides[t - rates.first], rates.order
    n_diseases, per_span = cumulative.shape[1], 1.0 / span
    for n in range(np.uint64(left)):
        struck.position[n] = -math.log(struck.position[n]) * per_span
    while left:
        key, kept = _mix(key, -2), np.uint64(0)
        for n in range(np.uint64(left)):
            path, topic, position = struck.path[n], struck.topic[n], struck.position[n]
            struck.path[kept], struck.topic[kept], struck.position[kept] = path, topic, position
            kept += np.uint64(position < cumulative[topic, n_diseases - 1])
        for n in range(kept):
            path, topic, position = struck.path[n], struck.topic[n], struck.position[n]
            rank = np.uint64(
                guide[topic, np.uint64(position / cumulative[topic, n_diseases - 1] * (n_diseases - 1e-6))]
            )
            rank += np.uint64(cumulative[topic, rank] <= position)
            while cumulative[topic, rank] <= position:
                rank += np.uint64(1)
            disease = np.uint64(order[topic, rank])
            paths.diagnoses[path] += _acquire(paths, path, disease, t)
            for e in range(len(endpoints)):
                if endpoints[e, disease]:
                    _acquire(paths, path, np.uint64(n_diseases + e), t)
            struck.position[n] = cumulative[topic, rank] - math.log(_uniform(_mix(key, path))) * per_span
        left = int(np.int64(kept))


@cached
def follow_group(
    lanes: Lanes,
    tables: Tables,
    rates: Rates,
    outcomes: Outcomes,
    people: Shard,
    group: int,
    ends: Any,
    n_paths: int,
    seed: Any,
    risks: Any,
) -> None:
    """Fill `risks` for one group."""
    theta_tables = topic_weights(lanes, tables)
    n_ages, n_topics, n_diseases = rates.cumulative.shape
    n_chosen, n_endpoints, n_outcomes = len(outcomes.diseases), len(outcomes.endpoints), len(rates.includes_death)
    n_rows, zero, one = n_diseases + n_endpoints, full(lanes, 0.0), full(lanes, 1.0)
    guides = _guides(rates.cumulative)
    outcome_rate, death_rate = padded(lanes, rates.outcome), padded(lanes, rates.death)
    any_rate, whole_bin = zeros(lanes, (n_ages,)), zeros(lanes, (n_ages, n_outcomes))
    for s in range(n_ages):
        for k in range(n_topics):
            any_rate.array[s, k] = rates.cumulative[s, k, n_diseases - 1]
        for o in range(n_outcomes):
            whole_bin[s, o] = 0.0 - expm1(0.0 - outcome_rate[s, o])
    row_evidence = zeros(lanes, (n_rows,))
    copy_topics(theta_tables.evidence.array[:n_diseases], row_evidence.array)

    acquired, onset = np.empty((n_rows + 1, n_paths), np.uint16), np.empty((n_rows + 1, n_paths), np.uint16)
    counts, held = np.zeros(n_paths, np.uint32), np.zeros((n_paths, n_rows // 64 + 1), np.uint64)
    paths, weights = _Paths(counts, np.zeros_like(counts), acquired, onset, held), np.zeros(n_paths)
    struck = _Struck(np.zeros(n_paths, np.uint32), np.zeros(n_paths, np.uint32), np.zeros(n_paths))
    by_count, starts = np.zeros(n_paths, np.uint32), np.zeros(n_rows + 2, np.uint32)
    chances, taken, any_chance = zeros(lanes, (n_paths,)), zeros(lanes, (n_rows,)), zeros(lanes, (1,))
    phases, incidence, spared = np.zeros((n_topics, 2)), np.zeros(n_outcomes), np.zeros(n_outcomes)

    for i in range(people.group_start[group], people.group_start[group + 1]):
        history = range(people.record_start[i], people.record_start[i + 1])
        held.fill(0)
        for r in history:
            if people.disease[r] < n_diseases:
                for each in range(n_paths):
                    held[each, people.disease[r] >> 6] |= np.uint64(1) << np.uint64(people.disease[r] & 63)
        personal = covariate_factor(lanes, theta_tables, people.covariates, i)
        first, last, rescale = int(people.entry[i]), 0, 1.0
        for h in range(ends.shape[1]):
            last = max(last, math.ceil(ends[i, h]))
        counts.fill(0)
        paths.diagnoses.fill(0)
        weights.fill(1.0)
        incidence.fill(0.0)
        spared.fill(1.0)

        for t in range(first, last):
            s, opens, key = t - rates.first, max(people.entry[i], float(t)), _mix(seed, t - first)
            observed = t + 1.0 - opens
            given = recorded_weight(theta_tables, personal, people, i, t)
            survives = exp(-observed * death_rate[s])
            any_chance[0] = 0.0 - expm1(-observed * any_rate[s])
            falls_ill = survives * any_chance[0]

            # Sum Θ over all paths and over those with each row, and choose the paths that get a diagnosis.
            alive, n_struck, phase = zero, np.uint64(0), _uniform(key)
            _sort_by_count(paths.diagnoses, starts, by_count)
            for path in by_count:
                theta = given
                for slot in range(counts[path]):
                    theta += evidence_weight(theta_tables, row_evidence[acquired[slot, path]], onset[slot, path], t)
                share = theta * (weights[path] * rescale / total(theta))
                alive += share
                for slot in range(counts[path]):
                    taken[acquired[slot, path]] += share
                weights[path], chance = total(share * survives), share * falls_ill
                phase += total(chance) / (weights[path] + 1e-300)
                is_struck = phase >= 1.0
                struck.path[n_struck], chances[n_struck] = path, chance
                n_struck += np.uint64(is_struck)
                phase -= is_struck
            rescale = 1.0 / total(alive)

            # The product-limit step for each outcome, among the paths that are free of it.
            for o in range(n_outcomes):
                row = outcomes.diseases[o] if o < n_chosen else n_diseases + o - n_chosen
                free = at_least(alive - taken[row], 0.0)
                taken[row] = zero
                if total(free) * rescale < 1e-9:
                    free = alive
                mass = spared[o] / total(free)
                for h in range(ends.shape[1]):
                    if opens < ends[i, h] <= t + 1.0:
                        span = ends[i, h] - opens
                        chance = whole_bin[s, o] if span == 1.0 else 0.0 - expm1(-span * outcome_rate[s, o])
                        risks[i, o, h] = min(incidence[o] + mass * total(free * chance), 1.0)
                chance = whole_bin[s, o] if observed == 1.0 else 0.0 - expm1(-observed * outcome_rate[s, o])
                incidence[o] += mass * total(free * chance)
                spared[o] = mass * total(free * (1.0 - chance) * (one if rates.includes_death[o] else survives))

            if t < last - 1:
                _choose_topics(struck, np.int64(n_struck), chances, any_chance.array[0], phases, key)
                _diagnose(paths, struck, np.int64(n_struck), rates, guides, outcomes.endpoints, t, observed, key)
