"""Each person's absolute risks over the years ahead."""

import math
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import PartitionedCohort
from dxtopics.cohort.writing import table_format, write_table
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import (
    MAX_CELLS,
    Interval,
)
from dxtopics.inference.topics.risks.distributed import arrays_on, write_partitions
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.inference.topics.risks.risk_tables import risk_table
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    under_observation,
)
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.landmark import AtAge, Endpoints

if TYPE_CHECKING:
    from distributed import Client


def predict(
    fit: Fitted,
    cohort: Cohort,
    at_age: AtAge,
    horizon: ArrayLike,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    washout: float = 0.0,
    interval: Interval = None,
    paths: int | None = None,
    seed: int = 0,
    client: "Client | None" = None,
) -> xr.DataArray:
    """(person, disease, horizon): the chance of a first diagnosis within each horizon, with death competing.

    Only diagnoses up to `at_age` are used. A risk is NaN for a disease that the person already has, or that the cohort
    cannot record, for a person who is not alive and under observation at `at_age`, and for a horizon that leaves the
    model's ages, which a warning counts. It is 0 for a disease of the other sex. A fit without deaths
    gives net risks, and says so in `attrs["kind"]`.

    Args:
        cohort: Any people, seen in training or not.
        at_age: One age for all; "entry", "exit" or another column of `cohort.people`; a Series or dict by person id;
            or one age for each row of `cohort.people`.
        horizon: Years ahead: one number or several.
        diseases: The codes or labels to give risks for. By default, all. The others still shape the future.
        endpoints: Further outcomes, each the first of several codes, as in `{"ASCVD": ["I21", "I63"]}`.
        washout: Hide the diagnoses of this many years before `at_age`.
        interval: The probability of a credible interval, such as 0.9. It adds a last axis `bound`. With "draws"
            that axis is `draw`, and holds the risks under each draw of the parameters.
        paths: How many futures to simulate for each person: by default 1,024, and more with bins under a year. Four
            times as many halve the noise.
        seed: For the paths. Everyone shares the same random numbers, so equal histories get equal risks.
        client: A Dask client, whose workers then simulate the paths.
    """
    predictor = Predictor.of(
        fit, horizon, diseases=diseases, endpoints=endpoints, washout=washout, interval=interval, paths=paths, seed=seed
    )
    cohort = conform(cohort, fit.design)
    predictor.reach(cohort, at_age).report(fit.design)
    risks = all_risks(predictor, cohort, at_age, client)
    _warn_if_nobody(cohort.people, at_age)
    return risks


def all_risks(predictor: Predictor, cohort: Cohort, at_age: AtAge, client: "Client | None" = None) -> xr.DataArray:
    """Everyone's risks at once."""
    chunks = predictor.chunks(cohort, at_age)
    if (cells := len(cohort) * math.prod(predictor.shape)) > MAX_CELLS:
        raise DxtopicsError(
            f"The risks would be {cells:,} numbers, and the limit is {MAX_CELLS:,}. Name fewer with diseases=, "
            "or stream them to a file with fit.write_risks(...)."
        )
    if client is not None:
        return xr.concat(list(arrays_on(client, predictor, cohort, at_age)), "person")
    risks = np.empty((len(cohort), *predictor.shape))
    for rows, found in chunks:
        risks[rows] = found
    persons = cohort.people["person"].to_numpy(object)
    return predictor.label(risks, persons, landmark.landmark_ages(cohort.people, at_age))


def write_risks(
    fit: Fitted,
    path: str | os.PathLike[str],
    cohort: Cohort | PartitionedCohort,
    at_age: AtAge,
    horizon: ArrayLike,
    *,
    client: "Client | None" = None,
    **options: Any,
) -> None:
    """Stream the risks of `predict`, which has the same options, to a CSV or Parquet file in bounded memory.

    There is one row a person, disease and horizon. The file holds person-level data. For a cohort in partitions,
    `path` is a folder, which gets one Parquet file a partition.
    """
    predictor = Predictor.of(fit, horizon, **options)
    if predictor.interval == "draws":
        raise DxtopicsError("write_risks writes intervals, not draws. Call predict(interval='draws') on fewer people.")
    if isinstance(cohort, PartitionedCohort):
        write_partitions(path, client, predictor, cohort, at_age)
        return
    table_format(path)
    cohort = conform(cohort, fit.design)
    predictor.reach(cohort, at_age).report(fit.design)
    arrays = predictor.arrays(cohort, at_age) if client is None else arrays_on(client, predictor, cohort, at_age)
    write_table(map(risk_table, arrays), path)
    _warn_if_nobody(cohort.people, at_age)


def _warn_if_nobody(people: pd.DataFrame, at_age: AtAge) -> None:
    if not under_observation(people, landmark.landmark_ages(people, at_age)).any():
        warnings.warn(f"Every risk is NaN. {landmark.nobody_present(people)}", DxtopicsWarning, stacklevel=3)
