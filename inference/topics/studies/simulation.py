"""Cohorts drawn from a fit or from a prior."""

import numpy as np

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.conforming import conform

MAX_PEOPLE = 20_000_000


def simulate(source: Fitted | TopicModel, people: Cohort | int = 1000, *, seed: int = 0) -> Cohort:
    """Draw a cohort from a fit's topics (at its mode, or one posterior draw), or from one draw of a model's prior.

    Args:
        source: A fit or a model. A model's prior uses fixed scales.
        people: A count of new people, who have no history and are followed over the whole age grid. Or a cohort,
            whose people keep their ids, entry, history at entry, covariates and censoring, and get new outcomes.
        seed: The same seed gives the same cohort.
    """
    rng = np.random.default_rng(seed)
    if isinstance(source, Fitted):
        z = source.draws.chains[rng.integers(source.draws.chains.shape[0]), rng.integers(source.draws.chains.shape[1])]
    elif isinstance(source, TopicModel):
        z = Layout(source.design).draw_prior(rng)
    else:
        raise DxtopicsError(f"simulate needs a fit or a TopicModel, not a {type(source).__name__}.")
    if isinstance(people, int | np.integer):
        if not 1 <= people <= MAX_PEOPLE:
            raise DxtopicsError(f"people must be a cohort or a count from 1 to {MAX_PEOPLE:,}, not {people:,}.")
        people = new_people(source.design, int(people), rng)
    return replicate(conform(people, source.design), source.design, Layout(source.design).tables(z), rng)
