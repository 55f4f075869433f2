import numpy as np
import pytest
from prediction_oracle import awkward_fit, fit_at, planted_cohort
from scipy.stats import binom, pearsonr

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.studies.scores import score_weights
from dxtopics.models.topics.parameters import Layout


def residuals(cohort, design, start, stop):
    """(person, disease): observed less expected between two ages, one disease, year and sex at a time."""
    people, found = cohort.people, np.zeros((len(cohort), len(design.diseases)))
    sex = people["sex"].astype(object).fillna("").to_numpy()
    for d, code in enumerate(design.diseases[:-1]):
        onset = cohort.diagnoses[cohort.diagnoses["code"] == code].set_index("person")["age"].reindex(people["person"])
        eligible = ~people["person"].isin(cohort.unknown_onset.query("code == @code")["person"]).to_numpy()
        eligible &= np.array([not each or design.single_sex[d] in ("", each) for each in sex])
        for year in range(70):
            time = eligible * (np.minimum(np.fmin(stop, onset.to_numpy()), year + 1) - np.maximum(start, year)).clip(0)
            case = eligible * ((onset > np.maximum(start, year)) & (onset <= np.minimum(stop, year + 1))).to_numpy()
            for same in (sex == "female", sex == "male", sex == ""):
                if (exposure := people["weight"] @ (time * same)) > 0:
                    found[same, d] += (case - time * (people["weight"] @ (case * same)) / exposure)[same]
    return found


@pytest.mark.filterwarnings("ignore:Scores compare")
@pytest.mark.parametrize("seed", [1, 2])
def test_scores_are_observed_less_expected_the_slow_way(seed):
    fit = awkward_fit(seed)
    cohort, weights = fit.model.cohort, score_weights(fit).to_numpy()
    entry, exit_ = cohort.people[["entry_age", "exit_age"]].to_numpy().T
    both = residuals(cohort, fit.design, 0 * entry, entry) + residuals(cohort, fit.design, entry, exit_)
    np.testing.assert_allclose(fit.scores(cohort), np.where(weights.any(1), both @ weights.T, np.nan), atol=1e-9)
    assert not weights[:, -1].any()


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
