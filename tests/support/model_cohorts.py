"""Cohorts drawn from the topic model itself, whose parameters are known."""

from dataclasses import replace

import numpy as np
from planted import make_cohort

import dxtopics as dx
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.parameters import Layout


def clear_topics(people, diseases, topics, seed):
    """A cohort from the model, with disease d in topic d % topics."""
    table, diagnoses, _ = make_cohort(300, diseases, topics, seed=0)
    template = dx.TopicModel(dx.read_cohort(diagnoses, people=table), topics, min_cases=0, bin_width=2, ages=(30, 82))
    design = replace(template.design, base=np.full(diseases, -4.5))
    layout, rng = Layout(design), np.random.default_rng(seed)
    values = layout.values(0.5 * rng.normal(size=layout.size))
    values["affinity"][:] = 3 * (np.arange(diseases)[:, None] % topics == np.arange(topics)) - 1.5
    values["topic_level"][:], values["baseline"][:], values["carryover"][:] = 0, 0, 0
    return replicate(new_people(design, people, rng), design, layout.tables(layout.standardise(values)), rng)
