"""Direct effects summed the slow, obvious way, and random ones to try that on."""

from dataclasses import replace

import numpy as np
from scipy.integrate import quad

import dxtopics as dx
from dxtopics.inference.topics.direct.choosing import choose_terms
from dxtopics.models.topics.direct.factor import GROUP, Factor
from dxtopics.models.topics.direct.terms import LEVEL, TOPICS, count_sources


def with_random_factor(fit, seed, scale=0.3):
    """The fit with a level for every disease, and half of all other effects, among two groups of codes."""
    rng, groups = np.random.default_rng(seed), ("a", "a", "a", "b", "b", "", "", "")
    design = replace(fit.design, groups=groups, blocks=("a1", "a1", *[""] * 6))
    average = rng.dirichlet(np.ones(design.n_topics), design.grid.count)
    terms = choose_terms(design, fit.model.crude, average)
    has_effect = rng.random((len(terms.parent), count_sources(terms))) < 0.5
    has_effect[:, LEVEL] = True
    has_effect[len(design.diseases) : len(design.codes)] = False
    target, source = np.nonzero(has_effect)
    effect, ones = rng.normal(0, scale / 2, len(target)), np.ones(len(target))
    tree = fit.idata.copy(deep=True)
    tree[GROUP] = Factor(terms, target, source, effect, 0.01 * ones, 0 * ones, ones).to_dataset().assign_attrs(seed="0")
    return dx.Fit(fit.design, tree, fit.model)


def log_factor(fit, person, past, t, opens, closes, above_average=0.0):
    """(disease,): η in bin t, between two ages, for a one-row table of people with a history of (code, bin) pairs."""
    design, factor = fit.design, Factor.of(fit.idata)
    terms, entry = factor.terms, person["entry_age"].item()

    def above(node):
        return [node, *above(terms.parent[node])] if node >= 0 else []

    since = [
        quad(lambda age, y=years: np.exp((entry - age) / y), opens, closes)[0] / (closes - opens) for years in (0.5, 5)
    ]
    own = np.hstack([column.encode(person)[0] for column in (design.strata[0], *design.covariates)])
    history = np.zeros((len(terms.parent), 2))
    for code, onset in past:
        history[above(design.codes.index(code))] += 1, np.exp(-design.grid.width * max(t - onset - 1, 0) / 3)
    values, eta = np.concatenate([[1], terms.ages[t], [0], since, own, history.ravel()]), np.zeros(len(design.diseases))
    for d, ratio in enumerate(np.broadcast_to(above_average, len(eta))):
        values[TOPICS], acting = ratio, np.isin(factor.target, above(d))
        eta[d] = factor.effect[acting] @ values[factor.source[acting]]
    return eta
