"""A cohort that stays on disk, in parts that are read one at a time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.pipeline.diagnoses import NOT_A_MEMBER
from dxtopics.cohort.reading import read_cohort
from dxtopics.errors import DxtopicsError

_SAMPLED_IDS = 100_000


@dataclass(frozen=True)
class Partition:
    """Some people, and all of their diagnoses."""

    diagnoses: Path
    people: Path
    options: Mapping[str, Any]

    def read(self) -> Cohort:
        try:
            cohort = read_cohort(self.diagnoses, self.people, **self.options)
        except DxtopicsError as error:
            raise DxtopicsError(f"In partition {self.people.name}: {error}") from None
        if strays := cohort.report.count("diagnoses", "dropped", NOT_A_MEMBER):
            raise DxtopicsError(
                f"{strays:,} diagnoses in partition {self.diagnoses.name} belong to people who are not in it. "
                "Partition both tables by the same function of the person, and keep only the cohort's diagnoses."
            )
        return cohort


@dataclass(frozen=True)
class IdSample:
    """The lowest hashes of some ids. A person in two partitions has one hash, so is sampled in both or neither.

    Adding samples finds any repeat in a small cohort, and in a large one any that affects more than a few people.
    """

    hashes: Any

    @classmethod
    def of(cls, cohort: Cohort) -> "IdSample":
        hashes = pd.util.hash_array(cohort.people["person"].to_numpy(object), categorize=False)
        return cls(np.sort(hashes)[:_SAMPLED_IDS])

    def __add__(self, other: "IdSample") -> "IdSample":
        hashes = np.sort(np.concatenate([self.hashes, other.hashes]))
        if (hashes[1:] == hashes[:-1]).any():
            raise DxtopicsError(
                "Some people are in more than one partition, and would count twice. Partition by a function of the "
                "person alone, and make ids unique across partitions."
            )
        return IdSample(hashes[:_SAMPLED_IDS])


@dataclass(frozen=True)
class PartitionedCohort:
    """A cohort in partitions, from `read_partitions`. `TopicModel` and `Fit.write_risks` take it."""

    partitions: tuple[Partition, ...]
    client: Any = None

    def __repr__(self) -> str:
        return f"Cohort in {len(self.partitions):,} partitions"


def read_partitions(
    diagnoses: str | os.PathLike[str], people: str | os.PathLike[str], *, client: Any = None, **options: Any
) -> PartitionedCohort:
    """Describe a cohort that is too large for one process. Nothing is read yet.

    Args:
        diagnoses: A folder with one file or subfolder a partition, such as `bucket=7` or `part-7.parquet`.
        people: A folder with entries of the same names. A person, with all of their diagnoses, is in one partition.
        client: A Dask client whose workers can read both folders. They then hold the people, and this process only
            sums. Without one, this process holds the people in a compact form.
        **options: Those of `read_cohort`, for every partition.
    """
    left, right = _entries(diagnoses), _entries(people)
    if unpaired := sorted(left.keys() ^ right.keys()):
        raise DxtopicsError(
            f"Partition {unpaired[0]} is in only one of {diagnoses} and {people}. Each needs both tables."
        )
    return PartitionedCohort(tuple(Partition(left[name], right[name], options) for name in sorted(left)), client)


def _entries(folder: str | os.PathLike[str]) -> dict[str, Path]:
    path = Path(folder).expanduser().resolve()
    entries = {entry.name: entry for entry in path.glob("[!._]*")}
    if not entries:
        raise DxtopicsError(f"{folder} is not a folder of partitions, or is empty.")
    return entries
