"""Normal approximations to a posterior, as a centre and a square root of a covariance.

They give EM its intervals, and give NUTS and ADVI coordinates in which the posterior is nearly white.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from dxtopics.arrays import Floats

type Singles = NDArray[np.float32]
type Gradient = Callable[[Floats], Floats]

# `mean_shift` moves at most this many standard deviations at once, and takes the share gain / (step + delay) of a move.
_LONGEST_SHIFT, _SHIFT_GAIN, _SHIFT_DELAY = 2.0, 1.5, 3
_MISFIT_DRAWS = 9


class Root(Protocol):
    """A matrix R such that R · (standard normals) has the approximate posterior covariance."""

    def colour(self, white: Floats) -> Floats:
        """R · white, for a vector or for columns."""

    def pull_back(self, gradient: Floats) -> Floats:
        """Rᵀ · gradient."""


def mean_shift(gradient: Gradient, mode: Floats, root: Root, rng: np.random.Generator, steps: int) -> Floats:
    """How far the normal's centre must move from the mode for the gradient to be zero on average over its draws.

    Hazards are exponential in z, so draws around the mode itself predict too many cases: a fifth too many, with
    hundreds of diseases. These are damped Newton steps, each from one mirrored pair of draws.
    """
    shift = np.zeros(len(mode))
    for step in range(steps):
        offset = root.colour(rng.standard_normal(len(mode)))
        pair = [gradient(mode + shift + sign * offset) for sign in (1, -1)]
        move = root.pull_back(np.mean(pair, axis=0)).clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
        shift += root.colour(move) * _SHIFT_GAIN / (step + _SHIFT_DELAY)
    return shift


def misfit(gradient: Gradient, centre: Floats, root: Root, rng: np.random.Generator) -> float:
    """How far the true gradient at a normal's draws is from the normal's own, as a share of the latter's length.

    It is 0 if the posterior is that normal. Unlike importance weights, it does not grow with the number of parameters.
    """
    white = rng.standard_normal((_MISFIT_DRAWS, len(centre)))
    errors = [np.square(root.pull_back(gradient(centre + root.colour(each))) + each).mean() for each in white]
    return float(np.sqrt(np.median(errors)))


def inverse_root(information: Floats, precision: Floats) -> Floats:
    """A root of (information + the prior's precision)⁻¹.

    EM stops just short of the peak, where information can be negative, so no direction may be wider than its prior.
    """
    prior = precision**-0.5
    values, vectors = linalg.eigh(np.outer(prior, prior) * (information + information.T) / 2)
    return np.asarray(prior[:, None] * (vectors / np.sqrt(1 + values.clip(0))) @ vectors.T)
