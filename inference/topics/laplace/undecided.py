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
# Noise gives a baseline about one unit of information for each of its parameters. It is unseen if it has fewer than
# this many, and less than this share of an even split of the weight.
_SEEN, _SMALL_SHARE = 2.0, 0.25
# Its weight at the mode is fitted to chance cases, so only this share of it is kept.
_NOT_CHANCE = 0.4


def keeping_rare(layout: Layout, mode: Floats, faded: Flags) -> Amendment:
    """All that the data say of a faded topic is that it is rare. Its other terms keep their prior's whole width."""
    at = np.concatenate([layout.positions[name][faded] for name in LOWERED])
    return Amendment(at, mode[at], _RARE_SD / layout.scale[at])


def unseen_baselines(layout: Layout, mode: Floats, counts: Counts) -> Flags:
    """(topic,): whether the data cannot tell it from a topic that only earlier diagnoses make active.

    The mode then fits its age curve and covariate effects to a few chance cases, and is sure of them.
    """
    weights, terms = _baseline_weights(layout, mode), ("baseline", "baseline_age", "covariate_effect")
    shares = counts.prior.sum(1) / weights.sum(1) @ weights
    n_parameters = sum(np.prod(layout.shapes[name][:-1]) for name in terms)
    is_small = shares < _SMALL_SHARE * shares.mean()
    return np.asarray(is_small & (counts.baseline_information.sum(0) < _SEEN * n_parameters))


def keeping_low(layout: Layout, mode: Floats, counts: Counts, unseen: Flags) -> Amendment:
    """Unseen baselines, set so that under the prior's curves and effects their mean weight is below the mode's."""
    at, scales = layout.positions["baseline"][unseen], layout.scales
    weights, of_covariates = _baseline_weights(layout, mode), _variances(layout).sum()
    time = counts.prior.sum(1) / weights.sum(1)
    spread = _RARE_SD**2 + scales["baseline_age"] ** 2 + of_covariates * scales["covariate_effect"] ** 2
    level = np.log(_NOT_CHANCE * time @ weights[:, unseen] / time.sum()) - spread / 2
    return Amendment(at, level / layout.scale[at], _RARE_SD / layout.scale[at])


def _baseline_weights(layout: Layout, mode: Floats) -> Floats:
    """(age, topic): in people with no history, as a mean over covariates that are normal."""
    tables = layout.tables(mode)
    return np.asarray(np.exp(tables.baseline + _variances(layout) @ tables.covariate**2 / 2))


def _variances(layout: Layout) -> Floats:
    """(covariate,): roughly, as if levels were equally common."""
    columns = layout.design.covariates
    return np.hstack(
        [[], *(each.contrasts[:-1].var(0) if each.levels else np.ones(len(each.terms)) for each in columns)]
    )


def undecided(layout: Layout, mode: Floats, counts: Counts, faded: Flags) -> Amendment:
    """The ordinary ψ that might be strong, each with the mean and spread of both possibilities together.

    A small topic has too few cases to show all its diseases, and the mode leaves those in the narrow part of the prior.
    """
    mixture, n_diseases = layout.mixture, len(counts.cases)
    ordinary = ~layout.strong_values(mode)[:n_diseases] & ~faded
    at = layout.positions["affinity"][:n_diseases][ordinary]
    if not mixture.share:
        return Amendment(at[:0], 0, 1)
    values, logs = _over_part(layout, mode, counts, mixture.mean, mixture.sd)
    chance, likely = expit(rough_log_odds(layout, mode, counts)[ordinary]), softmax(logs[ordinary], 1)
    mean, square = chance * (likely @ values), chance * (likely @ values**2) + 1 - chance
    chosen = chance > _UNLIKELY
    return Amendment(at[chosen], mean[chosen], np.sqrt(square - mean**2)[chosen])


def rough_log_odds(layout: Layout, mode: Floats, counts: Counts) -> Floats:
    """(disease, topic): that each ψ is strong, from the counts at the mode alone."""
    share, mean, sd = layout.mixture
    strong, ordinary = (logsumexp(_over_part(layout, mode, counts, *part)[1], -1) for part in ((mean, sd), (0, 1)))
    return np.asarray(logit(share) + strong - ordinary)


def _over_part(layout: Layout, mode: Floats, counts: Counts, mean: float, sd: float) -> tuple[Floats, Floats]:
    """The nodes of one part of ψ's prior, and (disease, topic, node) the log of weight × likelihood at each."""
    nodes, weights = hermegauss(_NODES)
    values, affinity = mean + sd * nodes, layout.split(mode)["affinity"][: len(counts.cases), :, None]
    factors = np.exp(layout.scales["affinity"] * (values - affinity))
    sums = (each[..., None] + 1e-12 for each in (counts.cases.sum(1), counts.certainty, counts.expected.sum(1)))
    return values, _gain(factors, *sums) + np.log(weights / weights.sum())


def _gain(factor: Floats, cases: Floats, certainty: Floats, expected: Floats) -> Floats:
    """The log-likelihood gained by multiplying a topic's hazard of a disease, while the disease's level gives way.

    Each case gains log(1 + E[u] · (factor − 1)). The sums give only the mean and variance of E[u], so this is midway
    between the least and the most that they allow: with some cases at 0, and with some at 1.
    """
    total = cases.sum(1, keepdims=True)
    mean = np.minimum(cases / total, 1 - 1e-9)
    high = np.clip(certainty / cases, mean, 1 - 1e-9)
    low = mean * (1 - high) / (1 - mean)
    at_one, rise = (mean - low) / (1 - low), factor - 1
    least, most = mean / high * np.log1p(high * rise), at_one * np.log(factor) + (1 - at_one) * np.log1p(low * rise)
    return np.asarray(total * ((least + most) / 2 - np.log1p(expected / expected.sum(1, keepdims=True) * rise)))
