"""A cohort that stays on disk, in parts that are read one at a time."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dxtopics.arrays import Ints
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options, header_key
from dxtopics.cohort.pipeline.code_tables import read_coding
from dxtopics.cohort.pipeline.covariates import ColumnType
from dxtopics.cohort.pipeline.diagnoses import NOT_A_MEMBER
from dxtopics.cohort.pipeline.people import WORKING_COLUMNS, other_columns
from dxtopics.cohort.pipeline.whole_years import Evidence, as_completed_years, has_whole_ages
from dxtopics.cohort.reading import read_cohort
from dxtopics.cohort.tables.sources import open_table
from dxtopics.errors import DxtopicsError

if TYPE_CHECKING:
    from distributed import Client

_SAMPLED_IDS = 100_000
_SAMPLED_PARTITIONS, _SAMPLED_DIAGNOSES = 16, 20_000


@dataclass(frozen=True)
class Partition:
    """Some people, and all of their diagnoses."""

    diagnoses: Path
    people: Path
    options: Mapping[str, Any]
    sample: tuple[tuple[Path, Path], ...] = ()  # the tables of the cohort's first partitions

    def read(self) -> Cohort:
        cohort, options = self._as_written(), self.reading_options()
        if options.whole_years is False or not has_whole_ages(cohort):
            return cohort
        # Every partition must take whole ages in the same way, so all go by the same few.
        evidence = Evidence(Counter(), Counter(), Counter())
        for diagnoses, people in self.sample or [(self.diagnoses, self.people)]:
            part = cohort if people == self.people else Partition(diagnoses, people, self.options)._as_written()
            evidence += Evidence.of(part, options)
            if evidence.counts["diagnoses"] >= _SAMPLED_DIAGNOSES or evidence.counts["fractions"]:
                break
        return as_completed_years(cohort, options, evidence)

    def _as_written(self) -> Cohort:
        try:
            cohort = read_cohort(self.diagnoses, self.people, **{**self.options, "whole_years": False})
        except DxtopicsError as error:
            raise DxtopicsError(f"In partition {self.people.name}: {error}") from None
        if strays := cohort.report.count("diagnoses", "dropped", NOT_A_MEMBER):
            raise DxtopicsError(
                f"{strays:,} diagnoses in partition {self.diagnoses.name} belong to people who are not in it. "
                "Partition both tables by the same function of the person, and keep only the cohort's diagnoses."
            )
        return cohort

    def reading_options(self) -> Options:
        return Options.of(**{name: value for name, value in self.options.items() if name != "deaths"})

    def describe_columns(self, types: Mapping[str, ColumnType]) -> None:
        """Add this partition's cells to what is known about some columns. No other column is read."""
        options = self.reading_options()
        table = open_table(self.people, "people", options.headers("people"), options)
        others = other_columns(table, table.roles("people").values())
        declared = set(map(header_key, options.categorical))
        columns = {name: n for n, name in others.items() if name in types}
        for rows in table.batches(columns) if columns else ():
            for name in columns:
                types[name].add(rows, name, declared=header_key(name) in declared)


@dataclass(frozen=True)
class IdSample:
    """The lowest hashes of some ids. A person in two partitions has one hash, so is sampled in both or neither.

    Adding samples finds any repeat in a small cohort, and in a large one any that affects more than a few people.
    """

    hashes: Ints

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
    client: "Client | None" = None

    def __repr__(self) -> str:
        return f"Cohort in {len(self.partitions):,} partitions"

    @cached_property
    def coding(self) -> Coding:
        """How every partition's codes become diseases."""
        return read_coding(self.partitions[0].reading_options())[0]

    def with_column_types(self, names: Collection[str]) -> "PartitionedCohort":
        """Give these columns of the people, in every partition, the type and the levels of the whole cohort.

        One partition may hold only yes and no, which would be numbers, where another also holds `former`.
        """
        names = [name for name in names if name not in WORKING_COLUMNS]
        types: dict[str, ColumnType] = {name: ColumnType() for name in names}
        for partition in self.partitions if names else ():
            partition.describe_columns(types)
        levels = {name: found for name, kind in types.items() if (found := kind.levels())}
        partitions = (
            replace(part, options={**part.options, "categorical": {**part.reading_options().categorical, **levels}})
            for part in self.partitions
        )
        return replace(self, partitions=tuple(partitions)) if levels else self


def read_partitions(
    diagnoses: str | os.PathLike[str], people: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any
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
    tables = tuple((left[name], right[name]) for name in sorted(left))
    sample = tables[:_SAMPLED_PARTITIONS]
    return PartitionedCohort(tuple(Partition(*pair, options, sample) for pair in tables), client)


def _entries(folder: str | os.PathLike[str]) -> dict[str, Path]:
    path = Path(folder).expanduser().resolve()
    entries = {entry.name: entry for entry in path.glob("[!._]*")}
    if not entries:
        raise DxtopicsError(f"{folder} is not a folder of partitions, or is empty.")
    return entries
