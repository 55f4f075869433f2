"""What the PyMC model computes from its people, as functions of its terms' values."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import diagnosis_table
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.compiled.activation import theta_gradient, theta_table
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.histories import censoring_ages, draw_events
from dxtopics.models.topics.likelihood import by_person, run_pass
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout, make_tables, pull_back
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.parts import LocalParts, add
from dxtopics.models.topics.people.shard import Shard


def onset_ages(cohort: Cohort, design: Design) -> Floats:
    """(person, disease): the age of each first diagnosis, or death, that the model counts as an event; else 0."""
    shard, people, diagnoses = encode(cohort, design), cohort.people, cohort.diagnoses
    ages = np.zeros((len(cohort), len(design.diseases)))
    column = pd.Index(design.diseases).get_indexer(cohort.codes.index)[diagnoses["code"].cat.codes.to_numpy()]
    ages[diagnoses["person"].cat.codes.to_numpy()[column >= 0], column[column >= 0]] = diagnoses["age"][column >= 0]
    if design.has_death:
        ages[:, -1] = people["exit_age"]
    is_event = np.zeros(ages.shape, dtype=bool)
    is_event[shard.row[shard.owner[shard.is_event]], shard.disease[shard.is_event]] = True
    ages[~is_event] = 0
    return ages


class Histories:
    """A cohort's outcomes as `onset_ages`, and other outcomes that the same people might have had.

    People keep their entry, history at entry, history-only codes and censoring. Where a death hides the age of
    censoring, that is drawn once, so that replicates and their density agree on it.
    """

    def __init__(self, cohort: Cohort, design: Design) -> None:
        self.cohort, self.design, self._n_diagnosed = cohort, design, len(design.diseases) - design.has_death

    @cached_property
    def observed(self) -> Floats:
        return onset_ages(self.cohort, self.design)

    @cached_property
    def at_entry(self) -> Cohort:
        """The people with no outcomes."""
        cohort, design = self.cohort, self.design
        people, exit_ = cohort.people.copy(), cohort.people["exit_age"].to_numpy()
        if design.has_death and "died" in people:
            died = self.observed[:, -1] > 0
            people["exit_age"] = np.where(died, censoring_ages(people, np.random.default_rng(0)), exit_)
            # Whoever died keeps their `censor_age`, known or not, since it sets how long the bin of a death runs.
            people["censor_age"], people["died"] = np.where(died, people.get("censor_age", np.nan), exit_), False
        column = pd.Index(design.diseases).get_indexer(cohort.codes.index)[cohort.diagnoses["code"].cat.codes]
        is_outcome = (column >= 0) & (self.observed[cohort.diagnoses["person"].cat.codes, column] > 0)
        return Cohort(people, cohort.diagnoses[~is_outcome], cohort.unknown_onset, cohort.codes)

    @cached_property
    def _blank(self) -> Shard:
        return encode(self.at_entry, self.design)

    def draw(self, tables: Tables, rng: np.random.Generator) -> Floats:
        """New `onset_ages`."""
        person, disease, position = draw_events(self._blank, self.design, tables, rng)
        ages, grid = np.zeros(self.observed.shape), self.design.grid
        ages[self._blank.row[person], disease] = grid.start + grid.width * position
        return np.asarray(np.minimum(ages, self.at_entry.people["exit_age"].to_numpy()[:, None]))

    @property
    def counts(self) -> Ints:
        """(person,): how many new diagnoses each has."""
        return np.asarray((self.observed[:, : self._n_diagnosed] > 0).sum(1))

    def draw_counts(self, tables: Tables, rng: np.random.Generator) -> Ints:
        """New `counts`."""
        person, disease, _ = draw_events(self._blank, self.design, tables, rng)
        return np.bincount(self._blank.row[person[disease < self._n_diagnosed]], minlength=len(self.cohort))

    def as_cohort(self, ages: Floats) -> Cohort:
        """The people with these `onset_ages`."""
        blank, design = self.at_entry, self.design
        if ages.shape != self.observed.shape:
            raise DxtopicsError(
                f"These histories have the shape {ages.shape}, and the model's people × diseases are "
                f"{self.observed.shape}. Give one replicate at a time, or for other people use to_pymc(cohort=)."
            )
        people, n_diagnosed = blank.people.copy(), self._n_diagnosed
        if design.has_death and "died" in people:
            people["died"] = ages[:, -1] > 0
            people["exit_age"] = np.where(people["died"], ages[:, -1], people["exit_age"])
        codes, old = blank.codes.index.union(design.diseases[:n_diagnosed]), blank.diagnoses
        person, disease = np.nonzero(ages[:, :n_diagnosed])
        diagnoses = diagnosis_table(
            people,
            codes,
            np.concatenate([old["person"].cat.codes, person]),
            np.concatenate([codes.get_indexer(old["code"]), codes.get_indexer(design.diseases)[disease]]),
            age=np.concatenate([old["age"], ages[person, disease]]),
        )
        return Cohort(people, diagnoses, blank.unknown_onset, blank.codes)

    def as_shard(self, ages: Floats) -> Shard:
        """The same for the kernel, if the model could have produced them."""
        cohort, design = self.as_cohort(ages), self.design
        shard = encode(cohort, design)
        held = shard.owner * (len(design.diseases) + 1) + shard.disease
        held = held[shard.disease < len(design.diseases)]
        is_late = ages > np.minimum(cohort.people["exit_age"], self.at_entry.people["exit_age"]).to_numpy()[:, None]
        if shard.is_event.sum() != np.count_nonzero(ages) or is_late.any() or len(np.unique(held)) < len(held):
            raise DxtopicsError(
                "These histories are impossible for the model's people: someone has a diagnosis outside their "
                "follow-up, or one that they cannot have or had at entry. For other people, use to_pymc(cohort=)."
            )
        return shard


class Evaluator:
    """Functions of the values of the terms `names`, in that order. Any other term is taken as zero."""

    def __init__(self, model: TopicModel, names: Sequence[str]) -> None:
        self.design, self.names, self.layout = model.design, names, Layout(model.design)
        self.shards = model.local_shards("to_pymc")
        self.weight = by_person(self.shards, (shard.weight for shard in self.shards.items))
        self.zeros = self.layout.split(np.zeros(self.layout.size))

    def tables(self, values: Sequence[Floats]) -> Tables:
        tables = make_tables(self.design, self.zeros | dict(zip(self.names, values, strict=True)))
        return Tables(*(np.array(table, dtype=float, order="C") for table in tables))

    def log_likelihood(self, shards: LocalParts, values: Sequence[Floats], factor: Floats) -> tuple[Floats, Floats]:
        """Each person's log-likelihood, and the gradient of their sum × `factor`, joined as z is."""
        tables = self.tables(values)
        passes = list(
            shards.results(lambda shard: run_pass(shard._replace(weight=factor[shard.row]), self.design, tables))
        )
        gradient = pull_back(self.design, reduce(add, (each.gradient for each in passes)))
        return by_person(shards, (each.log_likelihood for each in passes)), self.layout.join(gradient)

    def by_term(self, joined: Floats) -> list[Floats]:
        parts = self.layout.split(joined)
        return [parts[name] for name in self.names]

    def theta(self, *values: Floats) -> list[Floats]:
        lanes, tables = lanes_for(self.design.n_topics), self.tables(values)
        return [by_person(self.shards, self.shards.results(lambda shard: theta_table(lanes, tables, shard)))]

    def theta_gradient(self, of_theta: Floats, *values: Floats) -> list[Floats]:
        lanes, tables = lanes_for(self.design.n_topics), self.tables(values)
        gradient = self.shards.sum(lambda shard: theta_gradient(lanes, tables, shard, of_theta[shard.row]))
        return self.by_term(self.layout.join(pull_back(self.design, gradient)))
