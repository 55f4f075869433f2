"""The samples as a design matrix that is never written out: its products with effects, residuals and itself.

Samples are sorted by disease. So each disease's effects are gathered once into one row, which stays in the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import inlined
from dxtopics.models.topics.compiled.theta import lag
from dxtopics.models.topics.direct.terms import (
    AGE,
    ENTRY,
    LEVEL,
    NO_PARENT,
    PERSON,
    TOPICS,
    Cells,
    Terms,
    history_source,
)

_ONE = np.uint64(1)
# A sample is soon after entry if this much is left of an effect of entry.
_SOON = 0.1


class Samples(NamedTuple):
    """Real and imagined diagnoses, sorted by disease and then by the length of their history."""

    start: Ints  # (disease + 1,)
    person: Ints  # (sample,)
    begin: Ints  # (sample,) the person's first record
    history: Ints  # (sample,) how many records are history
    age: Ints  # (sample,)
    timely: NDArray[np.float32]  # (sample, feature) as in `Drawn`
    offset: NDArray[np.float32]  # (sample,)
    weight: NDArray[np.float32]  # (sample,)
    is_real: Flags  # (sample,)
    through_topics: NDArray[np.float32]  # (sample,) as in `Drawn`
    personal: Floats  # (person, feature) sex, then covariates
    code: Ints  # (record,)
    onset: Ints  # (record,)


@inlined
def _records(samples: Samples, n: int) -> range:
    return range(np.uint64(samples.begin[n]), np.uint64(samples.begin[n]) + np.uint64(samples.history[n]))


@inlined
def _of_disease(samples: Samples, d: int) -> range:
    return range(np.uint64(samples.start[d]), np.uint64(samples.start[d + 1]))


@inlined
def _features(samples: Samples, terms: Terms, n: int, values: Floats) -> None:
    values[LEVEL] = 1.0
    for f in range(TOPICS - AGE):
        values[AGE + f] = terms.ages[samples.age[n], f]
    for f in range(samples.timely.shape[1]):
        values[TOPICS + f] = samples.timely[n, f]
    for f in range(samples.personal.shape[1]):
        values[PERSON + f] = samples.personal[samples.person[n], f]


@inlined
def _credit(terms: Terms, cells: Cells, d: int, row: Floats, sums: Floats) -> None:
    """Add a disease's sums by source to every cell that acts on it."""
    node = d
    while node != NO_PARENT:
        for cell in range(np.uint64(cells.start[node]), np.uint64(cells.start[node + 1])):
            sums[cell] += row[cells.other[cell]]
        node = terms.parent[node]


@cached
def times_effects(samples: Samples, terms: Terms, cells: Cells, effects: Floats) -> Floats:
    """(sample,): η. The cells are in runs by target."""
    n_features, n_nodes = PERSON + samples.personal.shape[1], len(terms.parent)
    eta, row, by_age = np.empty(len(samples.age)), np.empty(n_features + 2 * n_nodes), np.empty(len(terms.ages))
    for d in range(len(samples.start) - 1):
        row.fill(0.0)
        node = d
        while node != NO_PARENT:
            for cell in range(np.uint64(cells.start[node]), np.uint64(cells.start[node + 1])):
                row[cells.other[cell]] += effects[cell]
            node = terms.parent[node]
        for node in range(n_nodes - 2, -1, -1):
            own, above = history_source(n_features, node), history_source(n_features, terms.parent[node])
            row[own], row[own + _ONE] = row[own] + row[above], row[own + _ONE] + row[above + _ONE]
        for t in range(len(by_age)):
            by_age[t] = row[LEVEL]
            for f in range(TOPICS - AGE):
                by_age[t] += row[AGE + f] * terms.ages[t, f]
        for n in _of_disease(samples, d):
            value, recent = by_age[samples.age[n]], 0.0
            for f in range(samples.timely.shape[1]):
                value += row[TOPICS + f] * samples.timely[n, f]
            for f in range(samples.personal.shape[1]):
                value += row[PERSON + f] * samples.personal[samples.person[n], f]
            for r in _records(samples, n):
                source = history_source(n_features, samples.code[r])
                value += row[source]
                recent += row[source + _ONE] * terms.fade[lag(samples.age[n], samples.onset[r])]
            eta[n] = value + recent
    return eta


@cached
def times_residuals(samples: Samples, terms: Terms, cells: Cells, residuals: Floats) -> Floats:
    """(cell,): the transpose of `times_effects`."""
    n_features, n_nodes = PERSON + samples.personal.shape[1], len(terms.parent)
    sums, row, by_age = np.zeros(len(cells.other)), np.empty(n_features + 2 * n_nodes), np.empty(len(terms.ages))
    for d in range(len(samples.start) - 1):
        row.fill(0.0)
        by_age.fill(0.0)
        for n in _of_disease(samples, d):
            residual = residuals[n]
            by_age[samples.age[n]] += residual
            for f in range(samples.timely.shape[1]):
                row[TOPICS + f] += residual * samples.timely[n, f]
            for f in range(samples.personal.shape[1]):
                row[PERSON + f] += residual * samples.personal[samples.person[n], f]
            for r in _records(samples, n):
                source = history_source(n_features, samples.code[r])
                row[source] += residual
                row[source + _ONE] += residual * terms.fade[lag(samples.age[n], samples.onset[r])]
        for t in range(len(by_age)):
            row[LEVEL] += by_age[t]
            for f in range(TOPICS - AGE):
                row[AGE + f] += by_age[t] * terms.ages[t, f]
        for node in range(n_nodes - 1):
            own, above = history_source(n_features, node), history_source(n_features, terms.parent[node])
            row[above], row[above + _ONE] = row[own] + row[above], row[own + _ONE] + row[above + _ONE]
        _credit(terms, cells, d, row, sums)
    return sums


@cached
def weighted_squares(samples: Samples, terms: Terms, cells: Cells, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Weighted sums of products of the sources.

    Returns:
        (cell,) each source of history squared; (cell,) each recent one times its lasting one; and (disease, feature,
        feature) every pair of features.
    """
    n_features, n_diseases = PERSON + samples.personal.shape[1], len(samples.start) - 1
    sums, rows = np.zeros((2, len(cells.other))), np.empty((2, n_features + 2 * len(terms.parent)))
    gram, values, so_far = np.zeros((n_diseases, n_features, n_features)), np.zeros(n_features), np.zeros(rows.shape[1])
    seen_by = np.full(len(terms.parent), -1)
    for d in range(n_diseases):
        rows.fill(0.0)
        for n in _of_disease(samples, d):
            _features(samples, terms, n, values)
            for f in range(n_features):
                weighted = weights[n] * values[f]
                for g in range(n_features):
                    gram[d, f, g] += weighted * values[g]
            for r in _records(samples, n):
                fade, node = terms.fade[lag(samples.age[n], samples.onset[r])], np.int64(samples.code[r])
                while node != NO_PARENT:
                    # Each record adds to the squares of its nodes what it changes them by.
                    source, again = history_source(n_features, node), seen_by[node] == np.int64(n)
                    lasting, recent = so_far[source] * again, so_far[source + _ONE] * again
                    rows[0, source] += weights[n] * (2 * lasting + 1)
                    rows[0, source + _ONE] += weights[n] * (2 * recent + fade) * fade
                    rows[1, source + _ONE] += weights[n] * (recent + (lasting + 1) * fade)
                    so_far[source], so_far[source + _ONE], seen_by[node] = lasting + 1, recent + fade, n
                    node = terms.parent[node]
        _credit(terms, cells, d, rows[0], sums[0])
        _credit(terms, cells, d, rows[1], sums[1])
    return sums[0], sums[1], gram


@cached
def count_people(samples: Samples, terms: Terms, real: Ints, diseases: Ints, place: Ints) -> tuple[Ints, Ints]:
    """How many people stand behind each possible effect, by having a real diagnosis under its target.

    Args:
        real, diseases: The real samples, in the order of their people, and the disease of each.
        place: (node,) a row and column for each node whose links are counted, or −1.

    Returns:
        (node, feature, side) those whose feature was low or high, and (later, earlier) those with each link.
    """
    n_features, size = PERSON + samples.personal.shape[1], place.max() + 1
    sides, links = np.zeros((len(place), n_features, 2), np.int32), np.zeros((size, size), np.int32)
    last_on_side, last_linked, values = np.full_like(sides, -1), np.full_like(links, -1), np.zeros(n_features)
    for at, n in enumerate(real):
        person, target = samples.person[n], np.int64(diseases[at])
        _features(samples, terms, n, values)
        while target != NO_PARENT:
            for f in range(n_features):
                side = int(values[f] > (_SOON if ENTRY <= f < PERSON else 0.0))
                sides[target, f, side] += last_on_side[target, f, side] != person
                last_on_side[target, f, side] = person
            later = place[target]
            for r in _records(samples, n):
                node = np.int64(samples.code[r])
                while node != NO_PARENT and later >= 0:
                    if place[node] >= 0:
                        if last_linked[later, place[node]] == person:
                            break
                        links[later, place[node]] += 1
                        last_linked[later, place[node]] = person
                    node = terms.parent[node]
            target = terms.parent[target]
    return sides, links
