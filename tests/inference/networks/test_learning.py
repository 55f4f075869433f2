import numpy as np
import pandas as pd
import pytest
from network_examples import binary, case_scores, random_network, with_gaps
from numpy.testing import assert_allclose

import dxtopics as dx

NET = dx.chest_clinic()
SMALL = pd.DataFrame({"smoke": ["yes"] * 3 + ["no"], "cough": ["yes", "yes", "no", "no"]})
ARROW = [("smoke", "cough")]


def test_complete_cases_are_counted():
    plain, smoothed = (dx.learn_network(SMALL, ARROW, **options) for options in ({"smoothing": 0}, {}))
    assert plain["cough"]["yes", "yes"] == pytest.approx(2 / 3)
    assert plain["cough"]["no", "yes"] == 0
    assert smoothed["cough"]["yes", "yes"] == pytest.approx(3 / 5)
    assert smoothed.log_likelihood == pytest.approx(case_scores(smoothed, SMALL).sum())
    assert (plain.method, plain.converged) == ("counts", True)
    unseen = dx.learn_network(SMALL, ARROW, states={"smoke": ["yes", "no", "ex"]}, smoothing=0)
    assert unseen["cough"]["ex"].values.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("seed", "smoothing"), [(0, 0), (1, 1), (2, 0.5), (3, 1)])
def test_em_ends_where_a_brute_force_step_stays(seed, smoothing):
    truth = random_network(np.random.default_rng(seed), 5, most_states=3)
    cases = with_gaps(truth, 60, 0.3, seed)
    learned = dx.learn_network(cases, truth.graph().edges, smoothing=smoothing)
    assert (learned.method, learned.converged) == ("em", True)
    assert learned.log_likelihood == pytest.approx(case_scores(learned, cases).sum())
    engines = [dx.BruteForce(learned).observe(case.dropna()) for _, case in cases.iterrows()]
    for table in learned.tables.values():
        counts = smoothing + sum(seen.joint(table.axes).values for seen in engines)
        assert_allclose(table.values * counts.sum(-1, keepdims=True), counts, atol=1e-3)


def test_em_recovers_the_chest_clinic_where_complete_cases_mislead():
    cases = dx.JunctionTree(NET).simulate(50_000)
    # Those who are not short of breath seldom have their bronchi looked at.
    cases["bronc"] = cases["bronc"].mask((cases["dysp"] == "no") & (np.arange(len(cases)) % 5 > 0))
    learned, naive = (dx.learn_network(table, NET.graph().edges) for table in (cases, cases.dropna()))
    assert_allclose(learned["bronc"], NET["bronc"], atol=0.015)
    assert abs(naive["bronc"].values - NET["bronc"].values).min() > 0.1


def test_a_node_that_is_never_recorded_is_found_up_to_the_order_of_its_states():
    signs = [binary(f"sign{at}", [[9, 1], [2, 8]], "ill") for at in range(4)]
    truth = dx.Network([binary("ill", [3, 7]), *signs])
    cases = dx.JunctionTree(truth).simulate(5000).drop(columns="ill")
    learned = dx.learn_network(cases, truth.graph().edges, states={"ill": ["a", "b"]})
    assert_allclose(sorted(learned["ill"].values), [0.3, 0.7], atol=0.03)


def test_em_says_when_it_has_not_converged():
    with pytest.warns(dx.DxtopicsWarning, match="did not converge in 2 steps"):
        learned = dx.learn_network(with_gaps(NET, 200, 0.3), NET.graph().edges, max_iterations=2)
    assert not learned.converged
    assert "did NOT converge" in repr(learned)


def test_rows_that_rest_on_a_few_people_are_saved_only_on_request(tmp_path):
    path, learned = tmp_path / "learned.bif", dx.learn_network(pd.concat([SMALL] * 9), ARROW)
    for network in learned, learned.do({"smoke": "no"}):
        with pytest.raises(dx.DxtopicsError, match="rows of cough were learned from fewer than 10 cases"):
            network.save(path)
    assert not path.exists()
    learned.save(path, min_people=0)
    assert dx.read_network(path) == learned
    dx.learn_network(pd.concat([SMALL] * 10), ARROW, states={"smoke": ["yes", "no", "ex"]}).save(path)


def test_states_are_found_as_people_type_them_and_every_column_is_a_node(tmp_path):
    (path := tmp_path / "cases.csv").write_text("Smoke,stage,pain\nyes,10,None\nYes ,2,mild\nyes,2.0,NA\nno,,None\n")
    learned = dx.learn_network(path, [("smoke", "stage")])
    assert learned.states == {"Smoke": ("no", "yes"), "stage": ("2", "10"), "pain": ("mild", "None")}
    assert learned["Smoke"]["yes"] == pytest.approx(4 / 6)
    typed = pd.DataFrame({"stage": [1, 2, None], "ill": [True, False, None]})
    assert dx.learn_network(typed, []).states == {"stage": ("1", "2"), "ill": ("False", "True")}


@pytest.mark.parametrize(
    ("cases", "arrows", "options", "message"),
    [
        (SMALL, [("smoke", "cuogh")], {}, "Did you mean 'cough'"),
        (SMALL, [*ARROW, ("cough", "smoke")], {}, "cycle"),
        (SMALL, [("smoke", "smoke")], {}, "cycle"),
        (SMALL, ("smoke", "cough"), {}, "pair of"),
        (SMALL, NET, {}, "pair of"),
        (SMALL.iloc[:0], ARROW, {}, "no rows"),
        (SMALL.assign(age=None), ARROW, {}, "'age' is empty"),
        (pd.DataFrame({"id": range(10)}), [], {}, "like an identifier"),
        (SMALL, ARROW, {"states": {"smoke": ["yes", "ex"]}}, "row 3 .* Unknown state 'no'"),
        (SMALL, ARROW, {"smoothing": -1}, "zero or more"),
        ([["yes"]], ARROW, {}, "a DataFrame or the path"),
    ],
)
def test_bad_input_is_refused_with_the_cause(cases, arrows, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.learn_network(cases, arrows, **options)
