"""The normal approximation of a changed model's posterior, for EM's intervals and for whitening the samplers."""

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.changed.metric import CarriedRoot, Metric, Others
from dxtopics.inference.topics.changed.mode import Search
from dxtopics.inference.topics.changed.opening import declared_model
from dxtopics.inference.topics.changed.posterior import posterior_of
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.approximation import SHIFT_STEPS, activation_contrast, lanczos_steps
from dxtopics.inference.topics.laplace.blocks import block_root
from dxtopics.inference.topics.laplace.gaussians import Gradient, mean_shift, misfit
from dxtopics.inference.topics.laplace.laplace import loadings_at
from dxtopics.inference.topics.laplace.lowrank import bending, corrected, missed_width, ritz_pairs
from dxtopics.inference.topics.laplace.mirrored import Mirrored, draw_offsets
from dxtopics.inference.topics.laplace.sandwich import design_effects, is_weighted
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.sampling.target import LogDensity

_PEAK_NATS, _PEAK_STEPS = 1.0, 40
# A prior may have a cusp at the peak, so the curvature is taken this many standard deviations away.
_OFF_PEAK = 0.02
# A shared mean moves many matched entries at no cost to their priors, so a direction may be this much flatter.
_FLATTER_THAN_PRIOR, _FLATTEST = 0.1, 1e-2


class Normal:
    """A normal in the entries `moving` of x: all of them, or all but the scales, which then stay where they are.

    Attributes:
        centre, root: In those entries.
    """

    def __init__(self, search: Search, seed: int, with_scales: bool) -> None:
        search.converge(_PEAK_NATS, _PEAK_STEPS)
        search.recentre()
        self.search, self.peak, self.rng = search, search.point.x, np.random.default_rng([seed, 1])
        posterior, surrogate, shards = search.posterior, search.surrogate, search.shards
        others = Others(surrogate, self.peak, search.free | with_scales)
        self.metric = metric = Metric(surrogate, self.peak, others, for_steps=False)
        blocks = block_root(shards, metric.layout, metric.layout.z)
        self.blocks = CarriedRoot(metric, blocks)
        self.moving, is_matched = self.blocks.moving, posterior.is_matched

        least = np.where(is_matched, _FLATTER_THAN_PRIOR * metric.prior_precision, _FLATTEST) + posterior.is_scale
        least[: len(posterior.plain)] = metric.layout.precision[posterior.plain]
        offset = _OFF_PEAK * is_matched[self.moving] * self.blocks.colour(self.rng.standard_normal(len(self.moving)))
        self.near = self.peak[self.moving] + offset
        self.smooth_gradient, steps = self._smooth_gradient(), lanczos_steps(posterior.layout)
        bend = bending(self.blocks, self.smooth_gradient, self.near)
        pairs = ritz_pairs(bend, self.rng.standard_normal(len(self.near)), steps)
        self.root = corrected(self.blocks, pairs, lambda move: least[self.moving] @ move**2)
        self.centre = self.near + mean_shift(self.gradient, self.near, self.root, self.rng, SHIFT_STEPS)
        self.widening = np.zeros(len(self.moving))
        if is_weighted(shards):
            effects = design_effects(shards, metric.layout, metric.layout.z, blocks, seed)
            self.widening[: len(metric.slots)] = np.sqrt(effects[metric.slots] - 1)

    def position(self, moved: Floats) -> Floats:
        """The x at which the moving entries are these."""
        x = self.peak.copy()
        x[self.moving] = moved
        return x

    def restricted(self, density: LogDensity) -> LogDensity:
        """A density of x, as one of the moving entries."""

        def log_density(moved: Floats) -> tuple[float, Floats]:
            value, gradient = density(self.position(moved))
            return value, gradient[self.moving]

        return log_density

    def gradient(self, moved: Floats) -> Floats:
        return self.restricted(self.search.density)(moved)[1]

    def widened(self, moved: Floats) -> Floats:
        """The x of a draw, with the variance that sampling weights add."""
        if self.widening.any():
            moved = moved + self.blocks.colour(self.widening * self.rng.standard_normal(len(moved)))
        return self.position(moved)

    def _smooth_gradient(self) -> Gradient:
        """The gradient under normals in place of priors that have a cusp, or that curve upward in places."""
        search, near = self.search, self.position(self.near)
        posterior, is_matched = search.posterior, search.posterior.is_matched
        missing = np.zeros(len(near))
        missing[: len(posterior.plain)] = self.metric.layout.precision[posterior.plain]
        local = search.surrogate.prior_precision(near, is_matched, width=_OFF_PEAK**3)
        missing[is_matched] = self.metric.prior_precision[is_matched] - local

        def likelihood(z: Floats) -> tuple[float, Floats]:
            return 0.0, e_step(search.shards, posterior.layout, z, with_counts=False).score

        density = self.restricted(posterior.density(likelihood))
        return lambda moved: density(moved)[1] - missing[self.moving] * (moved - self.near)


def laplace_group(fit: Fitted) -> xr.Dataset:
    """What the EM fit of a changed model keeps for its intervals, in the form that any EM fit does."""
    assert fit.model is not None
    posterior, seed = posterior_of(declared_model(fit.model)), int(fit.idata.attrs["seed"])
    normal = Normal(Search(posterior, fit.model.shards, fit), seed, with_scales=False)
    centre, root, rng = normal.centre, normal.root, normal.rng
    offsets = (normal.widened(centre + each)[normal.moving] - centre for each in draw_offsets(root, len(centre), rng))

    def z(moved: Floats) -> Floats:
        return posterior.z(normal.position(moved))

    pairs = Mirrored(z(centre), np.array([(z(centre + each) - z(centre - each)) / 2 for each in offsets]))
    contrast = np.zeros(len(centre))
    contrast[: len(normal.metric.slots)] = activation_contrast(normal.metric.layout, rng)[normal.metric.slots]
    return pairs.to_group(fit.layout, loadings_at(fit, pairs.draws(), seed)).assign_attrs(
        missed_width=missed_width(root, normal.smooth_gradient, normal.near, contrast),
        misfit=misfit(normal.gradient, centre, root, rng),
    )
