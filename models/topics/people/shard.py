"""People as the flat arrays that compiled code reads."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.models.topics.design import Design


class Shard(NamedTuple):
    """Some people, sorted into groups that share their strata and eligibility. Times are in bins.

    A person's records are sorted by `active`. A record that is not an outcome (a history-only code) has the spare
    `disease` len(design.diseases), and one that is not evidence (death, unknown onset) has the spare `code`
    len(design.codes).
    """

    group_start: Any  # (group + 1,) the first person of each group
    contrasts: Any  # (group, stratum)
    eligible: Any  # (group, disease)
    row: Any  # (person,) position in the cohort
    entry: Any  # (person,)
    exit: Any  # (person,)
    mortal: Any  # (person,) from when death is at risk; 0 if always
    weight: Any  # (person,)
    covariates: Any  # (person, covariate)
    record_start: Any  # (person + 1,)
    disease: Any  # (record,) which disease leaves the risk set
    code: Any  # (record,) which code is evidence
    onset: Any  # (record,) the bin of the diagnosis; negative before the grid
    active: Any  # (record,) the first bin in which it is history; an event if that is after the entry bin

    @property
    def owner(self) -> Any:
        """(record,): the person of each record."""
        return np.repeat(np.arange(len(self.row)), np.diff(self.record_start))

    @property
    def group(self) -> Any:
        """(person,): the group of each person."""
        return np.repeat(np.arange(len(self.contrasts)), np.diff(self.group_start))

    @property
    def is_event(self) -> Any:
        """(record,): whether it is a first diagnosis, or a death, during follow-up."""
        return (self.active > self.entry[self.owner]) & (self.disease < self.eligible.shape[1])

    def take(self, people: Any) -> "Shard":
        """The people at these ascending positions."""
        groups, sizes = np.unique(self.group[people], return_counts=True)
        counts = np.diff(self.record_start)[people]
        starts = _starts(counts)
        records = np.repeat(self.record_start[people] - starts[:-1], counts) + np.arange(starts[-1])
        by_person = (self.row, self.entry, self.exit, self.mortal, self.weight, self.covariates)
        by_record = (self.disease, self.code, self.onset, self.active)
        return Shard._make(
            [
                _starts(sizes),
                self.contrasts[groups],
                self.eligible[groups],
                *(values[people] for values in by_person),
                starts,
                *(values[records] for values in by_record),
            ]
        )


def divide(shard: Shard, count: int) -> list[Shard]:
    """Up to `count` runs of people that cost the kernel about the same."""
    remaining = (shard.exit[shard.owner] - shard.active).clip(0)
    cost = np.cumsum(1 + 3 * (shard.exit - shard.entry) + np.bincount(shard.owner, remaining, len(shard.row)))
    runs = np.split(np.arange(len(cost)), np.searchsorted(cost, cost[-1] * np.arange(1, count) / count))
    return [shard.take(run) for run in runs if len(run)]


def _starts(counts: Any) -> Any:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def encode(cohort: Cohort, design: Design, mean_weight: float | None = None) -> Shard:
    """A cohort on the design's grid, with follow-up cut to the grid and weights divided by `mean_weight`.

    By default that is the cohort's own mean weight.
    """
    people, grid = cohort.people, design.grid
    entry = grid.position(people["entry_age"]).clip(0, grid.count)
    last_seen = grid.position(people["exit_age"])
    exit_ = last_seen.clip(0, grid.count)
    mortal = np.zeros(len(people))
    dies = np.zeros(len(people), dtype=bool)
    if design.has_death and "died" in people:
        if "recruitment_age" in people:
            recruited = grid.position(people["recruitment_age"])
            mortal = np.where(recruited > entry, recruited, 0.0)
        dies = people["died"].to_numpy(bool) & (last_seen > np.maximum(entry, mortal)) & (last_seen <= grid.count)
        censored = grid.position(people["censor_age"]) if "censor_age" in people else np.inf
        exit_ = np.where(dies, np.maximum(np.fmin(np.ceil(exit_), censored), exit_), exit_)

    group, contrasts, possible = _groups(cohort, design)
    order = np.argsort(group, kind="stable")
    person, disease, code, position = _records(cohort, design, dies, last_seen, group, possible)
    onset = (np.ceil(position) - 1).astype(np.int16)
    active = np.where(position > entry[person], onset + 1, np.floor(entry)[person]).astype(np.int16)
    by_person = np.argsort(np.argsort(order)[person] * (grid.count + 2) + active, kind="stable")

    weight = people["weight"].to_numpy(float) if "weight" in people else np.ones(len(people))
    covariates = np.hstack([np.empty((len(people), 0)), *(column.encode(people) for column in design.covariates)])
    return Shard(
        group_start=_starts(np.bincount(group)),
        contrasts=contrasts,
        eligible=np.ascontiguousarray(possible[:, : len(design.diseases)]),
        row=order,
        entry=entry[order],
        exit=exit_[order],
        mortal=mortal[order],
        weight=weight[order] / (mean_weight or weight.mean()),
        covariates=np.ascontiguousarray(covariates[order]),
        record_start=_starts(np.bincount(person, minlength=len(people))[order]),
        disease=disease[by_person],
        code=code[by_person],
        onset=onset[by_person],
        active=active[by_person],
    )


def _groups(cohort: Cohort, design: Design) -> tuple[Any, Any, Any]:
    """Each person's group, each group's stratum contrasts, and which codes each group can have."""
    people = cohort.people
    sex = pd.Categorical(people["sex"], SEXES).codes % 3 if "sex" in people else np.full(len(people), 2)
    levels = [column.level_of(people) for column in design.strata]
    key = np.ravel_multi_index([sex, *levels], [3, *(len(column.contrasts) for column in design.strata)])
    _, member, group = np.unique(key, return_index=True, return_inverse=True)
    blocks = (column.contrasts[level[member]] for column, level in zip(design.strata, levels, strict=True))
    contrasts = np.ascontiguousarray(np.hstack([np.empty((len(member), 0)), *blocks]))

    recorded = cohort.codes["recorded"].reindex(design.codes, fill_value=True).to_numpy(bool, copy=True)
    if design.has_death:
        recorded[len(design.diseases) - 1] = "died" in people
    possible = np.array([design.possible_for(name) for name in (*SEXES, "")]) & recorded
    return group, contrasts, possible[sex[member]]


def _records(
    cohort: Cohort, design: Design, dies: Any, last_seen: Any, group: Any, possible: Any
) -> tuple[Any, Any, Any, Any]:
    """The person, disease, code and position of every diagnosis, unknown onset and death that the model sees."""
    no_disease, no_code = len(design.diseases), len(design.codes)

    def modelled(table: pd.DataFrame) -> tuple[Any, Any, Any]:
        lookup = pd.Index(design.codes).get_indexer(table["code"].cat.categories).astype(np.int16)
        person, code = table["person"].cat.codes.to_numpy(), lookup[table["code"].cat.codes.to_numpy()]
        return person, code, (code >= 0) & possible[group[person], code]

    person, code, kept = modelled(cohort.diagnoses)
    position = design.grid.position(np.maximum(cohort.diagnoses["age"].to_numpy(), 0))
    kept &= position <= design.grid.count
    vague_person, vague_code, vague = modelled(cohort.unknown_onset)
    dead = np.flatnonzero(dies)
    removed = np.concatenate([code[kept], vague_code[vague], np.full(len(dead), no_disease - 1, np.int16)])
    return (
        np.concatenate([person[kept], vague_person[vague], dead]),
        np.minimum(removed, no_disease).astype(np.uint16),
        np.concatenate([code[kept], np.full(vague.sum() + len(dead), no_code, np.int16)]).astype(np.uint16),
        np.concatenate([position[kept], np.zeros(vague.sum()), last_seen[dead]]),
    )
