from dataclasses import replace

import numpy as np
import pytest
from prediction_oracle import awkward_fit, exact_risks, fit_at, planted_cohort, planted_tables
from scipy.stats import binom, pearsonr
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
    np.testing.assert_allclose(table["ratio_upper"], np.exp(table["upper"]))
    assert ((table["lower"] < table["effect"]) & (table["effect"] < table["upper"])).all()
    assert (table["lower"] > 0).any()
    np.testing.assert_allclose(fitted.covariate_effects(None, reference=1)["effect"], gamma - gamma[1])


def test_levels_of_a_category_are_set_against_their_average():
    model = dx.TopicModel(awkward_fit(0).model.cohort, 2, covariates=["smokes", "site"], min_cases=1)
    fit = fit_at(model, np.random.default_rng(0).normal(size=Layout(model.design).size))
    table = fit.covariate_effects(None)
    assert list(table["per"].unique()) == ["against no", "against the average level"]
    np.testing.assert_allclose(table["effect"].unstack().filter(like="site", axis=0).sum(), 0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Scores compare")
def test_scores_are_observed_less_expected_the_slow_way():
    fit = awkward_fit(1)
    cohort, design = fit.model.cohort, fit.design
    people, expected = cohort.people, np.zeros((len(cohort), len(design.diseases)))
    sex = people["sex"].astype(object).fillna("").to_numpy()
    for d, code in enumerate(design.diseases[:-1]):
        onset = cohort.diagnoses[cohort.diagnoses["code"] == code].set_index("person")["age"].reindex(people["person"])
        eligible = ~people["person"].isin(cohort.unknown_onset.query("code == @code")["person"]).to_numpy()
        eligible &= np.array([not each or design.single_sex[d] in ("", each) for each in sex])
        entry, stop = people["entry_age"].to_numpy(), np.fmin(people["exit_age"].to_numpy(), onset.to_numpy())
        for year in range(100):
            time = eligible * (np.minimum(stop, year + 1) - np.maximum(entry, year)).clip(0)
            case = eligible * ((onset > np.maximum(entry, year)) & (onset <= year + 1)).to_numpy()
            for same in (sex == "female", sex == "male", sex == ""):
                if (exposure := people["weight"] @ (time * same)) > 0:
                    expected[same, d] += (case - time * (people["weight"] @ (case * same)) / exposure)[same]
    np.testing.assert_allclose(fit.scores(cohort), expected @ fit.loadings().to_numpy().T, atol=1e-9)


def test_scores_of_hundreds_of_diseases_sum_to_zero_within_each_sex():
    cohort = planted_cohort(600, seed=0, diseases=300)
    model = dx.TopicModel(cohort, 2, min_cases=1)
    scores = fit_at(model, np.random.default_rng(0).normal(size=Layout(model.design).size)).scores().to_numpy()
    np.testing.assert_allclose(scores[cohort.people["sex"] == "male"].sum(0), 0, atol=1e-8)
    assert scores.std() > 0.5


def test_scoring_a_few_people_warns(fitted, halves):
    with pytest.warns(dx.DxtopicsWarning, match="Score the whole study"):
        fitted.scores(halves[1].take([0]))


def test_null_variants_keep_their_false_positive_rate(fitted):
    population, rng, size, trials = planted_cohort(20_000, seed=0), np.random.default_rng(0), 1500, 200
    assert min(pearsonr(population.people["score1"], fitted.scores(population).T, axis=-1).pvalue) < 1e-10
    hits = {"inside a covariate": [], "follow-up": [], "raw counts": []}
    for _ in range(trials):
        study, variant = population.take(rng.choice(20_000, size, replace=False)), rng.binomial(2, 0.3, size)
        people, diagnoses = study.people, study.diagnoses
        exit_ = np.minimum(people["exit_age"], 74 + rng.choice([-3, 3]) * (variant - 1) - rng.uniform(0, 10, size))
        seen = diagnoses[diagnoses["age"] <= exit_.to_numpy()[diagnoses["person"].cat.codes]]
        for name, cohort in (
            ("inside a covariate", Cohort(people.assign(score1=people["score1"] + 3 * variant), diagnoses)),
            (
                "follow-up",
                Cohort(people.assign(exit_age=exit_, died=people["died"] & (exit_ == people["exit_age"])), seen),
            ),
        ):
            hits[name].extend(pearsonr(variant, fitted.scores(cohort).to_numpy().T, axis=-1).pvalue < 0.05)
        hits["raw counts"].append(
            pearsonr(variant, np.bincount(seen["person"].cat.codes, minlength=size)).pvalue < 0.05
        )
    lowest, highest = binom.interval(0.99, 3 * trials, 0.05)
    assert lowest <= sum(hits["inside a covariate"]) <= highest
    assert lowest <= sum(hits["follow-up"]) <= highest
    assert np.mean(hits["raw counts"]) > 0.5


def clusters_of(fit, truth):
    by_cluster = fit.loadings().to_pandas().T.groupby(truth.set_index("code")["cluster"]).mean()
    return by_cluster.idxmax()


def test_topics_are_matched_across_ages_and_diseases(fitted):
    diagnoses, people, truth = planted_tables(5000, seed=0)
    older = dx.read_cohort(diagnoses, people, entry=45).split(0.5)[1]
    other = dx.fit(dx.TopicModel(older, 3, diseases=truth["code"][2:], bin_width=2), restarts=0)
    table = fitted.match_topics(other)
    assert table.attrs["shared_diseases"] == 17
    assert (table["similarity"] > 0.8).all()
    assert list(clusters_of(fitted, truth)[table["topic"]]) == list(clusters_of(other, truth)[table["other_topic"]])
    np.testing.assert_allclose(fitted.match_topics(fitted)["similarity"], 1)


def test_unrelated_topics_stay_unmatched(fitted):
    other = dx.fit(dx.TopicModel(planted_cohort(2000, seed=5, clusters=2), 2), restarts=0)
    table = fitted.match_topics(other)
    assert len(table) == 5
    assert table["similarity"].isna().all()
    assert len(fitted.match_topics(other, min_similarity=-1)) == 3
    with pytest.raises(dx.DxtopicsError, match="share 1 diseases"):
        fitted.match_topics(awkward_fit(0))


def test_hazard_ratios_are_against_the_whole_population(fitted):
    aggregates = fitted.idata["aggregates"].to_dataset()
    weights, beta = aggregates["people"] * aggregates["theta"].notnull().all("topic"), fitted.hazards().mean("sex")
    expected = (beta * weights).sum("age") / (beta * weights * aggregates["theta"]).sum(["age", "topic"])
    np.testing.assert_allclose(fitted.hazard_ratios(), expected, rtol=0.02)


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
