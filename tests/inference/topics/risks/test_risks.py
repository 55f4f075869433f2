import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prediction_oracle import awkward_fit, exact_risks, fit_at
from topic_oracle import awkward_model, make_cohort

import dxtopics as dx
from dxtopics.inference.topics.risks import prediction
from dxtopics.inference.topics.risks import predictor as predictor_module
from dxtopics.inference.topics.risks.prediction import all_risks
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.models.topics.parameters import Layout

ENDPOINTS = {"two": ["D2", "D3"], "with death": ["D0", "D4", "death"]}
CODES = [f"D{code}" for code in range(7)]


@pytest.fixture(scope="module")
def fit():
    return awkward_fit(0, ages=(38, 72))


def newcomers(diagnoses, size=1, unknown_onset=(), **people):
    usual = {"entry_age": 40.0, "exit_age": 70.0, "sex": "female", "site": "north", "bmi": 27.0, "smokes": "no"}
    columns = {name: np.resize(values, size) for name, values in (usual | people).items()}
    return make_cohort(columns, diagnoses, unknown_onset, all_codes=CODES)


@pytest.mark.parametrize(("seed", "bin_width", "horizon"), [(0, 1.0, 3.0), (1, 1.0, 2.6), (2, 2.5, 7.0)])
def test_risks_agree_with_exact_enumeration(seed, bin_width, horizon):
    fit = awkward_fit(seed, bin_width=bin_width, ages=(38, 72))
    cohort, outcomes = fit.model.cohort, [[code] for code in fit.design.diseases] + list(ENDPOINTS.values())
    risks = fit.predict(cohort, "entry", horizon, endpoints=ENDPOINTS, paths=100_000)
    for row in range(1, 7):
        exact = exact_risks(
            fit.design, fit.draws.centre, cohort, row, cohort.people["entry_age"][row], horizon, outcomes
        )
        found = risks.to_numpy()[row, :, 0]
        known = ~np.isnan(found)
        assert known.sum() >= 2
        np.testing.assert_allclose(found[known], exact[known], rtol=3e-3, atol=1e-12)


def test_few_paths_are_noisy_but_not_biased(fit):
    person, outcomes = newcomers([(0, "D5", 49.0)]), [[code] for code in ("D0", "D2", "D3", "death")]
    exact = exact_risks(fit.design, fit.draws.centre, person, 0, 50.0, 3.0, outcomes)
    same_draw = replace(
        Predictor.of(fit, 3, diseases=np.ravel(outcomes), paths=32), draws=np.tile(fit.draws.centre, (600, 1))
    )
    np.testing.assert_allclose(all_risks(same_draw, person, 50)[0, :, 0], exact, rtol=6e-3)


def test_one_topic_and_the_first_bin_need_no_paths(fit):
    person, outcomes = newcomers([(0, "D5", 49.0)]), [["D0"], ["D2"], ["death"]]
    for each, horizon in ((fit, 0.5), (awkward_fit(0, n_topics=1, ages=(38, 72)), 2.2)):
        exact = exact_risks(each.design, each.draws.centre, person, 0, 50.3, horizon, outcomes)
        found = each.predict(person, 50.3, horizon, diseases=np.ravel(outcomes), paths=1)
        np.testing.assert_allclose(found[0, :, 0], exact, rtol=1e-9)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.floats(0.3, 6), st.lists(st.floats(1e-3, 20), min_size=2, max_size=8, unique=True))
def test_risks_are_probabilities_that_never_fall_even_under_extreme_parameters(seed, spread, horizons):
    model, z = awkward_model(seed % 4, ages=(38, 72))
    fit = fit_at(model, z)
    wild = np.random.default_rng(seed).normal(0, spread, (1, len(z)))
    predictor = replace(Predictor.of(fit, sorted(horizons), endpoints=ENDPOINTS, paths=40, seed=seed), draws=wild)
    risks = all_risks(predictor, model.cohort, "entry").to_numpy()
    blank = np.isnan(fit.predict(model.cohort, "entry", 1, endpoints=ENDPOINTS, paths=1).to_numpy()[..., 0])
    assert ((risks[~blank] >= 0) & (risks[~blank] <= 1)).all()
    assert (np.diff(risks[~blank]) >= -1e-15).all()


def test_a_persons_risks_depend_on_nothing_else_in_the_call(fit, monkeypatch):
    cohort = fit.model.cohort
    everything = fit.predict(cohort, "entry", [0.4, 5, 12], endpoints=ENDPOINTS)
    for rows in ([3], [20, 7, 11]):
        alone = fit.predict(cohort.take(rows), "entry", 5, diseases=["D4", "D2"])
        np.testing.assert_array_equal(alone, everything.isel(person=rows).sel(disease=["D4", "D2"], horizon=[5]))
    monkeypatch.setattr(predictor_module, "_PEOPLE_AT_ONCE", 2)
    np.testing.assert_array_equal(fit.predict(cohort, "entry", [0.4, 5, 12], endpoints=ENDPOINTS), everything)
    assert not np.array_equal(fit.predict(cohort, "entry", 5, seed=1), fit.predict(cohort, "entry", 5), equal_nan=True)


def test_a_pickled_predictor_answers_for_a_part(fit):
    cohort = fit.model.cohort
    predictor = pickle.loads(pickle.dumps(Predictor.of(fit, 5)))
    parts = predictor.arrays(cohort.take(range(10, 25)), "entry", mapper=map)
    np.testing.assert_array_equal(np.concatenate(list(parts)), fit.predict(cohort, "entry", 5)[10:25])


@pytest.mark.parametrize("at_age", [60.0, 60.2])
def test_case_11_the_future_does_not_leak(fit, at_age):
    i10, i20, i21 = "D2", "D3", "D4"
    cohort = newcomers(
        [(0, i10, 55), (0, i21, 60.4), (1, i10, 55), (2, i10, 55), (2, i20, 59.8)],
        size=3,
        exit_age=[60.5, 70, 70],
        died=[True, False, False],
        censor_age=[60.7, 70, 70],
        recruitment_age=[60.3, 40, 40],
    )
    risks = fit.predict(cohort, at_age, [1, 5])
    np.testing.assert_array_equal(risks[0], risks[1])
    assert risks.sel(disease=i21).notnull().all()
    assert risks[2].sel(disease=i21, horizon=5) != risks[1].sel(disease=i21, horizon=5)

    washed = fit.predict(cohort, at_age, [1, 5], washout=0.5)
    np.testing.assert_array_equal(washed[2].drop_sel(disease=i20), washed[1].drop_sel(disease=i20))
    assert washed[2].sel(disease=i20).isnull().all()


def test_case_7_the_other_sex_has_no_risk_and_is_not_scored():
    people = {"entry_age": [30.0] * 4, "exit_age": 31.0, "sex": ["female", "female", "male", "male"]}
    cohort = make_cohort(people, [(0, "O24", 30.5)], codes=pd.DataFrame({"sex": ["female"]}, index=["O24"]))
    model = dx.TopicModel(cohort, 1, min_cases=1)
    fit = fit_at(model, np.zeros(Layout(model.design).size))
    risks = fit.predict(cohort, 30, 1)
    assert (risks[:2] > 0).all()
    assert (risks[2:] == 0).all()
    assert risks.attrs["kind"] == "net risk"
    with pytest.warns(dx.DxtopicsWarning, match="trained on"):
        row = dx.evaluate(fit, cohort, 30, 1).table.iloc[0]
    assert (row["people"], row["cases"], row["observed"], row["auc"]) == (2, 1, 0.5, 0.5)


def test_who_and_what_gets_no_risk(fit):
    cohort = newcomers(
        [(0, "D2", 50.0), (0, "D1", 45.0)],
        size=6,
        unknown_onset=[(1, "D3")],
        entry_age=[40, 50, 50.1, 40, 40, 40],
        exit_age=[70, 70, 70, 49.9, 50, 50],
        died=[False, False, False, False, True, False],
    )
    risks = fit.predict(cohort.with_ineligible("D4"), 50, 5, endpoints=ENDPOINTS).isel(horizon=0).to_pandas()
    blank = {person: list(row.index[row.isna()]) for person, row in risks.iterrows()}
    assert blank["p0"] == ["D2", "D4", "two"]
    assert blank["p1"] == ["D3", "D4", "two"]
    assert blank["p2"] == blank["p3"] == blank["p4"] == list(risks.columns)
    assert blank["p5"] == ["D4"]
    assert (risks.loc[["p0", "p1", "p5"], "D1"] == 0).all()
    with pytest.warns(dx.DxtopicsWarning, match="Nobody is alive and under observation"):
        assert fit.predict(cohort, 39, 5).isnull().all()


def test_death_competes_for_people_whose_table_has_no_deaths(fit):
    without, with_column = fit.predict(newcomers([]), 50, 10), fit.predict(newcomers([], died=False), 50, 10)
    np.testing.assert_array_equal(without, with_column)
    net = all_risks(Predictor.of(fit, 10, death_competes=False), newcomers([]), 50)
    assert net.sel(disease="D2") > without.sel(disease="D2")


def test_every_way_to_give_each_persons_age(fit):
    cohort = fit.model.cohort
    ages = cohort.people.set_index("person")["entry_age"]
    expected = fit.predict(cohort, "entry", 2, paths=8)
    np.testing.assert_array_equal(expected["at_age"], ages)
    for at_age in ("Entry_Age", ages[::-1], ages.to_dict(), ages.to_numpy(), cohort.people["entry_age"]):
        np.testing.assert_array_equal(fit.predict(cohort, at_age, 2, paths=8), expected)
    assert fit.predict(cohort, ages[1:], 2, paths=8)[0].isnull().all()


def test_row_numbers_are_never_mistaken_for_ids(fit):
    cohort = fit.model.cohort.take([1, 2, 3])
    ages = pd.Series(cohort.people["entry_age"].to_numpy())
    cohort.people["person"] = ["1", "2", "3"]
    np.testing.assert_array_equal(fit.predict(cohort, ages, 1)["at_age"], ages)
    cohort.people["person"] = ["2", "1", "0"]
    np.testing.assert_array_equal(fit.predict(cohort, ages.to_dict(), 1)["at_age"], ages[::-1])
    with pytest.raises(dx.DxtopicsError, match="mistaken for ids"):
        fit.predict(cohort, ages, 1)


def test_an_absurd_covariate_still_gives_probabilities(fit):
    risks = fit.predict(newcomers([], size=4, bmi=[1e3, 1e9, -1e3, -1e9]), 50, 5, diseases=["D2", "death"])
    assert ((risks > 0) & (risks < 1)).all()


def test_draws_give_a_mean_and_its_interval(fit):
    draws = fit.draws.centre + 0.1 * np.random.default_rng(0).normal(size=(40, len(fit.draws.centre)))
    sampled, person = fit_at(fit.model, draws, method="nuts"), newcomers([(0, "D5", 49.0), (0, "D3", 45.0)])
    exact = np.array([exact_risks(fit.design, z, person, 0, 50.0, 2.0, [["D2"]])[0] for z in draws])
    risks = sampled.predict(person, 50, 2, diseases=["D2", "D3"], interval=0.8, paths=20_000)
    np.testing.assert_allclose(risks[0, 0, 0], [exact.mean(), *np.quantile(exact, [0.1, 0.9])], rtol=5e-3)
    assert risks[0, 1].isnull().all()
    without = sampled.predict(person, 50, 2, diseases=["D2", "D3"], paths=20_000)
    np.testing.assert_array_equal(risks.sel(bound="estimate"), without)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 30}, r"ages=\(38, 80\)"),
        ({"at_age": 20}, "covers ages 38 to 72"),
        ({"at_age": np.inf}, "at_age must be ages"),
        ({"at_age": None}, "at_age must be ages"),
        ({"at_age": "baseline"}, "not a number or a column"),
        ({"at_age": "site"}, "at_age must be ages"),
        ({"at_age": [50, 60]}, "2 ages for 1 people"),
        ({"at_age": {"nobody": 50}}, "indexed by person id"),
        ({"horizon": 0}, "positive number of years"),
        ({"horizon": []}, "positive number of years"),
        ({"horizon": "long"}, "positive number of years"),
        ({"washout": -1}, "washout"),
        ({"paths": 0}, "paths"),
        ({"seed": -1}, "seed"),
        ({"interval": 95}, "between 0 and 1"),
        ({"diseases": ["d2"]}, "no disease 'd2'.*'D2'"),
        ({"diseases": "D6"}, "history only"),
        ({"diseases": []}, "nothing to predict"),
        ({"endpoints": ["D2"]}, "maps"),
        ({"endpoints": {"none": []}}, "has no codes"),
        ({"endpoints": {"D2": ["D2", "D3"]}}, "Rename"),
    ],
)
def test_bad_questions_say_what_to_change(fit, options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        fit.predict(newcomers([]), **{"at_age": 50, "horizon": 5} | options)


def test_too_many_risks_for_memory_can_still_be_streamed(fit, tmp_path, monkeypatch):
    cohort = fit.model.cohort
    expected = fit.predict(cohort, "entry", [1, 5]).to_series()
    monkeypatch.setattr(prediction, "MAX_CELLS", 100)
    monkeypatch.setattr(predictor_module, "_PEOPLE_AT_ONCE", 4)
    with pytest.raises(dx.DxtopicsError, match="write_risks"):
        fit.predict(cohort, "entry", [1, 5])
    fit.write_risks(tmp_path / "risks.parquet", cohort, "entry", [1, 5])
    written = pd.read_parquet(tmp_path / "risks.parquet").set_index(["person", "disease", "horizon"])["risk"]
    assert list(written.index) == list(expected.index)
    np.testing.assert_array_equal(written, expected)


def test_a_horizon_past_the_grid_is_blank_for_that_person_alone(fit, tmp_path):
    cohort, ages = newcomers([], size=3), [50.0, 65.0, 69.5]
    with pytest.warns(dx.DxtopicsWarning, match=r"outside it for 2 of 3 people.*ages=\(38, 80\)"):
        risks = fit.predict(cohort, ages, [5, 10], diseases="D2")
    assert risks[:, 0].isnull().to_numpy().tolist() == [[False, False], [False, True], [True, True]]
    np.testing.assert_array_equal(risks[:2, :, :1], fit.predict(cohort.take([0, 1]), ages[:2], 5, diseases="D2"))
    with pytest.warns(dx.DxtopicsWarning, match="outside it for 2 of 3"):
        fit.write_risks(tmp_path / "risks.csv", cohort, ages, [5, 10], diseases="D2")


def test_ages_far_from_the_training_follow_up_get_no_risk(fit):
    narrow = dx.Fit(replace(fit.design, known_ages=(38, 60)), fit.idata)
    with pytest.warns(dx.DxtopicsWarning, match="covers ages 38 to 60.*Too few of the training people"):
        risks = narrow.predict(newcomers([], size=2), [50, 58], 5, diseases="D2")
    assert risks.isnull().to_numpy().ravel().tolist() == [False, True]
