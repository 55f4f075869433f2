"""Sampling the prior scales together with the terms that they govern.

A value that the data determine stays put when its scale changes, and one that they do not must grow with it. Either
rule for a whole term would pin the scale down. So the sampler explores y, which is z as it would be at the mode's
scales, and each term is moved from there as its normal approximation would move.
"""

from collections.abc import Sequence

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.approximation import Normal
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# The log-normal hyperprior of each scale. Its central 95% runs from 0.07 to 3.5.
MEDIAN_SCALE, LOG_SCALE_SD = 0.5, 1.0


class _Response:
    """How each block of parameters follows s, the log of one term's scale over its value at the mode.

    The term's values are taken along axes on which both their prior and their posterior are independent. The
    block's other parameters make up for each move as far as they can, which leaves the Jacobian diagonal.

    Attributes:
        shares: (block, axis) the share of the posterior's precision that comes from the prior.
    """

    def __init__(self, layout: Layout, normal: Normal, name: str) -> None:
        (self.own, roots), centre = normal.blocks.blocks_of(layout, name), normal.centre
        columns = np.flatnonzero(np.isin(self.own[0], layout.positions[name]))
        self.at, precision = self.own[:, columns], layout.prior_precision(centre)
        weights = np.sqrt(precision[self.at])
        covariance = roots @ roots[:, columns].swapaxes(1, 2) * weights[:, None]
        self.shares, axes = np.linalg.eigh(weights[..., None] * covariance[:, columns])
        self.read, self.write = (weights[..., None] * axes).swapaxes(1, 2), covariance @ axes / self.shares[:, None]
        self.shares = self.shares.clip(max=1)
        # Under a normal prior this is the centre itself.
        pull = (centre - layout.log_prior(centre)[1] / precision) / 2
        self.centre, self.pull = _times(self.read, centre[self.at]), _times(self.read, pull[self.at])

    def apply(self, z: Floats, s: float) -> tuple[Floats, Floats]:
        """Move z in place. Returns each axis's offset from the centre before, and the growth of its precision."""
        offset, growth = _times(self.read, z[self.at]) - self.centre, 1 + self.shares * np.expm1(-2 * s)
        z[self.own] += _times(self.write, self.pull * (1 / growth - 1) + offset * (growth**-0.5 - 1))
        return offset, growth

    def pull_back(self, gradient: Floats, s: float, offset: Floats, growth: Floats) -> float:
        """Make the gradient one for z before the move, in place. Returns the slope in s, with the log Jacobian's."""
        by_move = _times(self.write.swapaxes(1, 2), gradient[self.own])
        gradient[self.at] += _times(self.read.swapaxes(1, 2), by_move * (growth**-0.5 - 1))
        slopes = by_move * (2 * self.pull / growth + offset * growth**-0.5) + 1
        return float(np.exp(-2 * s) * (slopes * self.shares / growth).sum())


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class FreeScales:
    """The posterior of the position (y, s), and a root for it. z stays in the units of the mode's scales.

    All of ψ's mixture is scaled together, so its shape stays as EM learned it.
    """

    def __init__(self, shards: Parts, layout: Layout, normal: Normal, names: Sequence[str]) -> None:
        self.shards, self.layout, self.root, self.size = shards, layout, normal.root, layout.size
        self.affinity = layout.slices["affinity"]
        self.scales = np.array([layout.scales[name] for name in names])
        self.terms = [layout.slices[name] for name in names]
        self.responses = [_Response(layout, normal, name) for name in names]
        # The last move is exact, so it goes to the scale that the data know least about.
        information = np.array([2 * np.square(1 - response.shares).sum() for response in self.responses])
        self.order, self.spread = np.argsort(-information), (LOG_SCALE_SD**-2 + information) ** -0.5
        self.centre = np.concatenate([normal.centre, np.zeros(len(names))])

    def colour(self, white: Floats) -> Floats:
        return np.concatenate([self.root.colour(white[: self.size]), (white[self.size :].T * self.spread).T])

    def pull_back(self, gradient: Floats) -> Floats:
        return np.concatenate([self.root.pull_back(gradient[: self.size]), gradient[self.size :] * self.spread])

    def z(self, position: Floats) -> Floats:
        return self._moved(position)[0]

    def _moved(self, position: Floats) -> tuple[Floats, dict[int, tuple[Floats, Floats]]]:
        z, s = position[: self.size].copy(), position[self.size :]
        return z, {term: self.responses[term].apply(z, s[term]) for term in self.order}

    def _shrink(self, s: Floats) -> Floats:
        """What takes z to the units of the sampled scales."""
        shrink = np.ones(self.size)
        for at, log_ratio in zip(self.terms, s, strict=True):
            shrink[at] = np.exp(-log_ratio)
        return shrink

    def chances(self, position: Floats) -> Floats:
        """That each ψ comes from the strong part of its prior."""
        return self.layout.mixture.strong((self.z(position) * self._shrink(position[self.size :]))[self.affinity])

    def log_density(self, position: Floats, strong: Flags | None = None) -> tuple[float, Floats]:
        """With `strong`, the joint density of the position and of exactly these ψ being the strong ones."""
        (z, moves), s = self._moved(position), position[self.size :]
        shrink = self._shrink(s)
        point = e_step(self.shards, self.layout, z, with_counts=False)
        log_prior, slope = self.layout.log_prior(z * shrink, strong)
        surprise = (np.log(self.scales / MEDIAN_SCALE) + s) / LOG_SCALE_SD
        value = point.log_likelihood + log_prior - surprise @ surprise / 2
        by_z, by_s = point.score + slope * shrink, -surprise / LOG_SCALE_SD
        for term in self.order[::-1]:
            at, (offset, growth) = self.terms[term], moves[term]
            value -= (at.stop - at.start) * s[term] + np.log(growth).sum() / 2
            by_s[term] += self.responses[term].pull_back(by_z, s[term], offset, growth)
            by_s[term] -= (slope[at] * z[at] * shrink[at] + 1).sum()
        return float(value), np.concatenate([by_z, by_s])
