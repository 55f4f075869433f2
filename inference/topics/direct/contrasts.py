"""Standardised risks: a whole cohort's mean risk, had everyone one value of a covariate or another."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.direct.tables import check_probability
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import with_bounds
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.models.topics.design import FEWEST_PEOPLE, Column, Design
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import person_weights, under_observation
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.landmark import AtAge, Endpoints

# A draw of the parameters moves everyone's risks much alike, so this many people show how it moves the mean.
_PEOPLE_FOR_DRAWS = 500
_QUANTITIES = ("reference_risk", "risk", "ratio", "difference")


def contrast(
    fit: Fitted,
    cohort: Cohort,
    covariate: str,
    values: Sequence[float | str],
    at_age: AtAge,
    horizon: ArrayLike,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    washout: float = 0.0,
    interval: float | None = 0.95,
    paths: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The cohort's mean risks if everyone had one value of a covariate, and if everyone had another.

    Each person keeps their age, sex, other covariates and history, and counts by their sampling weight. The covariate
    acts both through the topics and directly. The result is an association with those things held equal, and is the
    effect of changing the covariate only if nothing else confounds it.

    Args:
        covariate: One of the model's covariates.
        values: The reference value and the value to compare with it, such as `(25, 30)` or `("no", "yes")`.
        interval: The probability of the intervals. The other arguments are those of `predict`.

    Returns:
        One row a `disease` and `horizon`: the `people` at risk, their mean `reference_risk` and `risk`, and the
        `ratio` and `difference` of the second to the first. Each `x` has its interval in `x_lower` and `x_upper`. A
        row with under 10 people is NaN.
    """
    check_probability(interval)
    column = _check(fit.design, covariate, values)
    options = {"diseases": diseases, "endpoints": endpoints, "washout": washout, "paths": paths, "seed": seed}
    spread = Predictor.of(fit, horizon, interval=None if interval is None else "draws", **options)  # type: ignore[arg-type]
    point = replace(spread, interval=None, interval_draws=None)
    landmark.people_of(cohort)
    cohort = conform(_given(cohort, column.name, values[0]), fit.design)
    ages = landmark.landmark_ages(cohort.people, at_age)
    point.reach(cohort, at_age).report(fit.design)
    if not (present := under_observation(cohort.people, ages)).any():
        raise DxtopicsError(landmark.nobody_present(cohort.people))

    def means(predictor: Predictor, people: Cohort, their_ages: Floats) -> tuple[Floats, Floats]:
        found = [_mean_risks(predictor, _given(people, column.name, value), their_ages) for value in values]
        return np.array([risks for risks, _ in found]), found[0][1]

    risks, people = means(point, cohort, ages)
    risks[:, people < FEWEST_PEOPLE] = np.nan
    found = _quantities(risks)[..., None]
    if interval is not None:
        rows = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(present))[:_PEOPLE_FOR_DRAWS])
        centre, draws = (means(each, cohort.take(rows), ages[rows])[0] for each in (point, spread))
        by_draw = (_quantities(risks * draw / centre) for draw in np.moveaxis(draws, -1, 0))
        found = with_bounds(found[..., 0], by_draw, interval)

    labels = dict(zip(fit.design.codes, fit.design.labels, strict=True))
    table = pd.DataFrame(index=pd.MultiIndex.from_product([point.names, point.horizons], names=["disease", "horizon"]))
    table["label"] = [labels.get(name, name) for name in table.index.get_level_values("disease")]
    table["people"] = pd.Series(people.ravel(), table.index, dtype="Int64").where(people.ravel() >= FEWEST_PEOPLE)
    for name, bounds in zip(_QUANTITIES, found, strict=True):
        for suffix, bound in zip(("", "_lower", "_upper"), np.moveaxis(bounds, -1, 0), strict=False):
            table[name + suffix] = bound.ravel()
    table.attrs |= {"covariate": column.name, "values": tuple(values), "interval": interval}
    return table


def _check(design: Design, covariate: str, values: Sequence[float | str]) -> Column:
    """The covariate's column, once it is known to take both values."""
    columns = {column.name.casefold(): column for column in design.covariates if column.name != "sex"}
    if (column := columns.get(str(covariate).casefold())) is None:
        raise DxtopicsError(
            f"{covariate!r} is not among this model's covariates, {[each.name for each in columns.values()]}. "
            "Build the model with TopicModel(cohort, covariates=[...])."
        )
    if np.ndim(values) != 1 or len(values) != 2:
        raise DxtopicsError(
            f"values takes a reference value and one to compare with it, such as (25, 30), not {values!r}."
        )
    for value in values:
        if column.levels and not 0 <= column.listed_level(pd.DataFrame({column.name: [value]}))[0] < len(column.levels):
            raise DxtopicsError(f"{column.name!r} has no level {value!r}. Its levels are {list(column.levels)}.")
        if not column.levels and not (isinstance(value, Real) and np.isfinite(value)):
            raise DxtopicsError(f"{column.name!r} is a number, so its values cannot be {value!r}.")
    return column


def _given(cohort: Cohort, name: str, value: float | str) -> Cohort:
    changed = copy.copy(cohort)
    changed.people = cohort.people.assign(**{name: value})
    return changed


def _mean_risks(predictor: Predictor, cohort: Cohort, ages: Floats) -> tuple[Floats, Floats]:
    """The weighted mean risks of those who can have each outcome and do not yet, and how many they are."""
    weight, (total, weights, people) = person_weights(cohort), np.zeros((3, *predictor.shape))
    for rows, risks in predictor.chunks(cohort, ages):
        at_risk = risks > 0
        total += np.tensordot(weight[rows], np.where(at_risk, risks, 0), 1)
        weights += np.tensordot(weight[rows], at_risk, 1)
        people += at_risk.sum(0)
    return np.divide(total, weights, out=np.full_like(total, np.nan), where=weights > 0), people


def _quantities(risks: Floats) -> Floats:
    return np.array([*risks, risks[1] / risks[0], risks[1] - risks[0]])
