"""Everything about a model that is frozen when it is built, saved with it, and reused for new people."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Coding, level_positions
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.priors import AGE_PROCESSES, DECAY_YEARS, TERMS, Priors

DEATH = "death"
# Nothing that a model or a fit holds by default, a name included, rests on fewer people than this.
FEWEST_PEOPLE = 10
# The names of the level for missing values, and of the one that small levels are pooled into.
MISSING, OTHER = "(missing)", "(other)"


@dataclass(frozen=True)
class AgeGrid:
    """Age bins (start + t·width, start + (t + 1)·width] for t from 0 to count − 1."""

    start: float
    width: float
    count: int

    @property
    def ages(self) -> Floats:
        """The age at which each bin starts."""
        return np.round(self.start + self.width * np.arange(self.count), 9)

    @property
    def end(self) -> float:
        return round(self.start + self.width * self.count, 9)

    def position(self, age: ArrayLike) -> Floats:
        """Ages in units of bins. An age on a bin's edge lands on it exactly, whatever the rounding."""
        position = (np.asarray(age, dtype=float) - self.start) / self.width
        edge = np.rint(position)
        return np.asarray(np.where(np.abs(position - edge) < 1e-9, edge, position))


@dataclass(frozen=True)
class Column:
    """A column of the people table as model input: a standardised number, or centred indicators of its levels.

    Attributes:
        sd: Of a number. For a stratum with many levels, it is how much they typically differ, and scales `contrasts`.
        rest: The level that stands for any that is not listed, if small levels were pooled.
        has_gaps: Whether a number has a second term, which is 1 where it is missing. There it stands at its mean.
    """

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    sd: float = 1.0
    rest: str | None = None
    has_gaps: bool = False

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of its columns. Two levels make one column, −½ and +½."""
        if not self.levels:
            return (self.name, f"{self.name}={MISSING}")[: 1 + self.has_gaps]
        return tuple(f"{self.name}={level}" for level in (self.levels[1:] if len(self.levels) == 2 else self.levels))

    @property
    def contrasts(self) -> Floats:
        """(level, term), with a last row of zeros for an unknown level."""
        centred = np.eye(len(self.levels)) - 1 / len(self.levels)
        return np.vstack([self.sd * centred[:, -len(self.terms) :], np.zeros(len(self.terms))])

    def listed_level(self, people: pd.DataFrame) -> Ints:
        """Each person's row of `contrasts`, or −1 if their level is not listed."""
        if self.name == "sex" and "sex" not in people:
            return np.full(len(people), len(self.levels))
        values = model_column(people, self.name).astype("category")
        if_missing = self.levels.index(MISSING) if MISSING in self.levels else len(self.levels)
        lookup = np.array([*level_positions(values.cat.categories, self.levels), if_missing])
        return np.asarray(lookup[values.cat.codes.to_numpy()])

    def level_of(self, people: pd.DataFrame) -> Ints:
        """Each person's row of `contrasts`."""
        found = self.listed_level(people)
        if self.rest is not None:
            # Too few were missing to have a level, and the average would be theirs alone.
            found[(found < 0) | (found == len(self.levels))] = self.levels.index(self.rest)
        elif (found < 0).any():
            unseen = level_names(people[self.name][found < 0].iloc[:1])[0]
            raise DxtopicsError(
                f"Column {self.name!r} holds {unseen!r}, but the model was built with {list(self.levels)}. "
                "Recode those people to a known level, or leave them out."
            )
        return found

    def encode(self, people: pd.DataFrame) -> Floats:
        """(person, term)."""
        if self.levels:
            return np.asarray(self.contrasts[self.level_of(people)])
        values = model_column(people, self.name)
        if not pd.api.types.is_numeric_dtype(values) and values.notna().any():
            raise DxtopicsError(f"Column {self.name!r} holds text, but the model was built with numbers there.")
        standard = (pd.to_numeric(values).to_numpy(float, na_value=np.nan) - self.mean) / self.sd
        return np.column_stack([np.nan_to_num(standard), np.isnan(standard)][: len(self.terms)])


def level_names(values: Iterable[object]) -> list[str]:
    """Levels as text, so that site 3 and site 3.0 are one."""
    return [str(int(value)) if isinstance(value, float) and value.is_integer() else str(value) for value in values]


def model_column(people: pd.DataFrame, name: str) -> pd.Series:
    """A column that the model uses, refused if it is absent or infinite."""
    if name not in people:
        raise DxtopicsError(f"The people table has no column {name!r}. Its columns are {list(people.columns)}.")
    values = people[name]
    if values.dtype.kind == "f" and (infinite := int(np.isinf(values).sum())):
        raise DxtopicsError(f"Column {name!r} is infinite for {infinite:,} of {len(people):,} people. Correct them.")
    return values


@dataclass(frozen=True, eq=False)
class Design:
    """The frozen part of a topic model.

    Attributes:
        diseases: the modelled outcomes; `DEATH` comes last where deaths are recorded.
        history_only: codes that are evidence and never events.
        labels: a readable name for each of `codes`.
        single_sex: for each of `codes`, the only sex that can have it, or "".
        base: (disease,) the logit of the crude risk in one bin.
        age_basis: (age, component) the basis of a squared-exponential Gaussian process.
        age_bases: (process, age, component) that of each of `AGE_PROCESSES`: `age_basis` unless it has a covariance.
        topic_basis: (age, component) that of f.
        groups: for each of `codes`, its group, such as its ICD-10 chapter, or "".
        blocks: the same for a narrower group, such as its ICD-10 block.
        pools: the groups and blocks whose codes share a part of ψ.
        coding: how the codes were read, if that is known.
        codes_seen: how many different codes the cohort had, used or not.
        only_sex: the sex of everyone in the cohort, or "".
        censoring: years from entry to censoring, at evenly spaced quantiles.
        known_ages: the ages between which it gives risks: the grid, as far as it is near the training follow-up.
        terms: The names of its terms. A fit that was saved before a term existed goes without it.
    """

    n_topics: int
    diseases: tuple[str, ...]
    history_only: tuple[str, ...]
    labels: tuple[str, ...]
    single_sex: tuple[str, ...]
    has_death: bool
    grid: AgeGrid
    strata: tuple[Column, ...]
    covariates: tuple[Column, ...]
    priors: Priors
    base: Floats
    age_basis: Floats
    age_bases: Floats
    topic_basis: Floats
    groups: tuple[str, ...]
    blocks: tuple[str, ...]
    pools: tuple[str, ...]
    coding: Coding | None
    codes_seen: int
    only_sex: str
    censoring: tuple[float, ...]
    known_ages: tuple[float, float]
    terms: tuple[str, ...] = tuple(TERMS)

    @property
    def codes(self) -> tuple[str, ...]:
        """Everything that can be evidence: the diseases, then the history-only codes."""
        return self.diseases + self.history_only

    @property
    def has_sex(self) -> bool:
        """Whether sex is a stratum. It is then the first."""
        return bool(self.strata) and self.strata[0].name == "sex"

    def basis(self, term: str) -> Floats:
        """What takes a term's components to its values by age, by lag or by code."""
        if term in AGE_PROCESSES:
            return np.asarray(self.age_bases[AGE_PROCESSES.index(term)])
        return {"decay": self.decay_basis, "group_affinity": self.pool_basis}.get(term, self.topic_basis)

    @cached_property
    def pool_basis(self) -> Floats:
        """(code, pool): 1 where a code belongs to a pool."""
        pools = np.array(self.pools, dtype=str)
        return np.asarray((np.array(self.groups)[:, None] == pools) | (np.array(self.blocks)[:, None] == pools), float)

    @cached_property
    def decay_basis(self) -> Floats:
        """(lag in bins, timescale), out to the longest lag that a life on the grid allows."""
        lags = self.grid.width * np.arange(math.ceil(self.grid.end / self.grid.width) + 1)
        return np.asarray(np.exp(-lags[:, None] / np.array(DECAY_YEARS)))

    @cached_property
    def coords(self) -> dict[str, Any]:
        """The labels of every named axis."""
        return {
            "topic": np.arange(self.n_topics),
            "disease": list(self.diseases),
            "code": list(self.codes),
            "pool": list(self.pools),
            "age": self.grid.ages,
            "stratum": [term for column in self.strata for term in column.terms],
            "covariate": [term for column in self.covariates for term in column.terms],
            "age_component": np.arange(self.age_basis.shape[1]),
            "topic_component": np.arange(self.topic_basis.shape[1]),
            "timescale": np.array(DECAY_YEARS),
        }

    def of_diseases(self, chosen: Ints) -> "Design":
        """The design of the diseases at these positions. It gives their hazards, but is no model of people."""
        kept: dict[str, Any] = {
            name: tuple(getattr(self, name)[d] for d in chosen)
            for name in ("diseases", "labels", "single_sex", "groups", "blocks")
        }
        return replace(self, **kept, history_only=(), has_death=False, base=self.base[chosen])
