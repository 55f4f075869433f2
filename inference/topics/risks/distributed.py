"""Prediction on the workers of a Dask cluster, and for cohorts in partitions."""

import os
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import Partition, PartitionedCohort
from dxtopics.cohort.writing import write_table
from dxtopics.errors import DxtopicsError
from dxtopics.files import filled_atomically
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.inference.topics.risks.risk_tables import risk_table
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.dask_parts import hold
from dxtopics.models.topics.people.landmark import AtAge, Reach, landmark_ages, people_of

if TYPE_CHECKING:
    from distributed import Client

_PEOPLE_A_TASK, _TASKS_AT_ONCE = 2000, 128


def arrays_on(client: "Client", predictor: Predictor, cohort: Cohort, at_age: AtAge) -> Iterator[xr.DataArray]:
    """`predictor.arrays`, computed by the client's workers."""
    ages = landmark_ages(people_of(cohort), at_age)
    runs = np.array_split(np.arange(len(cohort)), len(cohort) // _PEOPLE_A_TASK + 1)
    for some in batched(runs, _TASKS_AT_ONCE):
        yield from hold([(cohort.take(rows), ages[rows]) for rows in some], client).results(_predict, predictor)


def _predict(part: tuple[Cohort, Floats], predictor: Predictor) -> xr.DataArray:
    return xr.concat(list(predictor.arrays(*part, mapper=map)), "person")


def write_partitions(
    folder: str | os.PathLike[str],
    client: "Client | None",
    predictor: Predictor,
    cohort: PartitionedCohort,
    at_age: AtAge,
) -> None:
    """Write one Parquet file of risks for each partition, from wherever that partition is read."""
    if isinstance(at_age, list | tuple | np.ndarray):
        raise DxtopicsError("For partitions, at_age must be one age, a column's name, or a mapping from person to age.")
    with filled_atomically(folder, private=True) as draft:
        parts = hold(enumerate(cohort.partitions), client or cohort.client)
        parts.sum(_write, predictor, at_age, draft).report(predictor.design)


def _write(numbered: tuple[int, Partition], predictor: Predictor, at_age: AtAge, folder: Path) -> Reach:
    number, partition = numbered
    cohort = conform(partition.read(), predictor.design)
    write_table(map(risk_table, predictor.arrays(cohort, at_age, map)), folder / f"part-{number}.parquet")
    return predictor.reach(cohort, at_age)
