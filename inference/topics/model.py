"""A topic model bound to its people."""

import copy
from collections.abc import Iterable
from dataclasses import replace

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.building import check_size, choose_design, crude_base, survey
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import local_shards
from dxtopics.models.topics.parts import LocalParts, Parts
from dxtopics.models.topics.priors import Priors


class TopicModel:
    """The disease-topic model for a cohort, ready for `fit`.

    The diseases, their base rates, the age grid and the scaling of covariates are frozen here, saved with a fit, and
    reused for new people. Death is one more outcome if anyone died.

    Args:
        cohort: The people to learn from.
        n_topics: The number of topics.
        covariates: Columns of `cohort.people`, known at entry, that shift which topics are active.
        strata: Categorical columns, such as site, that shift how often each disease is recorded. Sex always does.
        diseases: The codes to model. By default, those with at least `min_cases` first diagnoses after entry.
        history_only: Codes that are evidence about topics but never outcomes.
        min_cases: See `diseases`.
        priors: Prior scales and lengthscales.
        bin_width: The width of an age bin, in years.
        ages: The first and last age of the grid. By default it covers all follow-up.

    Attributes:
        design: What was frozen.
        left_out: The cohort's codes that the model does not use.
    """

    def __init__(
        self,
        cohort: Cohort,
        n_topics: int = 10,
        *,
        covariates: Iterable[str] | str = (),
        strata: Iterable[str] | str = (),
        diseases: Iterable[str] | None = None,
        history_only: Iterable[str] | str = (),
        min_cases: int = 10,
        priors: Priors | None = None,
        bin_width: float = 1.0,
        ages: tuple[float, float] | None = None,
    ) -> None:
        if not isinstance(cohort, Cohort):
            raise DxtopicsError(f"TopicModel needs a cohort from read_cohort, not a {type(cohort).__name__}.")
        if not len(cohort):
            raise DxtopicsError("The cohort is empty: it has no people.")
        spelling = {name.casefold(): name for name in cohort.people}
        covariates, strata = (
            [spelling.get(name.casefold(), name) for name in _names(given)] for given in (covariates, strata)
        )
        self.cohort = cohort
        self.survey = LocalParts([cohort]).sum(survey, covariates, strata)
        design = choose_design(
            self.survey,
            n_topics=n_topics,
            covariates=covariates,
            strata=strata,
            diseases=None if diseases is None else _names(diseases),
            history_only=_names(history_only),
            min_cases=min_cases,
            priors=priors or Priors(),
            bin_width=bin_width,
            ages=ages,
        )
        self.shards: Parts = local_shards(cohort, design)
        self.crude, base = crude_base(self.shards, design)
        self.design = replace(design, base=base)

    @classmethod
    def from_design(cls, cohort: Cohort, design: Design) -> "TopicModel":
        """The model of another fit or model, base rates and all, for these people."""
        model = cls.__new__(cls)
        model.cohort, model.design = cohort, design
        model.shards = local_shards(cohort, design)
        model.survey = survey(cohort, (), ())
        model.crude, _ = crude_base(model.shards, design)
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


def _names(given: Iterable[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(map(str, given)))
