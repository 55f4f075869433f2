import itertools
import math

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from dense_pymc import dense_model
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from scipy import stats
from topic_oracle import awkward_model, dense_bins, dense_log_likelihood, make_cohort

import dxtopics as dx
from dxtopics.inference.topics.changed import opening
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.bases import trend_covariance
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.priors import PROCESSES
from dxtopics.models.topics.pymc import ops
from dxtopics.models.topics.pymc.ops import Callback
from dxtopics.models.topics.pymc.people import Evaluator, onset_ages

# Python's own evaluation of a graph, where compiling it would take longer than the test.
QUICK = "FAST_COMPILE"


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


def point(layout, z):
    return {f"{name}_z": values for name, values in layout.split(z).items() if values.size}


def compiled(declared, outputs):
    return declared.compile_fn(outputs, inputs=declared.value_vars, on_unused_input="ignore", mode=QUICK)


@pytest.mark.parametrize(("seed", "n_topics"), [(0, 3), (1, 1), (2, 4)])
def test_log_density_and_gradient_are_those_of_em(seed, n_topics):
    model, _ = awkward_model(seed, n_topics)
    layout, declared = Layout(model.design), model.to_pymc()
    density = compiled(declared, [declared.logp(), declared.dlogp()])
    for z in np.random.default_rng(seed).normal(size=(5, layout.size)):
        expected, (value, gradient) = e_step(model.shards, layout, z), density(point(layout, z))
        assert abs(value - expected.log_posterior) < 1e-8
        assert np.abs(gradient - expected.gradient).max() < 1e-8


def test_gradient_is_that_of_the_model_in_plain_pytensor():
    model, z = awkward_model(3)
    at = point(Layout(model.design), z)
    ours, plain = (compiled(each, [each.logp(), each.dlogp()])(at) for each in (model.to_pymc(), dense_model(model)))
    assert abs(ours[0] - plain[0]) < 1e-8
    assert np.abs(ours[1] - plain[1]).max() < 1e-8


def test_summing_out_equals_enumerating_explicit_topics():
    onsets = [(0, "A", 50.5), (0, "B", 52.2), (1, "B", 51.7)]
    cohort = make_cohort({"entry_age": [50.0, 50.0], "exit_age": [53.0, 53.0]}, onsets)
    model = dx.TopicModel(cohort, 2, min_cases=1, priors=dx.Priors().fixed())
    design, layout = model.design, Layout(model.design)
    z = np.random.default_rng(0).normal(size=layout.size)
    tables = layout.tables(z)
    onset = np.array([[0, 2], [9, 1]])[:, None]
    bins = np.arange(3)[:, None]
    carried = (onset < bins) * np.exp(tables.decay)[(bins - onset - 1).clip(0)]
    weights = np.exp(tables.baseline) + carried @ np.exp(tables.evidence)
    logit = pt.as_tensor(tables.common.T + tables.level.T[:, None] + (design.topic_basis @ tables.shape).T)
    person, age, disease = np.nonzero(bins <= onset)
    with pm.Model() as explicit:
        u = pm.Categorical("u", weights / weights.sum(-1, keepdims=True))
        pm.Bernoulli("y", logit_p=logit[u[person, age], age, disease], observed=(onset == bins)[person, age, disease])
    joint = compiled(explicit, explicit.logp())
    total = sum(math.exp(joint({"u": np.reshape(each, (2, 3))})) for each in itertools.product([0, 1], repeat=6))

    declared = model.to_pymc()
    assert compiled(declared, declared.datalogp)(point(layout, z)) == pytest.approx(math.log(total), abs=1e-10)


def test_each_person_has_their_own_weighted_density():
    model, z = awkward_model(0)
    declared, weight = model.to_pymc(), model.cohort.people["weight"].to_numpy()
    (by_person,) = declared.logp([declared["histories"]], sum=False)
    at = point(Layout(model.design), z)
    expected = dense_log_likelihood(model.cohort, model.design, z) * weight * weight.sum() / (weight @ weight)
    assert compiled(declared, by_person)(at) == pytest.approx(expected)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        declared.d2logp(negate_output=False)


def test_one_pass_serves_value_and_gradient_and_no_person_is_a_constant(monkeypatch):
    model, z = awkward_model(0)
    declared, passes, one_pass = model.to_pymc(), [], Evaluator.log_likelihood
    monkeypatch.setattr(Evaluator, "log_likelihood", lambda *given: passes.append(1) or one_pass(*given))
    density = compiled(declared, [declared.logp(), declared.dlogp()])
    density(point(Layout(model.design), z))
    assert len(passes) == 1
    graph = density.f.maker.fgraph
    assert not [
        each for each in graph.variables if getattr(each, "ndim", 0) == 3 and each.type.shape[0] == len(model.cohort)
    ]
    constants = [each.data for each in ancestors(graph.outputs) if isinstance(each, Constant)]
    assert not [each for each in constants if len(model.cohort) in np.shape(each)]


def test_the_model_names_its_axes():
    declared = awkward_model(0)[0].to_pymc()
    # These codes are in no groups.
    terms = {name: dims for name, dims in DIMS.items() if name != "group_affinity"}
    assert {name: tuple(declared.named_vars_to_dims[name]) for name in terms} == terms
    assert tuple(declared.named_vars_to_dims["histories"]) == ("person", "disease")
    assert declared.coords["disease"][-1] == "death"


def test_observed_histories_hold_new_events_only():
    people = {"entry_age": [50.0, 50.0], "exit_age": [60.0, 55.5], "died": [False, True]}
    cohort = make_cohort(people, [(0, "A", 50.0), (0, "B", 52.25), (1, "A", 51.5)])
    design = dx.TopicModel(cohort, 1, min_cases=1).design
    assert onset_ages(cohort, design).tolist() == [[0, 52.25, 0], [51.5, 0, 55.5]]


def test_scales_are_those_of_em_and_are_learned_once(model, em, monkeypatch):
    fresh, calls = model.with_topics(2), []
    monkeypatch.setattr(opening, "fit_em", lambda given: calls.append(given) or dx.fit(given))
    fresh.to_pymc()
    declared = fresh.to_pymc()
    assert len(calls) == 1
    density = compiled(declared, declared.logp())(em.initvals(declared))
    assert density == pytest.approx(float(em.idata["em"]["log_posterior"][-1]), abs=1e-8)


def test_hyperpriors_at_the_fixed_values_give_the_fixed_model():
    model, z = awkward_model(0)
    priors, layout = model.design.priors, Layout(model.design)
    names = {"affinity": "affinity_sd", "carryover_mean": "carryover_mean"}
    names |= {name: name for name in ("lengthscale", "topic_lengthscale")}
    declared = model.to_pymc(hyperpriors=dict.fromkeys(names, lambda name: pm.Normal(name, 1, 10)))
    at = point(layout, z) | {variable: np.array(getattr(priors, name)) for name, variable in names.items()}
    hyperprior = sum(stats.norm(1, 10).logpdf(getattr(priors, name)) for name in names)
    density = compiled(
        declared, [declared.logp(), pt.grad(declared.logp(), declared.rvs_to_values[declared["lengthscale"]])]
    )
    assert density(at)[0] == pytest.approx(e_step(model.shards, layout, z).log_posterior + hyperprior, abs=1e-5)
    above, below = (density(at | {"lengthscale": np.array(12 + step)})[0] for step in (1e-4, -1e-4))
    assert density(at)[1] == pytest.approx((above - below) / 2e-4, rel=1e-4)


def test_another_lengthscale_gives_that_gaussian_process():
    design = (model := awkward_model(0, ages=(30, 90))[0]).design
    declared = model.to_pymc(hyperpriors={"lengthscale": lambda name: pm.Data(name, 25.0)})
    curve = pytensor.function([declared["age_trend_z"]], design.age_basis @ declared["age_trend"], mode=QUICK)
    root = np.array([curve(unit) for unit in np.eye(design.age_basis.shape[1])]) / design.priors.age_trend
    ages = design.grid.ages
    assert (
        np.abs(root.T @ root - trend_covariance(ages) - np.exp(-0.5 * ((ages[:, None] - ages) / 25) ** 2)).max() < 0.05
    )


def test_a_term_can_take_another_prior():
    model, z = awkward_model(0)
    layout = Layout(model.design)
    declared = model.to_pymc(priors={"covariate_effect": lambda name, dims: pm.Laplace(name, 0, 0.5, dims=dims)})
    at, effect = point(layout, z), layout.values(z)["covariate_effect"]
    change = stats.laplace(0, 0.5).logpdf(effect).sum() - stats.norm.logpdf(at.pop("covariate_effect_z")).sum()
    found = compiled(declared, declared.logp())(at | {"covariate_effect": effect})
    assert found == pytest.approx(e_step(model.shards, layout, z).log_posterior + change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"psi": print}}, "has no 'psi'"),
        ({"hyperpriors": {"affinity": 2.0}}, "must be a function"),
        ({"priors": {"covariate_effect": print}}, "no covariate_effect"),
        ({"priors": {"decay": lambda name, dims: pm.Normal(name)}}, "the name and the dims"),
        ({"priors": {"carryover": print}, "hyperpriors": {"carryover_mean": print}}, "only one"),
    ],
)
def test_bad_priors_are_refused(em, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        em.model.to_pymc(**options)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_users_can_sample_it_themselves_and_get_a_fit(em, nuts, people, tmp_path):
    declared = em.model.to_pymc(hyperpriors={"decay": lambda name: pm.LogNormal(name, 0, 0.2)})
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    trace = pm.sample(80, tune=80, chains=2, model=declared, initvals=em.initvals(declared), **options)
    assert not {"logit_beta", "theta", "log_likelihood", "age_trend_curve"} & set(trace["posterior"].data_vars)
    fit = dx.from_pymc(em.model, trace, like=em)
    assert set(fit.design.priors.changed) == {"decay", "decay_sd"}
    with pytest.raises(dx.DxtopicsError, match="cannot be rebuilt"):
        fit.model.to_pymc()
    assert "decay_sd" in dx.from_pymc(declared, trace).model.to_pymc().named_vars
    assert fit.method == "nuts"
    assert np.abs(fit.loadings() - nuts.loadings()).max() < 0.05
    assert np.abs(dx.compare({"own": fit, "ours": nuts}, people[1])["diff_per_person"]).max() < 0.05
    fit.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert loaded.idata["hyperparameters"]["decay_sd"].shape == (2, 80)
    assert "observed_data" not in loaded.idata
    with pytest.raises(dx.DxtopicsError, match="other people"):
        dx.from_pymc(dx.TopicModel.from_design(people[1], em.design), trace)


@pytest.fixture(scope="module")
def awkward():
    """A model with every feature, its PyMC model, and a point."""
    model, z = awkward_model(0)
    return model, model.to_pymc(), z


def at_point(declared, expression, layout, z):
    return compiled(declared, declared.replace_rvs_by_values([expression])[0])(point(layout, z))


def test_curves_logit_beta_and_theta_are_those_of_the_equations(awkward):
    model, declared, z = awkward
    design, layout = model.design, Layout(model.design)
    assert declared.named_vars_to_dims["logit_beta"] == ("topic", "disease", "age")
    expected = logit_hazards(design, layout.tables(z)).transpose(2, 0, 1)
    assert at_point(declared, declared["logit_beta"], layout, z) == pytest.approx(expected)
    for name in PROCESSES:
        assert declared.named_vars_to_dims[f"{name}_curve"][-1] == "age"
    curve = at_point(declared, declared["baseline_age_curve"], layout, z)
    assert pytest.approx(design.age_basis @ layout.values(z)["baseline_age"]) == curve.T
    theta = at_point(declared, declared["theta"], layout, z)
    for row, age, expected, _ in dense_bins(model.cohort, design, z):
        assert theta[row, age] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["theta", "log_likelihood", "logit_beta"])
def test_any_function_of_an_expression_has_its_gradient(awkward, name):
    model, declared, z = awkward
    layout, rng = Layout(model.design), np.random.default_rng(0)
    (expression,) = declared.replace_rvs_by_values([declared[name]])
    total = pt.sin(
        expression * rng.normal(size=expression.type.shape) * (rng.random(expression.type.shape) < 0.7)
    ).sum()
    function = compiled(declared, [total, *pt.grad(total, declared.value_vars, disconnected_inputs="ignore")])
    gradient = np.concatenate([each.ravel() for each in function(point(layout, z))[1:]])
    for step in 1e-6 * rng.normal(size=(3, layout.size)):
        above, below = (function(point(layout, z + sign * step))[0] for sign in (1, -1))
        assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-5)


def test_the_graph_explains_the_model(awkward):
    declared = awkward[1]
    graph = pm.model_to_networkx(declared, var_names=["histories"])
    assert set(graph.predecessors("histories")) == {"logit_beta", "theta", "stratum_effect"}
    assert {"affinity", "disease_age_curve", "topic_age_curve"} <= set(graph.predecessors("logit_beta"))
    assert {"affinity", "baseline_age_curve", "decay"} <= set(graph.predecessors("theta"))
    assert "theta ~ Deterministic" in pm.model_to_mermaid(declared)


def test_terms_can_be_fixed_by_pm_do_but_logit_beta_cannot(awkward):
    model, declared, z = awkward
    layout, z = Layout(model.design), z.copy()
    fixed = pm.do(declared, {"topic_age": np.zeros(layout.shapes["topic_age"])})
    found = compiled(fixed, fixed.datalogp)(point(layout, z))
    z[layout.slices["topic_age"]] = 0
    assert found == pytest.approx(e_step(model.shards, layout, z).log_likelihood)
    with pytest.raises(dx.DxtopicsError, match="logit_beta cannot be replaced"):
        pm.do(declared, {"logit_beta": np.zeros(declared["logit_beta"].type.shape)}).logp()


def test_replicated_histories_have_a_density(awkward):
    model, declared, z = awkward
    layout, histories = Layout(model.design), declared["histories"].owner.op.histories
    value = pt.dmatrix("value")
    (density,) = declared.replace_rvs_by_values([pm.logp(declared["histories"], value)])
    function = declared.compile_fn(density, inputs=[*declared.value_vars, value], mode=QUICK)
    own = at_point(declared, declared["log_likelihood"], layout, z)
    assert function(point(layout, z) | {"value": histories.observed}) == pytest.approx(own)

    replicate = histories.draw(layout.tables(z), np.random.default_rng(0))
    found = function(point(layout, z) | {"value": replicate})
    expected = dense_log_likelihood(histories.as_cohort(replicate), model.design, z)
    assert found == pytest.approx(expected * Evaluator(model, []).weight)
    observed = pm.observe(declared, {"histories": replicate})
    assert compiled(observed, observed.datalogp)(point(layout, z)) == pytest.approx(found.sum())
    with pytest.raises(dx.DxtopicsError, match="other histories"):
        dx.fit(observed)
    for wrong, message in ((replicate[:5], "shape"), (np.full(replicate.shape, 20.0), "impossible")):
        with pytest.raises(dx.DxtopicsError, match=message):
            pm.logp(declared["histories"], wrong)


def test_pymc_works_on_a_fits_own_idata(nuts, people, tmp_path):
    nuts.save(tmp_path / "fit.nc")
    some = dx.load(tmp_path / "fit.nc").idata.isel(draw=slice(10), missing_dims="ignore")
    declared, options = nuts.model.to_pymc(), {"progressbar": False, "compile_kwargs": {"mode": QUICK}}
    drawn = pm.sample_posterior_predictive(some, model=declared, random_seed=0, **options)["posterior_predictive"]
    cases = (drawn["histories"] > 0).sum("person")
    assert cases.mean(["chain", "draw"]).to_numpy() == pytest.approx(nuts.model.crude.cases, rel=0.15)
    assert cases.sum("disease").to_numpy() == pytest.approx(nuts.model.crude.cases.sum(), rel=0.2)
    for cohort in people:
        theirs = pm.compute_log_likelihood(
            some, model=nuts.model.to_pymc(cohort=cohort), extend_inferencedata=False, **options
        )
        expected = dense_log_likelihood(cohort.take(range(5)), nuts.design, nuts.draws.chains[1, 7])
        assert theirs["histories"].to_numpy()[1, 7, :5] == pytest.approx(expected)

    prior = pm.sample_prior_predictive(5, declared, random_seed=0, compile_kwargs={"mode": QUICK})
    histories = prior["prior_predictive"]["histories"]
    assert ((histories == 0) | ((histories > 30) & (histories <= 82))).all()
    assert len(np.unique((histories > 0).sum(["person", "disease"]))) > 1
    assert "theta" not in prior["prior"]


def test_the_contrasts_in_a_posterior_are_not_taken_for_the_covariates_term(awkward):
    fit = dx.fit(awkward[0], restarts=0, direct_effects=False)
    options = {"var_names": ["covariate_effect"], "progressbar": False, "compile_kwargs": {"mode": QUICK}}
    used = pm.sample_posterior_predictive(fit.idata, model=fit.model.to_pymc(), **options)["posterior_predictive"]
    assert np.allclose(used["covariate_effect"], fit.idata["parameters"]["covariate_effect"])
    assert not np.allclose(used["covariate_effect"], fit.idata["posterior"]["covariate_effect"])


@pytest.mark.filterwarnings("ignore:The chains have not converged", "ignore:The optimizer did not converge")
def test_find_map_and_pm_fit_start_at_the_topics_and_an_unfinished_fit_is_not_converged(em):
    declared, options = em.model.to_pymc(), {"progressbar": False, "compile_kwargs": {"mode": QUICK}}
    found = pm.find_MAP(model=declared, jitter=False, return_inferencedata=True, maxiter=20, **options)
    assert np.abs(dx.from_pymc(declared, found, like=em).loadings() - em.loadings()).max() < 0.03
    with pytensor.config.change_flags(mode=QUICK):
        draws = pm.fit(10, model=declared, random_seed=0, **options).sample(500, random_seed=0)
    affinity = em.idata["parameters"]["affinity"].to_numpy()[0, 0]
    assert np.abs(draws["posterior"]["affinity"].mean(["chain", "draw"]) - affinity).max() < 0.2 < np.ptp(affinity) / 10
    unfinished = dx.from_pymc(declared, draws)
    assert not unfinished.converged
    assert "convergence" in [finding.name for finding in unfinished.diagnose().problems]


def test_a_compiled_callback_is_not_copied_and_survives_pickling():
    calls = []
    callback, value = Callback(lambda given: calls.append(1) or [given + len(calls)], [(1,)]), pt.dvector()
    function = pytensor.function([value], callback.of(value)[0], mode="NUMBA")
    assert [function([1.0]).item() for _ in range(2)] == [2, 3]
    pickled = cloudpickle.dumps(function)
    del ops._callbacks[int(callback.number.get_value())]
    assert cloudpickle.loads(pickled)([1.0]).item() == 4
