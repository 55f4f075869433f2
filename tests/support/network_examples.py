"""Networks that several test files use."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import dxtopics as dx

YES_NO = ("yes", "no")
SHARED = Path(__file__).parents[3] / "shared" / "data" / "networks"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public networks in ../shared are absent")
both_engines = pytest.mark.parametrize("engine", [dx.BruteForce, dx.JunctionTree])


def binary(node, values, *parents):
    return dx.Table({node: YES_NO}, values, given=dict.fromkeys(parents, YES_NO))


def random_network(rng, nodes, zeros=0.0, most_states=4, fewest_states=1):
    """Tables in a shuffled order, with nodes of one state, logical nodes and unconnected parts among them."""
    states = {f"n{i}": [f"s{j}" for j in range(rng.integers(fewest_states, most_states + 1))] for i in range(nodes)}
    names, tables = list(states), []
    for at, node in enumerate(names):
        parents = rng.permutation(names[:at])[: rng.integers(4)].tolist()
        shape = [len(states[axis]) for axis in (*parents, node)]
        weights = rng.random(shape) + 0.01
        is_kept = (weights == weights.max(axis=-1, keepdims=True)) | (
            rng.random(shape) >= zeros * rng.choice([0, 1, 2])
        )
        tables.append(dx.Table({node: states[node]}, weights * is_kept, {parent: states[parent] for parent in parents}))
    return dx.Network(tables[at] for at in rng.permutation(nodes))


def random_evidence(rng, network):
    """Hard and soft findings, which may well be impossible."""
    evidence = {}
    for node, states in network.states.items():
        if (kind := rng.random()) < 0.25:
            evidence[node] = states[rng.integers(len(states))]
        elif kind < 0.4:
            evidence[node] = (rng.integers(3, size=len(states)) + np.eye(len(states))[0]).tolist()
    return evidence


def with_gaps(network, count, share, seed=0):
    cases = dx.JunctionTree(network).simulate(count, seed)
    return cases.mask(np.random.default_rng(seed + 1).random(cases.shape) < share)


def case_scores(network, cases):
    """Each case's log probability, by brute force."""
    slow = dx.BruteForce(network)
    return np.array([slow.observe(case.dropna()).log_probability for _, case in cases.iterrows()])


def without_arrow(network, parent, child):
    """The same network, but for a table that ignores one of its parents."""
    table = network[child]
    others = [axis for axis in table.given if axis != parent]
    return dx.Network({**network.tables, child: table.marginal([*others, child]).normalise(others)}.values())


def all_pairs(roots):
    """Every two roots share a child, so that all of them together make one clique."""
    names = [f"r{i}" for i in range(roots)]
    children = [
        binary(f"{a}_{b}", [[[1, 2], [3, 1]], [[2, 5], [1, 1]]], a, b) for a, b in itertools.combinations(names, 2)
    ]
    return dx.Network([binary(name, [1, 3]) for name in names] + children)
