"""People as the flat arrays that compiled code reads."""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints

_BY_PERSON = ("row", "entered", "entry", "exit", "mortal", "weight", "covariates")
_BY_RECORD = ("disease", "code", "onset", "active")


class Shard(NamedTuple):
    """Some people, sorted into groups that share their strata and eligibility. Times are in bins.

    A person's records are sorted by `active`. A record that is not an outcome (a history-only code) has the spare
    `disease` len(design.diseases), and one that is not evidence (death, unknown onset) has the spare `code`
    len(design.codes).
    """

    group_start: Ints  # (group + 1,) the first person of each group
    contrasts: Floats  # (group, stratum)
    eligible: Flags  # (group, disease)
    row: Ints  # (person,) position in the cohort
    entered: Floats  # (person,) the real entry, which may be before the grid or before a landmark
    entry: Floats  # (person,)
    exit: Floats  # (person,)
    mortal: Floats  # (person,) from when death is at risk; 0 if always
    weight: Floats  # (person,)
    covariates: Floats  # (person, covariate)
    record_start: Ints  # (person + 1,)
    disease: Ints  # (record,) which disease leaves the risk set
    code: Ints  # (record,) which code is evidence
    onset: Ints  # (record,) the bin of the diagnosis; negative before the grid
    active: Ints  # (record,) the first bin in which it is history; an event if that is after the entry bin

    @property
    def owner(self) -> Ints:
        """(record,): the person of each record."""
        return np.repeat(np.arange(len(self.row)), np.diff(self.record_start))

    @property
    def group(self) -> Ints:
        """(person,): the group of each person."""
        return np.repeat(np.arange(len(self.contrasts)), np.diff(self.group_start))

    @property
    def is_event(self) -> Flags:
        """(record,): whether it is a first diagnosis, or a death, during follow-up."""
        return np.asarray((self.active > self.entry[self.owner]) & (self.disease < self.eligible.shape[1]))

    def take(self, people: Ints) -> "Shard":
        """The people at these ascending positions."""
        groups, sizes = np.unique(self.group[people], return_counts=True)
        counts = np.diff(self.record_start)[people]
        starts = run_starts(counts)
        records = np.repeat(self.record_start[people] - starts[:-1], counts) + np.arange(starts[-1])
        return Shard(
            group_start=run_starts(sizes),
            contrasts=self.contrasts[groups],
            eligible=self.eligible[groups],
            record_start=starts,
            **{name: getattr(self, name)[people] for name in _BY_PERSON},
            **{name: getattr(self, name)[records] for name in _BY_RECORD},
        )

    def with_records(self, kept: Flags) -> "Shard":
        """The same people, with only these records."""
        records = {name: getattr(self, name)[kept] for name in _BY_RECORD}
        return self._replace(record_start=run_starts(kept)[self.record_start], **records)

    def within(self, start: int, stop: int) -> "Shard":
        """The follow-up in the bins from `start` to `stop`, which are numbered again from 0."""
        some = self.take(np.flatnonzero((self.entry < stop) & (self.exit > start)))
        some = some.with_records(some.active <= stop)
        times = {name: getattr(some, name).clip(start, stop) - start for name in ("entry", "exit", "mortal")}
        return some._replace(
            entered=some.entered - start, onset=some.onset - start, active=some.active - start, **times
        )


def divide(shard: Shard, count: int) -> list[Shard]:
    """Up to `count` runs of people that cost the kernel about the same."""
    remaining = (shard.exit[shard.owner] - shard.active).clip(0)
    cost = np.cumsum(1 + 3 * (shard.exit - shard.entry) + np.bincount(shard.owner, remaining, len(shard.row)))
    runs = np.split(np.arange(len(cost)), np.searchsorted(cost, cost[-1] * np.arange(1, count) / count))
    return [shard.take(run) for run in runs if len(run)]


def run_starts(counts: Ints | Flags) -> Ints:
    """Where each of consecutive runs of these lengths starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
