"""Hamiltonian paths for a density that is near a standard normal: those of NUTS, and those that coast."""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.sampling.target import LogDensity, Point

_DEEPEST, _DIVERGENT_ENERGY = 10, 1000.0
# A path has turned once the cosine between its first and last momenta is below this. To go on to a whole U-turn would
# only mirror the last draw, at twice the cost.
_TURNED = -0.3
# A coasting path lasts about a quarter of a circle, and keeps this much of the momentum with which the last one ended.
_COASTING_TIME, _KEPT = 1.7, 0.97
# Metropolis's threshold goes round from -1 to 1 by this much a path.
_THRESHOLD_DRIFT = 0.04


class Statistics(NamedTuple):
    """What ArviZ reads, as PyMC spells it."""

    diverging: bool
    energy: float
    lp: float
    tree_depth: int
    reached_max_treedepth: bool
    n_steps: int
    step_size: float
    acceptance_rate: float


class _Phase(NamedTuple):
    point: Point
    momentum: Floats

    @property
    def energy(self) -> float:
        return float(self.momentum @ self.momentum) / 2 - self.point.value


class _Path(NamedTuple):
    """Its ends, one of its points drawn in proportion to its density, and the log of all their densities' sum."""

    near: _Phase
    far: _Phase
    drawn: _Phase
    log_weight: float


def next_draw(density: LogDensity, start: Point, step: float, rng: np.random.Generator) -> tuple[Point, Statistics]:
    """Double a path, forward or backward at random, until it turns. Then draw a point of it."""
    origin = _Phase(start, rng.standard_normal(len(start.x)))
    walk = _Walk(density, origin.energy, rng)
    ends, drawn, log_weight, doublings = {1: origin, -1: origin}, origin, 0.0, 0
    while doublings < _DEEPEST:
        direction = 1 if rng.random() < 0.5 else -1
        added = walk.path(ends[direction], direction * step, doublings)
        if added is None:
            break
        # The newer half is favoured, which carries the draw further from the start.
        if rng.standard_exponential() > log_weight - added.log_weight:
            drawn = added.drawn
        ends[direction], log_weight = added.far, float(np.logaddexp(log_weight, added.log_weight))
        doublings += 1
        if _has_turned(ends[1], ends[-1]):
            break
    acceptance, steps = sum(walk.chances) / len(walk.chances), len(walk.chances)
    return drawn.point, Statistics(
        walk.diverged, drawn.energy, drawn.point.value, doublings, doublings == _DEEPEST, steps, step, acceptance
    )


def _has_turned(one: _Phase, other: _Phase) -> bool:
    return bool(one.momentum @ other.momentum < _TURNED * np.linalg.norm(one.momentum) * np.linalg.norm(other.momentum))


class _Walk:
    """The steps of one draw. `chances` holds the chance with which Metropolis would accept each."""

    def __init__(self, density: LogDensity, energy: float, rng: np.random.Generator) -> None:
        self.density, self.energy, self.rng = density, energy, rng
        self.chances: list[float] = []
        self.diverged = False

    def path(self, start: _Phase, step: float, depth: int) -> _Path | None:
        """2^depth steps on from a point, or None if they diverge or any half of them turns."""
        if depth == 0:
            reached = _step(self.density, start, step)
            gain = self.energy - reached.energy
            self.diverged = not abs(gain) < _DIVERGENT_ENERGY
            self.chances.append(0.0 if self.diverged else math.exp(min(gain, 0)))
            return None if self.diverged else _Path(reached, reached, reached, gain)
        first = self.path(start, step, depth - 1)
        second = None if first is None else self.path(first.far, step, depth - 1)
        if first is None or second is None or _has_turned(first.near, second.far):
            return None
        log_weight = float(np.logaddexp(first.log_weight, second.log_weight))
        is_second = self.rng.standard_exponential() > log_weight - second.log_weight
        return _Path(first.near, second.far, second.drawn if is_second else first.drawn, log_weight)


class Coasted(NamedTuple):
    n_steps: int
    diverging: bool


class Coasting:
    """Paths of one length, each of which goes on with the last one's momentum (Horowitz, 1991).

    NUTS draws a new momentum each time, so it crosses a long ridge by a random walk. These cross it in one direction,
    even where it bends. A rejection turns them back, so the threshold drifts slowly to keep rejections together
    (Neal, 2020).
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.rng, self.momentum, self.threshold = rng, rng.standard_normal(size), rng.uniform(-1, 1)

    def path(self, density: LogDensity, start: Point, step: float) -> tuple[Point, Coasted]:
        fresh = self.rng.standard_normal(len(start.x))
        reached = origin = _Phase(start, _KEPT * self.momentum + math.sqrt(1 - _KEPT**2) * fresh)
        for _ in range(steps := min(math.ceil(_COASTING_TIME / step), 2**_DEEPEST)):
            reached = _step(density, reached, step)
        self.threshold, gain = (self.threshold + 1 + _THRESHOLD_DRIFT) % 2 - 1, origin.energy - reached.energy
        if (diverged := not abs(gain) < _DIVERGENT_ENERGY) or math.log(abs(self.threshold)) >= gain:
            self.momentum = -origin.momentum
            return start, Coasted(steps, diverged)
        self.momentum, self.threshold = reached.momentum, self.threshold * math.exp(-gain)
        return reached.point, Coasted(steps, False)


def _step(density: LogDensity, start: _Phase, step: float) -> _Phase:
    """A standard normal's path is a circle, which is followed exactly. Two kicks add the departure from it.

    Kicks of tan(step / 2) also make a flat direction exact, so the step may be as long far out along a ridge.
    """
    (x, _, gradient), kick, cos, sin = start.point, math.tan(step / 2), math.cos(step), math.sin(step)
    momentum = start.momentum + kick * (gradient + x)
    x, momentum = cos * x + sin * momentum, cos * momentum - sin * x
    value, gradient = density(x)
    return _Phase(Point(x, value, gradient), momentum + kick * (gradient + x))
