"""Cohorts of people with first diagnoses, and their readers."""

from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.reading import read_cohort
from dxtopics.cohort.report import CohortReport

__all__ = ["Cohort", "CohortReport", "read_cohort"]
