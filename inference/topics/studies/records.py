"""The people of an analysis that reads only their diagnoses, sex and follow-up."""

from collections.abc import Iterator
from dataclasses import replace

from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import PartitionedCohort
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.people.conforming import conform


def records_of(fit: Fitted, cohort: Cohort | None) -> Cohort:
    """Like `fit.training_cohort`, but the people need not have the fit's covariates or strata."""
    return fit.training_cohort() if cohort is None else conform(cohort, replace(fit.design, strata=(), covariates=()))


class Cohorts:
    """`records_of` in parts: one cohort, or partitions, which are read anew each time that they are gone through."""

    def __init__(self, fit: Fitted, cohort: Cohort | PartitionedCohort | None) -> None:
        if cohort is None and fit.model and isinstance(fit.model.source, PartitionedCohort):
            cohort = fit.model.source
        self.fit, self.source = fit, cohort if isinstance(cohort, PartitionedCohort) else records_of(fit, cohort)

    def __iter__(self) -> Iterator[Cohort]:
        if isinstance(self.source, Cohort):
            return iter([self.source])
        return (records_of(self.fit, partition.read()) for partition in self.source.partitions)
