"""The PyMC twin. Most models here run uncompiled, because compiling one takes longer than all the other tests."""

import functools
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from network_examples import binary, case_scores, random_network, with_gaps
from numpy.testing import assert_allclose

import dxtopics as dx
from dxtopics.inference.comparison import compare
from dxtopics.inference.networks.compiled.circuit import build_circuit, case_log_likelihoods, logs, total_and_counts
from dxtopics.inference.networks.compiled.compiled import compile_network
from dxtopics.inference.networks.pymc.ops import CaseLikelihoods, TotalLikelihood
from dxtopics.inference.networks.pymc.twin import NetworkGibbs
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


@pytest.mark.parametrize("node", ["smoke", "either", "dysp"])
def test_pymc_reads_a_state_as_observe_does(node):
    model = NET.to_pymc({"dysp": "no"})
    for state, position in (True, 0), (np.False_, 1), ("yes", 0), (" No", 1), (1, 1):
        assert pm.do(model, {node: state})[node].get_value() == position
    assert pm.do(pm.do(model, {node: "no"}), {node: True})[node].get_value() == 0
    observed = pm.observe(model, {"smoke": True})
    assert observed.rvs_to_values[observed["smoke"]].get_value() == 0
    for state, message in ("yse", "Did you mean 'yes'"), (-1, "no position"), (0.5, "no position"), ([0], "one state"):
        with pytest.raises(dx.DxtopicsError, match=message):
            pm.do(model, {node: state})


def test_a_number_that_is_one_states_name_and_anothers_position_is_refused():
    model = dx.Network([dx.Table({"stage": [1, 2, 3]}, [1, 1, 1])]).to_pymc()
    assert pm.do(model, {"stage": "1"})["stage"].get_value() == 0
    with pytest.raises(dx.DxtopicsError, match="could be the state '1' of 'stage', or the position of '2'"):
        pm.do(model, {"stage": 1})


@pytest.mark.filterwarnings("error")
def test_chains_cross_the_walls_after_an_intervention_too(remembered_density):
    # `b` is yes only if `a` is, and `c` is no only if `b` is, so Gibbs alone seldom gets from one end to the other.
    a = binary("a", [[7, 3], [2, 8]], "cause")
    copies = [binary(child, [[1, 0], [1, 999]], parent) for parent, child in ("ab", "bc")]
    network = dx.Network([binary("cause", [1, 1]), a, *copies, binary("sign", [[3, 1], [1, 3]], "c")])
    exact = dx.JunctionTree(network.do({"cause": False})).observe({"sign": "yes"}).marginals(["a", "b", "c"])
    surgery = pm.observe(pm.do(network.to_pymc(), {"cause": False}), {"sign": "yes"})
    for model in surgery, network.do({"cause": False}).to_pymc({"sign": "yes"}):
        assert_sampled(pm.sample(500, tune=0, model=model, **QUIET), exact)


@pytest.mark.filterwarnings("error")
def test_after_surgery_an_impossible_start_is_left_and_impossible_evidence_is_refused(remembered_density):
    network = dx.Network(
        [binary("a", [9, 1]), *(binary(child, [[1, 0], [1, 1]], parent) for parent, child in ("ab", "bc"))]
    )
    seen = pm.observe(network.to_pymc(), {"c": "no"})
    assert (pm.sample(20, tune=0, model=seen, **QUIET).posterior["a"] == 1).all()
    with pytest.raises(dx.DxtopicsError, match=r"impossible.* c=no"):
        pm.sample(20, tune=0, model=pm.do(seen, {"a": "yes"}), **QUIET)


def test_sampling_without_joint_moves_warns_where_the_tables_have_zeros():
    with NET.to_pymc() as model, pytest.warns(dx.DxtopicsWarning, match="one at a time"):
        NetworkGibbs([model["smoke"]])


@pytest.mark.parametrize("seed", range(6))
def test_the_circuit_gives_the_likelihood_and_the_expected_counts(seed):
    network = random_network(np.random.default_rng(seed), 7, zeros=0.15 * (seed % 3), most_states=3)
    cases, compiled = with_gaps(network, 30, 0.5, seed), compile_network(network)
    circuit = build_circuit(compiled, code_cases(network.states, cases))
    log_entries, slow = logs(compiled.factors.values), case_scores(network, cases)
    value, gradient = total_and_counts(log_entries, circuit)
    assert value == pytest.approx(slow.sum())
    assert_allclose(case_log_likelihoods(log_entries, circuit), slow, atol=1e-12)
    direction = 1e-6 * np.random.default_rng(seed).normal(size=len(log_entries))
    up, down = (total_and_counts(log_entries + step, circuit)[0] for step in (direction, -direction))
    assert up - down == pytest.approx(2 * gradient @ direction, rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_the_likelihood_and_its_gradient_compile_for_nutpie_as_one_pass():
    circuit = build_circuit(compile_network(NET), code_cases(NET.states, pd.DataFrame({"dysp": ["yes"] * 3})))
    entries = pt.dvector()
    value = CaseLikelihoods()(entries, *circuit).sum()
    at = np.log(compile_network(NET).factors.values + 0.01)
    function = pytensor.function([entries], [value, pt.grad(value, entries)], mode="NUMBA")
    assert_allclose(np.hstack(function(at)), np.hstack(total_and_counts(at, circuit)))
    passes = [node.op for node in function.maker.fgraph.apply_nodes if "Likelihood" in str(node.op)]
    assert passes == [TotalLikelihood()]


@pytest.fixture(scope="module")
def draws():
    model = NET.to_pymc(cases=with_gaps(NET, 5000, 0.3))
    model.check_bounds = False
    return pm.sample(150, tune=100, model=model, nuts_sampler="pymc", **QUIET)


def test_nuts_recovers_the_tables_from_cases_with_missing_cells(draws):
    tables = draws.posterior.to_dataset().drop_vars("rows_of_2")
    assert set(tables) == {f"p_{node}" for node in NET if node != "either"}
    assert not draws.sample_stats["diverging"].any()
    assert [name for name, group in draws.children.items() if "case" in group.dims] == ["observed_data"]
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
    point = model.initial_point()
    point = {name: np.random.default_rng(0).normal(size=value.shape) for name, value in point.items()}
    outputs = [*model.replace_rvs_by_values(model.deterministics), *model.logp(model["cases"], sum=False)]
    *tables, found = model.compile_fn(outputs, inputs=model.value_vars)(point)
    drawn = network.tables
    for variable, values in zip(model.deterministics, tables, strict=True):
        *parents, (node, states) = drawn[variable.name[2:]].states.items()
        drawn[node] = dx.Table({node: states}, values, dict(parents))
    assert_allclose(found, case_scores(dx.Network(drawn.values()), cases), atol=1e-12)


def likelihoods(model):
    return model.compile_fn(
        model.logp(model["cases"], sum=False)[0], inputs=model.value_vars, on_unused_input="ignore"
    )(model.initial_point())


def test_the_likelihood_follows_tables_set_by_do_and_cases_set_by_observe():
    cases, others = with_gaps(NET, 20, 0.3), with_gaps(NET, 20, 0.3, seed=5)
    lung = binary("lung", [[0.6, 0.4], [0.3, 0.7]], "smoke")
    model = pm.do(NET.to_pymc(cases=cases, learn="lung"), {"p_lung": lung.values})
    changed = dx.Network({**NET.tables, "lung": lung}.values())
    assert_allclose(likelihoods(model), case_scores(changed, cases), atol=1e-12)
    codes = np.column_stack([others[node].cat.codes for node in NET]).astype(int)
    assert_allclose(likelihoods(pm.observe(model, {"cases": codes})), case_scores(changed, others), atol=1e-12)


def test_replicated_cases_follow_the_tables_and_keep_their_gaps():
    network = random_network(np.random.default_rng(3), 4, zeros=0.2, fewest_states=2, most_states=3)
    cases = with_gaps(network, 20_000, 0.1)
    node = network.nodes[0]
    model = pm.do(network.to_pymc(cases=cases, learn=node), {f"p_{node}": network[node].values})
    drawn = pm.draw(model["cases"], random_seed=0)
    assert np.array_equal(drawn == -1, cases.isna())
    joint, complete = dx.BruteForce(network).joint(network.nodes).values, drawn[(drawn >= 0).all(axis=1)]
    counts = np.bincount(np.ravel_multi_index(complete.T, joint.shape), minlength=joint.size)
    expected = len(complete) * joint.ravel()
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


def test_nodes_may_have_the_names_of_the_models_own_parts():
    network = dx.Network([binary("case", [1, 1]), binary("cases", [[1, 1], [1, 1]], "case"), binary("a/b", [1, 1])])
    model = network.to_pymc(cases=with_gaps(network, 5, 0), learn="cases")
    prior = pm.sample_prior_predictive(2, model=model, random_seed=0)
    prior["posterior"] = prior["prior"]
    assert dx.Network.from_draws(prior).states == network.states


def test_draws_give_a_network_and_loo_as_arviz_finds_it(draws):
    mean = dx.Network.from_draws(draws)
    assert mean.nodes == NET.nodes
    assert mean["either"] == NET["either"]
    assert_allclose(mean["dysp"], draws.posterior["p_dysp"].mean(("chain", "draw")))
    scored = pm.compute_log_likelihood(
        draws.copy(), model=NET.to_pymc(cases=with_gaps(NET, 5000, 0.3)), progressbar=False
    )
    with warnings.catch_warnings(action="ignore"):
        theirs, ours = az.loo(scored, reff=1.0), compare({"full": draws}).loc["full"]
    assert_allclose(ours[["elpd", "p_loo"]].to_numpy(float), [theirs.elpd, theirs.p], rtol=1e-6)


def test_an_intervention_holds_under_every_draw(draws):
    found = dx.JunctionTree(NET.do({"smoke": "no", "bronc": "yes"})).credible(draws)
    assert found.loc["smoke", "no"].tolist() == found.loc["bronc", "yes"].tolist() == [1, 1, 1]
    direct = draws.posterior["p_lung"].sel(smoke="no", lung="yes")
    assert found.loc[("lung", "yes"), "mean"] == pytest.approx(float(direct.mean()))
    model = NET.do({"smoke": "no"}).to_pymc(cases=pd.DataFrame({"lung": ["yes"]}))
    assert model["p_smoke"] in model.data_vars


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
