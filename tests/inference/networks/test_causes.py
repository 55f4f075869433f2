"""Interventions, independence and information, each against the joint table."""

import itertools
import math

import numpy as np
import pytest
from network_examples import both_engines, random_evidence, random_network
from numpy.testing import assert_allclose

import dxtopics as dx

NET = dx.chest_clinic()


@pytest.mark.parametrize("seed", range(40))
def test_an_intervention_gives_the_product_of_all_other_tables(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 7, zeros=0.2 * (seed % 2), most_states=3)
    forced = {node: str(rng.choice(network.states[node])) for node in network.nodes[: 1 + seed % 3]}
    others = [table for node, table in network.tables.items() if node not in forced]
    ones = [dx.Table({node: network.states[node]}, np.ones(len(network.states[node]))) for node in forced]
    joint = math.prod(others + ones).restrict(forced)
    after = dx.JunctionTree(network.do(forced))
    assert_allclose(after.joint(network.nodes), joint.aligned(network.nodes), atol=1e-12)
    finding = after.simulate(1, seed).iloc[0, -2:].to_dict()
    for node, table in after.observe(finding).marginals().items():
        assert_allclose(table, joint.restrict(finding).marginal(node).normalise(), atol=1e-12)


def test_doing_is_not_seeing_and_may_be_at_random():
    assert dx.JunctionTree(NET).observe({"bronc": True}).marginals()["smoke"]["yes"] == pytest.approx(2 / 3)
    assert dx.JunctionTree(NET.do({"Bronc": True})).marginals()["smoke"]["yes"] == pytest.approx(1 / 2)
    assert NET.do({"smoke": {"no": 9, "yes": 1}})["smoke"]["yes"] == pytest.approx(0.1)
    assert dx.chest_clinic() == NET
    with pytest.raises(dx.DxtopicsError, match="Did you mean 'bronc'"):
        NET.do({"bronk": "yes"})


def mutual_information(engine, one, other, given=()):
    joint = engine.joint([*given, one, other]).values
    apart = joint.sum(-1, keepdims=True) * joint.sum(-2, keepdims=True)
    with np.errstate(all="ignore"):
        return np.nansum(joint * np.log2(joint * joint.sum((-1, -2), keepdims=True) / apart))


@pytest.mark.parametrize("seed", range(5))
def test_d_separation_and_blankets_are_the_independences_of_the_joint(seed):
    network = random_network(np.random.default_rng(seed), 6, fewest_states=2, most_states=2)
    slow = dx.BruteForce(network)
    for one, other in itertools.permutations(network, 2):
        rest = [node for node in network if node not in (one, other)]
        for given in [], rest[:1], rest[1:3], rest:
            assert network.d_separated(one, other, given) == (mutual_information(slow, one, other, given) < 1e-14)
        assert (other in network.markov_blanket(one)) == (mutual_information(slow, one, other, rest) > 1e-14)


@both_engines
@pytest.mark.parametrize("seed", range(8))
def test_the_most_informative_nodes_are_ranked_by_mutual_information(engine, seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 7, most_states=3)
    target = network.nodes[0]
    evidence = {
        n: found for n, found in random_evidence(rng, network).items() if n != target or isinstance(found, list)
    }
    found = engine(network).observe(evidence).most_informative(target)
    slow = dx.BruteForce(network).observe(evidence)
    assert set(found.index) == set(slow.marginals()) - {target}
    assert found["bits"].is_monotonic_decreasing
    assert_allclose(found["bits"], [mutual_information(slow, target, node) for node in found.index], atol=1e-12)


def test_a_node_that_settles_the_target_has_the_whole_share():
    seen = dx.JunctionTree(NET).observe({"tub": "no"})
    assert seen.most_informative("lung", among=["xray", "either"])["share"].iloc[0] == pytest.approx(1)
    with pytest.raises(dx.DxtopicsError, match="'tub' is observed"):
        seen.most_informative("tub")
    with pytest.raises(dx.DxtopicsError, match="named twice"):
        NET.d_separated("tub", "lung", given="tub")
