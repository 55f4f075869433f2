import pytest
from topic_oracle import planted_cohort

import dxtopics as dx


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
