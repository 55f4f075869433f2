"""Learning the rates at which history-only codes arrive, so that they can arrive in predicted futures too."""

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import FEWEST_PEOPLE, Design
from dxtopics.models.topics.future.arrivals import Arrivals, count_arrivals, sex_row
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

_STEPS = 8
_SMOOTHING_YEARS = 4.0
# How many imagined cases hold each topic, sex and age to what it would otherwise be.
_BY_TOPIC_CASES, _BY_SEX_CASES, _BY_AGE_CASES = 2.0, 2.0, 5.0


def learn_arrivals(fit: Fitted, shards: Parts) -> Arrivals | None:
    """Fit the rates by EM, given Θ. A code that hardly ever arrives gets none."""
    design, n_diseases = fit.design, len(fit.design.diseases)
    if not design.history_only or not (arrives := shards.sum(_people, design) >= FEWEST_PEOPLE).any():
        return None
    tables = fit.layout.tables(fit.draws.centre)
    # The start is what the code's affinities would give if it were a disease.
    start = tables.evidence[n_diseases:] + (tables.level - tables.evidence[:n_diseases]).mean(0)
    start = by_topic = np.exp(start - start.max(1, keepdims=True)).T
    cases, time = shards.sum(_counts, design, tables, by_topic, True)
    only = np.array(design.single_sex[n_diseases:])
    by_sex = possible = np.array([only != "male", np.ones(len(only), dtype=bool), only != "female"]) * arrives.astype(
        float
    )
    near = np.exp(-0.5 * ((design.grid.ages[:, None] - design.grid.ages) / _SMOOTHING_YEARS) ** 2)
    for step in range(_STEPS + 1):
        seen, exposed = cases.sum((0, 3)), np.einsum("stck,sc,kc->tc", time, by_sex, by_topic)
        overall = seen.sum(0) / (exposed.sum(0) + 1e-300)
        by_age = overall * (near @ seen + _BY_AGE_CASES) / (near @ exposed * overall + _BY_AGE_CASES)
        by_age *= seen.sum(0) / ((by_age * exposed).sum(0) + 1e-300)
        if step < _STEPS:
            expected = np.einsum("stck,tc,kc->sc", time, by_age, by_topic)
            by_sex = possible * (cases.sum((1, 3)) + _BY_SEX_CASES) / (expected + _BY_SEX_CASES)
            expected = np.einsum("stck,tc,sc->kc", time, by_age, by_sex) * start
            by_topic = start * (cases.sum((0, 1)).T + _BY_TOPIC_CASES) / (expected + _BY_TOPIC_CASES)
            cases = shards.sum(_counts, design, tables, by_topic, False)[0]
    return Arrivals(by_sex, by_age * arrives, by_topic)


def _people(shard: Shard, design: Design) -> Ints:
    """(code,): how many people each history-only code comes to during follow-up."""
    later = shard.code[shard.active > shard.entry[shard.owner]]
    return np.bincount(later, minlength=len(design.codes))[len(design.diseases) : len(design.codes)]


def _counts(shard: Shard, design: Design, tables: Tables, by_topic: Floats, with_time: bool) -> tuple[Floats, Floats]:
    """(sex, age, code, topic): arrivals, and time at risk."""
    sexes = sex_row(shard.contrasts[shard.group, 0] if design.has_sex else np.zeros(len(shard.row)))
    found = count_arrivals(lanes_for(design.n_topics), tables, shard, sexes, by_topic.T.copy(), with_time)
    cases, time = (each[..., : design.n_topics] for each in found)
    return cases[:, :, :-1], (time[:, :, -1:] - time[:, :, :-1]).clip(0)
