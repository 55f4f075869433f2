import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_examples import all_pairs, binary, both_engines, random_evidence, random_network
from numpy.testing import assert_allclose
from scipy import stats

import dxtopics as dx

NET = dx.chest_clinic()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
problems = given(st.integers(0, 2**32), st.integers(1, 10), st.sampled_from([0, 0.2, 0.5]))


@seeded
@problems
def test_the_junction_tree_equals_brute_force(seed, nodes, zeros):
    rng = np.random.default_rng(seed)
    network = random_network(rng, nodes, zeros)
    evidence = random_evidence(rng, network)
    try:
        slow = dx.BruteForce(network).observe(evidence)
    except dx.DxtopicsError as error:
        with pytest.raises(dx.DxtopicsError, match="impossible") as caught:
            dx.JunctionTree(network).observe(evidence)
        assert str(caught.value) == str(error)
        return
    fast = dx.JunctionTree(network).observe(evidence)
    assert fast.log_probability == pytest.approx(slow.log_probability, abs=1e-11)
    assert list(fast.marginals()) == list(slow.marginals())
    for node, table in slow.marginals(network.nodes).items():
        assert_allclose(fast.marginals(node)[node], table, atol=1e-12)
    some = rng.permutation(network.nodes)[: rng.integers(1, 6)].tolist()
    assert_allclose(fast.joint(some), slow.joint(some), atol=1e-12)
    assert_allclose(fast.conditional(some[0], some[1:]), slow.conditional(some[0], some[1:]), atol=1e-10)
    best = fast.most_probable()
    assert best.probability == pytest.approx(slow.most_probable().probability)
    if best.states:
        assert slow.joint(list(best.states))[best.states] == pytest.approx(best.probability)


@settings(seeded, max_examples=60)
@problems
def test_predict_equals_brute_force(seed, nodes, zeros):
    rng = np.random.default_rng(seed)
    network = random_network(rng, min(nodes + 2, 9), zeros, most_states=3)
    cases = pd.DataFrame({node: rng.choice(states, 8) for node, states in network.states.items()})
    cases = cases.mask(rng.random(cases.shape) < 0.6)
    targets = rng.permutation(network.nodes)[:2].tolist()
    soft = {node: rng.random(len(network.states[node])) for node in network.nodes[: seed % 3]}
    fast, slow = (
        engine(network).observe(soft).predict(cases, targets, impossible="nan")
        for engine in (dx.JunctionTree, dx.BruteForce)
    )
    pd.testing.assert_frame_equal(fast, slow, rtol=0, atol=1e-12)


@settings(seeded, max_examples=40)
@problems
def test_the_inspected_tree_is_a_junction_tree_whose_messages_give_the_marginals(seed, nodes, zeros):
    network = random_network(np.random.default_rng(seed), nodes, zeros, most_states=3)
    case = dx.JunctionTree(network).simulate(1, seed).iloc[0, :2]
    seen = dx.BruteForce(network).observe(case)
    passing = seen.message_passing()
    tree = passing.tree
    assert nx.utils.graphs_equal(tree.moral_graph, nx.moral_graph(network.graph()))
    assert nx.is_chordal(tree.triangulated_graph)
    assert set(map(frozenset, tree.cliques)) == set(map(frozenset, nx.find_cliques(tree.triangulated_graph)))
    assert nx.is_tree(tree.graph)
    assert all(nx.is_connected(tree.graph.subgraph(c for c in tree.cliques if node in c)) for node in network)
    assert len(passing.collect()) == len(tree.cliques) - 1
    assert passing.potentials[passing.root].total() == pytest.approx(seen.probability)
    passing.distribute()
    for clique, potential in passing.potentials.items():
        assert_allclose(potential / seen.probability, seen.joint(clique), atol=1e-12)


def test_a_tree_large_enough_to_be_searched_again_equals_brute_force():
    network = all_pairs(17)
    evidence = {node: "yes" for node in network if "_" in node}
    fast, slow = (engine(network).observe(evidence) for engine in (dx.JunctionTree, dx.BruteForce))
    assert fast.log_probability == pytest.approx(slow.log_probability)
    assert_allclose(list(fast.marginals().values()), list(slow.marginals().values()), rtol=1e-10)


@both_engines
def test_simulated_cases_follow_the_joint_given_the_evidence(engine):
    seen = engine(NET).observe({"smoke": "yes", "xray": [5, 1]})
    cases = seen.simulate(20_000, seed=1)
    pd.testing.assert_frame_equal(cases, seen.simulate(20_000, seed=1))
    counts = cases.groupby(list(NET), observed=False).size().to_numpy()
    expected = len(cases) * seen.joint(NET.nodes).values.ravel()
    assert not counts[expected == 0].any()
    assert stats.poisson.cdf(counts, expected).min() > 1e-4
    assert stats.poisson.sf(counts - 1, expected).min() > 1e-4
    assert engine(NET).simulate(0).shape == (0, 8)


@both_engines
def test_evidence_is_added_replaced_and_retracted_without_changing_the_original(engine):
    first = engine(NET).observe({"asia": "yes"})
    second = first.observe({"asia": {"no": 1, "yes": 3}, "dysp": True})
    assert first.evidence == {"asia": "yes"}
    assert second.evidence == {"dysp": "yes", "asia": {"yes": 3, "no": 1}}
    assert second.retract("dysp").marginals()["asia"]["yes"] == pytest.approx(0.03 / 1.02)
    assert second.retract("dysp").probability == pytest.approx(1.02)
    assert second.retract().marginals()["tub"]["yes"] == pytest.approx(0.0104)
    assert pickle.loads(pickle.dumps(second)).marginals() == second.marginals()
    assert engine(NET).observe({" Asia": "YES "}).evidence == {"asia": "yes"}


@both_engines
def test_a_combination_that_cannot_occur_has_no_conditional(engine):
    table = engine(NET).conditional("xray", given=["either", "lung"])
    assert np.isnan(table["no", "yes"]).all()
    assert table["yes", "yes", "yes"] == pytest.approx(0.98)


@both_engines
def test_impossible_evidence_is_refused_and_narrowed_to_the_conflict(engine):
    with pytest.raises(dx.DxtopicsError, match=r"impossible.* to either=yes, lung=no, tub=no\."):
        engine(NET).observe({"asia": "yes", "either": "yes", "xray": "no", "lung": "no", "tub": "no"})


@both_engines
@pytest.mark.parametrize("interleaved", [False, True])
def test_400_observed_children_do_not_underflow(engine, interleaved):
    # Half favour each state by 999 to 1, so that part of the way through the odds are 10^600.
    children = [binary(f"c{i}", [[999, 1], [1, 999]], "root") for i in range(400)]
    evidence = {f"c{i}": "yes" if (i % 2 if interleaved else i < 200) else "no" for i in range(400)}
    seen = engine(dx.Network([binary("root", [3, 7]), *children])).observe(evidence)
    assert seen.marginals()["root"]["yes"] == pytest.approx(0.3, abs=1e-9)
    assert seen.log_probability == pytest.approx(200 * math.log(0.999 * 0.001))
    assert seen.most_probable()[:2] == ({"root": "no"}, pytest.approx(0.7))


def test_extreme_odds_survive_being_passed_along_a_chain():
    copies = [binary(f"x{i}", np.eye(2), f"x{i - 1}") for i in range(1, 4000)]
    signs = [binary(f"y{i}", [[9, 1], [1, 9]], f"x{i}") for i in range(4000)]
    evidence = {f"y{i}": "yes" if i < 2000 else "no" for i in range(4000)}
    seen = dx.JunctionTree(dx.Network([binary("x0", [3, 7]), *copies, *signs])).observe(evidence)
    assert_allclose([table["yes"] for table in seen.marginals().values()], 0.3, atol=1e-8)


@both_engines
def test_a_disconnected_network(engine):
    seen = engine(dx.Network([*NET.tables.values(), binary("a", [1, 4]), binary("b", [1, 9])]))
    seen = seen.observe({"asia": "yes", "b": "yes"})
    assert seen.probability == pytest.approx(0.001)
    assert seen.joint(["a", "tub"])["yes", "yes"] == pytest.approx(0.2 * 0.05)


def test_a_network_too_dense_for_one_tree_is_pruned_to_each_querys_ancestors():
    engine = dx.JunctionTree(all_pairs(40), memory_gb=0.01)
    expected = dx.BruteForce(all_pairs(2)).observe({"r0": "yes"}).marginals()["r0_r1"]
    found = engine.observe({"r0": "yes"}).marginals()
    assert len(found) == 819
    assert_allclose([found[f"r0_r{i}"] for i in range(1, 40)], [expected] * 39)
    assert_allclose(engine.predict(pd.DataFrame({"r0": ["yes", None]}))["r0_r7"].iloc[0], expected)


@pytest.mark.parametrize("roots", [40, 60])
def test_a_query_too_large_for_memory_is_refused(roots):
    network = all_pairs(roots)
    with pytest.raises(dx.DxtopicsError, match=r"too large for memory.*memory_gb"):
        dx.JunctionTree(network).observe({node: "yes" for node in network if "_" in node})
    with pytest.raises(dx.DxtopicsError, match=r"too large for memory.*fewer nodes"):
        dx.JunctionTree(network).joint(network.nodes[:roots])
    with pytest.raises(dx.DxtopicsError, match=r"too large for memory.*Use JunctionTree"):
        dx.BruteForce(network).marginals()
    with pytest.raises(dx.DxtopicsError, match="too large for memory"):
        dx.JunctionTree(network).message_passing()


@both_engines
@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda e: e.observe({"asai": "yes"}), "Unknown node 'asai'. Did you mean 'asia'"),
        (lambda e: e.observe({"asia": "yse"}), "Unknown state 'yse' of 'asia'. Did you mean 'yes'"),
        (lambda e: e.observe({"asia": 1}), "Unknown state '1'"),
        (lambda e: e.observe({"asia": "yes", "ASIA": "no"}), "named twice"),
        (lambda e: e.observe(["asia"]), "maps nodes to states"),
        (lambda e: e.observe({"xray": {"yes": 1}}), "number for each state"),
        (lambda e: e.observe({"xray": [1, -1]}), "non-negative"),
        (lambda e: e.observe({"xray": [0, 0]}), "impossible"),
        (lambda e: e.marginals("lugn"), "Did you mean 'lung'"),
        (lambda e: e.conditional("tub", given="tub"), "named twice"),
        (lambda e: e.retract("asia"), "no evidence on asia"),
        (lambda e: e.simulate(-1), "whole number"),
        (lambda e: e.message_passing(root=["asia", "dysp"]), "No clique holds asia, dysp"),
    ],
)
def test_bad_queries_are_refused_with_the_cause(engine, ask, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        ask(engine(NET))


def test_many_cases_in_chunks_keep_their_order():
    cases = pd.DataFrame(itertools.product(["yes", "no", None], repeat=8), columns=NET.nodes).sample(
        frac=1, random_state=0
    )
    found = dx.JunctionTree(NET).predict(cases, "lung", impossible="nan")
    expected = dx.BruteForce(NET).predict(cases.iloc[::150], "lung", impossible="nan")
    pd.testing.assert_frame_equal(found.iloc[::150], expected, rtol=0, atol=1e-12)
