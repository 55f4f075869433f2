"""A topic model bound to its people."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from dxtopics.cohort import Cohort, CohortReport
from dxtopics.cohort.partitions import PartitionedCohort
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.building import check_size, choose_design, crude_base, known_ages
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.at_risk import Crude, crude_counts
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.dask_parts import hold
from dxtopics.models.topics.people.parts import LocalParts
from dxtopics.models.topics.priors import Priors
from dxtopics.models.topics.sources import shard_source, survey_source

if TYPE_CHECKING:
    import pymc


class TopicModel:
    """The disease-topic model for a cohort, ready for `fit`.

    The diseases, their base rates, the age grid and the scaling of covariates are frozen here, saved with a fit, and
    reused for new people. Death is one more outcome if ten people died. Codes may be patterns, such as `I2*` or
    `I20-I25`.

    Args:
        cohort: The people to learn from, from `read_cohort` or `read_partitions`.
        n_topics: The number of topics.
        covariates: Columns of `cohort.people`, known at entry, that shift which topics are active.
        strata: Categorical columns, such as site, that shift how often each disease is recorded. Sex always does.
        diseases: The codes to model. By default, those with at least `min_cases` first diagnoses after entry.
        history_only: Codes that are evidence about topics but never outcomes.
        both_sexes: Codes that either sex can have, although only one does here. Others that many people of one sex
            have, and nobody of the other, are taken as that sex's own.
        min_cases: See `diseases`.
        priors: Prior scales and lengthscales.
        bin_width: The width of an age bin, in years.
        ages: The first and last age of the grid. By default it covers all follow-up.

    Attributes:
        design: What was frozen.
        left_out: The cohort's codes that the model does not use.
    """

    # If `design.priors.changed` lists changes, the PyMC model that makes them.
    declared: "pymc.Model | None" = None

    def __init__(
        self,
        cohort: Cohort | PartitionedCohort,
        n_topics: int = 10,
        *,
        covariates: Iterable[str] | str = (),
        strata: Iterable[str] | str = (),
        diseases: Iterable[str] | None = None,
        history_only: Iterable[str] | str = (),
        both_sexes: Iterable[str] | str = (),
        min_cases: int = 10,
        priors: Priors | None = None,
        bin_width: float = 1.0,
        ages: tuple[float, float] | None = None,
    ) -> None:
        covariates, strata = _names("covariates", covariates), _names("strata", strata)
        if isinstance(cohort, PartitionedCohort):
            cohort = cohort.with_column_types([*covariates, *strata])
        self.source = cohort
        if isinstance(cohort, Cohort):
            spelling = {name.casefold(): name for name in cohort.people}
            covariates, strata = (
                [spelling.get(name.casefold(), name) for name in each] for each in (covariates, strata)
            )
        self.survey = survey_source(cohort, covariates, strata)
        design = choose_design(
            self.survey,
            n_topics=n_topics,
            covariates=covariates,
            strata=strata,
            diseases=None if diseases is None else _names("diseases", diseases),
            history_only=_names("history_only", history_only),
            both_sexes=_names("both_sexes", both_sexes),
            min_cases=min_cases,
            priors=Priors() if priors is None else priors,
            bin_width=bin_width,
            ages=ages,
        )
        self.shards = shard_source(cohort, design, self.survey)
        self.crude: Crude = self.shards.sum(crude_counts, design)
        self.design = replace(design, base=crude_base(self.crude), known_ages=known_ages(design.grid, self.crude))

    @classmethod
    def from_design(cls, cohort: Cohort | PartitionedCohort, design: Design) -> "TopicModel":
        """The model of another fit or model, base rates and all, for these people."""
        model = cls.__new__(cls)
        cohort = cohort if isinstance(cohort, PartitionedCohort) else conform(cohort, design)
        model.source, model.design = cohort, design
        model.survey = survey_source(cohort, (), ())
        model.shards = shard_source(cohort, design, model.survey)
        model.crude = model.shards.sum(crude_counts, design)
        return model

    def with_topics(self, n_topics: int) -> "TopicModel":
        """The same model with another number of topics."""
        return self.with_design(replace(self.design, n_topics=n_topics))

    def with_design(self, design: Design) -> "TopicModel":
        """The same people under a design that differs only in its topics, prior scales or base rates."""
        check_size(design)
        model = copy.copy(self)
        model.design = design
        return model

    def on(self, client: Any) -> "TopicModel":
        """The same model, with its people held by the workers of a Dask client."""
        model = copy.copy(self)
        if isinstance(self.source, PartitionedCohort) and self.source.client is not client:
            model.shards = shard_source(replace(self.source, client=client), self.design, self.survey)
        elif isinstance(self.source, Cohort) and isinstance(self.shards, LocalParts):
            model.shards = hold(self.shards.items, client)
        return model

    @property
    def cohort(self) -> Cohort:
        """The people, if this process holds them."""
        if not isinstance(self.source, Cohort):
            raise DxtopicsError(
                "This model's cohort is in partitions. Read one with read_cohort, and pass it as cohort=."
            )
        return self.source

    def local_shards(self, needed_by: str) -> LocalParts:
        if not isinstance(self.shards, LocalParts):
            raise DxtopicsError(f"{needed_by} needs the people in this process. On a cluster, use method='em'.")
        return self.shards

    @property
    def report(self) -> CohortReport:
        """What became of every person and row that was read, summed over partitions if there are any."""
        return self.survey.report

    def to_pymc(
        self,
        *,
        priors: Mapping[str, Callable[..., object]] | None = None,
        hyperpriors: Mapping[str, Callable[..., object]] | None = None,
        cohort: Cohort | None = None,
    ) -> "pymc.Model":
        """The model as an ordinary PyMC model, to read, change, sample yourself, or give to `fit`.

        Each term of `Priors` is a variable of that name, made from `<name>_z`. The terms make `logit_beta` (topic,
        disease, age) and `theta` (person, age, topic), and those make the observed `histories` (person, disease): the
        age of each new diagnosis, or 0. The model starts at the mode of `fit(model)`, which runs once for that and for
        the scales that the data set. The model of a fit starts at that fit, and keeps any changes that it had.

        Args:
            priors: Terms to declare otherwise, as in
                `{"covariate_effect": lambda name, dims: pm.Laplace(name, 0, 0.5, dims=dims)}`.
            hyperpriors: Fields of `Priors` to make random, as in `{"affinity": lambda name: pm.HalfNormal(name, 2)}`.
                A scale's variable is named `<field>_sd`.
            cohort: Other people to observe, under the same priors.
        """
        from dxtopics.inference.topics.changed.opening import to_pymc

        return to_pymc(self, priors or {}, hyperpriors or {}, cohort)

    @property
    def left_out(self) -> list[str]:
        return list(self.survey.codes.index.difference(self.design.codes))

    def __repr__(self) -> str:
        design = self.design
        text = (
            f"TopicModel: {design.n_topics} topics, {len(design.diseases):,} diseases, ages {design.grid.start:g} to "
            f"{design.grid.end:g}, {self.survey.people:,} people, {self.crude.cases.sum():,} first diagnoses"
        )
        return text + (f"; {len(self.left_out):,} codes left out" if self.left_out else "")


def _names(option: str, given: Iterable[str] | str) -> list[str]:
    if isinstance(given, str):
        return [given]
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping | pd.DataFrame) else None
    if names is None or not all(isinstance(name, str | Real) and not isinstance(name, bool) for name in names):
        raise DxtopicsError(
            f"{option}= takes a name or a list of names, such as ['a', 'b'], not this {type(given).__name__}."
        )
    return list(dict.fromkeys(map(str, names)))
