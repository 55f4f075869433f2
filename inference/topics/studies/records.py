"""The people of an analysis that reads only their diagnoses, sex and follow-up."""

from dataclasses import replace

from dxtopics.cohort import Cohort
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.people.conforming import conform


def records_of(fit: Fitted, cohort: Cohort | None) -> Cohort:
    """Like `fit.training_cohort`, but the people need not have the fit's covariates or strata."""
    return fit.training_cohort() if cohort is None else conform(cohort, replace(fit.design, strata=(), covariates=()))
