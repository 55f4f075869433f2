"""Cumulative incidence under the model, for people whose history is known."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.direct.factor import Factor
from dxtopics.models.topics.future.ahead import Effects, mean_eta
from dxtopics.models.topics.future.arrivals import Arrivals
from dxtopics.models.topics.future.expected import expected_hazards
from dxtopics.models.topics.future.outlook import NO_EFFECTS, arranged
from dxtopics.models.topics.future.paths import follow_group
from dxtopics.models.topics.future.steps import Asked, Rates
from dxtopics.models.topics.hazards import bin_rates
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.shard import Shard


class Future(NamedTuple):
    """All that shapes the years ahead, apart from the topics' parameters, and the outcomes that are wanted."""

    design: Design
    outcomes: Outcomes
    effects: Effects
    arrivals: Arrivals | None

    @classmethod
    def of(
        cls, design: Design, tables: Tables, outcomes: Outcomes, factor: Factor | None, arrivals: Arrivals | None
    ) -> "Future":
        """`tables` are typical ones. They only rank and pool the codes."""
        if factor is None:
            return cls(design, outcomes, NO_EFFECTS, arrivals)
        arriving = np.zeros(len(design.history_only))
        if arrivals is not None:
            arriving = (arrivals.by_age * (softmax(tables.baseline, axis=1) @ arrivals.by_topic)).mean(0)
        rates = np.append(expit(design.base), arriving)
        return cls(
            design, outcomes, arranged(factor, design, rates, tables.evidence.argmax(1), outcomes.endpoints), arrivals
        )


def path_risks(shard: Shard, ends: Floats, future: Future, tables: Tables, paths: int, seed: int) -> Floats:
    """(person, outcome, horizon): cumulative incidence from `shard.entry` to `ends` (person, horizon), in bins.

    The shard holds history only. The risk of an outcome that a person already has means nothing.
    """
    design, outcomes, effects, arrivals = future
    n_diseases, n_codes = len(design.diseases), len(design.diseases if arrivals is None else design.codes)
    is_death = (np.arange(n_codes) == n_diseases - 1) & design.has_death
    rows = Outcomes(np.arange(n_codes), np.pad(outcomes.endpoints, ((0, 0), (0, n_codes - n_diseases))))
    wanted = np.concatenate([outcomes.diseases, n_codes + np.arange(len(outcomes.endpoints))])
    asked = Asked(wanted, rows.combine(is_death)[wanted], rows.endpoints)
    # With codes ranked by how much they point to a topic, evenly spread draws give evenly spread evidence.
    order = np.ascontiguousarray(np.argsort(-tables.evidence[:n_codes].T, axis=1, kind="stable"))
    lanes, topics = lanes_for(design.n_topics), np.arange(design.n_topics)[:, None]
    risks = np.zeros((len(ends), len(wanted), ends.shape[1]))
    for group, (contrasts, eligible) in enumerate(zip(shard.contrasts, shard.eligible, strict=True)):
        members, sex = slice(*shard.group_start[group : group + 2]), float(contrasts[0]) if design.has_sex else 0.0
        ages = np.arange(int(shard.entry[members].min()), math.ceil(ends[members].max()))
        rate = bin_rates(design, tables, contrasts, ages) * eligible
        if arrivals is not None:
            rate = np.concatenate([rate, arrivals.rates(sex, ages)], axis=2)
        rates = Rates(
            int(shard.entry[members].min()),
            np.ascontiguousarray(rows.combine(rate).swapaxes(1, 2)),
            np.ascontiguousarray(rate[..., n_diseases - 1] * design.has_death),
            np.ascontiguousarray((rate * ~is_death)[:, topics, order].cumsum(2)),
            order,
            sex,
        )
        follow_group(lanes, tables, rates, asked, effects, shard, group, ends, paths, np.uint64(seed), risks)
    return risks


def rough_hazards(
    shard: Shard, ends: Floats, future: Future, tables: Tables, deviation: Floats | None = None
) -> Floats:
    """(person, outcome, horizon): cumulative hazards that are right only as ratios between values of the parameters.

    `deviation` is how far the direct effects are from their estimates.
    """
    design = future.design
    death = len(design.diseases) - 1 if design.has_death else -1
    hazards = expected_hazards(lanes_for(design.n_topics), tables, design.topic_basis, shard, ends, death)
    if deviation is not None:
        hazards *= np.exp(mean_eta(future.effects._replace(values=deviation), shard, ends).clip(-30, 30))
    return future.outcomes.combine(hazards).swapaxes(1, 2)
