"""Intervals for an EM fit: draws from a normal approximation, kept in the fit so that they need no people."""

from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.laplace.approximation import approximate
from dxtopics.inference.topics.laplace.mirrored import Mirrored, draw_offsets
from dxtopics.inference.topics.laplace.subsets import enough_cases
from dxtopics.inference.topics.laplace.version_1 import upgraded
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.draws import EVERY, Draws, Positions
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import DRAWS

# How many of a disease's cases show how its loadings move from draw to draw.
_CASES_A_DISEASE = 150


def laplace_group(fit: Fitted) -> xr.Dataset:
    """What a fit keeps for its intervals. Its attributes say how well the normal matches the posterior."""
    assert fit.model is not None
    layout, seed = fit.layout, int(fit.idata.attrs["seed"])
    learned = fit.idata.attrs.get("learned", "").split()
    with threadpool_limits(1, "blas"):
        normal, rng = approximate(fit.model, fit.draws.centre, seed, learned), np.random.default_rng(seed)
        spread = 1.0 if normal.design_effects is None else np.sqrt(normal.design_effects)
        pairs = Mirrored(normal.centre, draw_offsets(normal.root, layout.size, rng, spread))
        return pairs.to_group(layout, loadings_at(fit, pairs.draws(), seed)).assign_attrs(normal.checks)


def loadings_at(fit: Fitted, draws: Floats, seed: int) -> Floats:
    """(draw, topic, disease): everyone's loadings at the mode, moved as the loadings of a sample of cases move."""
    assert fit.model is not None
    some = enough_cases(fit.model.shards, fit.model.crude.cases, _CASES_A_DISEASE, seed)

    def log_loadings(z: Floats) -> Floats:
        return np.log(quantities.loadings(quantities.expected_counts(some, fit.design, fit.layout.tables(z))) + 1e-300)

    gap = np.log(fit.idata["posterior"]["loadings"].to_numpy()[0, 0] + 1e-300) - log_loadings(fit.draws.centre)
    return np.array([softmax(log_loadings(z) + gap, axis=0) for z in draws])


class LaplaceDraws(Draws):
    """An EM fit's mode, and for intervals, draws from its `laplace` group, the same before and after saving."""

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit.layout, fit.idata)
        self.fit, self.source = fit, "laplace"

    def prepare(self) -> None:
        """Worked out on first use, or on saving, so that a fit that needs no intervals pays nothing for them."""
        if "laplace" not in self.idata and self.fit.model is not None:
            self.idata["laplace"] = laplace_group(self.fit)

    def for_intervals(self, count: int = DRAWS, parameters: Positions = EVERY) -> Floats:
        return self.draws[:count, parameters]

    def loadings(self) -> Floats:
        return self.group["loadings"].to_numpy().astype(float)

    @cached_property
    def group(self) -> xr.Dataset:
        self.prepare()
        if "laplace" not in self.idata:
            raise DxtopicsError("This fit was saved without intervals. Refit with start=this_fit, and save that.")
        kept = self.idata["laplace"].to_dataset()
        return kept if "pair" in kept.dims else upgraded(self.fit, kept)

    @cached_property
    def draws(self) -> Floats:
        """(draw, parameter)."""
        return Mirrored.from_group(self.group, self.layout).draws()
