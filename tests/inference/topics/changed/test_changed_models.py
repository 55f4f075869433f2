import subprocess
import sys
import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
from topic_oracle import awkward_model

import dxtopics as dx
from dxtopics.inference.topics.changed.metric import CarriedRoot, Metric, Others
from dxtopics.inference.topics.changed.mode import Search
from dxtopics.inference.topics.changed.posterior import posterior_of
from dxtopics.inference.topics.laplace.blocks import block_root

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
QUICK = "FAST_COMPILE"
ALONE = {"direct_effects": False}
# In the `people` of conftest, the ψ of disease d is 3 higher in topic d % 2 than in the other.
FAMILY = np.arange(10) % 2


def pooled(name, dims):
    pm.modelcontext(None).add_coord("family", ["even", "odd"])
    mean = pm.Normal("family_mean", 0, 2, dims=("family", "topic"))
    return pm.Normal(name, mean[FAMILY], pm.HalfNormal("spread", 1), dims=dims)


def pooled_non_centred(name, dims):
    mean, spread = pm.Normal("family_mean", 0, 2, shape=(2, 2)), pm.HalfNormal("spread", 1)
    return pm.Deterministic(name, mean[FAMILY] + spread * pm.Normal(f"{name}_z", dims=dims), dims=dims)


def horseshoe(name, dims):
    scale = pm.HalfNormal("overall", 0.5) * pm.HalfCauchy("local", 1, dims=dims)
    return pm.Deterministic(name, scale * pm.Normal(f"{name}_z", dims=dims), dims=dims)


def low_rank(name, dims):
    return pm.Deterministic(name, pm.Normal("left", shape=(10, 1)) * pm.Normal("right", 1, 2, shape=2), dims=dims)


def laplace(name, dims):
    return pm.Laplace(name, 0, 0.05, dims=dims)


@pytest.fixture(scope="module")
def declared(em):
    return em.model.to_pymc(priors={"affinity": pooled})


@pytest.fixture(scope="module")
def changed(declared):
    return dx.fit(declared)


def evaluated(declared, name, values):
    function = declared.compile_fn(declared[name], inputs=declared.free_RVs, on_unused_input="ignore", mode=QUICK)
    return function(values)


def test_the_density_is_that_of_pymc_with_every_kind_of_change():
    model, _ = awkward_model(0)
    declared = model.to_pymc(
        priors={"covariate_effect": horseshoe}, hyperpriors={"lengthscale": lambda name: pm.LogNormal(name, 2.5, 0.1)}
    )
    with declared:
        pm.Normal(
            "bmi",
            declared["theta"][:, 5] @ pm.Normal("effect", 25, 5, dims="topic"),
            4,
            observed=model.cohort.people["bmi"],
        )
        pm.Potential("tempering", -0.5 * declared["log_likelihood"][:7].sum())
    declared = pm.do(declared, {"decay": np.ones(3)})
    posterior, rng = posterior_of(declared), np.random.default_rng(0)
    ours = posterior.density(posterior.built_in(model.shards))
    theirs = declared.compile_fn([declared.logp(), declared.dlogp()], inputs=declared.value_vars, mode=QUICK)
    gaps = []
    for x in posterior.position(None)[0] + 0.1 * rng.normal(size=(3, posterior.size)):
        (value, gradient), by_name = ours(x), posterior.split(x)
        expected = theirs({declared.rvs_to_values[each].name: by_name[each.name] for each in declared.free_RVs})
        in_order = np.concatenate([posterior.split(gradient)[each.name].ravel() for each in declared.free_RVs])
        assert in_order == pytest.approx(expected[1], abs=1e-8)
        gaps.append(value - expected[0])
    assert np.ptp(gaps) < 1e-8


def test_a_change_that_changes_nothing_gives_the_same_fit_and_intervals(em):
    def same(name, dims):
        return pm.Normal(name, 0, em.design.priors.disease_age, dims=dims)

    options = {"tolerance": 1e-7, **ALONE}
    ours, theirs = (
        dx.fit(em.model.to_pymc(priors={"disease_age": same}), **options),
        dx.fit(em.model, start=em, **options),
    )
    assert np.log(ours.hazards()).to_numpy() == pytest.approx(np.log(theirs.hazards()).to_numpy(), abs=0.03)
    widths = [np.log(each.hazards(0.9).sel(bound=["lower", "upper"])).diff("bound").median() for each in (ours, theirs)]
    assert widths[0] / widths[1] == pytest.approx(1, abs=0.1)
    assert not dx.fit(em.model.to_pymc(), **ALONE).design.priors.changed


def test_pooling_recovers_the_planted_difference_however_it_is_written(changed, em):
    other = dx.fit(em.model.to_pymc(priors={"affinity": pooled_non_centred}), **ALONE)
    for fit in (changed, other):
        mean = fit.idata["hyperparameters"]["family_mean"].to_numpy()[0, 0]
        assert fit.converged
        assert abs(np.diff(np.diff(mean), axis=0).item()) == pytest.approx(6, abs=1)
    # A joint mode would give 0 for the first, and a large value for the second.
    centred, non_centred = (float(fit.idata["hyperparameters"]["spread"].mean()) for fit in (changed, other))
    assert 0.02 < centred < 0.5
    assert centred == pytest.approx(non_centred, rel=0.3)


def test_a_second_outcome_recovers_its_planted_effect_and_is_not_saved(em, tmp_path):
    cohort, rng = dx.simulate(em, 1500, seed=1), np.random.default_rng(0)
    declared = em.model.to_pymc(cohort=cohort)
    theta = evaluated(declared, "theta", em.initvals(declared))[:, -1]
    with declared:
        mean = pm.Deterministic("expected", declared["theta"][:, -1] @ pm.Normal("effect", 0, 10, dims="topic"))
        own = pm.Normal("own", 0, 0.01, shape=len(cohort))
        pm.Normal("score", mean + own, pm.HalfNormal("noise", 2), observed=rng.normal(theta @ [1, 4], 0.5))
    fit = dx.fit(declared, **ALONE)
    found = fit.idata["hyperparameters"]
    assert found["effect"].to_numpy().ravel() == pytest.approx([1, 4], abs=0.4)
    assert found["noise"].item() == pytest.approx(0.5, abs=0.05)
    assert "Normal(" in fit.design.priors.changed["score"]
    assert "own" in fit.idata["posterior"]
    fit.save(tmp_path / "fit.nc")
    saved = dx.load(tmp_path / "fit.nc").idata
    assert len(cohort) not in {size for node in saved.subtree for size in node.sizes.values()}
    with pytest.raises(dx.DxtopicsError, match="added or replaced after"):
        fit.model.to_pymc(cohort=cohort)


@pytest.mark.parametrize(("term", "prior"), [("affinity", horseshoe), ("affinity", low_rank), ("topic_age", laplace)])
def test_awkward_priors_fit_and_start_at_a_fit(em, people, term, prior):
    declared = em.model.to_pymc(priors={term: prior})
    fit = dx.fit(declared, **ALONE)
    assert fit.converged
    assert np.diff(fit.idata["em"]["log_posterior"]).min() > 0
    assert np.isfinite(fit.hazards(0.9)).all()
    assert float((fit.log_likelihood(people[1]) - em.log_likelihood(people[1])).mean()) > -0.05
    start = (fit if prior is low_rank else em).initvals(declared)
    assert set(start) == {each.name for each in declared.free_RVs}
    wanted = (fit if prior is low_rank else em).idata["parameters"][term].to_numpy()[0, 0]
    assert (start[term] if term in start else evaluated(declared, term, start)) == pytest.approx(wanted, abs=1e-3)


def test_the_root_and_its_transpose_agree(declared):
    posterior, rng = posterior_of(declared), np.random.default_rng(0)
    search = Search(posterior, posterior.model.shards, None)
    x, every = search.point.x, np.ones(posterior.size, dtype=bool)
    metric = Metric(search.surrogate, x, Others(search.surrogate, x, every), for_steps=False)
    root = CarriedRoot(metric, block_root(search.shards, metric.layout, metric.layout.z))
    white, gradient = rng.normal(size=(2, posterior.size))
    assert gradient @ root.colour(white) == pytest.approx(root.pull_back(gradient) @ white, rel=1e-4)


def test_the_fit_records_its_changes_and_never_reverts_them(changed, declared, people, tmp_path):
    assert changed.design.priors.changed["spread"] == "HalfNormal(0, 1)"
    assert "Changed in PyMC: affinity, family_mean, spread" in repr(changed)
    for again in (
        changed.model.to_pymc(),
        changed.model.to_pymc(cohort=people[1]),
        changed.model.with_topics(3).to_pymc(),
    ):
        assert "family_mean" in again.named_vars
    assert dx.fit(changed.model, **ALONE).design.priors.changed == changed.design.priors.changed
    assert dx.predictive_checks(declared, replicates=3).source == "prior"

    changed.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert loaded.design.priors == changed.design.priors
    assert loaded.predict(people[1], 50, 5, interval=0.9).equals(changed.predict(people[1], 50, 5, interval=0.9))
    assert loaded.diagnose().to_frame().loc["convergence", "passed"]
    rebuilt = dx.TopicModel.from_design(people[0], loaded.design)
    for call in (rebuilt.to_pymc, lambda: dx.fit(rebuilt), lambda: dx.compare({"it": loaded}, cohort=people[0])):
        with pytest.raises(dx.DxtopicsError, match="cannot be rebuilt"):
            call()
    with pytest.raises(dx.DxtopicsError, match="changed in PyMC"):
        dx.simulate(rebuilt)
    options = {"progressbar": False, "compile_kwargs": {"mode": QUICK}, "extend_inferencedata": False}
    theirs = pm.compute_log_likelihood(loaded.idata, model=declared, **options)["histories"].to_numpy()[0, 0]
    assert theirs == pytest.approx(changed.log_likelihood().to_numpy())


def test_an_edit_after_a_fit_reaches_the_next_fit_and_not_that_one(em):
    declared = em.model.to_pymc()
    with declared:
        pm.Normal("extra", pm.Data("centre", 1.0), initval=0.0)
    first = dx.fit(declared, **ALONE)
    pm.set_data({"centre": 5.0}, declared)
    found = [
        each.idata["hyperparameters"]["extra"].item()
        for each in (dx.fit(declared, **ALONE), dx.fit(first.model, **ALONE))
    ]
    assert found == pytest.approx([5, 1], abs=0.1)


@pytest.fixture(scope="module")
def sampled(em):
    declared = em.model.to_pymc(
        priors={"stratum_effect": lambda name, dims: pm.StudentT(name, 3, sigma=0.03, dims=dims)}
    )
    with pytensor.config.change_flags(mode=QUICK), warnings.catch_warnings():
        warnings.simplefilter("ignore", dx.DxtopicsWarning)
        return [dx.fit(declared, "nuts", chains=1, draws=120, tune=40, **ALONE), dx.fit(declared, "advi", **ALONE)]


def test_nuts_and_advi_follow_the_changed_prior(sampled, nuts):
    def spread(fit):
        return float(fit.idata["parameters"]["stratum_effect"].std(("chain", "draw")).median())

    for fit in sampled:
        assert 0.02 < spread(fit) < 0.06 < spread(nuts) / 1.5
        assert np.abs(fit.loadings() - nuts.loadings()).max() < 0.06


def test_fits_of_changed_models_are_compared_without_test_people(changed, em, small_model):
    table = dx.compare({"one": dx.fit(small_model.with_topics(1), **ALONE), "two": em, "pooled": changed}, folds=3)
    assert table.index[-1] == "one"
    assert table.loc["pooled", "elpd"] < float(changed.log_likelihood().sum())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_all_of_arviz_works_on_a_fit(nuts, tmp_path):
    tree = nuts.to_arviz(draws=120)
    assert "prior" not in nuts.idata
    assert set(tree["prior"].data_vars) == set(tree["posterior"].data_vars)
    effect = nuts.idata["parameters"]["stratum_effect"].isel(draw=tree["posterior"]["draw"])
    assert np.allclose(
        tree["log_prior"]["stratum_effect_z"], (-(effect**2) / 2 - np.log(2 * np.pi) / 2).sum(["stratum", "disease"])
    )
    observed, predicted = tree["observed_data"]["diagnoses"], tree["posterior_predictive"]["diagnoses"]
    assert int(observed.sum()) == nuts.model.crude.cases.sum()
    assert float(predicted.mean()) == pytest.approx(float(observed.mean()), rel=0.05)
    assert tree["prior_predictive"]["diagnoses"].mean("person").std() > 5 * predicted.mean("person").std()
    # The people were drawn from this model, so their PIT values are uniform.
    assert np.quantile(az.loo_pit(tree)["diagnoses"], [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.1)
    assert az.loo(tree).elpd < 0
    chosen = {"var_names": ["loadings"], "coords": {"topic": 0, "disease": ["D0000"]}}
    assert np.isfinite(az.psense_summary(tree, **chosen)[["prior", "likelihood"]].to_numpy(float)).all()
    assert np.isfinite(az.psense(tree, **chosen)["loadings"]).all()
    az.plot_prior_posterior(tree, **chosen)
    az.plot_ppc_rootogram(tree)
    az.plot_loo_pit(tree)
    plt.close("all")


def test_em_and_changed_fits_have_the_groups_too(em, sampled, changed):
    assert em.to_arviz(draws=10)["posterior_predictive"].sizes["draw"] == 10
    tree = sampled[0].to_arviz(draws=40)
    assert np.median(np.abs(tree["prior"]["stratum_effect"])) == pytest.approx(0.03 * 0.765, rel=0.25)
    assert "stratum_effect" in tree["log_prior"]
    with pytest.raises(dx.DxtopicsError, match="NUTS or ADVI"):
        changed.to_arviz()


def test_any_result_gives_its_draws(changed, people):
    few = people[1].take(range(3))
    for result in (changed.hazards, changed.loadings, lambda interval: changed.predict(few, 50, 5, interval=interval)):
        draws, bounds = result("draws"), result(0.8)
        assert np.allclose(draws.quantile(0.9, "draw", skipna=False), bounds.sel(bound="upper"), equal_nan=True)


def test_initial_values_serve_pm_sample_where_fit_cannot(em):
    def spike_and_slab(name, dims):
        return pm.Deterministic(name, pm.Bernoulli("is_in", 0.9, dims=dims) * pm.Normal("slab", dims=dims), dims=dims)

    start = em.initvals(em.model.to_pymc(priors={"stratum_effect": spike_and_slab}))
    wanted = em.idata["parameters"]["stratum_effect"].to_numpy()[0, 0]
    assert start["is_in"] * start["slab"] == pytest.approx(wanted, abs=1e-3)


def test_the_graph_is_drawn_with_the_changes(declared):
    labels = {text.get_text().replace("\n", "_") for text in dx.plots.model_graph(declared).texts}
    plt.close("all")
    assert {"family_mean", "affinity", "logit_beta", "theta", "histories", "disease_age_curve"} <= labels
    assert not {"decay_z", "disease_age", "log_likelihood"} & labels


def test_models_that_cannot_be_fitted_are_refused(em, declared):
    with em.model.to_pymc() as discrete:
        pm.Bernoulli("switch", 0.5)
    with em.model.to_pymc() as clashing:
        pm.Normal("hazard")
    with em.model.to_pymc() as impossible:
        pm.Exponential("wait", pm.HalfNormal("rate"), observed=-1.0)
    for model, options, message in (
        (discrete, {}, "'switch' is discrete"),
        (clashing, {}, "another name"),
        (impossible, {}, "not finite"),
        (pm.Model(), {}, "began as TopicModel.to_pymc"),
        (declared, {"restarts": 2}, "no option 'restarts'"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.fit(model, **options)


def test_em_alone_does_not_import_pymc():
    code = (
        "import sys, dxtopics as dx; dx.fit, dx.Fit, dx.compare, dx.choose_topics; assert 'pytensor' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
