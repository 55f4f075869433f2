"""The sparse prior of ψ: most values are near zero, and a few are strong."""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.models.topics.priors import Priors


class Mixture(NamedTuple):
    """A standard normal, or with the chance `share` a normal with this mean and standard deviation."""

    share: float
    mean: float
    sd: float

    @classmethod
    def of(cls, priors: Priors) -> "Mixture":
        """The prior of ψ ÷ its ordinary scale."""
        fixed = vars(priors.fixed())
        return cls(
            fixed["strong_share"], fixed["strong_mean"] / fixed["affinity"], fixed["strong_sd"] / fixed["affinity"]
        )

    def log_odds(self, z: Floats) -> Floats:
        """That each value is a strong one."""
        return np.asarray(
            math.log(self.share / (1 - self.share) / self.sd) + (z**2 - ((z - self.mean) / self.sd) ** 2) / 2
        )

    def strong(self, z: Floats) -> Floats:
        """The chance that each value is a strong one."""
        return np.asarray(0.5 + 0.5 * np.tanh(self.log_odds(z) / 2)) if self.share else np.zeros(z.shape)

    def excess(self, z: Floats, strong: Flags | None = None) -> tuple[float, Floats]:
        """The log density less that of standard normals, and its gradient. `strong` gives each value's part."""
        if not self.share:
            return 0.0, np.zeros(z.shape)
        odds, ordinary = self.log_odds(z), z.size * math.log1p(-self.share)
        slope = z - (z - self.mean) / self.sd**2
        if strong is not None:
            return float(odds @ strong) + ordinary, strong * slope
        smaller = np.exp(-np.abs(odds))
        total = float((np.maximum(odds, 0) + np.log1p(smaller)).sum()) + ordinary
        return total, np.where(odds > 0, 1, smaller) / (1 + smaller) * slope

    def precision(self, z: Floats) -> Floats:
        """The two normals' precisions, weighted by the chance of each. Unlike the true curvature, it is positive."""
        return 1 + self.strong(z) * (self.sd**-2 - 1)
