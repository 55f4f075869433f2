"""The simulated people behind the pinned saved fits, and the numbers by which those fits are recognised."""

import numpy as np
from topic_oracle import awkward_cohort, make_cohort

import dxtopics as dx


def pinned_model():
    cohort = awkward_cohort(0, size=200)
    options = {"covariates": ["bmi", "smokes"], "strata": ["site"], "history_only": ["D6"], "bin_width": 4}
    return dx.TopicModel(cohort, 2, **options)


def numbers(fit):
    people = {"entry_age": [42.0], "exit_age": [50.5], "died": [True], "sex": ["male"], "bmi": [31.0]}
    person = make_cohort(people | {"smokes": ["yes"], "site": ["west"]}, [(0, "D2", 40.0), (0, "D3", 47.2)])
    return {
        "log_likelihood": fit.log_likelihood(person).item(),
        "hazard": fit.hazards().mean().item(),
        "loading": fit.loadings()[0, 0].item(),
        "first_year_risk": fit.predict(person, 45, 1, diseases="D4").item(),
    }


def intervals(fit):
    return {
        "hazard_width": np.ptp(fit.hazards(0.9).to_numpy()[..., 1:], axis=-1).mean().item(),
        "upper_loading": fit.loadings(0.9)[0, 0, 2].item(),
        "lower_effect": fit.covariate_effects()["lower"].iloc[0].item(),
    }
