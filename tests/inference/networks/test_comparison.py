import numpy as np
import pandas as pd
import pytest
import xarray as xr
from network_examples import binary, case_scores, with_gaps, without_arrow
from scipy.special import logsumexp

import dxtopics as dx

NET = dx.chest_clinic()
TRAIN, TEST = with_gaps(NET, 2000, 0), with_gaps(NET, 1000, 0.3, seed=2)
pytestmark = pytest.mark.filterwarnings("ignore:PSIS-LOO is unreliable")


def counts_of(table, cases):
    counts = np.zeros(table.values.shape)
    np.add.at(counts, tuple(cases[axis].cat.codes for axis in table.axes), 1)
    return counts


def exact_draws(network, cases, count=1000):
    """What `pm.sample` would return. With complete cases the posterior is Dirichlet, and needs no sampler."""
    rng, posterior = np.random.default_rng(0), {}
    for node, table in network.tables.items():
        gammas = rng.gamma(1 + counts_of(table, cases), size=(1, count, *table.values.shape))
        posterior[f"p_{node}"] = ("chain", "draw", *table.axes), gammas / gammas.sum(-1, keepdims=True)
    coords = {node: list(states) for node, states in network.states.items()}
    sizes = xr.Dataset({"n_states": ("node", list(map(len, coords.values())))}, {"node": list(network)})
    observed = xr.Dataset({"cases": (("case", "node"), np.column_stack([cases[node].cat.codes for node in network]))})
    groups = {"posterior": xr.Dataset(posterior, coords), "constant_data": sizes, "observed_data": observed}
    return xr.DataTree.from_dict(groups)


def test_held_out_scores_equal_brute_force_and_favour_the_true_arrows():
    cut = [arrow for arrow in NET.graph().edges if arrow != ("smoke", "bronc")]
    networks = {"cut": dx.learn_network(TRAIN, cut), "full": dx.learn_network(TRAIN, NET.graph().edges)}
    table = dx.compare(networks, test=TEST)
    assert list(table.index) == ["full", "cut"]
    assert list(table) == ["method", "n_arrows", "elpd", "se", "elpd_diff", "dse", "per_person", "diff_per_person"]
    gaps = case_scores(networks["cut"], TEST) - case_scores(networks["full"], TEST)
    assert table.loc["cut", "elpd_diff"] == pytest.approx(gaps.sum())
    assert table.loc["cut", "dse"] == pytest.approx(gaps.std(ddof=1) * np.sqrt(len(gaps)))
    assert table.loc["cut", "elpd_diff"] < -2 * table.loc["cut", "dse"]


def test_draws_score_a_held_out_case_by_its_mean_probability():
    draws = exact_draws(NET, TRAIN, 3)
    each = [case_scores(dx.Network.from_draws(draws.isel(draw=[at])), TEST[:20]) for at in range(3)]
    found = dx.compare({"draws": draws, "truth": NET}, test=TEST[:20])
    assert found.loc["draws", "elpd"] == pytest.approx((logsumexp(each, axis=0) - np.log(3)).sum())


def test_a_network_from_draws_of_few_cases_is_not_saved_by_default(tmp_path):
    with pytest.raises(dx.DxtopicsError, match="fewer than 10 cases"):
        dx.Network.from_draws(exact_draws(NET, TRAIN[:9], 3)).save(tmp_path / "few.bif")


def exact_loo(network, cases):
    total = 0.0
    for table in network.tables.values():
        counts = counts_of(table, cases)
        others = counts.sum(-1, keepdims=True) - 1 + counts.shape[-1]
        total += (counts * np.log(np.maximum(counts, 1) / others)).sum()
    return total


def test_loo_equals_the_closed_form_and_picks_the_chest_clinic():
    arrows = [("smoke", "lung"), ("smoke", "bronc"), ("either", "xray"), ("either", "dysp"), ("bronc", "dysp")]
    networks = {"full": NET} | {arrow: without_arrow(NET, *arrow) for arrow in arrows}
    table = dx.compare({name: exact_draws(network, TRAIN) for name, network in networks.items()})
    assert table.index[0] == "full"
    assert (table["elpd_diff"] < -2 * table["dse"]).iloc[1:].all()
    for name, elpd in table["elpd"].items():
        assert elpd == pytest.approx(exact_loo(networks[name], TRAIN), abs=1)


def test_loo_pairs_cases_whatever_their_order_and_that_of_the_nodes():
    cut = without_arrow(NET, "smoke", "bronc")
    turned = dx.Network(reversed(cut.tables.values()))
    full = exact_draws(NET, TRAIN)
    one, other = (
        dx.compare({"full": full, "cut": exact_draws(*pair)}) for pair in ((cut, TRAIN), (turned, TRAIN[::-1]))
    )
    assert other.loc["cut", "dse"] == pytest.approx(one.loc["cut", "dse"], rel=0.02)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: dx.compare({"a": NET}), "PSIS-LOO needs posterior draws"),
        (lambda: dx.compare([NET], test=TEST), "networks by name"),
        (lambda: dx.compare({"a": NET, "b": 1}, test=TEST), "do not describe a network"),
        (lambda: dx.compare({"a": NET}, test=TEST[:0]), "no rows"),
        (lambda: dx.compare({"a": dx.learn_network(TRAIN, [])}, test=TRAIN[::-1]), "learned from the test cases"),
        (lambda: dx.compare({"a": exact_draws(NET, TRAIN), "b": exact_draws(NET, TRAIN[1:])}), "different cases"),
        (lambda: dx.compare({"a": NET, "b": dx.Network([binary("asia", [1, 1])])}, test=TEST), "different columns"),
        (lambda: dx.compare({"a": NET}, test=pd.DataFrame({"either": ["no"], "tub": "yes"})), "'a', 1 of 1 .* row 0"),
    ],
)
@pytest.mark.filterwarnings("ignore:These columns are not nodes")
def test_unfair_comparisons_are_refused(ask, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        ask()
