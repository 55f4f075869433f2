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
# `misfit` takes a direction that was stretched by more than this factor for a ridge.
_RIDGE, _WORST_RIDGES, _MISFIT_DRAWS = 1.5, 6, 15


class Root(Protocol):
    """A matrix R such that R · (standard normals) has the approximate posterior covariance."""

    def colour(self, white: Floats) -> Floats:
        """R · white, for a vector or for columns."""

    def pull_back(self, gradient: Floats) -> Floats:
        """Rᵀ · gradient."""


class CorrectedRoot:
    """A root, stretched along some orthonormal `directions` (direction, parameter) of its white coordinates."""

    def __init__(self, base: Root, directions: Floats | Singles, stretch: Floats) -> None:
        # Single precision halves the time of each product; a root needs no more.
        self.base, self.directions, self.stretch = base, np.asarray(directions, np.float32), stretch

    def _stretched(self, white: Floats) -> Floats:
        along = (white.T.astype(np.float32) @ self.directions.T) * (self.stretch - 1).astype(np.float32)
        return np.asarray(white + (along @ self.directions).T)

    def colour(self, white: Floats) -> Floats:
        return self.base.colour(self._stretched(white))

    def pull_back(self, gradient: Floats) -> Floats:
        return self._stretched(self.base.pull_back(gradient))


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


def misfit(gradient: Gradient, centre: Floats, root: CorrectedRoot, rng: np.random.Generator) -> float:
    """How far the true gradient at a normal's draws is from the normal's own, as a multiple of the latter's size.

    It is 0 if the posterior is that normal. It is taken in the few worst of the directions that were widened, since
    ridges bend, and a mean over thousands of parameters would hide them.
    """
    ridges, white = root.directions[root.stretch > _RIDGE], rng.standard_normal((_MISFIT_DRAWS, len(centre)))
    errors = [ridges @ (root.pull_back(gradient(centre + root.colour(each))) + each) for each in white]
    worst = np.sort(np.median(np.square(errors), axis=0))[-_WORST_RIDGES:]
    return float(np.sqrt(worst.sum() / _WORST_RIDGES))


def inverse_root(information: Floats, precision: Floats) -> Floats:
    """A root of (information + the prior's precision)⁻¹.

    EM stops just short of the peak, where information can be negative, so no direction may be wider than its prior.
    """
    prior = precision**-0.5
    values, vectors = linalg.eigh(np.outer(prior, prior) * (information + information.T) / 2)
    return np.asarray(prior[:, None] * (vectors / np.sqrt(1 + values.clip(0))) @ vectors.T)
