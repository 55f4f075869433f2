import numpy as np
import pytest
from scipy.special import logsumexp
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace import approximation, fisher, laplace, loosened, sandwich, subsets
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.intervals import with_bounds
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import LocalParts


def activation_spread(fit, root):
    """The standard deviation of each contrast of the topics' log weights by age, which is linear in z."""
    slopes = np.array([fit.layout.tables(z).baseline for z in root.colour(np.eye(fit.layout.size)).T])
    slopes -= fit.layout.tables(np.zeros(fit.layout.size)).baseline
    return np.linalg.norm(slopes - slopes.mean(2, keepdims=True), axis=0)


@pytest.fixture(scope="module")
def wide_bins():
    model = dx.TopicModel(planted_cohort(3000, 12, 3, seed=0)[0], 3, bin_width=6)
    return dx.fit(model, restarts=0, direct_effects=False, tolerance=1e-5)


def test_the_correction_gives_activation_the_width_of_the_whole_hessian(wide_bins, monkeypatch):
    fit, mode = wide_bins, wide_bins.draws.centre
    normal = approximation.approximate(fit.model, mode, 0)
    score, units = e_step(fit.model.shards, fit.layout, mode, False).score, np.eye(fit.layout.size)
    rows = np.array([score - e_step(fit.model.shards, fit.layout, mode + 1e-6 * unit, False).score for unit in units])
    values, vectors = np.linalg.eigh((rows + rows.T) / 2e-6 + np.diag(fit.layout.prior_precision(mode)))

    class Exact:
        colour = (vectors / np.sqrt(values)).__matmul__

    exact = activation_spread(fit, Exact())
    assert activation_spread(fit, normal.root) == pytest.approx(exact, rel=0.08)
    assert (activation_spread(fit, normal.blocks) / exact).min() < 0.75

    monkeypatch.setattr(approximation, "_DIAGNOSES", int(fit.model.crude.cases.sum()) // 2)
    monkeypatch.setattr(approximation, "_DIAGNOSES_A_PARAMETER", 0)
    monkeypatch.setattr(approximation, "_WORTH_SAMPLING", 1)
    from_half = activation_spread(fit, approximation.approximate(fit.model, mode, 0).root) / exact
    assert not np.allclose(from_half, activation_spread(fit, normal.root) / exact)
    assert np.median(from_half) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_the_information_is_the_sum_of_each_bins_squared_score(seed):
    model, z = awkward_model(seed)
    layout, move = Layout(model.design), np.random.default_rng(seed).normal(size=len(z))
    bins = subsets.enough_cases(model.shards, model.crude.cases, 1000, 0, quiet_share=1)
    assert e_step(bins, layout, z, False).score == pytest.approx(e_step(model.shards, layout, z, False).score)
    expected = np.zeros(len(z))
    for shard in bins.items:
        assert (np.ceil(shard.exit) - np.floor(shard.entry) == 1).all()
        for at, weight in enumerate(shard.weight):
            score = e_step(LocalParts([shard.take(np.array([at]))]), layout, z, False).score / weight
            expected += weight * score * (score @ move)
    assert fisher.information(bins, layout, z)(move / 100) * 100 == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_loadings_from_a_sample_of_cases_agree_with_everyones(wide_bins, monkeypatch):
    fit, draws = wide_bins, wide_bins.draws.for_intervals(30)
    counts = (quantities.expected_counts(fit.model.shards, fit.design, fit.layout.tables(z)) for z in draws)
    exact = np.array([quantities.loadings(each) for each in counts])
    sampled = np.array([laplace.loadings_at(fit, draws, seed) for seed in range(10)])
    assert fit.draws.loadings()[:30] == pytest.approx(sampled[0], abs=1e-5)
    assert 0 < np.sqrt(np.mean((sampled - exact) ** 2)) < 0.15 * np.sqrt(exact.var(0).mean())
    monkeypatch.setattr(laplace, "_CASES_A_DISEASE", 10**6)
    assert laplace.loadings_at(fit, draws, 0) == pytest.approx(exact, abs=1e-8)


def test_diagnose_trusts_a_normal_only_without_spare_topics(wide_bins):
    spare = dx.fit(dx.TopicModel(planted_cohort(4000, 18, 3, seed=0)[0], 4), restarts=0, direct_effects=False)
    verdicts = [fit.diagnose().to_frame().loc["approximation", "passed"] for fit in (wide_bins, spare)]
    assert verdicts == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_regrouped_people_give_the_same_sums_and_samples_are_unbiased(seed):
    model = awkward_model(seed)[0]
    fit = dx.fit(model, restarts=0, max_iterations=1000, tolerance=1, direct_effects=False)
    layout, z = fit.layout, fit.draws.centre
    pieces = [shard.take(np.arange(first, len(shard.row), 3)) for first in range(3) for shard in model.shards.items]
    whole, again = (e_step(shards, layout, z, False) for shards in (model.shards, subsets.regrouped(pieces)))
    assert again.score == pytest.approx(whole.score)
    assert again.log_likelihood == pytest.approx(whole.log_likelihood)

    def cases_and_time(shards):
        return shards.sum(
            lambda shard: (shard.weight[shard.owner[shard.is_event]].sum(), shard.weight @ (shard.exit - shard.entry))
        )

    samples = (subsets.enough_cases(model.shards, model.crude.cases, 3, number, 0.2) for number in range(100))
    found = np.array([cases_and_time(sample) for sample in samples])
    assert (abs(found.mean(0) - cases_and_time(model.shards)) < 4 * found.std(0) / 10).all()


def weighted_fit(weigh):
    cohort = planted_cohort(400, 30, 1, seed=0)[0]
    cohort.people["weight"] = weigh(cohort)
    return dx.fit(dx.TopicModel(cohort, 1, bin_width=13), direct_effects=False)


def test_design_effects_are_those_of_each_persons_score(monkeypatch):
    def weigh(cohort):
        rarest = cohort.diagnoses["code"] == cohort.diagnoses["code"].value_counts().idxmin()
        return np.where(cohort.people["person"].isin(cohort.diagnoses["person"][rarest]), 3.0, 1.0)

    fit = weighted_fit(weigh)
    shards, layout, z = fit.model.shards, fit.layout, fit.draws.centre
    monkeypatch.setattr(sandwich, "_SETS_OF_SIGNS", 400)
    normal = approximation.approximate(fit.model, z, 0)
    each = [shard.take([person]) for shard in shards.items for person in range(len(shard.row))]
    scores = np.array([normal.root.pull_back(e_step(LocalParts([one]), layout, z, False).score) for one in each])
    weights = np.concatenate([one.weight for one in each])
    assert weights.sum() == pytest.approx(weights @ weights)
    prior = layout.prior_precision(z) @ np.square(normal.root.colour(np.eye(layout.size)))
    exact = (np.square(scores).sum(0) + prior) / ((1 / weights) @ np.square(scores) + prior)
    assert exact.max() > 1.3
    assert normal.design_effects == pytest.approx(exact.clip(1), rel=0.15)


def test_equal_weights_change_nothing_and_unequal_ones_widen():
    def width(weigh):
        bounds = np.log(weighted_fit(weigh).hazards(0.9))
        return float((bounds.sel(bound="upper") - bounds.sel(bound="lower")).median())

    plain = width(lambda _: 1.0)
    assert width(lambda _: 7.0) == pytest.approx(plain, rel=1e-4)
    # A tenth of the people weighted 20 times say as much as a fifth of them would.
    assert 1.6 < width(lambda cohort: np.where(cohort.people.index % 10 == 0, 20.0, 1.0)) / plain < 2.8


def test_intervals_beyond_the_reach_of_the_draws_are_still_wide_enough():
    normals = np.random.default_rng(0).normal(size=(200, 2000))
    for draws, back in ((normals, lambda x: x), (np.exp(normals + 5), lambda x: np.log(x) - 5)):
        assert back(with_bounds(draws[0], draws, 0.999)[:, 1:]).mean(0) == pytest.approx([-3.29, 3.29], abs=0.06)
    # An effect of 3 standard errors often has no negative draw, and yet is not significant at this level.
    assert np.mean(with_bounds(normals[0], (normals - normals.mean(0)) / normals.std(0) + 3, 0.999)[:, 1] > 0) < 0.01
    shares = 1 / (1 + np.exp(3 * normals))
    bounds = with_bounds(shares[0], shares, 0.9999)
    assert ((bounds > 0) & (bounds < 1)).all()


def test_a_result_gives_its_draws(wide_bins):
    draws = wide_bins.loadings("draws")
    assert draws.dims == ("topic", "disease", "draw")
    assert draws.quantile(0.95, "draw").to_numpy() == pytest.approx(
        wide_bins.loadings(0.9).sel(bound="upper").to_numpy()
    )
    with pytest.raises(dx.DxtopicsError, match="or 'draws'"):
        wide_bins.loadings("90%")


def test_the_loosened_prior_sums_out_the_slope_and_the_strong_mean(wide_bins):
    layout, mode, rng = wide_bins.layout, wide_bins.draws.centre, np.random.default_rng(0)
    counts = e_step(wide_bins.model.shards, layout, mode).counts
    loose, affinity = loosened.Loosened(layout, mode, dx.Priors().learned, counts), layout.values(mode)["affinity"]
    strong = affinity > 1
    curve = np.linalg.pinv(layout.design.topic_basis).sum(1)[:, None] / layout.scales["topic_age"]

    def summed(z):
        """By quadrature over each number in turn, since they act on different terms."""
        total = -layout.log_prior(z, strong.ravel())[0]
        for name, shift in (
            ("topic_age", 0.5 * (strong * affinity)[:, None] * curve),
            ("affinity", 1.0 * strong / layout.scales["affinity"]),
        ):
            direction, grid = np.zeros(layout.size), np.linspace(-3, 3, 1201)
            layout.split(direction)[name][:] = shift
            total += logsumexp([layout.log_prior(z - x * direction, strong.ravel())[0] - x**2 / 2 for x in grid])
        return total

    one, other = mode + 0.5 * rng.normal(size=(2, layout.size))
    value, gradient = loose.log_prior(one, strong.ravel())
    assert value - loose.log_prior(other, strong.ravel())[0] == pytest.approx(summed(one) - summed(other), abs=1e-3)
    rise = loose.log_prior(one + 1e-6 * other, strong.ravel())[0] - value
    assert rise / 1e-6 == pytest.approx(gradient @ other, rel=1e-3)
    assert loosened.Loosened(layout, mode, (), counts).log_prior(one)[0] == layout.log_prior(one)[0]
