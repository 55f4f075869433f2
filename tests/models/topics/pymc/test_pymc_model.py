import itertools
import math
import threading

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from dense_pymc import dense_model
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors
from scipy import stats
from topic_oracle import awkward_model, dense_log_likelihood, make_cohort

import dxtopics as dx
from dxtopics.inference.topics import from_pymc as own_draws
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.pymc import ops
from dxtopics.models.topics.pymc.declaration import onset_ages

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
    expected = dense_log_likelihood(model.cohort, model.design, z) * weight / weight.mean()
    assert compiled(declared, by_person)(at) == pytest.approx(expected)
    with pytest.raises(AssertionError, match="summed log-likelihood"):
        compiled(declared, pt.grad(by_person[3], declared.value_vars[0]))(at)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        declared.d2logp(negate_output=False)
    with pytest.raises(dx.DxtopicsError, match="own people"):
        pm.logp(declared["histories"], np.zeros((25, 7)))


def test_one_pass_serves_value_and_gradient_and_no_person_is_a_constant():
    model, _ = awkward_model(0)
    declared = model.to_pymc()
    graph = compiled(declared, [declared.logp(), declared.dlogp()]).f.maker.fgraph
    assert sum(isinstance(node.op, ops.LogLikelihood) for node in graph.apply_nodes) == 1
    constants = [each.data for each in ancestors(graph.outputs) if isinstance(each, Constant)]
    assert not [each for each in constants if len(model.cohort) in np.shape(each)]


def test_the_model_names_its_axes():
    declared = awkward_model(0)[0].to_pymc()
    assert {name: tuple(declared.named_vars_to_dims[name]) for name in DIMS} == DIMS
    assert tuple(declared.named_vars_to_dims["histories"]) == ("person", "disease")
    assert declared.coords["disease"][-1] == "death"


def test_observed_histories_hold_new_events_only():
    people = {"entry_age": [50.0, 50.0], "exit_age": [60.0, 55.5], "died": [False, True]}
    cohort = make_cohort(people, [(0, "A", 50.0), (0, "B", 52.25), (1, "A", 51.5)])
    design = dx.TopicModel(cohort, 1, min_cases=1).design
    assert onset_ages(cohort, design).tolist() == [[0, 52.25, 0], [51.5, 0, 55.5]]


def test_predictive_draws_are_histories(model, nuts):
    declared, options = nuts.model.to_pymc(), {"random_seed": 0, "compile_kwargs": {"mode": QUICK}}
    prior = pm.sample_prior_predictive(5, model=declared, **options)["prior_predictive"]["histories"]
    assert prior.dims == ("chain", "draw", "person", "disease")
    assert ((prior == 0) | ((prior > 30) & (prior <= 82))).all()
    assert len(np.unique((prior > 0).sum(["person", "disease"]))) > 1

    values = nuts.layout.split(nuts.draws.chains[:, :10])
    terms = nuts.idata["parameters"].to_dataset().isel(draw=slice(10))
    draws = terms.assign({f"{name}_z": (terms[name].dims, z) for name, z in values.items()})
    tree = xr.DataTree.from_dict({"posterior": draws.drop_dims("covariate")})
    drawn = pm.sample_posterior_predictive(tree, model=declared, progressbar=False, **options)
    cases = (drawn["posterior_predictive"]["histories"] > 0).sum("person").mean(["chain", "draw"])
    assert cases.to_numpy() == pytest.approx(model.crude.cases, rel=0.15)


def test_scales_are_those_of_em_and_are_learned_once(model, em, monkeypatch):
    fresh, calls = model.with_topics(2), []
    monkeypatch.setattr(own_draws, "fit", lambda given: calls.append(given) or dx.fit(given))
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
    assert np.abs(root.T @ root - np.exp(-0.5 * ((ages[:, None] - ages) / 25) ** 2)).max() < 0.05


def test_compiled_code_calls_a_python_op_without_copying_it():
    class Counting(ops.PythonOp):
        calls = 0

        def make_node(self, value):
            return Apply(self, [value], [value.type()])

        def perform(self, node, inputs, output_storage):
            self.calls += 1
            output_storage[0][0] = inputs[0] + self.calls

    op, value = Counting(), pt.dvector()
    op.lock = threading.Lock()  # it cannot be pickled
    function = pytensor.function([value], op(value), mode="NUMBA")
    assert [function([1.0]).item() for _ in range(2)] == [2, 3]
    assert op.calls == 2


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
    fit = dx.from_pymc(em.model, trace, like=em)
    assert fit.method == "nuts"
    assert np.abs(fit.loadings() - nuts.loadings()).max() < 0.05
    assert np.abs(dx.compare({"own": fit, "ours": nuts}, people[1])["diff_per_person"]).max() < 0.05
    fit.save(tmp_path / "fit.nc")
    loaded = dx.load(tmp_path / "fit.nc")
    assert loaded.idata["hyperparameters"]["decay_sd"].shape == (2, 80)
    assert "observed_data" not in loaded.idata
    with pytest.raises(dx.DxtopicsError, match="other people"):
        dx.from_pymc(dx.TopicModel.from_design(people[1], em.design), trace)
