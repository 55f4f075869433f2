"""Drawing new diagnoses and deaths, bin by bin."""

import math

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import Lanes, total, zeros
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import covariate_factor, evidence_weight, recorded_weight, topic_weights
from dxtopics.models.topics.people.shard import Shard


@cached
def draw_group(
    lanes: Lanes, tables: Tables, cumulative: Floats, death: int, people: Shard, group: int, rng: np.random.Generator
) -> Floats:
    """Within a bin, diseases arrive as Poisson processes of rate −log(1 − β), of which the first arrival counts."""
    weights = topic_weights(lanes, tables)
    n_topics, n_diseases = cumulative.shape[1:]
    chances, acquired_by = zeros(lanes, (1,)), np.full(n_diseases + 1, -1)
    events, count = np.empty((2 * n_diseases, 3)), 0
    for i in range(people.group_start[group], people.group_start[group + 1]):
        if count + n_diseases > len(events):
            events = np.concatenate((events, np.empty_like(events)))
        given, first_event = range(people.record_start[i], people.record_start[i + 1]), count
        for r in given:
            acquired_by[people.disease[r]] = i
        personal = covariate_factor(lanes, weights, people.covariates, i)
        for t in range(int(people.entry[i]), math.ceil(people.exit[i])):
            prior = recorded_weight(weights, personal, people, i, t)
            for e in range(first_event, count):
                prior += evidence_weight(weights, weights.evidence[int(events[e, 1])], math.ceil(events[e, 2]) - 1, t)
            chances[0], topic, left = prior, 0, rng.random() * total(prior)
            while topic < n_topics - 1 and left >= chances.array[0, topic]:
                left -= chances.array[0, topic]
                topic += 1

            opens, closes = max(people.entry[i], float(t)), min(people.exit[i], t + 1.0)
            rate, now, bin_start, died = cumulative[t, topic, -1], opens, count, 0.0
            while rate > 0:
                now += rng.standard_exponential() / rate
                if now > closes:
                    break
                d = np.searchsorted(cumulative[t, topic], rng.random() * rate, side="right")
                if acquired_by[d] != i and (d != death or now > people.mortal[i]):
                    acquired_by[d] = i
                    events[count, 0], events[count, 1], events[count, 2] = i, d, now
                    count += 1
                    died = now if d == death else died
            if died:
                # The model gives the bin of a death its full share of diagnoses, so they are dated before the death.
                for e in range(bin_start, count):
                    if events[e, 1] != death:
                        events[e, 2] = opens + (events[e, 2] - opens) * (died - opens) / (closes - opens)
                break
    return events[:count]
