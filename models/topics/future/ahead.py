"""The factor in the years ahead of a person. Their future diagnoses enter it by their expected numbers.

Here the lanes of a vector are eight diseases, not the topics.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import Rows, at_least, at_most, compiled, exp, inlined, lean, log, zeros
from dxtopics.models.topics.compiled.theta import lag
from dxtopics.models.topics.direct.terms import (
    AGE,
    ENTRY,
    LEVEL,
    PERSON,
    TOPICS,
    Cells,
    Terms,
    history_source,
    since_entry,
)
from dxtopics.models.topics.people.shard import Shard

BLOCK = (0,) * 8
# The rows of `Ahead.rows`. η is STEADY + FADING + the terms of age and entry. FRESH is the part that fades a bin late.
STEADY, FADING, FRESH, FACTOR, PARTIAL, ABOVE_AVERAGE, _EARLY, _WHOLE = range(8)
_LARGEST_ETA = 30.0
# The steps in which the effects of entry are followed through a bin.
_SLICES = 8


class Effects(NamedTuple):
    """A factor as prediction reads it. Without a factor there are no cells."""

    terms: Terms
    cells: Cells  # in runs by source
    values: Floats  # (cell,)
    pool: Ints  # (code,) its row of `later`
    later: NDArray[np.float32]  # (row, lasting or recent, disease) what one expected diagnosis adds to η
    inside: Floats  # (endpoint, disease, lasting or recent) the same, from a member on its own endpoint


class Ahead(NamedTuple):
    """One person's working values."""

    blocks: Rows  # (row, block)
    rows: Floats  # (row, code) the same memory
    features: Floats  # (feature, node) the effect of each
    nodes: Floats  # (STEADY to FRESH, node)
    history: Floats  # (STEADY to FRESH, node) the person's diagnoses below each node
    chance: Floats  # (code,) in a whole bin, under the topics alone
    spared: Floats  # (code,)
    expected: Floats  # (lasting or recent, code) future diagnoses so far
    pooled: Floats  # (row of `later`,)


@compiled
def by_blocks(n_rows: int, length: int) -> tuple[Rows, Floats]:
    """Rows of zeros, both as vectors of eight and as plain numbers."""
    blocks = zeros(BLOCK, (n_rows, length // len(BLOCK) + 1))
    return blocks, blocks.array.reshape(n_rows, -1)


@compiled
def empty_ahead(effects: Effects, n_codes: int) -> Ahead:
    n_nodes, n_features = len(effects.terms.parent), PERSON + 1 + len(effects.terms.covariates)
    features, by_node = np.zeros((n_features, n_nodes)), np.zeros((2, FRESH + 1, n_nodes))
    for f in range(n_features if len(effects.values) else 0):
        _add_source(effects, f, 1.0, features[f])
        _push_down(effects.terms.parent, features[f])
    (blocks, rows), by_code = by_blocks(_WHOLE + 1, n_codes), np.zeros((4, n_codes))
    return Ahead(
        blocks,
        rows,
        features,
        by_node[0],
        by_node[1],
        by_code[0],
        by_code[1],
        by_code[2:],
        np.zeros(len(effects.later)),
    )


@inlined
def _add_source(effects: Effects, source: int, amount: float, by_node: Floats) -> None:
    for cell in range(np.uint64(effects.cells.start[source]), np.uint64(effects.cells.start[np.int64(source) + 1])):
        by_node[effects.cells.other[cell]] += amount * effects.values[cell]


@inlined
def _push_down(parent: Ints, by_node: Floats) -> None:
    for node in range(len(parent) - 2, -1, -1):
        by_node[np.uint64(node)] += by_node[np.uint64(parent[np.uint64(node)])]


@inlined
def _add_row(target: Floats, amount: float, source: Floats, length: int) -> None:
    for d in range(np.uint64(length)):
        target[d] += amount * source[d]


@lean
def begin_person(ahead: Ahead, effects: Effects, people: Shard, i: int, sex: float) -> None:
    """Gather what a person's history and covariates add to η in their first bin."""
    terms, first, n_codes = effects.terms, int(people.entry[i]), len(effects.pool)
    n_diseases, history, nodes = people.eligible.shape[1], ahead.history, ahead.nodes
    for c in range(len(ahead.spared)):
        ahead.spared[c], ahead.expected[0, c], ahead.expected[1, c] = 1.0, 0.0, 0.0
    for r in range(people.record_start[i], people.record_start[i + 1]):
        held = held_code(people, r, len(ahead.spared))
        if held >= 0:
            ahead.spared[held] = 0.0
        node = np.int64(people.code[r]) if people.code[r] < n_codes else -1
        while node >= 0:
            history[STEADY, node] += 1.0
            history[FADING, node] += terms.fade[lag(first, people.onset[r])]
            history[FRESH, node] += people.onset[r] >= first
            node = terms.parent[node]
    for row in range(FRESH + 1):
        for node in range(len(terms.parent)):
            nodes[row, node] = 0.0
        for r in range(people.record_start[i], people.record_start[i + 1]):
            node = np.int64(people.code[r]) if people.code[r] < n_codes else -1
            while node >= 0 and history[row, node]:
                source = np.int64(history_source(len(ahead.features), node)) + (row != STEADY)
                _add_source(effects, source, history[row, node], nodes[row])
                history[row, node], node = 0.0, terms.parent[node]
        _push_down(terms.parent, nodes[row])
        for d in range(n_diseases):
            ahead.rows[row, d] = nodes[row, d]
    _add_row(ahead.rows[STEADY], 1.0, ahead.features[LEVEL], n_diseases)
    _add_row(ahead.rows[STEADY], sex, ahead.features[PERSON], n_diseases)
    for n, column in enumerate(terms.covariates):
        _add_row(ahead.rows[STEADY], people.covariates[i, column], ahead.features[PERSON + 1 + n], n_diseases)


@inlined
def held_code(people: Shard, r: int, n_codes: int) -> int:
    """Which of the first `n_codes` codes a record rules out for the future, or −1."""
    code = np.int64(people.disease[r] if people.disease[r] < people.eligible.shape[1] else people.code[r])
    return int(code) if code < n_codes else -1


@inlined
def _add_entry(ahead: Ahead, effects: Effects, row: int, opens: float, closes: float) -> None:
    """Add the mean effects of entry between two times since entry."""
    for n, timescale in enumerate(effects.terms.entry):
        amount = since_entry(timescale, opens, closes)
        _add_row(ahead.rows[row], amount, ahead.features[ENTRY + n], effects.later.shape[2])


@inlined
def _exponentiate(ahead: Ahead, row: int) -> None:
    for block in range(ahead.blocks.array.shape[1]):
        ahead.blocks[row, block] = exp(at_most(at_least(ahead.blocks[row, block], -_LARGEST_ETA), _LARGEST_ETA))


@lean
def weigh_bin(ahead: Ahead, effects: Effects, age: int, opens: float, closes: float) -> None:
    """Fill in FACTOR for a bin that lies between two times since entry, given the topics' ratio ABOVE_AVERAGE."""
    rows = ahead.rows
    for block in range(ahead.blocks.array.shape[1]):
        ahead.blocks[ABOVE_AVERAGE, block] = log(at_least(ahead.blocks[ABOVE_AVERAGE, block], 1e-300))
    for c in range(rows.shape[1]):
        rows[FACTOR, c] = rows[STEADY, c] + rows[FADING, c]
    for d in range(effects.later.shape[2]):
        rows[FACTOR, d] += rows[ABOVE_AVERAGE, d] * ahead.features[TOPICS, d]
    for f in range(TOPICS - AGE):
        _add_row(rows[FACTOR], effects.terms.ages[age, f], ahead.features[AGE + f], effects.later.shape[2])
    _add_entry(ahead, effects, FACTOR, opens, closes)
    _exponentiate(ahead, FACTOR)


@lean
def weigh_part(ahead: Ahead, effects: Effects, opens: float, closes: float, span: float) -> None:
    """Fill in PARTIAL: the factor for the first `span` of that bin, which has more of the effects of entry."""
    blocks, width, n_blocks = ahead.blocks, (closes - opens) / _SLICES, ahead.blocks.array.shape[1]
    for c in range(ahead.rows.shape[1]):
        ahead.rows[_EARLY, c] = ahead.rows[_WHOLE, c] = 0.0
    for n in range(_SLICES):
        for c in range(ahead.rows.shape[1]):
            ahead.rows[PARTIAL, c] = 0.0
        _add_entry(ahead, effects, PARTIAL, opens + n * width, opens + (n + 1) * width)
        _exponentiate(ahead, PARTIAL)
        for block in range(n_blocks):
            blocks[_EARLY, block] += blocks[PARTIAL, block] * (min(max(span - n * width, 0.0), width) / span)
            blocks[_WHOLE, block] += blocks[PARTIAL, block] * (1 / _SLICES)
    for block in range(n_blocks):
        blocks[PARTIAL, block] = blocks[FACTOR, block] * blocks[_EARLY, block] / blocks[_WHOLE, block]


@lean
def endpoint_factor(ahead: Ahead, effects: Effects, row: int, endpoint: int, members: Flags) -> float:
    """The mean factor of an endpoint's members. Whoever is still free of it has had none of them since."""
    weighted, chance, own = 0.0, 0.0, 0.0
    for d in range(effects.inside.shape[1]):
        if members[d]:
            weighted, chance = weighted + ahead.chance[d] * ahead.rows[row, d], chance + ahead.chance[d]
            own += ahead.expected[0, d] * effects.inside[endpoint, d, 0]
            own += ahead.expected[1, d] * effects.inside[endpoint, d, 1]
    return float(weighted / chance * np.exp(-min(max(own, -_LARGEST_ETA), _LARGEST_ETA))) if chance > 0 else 1.0


@lean
def close_bin(ahead: Ahead, effects: Effects, observed: float) -> None:
    """Let the recent effects fade, and add those of the diagnoses that the bin is expected to bring."""
    rows, fade, n_diseases = ahead.rows, effects.terms.fade[1], effects.later.shape[2]
    for d in range(n_diseases):
        rows[FADING, d], rows[FRESH, d] = fade * rows[FADING, d] + (1 - fade) * rows[FRESH, d], 0.0
    for c in range(len(ahead.chance)):
        raised = ahead.chance[c] * observed * rows[FACTOR, c]
        new = ahead.spared[c] * raised / (1 - ahead.chance[c] + raised + 1e-300)
        ahead.spared[c] -= new
        ahead.expected[0, c], ahead.expected[1, c] = ahead.expected[0, c] + new, fade * ahead.expected[1, c] + new
        ahead.pooled[np.uint64(effects.pool[c])] += new
    for pool in range(len(ahead.pooled)):
        _add_row(rows[STEADY], ahead.pooled[pool], effects.later[pool, 0], n_diseases)
        _add_row(rows[FADING], ahead.pooled[pool], effects.later[pool, 1], n_diseases)
        ahead.pooled[pool] = 0.0


@cached
def mean_eta(effects: Effects, people: Shard, ends: Floats) -> Floats:
    """(person, horizon, disease): η from history, covariates and entry, averaged up to `ends`."""
    n_diseases, fade = people.eligible.shape[1], effects.terms.fade
    ahead, etas = empty_ahead(effects, n_diseases), np.empty((len(ends), ends.shape[1], n_diseases))
    for i in range(len(ends)):
        begin_person(ahead, effects, people, i, 0.0)
        for h, end in enumerate(ends[i]):
            left = fade[: max(round(end - people.entry[i]), 1)].mean()
            for d in range(n_diseases):
                ahead.rows[FACTOR, d] = ahead.rows[STEADY, d] + left * ahead.rows[FADING, d]
            _add_entry(ahead, effects, FACTOR, people.entry[i] - people.entered[i], end - people.entered[i])
            for d in range(n_diseases):
                etas[i, h, d] = ahead.rows[FACTOR, d]
    return etas
