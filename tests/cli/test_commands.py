"""`dxtopics fit` and `simulate`, and what a process pays for."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pytest
from prediction_oracle import planted_tables

import dxtopics as dx
from dxtopics.cli import main
from dxtopics.inference.topics.em.ascent import Ascent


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
        ("report fit.nc absent --out page.pdf", "must end in .html"),
        ("check \x1b[2J\x07.csv", r"\x1b[2J\x07.csv does not exist"),
    ],
)
def test_errors_are_one_line(run, planted, line, message):
    planted[1].write("cohort")
    code, _, error = run(line)
    assert code == 1 and message in error and error.startswith("error: ") and error.count("\n") == 1


@pytest.mark.parametrize(
    "line",
    [
        "fit cohort -o cohort/diagnoses.csv",
        "predict fit.nc cohort --at-age 60 --horizon 5 -o cohort/people.csv",
        "evaluate fit.nc cohort --at-age 60 --horizon 5 --curves cohort/codes.csv",
        "evaluate fit.nc cohort --at-age 60 --horizon 5 --curves same.csv -o same.csv",
    ],
)
def test_an_output_that_would_lose_data_is_refused_before_the_work(run, planted, fit, monkeypatch, line):
    planted[1].write("cohort")
    fit.save("fit.nc")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for work in ("dxtopics.fit", "dxtopics.evaluate", "dxtopics.inference.topics.risks.prediction.Predictor.chunks"):
        monkeypatch.setattr(work, None)
    code, _, error = run(line)
    assert code == 1 and ("was read as an input" in error or "both name" in error)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.filterwarnings("ignore:The fit was trained on")
def test_a_fit_remembers_how_its_codes_were_read(run):
    diagnoses, people, _ = planted_tables(600, seed=0, diseases=6, clusters=2)
    diagnoses.assign(code="I2" + diagnoses["code"].str[-1] + ".9").to_csv("diagnoses.csv", index=False)
    people.to_csv("people.csv", index=False)
    cohort, question = "diagnoses.csv --people people.csv", "--at-age 60 --horizon 5 --paths 8"
    assert run(f"fit {cohort} --vocabulary ICD10 --roll-up --topics 2 --bin-width 4 --restarts 0")[0] == 0
    for command in ("predict", "evaluate"):
        assert run(f"{command} fit.nc {cohort} {question} -o bare.csv")[0] == 0
        assert run(f"{command} fit.nc {cohort} {question} -o told.csv --vocabulary ICD10 --roll-up")[0] == 0
        assert Path("bare.csv").read_text() == Path("told.csv").read_text()


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def stop_at(request, monkeypatch):
    """Arrange for a signal, and its echo, at a function's `call`th call. Returns the exit code that it should give."""

    def stop_at(owner, name, call=1):
        function, calls = getattr(owner, name), itertools.count(1)

        def stopping(*arguments, **options):
            if next(calls) == call:
                try:
                    signal.raise_signal(request.param)
                finally:
                    signal.raise_signal(request.param)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, stopping)
        return 128 + request.param

    # A command that did not handle the signal would otherwise end the test run.
    before = signal.signal(request.param, lambda *_: pytest.fail("The command did not handle the signal."))
    yield stop_at
    signal.signal(request.param, before)


@pytest.mark.filterwarnings("ignore:EM was interrupted")
@pytest.mark.parametrize("method", ["em", "nuts"])
def test_a_signal_stops_fit_which_saves_what_it_has(run, people, stop_at, method):
    people[0].write("cohort")
    expected = stop_at(Ascent, "converge")
    code, _, error = run(f"fit cohort --topics 2 --bin-width 4 --method {method}")
    assert code == expected and "--start fit.nc" in error
    assert dx.load("fit.nc").idata.attrs["interrupted"]
    assert run("fit cohort --topics 2 --bin-width 4 --restarts 0 --start fit.nc")[0] == 0


def test_a_signal_while_a_finished_fit_is_saved_does_not_lose_it(run, people, stop_at):
    people[0].write("cohort")
    expected = stop_at(dx.Fit, "save")
    assert run("fit cohort --topics 2 --bin-width 4 --restarts 0")[0] == expected
    assert dx.load("fit.nc").converged


def test_a_signal_stops_predict_and_leaves_no_risks(run, planted, fit, stop_at):
    planted[1].write("cohort")
    fit.save("fit.nc")
    expected = stop_at(pyarrow.csv, "write_csv", call=2)
    assert run("predict fit.nc cohort --at-age 60 --horizon 1 --horizon 2 --paths 1 --interval 0.9")[0] == expected
    assert sorted(path.name for path in Path().iterdir()) == ["cohort", "fit.nc"]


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
