"""Mending a root in the few directions in which it is far from the posterior's curvature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import CorrectedRoot, Gradient, Root, Singles

type Bending = Callable[[Singles], Floats]

# The step of a difference of gradients, in standard deviations.
NUDGE = 1e-4
# A direction whose curvature is within this factor of the root's is left alone.
_CLOSE = 1.3
_CHECKING_STEPS = 20
# A remainder this short is rounding, and the search goes on from a random direction.
_NOTHING_NEW = 1e-5


class RitzPairs(NamedTuple):
    """Curvatures in a root's white coordinates, ascending, and their orthonormal directions (pair, parameter)."""

    curvatures: Floats
    directions: Singles


def bending(root: Root, gradient: Gradient, mode: Floats) -> Bending:
    """Multiplies a white vector by minus the Hessian at the mode, for the price of one gradient."""
    at_mode = gradient(mode)
    return lambda white: root.pull_back(at_mode - gradient(mode + NUDGE * root.colour(white.astype(float)))) / NUDGE


def corrected(root: Root, pairs: RitzPairs, least: Callable[[Floats], float]) -> CorrectedRoot:
    """The root, with the true curvature in the directions where it is most wrong.

    Args:
        least: The least curvature along a move, such as the prior's. A search stops short of the peak, where the
            curvature may be nil or negative, so no direction is made wider than this allows.
    """
    wrong = (pairs.curvatures < 1 / _CLOSE) | (pairs.curvatures > _CLOSE)
    directions = pairs.directions[wrong]
    floors = [least(root.colour(each)) for each in directions]
    return CorrectedRoot(root, directions, np.maximum(pairs.curvatures[wrong], floors) ** -0.5)


def missed_width(root: Root, gradient: Gradient, mode: Floats, weights: Floats) -> float:
    """The standard deviation of weights · z under the Hessian, as a multiple of that under the root."""
    start = root.pull_back(weights)
    curvatures, directions = ritz_pairs(bending(root, gradient, mode), start, _CHECKING_STEPS)
    return float(np.sqrt(np.sum(np.square(directions @ start) / np.abs(curvatures)) / (start @ start)))


def ritz_pairs(bend: Bending, start: Floats, steps: int) -> RitzPairs:
    """By Lanczos's method, for one product a step. The extreme ones are the first to become eigenpairs."""
    steps, rng = min(steps, len(start)), np.random.default_rng(0)
    basis, projected = np.empty((steps, len(start)), np.float32), np.zeros((steps, steps))
    vector = start
    for step in range(steps):
        if np.linalg.norm(vector) <= _NOTHING_NEW * (step > 0):
            vector = _without(basis[:step], _without(basis[:step], rng.standard_normal(len(start))))
        basis[step] = vector / np.linalg.norm(vector)
        product = bend(basis[step])
        # Nearly all of it that is not new lies along the last two. Rounding brings back a little of the others.
        for known in (slice(max(step - 1, 0), step + 1), slice(step + 1)):
            along = basis[known] @ product.astype(np.float32)
            projected[step, known] += along
            product = product - along @ basis[known]
        vector = product
    curvatures, mixtures = linalg.eigh(projected, lower=True)
    return RitzPairs(curvatures, mixtures.T.astype(np.float32) @ basis)


def _without(basis: Singles, vector: Floats) -> Floats:
    return np.asarray(vector - (basis @ vector.astype(np.float32)) @ basis)
