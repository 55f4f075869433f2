"""The M-step's curvature, carried over from z to a changed model's x.

Most of x stands for entries of z, one for one: the terms that kept their priors, and the variables that match a changed
term. Those take EM's own blocks, under normal priors that are as tight as the user's. The other entries of x are few as
a rule, and are joined to them by a Schur complement.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.inference.topics.changed.surrogate import Surrogate
from dxtopics.inference.topics.laplace.gaussians import Root
from dxtopics.models.topics.parameters import Layout

_NUDGE = 1e-4
# Each of the other entries costs one small gradient to join. Variables beyond this many entries stay independent.
_MOST_JOINED = 1_000
# No entry's prior is taken as wider or tighter than this, on the scale of its term.
_WIDEST, _TIGHTEST = 10.0, 1e-4
# Near a cusp the curvature that matters to a step is that over a small part of a standard deviation.
_CUSP_WIDTHS = (0.1, 0.01)
# A direction is taken to have at least this share of the curvature that its entries have alone.
_FLATTEST = 1e-3


class _NormalPriors(Layout):
    """A layout whose changed terms have normal priors with the standard deviations `spread`."""

    def __init__(self, layout: Layout, z: Floats, spread: dict[str, Floats]) -> None:
        scales = {name: float(np.sqrt(np.mean(np.square(each)))) for name, each in spread.items()}
        priors = replace(layout.design.priors.fixed(), **scales)  # type: ignore[arg-type]
        super().__init__(replace(layout.design, priors=priors))
        self.z, self.precision = self.standardise(layout.values(z)), layout.prior_precision(z)
        for name, each in spread.items():
            self.precision[self.slices[name]] = (scales[name] / each) ** 2

    def prior_precision(self, z: Floats) -> Floats:
        return self.precision


class Others:
    """The entries of x that stand for no entry of z: a root of their covariance, and how the rest follow them."""

    def __init__(self, surrogate: Surrogate, x: Floats, free: Flags) -> None:
        posterior, is_matched = surrogate.posterior, surrogate.posterior.is_matched
        is_other = surrogate.is_own & free & ~is_matched
        for _ in range(2):
            surrogate.measure(x, surrogate.is_own & free)
        joined: Ints = np.zeros(0, int)
        for at in sorted(posterior.own.values(), key=lambda at: at.stop - at.start):
            if is_other[at].all() and len(joined) + at.stop - at.start <= _MOST_JOINED:
                joined = np.append(joined, np.arange(at.start, at.stop))
        alone = np.setdiff1d(np.flatnonzero(is_other), joined)
        self.entries, precision = np.concatenate([joined, alone]), surrogate.precision

        gradient, among, across = surrogate.density(x)[1], np.empty((len(joined),) * 2), [sparse.csr_array((0, len(x)))]
        for row, entry in enumerate(joined):
            moved = x.copy()
            moved[entry] += _NUDGE
            curvature = (gradient - surrogate.density(moved)[1]) / _NUDGE
            among[row] = curvature[joined]
            across.append(sparse.csr_array((curvature * is_matched)[None]))
        coupling = sparse.vstack(across, format="csr")
        following = coupling * (-1 / precision)
        self.following = sparse.vstack([following, sparse.csr_array((len(alone), len(x)))], format="csr")

        # The data may say next to nothing of a scale, but one unit of its logarithm is already far.
        size = np.sqrt(np.maximum(np.abs(np.diag(among)), precision[joined]))
        remainder = (among + among.T) / 2 + (following @ coupling.T).toarray() + np.diag(posterior.is_scale[joined])
        values, vectors = np.linalg.eigh(remainder / np.outer(size, size))
        self.joined_root = vectors / np.sqrt(np.abs(values).clip(_FLATTEST)) @ vectors.T / size[:, None]
        self.alone_root = np.maximum(precision[alone], posterior.is_scale[alone]) ** -0.5

    def colour(self, white: Floats) -> Floats:
        count = len(self.joined_root)
        return np.concatenate([self.joined_root @ white[:count], (white[count:].T * self.alone_root).T])

    def pull_back(self, gradient: Floats) -> Floats:
        count = len(self.joined_root)
        return np.concatenate([gradient[:count] @ self.joined_root, gradient[count:] * self.alone_root])


class Metric:
    """Steps and draws in x, made from steps and draws in the z of `layout`.

    Args:
        for_steps: Whether to tighten the prior near a cusp, so that steps do not cross it back and forth.

    Attributes:
        layout: The topic model with normal priors that stand in for the user's. Its `z` is the current point.
        entries, slots: The entries of x that stand for entries of z, and those entries of z.
    """

    def __init__(self, surrogate: Surrogate, x: Floats, others: Others, for_steps: bool) -> None:
        posterior, is_matched, self.others = surrogate.posterior, surrogate.posterior.is_matched, others
        layout, z, prior = posterior.layout, posterior.z(x), np.ones(len(x))
        if is_matched.any():
            widths = (1.0, *(_CUSP_WIDTHS if for_steps else ()))
            found = np.max([surrogate.prior_precision(x, is_matched, width) for width in widths], axis=0)
            prior[is_matched] = np.nan_to_num(found).clip(1e-12)
        entries, slots, slopes, spread = [np.arange(len(posterior.plain))], [posterior.plain], {}, {}
        for term, name in posterior.matches.items():
            at, moved = posterior.own[name], x.copy()
            moved[at] += _NUDGE
            slope = (posterior.z(moved) - z)[layout.slices[term]] * layout.scales[term] / _NUDGE
            slopes[term] = np.copysign(np.maximum(np.abs(slope), _TIGHTEST * prior[at] ** 0.5), slope)
            spread[term] = np.minimum(np.abs(slopes[term]) * prior[at] ** -0.5, _WIDEST)
            prior[at] = np.square(slopes[term] / spread[term])
            entries.append(np.arange(at.start, at.stop))
            slots.append(layout.positions[term].ravel())
        self.layout, self.prior_precision = _NormalPriors(layout, z, spread), prior
        self.entries, self.slots = np.concatenate(entries), np.concatenate(slots)
        ratios = (self.layout.scales[term] / slope for term, slope in slopes.items())
        self.ratio = np.concatenate([np.ones(len(posterior.plain)), *ratios])

    def in_z(self, values: Floats) -> Floats:
        """Values for `entries`, at their slots in z."""
        placed = np.zeros((self.layout.size, *values.shape[1:]))
        placed[self.slots] = values
        return placed

    def gradients(self, gradient: Floats) -> tuple[Floats, Floats]:
        """A gradient for x, as one for z and one for the other entries."""
        others = self.others
        return self.in_z(self.ratio * gradient[self.entries]), gradient[others.entries] + others.following @ gradient

    def move(self, of_z: Floats, of_others: Floats) -> Floats:
        """The transpose of `gradients`."""
        moved: Floats = self.others.following.T @ of_others
        moved[self.entries] += (of_z[self.slots].T * self.ratio).T
        moved[self.others.entries] = of_others
        return moved


class Steps:
    """The Newton step in x for a gradient, given that in z."""

    def __init__(self, metric: Metric, solve: Callable[[Floats], Floats]) -> None:
        self.metric, self.solve_z = metric, solve

    def solve(self, gradient: Floats) -> Floats:
        (of_z, of_others), others = self.metric.gradients(gradient), self.metric.others
        return self.metric.move(self.solve_z(of_z), others.colour(others.pull_back(of_others)))


class CarriedRoot:
    """A root of the covariance of the entries `moving` of x, given one in z."""

    def __init__(self, metric: Metric, root: Root) -> None:
        self.metric, self.root, self.count = metric, root, len(metric.entries)
        self.moving: Ints = np.concatenate([metric.entries, metric.others.entries])

    def colour(self, white: Floats) -> Floats:
        metric, count = self.metric, self.count
        of_z, of_others = self.root.colour(metric.in_z(white[:count])), metric.others.colour(white[count:])
        return np.asarray(metric.move(of_z, of_others)[self.moving])

    def pull_back(self, gradient: Floats) -> Floats:
        metric, whole = self.metric, np.zeros(len(self.metric.prior_precision))
        whole[self.moving] = gradient
        of_z, of_others = metric.gradients(whole)
        return np.concatenate([self.root.pull_back(of_z)[metric.slots], metric.others.pull_back(of_others)])
