from dataclasses import replace

import numpy as np
import pytest
from prediction_oracle import awkward_fit, exact_risks, fit_at
from topic_oracle import make_cohort

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.models.topics.parameters import Layout


def test_explain_takes_each_diagnosis_away():
    fit, codes = awkward_fit(0, ages=(38, 72)), [f"D{code}" for code in range(7)]
    people = {"entry_age": [40.0], "exit_age": 70.0, "sex": "female", "site": "north", "bmi": 27.0, "smokes": "no"}
    history = {"D5": 49.0, "D3": 42.0, "D6": 30.0, "D4": 55.0}

    def cohort(*without):
        return make_cohort(people, [(0, *pair) for pair in history.items() if pair[0] not in without], all_codes=codes)

    table = fit.explain(cohort(), "p0", "D2", 50, 3)
    assert sorted(table.index[:-1]) == ["D3", "D5", "D6"]
    assert table["difference"][:-1].is_monotonic_decreasing
    for without, found in zip(
        [[], *([code] for code in table.index[:-1]), history],
        [table["risk"].iloc[0], *table["risk_without"]],
        strict=True,
    ):
        assert found == pytest.approx(
            exact_risks(fit.design, fit.draws.centre, cohort(*without), 0, 50, 3, [["D2"]])[0], rel=4e-3
        )

    sampled = fit_at(
        fit.model, fit.draws.centre + 0.1 * np.random.default_rng(0).normal(size=(20, len(fit.draws.centre))), "nuts"
    )
    table = sampled.explain(cohort(), "p0", "both", 50, 3, endpoints={"both": ["D2", "D4"]}, washout=2, interval=0.9)
    assert sorted(table.index[:-1]) == ["D3", "D6"]
    assert ((table["ratio_lower"] < table["ratio"]) & (table["ratio"] < table["ratio_upper"])).all()
    assert list(fit.explain(cohort(*history), "p0", "D2", 50, 3)["ratio"]) == [1]
    for question, message in (
        (("D5", 50, 3), "not at risk"),
        (("D2", 39, 3), "not alive"),
        (("D2", 50, [1, 2]), "one"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            fit.explain(cohort(), "p0", *question)


def test_covariate_effects_are_contrasts_with_intervals(fitted):
    table = fitted.covariate_effects()
    gamma = fitted.layout.values(fitted.draws.centre)["covariate_effect"][0]
    np.testing.assert_allclose(table["effect"], gamma - gamma.mean())
    np.testing.assert_allclose(table["topic_weight_ratio_upper"], np.exp(table["upper"]))
    assert ((table["lower"] < table["effect"]) & (table["effect"] < table["upper"])).all()
    assert (table["lower"] > 0).any()
    np.testing.assert_allclose(fitted.covariate_effects(None, reference=1)["effect"], gamma - gamma[1])


def test_levels_of_a_category_are_set_against_their_average():
    model = dx.TopicModel(awkward_fit(0).model.cohort, 2, covariates=["smokes", "site"], min_cases=1)
    fit = fit_at(model, np.random.default_rng(0).normal(size=Layout(model.design).size))
    table = fit.covariate_effects(None)
    assert list(table["per"].unique()) == ["against no", "against the average level"]
    np.testing.assert_allclose(table["effect"].unstack().filter(like="site", axis=0).sum(), 0, atol=1e-12)


def test_a_disease_that_is_never_recorded_is_flagged_until_declared(fitted, halves):
    test = halves[1]
    blind = Cohort(test.people, test.diagnoses[test.diagnoses["code"] != "D0003"])
    assert fitted.never_recorded(test).empty
    assert fitted.never_recorded(blind.take([0, 1])).empty
    flagged = fitted.never_recorded(blind)
    assert list(flagged.index) == ["D0003"]
    assert flagged["expected"].item() == pytest.approx((test.diagnoses["code"] == "D0003").sum(), rel=0.3)
    with pytest.warns(dx.DxtopicsWarning, match="never records 1 of"):
        fitted.recalibrate(blind)
    declared = blind.with_ineligible(flagged.index)
    assert fitted.never_recorded(declared).empty
    assert fitted.recalibrate(declared).idata["aggregates"]["base_shift"].sel(disease="D0003") == 0


def test_recalibration_recovers_shifted_base_rates_and_changes_nothing_else(fitted, tmp_path):
    shift = np.resize([-0.7, 0, 0.6], len(fitted.design.base))
    elsewhere = dx.simulate(dx.Fit(replace(fitted.design, base=fitted.design.base + shift), fitted.idata), 6000)
    before = fitted.design.base.copy()
    fitted.recalibrate(elsewhere).save(tmp_path / "moved.nc")
    moved = dx.load(tmp_path / "moved.nc")
    np.testing.assert_allclose(moved.design.base - before, shift, atol=0.15)
    np.testing.assert_array_equal(fitted.design.base, before)
    np.testing.assert_allclose(moved.draws.centre, fitted.draws.centre)
    np.testing.assert_array_equal(moved.loadings(), fitted.loadings())
    assert moved.hazards(interval=0.9).notnull().all()
    assert "base_shift" not in fitted.idata["aggregates"]
    with pytest.warns(dx.DxtopicsWarning, match="trained on"):
        table = dx.evaluate(moved, elsewhere, 50, 30, paths=32).table
    assert table["observed_over_expected"].between(0.85, 1.15).all()
