"""Cumulative incidence under the model, for people whose history is known."""

import math

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.paths import Rates, follow_group
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.hazards import bin_rates
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.shard import Shard


def path_risks(
    shard: Shard, ends: Floats, design: Design, tables: Tables, outcomes: Outcomes, paths: int, seed: int
) -> Floats:
    """(person, outcome, horizon): cumulative incidence from `shard.entry` to `ends` (person, horizon), in bins.

    The shard holds history only. The risk of an outcome that a person already has means nothing.
    """
    n_diseases = len(design.diseases)
    is_death = (np.arange(n_diseases) == n_diseases - 1) & design.has_death
    # With diseases ranked by how much they point to a topic, evenly spread draws give evenly spread evidence.
    order = np.ascontiguousarray(np.argsort(-tables.evidence[:n_diseases].T, axis=1, kind="stable"))
    lanes, topics = lanes_for(design.n_topics), np.arange(design.n_topics)[:, None]
    risks = np.zeros((len(ends), len(outcomes.diseases) + len(outcomes.endpoints), ends.shape[1]))
    for group, (contrasts, eligible) in enumerate(zip(shard.contrasts, shard.eligible, strict=True)):
        members = slice(*shard.group_start[group : group + 2])
        first, last = int(shard.entry[members].min()), math.ceil(ends[members].max())
        rate = bin_rates(design, tables, contrasts, np.arange(first, last)) * eligible
        rates = Rates(
            first,
            np.ascontiguousarray(outcomes.combine(rate).swapaxes(1, 2)),
            np.ascontiguousarray(rate[..., -1] * design.has_death),
            np.ascontiguousarray((rate * ~is_death)[:, topics, order].cumsum(2)),
            order,
            outcomes.combine(is_death),
        )
        follow_group(lanes, tables, rates, outcomes, shard, group, ends, paths, np.uint64(seed), risks)
    return risks
