"""Building a model: what is frozen, and what is refused."""

import numpy as np
import pytest
from topic_oracle import awkward_cohort, make_cohort

import dxtopics as dx


def changed(cohort, **columns):
    return dx.Cohort(cohort.people.assign(**columns), cohort.diagnoses, cohort.unknown_onset, cohort.codes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_topics": 9}, r"more topics \(9\) than diseases \(8\)"),
        ({"n_topics": 0}, "n_topics must be a whole number"),
        ({"n_topics": 2.5}, "n_topics must be a whole number"),
        ({"n_topics": 10**6}, "from 1 to 128"),
        ({"covariates": ["height"]}, "no column 'height'"),
        ({"covariates": ["censor_age"]}, "not known at entry"),
        ({"covariates": ["died"]}, "not known at entry"),
        ({"strata": ["region"]}, "no column 'region'"),
        ({"diseases": ["D1", "nope"]}, "no code 'nope'"),
        ({"history_only": "nope"}, "no code 'nope'"),
        ({"history_only": "death"}, "no code 'death'"),
        ({"diseases": ["D1"], "history_only": "D1"}, "both diseases= and history_only="),
        ({"min_cases": 1000}, "No disease has 1000 first diagnoses"),
        ({"bin_width": 0}, "bin_width must be"),
        ({"bin_width": 0.01}, "limit is 1,500"),
        ({"ages": (60, 50)}, "Ages must rise"),
        ({"ages": (0, 10)}, "holds no follow-up"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(dx.DxtopicsError, match=message):
        dx.TopicModel(awkward_cohort(0), **{"n_topics": 2, "min_cases": 1, **options})


def test_bad_people_name_their_cause():
    cohort = awkward_cohort(0)
    gaps = cohort.people["bmi"].where(cohort.people.index > 2, np.inf)
    for bad, options, message in [
        (cohort.take([]), {}, "empty"),
        (cohort.people, {}, "needs a cohort from read_cohort, not a DataFrame"),
        (changed(cohort, bmi=gaps), {"covariates": "bmi"}, "'bmi' is infinite for 3 of 40 people"),
        (changed(cohort, bmi=27.1), {"covariates": "bmi"}, "the same for everyone"),
        (changed(cohort, exit_age=cohort.people["entry_age"]), {}, "Nobody in the cohort has any follow-up"),
    ]:
        with pytest.raises(dx.DxtopicsError, match=message):
            dx.TopicModel(bad, 2, min_cases=1, **options)


def test_a_model_too_large_is_refused_before_it_is_built():
    names = [f"D{number}" for number in range(15_000)]
    cohort = make_cohort({"entry_age": [0.0], "exit_age": [100.0]}, [(0, "D1", 5.0)], all_codes=names)
    with pytest.raises(dx.DxtopicsError, match="above the limit of 100,000,000 hazards"):
        dx.TopicModel(cohort, 100, min_cases=0)


@pytest.mark.parametrize(
    "options", [{"affinity": -1}, {"lengthscale": 0}, {"baseline": None}, {"carryover_mean": np.nan}]
)
def test_priors_must_be_usable_numbers(options):
    with pytest.raises(dx.DxtopicsError, match=next(iter(options))):
        dx.Priors(**options)


def test_unknown_methods_and_options_are_refused(model):
    with pytest.raises(dx.DxtopicsError, match="Unknown method 'gibbs'"):
        dx.fit(model, "gibbs")
    with pytest.raises(dx.DxtopicsError, match="no option 'draws'"):
        dx.fit(model, draws=10)


def test_rare_codes_are_left_out_and_reported():
    diagnoses = [(row, "common", 55.0) for row in range(12)] + [(0, "rare", 55.0)]
    model = dx.TopicModel(make_cohort({"entry_age": np.full(30, 50.0), "exit_age": 60.0}, diagnoses), 1)
    assert (model.design.diseases, model.left_out) == (("common",), ["rare"])
    assert "left out of the model: 1" in repr(dx.fit(model))


def test_the_base_rate_counts_only_time_at_risk():
    cohort = make_cohort({"entry_age": np.full(3, 50.0), "exit_age": 60.0}, [(0, "I10", 55.0)])
    crude = dx.TopicModel(cohort, 1, min_cases=1).crude
    assert crude.cases / crude.exposure == pytest.approx(0.04)


def test_the_gaussian_process_basis_has_the_stated_covariance(model):
    ages, basis = model.design.grid.ages, model.design.age_basis
    line = (ages - ages.mean()) / 15
    stated = np.exp(-0.5 * ((ages[:, None] - ages) / 12) ** 2) + np.outer(line, line)
    np.testing.assert_allclose(basis @ basis.T, stated, atol=0.01)


def test_new_people_get_the_frozen_scaling_and_levels():
    cohort = awkward_cohort(0)
    fit = dx.fit(dx.TopicModel(cohort, 2, covariates="BMI", strata="site", min_cases=1), restarts=0)
    np.testing.assert_allclose(fit.log_likelihood(cohort.take([3, 1])), fit.log_likelihood()[[3, 1]])
    with pytest.raises(dx.DxtopicsError, match="holds 'east', but the model was built with"):
        fit.log_likelihood(changed(cohort, site="east"))
    with pytest.warns(dx.DxtopicsWarning, match="person-years of 40 people lie outside the model's ages"):
        assert np.isfinite(fit.log_likelihood(changed(cohort, exit_age=90.0))).all()


def test_the_digest_ignores_order_but_not_content(planted):
    train = planted[0]

    def digest(cohort):
        return dx.TopicModel(cohort, 1).survey.digest

    assert digest(train) == digest(train.take(np.arange(len(train))[::-1]))
    assert digest(train) != digest(dx.Cohort(train.people, train.diagnoses.iloc[1:]))
