"""Recognising people that a fit has already seen."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Ints
from dxtopics.cohort import Cohort
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.at_risk import after_entry
from dxtopics.models.topics.people.survey import cohort_digest


def seen_people(cohort: Cohort, digests: Collection[str | None], model: TopicModel | None) -> Flags:
    """(person,): who is among the model's people. Without those, only a whole cohort is recognised, by its digest."""
    if cohort_digest(cohort) in digests:
        return np.ones(len(cohort), dtype=bool)
    if model is not None and isinstance(model.source, Cohort):
        rows = pd.Index(model.source.people["person"]).get_indexer(cohort.people["person"])
        if (shared := rows >= 0).any():
            # Unrelated cohorts often share ids such as 1, 2, 3, so it takes the same diagnoses too.
            trained = model.source.take(np.sort(rows[shared]))
            ours, theirs = (_new_diagnoses(each) for each in (cohort.take(shared), trained))
            if np.isin(ours, theirs).sum() > len(ours) / 2:
                return np.asarray(shared)
    return np.zeros(len(cohort), dtype=bool)


def _new_diagnoses(cohort: Cohort) -> Ints:
    rows = cohort.diagnoses.loc[after_entry(cohort), ["person", "code", "age"]]
    return np.asarray(pd.util.hash_pandas_object(rows, index=False))
