"""The PyMC twin. Most models here run uncompiled, because compiling one takes longer than all the other tests."""

import functools

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from network_examples import binary, random_network
from numpy.testing import assert_allclose

import dxtopics as dx
from dxtopics.inference.networks.compiled.compiled import compile_network
from dxtopics.inference.networks.pymc.circuit import build_circuit, evaluate
from dxtopics.inference.networks.pymc.learning import CasesLikelihood
from dxtopics.models.networks.cases import code_cases

NET = dx.chest_clinic()
QUIET = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "random_seed": 0}


@pytest.fixture(autouse=True, scope="module")
def uncompiled():
    with pytensor.config.change_flags(mode=pytensor.compile.Mode("py", "fast_run").excluding("fusion")):
        yield


@pytest.fixture
def remembered_density(monkeypatch):
    """A twin has few states, so its slow uncompiled density is worked out once for each."""
    compile_logp = pm.Model.compile_logp

    def remembering(model, *arguments, **options):
        density, names = compile_logp(model, *arguments, **options), [value.name for value in model.value_vars]
        at = functools.cache(lambda *states: density(dict(zip(names, map(np.array, states), strict=True))))
        return lambda point: at(*(int(point[name]) for name in names))

    monkeypatch.setattr(pm.Model, "compile_logp", remembering)


def with_gaps(network, count, share, seed=0):
    cases = dx.JunctionTree(network).simulate(count, seed)
    return cases.mask(np.random.default_rng(seed + 1).random(cases.shape) < share)


def assert_sampled(draws, exact):
    for node, table in exact.items():
        is_yes = (draws.posterior[node].values == 0).astype(float)
        error = np.sqrt(table["yes"] * table["no"] / min(az.ess(is_yes, method="mean"), is_yes.size))
        assert error < 0.03
        assert abs(is_yes.mean() - table["yes"]) <= 4 * error, node


@pytest.mark.parametrize(
    "evidence",
    [{}, {"asia": "yes", "dysp": "yes"}, {"asia": "yes", "dysp": "yes", "xray": "yes"}, {"dysp": "yes", "xray": "yes"}],
)
def test_the_twin_matches_the_exact_marginals(evidence, remembered_density):
    model = NET.to_pymc(evidence)
    assert [variable.name for variable in model.deterministics] == ["either"]
    assert_sampled(pm.sample(1000, tune=0, model=model, **QUIET), dx.JunctionTree(NET).observe(evidence).marginals())


def test_the_twins_density_is_the_joint_with_the_soft_evidence():
    density = NET.to_pymc({"either": "yes", "xray": [3, 1]}).compile_logp()
    joint = dx.BruteForce(NET).joint(NET.nodes).slice({"either": "yes"}) * binary("xray", [3, 1])
    for cell in np.ndindex(joint.values.shape):
        assert np.exp(density(dict(zip(joint.axes, map(np.array, cell), strict=True)))) == pytest.approx(joint[cell])


def test_chains_cross_the_walls_that_stop_gibbs_and_follow_what_is_added_to_the_model(remembered_density):
    # Exactly one of the two is yes, so neither can change alone. PyMC's default start is impossible too.
    differ = binary("differ", [[[0, 1], [1, 0]], [[1, 0], [0, 1]]], "a", "b")
    network = dx.Network([binary("a", [6, 4]), binary("b", [8, 2]), differ])
    with network.to_pymc({"differ": "yes"}) as model:
        pm.Bernoulli("test", pt.switch(pt.eq(model["a"], 0), 0.9, 0.2), observed=1)
        draws = pm.sample(1000, tune=0, **QUIET)
    assert_sampled(draws, dx.JunctionTree(network).observe({"differ": "yes", "a": [0.9, 0.2]}).marginals())


def test_the_twin_allows_interventions(remembered_density):
    network = dx.Network([NET["smoke"], NET["bronc"], binary("cough", [[9, 1], [2, 8]], "bronc")])
    draws = pm.sample(500, tune=0, model=pm.do(network.to_pymc(), {"bronc": 0}), **QUIET)
    assert_sampled(draws, {"cough": network["cough"]["yes"]})


@pytest.mark.parametrize("seed", range(6))
def test_the_circuit_gives_the_likelihood_and_the_expected_counts(seed):
    network = random_network(np.random.default_rng(seed), 7, zeros=0.15 * (seed % 3), most_states=3)
    cases, compiled = with_gaps(network, 30, 0.5, seed), compile_network(network)
    coded = code_cases(network.states, cases)
    circuit = build_circuit(
        compiled, coded.distinct[:, np.argsort(compiled.numbers(network))], np.bincount(coded.which)
    )
    with np.errstate(divide="ignore"):
        log_entries = np.log(compiled.factors.values)
    value, gradient = evaluate(log_entries, *circuit)
    slow = dx.BruteForce(network)
    assert value == pytest.approx(sum(slow.observe(case.dropna()).log_probability for _, case in cases.iterrows()))
    direction = 1e-6 * np.random.default_rng(seed).normal(size=len(log_entries))
    change = evaluate(log_entries + direction, *circuit)[0] - evaluate(log_entries - direction, *circuit)[0]
    assert change == pytest.approx(2 * gradient @ direction, rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_the_likelihood_and_its_gradient_compile_for_nutpie():
    circuit = build_circuit(compile_network(NET), np.array([[-1] * 7 + [0]]), np.array([3]))
    entries = pt.dvector()
    value = CasesLikelihood()(entries, *circuit)[0]
    at = np.log(compile_network(NET).factors.values + 0.01)
    found = pytensor.function([entries], [value, pt.grad(value, entries)], mode="NUMBA")(at)
    assert_allclose(np.hstack(found), np.hstack(evaluate(at, *circuit)))


@pytest.fixture(scope="module")
def draws():
    model = NET.to_pymc(cases=with_gaps(NET, 5000, 0.3))
    model.check_bounds = False
    return pm.sample(150, tune=100, model=model, nuts_sampler="pymc", **QUIET)


def test_nuts_recovers_the_tables_from_cases_with_missing_cells(draws):
    tables = draws.posterior.to_dataset().drop_vars("rows_of_2")
    assert set(tables) == {f"p_{node}" for node in NET if node != "either"}
    assert not draws.sample_stats["diverging"].any()
    for name, learned in tables.items():
        error = abs(learned.mean(("chain", "draw")) - NET[name[2:]].to_xarray())
        assert (error < 3.5 * learned.std(("chain", "draw"))).all(), name
        assert error.max() < 0.1, name


def test_any_query_gets_an_interval(draws):
    seen = dx.JunctionTree(NET).observe({"dysp": "yes", "xray": "yes"})
    found = seen.credible(draws, interval=0.99).loc["lung", "yes"]
    assert found["lower"] < seen.marginals()["lung"]["yes"] < found["upper"] < found["lower"] + 0.2
    risk = seen.retract().credible(draws, lambda engine: engine.conditional("lung", "smoke")).loc["yes", "yes"]
    direct = draws.posterior["p_lung"].sel(smoke="yes", lung="yes")
    assert_allclose(risk, [direct.mean(), *np.quantile(direct, [0.055, 0.945])])
    few = draws.posterior.to_dataset().isel(draw=slice(10))
    slow = dx.BruteForce(NET).observe(seen.evidence)
    pd.testing.assert_frame_equal(*(engine.credible(few, lambda e: e.probability) for engine in (seen, slow)))


def test_learned_and_fixed_tables_of_any_width_reach_their_place_in_the_likelihood():
    network = random_network(np.random.default_rng(3), 6, fewest_states=2)
    cases = with_gaps(network, 20, 0.3)
    model = network.to_pymc(cases=cases, learn=network.nodes[:4])
    assert len(model.free_RVs) > 1
    *tables, found = pm.draw([*model.deterministics, *model.potentials], random_seed=0)
    drawn = network.tables
    for variable, values in zip(model.deterministics, tables, strict=True):
        *parents, (node, states) = drawn[variable.name[2:]].states.items()
        drawn[node] = dx.Table({node: states}, values, dict(parents))
    slow = dx.BruteForce(dx.Network(drawn.values()))
    assert found == pytest.approx(sum(slow.observe(case.dropna()).log_probability for _, case in cases.iterrows()))


def test_complete_cases_give_the_conjugate_posterior():
    cases = pd.DataFrame({"smoke": ["yes"] * 3 + ["no"]})
    model = NET.to_pymc(cases=cases, learn="smoke", prior_cases=10)
    density = model.compile_logp(jacobian=False)
    gaps = []
    for value in -1.0, 0.2:
        p = 1 / (1 + np.exp(-2 * value))
        gaps.append(
            density({"rows_of_2_simplex__": np.array([[value]])}) - (5 + 3) * np.log(p) - (5 + 1) * np.log(1 - p)
        )
    assert gaps[0] == pytest.approx(gaps[1])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: NET.to_pymc({"either": "no", "tub": "yes", "asia": "no"}), r"impossible.* either=no, tub=yes\."),
        (
            lambda: NET.to_pymc(cases=pd.DataFrame({"either": ["no"], "tub": ["yes"]})),
            "row 0.*name its node in `learn`",
        ),
        (lambda: NET.to_pymc(cases=pd.DataFrame({"tub": []})), "no rows"),
        (lambda: NET.to_pymc({"tub": "no"}, cases=pd.DataFrame()), "not both"),
        (lambda: NET.to_pymc(learn="tub"), "need `cases`"),
        (lambda: NET.to_pymc(cases=pd.DataFrame(), learn="tbu"), "Did you mean 'tub'"),
        (lambda: dx.JunctionTree(NET).credible(xr.Dataset()), "no learned table"),
        (lambda: dx.JunctionTree(NET).credible(xr.Dataset({"p_tub": 1})), "parents and states for 'tub'"),
    ],
)
def test_bad_models_are_refused_with_the_cause(ask, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        ask()
