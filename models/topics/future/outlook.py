"""A factor, arranged for prediction."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.direct.factor import Factor, members, runs_of
from dxtopics.models.topics.direct.terms import (
    AGE,
    LASTING,
    RECENT,
    TOPICS,
    Terms,
    count_features,
    count_sources,
)
from dxtopics.models.topics.future.ahead import Effects

# The commonest codes are followed one by one into the future. The others are pooled by their topic.
_FOLLOWED_CODES, _CODES_AT_ONCE = 64, 256
# A future diagnosis has about this many years in which to come, and then this much left of its recent effect.
_TYPICAL_YEARS, _TYPICAL_FADE = 5.0, 0.7
_LARGEST_LINK = 10.0
_WINDOW_STEP = 1009

_NO_NODES, _NOTHING = np.zeros(0, np.int64), np.zeros(0)
NO_EFFECTS = Effects(
    Terms(_NO_NODES, np.zeros((0, TOPICS - AGE)), np.zeros((0, 1)), _NOTHING, _NOTHING, _NO_NODES),
    runs_of(_NO_NODES, _NO_NODES, 0),
    _NOTHING,
    _NO_NODES,
    np.zeros((0, 2, 0), np.float32),
    np.zeros((0, 0, 2)),
)


def _by_source(factor: Factor) -> Ints:
    """(cell,): the factor's cells in the order that `Effects` has them."""
    return np.argsort(factor.source, kind="stable")


def links(factor: Factor, earlier: Ints, n_diseases: int) -> Floats:
    """(earlier code, lasting or recent, disease): the sum of all the effects that join them, through groups too."""
    terms, inside = factor.terms, members(factor.terms)
    effects = csr_array((factor.effect, (factor.source, factor.target)), (count_sources(terms), len(terms.parent)))
    above, below = inside[:, earlier].T, inside[:, :n_diseases]
    rows = (effects[count_features(terms) + timescale :: 2] for timescale in (LASTING, RECENT))
    return np.stack([(above @ each).toarray() @ below for each in rows], axis=1)


def arranged(factor: Factor, design: Design, rates: Floats, topics: Ints, endpoints: Flags) -> Effects:
    """The factor for risks of diseases and these endpoints.

    Args:
        rates: (code,) how often each one typically arrives in a bin.
        topics: (code,) the topic that each one points to most.
    """
    n_diseases, order = len(design.diseases), _by_source(factor)
    rank = np.argsort(np.argsort(-rates, kind="stable"))
    pool = np.unique(np.where(rank < _FOLLOWED_CODES, -1 - rank, topics), return_inverse=True)[1]
    shares = csr_array((rates / (np.bincount(pool, rates) + 1e-300)[pool], (pool, np.arange(len(pool)))))
    in_endpoint = endpoints * rates[:n_diseases] / (endpoints @ rates[:n_diseases] + 1e-300)[:, None]
    later, inside = np.zeros((shares.shape[0], 2 * n_diseases)), np.zeros((len(endpoints), len(pool), 2))
    for codes in np.array_split(np.arange(len(pool)), len(pool) // _CODES_AT_ONCE + 1):
        chance = (rates[codes] * _TYPICAL_YEARS / design.grid.width).clip(1e-6, 0.5)
        each = _if_uncertain(links(factor, codes, n_diseases), chance[:, None])
        # Nothing follows from itself, or from death.
        each *= (codes[:, None] != np.arange(n_diseases))[:, None]
        each[(codes == n_diseases - 1) & design.has_death] = 0
        later += shares[:, codes] @ each.reshape(len(codes), -1)
        for e, weights in enumerate(in_endpoint):
            inside[e, codes] = each[:, :, endpoints[e]] @ weights[endpoints[e]]
    return Effects(
        factor.terms,
        runs_of(factor.source[order], factor.target[order], count_sources(factor.terms)),
        factor.effect[order],
        pool,
        later.reshape(len(later), 2, n_diseases).astype(np.float32),
        np.ascontiguousarray(inside[:, :n_diseases]),
    )


def _if_uncertain(links: Floats, chance: Floats) -> Floats:
    """What links add to the log of the mean factor, for each expected diagnosis that has this chance of coming."""
    lasting, early = (
        np.log1p(chance * np.expm1(np.minimum(each, _LARGEST_LINK))) / chance
        for each in (links[:, LASTING], links[:, LASTING] + _TYPICAL_FADE * links[:, RECENT])
    )
    return np.stack([lasting, (early - lasting) / _TYPICAL_FADE], axis=1)


def deviations(factor: Factor, count: int) -> Iterator[Floats]:
    """(cell,): draws of the effects less their estimates, in the order of `Effects`. They are always the same."""
    order, size = _by_source(factor), len(factor.effect)
    # Each draw is another window on one run of normals, since making them anew would cost more than using them.
    normals = np.random.default_rng(0).normal(size=size + 1 + _WINDOW_STEP * count)
    carried = factor.covariance / np.sqrt(np.roll(factor.variance, 1)).clip(1e-150)
    own, carried = np.sqrt((factor.variance - carried**2).clip(0))[order], carried[order]
    for number in range(count):
        window = normals[_WINDOW_STEP * number :]
        yield own * window[1:][order] + carried * window[order]
