"""Adaptive shrinkage: a family of effects has a prior that mixes normals about zero, with weights learned from it.

So a family with no real effects shrinks to nothing, while one large effect among many null ones is left as it is.
"""

import numpy as np

from dxtopics.arrays import Flags, Floats

# The variances of the mixture's parts. Their standard deviations run from 0.002 to 1.2.
_VARIANCES = (0.002 * 2.5 ** np.arange(8))[:, None] ** 2
# Imagined effects in each part, which favour no effect at all and yet never rule out a large one.
_PRIOR_COUNTS = np.array([2.0, *[0.03] * (len(_VARIANCES) - 1)])
_STEPS, _MOST_TEACHERS = 60, 10_000


def _likelihoods(estimate: Floats, information: Floats) -> Floats:
    """(part, effect), up to a factor for each effect."""
    spread = 1 + _VARIANCES * information
    exponent = -0.5 * estimate**2 * information / spread
    return np.asarray(np.exp(exponent - exponent[-1]) / np.sqrt(spread))


def shrink(estimate: Floats, information: Floats, teaches: Flags) -> tuple[Floats, Floats]:
    """Learn a family's prior by EM from the effects that `teaches` marks, and apply it to all.

    Args:
        estimate: Each effect as the data alone give it.
        information: One over the variance of that.

    Returns:
        The precision of the normal prior that would give each effect the same posterior mean, and its posterior
        variance.
    """
    likelihoods = _likelihoods(estimate, information)
    teachers = np.ascontiguousarray(likelihoods[:, teaches][:, :: np.count_nonzero(teaches) // _MOST_TEACHERS + 1])
    weights = np.sqrt(_PRIOR_COUNTS)
    for _ in range(_STEPS):
        weights = weights * (teachers @ (1 / (weights @ teachers))) + _PRIOR_COUNTS
    chances = likelihoods * weights[:, None]
    chances /= chances.sum(0)
    kept = _VARIANCES * information / (1 + _VARIANCES * information)
    mean, square = (chances * kept).sum(0), (chances * kept**2).sum(0)
    return information * (1 / mean - 1), mean / information + estimate**2 * (square - mean**2).clip(0)
