"""Cohorts of people with first diagnoses, and their readers."""

from dxtopics.cohort.codes.chapters import hierarchy
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.codes.patterns import expand_codes
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.person_ids import by_person_id
from dxtopics.cohort.pipeline.covariates import level_positions
from dxtopics.cohort.reading import read_cohort
from dxtopics.cohort.recoding import recode
from dxtopics.cohort.report import CohortReport

__all__ = [
    "Coding",
    "Cohort",
    "CohortReport",
    "by_person_id",
    "expand_codes",
    "hierarchy",
    "level_positions",
    "read_cohort",
    "recode",
]
