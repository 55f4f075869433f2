import numpy as np
import pytest
import xarray as xr
from pooled import pooled_model
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace import blocks as block_module
from dxtopics.inference.topics.laplace import gaussians
from dxtopics.inference.topics.results import intervals, quantities, summaries
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.parameters import Layout, make_tables


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


def matrix(function, size):
    return np.array([function(unit) for unit in np.eye(size)]).T


def hessian_root(fit):
    """The slow oracle: a root of the covariance from every row of the Hessian."""
    shards, layout, mode = fit.model.shards, fit.layout, fit.draws.centre
    score = e_step(shards, layout, mode, False).score
    rows = matrix(lambda unit: (score - e_step(shards, layout, mode + 1e-6 * unit, False).score) / 1e-6, layout.size)
    return gaussians.inverse_root(rows, layout.prior_precision(mode))


@pytest.mark.parametrize("n_topics", [1, 3, "pooled"])
def test_the_block_root_covers_every_parameter_and_knows_its_transpose(n_topics):
    model = pooled_model() if n_topics == "pooled" else awkward_model(0, n_topics)[0]
    fit = dx.fit(model, restarts=0, direct_effects=False)
    root, size = block_module.block_root(fit.model.shards, fit.layout, fit.draws.centre), fit.layout.size
    forward = matrix(root.colour, size)
    assert matrix(root.pull_back, size) == pytest.approx(forward.T, abs=1e-6)
    assert root.colour(np.eye(size)) == pytest.approx(forward, abs=1e-6)
    spreads = np.linalg.svd(np.sqrt(fit.layout.prior_precision(fit.draws.centre))[:, None] * forward, compute_uv=False)
    assert spreads.min() > 0.01
    # A pool's blocks leave out what its topics share, so they can be a little wider than the prior.
    assert spreads.max() < (1.25 if n_topics == "pooled" else 1 + 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_block_is_the_sum_of_outer_products_of_slopes(seed):
    design, rng = awkward_model(seed, 1 + seed)[0].design, np.random.default_rng(seed)
    layout, n_topics = Layout(design), design.n_topics
    own, shared = block_module._block_positions(layout)
    n_strata = layout.shapes["stratum_effect"][0]
    cases, (sure, evidence) = rng.random((design.grid.count, n_topics)), rng.random((2, n_topics))
    mean, variance = rng.random((2, n_strata))

    zero, *moved = (
        make_tables(design, layout.split(values))
        for values in (np.zeros(layout.size), *np.eye(layout.size)[[*own[0], *shared]])
    )
    by_stratum = np.array([each.stratum[:, 0] for each in moved])
    by_hazard = np.array([(logit_hazards(design, each) - logit_hazards(design, zero))[0] for each in moved])
    by_evidence = np.array([each.evidence[0] for each in moved])
    expected = by_evidence @ np.diag(evidence) @ by_evidence.T
    for slopes, count in zip(by_hazard.swapaxes(0, 1), cases, strict=True):
        unsure, offset = count * (1 - sure), by_stratum @ mean
        expected += slopes @ (np.diag(count * sure) + np.outer(unsure, unsure) / unsure.sum()) @ slopes.T
        expected += np.outer(offset, slopes @ count) + np.outer(slopes @ count, offset)
        expected += count.sum() * (np.outer(offset, offset) + by_stratum @ np.diag(variance) @ by_stratum.T)
    found = block_module.DiseaseInformation(layout)(cases, sure, evidence, mean, variance)
    assert found == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_bounds_are_the_quantiles_of_the_draws(seed):
    rng = np.random.default_rng(seed)
    draws, interval = rng.normal(size=(1 + seed**3, 4, 3)), rng.uniform(0.01, 0.98)
    draws[-1, 0, 0] = np.nan
    expected = np.quantile(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    found = intervals.with_bounds(draws[0], draws, interval)
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), [draws[0], *expected])


def test_hazards_of_a_few_diseases_at_a_time_are_those_of_all_at_once(monkeypatch):
    fit = dx.fit(awkward_model(0)[0], restarts=0)
    whole = fit.draws.estimate(lambda tables: quantities.hazards(fit.design, tables), 0.8)
    monkeypatch.setattr(summaries, "CELLS_AT_ONCE", whole.size * 200)
    np.testing.assert_allclose(fit.hazards(0.8), whole, rtol=1e-12)
    chosen = [3, 0, 3]
    some = fit.draws.estimate(lambda tables: quantities.hazards(fit.design.of_diseases(chosen), tables), 0.8, chosen)
    np.testing.assert_allclose(some, whole[:, chosen], rtol=1e-12)


def test_blocks_are_near_the_whole_hessian_with_one_topic(model):
    fit = dx.fit(model.with_topics(1))
    root = block_module.block_root(model.shards, fit.layout, fit.draws.centre)

    def log_hazards(z):
        return np.log(quantities.hazards(fit.design, fit.layout.tables(z))).ravel()

    slopes = matrix(
        lambda unit: (log_hazards(fit.draws.centre + 1e-6 * unit) - log_hazards(fit.draws.centre)) / 1e-6,
        fit.layout.size,
    )
    exact, approximate = (
        np.linalg.norm(slopes @ each, axis=1) for each in (hessian_root(fit), root.colour(np.eye(fit.layout.size)))
    )
    errors = np.abs(approximate / exact - 1)
    assert np.median(errors) < 0.06
    assert errors.max() < 0.35


def test_intervals_are_about_as_wide_as_those_of_nuts(em, nuts):
    def widths(fit):
        bounds = np.log(fit.hazards(0.9)), fit.loadings(0.9)
        return np.array([float((each.sel(bound="upper") - each.sel(bound="lower")).median()) for each in bounds])

    ratios = widths(em) / widths(nuts)
    assert ((ratios > 0.75) & (ratios < 1.3)).all()


def test_intervals_survive_saving_without_people(em, tmp_path):
    fit = em
    fit.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert len(fit.model.cohort) not in loaded.idata["laplace"].sizes.values()
    assert loaded.draws.for_intervals() == pytest.approx(fit.draws.for_intervals(), abs=1e-9)
    xr.testing.assert_allclose(loaded.loadings(0.8), fit.loadings(0.8))
    assert len(loaded.draws.for_intervals(10)) == 10


def test_intervals_wait_until_needed_and_repeat(model, em):
    again = dx.fit(model)
    assert "laplace" not in again.idata
    assert np.array_equal(again.draws.for_intervals(), em.draws.for_intervals())


def test_a_large_model_has_draws_that_expect_the_observed_cases():
    model = dx.TopicModel(planted_cohort(1000, 160, 3, seed=0)[0], 4, min_cases=5)
    fit = dx.fit(model, restarts=0)
    draws = fit.draws.for_intervals(20)

    def cases(points):
        counts = (quantities.expected_counts(model.shards, fit.design, fit.layout.tables(z)) for z in points)
        return np.mean([each.expected.sum() for each in counts]) / model.crude.cases.sum()

    assert cases(draws) == pytest.approx(1, abs=0.02)
    assert cases(draws - draws.mean(0) + fit.draws.centre) > 1.04


def test_intervals_can_be_left_out_of_a_saved_fit(model, tmp_path):
    fit = dx.fit(model, restarts=0, direct_effects=False)
    fit.save(tmp_path / "fit.nc", intervals=False)
    loaded = dx.load(tmp_path / "fit.nc")
    assert "laplace" not in fit.idata and loaded.hazards().equals(fit.hazards())
    with pytest.raises(dx.DxtopicsError, match="saved without intervals"):
        loaded.hazards(0.9)


def test_a_model_too_large_for_intervals_still_saves(model, tmp_path, monkeypatch):
    monkeypatch.setattr(block_module, "MAX_CELLS", 10)
    fit = dx.fit(model, restarts=0)
    with pytest.warns(dx.DxtopicsWarning, match="saved without intervals"):
        fit.save(tmp_path / "fit.nc")
    with pytest.raises(dx.DxtopicsError, match="fewer topics"):
        fit.hazards(0.9)
    with pytest.raises(dx.DxtopicsError, match="saved without intervals"):
        dx.load(tmp_path / "fit.nc").hazards(0.9)
