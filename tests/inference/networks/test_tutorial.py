"""Every number printed in Janpu Hou's gRain tutorial "Probabilistic Graph Model Basics" (2017), to its last digit."""

import math
from decimal import Decimal
from pathlib import Path

import pytest
from network_examples import binary, both_engines

import dxtopics as dx

NET = dx.chest_clinic()
FIRST = {"asia": "yes", "dysp": "yes"}


def assert_printed(values, text):
    """Each value rounds to what is printed. A tie may go either way, and a printed 0 is exact."""
    for value, word in zip(values, text.split(), strict=True):
        half_digit = 0.5 * 10.0 ** Decimal(word).as_tuple().exponent
        assert abs(value - float(word)) <= half_digit * (1 + 1e-6) * (float(word) != 0), (value, word)


def assert_table(table, axes, text):
    assert set(table.axes) == set(axes.split())
    assert_printed(table.aligned(axes.split()).ravel(), text)


def assert_joint(joint):
    lines = [line.split() for line in Path(__file__).with_name("tutorial_joint.txt").read_text().splitlines()[2:]]
    assert len(lines) == 64
    assert joint.values.shape == (2,) * 8
    for words in lines:
        cell = dict(zip(["either", "xray", "lung", "tub", "smoke", "asia"], words, strict=False))
        assert_table(joint.slice(cell), "dysp bronc", " ".join(words[6:]))
    head = joint.marginal(["asia", "smoke", "tub", "lung", "xray", "either", "bronc", "dysp"]).to_pandas().head(6)
    assert_printed(head, "1.323e-05 1.470e-06 6.860e-06 2.940e-06 0 0")


def test_the_tables_are_normalised_weights():
    assert NET.nodes == ("asia", "tub", "smoke", "lung", "bronc", "either", "xray", "dysp")
    assert "P(either | lung, tub)\n  P(xray | either)\n  P(dysp | bronc, either)" in repr(NET)
    assert_table(NET["asia"], "asia", "0.01 0.99")
    assert_table(NET["tub"], "tub asia", "0.05 0.01 0.95 0.99")
    assert NET["either"].aligned(["either", "lung", "tub"]).ravel().tolist() == [1, 1, 1, 0, 0, 0, 0, 1]
    assert binary("tub", [[5, 95], [1, 99]], "asia").aligned(["tub", "asia"]).tolist() == [[5, 1], [95, 99]]


@both_engines
def test_marginals_without_evidence(engine):
    found = engine(NET).marginals(["tub", "lung", "bronc"])
    assert_printed([*found["tub"], *found["lung"], *found["bronc"]], "0.0104 0.9896 0.055 0.945 0.45 0.55")


@both_engines
def test_a_visit_to_asia_and_dyspnoea(engine):
    seen = engine(NET).observe(FIRST)
    assert_printed([seen.probability], "0.004501")
    found = seen.marginals()
    assert_printed(
        [*found["tub"], *found["lung"], *found["bronc"]],
        "0.08775096 0.91224904 0.09952515 0.90047485 0.8114021 0.1885979",
    )
    assert_table(
        seen.joint(["lung", "tub", "bronc"]),
        "bronc tub lung",
        "0.003149038 0.04183722 0.059831718 0.70658410 0.001827219 0.04093749 0.034717170 0.11111605",
    )


@both_engines
def test_adding_the_xray_and_retracting_the_visit(engine):
    seen = engine(NET).observe(FIRST).observe({"xray": "yes"})
    found = seen.marginals()
    assert_printed(
        [*found["tub"], *found["lung"], *found["bronc"]], "0.3917117 0.6082883 0.4442705 0.5557295 0.6288218 0.3711782"
    )
    assert_printed([seen.probability], "0.0009882268")
    assert_table(
        seen.joint(["tub", "lung", "bronc"]),
        "tub lung bronc",
        "0.014056997 0.008156529 0.186757240 0.182740955 0.267082934 0.154974048 0.160924606 0.025306692",
    )
    assert_table(
        seen.conditional("tub", given=["lung", "bronc"]),
        "lung bronc tub",
        "0.0500000 0.9500000 0.0500000 0.9500000 0.5371498 0.4628502 0.8783611 0.1216389",
    )
    fewer = seen.retract("asia")
    assert fewer.evidence == {"dysp": "yes", "xray": "yes"}
    assert_printed([fewer.probability], "0.070670")


ASIA_BRONC_DYSP = "0.003652425 0.000847575 0.000848950 0.004651050 0.359932815 0.085567185 0.071536410 0.472963590"


@both_engines
def test_the_whole_joint_table(engine):
    assert_joint(engine(NET).joint(NET.nodes))
    assert_table(engine(NET).joint(["asia", "bronc", "dysp"]), "asia bronc dysp", ASIA_BRONC_DYSP)


def test_brute_force_by_hand():
    joint = math.prod(NET.tables.values())
    assert_joint(joint)
    margin = joint.marginal(["asia", "bronc", "dysp"])
    assert_table(margin, "asia bronc dysp", ASIA_BRONC_DYSP)
    assert_table(margin.restrict(FIRST), "asia bronc dysp", "0.003652425 0 0.000848950 0 0 0 0 0")
    assert_table(margin.restrict(FIRST).marginal("bronc").normalise(), "bronc", "0.8114021 0.1885979")


SMALL = [
    binary("smoke", [0.5, 0.5]),
    binary("bronc", [[6, 4], [3, 7]], "smoke"),
    binary("dysp", [[9, 1], [2, 8]], "bronc"),
]
SMALL_JOINT = "27.0 13.5 4.0 7.0 3.0 1.5 16.0 28.0"


def test_message_passing_one_step_at_a_time():
    joint = math.prod(SMALL)
    assert_table(joint, "dysp bronc smoke", SMALL_JOINT)
    passing = dx.MessagePassing(SMALL)
    q1, q2 = ("smoke", "bronc"), ("bronc", "dysp")
    assert passing.tree.cliques == [q1, q2]
    assert passing.tree.fill_ins == []
    assert_table(passing.potentials[q1], "bronc smoke", "3.0 1.5 2.0 3.5")
    assert_table(passing.potentials[q2], "dysp bronc", "9.0 2.0 1.0 8.0")

    inward = passing.step()
    assert inward[:3] == ("collect", q1, q2)
    assert_table(inward.table, "bronc", "4.5 5.5")
    assert_table(passing.potentials[q2], "bronc dysp", "40.5 4.5 11.0 44.0")
    assert_table(passing.potentials[q1], "bronc smoke", "0.6666667 0.3333333 0.3636364 0.6363636")
    assert_table(math.prod(passing.potentials.values()), "dysp bronc smoke", SMALL_JOINT)

    outward = passing.step()
    assert outward[:3] == ("distribute", q2, q1)
    assert_table(outward.table, "bronc", "45.0 55.0")
    for table in passing.potentials[q1], joint.marginal(q1):
        assert_table(table, "bronc smoke", "30.0 15.0 20.0 35.0")
    for table in passing.potentials[q2], joint.marginal(q2):
        assert_table(table, "bronc dysp", "40.5 4.5 11.0 44.0")
    for clique in q1, q2:
        assert_table(passing.potentials[clique].marginal("bronc"), "bronc", "45.0 55.0")
    with pytest.raises(dx.DxtopicsError, match="Every message has been sent"):
        passing.step()


@both_engines
def test_the_small_example_as_a_network_is_the_same_over_100(engine):
    assert_table(100 * engine(dx.Network(SMALL)).joint(["dysp", "bronc", "smoke"]), "dysp bronc smoke", SMALL_JOINT)
