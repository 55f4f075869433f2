"""One E-step and one M-step, and the quasi-Newton acceleration that is built from them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.likelihood import sums
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

_LONGEST_MOVE = 3.0  # on the logit scale, where a quadratic model of the posterior has stopped meaning much
_MEMORY = 10


class Height(Protocol):
    """A point of any log posterior, such as that of a model changed in PyMC."""

    @property
    def log_posterior(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...


class Solver(Protocol):
    def solve(self, gradient: Floats) -> Floats:
        """The Newton step for a gradient."""


class Point(NamedTuple):
    """Parameters z, and what the E-step found there."""

    z: Floats
    log_likelihood: float
    score: Floats  # the gradient of the log-likelihood
    counts: Counts | None
    log_prior: float
    prior_gradient: Floats

    @property
    def log_posterior(self) -> float:
        return self.log_likelihood + self.log_prior

    @property
    def gradient(self) -> Floats:
        return self.score + self.prior_gradient


def e_step(shards: Parts, layout: Layout, z: Floats, with_counts: bool = True) -> Point:
    """Bayes' rule for every person and bin, E[u = k] ∝ Θ[k] · P(the bin's diagnoses | u = k, history, β), summed.

    The sums are all that the M-step needs. For β they are expected first diagnoses less expected people at risk × β;
    for Θ they are E[u] − Θ. Both are also the gradient of the log-likelihood.
    """
    found = sums(shards, layout.design, layout.tables(z), with_counts)
    return Point(z, found.log_likelihood, layout.gradient(found.gradient), found.counts, *layout.log_prior(z))


def m_step(point: Height, curvature: Solver) -> Floats:
    """The move of β toward expected first diagnoses ÷ expected people at risk, and of Θ toward E[u].

    With one free β a cell and a flat prior, this Newton step would come to rest at exactly that ratio. The Gaussian
    processes make neighbouring ages, and the topics of one disease, share their counts.
    """
    return curvature.solve(point.gradient)


def climb(shards: Parts, layout: Layout, point: Point, move: Floats, with_counts: bool = True) -> Point | None:
    """The E-step at the end of a move, shortened until the log posterior rises. None if it never does."""
    # A topic that is nearly switched off asks for huge moves, which must not hold back all the others.
    capped = move.clip(-_LONGEST_MOVE / layout.scale, _LONGEST_MOVE / layout.scale)
    move = capped if point.gradient @ capped > 0 else move
    largest = float(np.abs(move * layout.scale).max())
    return line_search(point, move, largest, lambda step: e_step(shards, layout, point.z + step, with_counts))


def line_search[P: Height](point: P, move: Floats, largest: float, after: Callable[[Floats], P]) -> P | None:
    """`climb` on any log posterior. `largest` is the move's largest change to a logit."""
    length, slope = _LONGEST_MOVE / max(largest, _LONGEST_MOVE), float(point.gradient @ move)
    while length * slope > 1e-14 * abs(point.log_posterior):
        reached = after(length * move)
        if reached.log_posterior > point.log_posterior + 1e-4 * length * slope:
            return reached
        length *= 0.4
    return None


class Acceleration:
    """L-BFGS with the M-step as its base metric (Jamshidian and Jennrich, 1997).

    Most bins hold no diagnosis and say little about u, so plain steps crawl along the ridge where a topic grows more
    common and less potent. The last few steps reveal that ridge.
    """

    def __init__(self) -> None:
        self.steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def remember(self, step: Floats, change: Floats) -> None:
        """Record a step, and by how much the gradient fell over it."""
        if (bend := float(step @ change)) > 0:
            self.steps.append((step, change, bend))

    def rescale(self, ratio: Floats) -> None:
        """Keep what was learned when new prior scales turn z into z · ratio."""
        old, self.steps = self.steps, deque(maxlen=_MEMORY)
        for step, change, _ in old:
            self.remember(step * ratio, (change - step) / ratio + step * ratio)

    def move(self, point: Height, curvature: Solver) -> Floats:
        if not self.steps:
            # The M-step's blocks overlap, so together they overshoot.
            return 0.4 * m_step(point, curvature)
        residual, shares = point.gradient.copy(), []
        for step, change, bend in reversed(self.steps):
            shares.append(float(step @ residual) / bend)
            residual -= shares[-1] * change
        _, change, bend = self.steps[-1]
        move = curvature.solve(residual) * (bend / float(change @ curvature.solve(change)))
        for (step, change, bend), share in zip(self.steps, reversed(shares), strict=True):
            move += (share - float(change @ move) / bend) * step
        return move
