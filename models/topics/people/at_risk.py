"""Who is at risk of what, and when. Fitting, prediction, evaluation and scores all ask here.

A person is at risk of a disease on (entry, exit], if their sex can have it and their cohort can record it, until they
have it. A diagnosis at or before entry is history, and one of unknown onset was always there.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.shard import Shard

SEX_LEVELS = [*SEXES, "unknown"]
# The stratum contrast of each of `SEX_LEVELS`.
SEX_CONTRAST = np.array([-0.5, 0.5, 0.0])
# Ages that differ by less than this are one age, whatever arithmetic produced them.
SAME_AGE = 1e-9


def sex_numbers(people: pd.DataFrame) -> Ints:
    """(person,): positions in `SEX_LEVELS`."""
    if "sex" not in people:
        return np.full(len(people), SEX_LEVELS.index("unknown"))
    return np.asarray(pd.Categorical(people["sex"], SEXES).codes.astype(int) % len(SEX_LEVELS))


def possible_by_sex(design: Design) -> Flags:
    """(sex, disease): who can have what. Someone of unknown sex can have anything."""
    return _possible_codes(design)[:, : len(design.diseases)]


def _possible_codes(design: Design) -> Flags:
    only = np.array(design.single_sex)
    return np.array([(only == "") | (only == sex) | (sex not in SEXES) for sex in SEX_LEVELS])


def eligible_codes(cohort: Cohort, design: Design, with_death: bool) -> Flags:
    """(sex, code): what each sex can have and this cohort's source can record."""
    recorded = cohort.codes["recorded"].reindex(design.codes, fill_value=True).to_numpy(bool, copy=True)
    if design.has_death:
        recorded[len(design.diseases) - 1] = with_death
    return np.asarray(_possible_codes(design) & recorded)


def eligible_diseases(cohort: Cohort, design: Design, with_death: bool) -> Flags:
    """(sex, disease): `eligible_codes` without the history-only codes."""
    return eligible_codes(cohort, design, with_death)[:, : len(design.diseases)]


def under_observation(people: pd.DataFrame, ages: Floats) -> Flags:
    """(person,): who has entered, and has neither left nor died, at their age."""
    exit_ = people["exit_age"].to_numpy()
    dead = people["died"].to_numpy(bool) & (exit_ <= ages + SAME_AGE) if "died" in people else False
    entered = people["entry_age"].to_numpy() <= ages + SAME_AGE
    return np.asarray(entered & (ages <= exit_ + SAME_AGE) & ~np.asarray(dead))


def after_entry(cohort: Cohort) -> Flags:
    """(diagnosis,): which rows of `cohort.diagnoses` are events rather than history."""
    entry = cohort.people["entry_age"].to_numpy()[cohort.diagnoses["person"].cat.codes.to_numpy()]
    return np.asarray(cohort.diagnoses["age"].to_numpy() > entry)


def person_weights(cohort: Cohort) -> Floats:
    """(person,): sampling weights, scaled to a mean of 1."""
    weight = cohort.people["weight"].to_numpy(float) if "weight" in cohort.people else np.ones(len(cohort))
    return np.asarray(weight / weight.mean())


class Onsets(NamedTuple):
    """Every modelled diagnosis of a cohort, sorted by person. An unknown onset is −∞."""

    person: Ints
    disease: Ints
    age: Floats

    @classmethod
    def of(cls, cohort: Cohort, design: Design) -> "Onsets":
        table = [cohort.diagnoses, cohort.unknown_onset.assign(age=-np.inf)]
        lookups = (pd.Index(design.diseases).get_indexer(part["code"].cat.categories) for part in table)
        disease = np.concatenate([at[part["code"].cat.codes] for at, part in zip(lookups, table, strict=True)])
        person = np.concatenate([part["person"].cat.codes.to_numpy(np.int32) for part in table])
        kept = np.flatnonzero(disease >= 0)
        kept = kept[np.argsort(person[kept], kind="stable")]
        return cls(person[kept], disease[kept], np.concatenate([part["age"].to_numpy(float) for part in table])[kept])

    def held(self, start: int, stop: int, ages: Floats, n_diseases: int) -> Flags:
        """(person, disease): what the people from `start` to `stop` already have at their `ages`."""
        rows = slice(*self.person.searchsorted([start, stop]))
        person, held = self.person[rows], np.zeros((stop - start, n_diseases), dtype=bool)
        held[person - start, self.disease[rows]] = self.age[rows] <= ages[person] + SAME_AGE
        return held


def time_in_bins(key: Ints, start: Floats, stop: Floats, weight: Floats, shape: tuple[int, int]) -> Floats:
    """(key, bin): the weighted time that spells from `start` to `stop`, both in bins, spend in each bin."""
    n_keys, size = shape[0], shape[1] + 1

    def onwards(position: Floats) -> Floats:
        whole = position.astype(int)
        begun, missed = (
            np.bincount(key * size + whole, each, n_keys * size).reshape(n_keys, size)
            for each in (weight, weight * (position - whole))
        )
        return np.asarray(begun.cumsum(1) - missed)[:, :-1]

    return onwards(np.minimum(start, stop)) - onwards(stop)


class Crude(NamedTuple):
    """Counts that need no model."""

    cases: Ints  # (disease,) first diagnoses
    observed: Ints  # (age,) people with any follow-up in the bin
    cases_by_age: Floats  # (sex, disease, age) weighted first diagnoses
    exposure_by_age: Floats  # (sex, disease, age) weighted bins at risk

    @property
    def weighted_cases(self) -> Floats:
        """(disease,)."""
        return np.asarray(self.cases_by_age.sum((0, 2)))

    @property
    def exposure(self) -> Floats:
        """(disease,)."""
        return np.asarray(self.exposure_by_age.sum((0, 2)))


def crude_counts(shard: Shard, design: Design) -> Crude:
    n_diseases, n_ages, n_sexes = len(design.diseases), design.grid.count, len(SEX_LEVELS)
    owner, group, event = shard.owner, shard.group, shard.is_event
    contrast = shard.contrasts[:, 0] if design.has_sex else np.zeros(len(shard.contrasts))
    is_sex = contrast[:, None] == SEX_CONTRAST
    sex = is_sex.argmax(1)[group]

    followed = time_in_bins(group, shard.entry, shard.exit, shard.weight, (len(contrast), n_ages))
    exposure = (is_sex.T[:, None] * shard.eligible.T) @ followed
    cell, weight = sex[owner] * (n_diseases + 1) + shard.disease, shard.weight[owner]
    since, shape = np.maximum(shard.entry[owner], shard.active), (n_sexes * (n_diseases + 1), n_ages)
    exposure -= time_in_bins(cell, since, shard.exit[owner], weight, shape).reshape(n_sexes, -1, n_ages)[:, :-1]
    immortal_until = shard.mortal.clip(shard.entry, shard.exit)
    exposure[:, -1] -= time_in_bins(sex, shard.entry, immortal_until, shard.weight, (n_sexes, n_ages))
    cases = np.bincount(cell[event] * n_ages + shard.onset[event], weight[event], math.prod(shape))

    present = shard.exit > shard.entry
    arrivals = np.bincount(shard.entry[present].astype(int), minlength=n_ages + 1)
    departures = np.bincount(np.ceil(shard.exit[present]).astype(int), minlength=n_ages + 1)
    return Crude(
        np.bincount(shard.disease[event], minlength=n_diseases),
        np.cumsum(arrivals - departures)[:-1],
        cases.reshape(n_sexes, -1, n_ages)[:, :-1],
        np.where(exposure > 1e-9, exposure, 0),
    )
