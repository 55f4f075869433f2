import base64
import csv
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prediction_oracle import planted_tables
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import app
from dxtopics.cohort.report import CohortReport, Line
from dxtopics.reporting.disclosure import HIDDEN, Disclosure

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script> $^$ \x07 糖尿病"
FORMULA = "=cmd|'/c calc'!A1"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Files of training and test people with hostile names, a disease with 7 cases, and 3 rows that get dropped."""
    folder = tmp_path_factory.mktemp("study")
    diagnoses, people, _ = planted_tables(2400, seed=1, diseases=6, clusters=2)
    rare = pd.DataFrame({"person": [*range(7), 2000], "code": "RARE", "age": 30.5})
    late = pd.DataFrame({"person": people.index[~people["died"]][:3], "code": "LATE", "age": 99.0})
    diagnoses = pd.concat([diagnoses, rare, late]).replace({"code": {"D0001": FORMULA}})
    for table in (diagnoses, people):
        table["person"] = "@patient" + table["person"].astype(str)
    diagnoses.to_csv(folder / "diagnoses.csv", index=False)
    people[:1200].to_csv(folder / "train.csv", index=False)
    people[1200:].to_csv(folder / "test.csv", index=False)
    labels = {"D0000": MARKUP, "RARE": "the rare one"}
    train = dx.read_cohort(folder / "diagnoses.csv", folder / "train.csv", codes=labels)
    fit = dx.fit(dx.TopicModel(train, 2, min_cases=1, covariates="score1", ages=(30, 82)), restarts=0)
    fit.save(folder / "fit.nc")
    test = dx.read_cohort(folder / "diagnoses.csv", folder / "test.csv")
    options = {"endpoints": {"<b>any</b>": ["D0002", "D0003"]}, "scores": {"<i>outside</i>": "score2"}, "paths": 32}
    dx.report(fit, folder / "report.html", test=test, at_age=55, horizon=10, title="<u>Title</u>", **options)
    return folder


def run(study, command, people, *options):
    arguments = [command, study / "fit.nc", study / "diagnoses.csv", "--people", study / people, *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def rows_of(page):
    return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in re.findall(r"<tr>(.*?)</tr>", page)]


def pictures_of(page):
    return " ".join(base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page))


def test_a_browser_shows_every_picture_and_markup_as_text(study):
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    assert chromium, "CI must install chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: events.append(message.text))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto((study / "report.html").as_uri())
        assert events == [page.url]
        assert page.locator("h2").all_inner_texts() == [
            "Cohort",
            "Topics",
            "Curves",
            "Direct effects",
            "Diagnostics",
            "Evaluation",
            "Methods",
        ]
        assert page.locator("script, b, i, u, [onerror]").count() == 0
        assert MARKUP in page.locator("td").all_text_contents()
        assert {"<b>any</b>", "<i>outside</i>"} <= set(page.locator("td").all_text_contents())
        assert page.title() == "<u>Title</u>"
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) > 8
        assert min(widths) > 300
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_page_holds_no_people_and_no_small_counts(study):
    page = (study / "report.html").read_text(encoding="utf-8")
    rows, pictures = rows_of(page), pictures_of(page)
    assert "patient" not in page + pictures
    assert "&lt;img src=x" in pictures
    assert "the rare one" not in page + pictures
    assert "too few cases to be named: 1." in page
    assert ["diagnoses", "dropped", "after the end of follow-up", HIDDEN] in rows
    assert ["diagnoses", "read", "", HIDDEN] in rows


def test_the_limit_is_adjustable_and_training_people_are_called_out(study, tmp_path):
    with pytest.warns(dx.DxtopicsWarning, match="trained on"):
        run(study, "report", "train.csv", "-o", tmp_path / "all.html", "--hide-up-to", 0, "--horizon", 1)
    page = (tmp_path / "all.html").read_text(encoding="utf-8")
    assert ["RARE", "the rare one", "7"] in [[*row[:2], row[-1]] for row in rows_of(page) if row]
    assert f">{HIDDEN}<" not in page
    assert "was trained on some or all" in page


def test_a_saved_fit_alone_gets_a_page_even_if_nearly_all_is_hidden(study, tmp_path):
    fit = dx.load(study / "fit.nc")
    page = dx.report(fit, tmp_path / "page.html", hide_up_to=1199).read_text(encoding="utf-8")
    assert "A saved fit holds no people" in page
    assert "No held-out people" in page
    assert "D0002" not in pictures_of(page)
    for options, message in (
        ({"hide_up_to": 1200}, "too few people"),
        ({"path": study / "fit.nc"}, "must end in .html"),
        ({"horizon": [1, 5]}, "one horizon"),
        ({"washout": 1}, "test="),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.report(fit, **{"path": tmp_path / "page.html"} | options)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=5), st.integers(0, 200), st.integers(0, 200))
def test_no_small_count_can_be_worked_out_from_the_flow(dropped, kept, noted):
    lines = [Line("people", "dropped", f"reason {n}", count) for n, count in enumerate(dropped)]
    lines += [Line("people", "read", "", kept + sum(dropped)), Line("people", "kept", "", kept)]
    flow = Disclosure(20).flow(CohortReport.of([*lines, Line("people", "note", "some", min(noted, kept))]))
    shown = {line: int(text) for line, text in flow if text != HIDDEN}
    assert not any(1 <= count <= 20 for count in shown.values())
    assert not any(line.outcome == "note" and 1 <= kept - count <= 20 for line, count in shown.items())
    is_small = [1 <= count <= 20 for count in (*dropped, kept)]
    assert any(line.outcome == "read" for line in shown) != any(is_small)


def test_a_total_or_an_endpoint_gives_no_small_count_away():
    rules = Disclosure(20)
    assert list(rules.hide_parts(np.array([300, 5, 0, 40]))) == [False, True, False, True]
    assert list(rules.hide_parts(np.array([300, 40]), totals=[343])) == [False, True]
    assert not rules.hide_parts(np.array([300, 0, 21])).any()
    assert rules.text(995, beside=[1000]) == HIDDEN
    cases = {"A": 100, "B": 4, "C": 60, "nearly all": 990, "A or B": 103, "A or C": 130, "C or A": 155}
    table = pd.DataFrame({"disease": list(cases), "cases": cases.values()}).assign(non_cases=lambda t: 1000 - t.cases)
    members = {name: name.split(" or ") for name in cases if " or " in name}
    assert list(table["disease"][rules.safe_rows(table.assign(horizon=5, score="model"), members)]) == [
        "A",
        "C",
        "A or C",
    ]


def test_predict_writes_the_same_risks_with_formulas_as_text(study, tmp_path):
    options = "--at-age", "55", "--horizon", 1, "--horizon", 5, "--endpoint", "+any=D0002, D0003", "--paths", 16
    for name in ("risks.csv", "risks.parquet"):
        assert "Saved" in run(study, "predict", "test.csv", *options, "--washout", 1, "-o", tmp_path / name)
    with (tmp_path / "risks.csv").open() as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {f"'{FORMULA}", "'+any", "'@patient1200"} <= cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)
    test, endpoints = dx.read_cohort(study / "diagnoses.csv", study / "test.csv"), {"+any": ["D0002", "D0003"]}
    expected = dx.load(study / "fit.nc").predict(test, 55, [1, 5], endpoints=endpoints, washout=1, paths=16)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "risks.parquet")["risk"], expected.to_series())


def test_evaluate_writes_its_tables(study, tmp_path):
    options = "--at-age", "entry", "--horizon", 20, "--score", "score1=D0002", "--score", "score2", "--paths", 16
    output = run(study, "evaluate", "test.csv", *options, "-o", tmp_path / "a.csv", "--curves", tmp_path / "b.parquet")
    assert "age and sex" in output
    table = pd.read_csv(tmp_path / "a.csv")
    assert f"'{FORMULA}" in set(table["disease"])
    assert table["score"].value_counts().to_dict() == {"model": 8, "age and sex": 8, "score2": 8, "score1": 1}
    assert table["cases"].min() >= 10 and table.query("disease == 'RARE'").loc[:, "people":].isna().all(axis=None)
    assert pd.read_parquet(tmp_path / "b.parquet")["cases"].min() >= 10
    with pytest.raises(dx.DxtopicsError, match="NAME=CODE"):
        run(study, "evaluate", "test.csv", *options, "--endpoint", "D0002")
    with pytest.raises(dx.DxtopicsError, match="--horizon"):
        run(study, "report", "test.csv", "--at-age", 60)


def test_evaluate_takes_landmarks_subgroups_and_thresholds(study, tmp_path):
    options = "--at-age", 50, "--at-age", 60, "--horizon", 15, "--by", "sex", "--threshold", 0.3, "--paths", 8
    files = "-o", tmp_path / "a.csv", "--decisions", tmp_path / "b.csv", "--hide-up-to", 0
    run(study, "evaluate", "test.csv", *options, *files, "--disease", "D0002")
    test = dx.read_cohort(study / "diagnoses.csv", study / "test.csv")
    asked = {"diseases": "D0002", "by": "sex", "thresholds": [0.3], "paths": 8}
    expected = dx.evaluate(dx.load(study / "fit.nc"), test, [50, 60], 15, **asked)
    for name, table in (("a.csv", expected.table), ("b.csv", expected.decisions)):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), table, check_dtype=False)


def test_project_writes_its_table(study, tmp_path):
    run(study, "project", "test.csv", "--at-age", 60, "--years", 2, "--disease", "death", "-o", tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert list(table["year"]) == [1, 2] and "people" not in table
    assert (table["cases_lower"] <= table["cases"]).all() and (table["cases"] < table["cases_upper"]).all()


def test_export_is_a_command_that_fills_only_an_empty_folder(study, tmp_path):
    run(study, "export", "test.csv", "--hide-up-to", 1000, "-o", tmp_path)
    assert {"README.txt", "table-1.csv", "topics.csv"} <= {path.name for path in tmp_path.iterdir()}
    with pytest.raises(dx.DxtopicsError, match="not empty"):
        run(study, "export", "test.csv", "-o", tmp_path)


def test_the_demo_beats_age_and_sex_and_writes_its_report_without_pymc(tmp_path):
    script = (
        "import sys; from dxtopics.cli.demo import demo; demo(); assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo.html", "demo.nc"]
    baseline = next(row for row in rows_of((tmp_path / "demo.html").read_text("utf-8")) if row[:1] == ["age and sex"])
    assert float(re.search(r"\((\S+) to", baseline[3])[1]) > 0
