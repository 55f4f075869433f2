"""Where EM's search for its prior scales stood. The scales depend on the path, so a continued fit must retrace it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.priors import FIXED_SCALES


class Checkpoint(NamedTuple):
    """An ascent as it began, or as it was just after its last update of the scales."""

    layout: Layout
    z: Floats
    iterations: int = 0
    rounds: int = 0
    memory: tuple[tuple[Floats, Floats], ...] = ()  # the acceleration's steps, each with its change of gradient
    gained: tuple[float, ...] = (0.0,)

    def to_group(self, warming_up: bool) -> xr.Dataset:
        memory = np.reshape(self.memory, (-1, 2, len(self.z)))
        counts = {"iterations": self.iterations, "rounds": self.rounds, "warming_up": int(warming_up)}
        return xr.Dataset(
            {
                "z": ("parameter", self.z),
                "memory": (("step", "pair", "parameter"), memory),
                "gained": ("height", list(self.gained)),
            },
            attrs=counts | {name: getattr(self.layout.design.priors, name) for name in FIXED_SCALES},
        )

    @classmethod
    def from_group(cls, group: xr.Dataset, design: Design) -> "Checkpoint":
        priors = design.priors.updated({name: float(group.attrs[name]) for name in design.priors.learned})
        return cls(
            Layout(replace(design, priors=priors)),
            group["z"].to_numpy(),
            int(group.attrs["iterations"]),
            int(group.attrs["rounds"]),
            tuple((step, change) for step, change in group["memory"].to_numpy()),
            tuple(group["gained"].to_numpy()),
        )
