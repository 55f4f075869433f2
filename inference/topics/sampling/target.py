"""What NUTS and ADVI need to know of a posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import Root
from dxtopics.inference.topics.results.fitted import Fitted

type LogDensity = Callable[[Floats], tuple[float, Floats]]
# Keyword arguments of `assemble`: the method, whether it converged, and what else it records.
type Attributes = dict[str, Any]


class Point(NamedTuple):
    """Coordinates, the log density there, and its gradient."""

    x: Floats
    value: float
    gradient: Floats


class Modes(Protocol):
    """The mode of a posterior that one chain is in: its centre and its density, in white coordinates."""

    centre: Floats

    def density(self, white: Floats) -> tuple[float, Floats]: ...

    def jump(self, point: Point, most: int, rng: np.random.Generator) -> Point:
        """Perhaps move to other modes, for at most about this many evaluations of the density."""


class OneMode:
    def __init__(self, target: "Target") -> None:
        self.centre, self.target = np.zeros(target.size), target

    def density(self, white: Floats) -> tuple[float, Floats]:
        return self.target.density(white)

    def jump(self, point: Point, most: int, rng: np.random.Generator) -> Point:
        return point


@dataclass(frozen=True)
class Target:
    """A posterior over one unconstrained vector, and a normal approximation that makes it nearly white.

    Attributes:
        log_density: The log posterior at a position, and its gradient.
        centre: The approximation's mean.
        root: The root of its covariance.
        result: Makes the fit from positions (chain, draw, size), and the method's own groups and attributes. NUTS
            calls it again each time that it has lengthened the chains.
        modes: If the posterior has modes that paths seldom pass between, makes those of a chain from its white start.
    """

    log_density: LogDensity
    centre: Floats
    root: Root
    result: Callable[[Floats, dict[str, xr.Dataset], Attributes], Fitted]
    modes: Callable[[Floats], Modes] | None = None

    @property
    def size(self) -> int:
        return len(self.centre)

    def position(self, white: Floats) -> Floats:
        return self.centre + self.root.colour(white)

    def density(self, white: Floats) -> tuple[float, Floats]:
        """The log posterior, and its gradient in the white coordinates."""
        value, gradient = self.log_density(self.position(white))
        return value, self.root.pull_back(gradient)
