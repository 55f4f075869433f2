from dataclasses import replace

import numpy as np
import pytest
from normal_targets import toy_target
from pooled import pooled_model
from scipy import stats

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.sampling import nuts, scales, trajectories
from dxtopics.inference.topics.sampling.nuts import run_nuts
from dxtopics.inference.topics.sampling.target import Point
from dxtopics.inference.topics.sampling.whitened import Whitened
from dxtopics.models.topics.parameters import Layout

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def standard_normal(x):
    return -x @ x / 2, -x


def test_chains_run_on_until_they_agree_or_the_budget_ends():
    target = toy_target(standard_normal, 3)
    fit = run_nuts(target, draws=25, max_draws=5000, tune=30, chains=2)
    assert fit.idata.attrs["converged"]
    assert 25 < fit.draws.chains.shape[1] < 5000
    assert fit.draws.chains.std() == pytest.approx(1, abs=0.1)
    with pytest.warns(dx.DxtopicsWarning, match="effective size"):
        short = run_nuts(target, draws=25, max_draws=40, tune=30, chains=2)
    assert short.draws.chains.shape[1] == 40
    assert run_nuts(target, draws=25, tune=30, chains=2).draws.chains.shape[1] == 25


def test_the_first_stretch_is_as_long_as_there_is_room_for(monkeypatch):
    monkeypatch.setattr(nuts, "MOST_KEPT", 2 * 3 * 500)
    assert run_nuts(toy_target(standard_normal, 3), tune=30, chains=2).draws.chains.shape[1] == 500


def test_divergences_bring_smaller_steps():
    def steep(x):
        return -np.sum(x**6), -6 * x**5

    options = {"draws": 200, "tune": 50, "chains": 2, "target_accept": 0.3}
    assert run_nuts(toy_target(steep, 2), **options).idata["sample_stats"]["diverging"].any()
    assert (
        run_nuts(toy_target(steep, 2), max_draws=400, **options).idata["sample_stats"]["acceptance_rate"].mean() > 0.9
    )


def test_an_error_in_the_density_is_raised():
    with pytest.raises(ZeroDivisionError):
        run_nuts(toy_target(lambda x: 1 / 0, 2), draws=10, tune=20)


def test_free_scales_have_the_density_of_the_hierarchical_model():
    mode = dx.fit(pooled_model(), restarts=0, direct_effects=False)
    layout, shards, names = mode.layout, mode.model.shards, ["disease_age", "affinity", "group_affinity", "topic_age"]
    free, rng = scales.FreeScales(shards, layout, Whitened(mode).normal, names), np.random.default_rng(0)

    def slowly(position):
        z, ratios = free.z(position), dict(zip(names, np.exp(position[layout.size :]), strict=True))
        priors = vars(mode.design.priors)
        changed = {name: priors[name] * ratio for name, ratio in ratios.items()}
        hyperprior = stats.norm.logpdf(np.log(list(changed.values())), np.log(scales.MEDIAN_SCALE), scales.LOG_SCALE_SD)
        changed |= {name: priors[name] * ratios["affinity"] for name in ("strong_mean", "strong_sd")}
        there = Layout(replace(mode.design, priors=replace(mode.design.priors, **changed)))
        # Given the scales, z is affine in the rest of the position.
        jacobian = np.array([free.z(position + unit) - z for unit in np.eye(len(position))[: layout.size]])
        point = e_step(shards, there, there.standardise(layout.values(z)), False)
        return point.log_posterior - np.log(there.scale).sum() + hyperprior.sum() + np.linalg.slogdet(jacobian)[1]

    one, other = (free.centre + free.colour(rng.normal(size=len(free.centre))) for _ in range(2))
    value, gradient = free.log_density(one)
    assert value - free.log_density(other)[0] == pytest.approx(slowly(one) - slowly(other), abs=1e-6)
    for step in 1e-6 * np.vstack([rng.normal(size=(2, len(one))), np.eye(len(one))[layout.size :]]):
        rise = free.log_density(one + step)[0] - free.log_density(one - step)[0]
        assert rise / 2e-6 == pytest.approx(gradient @ step / 1e-6, rel=1e-4, abs=1e-4)


def test_a_default_fit_converges_and_samples_its_scales(small_model):
    fit = dx.fit(small_model.with_topics(1), "nuts", chains=2, direct_effects=False)
    assert fit.converged
    assert fit.diagnose().to_frame()["passed"][["R-hat", "effective size", "divergences"]].all()
    assert set(fit.idata["hyperparameters"]) == {"disease_age_sd", "affinity_sd", "topic_age_sd"}


def test_a_saved_run_is_continued(small_model, em, people, tmp_path):
    options = {"draws": 6, "tune": 20, "direct_effects": False}
    first = dx.fit(small_model, "nuts", start=em, chains=2, **options)
    first.save(tmp_path / "fit.nc")
    longer = dx.fit(small_model, "nuts", start=dx.load(tmp_path / "fit.nc"), **options)
    assert longer.draws.chains[:, :6] == pytest.approx(first.draws.chains)
    assert not np.allclose(longer.draws.chains[:, 6:], first.draws.chains)
    for group in ("posterior", "sample_stats", "hyperparameters"):
        assert longer.idata[group]["draw"].to_numpy().tolist() == list(range(12))
    with pytest.raises(dx.DxtopicsError, match="2 chains to continue"):
        dx.fit(small_model, "nuts", start=first, chains=3, **options)
    others = dx.TopicModel.from_design(people[1], em.design)
    assert dx.fit(others, "nuts", start=first, chains=1, **options).draws.chains.shape[:2] == (1, 6)


def test_chains_that_creep_along_a_ridge_are_tuned_for_it():
    def ridge(x):
        """Standard normal, but 60 times as wide along the diagonal."""
        gradient = (1 - 60**-2) * x.mean() - x
        return x @ gradient / 2, gradient

    plain, retuned = (run_nuts(toy_target(ridge, 200), draws=150, chains=2, max_draws=most) for most in (150, 3000))
    assert not plain.idata.attrs["converged"] and retuned.idata.attrs["converged"]
    assert retuned.draws.chains.mean(2).std() * 200**0.5 == pytest.approx(60, rel=0.1)


def test_coasting_alone_keeps_the_distribution_although_many_paths_are_rejected():
    shapes, rng = np.array([0.7, 2, 6]), np.random.default_rng(0)

    def density(x):
        return shapes @ x - np.exp(x).sum(), shapes - np.exp(x)

    coasting, point, draws = trajectories.Coasting(3, rng), Point(np.zeros(3), *density(np.zeros(3))), []
    for _ in range(30_000):
        point = coasting.path(density, point, rng.uniform(0.5, 0.9))[0]
        draws.append(point.x)
    assert (np.diff(draws, axis=0) == 0).mean() > 0.15
    for shape, its in zip(shapes, np.transpose(draws), strict=True):
        assert stats.kstest(its, stats.loggamma(shape).cdf).statistic < 0.03


def test_chains_that_crawl_round_a_bent_ridge_coast(monkeypatch):
    def ring(x):
        """Standard normal, but that the first two coordinates lie near a circle, along which no stretch can help."""
        radius, gradient = np.hypot(x[0] + 12, x[1]), -x
        gradient[:2] = (12 / radius - 1) * np.array([x[0] + 12, x[1]])
        return -(x[2:] @ x[2:] + (radius - 12) ** 2) / 2, gradient

    monkeypatch.setattr(nuts.Ridges, "of", lambda draws: nuts.Ridges.none(draws.shape[1]))
    fit = run_nuts(toy_target(ring, 60), draws=400, max_draws=800, chains=2)
    monkeypatch.setattr(nuts, "_COASTS", 0)
    plain = run_nuts(toy_target(ring, 60), draws=400, max_draws=3200, chains=2)

    def effective_draws_a_step(fit):
        return nuts.Mixing.of(fit).ess / float(fit.idata["sample_stats"]["n_steps"].sum())

    assert effective_draws_a_step(fit) > 3 * effective_draws_a_step(plain)


def test_draws_of_a_skewed_posterior_off_its_centre_follow_its_distribution():
    shapes = np.array([0.7, 2, 30])
    fit = run_nuts(toy_target(lambda x: (shapes @ x - np.exp(x).sum(), shapes - np.exp(x)), 3), draws=2500, chains=2)
    for shape, draws in zip(shapes, fit.draws.chains.reshape(-1, 3).T, strict=True):
        assert stats.kstest(draws, stats.loggamma(shape).cdf).statistic < 0.03
    assert float(fit.idata["sample_stats"]["acceptance_rate"].mean()) > 0.7
