"""The 24 networks of the bnlearn repository against pyAgrum's answers, and files saved by real tools."""

import json

import pytest
from network_examples import SHARED, needs_shared
from numpy.testing import assert_allclose

import dxtopics as dx

pytestmark = needs_shared
NAMES = """alarm andes asia barley cancer child diabetes earthquake hailfinder hepar2 insurance link mildew munin munin1
munin2 munin3 munin4 pathfinder pigs sachs survey water win95pts"""


@pytest.mark.parametrize("name", NAMES.split())
def test_answers_to_nine_digits(name):
    network = dx.read_network(SHARED / f"{name}.bif.gz")
    answers = json.loads((SHARED / "answers" / f"{name}.json").read_text())
    assert network.states == {node: tuple(states) for node, states in answers["states"].items()}
    engine = dx.JunctionTree(network)
    for case in answers["cases"]:
        seen = engine.observe(case["evidence"])
        assert seen.probability == pytest.approx(case["p_evidence"], rel=1e-9, abs=0)
        for node, table in seen.marginals(network.nodes).items():
            assert abs(table.values - case["marginals"][node]).max() < 1e-9


def assert_same_tables(one, other, names=None):
    names = names or {node: node for node in one}
    for node, table in one.tables.items():
        assert_allclose(other[names[node]].aligned([names[axis] for axis in table.axes]), table, atol=1e-7)


def dialect(name):
    return dx.read_network(SHARED / "dialects" / name)


def test_three_tools_spell_the_same_chest_clinic():
    clinic = dx.chest_clinic()
    assert_same_tables(clinic, dx.read_network(SHARED / "asia.bif.gz"))
    assert_same_tables(clinic, dialect("hugin_chest_clinic.net"), {node: node[0].upper() for node in clinic})
    java = ["VisitAsia", "Tuberculosis", "Smoking", "Cancer", "Bronchitis", "TbOrCa", "XRay", "Dyspnea"]
    names = dict(zip(clinic, java, strict=True))
    found = dialect("javabayes_asia.bif")
    assert_same_tables(clinic, found, names)


@pytest.mark.parametrize(("saved", "name"), [("bnlearn_alarm.net", "alarm"), ("water_latin1.bif", "water")])
def test_other_tools_copies_equal_the_repositorys(saved, name):
    assert_same_tables(dx.read_network(SHARED / f"{name}.bif.gz"), dialect(saved))


@pytest.mark.parametrize(
    ("name", "nodes", "cell", "value"),
    [
        ("agrum_sprinkler.bif", 4, {"s": "1", "r": "0", "w": "1"}, 0.9),
        ("genie_export.net", 19, {"Environnement_3": "C", "Variable_a_expliquer": "B"}, 0.09803922),
        ("hugin_golf.net", 8, {"Club": "driver", "Wind": "with", "Miss": "y"}, 0.12),
        ("hugin_learned.net", 19, {"Environnement_3": "B", "Cause_3": "B"}, 0.4375),
        ("hugin_small.net", 4, {"C4": "State 2", "C1": "State 2", "C2": "State 1"}, 29 / 36),
        ("javabayes_car_starts.bif", 18, {"BatteryPower": "Poor", "Radio": "Works"}, 0.1),
    ],
)
def test_real_files(name, nodes, cell, value):
    network = dialect(name)
    assert len(network) == nodes
    assert network[list(cell)[-1]][cell] == pytest.approx(value, abs=1e-6)


def test_a_file_that_omits_rows_is_refused():
    with pytest.raises(dx.DxtopicsError, match="line 503: the row of 'N5' for N143=1, N187=1 is missing"):
        dialect("carpo.bif")
