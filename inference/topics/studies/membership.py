"""Which diseases belong to each topic."""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.results.descriptions import FADED, prominence, topic_kinds
from dxtopics.inference.topics.results.fitted import Fitted

# A disease also belongs to any topic in which it is at least this share as prominent as in its own.
_NEARLY_AS_STRONG = 0.5


def member_weights(fit: Fitted) -> Floats:
    """(topic, disease): how firmly a disease belongs to a topic, from 0 (not at all) to 1 (it occurs nowhere else).

    Every topic takes a small share of every disease. Summed over hundreds of diseases, those shares would outweigh a
    topic's own, so they are set to exactly 0.
    """
    cases = fit.shared_cases
    if len(cases) == 1:
        weights = np.ones_like(cases)
    else:
        excess = np.where(np.equal(topic_kinds(fit), FADED)[:, None], -np.inf, prominence(fit))
        usual = cases.sum(1, keepdims=True) / max(cases.sum(), 1e-300)
        above_usual = (cases / np.maximum(cases.sum(0), 1e-300) - usual) / np.maximum(1 - usual, 1e-300)
        weights = above_usual.clip(0) * (excess >= _NEARLY_AS_STRONG * excess.max(0).clip(0))
    if fit.design.has_death:
        weights[:, -1] = 0
    return weights
