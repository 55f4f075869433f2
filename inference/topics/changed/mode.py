"""The mode of a changed model, by EM's accelerated ascent."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.changed.metric import Metric, Others, Steps
from dxtopics.inference.topics.changed.posterior import Posterior
from dxtopics.inference.topics.changed.surrogate import Surrogate
from dxtopics.inference.topics.em.ascent import remaining_gain
from dxtopics.inference.topics.em.curvature import Curvature
from dxtopics.inference.topics.em.steps import Acceleration, Point, e_step, line_search
from dxtopics.inference.topics.progress import Advance
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.quantities import expected_counts
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# The steps between updates of the metric, and between updates of the scales.
_WINDOW = 10
# The scales are updated once for each of these, starting with steps of that length.
_SCALE_STEPS = (0.5, 0.15, 0.08)
_VARIANCE_PROBES, _MOST_DETERMINED = 24, 1 - 1e-7


class _Point(NamedTuple):
    x: Floats
    log_posterior: float
    gradient: Floats


class Search:
    """An ascent on these people, from a fit's estimates or else from the model's own start.

    Attributes:
        trace: The log posterior, up to a constant, after each step since the scales last changed.
    """

    def __init__(
        self, posterior: Posterior, shards: Parts, start: Fitted | None, advance: Advance = lambda _: None
    ) -> None:
        if posterior.discrete:
            raise DxtopicsError(
                f"fit needs a gradient, and {posterior.discrete[0]!r} is discrete. Sum it out, or use pm.sample."
            )
        self.posterior, self.shards, self.advance = posterior, shards, advance
        self.density, self.iterations = posterior.density(posterior.built_in(shards)), 0
        layout, (x, known) = posterior.layout, posterior.position(start)
        z = posterior.origin.start if start is None else layout.standardise(start.layout.values(start.draws.centre))
        is_same = start is not None and start.design.priors.changed == posterior.changes
        self.has_scales = is_same and bool(known[posterior.is_scale].all())
        point = e_step(shards, layout, z)
        information = _information(layout, point, posterior.changed)
        self.surrogate = surrogate = Surrogate(posterior, z, point.score, information)
        if not np.isfinite(surrogate.density(x)[0]):
            x, known = posterior.position(None)
        if not np.isfinite(surrogate.density(x)[0]):
            raise DxtopicsError("The model's log density is not finite where it starts. model.debug() shows why.")
        self.free: Flags = ~posterior.is_scale
        for _ in range(2):
            surrogate.measure(x, surrogate.is_own & self.free)
            x = surrogate.settle(x, surrogate.is_own & self.free & ~known)
        self._restart(x)

    def _restart(self, x: Floats) -> None:
        self.point = _Point(x, *self.density(x))
        if not np.isfinite(self.point.gradient).all():
            raise DxtopicsError("The search reached values that are not finite. Give the new variables tighter priors.")
        self.others, self.acceleration = Others(self.surrogate, x, self.free), Acceleration()
        self.trace = [self.point.log_posterior]

    def _renew_metric(self) -> None:
        x, layout = self.point.x, self.posterior.layout
        counts = expected_counts(self.shards, layout.design, layout.tables(self.posterior.z(x)))
        metric = Metric(self.surrogate, x, self.others, for_steps=True)
        self.steps = Steps(metric, Curvature(metric.layout, metric.layout.z, counts).solve)

    def step(self) -> bool:
        """One step. False if no move raises the log posterior."""
        if (len(self.trace) - 1) % _WINDOW == 0:
            self._renew_metric()
        point = self.point
        reached = self._climb(self.acceleration.move(point, self.steps))
        if reached:
            self.acceleration.remember(reached.x - point.x, (point.gradient - reached.gradient) * self.free)
        else:
            self.acceleration.steps.clear()
            self._renew_metric()
            if not (reached := self._climb(self.steps.solve(point.gradient))):
                return False
        self.point, self.iterations = reached, self.iterations + 1
        self.trace.append(reached.log_posterior)
        self.advance(f"EM: step {self.iterations}, log posterior {reached.log_posterior:,.1f}")
        return True

    def _climb(self, move: Floats) -> _Point | None:
        x, metric = self.point.x, self.steps.metric
        largest = np.abs(move[metric.entries] / metric.ratio * metric.layout.scale[metric.slots]).max(initial=0)
        with np.errstate(all="ignore"):
            return line_search(self.point, move, largest, lambda step: _Point(x + step, *self.density(x + step)))

    def learn_scales(self) -> None:
        """Alternate steps with updates of the user's scales, unless they came from a fit of this very model."""
        if self.has_scales or not self.posterior.is_scale.any():
            return
        for first_step in _SCALE_STEPS:
            self._restart(self.surrogate.set_scales(self.point.x, first_step))
            for _ in range(_WINDOW):
                self.step()
            self.recentre()

    def recentre(self) -> None:
        """Move the surrogate to the current point."""
        z = self.posterior.z(self.point.x)
        self.surrogate.move_to(z, e_step(self.shards, self.posterior.layout, z, with_counts=False).score)

    def converge(self, nats: float, max_iterations: int) -> bool:
        """Step at fixed scales until less than `nats` remains to be gained. False if the steps ran out first."""
        return any(not self.step() or remaining_gain(self.trace) < nats for _ in range(max_iterations))


def _information(layout: Layout, point: Point, names: Iterable[str]) -> Floats:
    """What the data say of each entry of these terms, from the diagonal of the M-step's inverse."""
    assert point.counts is not None
    curvature, rng = Curvature(layout, point.z, point.counts), np.random.default_rng(0)
    precision, determined, exact = layout.prior_precision(point.z), np.zeros(layout.size), curvature.determined()
    for name in names:
        at, known = layout.slices[name], exact.get(name, np.zeros(0)).ravel()
        # Random signs reveal the rest of the diagonal.
        for _ in range(_VARIANCE_PROBES * (len(known) < at.stop - at.start)):
            signs = np.zeros(layout.size)
            signs[at] = rng.choice([-1.0, 1.0], at.stop - at.start)
            determined[at] += (1 - signs * curvature.solve(signs) * precision)[at] / _VARIANCE_PROBES
        determined[at][: len(known)] = known
    determined = determined.clip(0, _MOST_DETERMINED)
    return np.asarray(precision * determined / (1 - determined))
