"""What NUTS and ADVI need to know of a posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import Root
from dxtopics.inference.topics.results.fitted import Fitted

type LogDensity = Callable[[Floats], tuple[float, Floats]]
# Keyword arguments of `assemble`: the method, whether it converged, and what else it records.
type Attributes = dict[str, Any]


@dataclass(frozen=True)
class Target:
    """A posterior over one unconstrained vector, and a normal approximation that makes it nearly white.

    Attributes:
        log_density: The log posterior at a position, and its gradient.
        centre: The approximation's mean.
        root: The root of its covariance.
        result: Makes the fit from positions (chain, draw, size), and the method's own groups and attributes. NUTS
            calls it again each time that it has lengthened the chains.
    """

    log_density: LogDensity
    centre: Floats
    root: Root
    result: Callable[[Floats, dict[str, xr.Dataset], Attributes], Fitted]

    @property
    def size(self) -> int:
        return len(self.centre)

    def position(self, white: Floats) -> Floats:
        return self.centre + self.root.colour(white)

    def density(self, white: Floats) -> tuple[float, Floats]:
        """The log posterior, and its gradient in the white coordinates."""
        value, gradient = self.log_density(self.position(white))
        return value, self.root.pull_back(gradient)
