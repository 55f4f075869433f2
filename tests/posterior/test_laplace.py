import numpy as np
import pytest
import xarray as xr
from topic_oracle import awkward_model, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics import gaussians, laplace, quantities
from dxtopics.inference.topics.steps import e_step


@pytest.fixture(scope="module")
def blocks(model):
    fit = dx.fit(model)
    fit.idata["laplace"] = laplace.block_group(fit)
    return fit


def matrix(function, size):
    return np.array([function(unit) for unit in np.eye(size)]).T


def test_the_full_root_inverts_the_hessian(em):
    root, rng = gaussians.FullRoot(em.model.shards, em.layout, em.centre), np.random.default_rng(0)

    def height(z):
        return e_step(em.model.shards, em.layout, z, with_counts=False).log_posterior

    for white in rng.normal(size=(5, em.layout.size)):
        step = 1e-3 * root.colour(white)
        bend = (2 * height(em.centre) - height(em.centre + step) - height(em.centre - step)) / 1e-6
        assert bend == pytest.approx(white @ white, rel=0.02)


@pytest.mark.parametrize("n_topics", [1, 3])
def test_the_block_root_covers_every_parameter_and_knows_its_transpose(n_topics):
    fit = dx.fit(awkward_model(0, n_topics)[0], restarts=0)
    root, size = laplace.block_root(fit, laplace.block_sums(fit)), fit.layout.size
    forward = matrix(root.colour, size)
    assert matrix(root.pull_back, size) == pytest.approx(forward.T, abs=1e-6)
    spreads = np.linalg.svd(forward, compute_uv=False)
    assert spreads.min() > 0.01
    assert spreads.max() < 1 + 1e-5


def test_blocks_are_near_the_whole_hessian_with_one_topic(model):
    fit = dx.fit(model.with_topics(1))
    roots = gaussians.FullRoot(model.shards, fit.layout, fit.centre), laplace.block_root(fit, laplace.block_sums(fit))

    def log_hazards(z):
        return np.log(quantities.hazards(fit.design, fit.layout.tables(z))).ravel()

    slopes = matrix(
        lambda unit: (log_hazards(fit.centre + 1e-6 * unit) - log_hazards(fit.centre)) / 1e-6, fit.layout.size
    )
    exact, approximate = (np.linalg.norm(slopes @ matrix(root.colour, fit.layout.size), axis=1) for root in roots)
    # The blocks spread a disease's cases over age as if nobody left the risk set, which shows at the oldest ages.
    errors = np.abs(approximate / exact - 1)
    assert np.median(errors) < 0.06
    assert errors.max() < 0.35


@pytest.mark.parametrize(("which", "least"), [("em", 0.75), ("blocks", 0.5)])
def test_intervals_are_about_as_wide_as_those_of_nuts(request, nuts, which, least):
    def widths(fit):
        bounds = np.log(fit.hazards(0.9)), fit.loadings(0.9)
        return np.array([float((each.sel(bound="upper") - each.sel(bound="lower")).median()) for each in bounds])

    ratios = widths(request.getfixturevalue(which)) / widths(nuts)
    assert ((ratios > least) & (ratios < 1.3)).all()


@pytest.mark.parametrize(("which", "hessian"), [("em", "full"), ("blocks", "blocks")])
def test_intervals_survive_saving_without_people(request, tmp_path, which, hessian):
    fit = request.getfixturevalue(which)
    fit.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert loaded.idata["laplace"].attrs["hessian"] == hessian
    assert len(fit.model.cohort) not in loaded.idata["laplace"].sizes.values()
    assert loaded.interval_draws() == pytest.approx(fit.interval_draws(), abs=1e-9)
    xr.testing.assert_allclose(loaded.loadings(0.8), fit.loadings(0.8))
    assert len(loaded.interval_draws(10)) == 10


def test_intervals_wait_until_needed_and_repeat(model, em):
    again = dx.fit(model)
    assert "laplace" not in again.idata
    assert np.array_equal(again.interval_draws(), em.interval_draws())


def test_a_large_model_gets_blocks_whose_draws_expect_the_observed_cases():
    model = dx.TopicModel(planted_cohort(1000, 120, 3, seed=0)[0], 4, min_cases=5)
    fit = dx.fit(model, restarts=0)
    draws = fit.interval_draws(20)
    assert fit.idata["laplace"].attrs["hessian"] == "blocks"

    def cases(points):
        counts = (quantities.expected_counts(model.shards, fit.design, fit.layout.tables(z)) for z in points)
        return np.mean([each.expected.sum() for each in counts]) / model.crude.cases.sum()

    assert cases(draws) == pytest.approx(1, abs=0.02)
    assert cases(draws - draws.mean(0) + fit.centre) > 1.04


def test_a_model_too_large_for_intervals_still_saves(model, tmp_path, monkeypatch):
    monkeypatch.setattr(gaussians, "MAX_CELLS", 10)
    monkeypatch.setattr(laplace, "MOST_PARAMETERS", 10)
    fit = dx.fit(model, restarts=0)
    with pytest.warns(dx.DxtopicsWarning, match="saved without intervals"):
        fit.save(tmp_path / "fit.nc")
    with pytest.raises(dx.DxtopicsError, match="fewer topics"):
        fit.hazards(0.9)
    with pytest.raises(dx.DxtopicsError, match="saved without intervals"):
        dx.load(tmp_path / "fit.nc").hazards(0.9)
