"""Topics are exchangeable, so two sets of them must be matched before they are compared."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from dxtopics.arrays import Floats, Ints


def similarity(cases: Floats, other: Floats) -> Floats:
    """(topic, other topic): the overlap, from 0 to 1, of two topics' expected cases (topic, disease)."""
    left, right = (np.sqrt(each / np.maximum(each.sum(1, keepdims=True), 1e-300)) for each in (cases, other))
    return np.asarray(left @ right.T)


def best_order(reference: Floats, cases: Floats) -> Ints:
    """The order of the topics in `cases` (topic, disease) that shares the most cases with `reference`."""
    return np.asarray(linear_sum_assignment(np.sqrt(reference) @ np.sqrt(cases).T, maximize=True)[1])


def agreement(reference: Floats, cases: Floats) -> float:
    """The share of all cases that two fits give to the same topic, once their topics are matched."""
    return float(np.minimum(reference, cases[best_order(reference, cases)]).sum() / max(reference.sum(), 1e-300))
