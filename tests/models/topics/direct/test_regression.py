"""The compiled regression against its design matrix written out, and against PyMC."""

import numpy as np
import pytensor
import pytest
from factor_oracle import with_random_factor
from prediction_oracle import awkward_fit
from scipy.special import expit
from topic_oracle import dense_bins

from dxtopics.inference.topics.direct.learning import draw_samples
from dxtopics.models.topics.direct import regression
from dxtopics.models.topics.direct.declaration import KINDS, kinds_of, source_values
from dxtopics.models.topics.direct.factor import Factor, members
from dxtopics.models.topics.direct.terms import count_features
from dxtopics.models.topics.hazards import logit_hazards


@pytest.fixture(scope="module")
def fit():
    return with_random_factor(awkward_fit(0), seed=0)


def samples_of(fit, share=1.0):
    return draw_samples(fit, fit.model, Factor.of(fit.idata).terms, True, 0, share)


def test_imagined_diagnoses_add_up_to_the_hazards_at_risk(fit):
    design, tables = fit.design, fit.layout.tables(fit.draws.centre)
    thetas = {(row, t): theta for row, t, theta, _ in dense_bins(fit.model.cohort, design, fit.draws.centre)}
    exact, death = np.zeros(len(design.diseases)), len(design.diseases) - 1
    for shard in fit.model.shards.items:
        for i, group in enumerate(shard.group):
            beta, own = expit(logit_hazards(design, tables, shard.contrasts[group])), shard.owner == i
            held_from = dict(zip(shard.disease[own], shard.active[own], strict=True))
            for d, t in np.ndindex(len(exact), design.grid.count):
                opens = max(t, shard.entry[i], shard.mortal[i] if d == death else 0)
                share = min(t + 1, shard.exit[i]) - opens
                if share > 0 and shard.eligible[group, d] and held_from.get(d, np.inf) > t:
                    hazard = -np.log(thetas[shard.row[i], t] @ (1 - beta[d, t]) ** share)
                    exact[d] += shard.weight[i] * hazard * (0.5 - hazard / 12 if held_from.get(d) == t + 1 else 1)
    factor, samples = Factor.of(fit.idata), samples_of(fit, share=50)
    found = samples.sum(regression.expected_cases, factor.terms, factor.by_target, factor.effect)[0]
    np.testing.assert_allclose(found, exact, rtol=0.025)
    real = sum(np.bincount(regression.diseases_of(part), part.is_real, len(exact)) for part in samples.items)
    np.testing.assert_array_equal(real, fit.model.crude.cases)


def test_moments_and_counts_are_those_of_the_design_matrix(fit):
    factor, part = Factor.of(fit.idata), samples_of(fit).items[0]
    terms, n_features = factor.terms, count_features(factor.terms)
    sources, under = source_values(part, terms).toarray(), members(terms).toarray()[:, regression.diseases_of(part)].T
    matrix = sources[:, factor.source] * under[:, factor.target]
    chance = expit(matrix @ factor.effect + part.offset)
    weight, is_link = part.weight * chance * (1 - chance), factor.source >= n_features
    sums, squares, products, gram = regression.moments(part, terms, factor.by_target, factor.effect)
    np.testing.assert_allclose(sums, weight @ matrix, atol=1e-9)
    np.testing.assert_allclose(squares[is_link], (weight @ matrix**2)[is_link], atol=1e-9)
    is_recent = is_link & ((factor.source - n_features) % 2 == 1)
    np.testing.assert_allclose(
        products[is_recent], (weight @ (matrix * sources[:, factor.source - 1]))[is_recent], atol=1e-9
    )
    np.testing.assert_allclose(gram.sum(0), (sources[:, :n_features].T * weight) @ sources[:, :n_features], atol=1e-9)

    sides, links, _ = regression.census(part, terms, np.arange(len(terms.parent)))
    for later, earlier in np.ndindex(links.shape):
        chosen = part.is_real & (under[:, later] > 0)
        assert links[later, earlier] == len(set(part.person[chosen & (sources[:, n_features + 2 * earlier] > 0)]))
        assert sides[later, -1, 1] == len(set(part.person[chosen & (sources[:, n_features - 1] > 0)]))


def test_the_pymc_model_has_the_fast_likelihood_and_gradient(fit):
    factor, model = Factor.of(fit.idata), fit.direct_effects_to_pymc()
    value, gradient = samples_of(fit).sum(regression.score, factor.terms, factor.by_target, factor.effect)
    assert [variable.name for variable in model.free_RVs] == list(KINDS)
    point = {name: factor.effect[kinds_of(factor) == kind] for kind, name in enumerate(KINDS)}
    outputs = [model.potentiallogp, *pytensor.grad(model.potentiallogp, model.value_vars)]
    found = model.compile_fn(outputs, mode="FAST_COMPILE")(point)
    assert found[0] == pytest.approx(value, rel=1e-10)
    np.testing.assert_allclose(
        np.concatenate(found[1:]), gradient[np.argsort(kinds_of(factor), kind="stable")], atol=1e-8
    )
