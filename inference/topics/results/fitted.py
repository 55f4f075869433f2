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
from dxtopics.models.topics.people.conforming import conform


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
        return self.annotate(labelled(values, dims, {**self.design.coords, "sex": SEXES, **coords}, name, **attrs))

    def annotate(self, array: xr.DataArray) -> xr.DataArray:
        if "topic" in array.dims:
            array = array.assign_coords(topic_name=("topic", np.array(self.topic_names)[array["topic"]]))
        return with_labels(array, self.design)

    @property
    def topic_names(self) -> list[str]:
        """Each topic's name from `with_names`, or "topic 0" and so on."""
        given = self.idata["aggregates"].get("name")
        names = [""] * self.design.n_topics if given is None else given.to_numpy().tolist()
        return [name or f"topic {topic}" for topic, name in enumerate(names)]

    def training_cohort(self, cohort: Cohort | None = None) -> Cohort:
        if cohort is None and self.model is None:
            raise DxtopicsError("A saved fit holds no people. Pass them as cohort=.")
        return self.model.cohort if cohort is None and self.model else conform(cohort, self.design)

    @property
    def shared_cases(self) -> Floats:
        loadings = self.idata["posterior"]["loadings"].mean(("chain", "draw"))
        return np.asarray((loadings * self.idata["aggregates"]["weighted_cases"]).to_numpy())


def with_labels(array: xr.DataArray, design: Design) -> xr.DataArray:
    """Give each disease its `label` and `group` as coordinates. An endpoint is its own label, and has no group."""
    if "disease" not in array.indexes:
        return array
    known = dict(zip(design.codes, zip(design.labels, design.groups, strict=True), strict=True))
    rows = np.array([known.get(code, (code, "")) for code in array.indexes["disease"]]).reshape(-1, 2)
    return array.assign_coords(label=("disease", rows[:, 0]), group=("disease", rows[:, 1]))


def checked(cohort: object) -> Cohort:
    if not isinstance(cohort, Cohort):
        raise DxtopicsError(f"Expected a cohort from read_cohort, not a {type(cohort).__name__}.")
    return cohort
