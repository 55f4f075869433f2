import matplotlib
import pytest
from prediction_oracle import planted_cohort

import dxtopics as dx

matplotlib.use("agg")


@pytest.fixture(scope="session")
def halves():
    """Training and test people with three planted clusters, deaths and a covariate."""
    return planted_cohort(5000, seed=0).split(0.5)


@pytest.fixture(scope="session")
def fitted(halves):
    return dx.fit(dx.TopicModel(halves[0], 3, covariates=["score1"], ages=(30, 82)), restarts=0)
