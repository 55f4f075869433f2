"""What an export holds, and that no subtraction between its tables gives a small count."""

import itertools
import re

import matplotlib.text
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prediction_oracle import fit_at, planted_tables

import dxtopics as dx
from dxtopics.inference.topics.results import descriptions
from dxtopics.plots import style
from dxtopics.reporting import methods
from dxtopics.reporting.disclosure import HIDDEN, Disclosure
from dxtopics.reporting.parts import Table, Text
from dxtopics.reporting.people import table_one
from dxtopics.reporting.topics import TopicParts

LIMIT = 20


def small(count):
    return 1 <= abs(count) <= LIMIT


def number(cell):
    return None if cell == HIDDEN else int(str(cell).split()[0].replace(",", ""))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A cohort with history, 3 diagnoses of a code that is left out, a site of one person, and 4 of unknown sex."""
    diagnoses, people, _ = planted_tables(3000, seed=2, diseases=6, clusters=2)
    people["entry_age"] = people["exit_age"].clip(upper=46) - 1
    people["site"] = np.where(people.index % 3, "north", "south")
    people.loc[[0, 1500], "site"], people.loc[10:13, "sex"] = "St Kilda", None
    alive = people.index[people["exit_age"] > 60][:3]
    diagnoses = pd.concat([diagnoses, pd.DataFrame({"person": alive, "code": "RARE", "age": 55.0})])
    train, test = (dx.read_cohort(diagnoses, part) for part in (people[:1500], people[1500:]))
    model = dx.TopicModel(train, 2, covariates=["site", "score1"], bin_width=2, ages=(30, 82))
    fit, folder = dx.fit(model, restarts=0, seed=7), tmp_path_factory.mktemp("study") / "export"
    options = {"by": "site", "thresholds": np.linspace(0.05, 0.6, 30), "diseases": ["D0001", "D0002"], "paths": 16}
    dx.export(fit, folder, test=test, at_age=55, horizon=15, **options)
    return fit, test, options, folder


def test_an_export_has_tables_and_one_page_figures_that_its_readme_lists(study):
    fit, *_, folder = study
    names = {path.name for path in folder.iterdir()} - {"README.txt"}
    assert {"table-1.csv", "evaluation.csv", "loadings.pdf", "hazards.pdf", "decision-curve-1.pdf"} <= names
    assert names == set(re.findall(r"^(\S+\.(?:csv|pdf)): ", (folder / "README.txt").read_text("utf-8"), flags=re.M))
    for path in folder.glob("*.pdf"):
        assert len(re.findall(rb"/Type /Page\b", content := path.read_bytes())) == 1 and b"/Type3" not in content
    table = pd.read_csv(folder / "loadings.csv", index_col="code")
    expected = fit.loadings().sel(disease=list(table.index)).T
    np.testing.assert_allclose(table.filter(like="topic"), expected, rtol=5e-3)


def test_no_small_level_is_named(study, tmp_path):
    fit, *_, folder = study
    fit.save(tmp_path / "fit.nc")
    dx.report(dx.load(tmp_path / "fit.nc"), tmp_path / "alone.html", hide_up_to=1000)
    for path in (*folder.glob("*.csv"), folder / "README.txt", tmp_path / "alone.html"):
        assert not re.search("Kilda|RARE", path.read_text("utf-8"))
    assert "score1" in set(pd.read_csv(folder / "covariates.csv")["covariate"])


def test_an_old_fits_levels_are_named_only_where_its_own_people_vouch_for_them(study, copy_of):
    fit, test = copy_of(study[0]), study[1]

    def named(cohort):
        tables = [
            part for part in TopicParts(fit, None, Disclosure(LIMIT)).covariates(cohort) if isinstance(part, Table)
        ]
        return {term.partition("=")[0] for term in tables[0].rows["covariate"]}

    assert named(None) == {"site", "score1"}
    fit.idata.attrs["levels_pooled"] = 0
    assert named(None) == named(test) == {"score1"} and named(fit.model.cohort) == {"site", "score1"}


def test_a_fit_that_was_saved_without_intervals_is_exported_without_them(study, tmp_path):
    fit = study[0]
    dx.export(dx.Fit(fit.design, fit.idata.drop_nodes("laplace")), tmp_path)
    assert list(pd.read_csv(tmp_path / "hazards.csv"))[-1] == "hazard"
    assert list(pd.read_csv(tmp_path / "covariates.csv"))[-1] == "topic_weight_ratio"


def test_kinds_names_and_checks_that_were_not_run_are_called_so(study, monkeypatch):
    monkeypatch.setattr(descriptions, "topic_kinds", lambda _: ["quiet", "faded"])
    fit, titles = study[0].with_names({1: "_second"}), ["0 (quiet)", "1: _second (faded)"]
    parts = TopicParts(fit, None, Disclosure(LIMIT))
    assert list(next(part for part in parts.topics() if isinstance(part, Table)).rows["topic"]) == titles
    assert "restarts: not checked." in [part.lead for part in parts.diagnostics() if isinstance(part, Text)]
    with style.detached():
        for plot, *arguments in (
            (dx.plots.loadings,),
            (dx.plots.loadings_by_group,),
            (dx.plots.population_activation,),
            (dx.plots.topic_panels,),
            (dx.plots.hazards, "D0001"),
            (dx.plots.timeline, study[1], "1501", 50),
        ):
            texts = " ".join(text.get_text() for text in plot(fit, *arguments).figure.findobj(matplotlib.text.Text))
            assert all(title in " ".join(texts.split()) for title in titles)


def test_kept_less_history_less_the_listed_cases_is_not_small(study):
    fit, *_, folder = study
    flow = pd.read_csv(folder / "flow.csv", keep_default_na=False).query("table == 'diagnoses'")
    kept, history = (
        number(flow.loc[rows, "count"].item())
        for rows in (flow["outcome"] == "kept", flow["reason"].str.contains("kept as history"))
    )
    assert kept - history - fit.idata["aggregates"]["cases"][:-1].sum() == 3
    listed = pd.read_csv(folder / "outcomes.csv").query("code != 'death'")["cases"].map(number).dropna()
    assert len(listed) == 5 and kept - history - listed.sum() > LIMIT


def test_subgroups_and_thresholds_give_no_small_count_by_subtraction(study):
    fit, test, options, folder = study
    for _, rows in pd.read_csv(folder / "evaluation.csv").groupby("disease"):
        everyone, *parts = rows["cases"]
        assert not any(map(small, [everyone, *parts, everyone - sum(parts)]))
    whole = dx.evaluate(fit, test, 55, 15, **options).decisions.query("subgroup == 'everyone' and score == 'model'")
    shown = whole.merge(pd.read_csv(folder / "decision-curve.csv")[["disease", "score", "threshold"]])
    assert 4 < len(shown) < len(whole)
    for _, rows in shown.groupby("disease"):
        for column in ("cases", "non_cases"):
            assert not any(small(one - other) for one, other in itertools.combinations([0, *rows[column]], 2))


def test_direct_effects_are_the_fits_own_and_rest_on_enough_people(study):
    fit, *_, folder = study
    whole = fit.direct_effects()
    shown = pd.read_csv(folder / "direct-effects.csv", index_col=["exposure", "disease"])
    assert set(shown["kind"]) == {"covariate", "diagnosis"} and "cases" not in shown
    np.testing.assert_allclose(shown["hazard_ratio"], whole.loc[shown.index, "hazard_ratio"], rtol=5e-3)
    strict = [*TopicParts(fit, None, Disclosure(100)).direct_effects(None)][-1].rows
    assert whole["cases"].min() <= 100 < whole.loc[pd.MultiIndex.from_frame(strict.iloc[:, :2]), "cases"].min()


def test_a_subgroup_with_few_cases_takes_another_with_it():
    cases = {"everyone": 303, "a": 200, "b": 100, "c": 3, "d": 0}
    table = pd.DataFrame({"subgroup": list(cases), "cases": cases.values()})
    table = table.assign(disease="X", horizon=5, score="model", non_cases=500)
    assert list(table["subgroup"][Disclosure(LIMIT).safe_rows(table, {})]) == ["everyone", "a", "d"]


def test_a_horizon_or_a_score_that_adds_a_few_cases_is_hidden():
    table = pd.DataFrame(
        {"horizon": [1, 1, 2, 2, 5, 5], "score": ["model", "Q"] * 3, "cases": [50, 48, 53, 25, 90, 90]}
    )
    safe = Disclosure(LIMIT).safe_rows(table.assign(disease="X", non_cases=500), {})
    assert list(safe) == [True, False, False, False, True, True]


def test_table_one_is_the_cohorts_own(study):
    fit, test, *_ = study
    people = test.people
    table = table_one(test, fit.design, "sex", [], Disclosure(0)).rows.set_index(["characteristic", "level"])
    men = people[people["sex"] == "male"]
    years, north = men["exit_age"] - men["entry_age"], (men["site"] == "north")
    assert table.loc[("follow-up (years)", "mean (SD)"), "sex: male"] == f"{years.mean():.1f} ({years.std():.1f})"
    assert table.loc[("site", "north"), "sex: male"] == f"{north.sum():,} ({north.mean():.1%})"
    assert number(table.loc[("died in follow-up", ""), "everyone"]) == people["died"].sum()
    assert number(table.loc[("site", "St Kilda"), "everyone"]) == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, 7, 15, 30, 90]), min_size=16, max_size=16).filter(lambda cells: sum(cells) > LIMIT)
)
def test_no_count_in_table_one_is_small_or_leaves_a_small_rest(study, cells):
    fit, test, *_ = study
    kinds = pd.DataFrame(itertools.product(["female", "male"], "abcd", [False, True]), columns=["sex", "site", "died"])
    kinds = kinds.loc[kinds.index.repeat(cells)].reset_index(drop=True)
    cohort = test.take(range(len(kinds)))
    cohort.people = cohort.people.assign(**kinds)
    table = table_one(cohort, fit.design, "sex", [], Disclosure(LIMIT)).rows
    table = table[table["level"] != "mean (SD)"].set_index(["characteristic", "level"])
    counts = table.map(number).astype(float)
    for _, rows in counts.groupby("characteristic"):
        rests = counts.iloc[0] - rows.sum(), rows["everyone"] - rows.iloc[:, 1:].sum(axis=1)
        assert not any(map(small, [*rows.to_numpy().ravel(), *itertools.chain(*rests)]))
    named = {name for level in counts.loc["site"].index for name in level.split(" or ")}
    assert not any(small(count) and site in named for site, count in kinds["site"].value_counts().items())


def test_the_methods_are_the_fits_own(study):
    text = (study[-1] / "README.txt").read_text("utf-8").partition("METHODS")[2]
    for words in (
        "6 diseases, and death,",
        "30 to 82, in bins of 2 years",
        "2 topics",
        "site and score1",
        "1 start (seed 7)",
    ):
        assert words in text
    assert "log-linear factor" in text
    assert "over 15 years from age 55" in text and "left 1 recorded code out" in text
    sampled = fit_at(study[0].model, np.zeros((4, study[0].layout.size)), "nuts")
    sampled.idata.attrs["tune"] = 100
    assert "1 chain of 4 draws after 100 tuning steps" in methods.of_fit(sampled)
