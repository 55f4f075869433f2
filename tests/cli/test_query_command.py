import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import app


def query(*arguments):
    return CliRunner().invoke(app, ["query", *map(str, arguments)], catch_exceptions=False).stdout


def test_a_query_from_a_file_never_imports_pymc(tmp_path):
    dx.chest_clinic().save(path := tmp_path / "clinic.bif.gz")
    script = "import sys; from dxtopics.cli import app; app(standalone_mode=False); print('pytensor' in sys.modules)"
    command = [sys.executable, "-c", script, "query", path, "--evidence", "asia=yes", "-e", "dysp=yes", "-t", "tub"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["P(evidence) = 0.004501375", "tub  yes 0.08775096  no 0.912249", "False"]


def test_each_kind_of_answer():
    seen = ["chest-clinic", "-e", "asia=yes,dysp=yes"]
    assert "0.7065841" in query(*seen, "-t", "tub,lung,bronc", "--joint")
    assert "bronc = yes" in query(*seen, "--most-probable")
    found = json.loads(query(*seen, "--soft", "xray=1,0", "-t", "tub", "--given", "lung,bronc", "--json"))
    assert found["probability"] == pytest.approx(0.00098822675)
    assert found["table"]["values"][4] == pytest.approx(0.5371498)
    assert len(json.loads(query(*seen, "--json"))["marginals"]) == 6


def test_a_tiny_network_is_answered_without_compiling_and_a_larger_one_by_the_junction_tree(tmp_path):
    script = "import sys; from dxtopics.cli import app; app(standalone_mode=False); print('numba' in sys.modules)"
    command = [sys.executable, "-c", script, "query", "chest-clinic", "-t", "tub"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["tub  yes 0.0104     no 0.9896", "False"]
    dx.Network(dx.Table({f"n{at}": ["a", "b"]}, [1, 3]) for at in range(40)).save(path := tmp_path / "wide.bif")
    assert query(path, "-t", "n0") == "n0  a 0.25       b 0.75\n"


def test_interventions_and_informative_nodes():
    found = json.loads(query("chest-clinic", "--do", "bronc=yes", "--json"))
    assert found["do"] == {"bronc": "yes"}
    assert found["marginals"]["smoke"]["yes"] == pytest.approx(0.5)
    assert found["marginals"]["dysp"]["yes"] == pytest.approx(0.8 + 0.1 * 0.064828)
    lines = query("chest-clinic", "-t", "lung", "--informative").splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["either", "xray", "smoke"]


def test_a_state_may_hold_commas_and_equals_signs(tmp_path):
    dx.Network([dx.Table({"co2": ["<7,5", ">=7,5"]}, [1, 3])]).save(path := tmp_path / "gas.bif")
    assert query(path, "-e", "co2=>=7,5") == "P(evidence) = 0.75\n"


@pytest.mark.filterwarnings("ignore::dxtopics.DxtopicsWarning")
def test_cases_are_answered_beside_their_ids(tmp_path):
    (cases := tmp_path / "cases.csv").write_text("id,asia,dysp\n007,yes,yes\n008,,\n")
    query("chest-clinic", "--cases", cases, "-t", "tub", "-o", output := tmp_path / "answers.csv")
    found = pd.read_csv(output, dtype={"id": str}).set_index("id")["tub=yes"]
    assert found.to_dict() == pytest.approx({"007": 0.08775096, "008": 0.0104})
    with pytest.raises(dx.DxtopicsError, match="overwrite"):
        query("chest-clinic", "--cases", cases, "-o", cases)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-e asia", "NODE=STATE"),
        ("-e asia=yes -e asia=no", "named twice"),
        ("-e asai=yes", "Did you mean 'asia'"),
        ("--soft xray=high,low", "number for each state"),
        ("--do bronc=maybe", "Unknown state"),
        ("--informative -t lung,tub", "one --target"),
        ("--joint", "--target"),
        ("--cases cases.csv", "go together"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        query("chest-clinic", *arguments.split())
