"""The model with some of its topics left out, or with other normals in place of some entries of its prior."""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.parameters import Layout

# A topic whose log weights are this much lower is never active.
ABSENT = 60.0


class Amendment(NamedTuple):
    """Positions in z, and the mean and standard deviation that each has instead."""

    at: Ints
    centre: Floats | float
    sd: Floats | float


class Amended(Layout):
    """A layout whose `absent` topics feel only their prior. At the amendments' centres, its density is the usual."""

    def __init__(self, layout: Layout, absent: Flags, *amendments: Amendment) -> None:
        super().__init__(layout.design)
        columns = (np.reshape(np.broadcast_arrays(*each), (3, -1)) for each in amendments)
        at, self.centres, self.sds = np.hstack([np.zeros((3, 0)), *columns])
        self.absent, self.amended = absent, at.astype(int)

    def tables(self, z: Floats) -> Tables:
        tables, lower = super().tables(z), ABSENT * self.absent
        return tables._replace(baseline=tables.baseline - lower, evidence=tables.evidence - lower)

    def log_prior(self, z: Floats, strong: Flags | None = None) -> tuple[float, Floats]:
        centred, offset = z.copy(), (z[self.amended] - self.centres) / self.sds
        centred[self.amended] = self.centres
        value, gradient = super().log_prior(centred, strong)
        gradient[self.amended] = -offset / self.sds
        return value - float(offset @ offset) / 2, gradient

    def prior_precision(self, z: Floats) -> Floats:
        precision = super().prior_precision(z)
        precision[self.amended] = self.sds**-2
        return precision
