"""The prior, allowing for the doubt about two numbers that EM learned and then froze.

The slope of ψ as evidence and the mean of the strong values move every topic's sharpness at once. Their errors do not
average out over diseases, and EM leaves the slope short of its peak. Each acts on the prior's mean along one direction,
so it can be summed out exactly.
"""

from collections.abc import Collection

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.em.amended import ABSENT, Amended
from dxtopics.inference.topics.em.scales import constant_curve, trust_in_strong
from dxtopics.inference.topics.em.small_topics import has_faded
from dxtopics.inference.topics.laplace.undecided import keeping_low, keeping_rare, undecided, unseen_baselines
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.parameters import Layout

# Standard deviations about EM's values: of the share by which strong values act more on hazards, and of their mean.
_SLOPE_SD, _MEAN_SD = 0.5, 1.0


class Loosened(Amended):
    """A layout for intervals. Its prior is summed over those of the two numbers that were `learned`.

    It also leaves out faded topics and unseen baselines, and amends the prior of whatever the mode leaves undecided.
    With `one_part`, each ψ stays in the part of its prior where the mode has it.

    Attributes:
        slack: (number, parameter) the prior's precision loses the outer product of each row.
    """

    def __init__(
        self, layout: Layout, mode: Floats, learned: Collection[str], counts: Counts, one_part: bool = False
    ) -> None:
        faded = has_faded(layout, mode, counts)
        self.unseen = unseen_baselines(layout, mode, counts) & ~faded
        kept_small = keeping_rare(layout, mode, faded), keeping_low(layout, mode, counts, self.unseen)
        super().__init__(layout, faded, *kept_small, undecided(layout, mode, counts, faded | one_part))
        affinity, rows, self.prior_mean = self.values(mode)["affinity"], [], np.zeros(self.size)
        strong = self.strong_values(mode) * (trust_in_strong(self) > 0)
        self.split(self.prior_mean)["affinity"][:] = strong * self.mixture.mean
        if "evidence_slope" in learned:
            # To change the slope is to add a multiple of ψ to f at every age.
            shift, raised = np.zeros(self.size), (strong * affinity)[: len(self.design.diseases), None]
            self.split(shift)["topic_age"][:] = _SLOPE_SD * raised * constant_curve(self)[:, None]
            rows.append(_slack(shift / self.scale, 1.0))
        if "strong_mean" in learned:
            rows.append(_slack(_MEAN_SD * (self.prior_mean != 0) / self.scale, self.mixture.sd**-2))
        self.slack = np.reshape(rows, (-1, self.size))

    def tables(self, z: Floats) -> Tables:
        tables = super().tables(z)
        return tables._replace(baseline=tables.baseline - ABSENT * self.unseen)

    def log_prior(self, z: Floats, strong: Flags | None = None) -> tuple[float, Floats]:
        (value, gradient), along = super().log_prior(z, strong), self.slack @ (z - self.prior_mean)
        return value + float(along @ along) / 2, gradient + along @ self.slack

    def prior_bending(self, z: Floats, move: Floats) -> Floats:
        """A move times the prior's precision near z."""
        return np.asarray(self.prior_precision(z) * move - self.slack @ move @ self.slack)


def _slack(shift: Floats, precision: float) -> Floats:
    """For a mean that moves by a standard normal times `shift`, by the formula of Sherman and Morrison."""
    return np.asarray(precision * shift / np.sqrt(1 + precision * shift @ shift))
