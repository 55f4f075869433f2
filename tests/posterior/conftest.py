import warnings

import matplotlib
import pytest
from topic_count import clear_topics

import dxtopics as dx

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def people():
    """Training and held-out people, from the model with two clear topics."""
    return clear_topics(600, 10, 2, seed=0).split(0.5)


@pytest.fixture(scope="session")
def model(people):
    return dx.TopicModel(people[0], 2, bin_width=4, ages=(30, 82), min_cases=1)


@pytest.fixture(scope="session")
def methods(model, people):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The chains have not converged")
        return dx.compare_methods(model, people[1], options={"nuts": {"chains": 2, "draws": 400, "tune": 100}})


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
