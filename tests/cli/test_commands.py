"""`dxtopics fit` and `simulate`, and what a process pays for."""

import subprocess
import sys

import pytest

import dxtopics as dx
from dxtopics.cli import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["dxtopics", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_simulate_then_fit(run, fit):
    fit.save("first.nc")
    assert run("simulate first.nc --people 1500 --out drawn")[0] == 0
    code, out, _ = run("fit drawn --topics 3 --covariate score1 --restarts 0 --out second.nc")
    assert code == 0 and "3 topics of 30 diseases" in out and "1,500  kept" in out
    assert dx.load("second.nc").design.covariates[0].name == "score1"


@pytest.mark.filterwarnings("ignore:EM used all")
def test_a_fit_that_has_not_converged_is_saved_fails_and_continues(run, planted):
    planted[1].write("cohort")
    assert run("fit cohort --topics 3 --restarts 0 --max-iterations 2")[0] == 3
    assert run("fit cohort --topics 3 --start fit.nc")[0] == 0 and dx.load("fit.nc").converged


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit cohort --topics 99", "more topics (99) than diseases"),
        ("fit cohort --covariate height", "no column 'height'"),
        ("fit absent --out missing/fit.nc", "the folder missing does not exist"),
        ("predict fit.nc absent --at-age 60 --horizon 5 --out risks.txt", "Cannot tell a format"),
        ("evaluate fit.nc absent --at-age 60 --horizon 5 --curves missing/curves.csv", "the folder missing"),
        ("simulate cohort/people.csv", "not a NetCDF file"),
        ("simulate fit.nc --out cohort", "is not empty"),
    ],
)
def test_errors_are_one_line(run, planted, line, message):
    planted[1].write("cohort")
    code, _, error = run(line)
    assert code == 1 and message in error and error.startswith("error: ") and error.count("\n") == 1


def loaded_by(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return set(listing.stdout.split())


def test_the_package_and_its_help_load_no_heavy_library():
    assert not loaded_by("import dxtopics, dxtopics.cli") & {"numpy", "pandas", "numba", "xarray", "pymc"}


def test_an_em_fit_loads_neither_pymc_nor_dask():
    loaded = loaded_by(
        "import dxtopics as dx; print(dx.fit(dx.TopicModel(dx.nafld(), 2, history_only='nafld'), restarts=0))"
    )
    assert "numba" in loaded and not loaded & {"pymc", "pytensor", "arviz", "distributed"}
