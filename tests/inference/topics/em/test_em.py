"""EM: every step climbs, the verdict is honest, and known truths come back."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.metrics import adjusted_rand_score
from topic_oracle import awkward_model, make_cohort, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em import ascent
from dxtopics.inference.topics.em import search as em
from dxtopics.inference.topics.em.ascent import Ascent, remaining_gain
from dxtopics.inference.topics.em.curvature import Curvature
from dxtopics.inference.topics.em.disease_blocks import _invert_blocks
from dxtopics.inference.topics.em.steps import e_step, m_step
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.histories import replicate
from dxtopics.models.topics.parameters import Layout, make_tables


def peak(fit):
    return fit.idata["em"]["log_posterior"].to_numpy()[-1]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), accelerate=st.booleans())
def test_no_step_lowers_the_log_posterior(seed, accelerate):
    model, z = awkward_model(seed)
    layout = Layout(model.design)
    run, heights = Ascent(model.shards, layout, 2 * z, accelerate), []
    for _ in range(25):
        heights.append(e_step(model.shards, layout, run.point.z).log_posterior)
        run.step()
    assert (np.diff(heights) > 0).all()


@pytest.mark.parametrize("accelerate", [True, False])
def test_em_reaches_the_optimum_that_scipy_finds(accelerate):
    model, _ = awkward_model(0, n_topics=1)
    layout = Layout(model.design)

    def loss(z):
        point = e_step(model.shards, layout, z)
        return -point.log_posterior, -point.gradient

    best = minimize(loss, np.zeros(layout.size), jac=True, method="BFGS", options={"gtol": 1e-6})
    fit = dx.fit(model, tolerance=1e-9, accelerate=accelerate)
    assert fit.converged
    assert peak(fit) == pytest.approx(-best.fun, abs=1e-6)


def test_with_a_flat_prior_and_one_bin_the_m_step_rests_at_cases_over_people_at_risk():
    diagnoses = [(row, "X", 50.5) for row in range(30)] + [(row, "X", 40.0) for row in range(30, 50)]
    cohort = make_cohort({"entry_age": np.full(200, 50.0), "exit_age": 51.0}, diagnoses)
    model = dx.TopicModel(cohort, 1, priors=dx.Priors(affinity=1e4).fixed())
    layout = Layout(model.design)
    z = np.zeros(layout.size)
    for _ in range(500):
        point = e_step(model.shards, layout, z)
        z = z + 0.2 * m_step(point, Curvature(layout, z, point.counts))
    logit = logit_hazards(model.design, layout.tables(z)).item()
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(30 / 180, rel=1e-5)


def test_the_curvature_is_symmetric_and_positive():
    model, z = awkward_model(1)
    layout = Layout(model.design)
    curvature = Curvature(layout, z, e_step(model.shards, layout, z).counts)
    inverse = np.array([curvature.solve(row) for row in np.eye(len(z))])
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-12)
    assert np.linalg.eigvalsh(inverse).min() > 0
    np.testing.assert_allclose(1 - curvature.determined()["topic_age"], layout.split(np.diag(inverse))["topic_age"])


def test_swept_blocks_equal_lapack():
    roots = np.random.default_rng(0).normal(size=(5, 3, 4, 6))
    blocks = roots @ roots.swapaxes(2, 3)
    np.testing.assert_allclose(
        _invert_blocks(blocks.transpose(0, 2, 3, 1)), np.linalg.inv(blocks).transpose(0, 2, 3, 1)
    )


def test_the_default_stop_is_within_a_thousandth_of_a_nat_a_diagnosis_of_a_tighter_one(model):
    for each in (model, dx.TopicModel(dx.nafld(), 3, history_only="nafld")):
        default, tight = dx.fit(each), dx.fit(each, tolerance=em.TOLERANCE / 100)
        assert default.converged and tight.converged and default.design.priors == tight.design.priors
        assert 0 <= peak(tight) - peak(default) < 0.001 * each.crude.cases.sum()


def test_a_steady_crawl_is_not_convergence():
    assert remaining_gain(1e-9 * np.arange(30.0) ** 1.01) == np.inf
    slow = -(0.999 ** np.arange(30))
    assert remaining_gain(slow) == pytest.approx(-slow[-1])


def test_running_out_of_iterations_is_reported(model):
    with pytest.warns(dx.DxtopicsWarning, match="used all 3 iterations"):
        fit = dx.fit(model, max_iterations=3, restarts=0)
    assert not fit.converged and "NOT converge" in repr(fit)


def test_the_same_seed_gives_the_same_fit_and_restarts_agree(model):
    first, second = dx.fit(model, seed=3), dx.fit(model, seed=3)
    np.testing.assert_array_equal(first.draws.chains, second.draws.chains)
    starts = first.idata["em"]
    assert starts.sizes["start"] == 4 and starts["start_agreement"].min() > 0.9
    assert peak(first) == starts["start_log_posterior"].max()
    assert first.topics()["diagnoses"].is_monotonic_decreasing


def interrupted_fit(model, steps, monkeypatch, **options):
    climb, calls = ascent.climb, iter(range(steps))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return climb(*arguments)

    with monkeypatch.context() as patch, pytest.warns(dx.DxtopicsWarning, match="interrupted"):
        patch.setattr(ascent, "climb", interrupted)
        return dx.fit(model, **options)


@pytest.mark.parametrize(("steps", "thinning"), [(2, 1), (12, 1), (33, 1), (0, 4), (8, 4), (35, 4), (50, 4)])
def test_an_interrupted_fit_continues_to_the_same_optimum(model, steps, thinning, monkeypatch, tmp_path):
    monkeypatch.setattr(em, "_WARM_DIAGNOSES", model.crude.cases.sum() // thinning)
    whole = dx.fit(model, restarts=0, tolerance=1e-6)
    stopped = interrupted_fit(model, steps, monkeypatch, restarts=0, tolerance=1e-6)
    assert not stopped.converged
    stopped.save(tmp_path / "stopped.nc")
    resumed = dx.fit(model, start=dx.load(tmp_path / "stopped.nc"), restarts=0, tolerance=1e-6)
    assert resumed.converged and "checkpoint" not in resumed.idata
    assert resumed.layout.scales == pytest.approx(whole.layout.scales, rel=1e-8)
    assert abs(resumed.loadings() - whole.loadings()).max() < 0.02
    assert abs((resumed.log_likelihood() - whole.log_likelihood()).sum()) < 0.001 * model.crude.cases.sum()
    if "checkpoint" in stopped.idata:
        # It is the very same path, until rounding errors grow.
        paths = (each.idata["em"]["log_posterior"][:20] for each in (resumed, whole))
        np.testing.assert_allclose(*paths, rtol=0, atol=1e-7)
    assert abs(peak(resumed) - peak(whole)) < 1e-5 * model.crude.cases.sum()


def test_an_interrupted_fit_makes_the_restarts_that_it_would_have_made(model, monkeypatch):
    whole, resumed = dx.fit(model), dx.fit(model, start=interrupted_fit(model, 7, monkeypatch))
    assert whole.idata["em"].sizes["start"] == 4
    np.testing.assert_allclose(*(each.idata["em"]["start_log_posterior"] for each in (whole, resumed)), rtol=1e-9)
    assert dx.fit(model, start=whole).idata["em"].sizes["start"] == 1


def test_an_interrupted_fit_starts_other_people_from_its_best_point(model, monkeypatch):
    stopped = interrupted_fit(model, 4, monkeypatch)
    others = dx.TopicModel.from_design(model.cohort.take(range(500)), model.design)
    begun = interrupted_fit(others, 0, monkeypatch, start=stopped)
    np.testing.assert_allclose(begun.aligned_to(stopped).hazards(), stopped.hazards())


def test_start_must_be_a_fit_of_the_same_model(model, fit):
    with pytest.raises(dx.DxtopicsError, match="topic axis differs"):
        dx.fit(model.with_topics(2), start=fit)


def test_a_warm_start_on_some_people_ends_at_the_same_fit(model, fit, monkeypatch):
    monkeypatch.setattr(em, "_WARM_DIAGNOSES", model.crude.cases.sum() // 4)
    steps, step = Counter(), ascent.Ascent.step

    def counted(self):
        steps[sum(len(shard.row) for shard in self.shards.items)] += 1
        return step(self)

    monkeypatch.setattr(ascent.Ascent, "step", counted)
    warm = dx.fit(model.with_design(fit.design), restarts=0)
    assert min(steps) == sum(len(shard.row[::4]) for shard in model.shards.items)
    assert steps[min(steps)] <= 4 * em._WARM_PASSES
    assert warm.idata["em"]["log_posterior"][0] > peak(fit) - 0.05 * model.crude.cases.sum()
    assert abs(peak(warm) - peak(fit)) < 0.001 * model.crude.cases.sum()


def test_one_topic_recovers_a_constant_hazard_from_short_late_follow_up():
    rng, size, rate = np.random.default_rng(0), 60_000, 0.15
    entry = rng.uniform(50, 70, size)
    exit_, onset = entry + rng.uniform(0.2, 3, size), 45 + rng.exponential(1 / rate, size) + (entry - 50)
    rows = np.flatnonzero(onset <= exit_)
    cohort = make_cohort({"entry_age": entry, "exit_age": exit_}, [(row, "X", onset[row]) for row in rows])
    hazard = dx.fit(dx.TopicModel(cohort, 1)).hazards().sel(age=slice(51, 70))
    np.testing.assert_allclose(hazard, 1 - np.exp(-rate), rtol=0.05)


def test_loadings_recover_planted_clusters_at_scale():
    cohort, truth = planted_cohort(30_000, 200, 12, seed=7)
    loadings = dx.fit(dx.TopicModel(cohort, 12)).loadings()
    assert adjusted_rand_score(truth[loadings["disease"]], loadings.argmax("topic")) >= 0.95


def test_a_spare_topic_does_not_blur_the_assignments(planted):
    train, _, truth = planted
    assigned = dx.fit(dx.TopicModel(train, 4), restarts=0).assignments()
    assert adjusted_rand_score(truth[assigned.index], assigned) >= 0.95


def test_recording_twice_as_much_in_one_stratum_creates_no_topic():
    cohort, truth = planted_cohort(8000, 40, 3, seed=1)
    rng, site = np.random.default_rng(0), np.arange(len(cohort)) % 2
    recorded = (site[cohort.diagnoses["person"].cat.codes] == 1) | (rng.random(len(cohort.diagnoses)) < 0.5)
    cohort = dx.Cohort(cohort.people.assign(site=site), cohort.diagnoses[recorded])

    def imbalance(fit):
        """(topic,): how many times more of its person-time one site gives to it than the other does."""
        shares = [fit.population_activation(cohort.take(site == each))["expected_u"].mean("age") for each in (0, 1)]
        return np.maximum(shares[0] / shares[1], shares[1] / shares[0]).to_numpy()

    with_strata = dx.fit(dx.TopicModel(cohort, 4, strata="site", covariates="site"))
    without = dx.fit(dx.TopicModel(cohort, 4, covariates="site"))
    limits = np.where(with_strata.topics()["kind"] == "background", 5, 2.5)
    assert (imbalance(with_strata) < limits).all() and imbalance(without).max() > 10
    assigned = with_strata.assignments()
    assert adjusted_rand_score(truth[assigned.index], assigned) >= 0.95
    ours, of_one_topic = (
        float(fit.idata["parameters"]["stratum_effect"].sel(stratum="site=1").mean())
        for fit in (with_strata, dx.fit(with_strata.model.with_topics(1), direct_effects=False))
    )
    # People whose diagnosis went unrecorded still count as at risk, so the true offset is a little above log 2.
    assert ours == pytest.approx(of_one_topic, abs=0.1) and of_one_topic == pytest.approx(np.log(2), abs=0.1)


def test_the_data_set_the_scales_unless_the_user_does(model, fit):
    values = fit.layout.values(fit.draws.centre)
    values["topic_age"] = np.random.default_rng(0).normal(0, 0.8, values["topic_age"].shape)
    varied = replicate(model.cohort, fit.design, make_tables(fit.design, values), np.random.default_rng(0))
    assert dx.fit(dx.TopicModel(varied, 3), restarts=0).design.priors.topic_age == pytest.approx(0.8, rel=0.3)
    chosen = dx.fit(dx.TopicModel(varied, 3, priors=dx.Priors(topic_age=0.1)), restarts=0).design.priors
    assert chosen.topic_age == 0.1 and chosen.affinity != dx.Priors().fixed().affinity


def test_a_weight_of_two_is_a_person_counted_twice():
    model, z = awkward_model(4)
    people, design = model.cohort.people, model.design

    def total(cohort):
        return e_step(dx.TopicModel.from_design(cohort, design).shards, Layout(design), z).log_likelihood

    def weighted(weights):
        cohort = model.cohort
        return dx.Cohort(people.assign(weight=weights), cohort.diagnoses, cohort.unknown_onset, cohort.codes)

    doubled = np.where(np.arange(len(people)) < 10, 2.0, 1.0)
    twice = total(weighted(1.0)) + total(weighted(1.0).take(np.arange(10)))
    assert total(weighted(7 * doubled)) * (doubled**2).sum() / doubled.sum() == pytest.approx(twice)


def test_plain_steps_do_not_claim_convergence_short_of_the_peak(model, fit):
    fixed = model.with_design(fit.design)
    plain, tight = dx.fit(fixed, accelerate=False, max_iterations=5000), dx.fit(fixed, restarts=0, tolerance=1e-6)
    assert plain.converged and peak(tight) - peak(plain) < 0.001 * model.crude.cases.sum()


def test_a_start_with_other_bases_keeps_its_curves(model, fit, monkeypatch):
    rougher = dx.TopicModel(
        model.cohort, 3, covariates=["score1"], priors=dx.Priors(lengthscale=8, topic_lengthscale=10)
    )
    begun = interrupted_fit(rougher, 0, monkeypatch, start=fit)
    assert begun.layout.size > fit.layout.size
    np.testing.assert_allclose(begun.aligned_to(fit).hazards(), fit.hazards(), rtol=0.1)
