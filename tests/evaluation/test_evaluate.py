import numpy as np
import pandas as pd
import pytest
from prediction_oracle import fit_at
from sklearn.metrics import roc_auc_score
from topic_oracle import make_cohort

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.evaluation import holdout
from dxtopics.models.topics.parameters import Layout

ENDPOINT = {"either": ["D0001", "D0002"], "or death": ["D0001", "death"]}
pytestmark = pytest.mark.filterwarnings("error")


def row_of(evaluation, disease, score="model"):
    return evaluation.table.set_index(["disease", "score"]).loc[disease, score]


def with_columns(cohort, **columns):
    return Cohort(cohort.people.assign(**columns), cohort.diagnoses, cohort.unknown_onset, cohort.codes)


def test_case_9_death_competes_on_any_grid_and_every_run():
    people = {"entry_age": 60.0, "exit_age": [63.0, 61, 63, 63], "died": [False, True, False, False]}
    cohort = make_cohort(people, [(0, "X", 61.0), (2, "X", 62.0)])
    model = dx.TopicModel(cohort, 1, min_cases=1)
    fit = fit_at(model, np.zeros(Layout(model.design).size))
    for horizons, incidence in (([1, 2, 3], [0.25, 0.5, 0.5]), ([3], [0.5]), ([1, 2, 3], [0.25, 0.5, 0.5])):
        with pytest.warns(dx.DxtopicsWarning, match="trained on"):
            table = dx.evaluate(fit, cohort, 60, horizons, diseases="X").table
        assert list(table.loc[table["score"] == "model", "observed"]) == incidence
    coarse, fine = fit.predict(cohort, 60, 3), fit.predict(cohort, 60, [1, 2, 3])
    np.testing.assert_array_equal(coarse, fine.sel(horizon=[3]))


@pytest.mark.parametrize("washout", [0, 2])
def test_without_censoring_it_is_the_plain_auc_of_the_right_people(fitted, halves, washout):
    test, options = halves[1], {"endpoints": ENDPOINT, "washout": washout, "diseases": ["D0001", "death"], "paths": 64}
    evaluation, risks = dx.evaluate(fitted, test, 55, 10, **options), fitted.predict(test, 55, 10, **options)
    people = test.people.set_index("person")
    onsets = test.diagnoses.pivot(index="person", columns="code", values="age").reindex(people.index)
    onsets = onsets.set_axis(list(onsets), axis=1).assign(death=people["exit_age"].where(people["died"]))
    for name, codes in {"D0001": ["D0001"], "death": ["death"], **ENDPOINT}.items():
        first = onsets[codes].min(axis=1)
        at_risk = ((people["exit_age"] > 55) & ~(first <= 55)).to_numpy()
        case, risk, row = first[at_risk] <= 65, risks.sel(disease=name)[at_risk, 0], row_of(evaluation, name)
        assert (row["people"], row["cases"]) == (at_risk.sum(), case.sum())
        assert row["auc"] == pytest.approx(roc_auc_score(case, risk), abs=1e-4)
        assert row["observed_over_expected"] == pytest.approx(case.sum() / risk.sum().item(), rel=1e-5)
        assert row["auc_lower"] < row["auc"] < row["auc_upper"]


def test_the_model_beats_a_calibrated_baseline_saved_or_not(fitted, halves, tmp_path, monkeypatch):
    test = halves[1]
    ages, options = np.random.default_rng(0).uniform(45, 70, len(test)), {"endpoints": ENDPOINT, "paths": 64}
    evaluation = dx.evaluate(fitted, test, ages, [2, 10], **options)
    model, baseline = (row for _, row in evaluation.summary[evaluation.summary["horizon"] == 10].iterrows())
    assert baseline["auc"] > 0.53
    assert baseline["auc_difference"] == pytest.approx(model["auc"] - baseline["auc"])
    assert baseline["auc_difference_lower"] > 0.02
    assert 0.93 < baseline["observed_over_expected"] < 1.07
    assert 0.93 < model["observed_over_expected"] < 1.07
    assert "age and sex" in repr(evaluation)

    fitted.save(tmp_path / "fit.nc")
    monkeypatch.setattr(holdout, "_RISKS_AT_ONCE", 20 * len(test))
    again = dx.evaluate(dx.load(tmp_path / "fit.nc"), test, ages, [2, 10], **options)
    pd.testing.assert_frame_equal(again.table, evaluation.table, rtol=1e-5)


def test_the_baseline_follows_the_crude_rates_by_age_and_sex():
    rng, size = np.random.default_rng(0), 20_000
    male, entry = rng.random(size) < 0.5, rng.uniform(40, 60, size)
    level = 0.01 * np.where(male, 2, 1)
    onset = 40 + np.log(np.exp(0.05 * (entry - 40)) + 0.05 * rng.exponential(size=size) / level) / 0.05
    exit_ = entry + rng.uniform(0, 20, size)
    people = {"entry_age": entry, "exit_age": exit_, "sex": np.where(male, "male", "female")}
    model = dx.TopicModel(make_cohort(people, [(i, "X", onset[i]) for i in np.flatnonzero(onset <= exit_)]), 1)
    hazard = fit_at(model, np.zeros(Layout(model.design).size)).idata["aggregates"]["age_and_sex_hazard"]
    truth = -np.expm1(-np.array([[0.01], [0.02]]) * np.exp(0.05 * (np.array([50.5, 57.5, 65.5]) - 40)))
    np.testing.assert_allclose(hazard.sel(sex=["female", "male"], disease="X", age=[50, 57, 65]), truth, rtol=0.08)


def test_outside_scores_are_paired_with_the_model(fitted, halves):
    test, options = halves[1], {"diseases": ["D0001"], "endpoints": ENDPOINT, "paths": 64}
    risks = fitted.predict(test, 55, 10, **options)
    noise = pd.Series(np.random.default_rng(0).normal(size=len(test)), test.people["person"])
    some = risks.sel(disease="either").squeeze().to_series()[:1000] * 100
    scores = {
        "itself": risks[::-1],
        "noise": noise[::-1],
        "column": "NOISE",
        "percent": {"either": some},
        "frame": some.to_frame("either"),
    }
    evaluation = dx.evaluate(fitted, with_columns(test, noise=noise.to_numpy()), 55, 10, scores=scores, **options)
    model, itself, by_id, column, percent, frame = (row_of(evaluation, "either", name) for name in ("model", *scores))
    assert itself["auc_difference"] == pytest.approx(0, abs=1e-5)
    assert itself["brier"] == pytest.approx(model["brier"])
    assert by_id["auc"] == column["auc"] == pytest.approx(model["auc"] - by_id["auc_difference"])
    assert by_id["auc_difference_lower"] > 0
    assert percent["people"] == frame["people"] == some.notna().sum() < model["people"]
    assert percent["auc_difference"] == pytest.approx(0, abs=1e-4)
    assert np.isnan(percent["brier"])
    assert list(evaluation.table.loc[evaluation.table["score"] == "percent", "disease"]) == ["either"]


def test_a_sampling_weight_counts_like_repeats(fitted, halves):
    test = halves[1]
    kept = np.arange(len(test)) < 1200
    options = {"at_age": 62, "horizon": 10, "diseases": "D0001", "paths": 32}
    weighted = dx.evaluate(fitted, with_columns(test, weight=np.where(kept, 1, 1e-12)), **options).table
    alone = dx.evaluate(fitted, test.take(kept), **options).table
    pd.testing.assert_frame_equal(weighted.loc[:, "auc":], alone.loc[:, "auc":], rtol=1e-5)


def test_scoring_the_training_people_warns(fitted, halves, tmp_path):
    train, options = halves[0], {"at_age": 30, "horizon": 1, "paths": 1}
    with pytest.warns(dx.DxtopicsWarning, match="trained on 500 of these 500"):
        dx.evaluate(fitted, train.take(range(500)), **options)
    fitted.save(tmp_path / "fit.nc")
    with pytest.warns(dx.DxtopicsWarning, match="trained on"):
        dx.evaluate(dx.load(tmp_path / "fit.nc"), train, **options)
    with pytest.warns(dx.DxtopicsWarning, match="trained on"):
        dx.evaluate(fitted, with_columns(train, exit_age=train.people["exit_age"] + 0.5), **options)
    other_people_with_the_same_ids = dx.simulate(fitted, train)
    dx.evaluate(fitted, other_people_with_the_same_ids, **options)


def test_who_is_left_out(fitted, halves):
    test, options = halves[1], {"diseases": "death", "paths": 1}
    late = np.arange(len(test)) < 700
    assert (
        dx.evaluate(fitted, with_columns(test, recruitment_age=np.where(late, 31, 30)), 30, 5, **options).people == 1800
    )
    with pytest.warns(dx.DxtopicsWarning, match="people are left out"):
        dx.evaluate(fitted, test, np.where(late, 30, 75), 10, **options)
    table = dx.evaluate(fitted, test.with_ineligible("D0001"), 55, 5, paths=1).table.set_index("disease")
    assert (table.loc["D0001", "people"] == 0).all()


def test_a_cohort_without_deaths_is_scored_on_net_risks(fitted, halves):
    test, options = halves[1], {"at_age": 65, "horizon": 15, "diseases": "D0001", "paths": 64}
    undying = Cohort(test.people.drop(columns="died"), test.diagnoses, codes=test.codes)
    net, competing = (dx.evaluate(fitted, each, **options).table for each in (undying, test))
    assert (net[["observed", "expected"]] > competing[["observed", "expected"]]).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_age": 20}, "Nobody is alive"),
        ({"at_age": 80}, "covers ages 30 to 82"),
        ({"at_age": np.arange(2500) * 0 + 77.0, "horizon": 5}, "Nobody is followed for 5 years"),
        ({"scores": ["score1"]}, "scores maps"),
        ({"scores": {"model": "score1"}}, "scores maps"),
        ({"scores": {"Q": "qrisk"}}, "not a column"),
        ({"scores": {"Q": "sex"}}, "must be numbers"),
        ({"scores": {"Q": [0.1, 0.2]}}, "2 values for 2,500 people"),
        ({"scores": {"Q": pd.Series(np.ones(300))}}, "row numbers"),
        ({"scores": {"Q": {"CVD": "score1"}}}, "not among the outcomes"),
        ({"interval": None}, "interval"),
        ({"min_cases": 0}, "min_cases"),
        ({"by": "site"}, "not a column"),
        ({"by": "score1"}, "Group them first"),
        ({"by": ["sex", "died"]}, "2 values for"),
        ({"thresholds": [5, 10]}, "0.1 for 10%"),
        ({"at_age": ["entry", 60]}, "holds ages"),
    ],
)
def test_bad_questions_say_what_to_change(fitted, halves, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.evaluate(fitted, halves[1], **{"at_age": 55, "horizon": 5} | options)


@pytest.mark.parametrize("last_day", ["2014-01-01", "2013-12-31"])
def test_five_calendar_years_reach_a_five_year_horizon(fitted, last_day):
    ids = np.arange(200)
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(13 * ids, "D")
    people = pd.DataFrame({"person": ids, "birth_date": born, "entry_date": "2009-01-01", "exit_date": last_day})
    rows = [(i, code, "2011-06-01") for i in range(40) for code in fitted.design.diseases[:-1]]
    people = people.assign(score1=ids / 100, sex="female")
    cohort = dx.read_cohort(pd.DataFrame(rows, columns=["person", "code", "date"]), people)
    row = row_of(dx.evaluate(fitted, cohort, "entry", 5, diseases="D0001", paths=8), "D0001")
    assert (row["cases"], row["non_cases"], row["observed"]) == (40, 160, pytest.approx(0.2))
    assert np.isfinite(row["auc"])
    with pytest.raises(dx.DxtopicsError, match=r"the longest is 4\.99"):
        dx.evaluate(fitted, cohort, "entry", 5.02)


def test_whatever_is_labelled_by_person_is_aligned_by_id(fitted, halves):
    test, options = halves[1], {"diseases": "D0001", "paths": 8}
    risks = fitted.predict(test, 55, [10, 5], **options).sel(disease="D0001")[::-1]
    series = risks.sel(horizon=10).to_series()
    forms = risks, risks.sel(horizon=10), series, series.to_frame(), series.reset_index(), series.to_dict()
    scores = {str(number): {"D0001": form} for number, form in enumerate(forms)} | {"bare": risks}
    table = dx.evaluate(fitted, test, 55, 10, scores=scores, **options).table
    np.testing.assert_allclose(table["auc_difference"][2:], np.zeros(7), atol=1e-4)
    with pytest.raises(dx.DxtopicsError, match="from one age"):
        dx.evaluate(fitted, test, [55, 60], 10, scores=scores, **options)


def test_each_subgroup_and_landmark_is_scored_as_if_alone(fitted, halves):
    test, options = (
        halves[1],
        {"diseases": ["D0001", "death"], "paths": 8, "thresholds": [0.1], "scores": {"Q": "score2"}},
    )
    together = dx.evaluate(fitted, test, [50, 62], [5, 10], by="sex", **options)
    assert list(together.summary["subgroup"].unique()) == ["everyone", "female", "male"]
    for age, group, people in ((50, "everyone", test), (62, "male", test.take(test.people["sex"] == "male"))):
        alone = dx.evaluate(fitted, people, age, [5, 10], **options)
        for name in ("table", "summary", "curves", "decisions"):
            part = getattr(together, name).query(f"at_age == {age} and subgroup == '{group}'")
            part = part.drop(columns=["at_age", "subgroup"]).reset_index(drop=True)
            pd.testing.assert_frame_equal(part, getattr(alone, name))
    assert together.people == (test.people["exit_age"] > 50).sum()
    assert "subgroup" in repr(together)


def test_subgroups_follow_ids_lose_nobody_and_name_no_small_level(fitted, halves):
    test = halves[1]
    site = pd.Series(["north"] * 1000 + [None] * 1491 + ["St Kilda"] * 9, test.people["person"])
    table = dx.evaluate(fitted, test, 30, 5, diseases="death", by=site[::-1], paths=1).table.query("score == 'model'")
    expected = {"everyone": 2500, "north": 1000, "(missing)": 1491, "(small groups)": 9}
    assert dict(zip(table["subgroup"], table["people"], strict=True)) == expected
    alone = dx.evaluate(fitted, test.take(range(1000)), 30, 5, diseases="death", paths=1).table
    assert table["expected"].iloc[1] == pytest.approx(alone["expected"][0])


def test_a_decision_curve_without_censoring_is_plain_counting(fitted, halves):
    test, options = halves[1], {"diseases": "D0001", "paths": 32}
    risk = fitted.predict(test, 50, 15, **options).squeeze().to_series().dropna()
    onset = test.diagnoses.query("code == 'D0001'").set_index("person")["age"]
    case, thresholds = risk.index.isin(onset.index[onset <= 65]), [*risk.quantile([0.3, 0.8]).round(3), 0.99]
    curves = dx.evaluate(fitted, test, 50, 15, thresholds=thresholds, **options).decisions
    curves = curves.set_index(["score", "threshold"])
    for threshold in thresholds:
        of_all = np.where(case, 1, -threshold / (1 - threshold))
        of_model = of_all * (risk >= threshold).to_numpy()
        for score, column, each in (
            ("model", "net_benefit", of_model),
            ("treat all", "net_benefit", of_all),
            ("treat all", "net_benefit_difference", of_model - of_all),
        ):
            found = curves.loc[(score, threshold), [f"{column}_lower", column, f"{column}_upper"]].to_numpy(float)
            margin = 1.959964 * each.std() / np.sqrt(len(each))
            np.testing.assert_allclose(found, each.mean() + np.array([-margin, 0, margin]), atol=1e-6)
