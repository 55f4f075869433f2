"""Mending a root in the few directions in which it is far from the posterior's curvature."""

import numpy as np
from scipy import linalg

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import CorrectedRoot, Gradient, Root, Singles

# The step of a difference of gradients, in standard deviations.
_NUDGE = 1e-4
# A direction whose curvature is within this factor of the root's is left alone.
_CLOSE = 1.3
_CHECKING_STEPS = 20
# A remainder this short is rounding, and the search goes on from a random direction.
_NOTHING_NEW = 1e-5


def corrected(
    root: Root,
    gradient: Gradient,
    mode: Floats,
    rng: np.random.Generator,
    steps: int = 200,
    least_precision: Floats | float = 1e-2,
    slack: Floats | None = None,
) -> CorrectedRoot:
    """The root, with the true curvature in the directions where it is most wrong. Each step costs one gradient.

    Args:
        gradient: Of the log posterior.
        least_precision: Entry by entry, such as the prior's. A search stops short of the peak, where the curvature
            may be nil or negative, so no direction is made wider than this allows.
        slack: (row, parameter) that precision is lower by the outer product of each row.
    """
    curvatures, directions = ritz_pairs(root, gradient, mode, rng.standard_normal(len(mode)), steps)
    wrong = (curvatures < 1 / _CLOSE) | (curvatures > _CLOSE)
    curvatures, directions = curvatures[wrong], directions[wrong]
    slack = np.zeros((0, len(mode))) if slack is None else slack
    least = [np.sum(least_precision * z**2) - np.sum((slack @ z) ** 2) for z in map(root.colour, directions)]
    return CorrectedRoot(root, directions, np.maximum(curvatures, least) ** -0.5)


def missed_width(root: Root, gradient: Gradient, mode: Floats, weights: Floats) -> float:
    """The standard deviation of weights · z under the Hessian, as a multiple of that under the root."""
    start = root.pull_back(weights)
    curvatures, directions = ritz_pairs(root, gradient, mode, start, _CHECKING_STEPS)
    return float(np.sqrt(np.sum(np.square(directions @ start) / np.abs(curvatures)) / (start @ start)))


def ritz_pairs(root: Root, gradient: Gradient, mode: Floats, start: Floats, steps: int) -> tuple[Floats, Floats]:
    """Curvatures in the root's white coordinates, ascending, and their directions, by Lanczos's method.

    The extreme ones are the first to become eigenvalues of the whitened Hessian.
    """
    steps, at_mode, rng = min(steps, len(mode)), gradient(mode), np.random.default_rng(0)
    basis, projected = np.empty((steps, len(mode)), np.float32), np.zeros((steps, steps))
    vector = start
    for step in range(steps):
        if np.linalg.norm(vector) <= _NOTHING_NEW * (step > 0):
            vector = _without(basis[:step], _without(basis[:step], rng.standard_normal(len(mode))))
        basis[step] = vector / np.linalg.norm(vector)
        product = root.pull_back(at_mode - gradient(mode + _NUDGE * root.colour(basis[step].astype(float)))) / _NUDGE
        # Nearly all of it that is not new lies along the last two. Rounding brings back a little of the others.
        for known in (slice(max(step - 1, 0), step + 1), slice(step + 1)):
            along = basis[known] @ product.astype(np.float32)
            projected[step, known] += along
            product = product - along @ basis[known]
        vector = product
    curvatures, mixtures = linalg.eigh(projected, lower=True)
    return curvatures, mixtures.T.astype(np.float32) @ basis


def _without(basis: Singles, vector: Floats) -> Floats:
    return np.asarray(vector - (basis @ vector.astype(np.float32)) @ basis)
