"""Moving values of ψ between the ordinary and the strong part of their prior.

A rare disease may or may not belong to a topic, with a deep valley between that paths seldom cross. So each chain
also samples which part every ψ comes from. Given those, the prior is normal and has no valley. A *jump* changes one
value's part, and carries the position from the one peak to the other.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.inference.topics.laplace.undecided import rough_log_odds
from dxtopics.inference.topics.results.quantities import expected_counts
from dxtopics.inference.topics.sampling.scales import FreeScales
from dxtopics.inference.topics.sampling.target import LogDensity, Point
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import thread_count

# Parts whose means are fewer ordinary scales apart than this have no valley to speak of.
DISTINCT = 6.0
# A peak with lower log odds than this gets no jump. It is still reached through the valley.
_UNLIKELY = -7.0
# Jumps are tried as if their log odds were this much higher, since a peak whose odds are underrated is hard to leave.
_MARGIN = 1.0
# A first look at a value's other peak is taken this many of that part's standard deviations from its mean.
_FIRST_LOOK, _SEARCH_STEPS = 1.5, 10
# Other peaks are sought for at most this many values. A draw has time to try only a few dozen.
_MOST_SOUGHT = 1_000
# A draw has this many jumps for each value that is expected to be away from its likelier peak.
_JUMPS_A_DOUBT = 6


class _Jump(NamedTuple):
    """The way from the centre to the peak at which one value is in its other part, in white coordinates."""

    value: int
    move: Floats
    axis: Floats  # the unit vector along which that value changes
    widening: float  # of the posterior along that axis
    log_odds: float


def find_jumps(free: FreeScales) -> list[_Jump]:
    """The jumps to every other peak that is likely enough. Most values are ruled out by one pass."""
    usual, mixture = free.chances(free.centre) > 0.5, free.layout.mixture
    height, tilt = _density(free, np.zeros(len(free.centre)), usual)

    def find(value: int) -> _Jump | None:
        at, strong = free.affinity.start + value, usual ^ (np.arange(len(usual)) == value)
        # Only the code's own terms are steered, and the rest follow as in the normal approximation. A free search
        # would slide along ridges that have nothing to do with this value.
        slopes = [free.pull_back((np.arange(len(tilt)) == each) * 1.0) for each in _steered(free.layout, usual, value)]
        axes, lengths = np.linalg.qr(np.transpose(slopes))
        spread, precision = lengths[0, 0], free.layout.prior_precision(free.centre[: free.size])[at]
        mean, sd, look = (0, 1, _FIRST_LOOK) if usual[value] else (mixture.mean, mixture.sd, -_FIRST_LOOK)
        start = axes[:, 0] * (mean + look * sd - free.centre[at]) / spread
        axes[:, 0] *= (widening := (max(1 - spread**2 * precision, 0) + (spread / sd) ** 2) ** -0.5)

        def loss(step: Floats) -> tuple[float, Floats]:
            # Tilted so that the centre, which is a mean, is the peak.
            white = start + axes @ step
            found, gradient = _density(free, white, strong)
            return height + float(tilt @ white) - found, (tilt - gradient) @ axes

        if (peak := _peak(loss, len(slopes), widening)) is None:
            return None
        return _Jump(value, start + axes @ peak[0], axes[:, 0] / widening, *peak[1:])

    with ThreadPoolExecutor(thread_count()) as pool:
        return [jump for jump in pool.map(find, _doubtful(free, usual).tolist()) if jump]


def _doubtful(free: FreeScales, usual: Flags) -> Ints:
    """All values of ψ, or in a large model, those of its diseases that seem likeliest to be in their other part."""
    if len(usual) <= _MOST_SOUGHT:
        return np.arange(len(usual))
    layout, z = free.layout, free.centre[: free.size]
    odds = rough_log_odds(layout, z, expected_counts(free.shards, layout.design, layout.tables(z))).ravel()
    return np.sort(np.argsort(np.where(usual[: len(odds)], odds, -odds))[:_MOST_SOUGHT])


def _steered(layout: Layout, strong: Flags, value: int) -> list[int]:
    """The positions in z of a value of ψ, and then of its code's other strong values, level and weight as evidence."""
    at, (code, topic) = layout.positions, divmod(value, layout.design.n_topics)
    others = [int(k) for k in np.flatnonzero(strong.reshape(at["affinity"].shape)[code]) if k != topic]
    level = at.get("disease_level", np.zeros(0, int))[code : code + 1]
    return [*at["affinity"][code].take([topic, *others]), *level, at["evidence_weight"][code]]


def _peak(loss: LogDensity, size: int, widening: float) -> tuple[Floats, float, float] | None:
    """Where a loss is least, the widening along its first axis there, and the log odds. None if those are too low."""
    low, slope = loss(np.zeros(size))
    if not np.log(widening) - low + slope @ slope / 2 > _UNLIKELY:
        return None
    best = minimize(loss, -slope / 2, jac=True, method="L-BFGS-B", options={"maxfun": _SEARCH_STEPS, "ftol": 0.05})
    if not np.log(widening) - best.fun > _UNLIKELY:
        return None
    half = np.eye(size)[0] / 2
    if not (bend := loss(best.x + half)[1][0] - loss(best.x - half)[1][0]) > 0:
        return None
    return best.x, widening / bend**0.5, float(np.log(widening) - np.log(bend) / 2 - best.fun)


def _density(free: FreeScales, white: Floats, strong: Flags) -> tuple[float, Floats]:
    with np.errstate(all="ignore"):
        value, gradient = free.log_density(free.centre + free.colour(white), strong)
    return value, free.pull_back(gradient)


class PartsChosen:
    """One chain's choice of a part for every ψ, as the `Modes` of a target."""

    def __init__(self, free: FreeScales, jumps: list[_Jump], white: Floats) -> None:
        self.free, self.jumps, self.usual = free, jumps, free.chances(free.centre) > 0.5
        self.values, self.log_odds = np.array([j.value for j in jumps], int), np.array([j.log_odds for j in jumps])
        self.wanted = int(np.ceil(_JUMPS_A_DOUBT * (1 / (1 + np.exp(np.abs(self.log_odds)))).sum()))
        self._choose(free.chances(free.centre + free.colour(white)) > 0.5)

    def _choose(self, strong: Flags) -> None:
        self.strong = strong
        away = np.flatnonzero((strong != self.usual)[self.values])
        self.centre = sum((self.jumps[each].move for each in away), np.zeros(len(self.free.centre)))

    def density(self, white: Floats) -> tuple[float, Floats]:
        return _density(self.free, white, self.strong)

    def jump(self, point: Point, most: int, rng: np.random.Generator) -> Point:
        """Draw every part given its value, which crosses shallow valleys, and then try some jumps."""
        strong = rng.random(len(self.strong)) < self.free.chances(self.free.centre + self.free.colour(point.x))
        if (strong != self.strong).any():
            self._choose(strong)
            point = Point(point.x, *self.density(point.x))
        for _ in range(min(self.wanted, most)):
            point = self._try(point, rng)
        return point

    def _proposals(self, strong: Flags) -> Floats:
        """The chance of trying each jump. Likely ones are tried more often, and so is the way back from a rare one."""
        weights = np.exp(np.minimum(np.where((strong != self.usual)[self.values], -1, 1) * self.log_odds + _MARGIN, 0))
        return np.asarray(weights / weights.sum())

    def _try(self, point: Point, rng: np.random.Generator) -> Point:
        """A Metropolis step, in which the offset from the old peak becomes the offset from the new one."""
        chances = self._proposals(self.strong)
        jump = self.jumps[chosen := rng.choice(len(chances), p=chances)]
        strong, sign = self.strong.copy(), 1 if self.strong[jump.value] == self.usual[jump.value] else -1
        strong[jump.value] ^= True
        along = jump.axis @ (point.x - self.centre)
        white = point.x + sign * jump.move + (jump.widening**sign - 1) * along * jump.axis
        reached = Point(white, *_density(self.free, white, strong))
        gain = reached.value - point.value + sign * np.log(jump.widening)
        if rng.standard_exponential() > -gain - np.log(self._proposals(strong)[chosen] / chances[chosen]):
            self._choose(strong)
            return reached
        return point
