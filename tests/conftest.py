"""Cohorts and fits that several folders of tests share."""

import warnings

import matplotlib
import prediction_oracle
import pytest
from model_cohorts import clear_topics
from topic_oracle import planted_cohort

import dxtopics as dx

matplotlib.use("agg")


@pytest.fixture(scope="session")
def planted():
    """Training people, held-out people and each code's cluster."""
    cohort, truth = planted_cohort(4000, 30, 3, seed=0)
    return *cohort.split(0.25), truth


@pytest.fixture(scope="session")
def model(planted):
    return dx.TopicModel(planted[0], 3, covariates=["score1"])


@pytest.fixture(scope="session")
def fit(model):
    return dx.fit(model, restarts=0)


@pytest.fixture(scope="session")
def halves():
    """Training and test people with three planted clusters, deaths and a covariate."""
    return prediction_oracle.planted_cohort(5000, seed=0).split(0.5)


@pytest.fixture(scope="session")
def fitted(halves):
    return dx.fit(dx.TopicModel(halves[0], 3, covariates=["score1"], ages=(30, 82)), restarts=0)


@pytest.fixture(scope="session")
def people():
    """Training and held-out people, from the model with two clear topics."""
    return clear_topics(600, 10, 2, seed=0).split(0.5)


@pytest.fixture(scope="session")
def small_model(people):
    return dx.TopicModel(people[0], 2, bin_width=4, ages=(30, 82), min_cases=1)


@pytest.fixture(scope="session")
def methods(small_model, people):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains have not converged")
        return dx.compare_methods(small_model, people[1], options={"nuts": {"chains": 2, "draws": 400, "tune": 100}})


@pytest.fixture(scope="session")
def em(methods):
    return methods.fits["em"]


@pytest.fixture(scope="session")
def advi(methods):
    return methods.fits["advi"]


@pytest.fixture(scope="session")
def nuts(methods):
    return methods.fits["nuts"]


@pytest.fixture
def copy_of():
    """Make a fit that a test may alter."""
    return lambda fit: dx.Fit(fit.design, fit.idata.copy(deep=True), fit.model)
