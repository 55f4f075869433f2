"""From a cohort's tables to a shard."""

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.at_risk import SEX_LEVELS, eligible_codes, sex_numbers
from dxtopics.models.topics.people.conforming import check_match
from dxtopics.models.topics.people.shard import Shard, run_starts


def encode(cohort: Cohort, design: Design, unit_weight: float | None = None) -> Shard:
    """A cohort on the design's grid, with follow-up cut to the grid and weights divided by `unit_weight`.

    By default that is the cohort's Σw² ÷ Σw, so that the weights sum to their effective size (Kish's): as many
    unweighted people as would say as much. The prior then counts for as much as it should.
    """
    check_match(cohort, design)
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
        exit_[dies] = _end_of_last_bin(people[dies], design)

    group, contrasts, possible = _groups(cohort, design)
    order = np.argsort(group, kind="stable")
    person, disease, code, position = _records(cohort, design, dies, last_seen, group, possible)
    onset = (np.ceil(position) - 1).astype(np.int16)
    active = np.where(position > entry[person], onset + 1, np.floor(entry)[person]).astype(np.int16)
    by_person = np.argsort(np.argsort(order)[person] * (grid.count + 2) + active, kind="stable")

    weight = people["weight"].to_numpy(float) if "weight" in people else np.ones(len(people))
    covariates = np.hstack([np.empty((len(people), 0)), *(column.encode(people) for column in design.covariates)])
    return Shard(
        group_start=run_starts(np.bincount(group)),
        contrasts=contrasts,
        eligible=np.ascontiguousarray(possible[:, : len(design.diseases)]),
        row=order,
        entered=grid.position(people["entry_age"])[order],
        entry=entry[order],
        exit=exit_[order],
        mortal=mortal[order],
        weight=weight[order] / (unit_weight or np.average(weight, weights=weight)),
        covariates=np.ascontiguousarray(covariates[order]),
        record_start=run_starts(np.bincount(person, minlength=len(people))[order]),
        disease=disease[by_person],
        code=code[by_person],
        onset=onset[by_person],
        active=active[by_person],
    )


def _end_of_last_bin(dead: pd.DataFrame, design: Design) -> Floats:
    """Where the bin of each death would have ended without it: at the bin's end, or when follow-up would have.

    If `censor_age` does not say when, that is its mean over the design's times to censoring that are long enough.
    """
    grid = design.grid
    died = grid.position(dead["exit_age"])
    ends = np.ceil(died)
    if design.censoring:
        censored = grid.position(dead["entry_age"].to_numpy()[:, None] + np.array(design.censoring))
        possible = censored >= np.minimum(died, censored[:, -1])[:, None]
        ends -= np.average((ends[:, None] - censored).clip(0), 1, possible)
    if "censor_age" in dead:
        ends = np.where(dead["censor_age"].isna(), ends, np.minimum(np.ceil(died), grid.position(dead["censor_age"])))
    return np.asarray(np.maximum(ends, died))


def _groups(cohort: Cohort, design: Design) -> tuple[Ints, Floats, Flags]:
    """Each person's group, each group's stratum contrasts, and which codes each group can have."""
    people = cohort.people
    sex = sex_numbers(people)
    levels = [column.level_of(people) for column in design.strata]
    key = np.ravel_multi_index([sex, *levels], [len(SEX_LEVELS), *(len(column.contrasts) for column in design.strata)])
    _, member, group = np.unique(key, return_index=True, return_inverse=True)
    blocks = (column.contrasts[level[member]] for column, level in zip(design.strata, levels, strict=True))
    contrasts = np.ascontiguousarray(np.hstack([np.empty((len(member), 0)), *blocks]))
    return group, contrasts, eligible_codes(cohort, design, with_death="died" in people)[sex[member]]


def _records(
    cohort: Cohort, design: Design, dies: Flags, last_seen: Floats, group: Ints, possible: Flags
) -> tuple[Ints, Ints, Ints, Floats]:
    """The person, disease, code and position of every diagnosis, unknown onset and death that the model sees."""
    no_disease, no_code = len(design.diseases), len(design.codes)

    def modelled(table: pd.DataFrame) -> tuple[Ints, Ints, Flags]:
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
