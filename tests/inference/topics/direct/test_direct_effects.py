"""Direct effects recover what was planted, invent nothing, and single out nobody."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from direct_cohorts import TARGET, examined_cohort, linked_cohort, scored_cohort

import dxtopics as dx
from dxtopics.inference.topics.direct import learning
from dxtopics.inference.topics.direct.shrinkage import shrink
from dxtopics.models.topics.direct.factor import Factor
from dxtopics.models.topics.direct.terms import count_features


def topics_alone(fit):
    return dx.Fit(fit.design, fit.idata.drop_nodes("direct_effects"), fit.model)


@pytest.fixture(scope="module")
def scored():
    cohort = scored_cohort(6000, 30, 3, seed=0, per_person=4, rate=0.006)
    rng = np.random.default_rng(0)
    cohort.people["diet"] = rng.choice(["fish", "meat", "plants"], len(cohort), p=[0.2, 0.5, 0.3])
    cohort.people["bmi"] = np.where(rng.random(len(cohort)) < 0.3, np.nan, rng.normal(27, 4, len(cohort)))
    return dx.fit(dx.TopicModel(cohort, 3, covariates=["prs", "diet", "bmi"]), restarts=0)


def test_a_score_acts_on_its_own_disease_and_no_other(scored):
    table = scored.direct_effects().query("kind == 'covariate'")
    found, others = table.loc["prs", TARGET], table.drop(("prs", TARGET))
    assert found["hazard_ratio"] == pytest.approx(1.6, rel=0.1)
    assert np.log(found["upper"] / found["lower"]) == pytest.approx(2 * 1.96 / np.sqrt(found["cases"]), rel=0.15)
    assert len(others) > 120
    assert 0.01 < ((others["lower"] > 1) | (others["upper"] < 1)).mean() < 0.1
    assert table.groupby("exposure")["per"].first().drop(["prs", "bmi"]).to_dict() == {
        "bmi=(missing)": "against the mean (27)",
        "diet=fish": "against meat",
        "diet=plants": "against meat",
    }


def test_a_contrast_is_the_mean_of_predictions_with_the_covariate_set(scored):
    people = scored.model.cohort.take(range(60))
    people.people["weight"] = np.linspace(1, 3, 60)
    table = scored.contrast(people, "PRS", (0, 1), 50, [1, 5], diseases=[TARGET, "D0000"], paths=64)
    for value, name in enumerate(["reference_risk", "risk"]):
        people.people["prs"] = value
        risks = scored.predict(people, 50, [1, 5], diseases=[TARGET, "D0000"], paths=64)
        weights = xr.DataArray(people.people["weight"].to_numpy(), dims="person")
        np.testing.assert_allclose(table[name], risks.weighted(weights).mean("person").to_numpy().ravel())
    found, null = table.loc[TARGET, 1], table.loc["D0000", 5]
    assert 1.4 < found["ratio_lower"] < found["ratio"] < found["ratio_upper"] < 1.85
    assert 0 < found["difference_lower"] < found["risk"] - found["reference_risk"] < found["difference_upper"]
    assert null["ratio"] == pytest.approx(1, abs=0.08)
    few = scored.contrast(people.take(range(9)), "diet", ("meat", "fish"), 50, 1, interval=None, paths=1)
    assert few.drop(columns="label").isna().all(axis=None)


@pytest.mark.parametrize(
    ("covariate", "values", "message"),
    [
        ("age", (1, 2), "not among this model's covariates"),
        ("prs", 1, "reference value and one to compare"),
        ("prs", ("low", "high"), "is a number"),
        ("prs", (0, np.nan), "is a number"),
        ("diet", ("meat", "air"), "no level 'air'"),
    ],
)
def test_bad_contrasts_say_what_to_change(scored, covariate, values, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        scored.contrast(scored.model.cohort, covariate, values, 50, 5)


def test_one_disease_leads_to_another():
    cohort = linked_cohort(6000, 30, 3, seed=0)
    fit = dx.fit(dx.TopicModel(cohort, 3), restarts=0)
    table = fit.direct_effects()
    assert table.index[0] == ("D0000", TARGET)
    assert 2 < table["lower"].iloc[0] < 3 < table["upper"].iloc[0] * 1.2
    person = cohort.diagnoses.query("code == 'D0000' and age < 50")["person"].astype(str)
    person = person[~person.isin(cohort.diagnoses.query("code == @TARGET")["person"].astype(str))].iloc[0]
    assert fit.explain(cohort, person, TARGET, 55, 1, paths=8).loc["D0000", "ratio"] == pytest.approx(3, rel=0.25)
    assert dx.plots.direct_effects(fit, 3).get_yticklabels()[0].get_text() == f"D0000 → {TARGET}"


def test_the_first_year_after_entry_is_calibrated_and_so_are_later_ones():
    train, test = examined_cohort(8000, seed=0).split(0.5)
    fit = dx.fit(dx.TopicModel(train, 1), restarts=0)
    entry = test.people["entry_age"].to_numpy()
    first, later = (fit.predict(test, entry + years, 1, paths=1).mean().item() for years in (0, 6))
    assert first == pytest.approx(1 - np.exp(-0.02) * (1 - 0.05 * (1 - np.exp(-1 / 0.7))), rel=0.07)
    assert later == pytest.approx(1 - np.exp(-0.02), rel=0.07)
    assert topics_alone(fit).predict(test, "entry", 1, paths=1).mean() < 0.6 * first


def test_nothing_is_invented_where_there_are_topics_alone(fitted):
    people = dx.simulate(fitted, 3000, seed=0)
    fit = dx.fit(dx.TopicModel(people, 3, covariates="score1"), restarts=0)
    links = fit.direct_effects().query("kind == 'diagnosis'")
    assert len(links) > 200
    assert ((links["lower"] > 1) | (links["upper"] < 1)).mean() < 0.02
    risks = [each.predict(people.take(range(200)), 45, 10, paths=32) for each in (fit, topics_alone(fit))]
    assert np.log(risks[0] / risks[1]).std() < 0.03


def test_shrinkage_spares_one_large_effect_among_many_null_ones():
    estimate = np.append(np.random.default_rng(0).normal(0, 0.05, 99), 0.47)
    precision, variance = shrink(estimate, np.full(100, 400.0), np.ones(100, dtype=bool))
    kept = 400 / (400 + precision)
    assert kept[-1] > 0.97
    assert np.median(kept) < 0.1
    assert variance[-1] == pytest.approx(1 / 400, rel=0.1)


@pytest.mark.parametrize("count", [9, 10])
def test_no_effect_rests_on_fewer_than_ten_people(count):
    cohort = examined_cohort(1500, seed=1)
    people, rows = cohort.people.assign(carrier=0.0), cohort.diagnoses.astype({"person": str, "code": str})
    # Some people have "first" and then "second", and others only one of them. The former alone among its cases carry.
    both, only_first, only_second = people[:count], people[20:60], people[60:100]
    people.loc[[*both.index, *only_first.index], "carrier"] = 1.0
    for who, code, years in (
        (both, "first", 1),
        (both, "second", 4),
        (only_first, "first", 1),
        (only_second, "second", 4),
    ):
        rows = pd.concat([rows, pd.DataFrame({"person": who["person"], "code": code, "age": who["entry_age"] + years})])
    fit = dx.fit(dx.TopicModel(dx.read_cohort(rows, people), 1, covariates="carrier"), restarts=0)
    table, factor = fit.direct_effects(), Factor.of(fit.idata)
    first, second, features = *map(fit.design.codes.index, ("first", "second")), count_features(factor.terms)
    saved = set(factor.source[factor.target == second])
    for exposure, source in (("first", features + 2 * first), ("carrier", features - 1)):
        assert ((exposure, "second") in table.index) == (source in saved) == (count >= 10)
    assert table["cases"].min() >= 10
    assert fit.idata["direct_effects"]["people"].min() >= 10


def test_the_order_of_people_does_not_matter_and_a_saved_fit_keeps_its_effects(fitted, halves, tmp_path):
    shuffled = halves[0].take(np.random.default_rng(0).permutation(len(halves[0])))
    again = topics_alone(fitted)
    learning.complete(again, dx.TopicModel.from_design(shuffled, fitted.design), True, 0)
    np.testing.assert_allclose(Factor.of(again.idata).effect, Factor.of(fitted.idata).effect, atol=1e-6)
    fitted.save(tmp_path / "fit.nc")
    loaded, few = dx.load(tmp_path / "fit.nc"), halves[1].take(range(20))
    pd.testing.assert_frame_equal(loaded.direct_effects(), fitted.direct_effects())
    np.testing.assert_array_equal(loaded.predict(few, "entry", 5), fitted.predict(few, "entry", 5))
    with pytest.raises(dx.DxtopicsError, match="holds no people"):
        loaded.direct_effects_to_pymc()


def test_they_can_be_skipped_and_an_interrupt_keeps_the_topics(small_model, monkeypatch):
    fit = dx.fit(small_model, restarts=0, direct_effects=False)
    with pytest.raises(dx.DxtopicsError, match="has no direct effects"):
        fit.direct_effects()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(dx.DxtopicsWarning, match="interrupted before its direct"):
        patch.setattr(learning, "learn_factor", interrupt)
        stopped = dx.fit(small_model, restarts=0)
    np.testing.assert_array_equal(stopped.draws.centre, fit.draws.centre)
    assert not stopped.converged
    assert "direct_effects" in dx.fit(small_model, start=stopped, restarts=0).idata
