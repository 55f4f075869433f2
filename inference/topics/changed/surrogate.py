"""The user's own variables under a quadratic stand-in for the likelihood, which needs no pass over the people.

It gives them a start, their curvature, and their scales.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.changed.posterior import Posterior

# The spread at which a variable's curvature is first taken, and the widest that any is taken to have.
_FIRST_SPREAD, _WIDEST = 0.1, 10.0
# A quadratic is trusted only so far: its peak lies within this many of its standard deviations.
_FURTHEST_PEAK = 3.0
_SETTLING_STEPS = 25
# A scale moves on its unconstrained axis. Its step grows while its direction holds, and halves when that turns.
_SCALE_ROUNDS, _GROWTH, _LONGEST_STEP, _SHORTEST_STEP = 16, 1.2, 1.0, 0.02


class Surrogate:
    """The log posterior near z, with each entry of z informed on its own.

    Args:
        score: The log-likelihood's gradient at z.
        information: Its curvature for each entry, once the other entries have adjusted.

    Attributes:
        precision: The curvature for each of the user's entries of x, as `measure` last found it.
    """

    def __init__(self, posterior: Posterior, z: Floats, score: Floats, information: Floats) -> None:
        self.posterior, self._information = posterior, information
        self.move_to(z, score)
        self.precision = np.full(posterior.size, _FIRST_SPREAD**-2)
        self.signs = np.random.default_rng(0).choice([-1.0, 1.0], posterior.size)
        self.is_own = np.arange(posterior.size) >= len(posterior.plain)
        self.density = posterior.density(self._quadratic)
        self.prior_density = posterior.density(lambda z: (0.0, np.zeros(len(z))))

    def move_to(self, z: Floats, score: Floats) -> None:
        self.z, self.score = z, score
        self.information = np.maximum(self._information, (score / _FURTHEST_PEAK) ** 2) * ~self.posterior.is_plain

    def _quadratic(self, z: Floats) -> tuple[float, Floats]:
        pull = self.information * (z - self.z)
        return float((self.score - pull / 2) @ (z - self.z)), self.score - pull

    def _steps(self, entries: Flags) -> Iterator[tuple[slice, Floats]]:
        """For each variable among these entries, a step of a standard deviation, or of 1, with random signs."""
        for at in (at for at in self.posterior.own.values() if entries[at].any()):
            step = np.zeros(len(entries))
            step[at] = self.signs[at] * self.precision[at].clip(1) ** -0.5
            yield at, step

    def measure(self, x: Floats, entries: Flags) -> None:
        """Update the `precision` of these entries. It is taken over a whole step, so a prior may have a cusp."""
        for at, step in self._steps(entries):
            change = self.density(x - step)[1] - self.density(x + step)[1]
            found = np.abs(change[at] / (2 * step[at])).clip(_WIDEST**-2)
            self.precision[at] = np.where(np.isfinite(found), found, 100 * self.precision[at])

    def mean_gradient(self, x: Floats, entries: Flags) -> Floats:
        """The gradient, on average over the doubt about these entries."""
        at_centre, is_matched = self.density(x)[1], self.posterior.is_matched

        def followed(step: Floats) -> Floats:
            return np.asarray(step + is_matched * (self.density(x + step)[1] - at_centre) / self.precision)

        mean = at_centre.copy()
        for at, step in self._steps(entries):
            if not is_matched[at].any():
                # A variable such as a group's mean is less certain than it seems, since the members move with it.
                curvature = np.abs((at_centre - self.density(x + followed(step))[1])[at] / step[at])
                step[at] = self.signs[at] * curvature.clip(_WIDEST**-2) ** -0.5
                step = followed(step)
            mean += (self.density(x + step)[1] + self.density(x - step)[1]) / 2 - at_centre
        return mean

    def prior_precision(self, x: Floats, entries: Flags, width: float = 1.0) -> Floats:
        """The curvature of the user's own density for these entries, over `width` standard deviations each way."""
        step = self.signs * width * self.precision.clip(1) ** -0.5 * entries
        change = self.prior_density(x - step)[1] - self.prior_density(x + step)[1]
        return np.asarray(change[entries] / (2 * step[entries]))

    def settle(self, x: Floats, entries: Flags) -> Floats:
        """The peak over these entries of x."""
        if not entries.any():
            return x
        spread, moved = self.precision[entries] ** -0.5, x.copy()

        def loss(white: Floats) -> tuple[float, Floats]:
            moved[entries] = x[entries] + spread * white
            value, gradient = self.density(moved)
            return (-value, -spread * gradient[entries]) if np.isfinite(value) else (np.inf, np.zeros(len(white)))

        options = {"maxiter": _SETTLING_STEPS, "maxfun": 2 * _SETTLING_STEPS, "gtol": 0.02, "ftol": 0}
        white = minimize(loss, np.zeros(len(spread)), jac=True, method="L-BFGS-B", options=options).x
        moved[entries] = x[entries] + spread * white
        return moved

    def set_scales(self, x: Floats, first_step: float) -> Floats:
        """Move the scales to where their gradient is zero on average over the doubt about the other variables.

        That is the peak of their marginal posterior, by which EM sets its own scales too. A joint mode would shrink a
        centred scale to nothing, and inflate a non-centred one.
        """
        is_scale = self.posterior.is_scale
        rest, x = self.is_own & ~is_scale, x.copy()
        step, heading = np.full(is_scale.sum(), first_step), np.zeros(is_scale.sum())
        for _ in range(_SCALE_ROUNDS):
            self.measure(x, rest)
            x = self.settle(x, rest)
            before, heading = heading, np.sign(np.nan_to_num(self.mean_gradient(x, rest)[is_scale]))
            step = np.minimum(step * np.where(before * heading < 0, 0.5, np.where(before, _GROWTH, 1)), _LONGEST_STEP)
            if np.median(step) < _SHORTEST_STEP and step.max() < 5 * _SHORTEST_STEP:
                break
            x[is_scale] += heading * step
        return self.settle(x, rest)
