"""Normal approximations to the posterior at its mode, as square roots of a covariance in z.

They give EM its Laplace intervals, and give NUTS and ADVI coordinates in which the posterior is nearly white.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from scipy import linalg

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# The step in z of a difference of gradients.
_NUDGE = 1e-6
# `mean_shift` moves at most this many standard deviations at once, and takes the share gain / (step + delay) of a move.
_LONGEST_SHIFT, _SHIFT_GAIN, _SHIFT_DELAY = 2.0, 1.5, 3


class Root(Protocol):
    """A matrix R such that R · (standard normals) has the approximate posterior covariance."""

    def colour(self, white: Floats) -> Floats:
        """R · white, for a vector or for columns."""

    def pull_back(self, gradient: Floats) -> Floats:
        """Rᵀ · gradient."""


def information_rows(shards: Parts, layout: Layout, z: Floats, rows: Iterable[int]) -> Floats:
    """Rows of minus the log-likelihood's Hessian in z. Each is a difference of exact gradients, and costs one pass."""
    score, found = e_step(shards, layout, z, with_counts=False).score, []
    for row in rows:
        moved = z.copy()
        moved[row] += _NUDGE
        found.append((score - e_step(shards, layout, moved, with_counts=False).score) / _NUDGE)
    return np.array(found)


def mean_shift(shards: Parts, layout: Layout, mode: Floats, root: Root, rng: np.random.Generator, steps: int) -> Floats:
    """How far the normal's centre must move from the mode for the gradient to be zero on average over its draws.

    Hazards are exponential in z, so draws around the mode itself predict too many cases: a fifth too many, with
    hundreds of diseases. These are damped Newton steps, each from one mirrored pair of draws.
    """
    shift = np.zeros(layout.size)
    for step in range(steps):
        offset = root.colour(rng.standard_normal(layout.size))
        pair = (e_step(shards, layout, mode + shift + sign * offset, with_counts=False).gradient for sign in (1, -1))
        move = root.pull_back(np.mean(list(pair), axis=0)).clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
        shift += root.colour(move) * _SHIFT_GAIN / (step + _SHIFT_DELAY)
    return shift


def inverse_root(information: Floats) -> Floats:
    """The root of (information + I)⁻¹. EM stops just short of the peak, so no direction may be wider than its prior."""
    values, vectors = linalg.eigh((information + information.T) / 2)
    return np.asarray((vectors / np.sqrt(1 + values.clip(0))) @ vectors.T)


class FullRoot:
    """From the whole Hessian."""

    def __init__(self, shards: Parts, layout: Layout, z: Floats) -> None:
        self.matrix = inverse_root(information_rows(shards, layout, z, range(layout.size)))

    def colour(self, white: Floats) -> Floats:
        return np.asarray(self.matrix @ white)

    def pull_back(self, gradient: Floats) -> Floats:
        return np.asarray(gradient @ self.matrix)
