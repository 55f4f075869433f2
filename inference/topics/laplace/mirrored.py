"""Draws from a normal, in mirrored pairs, and their saved form."""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import Root
from dxtopics.inference.topics.results.intervals import DRAWS
from dxtopics.models.topics.parameters import Layout

# A large root is read once for each batch.
_BATCHES = 10


class Mirrored(NamedTuple):
    """The draws of z that are the centre plus and minus each of the offsets (pair, parameter)."""

    centre: Floats
    offsets: Floats

    def draws(self) -> Floats:
        """(draw, parameter), with the two of a pair side by side."""
        draws = np.empty((2 * len(self.offsets), len(self.centre)))
        np.add(self.centre, self.offsets, out=draws[::2])
        np.subtract(self.centre, self.offsets, out=draws[1::2])
        return draws

    def to_group(self, layout: Layout, loadings: Floats) -> xr.Dataset:
        """With the loadings (draw, topic, disease). Terms keep their axes, so that topics can be renumbered."""
        centre, offsets = layout.values(self.centre), layout.split((self.offsets * layout.scale).astype(np.float32))
        return xr.Dataset(
            {name: (dims, centre[name]) for name, dims in layout.dims.items()}
            | {f"{name}_offset": (("pair", *dims), offsets[name]) for name, dims in layout.dims.items()}
            | {"loadings": (("sample", "topic", "disease"), loadings.astype(np.float32))}
        )

    @classmethod
    def from_group(cls, group: xr.Dataset, layout: Layout) -> Self:
        centre = layout.standardise({name: group[name].to_numpy() for name in layout.dims})
        return cls(
            centre, layout.join({name: group[f"{name}_offset"].to_numpy() for name in layout.dims}) / layout.scale
        )


def draw_offsets(root: Root, size: int, rng: np.random.Generator, spread: Floats | float = 1.0) -> Floats:
    """(pair, parameter). `spread` is the standard deviation of each white coordinate."""
    batches = (spread * rng.standard_normal((DRAWS // 2 // _BATCHES, size)) for _ in range(_BATCHES))
    return np.concatenate([root.colour(white.T).T for white in batches])
