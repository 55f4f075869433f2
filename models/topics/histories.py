"""Drawing diagnosis histories from the model."""

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.models.topics.compiled.events import draw_group
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.hazards import bin_rates
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.shard import Shard


def new_people(design: Design, count: int, rng: np.random.Generator) -> Cohort:
    """People with no history, followed over the whole grid. Numbers are normal, and categories equally likely."""
    people: dict[str, object] = {
        "person": np.arange(1, count + 1).astype(str),
        "entry_age": design.grid.start,
        "exit_age": design.grid.end,
    }
    for column in (*design.covariates, *design.strata):
        if column.levels:
            people[column.name] = pd.Categorical.from_codes(rng.integers(len(column.levels), size=count), column.levels)
        else:
            people[column.name] = rng.normal(column.mean, column.sd, count)
    table = pd.DataFrame(people)
    return _cohort(design, table, np.zeros(0, int), np.zeros(0, int), np.zeros(0))


def censoring_ages(people: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """When each person's follow-up would have ended without their death.

    Where that is unknown it is drawn from the Kaplan–Meier distribution of the time from entry to censoring, given
    that it is longer than the time survived.
    """
    entry, ends = people["entry_age"].to_numpy(), people["exit_age"].to_numpy(copy=True)
    if "died" not in people:
        return np.asarray(ends)
    unknown = people["died"].to_numpy(bool, copy=True)
    if "censor_age" in people:
        known = unknown & people["censor_age"].notna().to_numpy()
        ends[known], unknown[known] = people["censor_age"].to_numpy()[known], False
    lengths = ends - entry
    order = np.lexsort((~unknown, lengths))
    still_followed = np.cumprod(1 - ~unknown[order] / np.arange(len(order), 0, -1))
    target = still_followed[np.argsort(order)[unknown]] * rng.random(unknown.sum())
    drawn = lengths[order][np.minimum(np.searchsorted(-still_followed, -target), len(order) - 1)]
    ends[unknown] = np.maximum(entry[unknown] + drawn, ends[unknown])
    return np.asarray(ends)


def replicate(cohort: Cohort, design: Design, tables: Tables, rng: np.random.Generator) -> Cohort:
    """New outcomes for these people, given their entry, history at entry, history-only codes and censoring."""
    grid, people = design.grid, cohort.people.copy()
    entry = people["entry_age"].to_numpy()
    people["exit_age"] = np.maximum(np.minimum(censoring_ages(people, rng), grid.end), entry)
    mortal = design.has_death and "died" in people
    if mortal:
        people["died"], people["censor_age"] = False, people["exit_age"]

    diagnoses = cohort.diagnoses
    owner, age = diagnoses["person"].cat.codes.to_numpy(), diagnoses["age"].to_numpy()
    code = pd.Index(design.codes).get_indexer(cohort.codes.index)[diagnoses["code"].cat.codes.to_numpy()]
    given = (code >= len(design.diseases)) | ((code >= 0) & (age <= np.maximum(entry, grid.start)[owner]))
    shard = encode(Cohort(people, diagnoses[given], cohort.unknown_onset, cohort.codes), design)

    person, disease, position = draw_events(shard, design, tables, rng)
    person, exit_ = shard.row[person], people["exit_age"].to_numpy(copy=True)
    onset = np.minimum(grid.start + grid.width * position, exit_[person])
    death = (disease == len(design.diseases) - 1) & design.has_death
    if mortal:
        exit_[person[death]] = onset[death]
        people["exit_age"], people["died"] = exit_, np.isin(np.arange(len(people)), person[death])
    given &= age <= exit_[owner]
    columns = zip(
        (owner[given], code[given], age[given]), (person[~death], disease[~death], onset[~death]), strict=True
    )
    person, code, age = map(np.concatenate, columns)
    return _cohort(design, people, person, code, age, like=cohort)


def _cohort(
    design: Design, people: pd.DataFrame, person: Ints, code: Ints, age: Floats, like: Cohort | None = None
) -> Cohort:
    """A cohort from diagnoses given as people rows and positions in `design.codes`."""
    sex = pd.Categorical([only or None for only in design.single_sex], SEXES)
    codes = pd.DataFrame(
        {"label": design.labels, "sex": sex, "group": [group or None for group in design.groups]},
        index=pd.Index(design.codes),
    )
    if design.has_death:
        codes = codes.drop(design.diseases[-1])
        people = people if like else people.assign(died=False)
    codes = codes.sort_index()
    code = codes.index.get_indexer(design.codes)[code]
    order = np.lexsort((code, age, person))
    diagnoses = pd.DataFrame(
        {
            "person": pd.Categorical.from_codes(person[order], pd.Index(people["person"])),
            "code": pd.Categorical.from_codes(code[order], codes.index),
            "age": age[order],
        }
    )
    if like is None:
        return Cohort(people, diagnoses, codes=codes, coding=design.coding)
    unknown = like.unknown_onset.assign(code=like.unknown_onset["code"].cat.set_categories(codes.index))
    return Cohort(
        people, diagnoses, unknown.dropna(ignore_index=True), codes.join(like.codes["recorded"]), coding=design.coding
    )


def draw_events(shard: Shard, design: Design, tables: Tables, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """The person, disease and position on the grid of new events, for a shard that holds none."""
    lanes, death = lanes_for(design.n_topics), len(design.diseases) - 1 if design.has_death else -1
    events = []
    for group, (contrasts, eligible) in enumerate(zip(shard.contrasts, shard.eligible, strict=True)):
        rates = bin_rates(design, tables, contrasts) * eligible
        events.append(draw_group(lanes, tables, rates.cumsum(2), death, shard, group, rng))
    person, disease, position = np.concatenate(events).T
    return person.astype(int), disease.astype(int), position
