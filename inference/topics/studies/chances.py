"""The chance that each topic produced a diagnosis, given the rest of the person's record."""

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.beta import hazard_curves, shared_logit
from dxtopics.models.topics.compiled.lanes import Lanes, copy_topics, exp, full, total, zeros
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import baseline_weight, evidence_weight, topic_weights


@cached
def topic_chances(
    lanes: Lanes, tables: Tables, basis: Floats, starts: Ints, code: Ints, onset: Ints, wanted: Ints
) -> Floats:
    """(wanted, topic): Θ × the disease's odds, normalised. Θ takes later diagnoses as evidence, like earlier ones.

    Args:
        basis: The design's topic basis.
        starts: (person + 1,) where each person's records begin.
        code: (record,) positions in the design's codes.
        onset: (record,) age bins, negative before the grid.
        wanted: The records to attribute.
    """
    curves, weights = hazard_curves(lanes, tables, basis), topic_weights(lanes, tables)
    found, average_person, person = zeros(lanes, (len(wanted),)), full(lanes, 1.0), 0
    for row, record in enumerate(wanted):
        while starts[person + 1] <= record:
            person += 1
        own = onset[record]
        weight = baseline_weight(weights, average_person, max(own, 0))
        for other in range(starts[person], starts[person + 1]):
            if other != record:
                its = onset[other]
                weight += evidence_weight(weights, weights.evidence[code[other]], min(own, its), max(own, its))
        joint = weight * exp(shared_logit(curves, code[record], max(own, 0)))
        found[row] = joint * (1 / total(joint))
    chances = np.empty((len(wanted), tables.level.shape[1]))
    copy_topics(found.array, chances)
    return chances
