"""What every analysis needs of a fit. `Fit` adds the analyses to it as methods."""

from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.draws import Draws
from dxtopics.inference.topics.results.intervals import labelled
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout


class Fitted:
    """A design, the tree of what was learned about it, and the people if they are still at hand."""

    def __init__(self, design: Design, idata: xr.DataTree, model: TopicModel | None = None) -> None:
        self.design, self.idata, self.model = design, idata, model
        self.layout = Layout(design)

    @property
    def method(self) -> str:
        """How it was fitted: "em", "nuts", "advi", or "pymc" for other draws given to `from_pymc`."""
        return str(self.idata.attrs["method"])

    @property
    def converged(self) -> bool:
        """Whether the method met its own test of convergence."""
        return bool(self.idata.attrs["converged"])

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.layout, self.idata)

    def label(
        self, values: Floats, dims: tuple[str, ...], name: str, interval: float | None, **coords: ArrayLike
    ) -> xr.DataArray:
        attrs = {} if interval is None else {"interval": interval, "interval_method": self.draws.source}
        return labelled(values, dims, {**self.design.coords, "sex": SEXES, **coords}, name, **attrs)

    def training_cohort(self, cohort: Cohort | None = None) -> Cohort:
        if cohort is None and self.model is None:
            raise DxtopicsError("A saved fit holds no people. Pass them as cohort=.")
        return self.model.cohort if cohort is None and self.model else checked(cohort)

    def topic_cases(self) -> Floats:
        """(topic, disease): the training people's first diagnoses, weighted, as the topics share them."""
        loadings = self.idata["posterior"]["loadings"].mean(("chain", "draw"))
        return np.asarray((loadings * self.idata["aggregates"]["weighted_cases"]).to_numpy())


def checked(cohort: object) -> Cohort:
    if not isinstance(cohort, Cohort):
        raise DxtopicsError(f"Expected a cohort from read_cohort, not a {type(cohort).__name__}.")
    return cohort
