"""Cohorts that are common in practice, and whose right risks are known."""

import numpy as np
import pytest
from topic_oracle import make_cohort, planted_cohort

import dxtopics as dx

MONTH = 30 / 365.25


@pytest.mark.parametrize("shortest", [MONTH, MONTH / 3])
def test_a_month_of_follow_up_gives_the_mortality_that_was_observed(shortest):
    rng, size = np.random.default_rng(0), 20_000
    entry, life, stay = (
        rng.uniform(60, 80, size),
        rng.exponential(MONTH / 0.227, size),
        rng.uniform(shortest, MONTH, size),
    )
    people = {"entry_age": entry, "exit_age": entry + np.minimum(life, stay), "died": life < stay}
    cohort = make_cohort(people, [(row, "X", (entry[row] + people["exit_age"][row]) / 2) for row in range(500)])
    risks = dx.fit(dx.TopicModel(cohort, 1)).predict(cohort.take(range(2000)), "entry", shortest, diseases="death")
    assert float(risks.mean()) == pytest.approx((life < shortest).mean(), rel=0.03)


def test_ages_far_beyond_the_training_people_get_no_risk():
    everyone = dx.nafld()
    people = everyone.people
    cut = people.assign(died=people["died"] & (people["exit_age"] <= 70), exit_age=people["exit_age"].clip(upper=70))
    cohort = dx.Cohort(cut, everyone.diagnoses.query("age <= 70")).take(people["entry_age"] < 70)
    fit = dx.fit(dx.TopicModel(cohort, 3, history_only="nafld", ages=(18, 110)), restarts=0)
    with pytest.warns(dx.DxtopicsWarning, match="75"):
        risks = fit.predict(everyone.take(range(300)), "entry", 10, diseases="death")[:, 0, 0]
    assert (risks.isnull() == (risks["at_age"] > 65)).all()


def test_mortality_goes_on_rising_in_the_oldest():
    fit = dx.fit(dx.TopicModel(dx.nafld(), 3, history_only="nafld", ages=(18, 110)), restarts=0)
    assert (fit.hazards().sel(disease="death", age=slice(80, None)).diff("age") > 0).all()


def test_a_disease_that_only_one_sex_has_is_recognised_unless_the_user_says_otherwise():
    people = {"entry_age": np.full(2000, 50.0), "exit_age": 70.0, "sex": np.resize(["male", "female"], 2000)}
    ages = np.random.default_rng(0).uniform(50, 70, 2000)
    rows = {"prostate": range(0, 818, 2), "rare": range(0, 40, 2), "breast": [0, *range(1, 800, 2)]}
    cohort = make_cohort(people, [(row, code, ages[row]) for code, its in rows.items() for row in its])
    with pytest.warns(dx.DxtopicsWarning, match=r"'prostate' \(male\)"):
        model = dx.TopicModel(cohort, 1)
    assert dict(zip(model.design.codes, model.design.single_sex, strict=True)) == {
        "breast": "",
        "prostate": "male",
        "rare": "",
    }
    man, woman = dx.fit(model).predict(cohort.take([1998, 1999]), 50, 10, diseases="prostate").to_numpy().ravel()
    assert woman == 0 and man == pytest.approx(0.2, abs=0.03)
    assert dx.TopicModel(cohort, 1, both_sexes="prostate").design.single_sex == ("", "", "")


@pytest.mark.parametrize("spread", [0, 0.5])
def test_a_stratum_of_many_levels_is_shrunk_as_far_as_they_are_alike(spread):
    cohort, _ = planted_cohort(4000, 60, 3, seed=0)
    rng, site, rows = np.random.default_rng(0), np.arange(4000) % 50, cohort.diagnoses
    recorded = (np.exp(spread * rng.normal(size=(50, 60))) / np.exp(2 * spread))[
        site[rows["person"].cat.codes], rows["code"].cat.codes
    ]
    train, test = dx.Cohort(cohort.people.assign(site=site), rows[rng.random(len(rows)) < recorded]).split(0.5)
    plain, by_site = (
        dx.fit(dx.TopicModel(train, 3, strata=strata, ages=(30, 82)), restarts=0, direct_effects=False)
        for strata in ([], ["site"])
    )
    assert by_site.design.strata[-1].sd == pytest.approx(max(spread, 0.1), abs=0.1)
    gain = float((by_site.log_likelihood(test) - plain.log_likelihood(test)).sum()) / len(test.diagnoses)
    assert gain > (0.01 if spread else -0.002)
