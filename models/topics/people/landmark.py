"""What is known of each person at the age from which their risks are predicted."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort import Cohort, by_person_id, expand_codes
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.at_risk import SAME_AGE
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.shard import Shard

type AtAge = float | str | ArrayLike | Mapping[str, float] | Mapping[int, float] | pd.Series
type Endpoints = Mapping[str, Iterable[str] | str]

MAX_ENDPOINTS = 1_000


def people_of(cohort: Cohort) -> pd.DataFrame:
    """The people of a cohort that a user passed."""
    if not isinstance(cohort, Cohort):
        raise DxtopicsError(f"Expected a cohort from read_cohort, not a {type(cohort).__name__}.")
    if not len(cohort):
        raise DxtopicsError("The cohort is empty: it has no people.")
    return cohort.people


def landmark_ages(people: pd.DataFrame, at_age: AtAge) -> Floats:
    """(person,): one age for all, a column ("entry" and "exit" will do), a Series or dict by id, or one age a row."""
    given: object = at_age
    if isinstance(at_age, str):
        columns = {name.casefold(): name for name in people}
        name = columns.get(at_age.casefold()) or columns.get(f"{at_age.casefold()}_age")
        if name is None:
            raise DxtopicsError(f"at_age={at_age!r} is not a number or a column of people: {', '.join(people)}.")
        given = people[name]
    elif isinstance(at_age, Mapping):
        given = by_person_id(people, pd.Series(at_age).rename_axis("person"), "at_age")
    elif isinstance(at_age, xr.DataArray) and "person" in at_age.indexes:
        given = by_person_id(people, at_age.to_pandas(), "at_age")
    elif isinstance(at_age, pd.Series):
        given = by_person_id(people, at_age, "at_age")
    try:
        if np.asarray(given).dtype.kind in "bmM" or given is None or np.isinf(np.asarray(given, dtype=float)).any():
            raise TypeError
        ages = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise DxtopicsError("at_age must be ages in years, or the name of a column that holds them.") from None
    if ages.shape not in ((), (len(people),)):
        raise DxtopicsError(f"at_age has {ages.size:,} ages for {len(people):,} people. Give one age, or one a person.")
    if np.isnan(ages).all():
        raise DxtopicsError("at_age is missing for everyone.")
    return np.broadcast_to(ages, len(people))


def nobody_present(people: pd.DataFrame) -> str:
    return (
        f"Nobody is alive and under observation at at_age: follow-up runs from age {people['entry_age'].min():.4g} to "
        f"{people['exit_age'].max():.4g}. at_age='entry' or 'exit' uses each person's own age."
    )


def check_horizons(horizon: ArrayLike) -> Floats:
    try:
        horizons = np.array(horizon, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        horizons = np.zeros(0)
    if horizons.ndim != 1 or not len(horizons) or not (np.isfinite(horizons) & (horizons > 0)).all():
        raise DxtopicsError(f"horizon must be a positive number of years, or a list of them, not {horizon!r}.")
    return np.asarray(pd.unique(horizons))


def on_grid(design: Design, ages: Floats, longest: float | Floats) -> Flags:
    """(person,): whose years ahead lie within the ages that the model knows."""
    position, (first, last) = design.grid.position, design.known_ages
    return (position(ages) >= position(first)) & (position(ages + longest) <= position(last))


@dataclass(frozen=True)
class Reach:
    """Whose years ahead leave the model's ages, in a cohort or in the sum of its parts."""

    people: int
    outside: int  # at the longest horizon
    answered: int  # at the shortest
    lowest: float
    highest: float

    @classmethod
    def of(cls, design: Design, ages: Floats, horizons: Floats) -> "Reach":
        outside, answered = ~on_grid(design, ages, horizons.max()), on_grid(design, ages, horizons.min())
        lowest, highest = ages.min(initial=np.inf), ages.max(initial=-np.inf) + horizons.max()
        return cls(len(ages), int(outside.sum()), int(answered.sum()), lowest, highest)

    def __add__(self, other: "Reach") -> "Reach":
        counts = self.people + other.people, self.outside + other.outside, self.answered + other.answered
        return Reach(*counts, min(self.lowest, other.lowest), max(self.highest, other.highest))

    def report(self, design: Design) -> None:
        """Warn of those who get no risk, or refuse if that is everyone."""
        if not self.outside:
            return
        grid, (first, last) = design.grid, design.known_ages
        wider = math.floor(max(min(self.lowest, grid.start), 0)), math.ceil(min(max(self.highest, grid.end), 150))
        cause = (
            f"The model covers ages {first:g} to {last:g}, but these risks run from {self.lowest:.4g} to "
            f"{self.highest:.4g}, which is outside it for {self.outside:,} of {self.people:,} people."
        )
        advice = f"Change at_age or horizon, or fit a model with ages={wider}."
        if not (self.lowest < first == grid.start or self.highest > last == grid.end):
            advice = "Too few of the training people were followed near those ages. Change at_age or horizon."
        if not self.answered:
            raise DxtopicsError(f"{cause} {advice}")
        warnings.warn(f"{cause} Their risks are NaN at those horizons. {advice}", DxtopicsWarning, stacklevel=4)


def check_on_grid(design: Design, ages: Floats, longest: float) -> None:
    Reach.of(design, ages, np.array([longest])).report(design)


def disease_positions(design: Design, names: Iterable[str] | str) -> list[int]:
    """The positions in `design.diseases` of these codes or patterns, or of the diseases with these labels."""
    known = {name: d for names in (design.labels, design.diseases) for d, name in enumerate(names)}
    given = [names] if isinstance(names, str) else map(str, names)
    wanted = [code for name in given for code in ([name] if name in known else expand_codes(name, design.diseases))]
    for name in wanted:
        if known.get(name, -1) >= len(design.diseases) or name in design.history_only:
            raise DxtopicsError(f"{name!r} is history only in this model, so it has no risk.")
        if name not in known:
            near = get_close_matches(name, list(known), 3, 0.5) or design.diseases[:3]
            raise DxtopicsError(
                f"The model has no disease {name!r}. It has, for example, {', '.join(map(repr, near))}. "
                "A code with fewer than min_cases cases is left out unless TopicModel's diseases= names it."
            )
    return list(dict.fromkeys(known[name] for name in wanted))


def choose_outcomes(
    design: Design, diseases: Iterable[str] | str | None, endpoints: Endpoints | None
) -> tuple[list[str], Outcomes]:
    """The names of the chosen diseases (by default all) and endpoints, and what they stand for."""
    chosen = disease_positions(design, design.diseases if diseases is None else diseases)
    endpoints = {} if endpoints is None else endpoints
    if not isinstance(endpoints, Mapping) or len(endpoints) > MAX_ENDPOINTS:
        raise DxtopicsError(f"endpoints maps up to {MAX_ENDPOINTS:,} names to codes, as in {{'CVD': ['I21', 'I63']}}.")
    members = np.zeros((len(endpoints), len(design.diseases)), dtype=bool)
    for row, (name, codes) in zip(members, endpoints.items(), strict=True):
        row[disease_positions(design, codes)] = True
        if not row.any():
            raise DxtopicsError(f"The endpoint {name!r} has no codes.")
        if str(name) in design.codes:
            raise DxtopicsError(f"The endpoint {name!r} has the name of one of the model's codes. Rename it.")
    if not chosen and not endpoints:
        raise DxtopicsError("There is nothing to predict: name some diseases or endpoints.")
    names = [*(design.diseases[d] for d in chosen), *map(str, endpoints)]
    return names, Outcomes(np.array(chosen, dtype=np.int64), members)


def history_shard(cohort: Cohort, design: Design, ages: Floats, washout: float, death_competes: bool) -> Shard:
    """People who enter at their age, with the diagnoses that they had `washout` years before it, and nothing later."""
    people = cohort.people.drop(columns=["died", "censor_age", "recruitment_age", "weight"], errors="ignore")
    people = people.assign(entry_age=ages, exit_age=ages, **({"died": False} if death_competes else {}))
    diagnoses = cohort.diagnoses
    landmark = ages[diagnoses["person"].cat.codes.to_numpy()]
    known = diagnoses["age"].to_numpy() <= landmark - washout + SAME_AGE
    history = diagnoses[known].assign(age=np.minimum(diagnoses["age"].to_numpy(), landmark)[known])
    shard = encode(Cohort(people, history, cohort.unknown_onset, cohort.codes), design)
    return shard._replace(entered=np.minimum(design.grid.position(cohort.people["entry_age"])[shard.row], shard.entry))
