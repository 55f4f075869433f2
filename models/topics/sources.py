"""From a cohort, whole or in partitions, to the sums and shards that a model needs."""

from collections.abc import Sequence
from typing import Any

from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import IdSample, Partition, PartitionedCohort
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import local_shards, outside_grid, warn_outside_grid
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.dask_parts import hold
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard
from dxtopics.models.topics.people.survey import Survey, survey

type Source = Cohort | PartitionedCohort


def survey_source(source: Source, covariates: Sequence[str], strata: Sequence[str]) -> Survey:
    if isinstance(source, PartitionedCohort):
        found: Survey = hold(source.partitions, source.client).sum(_survey, covariates, strata)[0]
        return found
    if not isinstance(source, Cohort):
        raise DxtopicsError(f"TopicModel needs a cohort from read_cohort, not a {type(source).__name__}.")
    if not len(source):
        raise DxtopicsError("The cohort is empty: it has no people.")
    return survey(source, covariates, strata)


def shard_source(source: Source, design: Design, found: Survey) -> Parts:
    if isinstance(source, Cohort):
        return local_shards(source, design)
    partitions = hold(source.partitions, source.client)
    if found.youngest < design.grid.start or found.oldest > design.grid.end:
        warn_outside_grid(design, *partitions.sum(_outside, design))
    return partitions.map(_encode, design, found.squared_weight / found.weight)


def _survey(partition: Partition, covariates: Sequence[str], strata: Sequence[str]) -> tuple[Survey, IdSample]:
    cohort = partition.read()
    return survey(cohort, covariates, strata), IdSample.of(cohort)


def _outside(partition: Partition, design: Design) -> Any:
    return outside_grid(partition.read(), design)


def _encode(partition: Partition, design: Design, unit_weight: float) -> Shard:
    return encode(conform(partition.read(), design), design, unit_weight)
