"""The stand-in for many strata: its gradient is its own, and a fit that uses it ends at the true peak."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from topic_oracle import awkward_model, dense_log_likelihood, planted_cohort

import dxtopics as dx
from dxtopics.inference.topics.em import ascent, search, stand_in
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.likelihood import run_pass
from dxtopics.models.topics.parameters import Layout


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(stand_in, "_FEWEST_GROUPS", 0)
    monkeypatch.setattr(stand_in, "_CELLS_A_BIN", 0)


@pytest.fixture(scope="module")
def crossed():
    """200 practices that differ in how they record each code, and two sites of which one misses most of a cluster."""
    (cohort, truth), rng = planted_cohort(3000, 30, 3, seed=2), np.random.default_rng(0)
    practice, site = rng.permutation(len(cohort)) % 200, rng.integers(2, size=len(cohort))
    person, code = (cohort.diagnoses[name].cat.codes.to_numpy() for name in ("person", "code"))
    is_missed = (truth[cohort.codes.index].to_numpy()[code] == 0) & (site[person] == 1)
    kept = rng.random(len(code)) < rng.uniform(0.4, 1, (200, 30))[practice[person], code] * np.where(is_missed, 0.2, 1)
    cohort = dx.Cohort(cohort.people.assign(practice=practice, site=site), cohort.diagnoses[kept])
    return dx.TopicModel(cohort, 4, strata=["practice", "site"], priors=dx.Priors().fixed())


def peak(fit):
    return fit.idata["em"]["log_posterior"].to_numpy()[-1]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("seed", range(3))
def test_its_gradient_equals_finite_differences(seed):
    model, z = awkward_model(seed)
    parts, layout, rng = stand_in.stand_in(model, model.shards), Layout(model.design), np.random.default_rng(seed)
    gradient = e_step(parts, layout, z).gradient
    for name, at in layout.slices.items():
        move = np.zeros(layout.size)
        move[at] = 1e-5 * rng.normal(size=len(move[at]))
        ahead, behind = (e_step(parts, layout, z + sign * move).log_posterior for sign in (1, -1))
        assert gradient @ move == pytest.approx((ahead - behind) / 2, abs=1e-10), name


@pytest.mark.usefixtures("always")
def test_it_is_exact_where_the_levels_do_not_differ():
    model, z = awkward_model(4)
    layout = Layout(model.design)
    layout.split(z)["stratum_effect"][1:] = 0
    found = e_step(stand_in.stand_in(model, model.shards), layout, z).log_likelihood
    assert found == pytest.approx(e_step(model.shards, layout, z).log_likelihood, abs=1e-9)


@pytest.mark.parametrize("level", [5.0, 30.0])
def test_a_slow_pace_gains_nothing_from_huge_hazards(level):
    """A likelihood that could pass 1 would lead EM off to infinity."""
    model, z = awkward_model(5)
    tables = Layout(model.design).tables(z)
    for shard in model.shards.items:
        paces = np.full(len(shard.row), 0.01)
        found = run_pass(shard, model.design, tables._replace(level=tables.level + level), paces=paces)
        assert found.log_likelihood.max() <= 0


def test_only_many_groups_are_merged(model, crossed):
    assert stand_in.stand_in(model, model.shards) is model.shards
    assert stand_in.stand_in(crossed, crossed.shards) is not crossed.shards


@pytest.mark.parametrize("tolerance", [3e-4, 1e-6])
def test_a_fit_ends_where_one_without_it_does(crossed, tolerance, monkeypatch):
    fit = dx.fit(crossed, tolerance=tolerance, restarts=0, direct_effects=False)
    monkeypatch.setattr(search, "stand_in", lambda model, shards: shards)
    exact = dx.fit(crossed, restarts=0, tolerance=1e-6, direct_effects=False)
    assert fit.converged and peak(exact) - peak(fit) < 2 * tolerance * crossed.crude.cases.sum()
    z, some = fit.draws.centre, crossed.cohort.take(range(3))
    assert peak(fit) == pytest.approx(e_step(crossed.shards, fit.layout, z).log_posterior, rel=1e-12)
    np.testing.assert_allclose(fit.log_likelihood(some), dense_log_likelihood(some, fit.design, z), atol=1e-9)


def test_its_verdict_does_not_stand_if_it_was_wrong(crossed):
    layout = Layout(crossed.design)
    others = dx.TopicModel.from_design(crossed.cohort.take(range(300)), crossed.design)
    run = ascent.Ascent(others.shards, layout, np.zeros(layout.size), accelerate=True)
    run.converge(5.0, 200)
    assert run.converged
    run.finish_on(crossed.shards, 5.0, len(run.trace))
    assert not run.converged and len(run.trace) == 2


def test_an_interrupted_fit_continues(crossed, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(dx.DxtopicsWarning, match="interrupted"):
        patch.setattr(ascent.Ascent, "finish_on", interrupt)
        stopped = dx.fit(crossed, restarts=0)
    assert not stopped.converged
    assert dx.fit(crossed, start=stopped, restarts=0, direct_effects=False).converged


def test_groups_of_one_or_two_people_do_not_hide_the_clusters():
    (cohort, truth), rng = planted_cohort(3000, 30, 3, seed=2), np.random.default_rng(0)
    levels = {name: rng.permutation(len(cohort)) % count for name, count in (("practice", 200), ("centre", 22))}
    model = dx.TopicModel(dx.Cohort(cohort.people.assign(**levels), cohort.diagnoses), 4, strata=list(levels))
    assigned = dx.fit(model, restarts=0, direct_effects=False).assignments()
    assert adjusted_rand_score(truth[assigned.index], assigned) > 0.9
