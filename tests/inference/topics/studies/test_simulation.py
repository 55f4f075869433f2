"""Simulated cohorts follow the likelihood, and keep what the model conditions on."""

import numpy as np
import pandas as pd
import pytest
from topic_oracle import awkward_model

import dxtopics as dx
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.histories import censoring_ages, replicate
from dxtopics.models.topics.parameters import Layout


def test_the_score_has_mean_zero_under_the_simulator():
    """If the simulator and the kernel describe different models, some gradient drifts away from zero."""
    model, z = awkward_model(6)
    layout, rng = Layout(model.design), np.random.default_rng(0)
    scores = []
    for _ in range(400):
        drawn = replicate(model.cohort, model.design, layout.tables(z), rng)
        scores.append(e_step(dx.TopicModel.from_design(drawn, model.design).shards, layout, z, False).score)
    scores = np.array(scores)
    varying = scores.std(0) > 0
    statistic = scores.mean(0)[varying] / scores.std(0)[varying] * np.sqrt(len(scores))
    assert np.abs(statistic).max() < 4 and statistic.std() < 1.4


def test_a_replica_keeps_entry_history_and_ineligibility():
    model, _ = awkward_model(7)
    cohort = model.cohort
    for seed in range(10):
        drawn = dx.simulate(model, cohort, seed=seed)

        def history(each):
            rows = each.diagnoses.astype({"person": str, "code": str}).merge(each.people)
            return rows.loc[rows["age"] <= rows["entry_age"], ["person", "code", "age"]].reset_index(drop=True)

        pd.testing.assert_frame_equal(history(drawn), history(cohort))
        rows = drawn.diagnoses.astype({"person": str}).merge(drawn.people)
        new = rows[rows["age"] > rows["entry_age"]]
        assert (rows["age"] <= rows["exit_age"]).all() and not rows.duplicated(["person", "code"]).any()
        assert not ((new["code"] == "D0") & (new["sex"] == "male")).any()
        assert drawn.diagnoses.merge(drawn.unknown_onset).empty
        dead = drawn.people[drawn.people["died"]]
        assert (dead["exit_age"] > dead["recruitment_age"]).all()


def test_replicas_of_a_real_cohort_have_its_deaths_and_diagnoses():
    cohort = dx.nafld()
    fit = dx.fit(dx.TopicModel(cohort, 3, history_only="nafld"), restarts=0)
    drawn = [
        dx.TopicModel.from_design(dx.simulate(fit, cohort, seed=seed), fit.design).crude.cases for seed in range(5)
    ]
    assert np.mean(drawn, 0)[-1] == pytest.approx(cohort.people["died"].sum(), rel=0.05)
    assert np.mean(drawn, 0).sum() == pytest.approx(fit.model.crude.cases.sum(), rel=0.03)


def test_unknown_censoring_is_drawn_from_the_censoring_distribution():
    rng = np.random.default_rng(0)
    censoring, death = rng.uniform(0, 10, 20_000), rng.exponential(8, 20_000)
    people = pd.DataFrame({"entry_age": 50.0, "exit_age": 50 + np.minimum(censoring, death), "died": death < censoring})
    ends = censoring_ages(people, rng)
    assert (ends >= people["exit_age"]).all()
    np.testing.assert_allclose(np.quantile(ends - 50, [0.1, 0.5, 0.9]), [1, 5, 9], atol=0.1)


def test_new_people_round_trip_through_files_and_refit_to_the_same_topics(fit, tmp_path):
    drawn = dx.simulate(fit, 6000, seed=1)
    pd.testing.assert_frame_equal(drawn.diagnoses, dx.simulate(fit, 6000, seed=1).diagnoses)
    assert set(drawn.people["entry_age"]) == {fit.design.grid.start}
    drawn.write(tmp_path)
    again = dx.fit(dx.TopicModel(dx.read_cohort(tmp_path), 3, covariates="score1"), restarts=0)
    assert pd.crosstab(again.assignments(), fit.assignments()).max().sum() == len(fit.design.diseases)


@pytest.mark.parametrize("people", [0, 10**9, "many"])
def test_bad_counts_are_refused(fit, people):
    with pytest.raises(dx.DxtopicsError, match="cohort"):
        dx.simulate(fit, people)
