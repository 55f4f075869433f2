"""Priors for what the mode settles but the data leave open, so that the normal around it is wide enough."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, logsumexp, softmax

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.em.amended import Amendment
from dxtopics.inference.topics.em.small_topics import LOWERED
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.parameters import Layout

# The standard deviation of a faded topic's log weights and log potency.
_RARE_SD = 1.0
# An ordinary ψ keeps its own prior if its chance of being strong is below this. That chance takes this many nodes.
_UNLIKELY, _NODES = 0.02, 9
# E[u] and the other terms give way as one hazard rises, so only about this share of `_gain` is felt.
_FELT = 0.7


def keeping_rare(layout: Layout, mode: Floats, faded: Flags) -> Amendment:
    """All that the data say of a faded topic is that it is rare. Its other terms keep their prior's whole width."""
    at = np.concatenate([layout.positions[name][faded] for name in LOWERED])
    return Amendment(at, mode[at], _RARE_SD / layout.scale[at])


def undecided(layout: Layout, mode: Floats, counts: Counts, faded: Flags) -> Amendment:
    """The ordinary ψ that might be strong, each with the mean and spread of both possibilities together.

    A small topic has too few cases to show all its diseases, and the mode leaves those in the narrow part of the prior.
    """
    mixture, n_diseases = layout.mixture, len(counts.cases)
    ordinary = ~layout.strong_values(mode)[:n_diseases] & ~faded
    at = layout.positions["affinity"][:n_diseases][ordinary]
    if not mixture.share:
        return Amendment(at[:0], 0, 1)
    nodes, weights = hermegauss(_NODES)
    values = mixture.mean + mixture.sd * nodes
    factors = np.exp(layout.scales["affinity"] * (values - mode[at, None]))
    sums = (each[ordinary][:, None] + 1e-12 for each in (counts.cases.sum(1), counts.certainty, counts.expected.sum(1)))
    logs = _FELT * _gain(factors, *sums) + np.log(weights / weights.sum())
    chance, likely = expit(logit(mixture.share) + logsumexp(logs, 1)), softmax(logs, 1)
    mean, square = chance * (likely @ values), chance * (likely @ values**2) + 1 - chance
    chosen = chance > _UNLIKELY
    return Amendment(at[chosen], mean[chosen], np.sqrt(square - mean**2)[chosen])


def _gain(factor: Floats, cases: Floats, certainty: Floats, expected: Floats) -> Floats:
    """The log-likelihood gained by multiplying a topic's hazard of a disease, if E[u] were alike in all its cases."""
    sure = np.minimum(certainty / cases, 1 - 1e-9)
    return np.asarray(cases / sure * np.log1p(sure * (factor - 1)) - expected * (factor - 1))
