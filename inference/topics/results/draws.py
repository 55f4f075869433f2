"""Values of the parameters, and estimates and intervals of anything that is computed from them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats, Ints
from dxtopics.inference.topics.results.intervals import DRAWS, Interval, check_interval, mean_of, with_bounds
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.parameters import Layout

type Positions = Ints | slice
EVERY = slice(None)


class Draws:
    """The draws in a fit's tree. They give both its estimates, as means, and its intervals.

    Attributes:
        source: What the intervals come from, as results state it.
    """

    def __init__(self, layout: Layout, idata: xr.DataTree) -> None:
        self.layout, self.idata, self.source = layout, idata, str(idata.attrs["method"])

    @cached_property
    def chains(self) -> Floats:
        """(chain, draw, parameter): the non-centred parameters z. EM has one draw, its mode."""
        return self.layout.standardise({name: self.idata["parameters"][name].to_numpy() for name in self.layout.dims})

    @property
    def centre(self) -> Floats:
        """The mode of z for EM, and its mean otherwise."""
        return np.asarray(self.chains.mean((0, 1)))

    def for_points(self, count: int = DRAWS, parameters: Positions = EVERY) -> Floats:
        """(draw, parameter): up to `count` values of z, over which a point estimate is the mean."""
        every = self.chains.reshape(-1, self.layout.size)[:, parameters]
        return np.take(every, np.linspace(0, len(every) - 1, min(count, len(every))).round().astype(int), axis=0)

    def for_intervals(self, count: int = DRAWS, parameters: Positions = EVERY) -> Floats:
        """(draw, parameter): up to `count` values of z for credible intervals."""
        return self.for_points(count, parameters)

    def loadings(self) -> Floats:
        """(draw, topic, disease): loadings for credible intervals. They need the training people, so they are kept."""
        kept = self.idata["posterior"]["loadings"].transpose("chain", "draw", ...).to_numpy()
        return np.asarray(kept.reshape(-1, *kept.shape[2:]))

    def prepare(self) -> None:
        """Put into the tree whatever intervals will need once the training people are gone."""

    def estimate(
        self, function: Callable[[Tables], Floats], interval: Interval = None, diseases: Ints | None = None
    ) -> Floats:
        """The point estimate of any function of the model's tables, with a last axis of bounds if asked for.

        With the positions of some `diseases`, the tables hold only those.
        """
        check_interval(interval)
        layout, at = (self.layout, EVERY) if diseases is None else self.layout.of_diseases(diseases)
        points = self.for_points(DRAWS, at)
        if interval is None:
            return mean_of(function(layout.tables(z)) for z in points)
        values, spread = [function(layout.tables(z)) for z in points], self.for_intervals(DRAWS, at)
        is_same = np.array_equal(points, spread)
        return with_bounds(
            mean_of(values), values if is_same else (function(layout.tables(z)) for z in spread), interval
        )
