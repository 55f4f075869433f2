"""The product-limit step of each outcome in one bin, given the mean Θ of those who are still free of it."""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.models.topics.compiled.chance import guide_table
from dxtopics.models.topics.compiled.lanes import (
    Lanes,
    Rows,
    Vector,
    at_least,
    at_most,
    compiled,
    copy_topics,
    exp,
    expm1,
    full,
    inlined,
    lean,
    log,
    log1p,
    padded,
    total,
    zeros,
)
from dxtopics.models.topics.compiled.theta import Weights
from dxtopics.models.topics.future.ahead import (
    ABOVE_AVERAGE,
    FACTOR,
    PARTIAL,
    Ahead,
    Effects,
    by_blocks,
    endpoint_factor,
    weigh_bin,
    weigh_part,
)

# The chance of an outcome, that of neither it nor death, and the direct effects on it.
_CHANCE, _NEITHER, _FACTOR = range(3)


class Rates(NamedTuple):
    """One group's −log(1 − β), for the bins from `first` on. The rows are the codes that can arrive, then endpoints."""

    first: int
    row: Floats  # (age, row, topic)
    death: Floats  # (age, topic)
    cumulative: Floats  # (age, topic, rank) summed over the codes in `order`, without death
    order: Ints  # (topic, rank)
    sex: float  # the group's contrast


class Asked(NamedTuple):
    """The outcomes whose risks are wanted."""

    rows: Ints  # (outcome,)
    includes_death: Flags  # (outcome,)
    endpoints: Flags  # (endpoint, code)


class Padded(NamedTuple):
    """One group's tables, with the topics as lanes."""

    row: Rows  # (age, row) rates
    whole_bin: Rows  # (age, row) chances
    death: Rows  # (age,) rates
    any_code: Rows  # (age,) rates
    evidence: Rows  # (row,) zero for an endpoint
    guides: Ints
    average: Floats  # (age, code) an average person's chances


class Course(NamedTuple):
    """How far one person's outcomes have come."""

    taken: Rows  # (row,) Θ summed over the paths that have it
    incidence: Floats  # (outcome,)
    spared: Floats  # (outcome,) the chance of being alive and free of it
    step: Floats  # (_CHANCE to _FACTOR, outcome) for those who are, in this bin
    blocks: Rows  # the same memory


class Bin(NamedTuple):
    """The part of an age bin that lies ahead of a person."""

    age: int
    at: int  # its place in `Rates`
    opens: float
    observed: float
    since_entry: float  # when it opens
    key: np.uint64


@compiled
def pad_rates(lanes: Lanes, rates: Rates, weights: Weights, theta: Floats) -> Padded:
    """`theta` (age, topic) is an average person's Θ, or empty."""
    (n_ages, n_topics, n_codes), n_rows = rates.cumulative.shape, rates.row.shape[1]
    row, whole_bin = padded(lanes, rates.row), zeros(lanes, (n_ages, n_rows))
    any_code, evidence = zeros(lanes, (n_ages,)), zeros(lanes, (n_rows,))
    for s in range(n_ages):
        for k in range(n_topics):
            any_code.array[s, k] = rates.cumulative[s, k, n_codes - 1]
        for r in range(n_rows):
            whole_bin[s, r] = 0.0 - expm1(0.0 - row[s, r])
    mean_theta, average = padded(lanes, theta), np.zeros((n_ages, n_codes))
    for s in range(n_ages if len(theta) else 0):
        for c in range(n_codes):
            average[s, c] = total(mean_theta[rates.first + s] * whole_bin[s, c])
    copy_topics(weights.evidence.array[:n_codes], evidence.array)
    return Padded(
        row, whole_bin, padded(lanes, rates.death), any_code, evidence, guide_table(rates.cumulative), average
    )


@compiled
def empty_course(lanes: Lanes, n_rows: int, n_outcomes: int) -> Course:
    blocks, step = by_blocks(_FACTOR + 1, n_outcomes)
    return Course(zeros(lanes, (n_rows,)), np.zeros(n_outcomes), np.zeros(n_outcomes), step, blocks)


@inlined
def weigh_factor(ahead: Ahead, effects: Effects, table: Padded, theta: Vector, now: Bin) -> None:
    """Work out the direct effects in a bin, for a person whose mean Θ is `theta`."""
    for c in range(np.uint64(len(ahead.chance))):
        chance, average = total(theta * table.whole_bin[now.at, c]), table.average[now.at, c]
        # Each 1 − p / 2 takes a chance close to its cumulative hazard.
        ahead.rows[ABOVE_AVERAGE, c] = chance * (1 - average / 2) / (average * (1 - chance / 2) + 1e-300)
        ahead.chance[c] = chance
    weigh_bin(ahead, effects, now.age, now.since_entry, now.since_entry + now.observed)


@lean
def step_outcomes(
    lanes: Lanes,
    course: Course,
    table: Padded,
    asked: Asked,
    ahead: Ahead,
    effects: Effects,
    alive: Vector,
    now: Bin,
    ends: Floats,
    risks: Floats,
) -> None:
    """Give the risks of the horizons that end in this bin, and move every outcome to its end."""
    chance, incidence, spared = course.step[_CHANCE], course.incidence, course.spared
    for h in range(len(ends) + 1):
        is_whole = h == len(ends)
        if is_whole or now.opens < ends[h] < now.age + 1.0:
            span = now.observed if is_whole else ends[h] - now.opens
            _topic_chances(lanes, course, table, asked, alive, now.at, span)
            if len(effects.values):
                if not is_whole:
                    weigh_part(ahead, effects, now.since_entry, now.since_entry + now.observed, span)
                _apply_factor(course, asked, ahead, effects, FACTOR if is_whole else PARTIAL)
            for o in range(0 if is_whole else len(spared)):
                risks[o, h] = min(incidence[o] + spared[o] * chance[o], 1.0)
    for o in range(len(spared)):
        incidence[o] += spared[o] * chance[o]
        spared[o] *= course.step[_NEITHER, o]
        course.taken[asked.rows[o]] = full(lanes, 0.0)
    for h in range(len(ends)):
        for o in range(len(spared) if ends[h] == now.age + 1.0 else 0):
            risks[o, h] = min(incidence[o], 1.0)


@inlined
def _topic_chances(
    lanes: Lanes, course: Course, table: Padded, asked: Asked, alive: Vector, at: int, span: float
) -> None:
    """Fill in each outcome's chances in `span` of a bin, under the topics alone."""
    survives, one, least = exp(-span * table.death[at]), full(lanes, 1.0), 1e-9 * total(alive)
    for o, row in enumerate(asked.rows):
        free = at_least(alive - course.taken[row], 0.0)
        if total(free) < least:
            free = alive
        chance = table.whole_bin[at, row] if span == 1.0 else 0.0 - expm1(-span * table.row[at, row])
        neither, per_free = (1.0 - chance) * (one if asked.includes_death[o] else survives), 1 / total(free)
        course.step[_CHANCE, o] = total(free * chance) * per_free
        course.step[_NEITHER, o] = total(free * neither) * per_free


@inlined
def _apply_factor(course: Course, asked: Asked, ahead: Ahead, effects: Effects, factors: int) -> None:
    """Multiply the cumulative hazards of each outcome, and of death, by a row of `ahead.rows`."""
    n_codes, blocks = len(ahead.chance), course.blocks
    for o, row in enumerate(asked.rows):
        if row < n_codes:
            course.step[_FACTOR, o] = ahead.rows[factors, row]
        else:
            members = asked.endpoints[row - n_codes]
            course.step[_FACTOR, o] = endpoint_factor(ahead, effects, factors, row - n_codes, members)
    # Where death does not compete its hazard is zero, so it does not matter that the last disease is another.
    on_death = ahead.rows[factors, effects.later.shape[2] - 1]
    for block in range(blocks.array.shape[1]):
        log_free = log1p(0.0 - at_most(blocks[_CHANCE, block], 1 - 1e-15))
        log_alive = at_most(log(at_least(blocks[_NEITHER, block], 1e-300)) - log_free, 0.0)
        log_free *= blocks[_FACTOR, block]
        blocks[_CHANCE, block], blocks[_NEITHER, block] = 0.0 - expm1(log_free), exp(log_free + on_death * log_alive)
