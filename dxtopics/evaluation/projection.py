"""`project`: how many first diagnoses a whole cohort can expect, year by year."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.holdout import covered_people
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.intervals import check_interval
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import under_observation
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.landmark import AtAge, Endpoints

_MOST_YEARS = 150
# People in one block share their random numbers. Blocks do not, so their noise averages out and each needs fewer paths.
_BLOCK, _FEWEST_PATHS = 2000, 64
# A draw of the parameters moves everyone's risks alike, so a sample of people shows by what factor it moves the total.
_SAMPLE, _SAMPLE_PATHS = 300, 32
_FUTURES = 4000


def project(
    fit: Fit,
    cohort: Cohort,
    at_age: AtAge = "exit",
    years: int = 10,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    interval: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """The first diagnoses that a cohort can expect in each year ahead, with death competing.

    It counts the people who are alive and under observation at `at_age`, each by their sampling weight. Nobody joins
    or leaves later. The intervals are for the counts that will occur: they hold both chance and the fit's uncertainty.

    Args:
        fit: A fit, saved or not.
        cohort: Any people, seen in training or not.
        at_age: As in `Fit.predict`. By default, the end of each person's follow-up.
        years: How many years ahead.
        diseases, endpoints, seed: As in `Fit.predict`.
        interval: The probability of the intervals.

    Returns:
        One row a `disease` and `year`: the `people` who can have the disease and do not yet, the expected `cases` in
        that year, and the `cumulative` cases up to its end. Each `x` has its interval in `x_lower` and `x_upper`.
    """
    if not isinstance(fit, Fit):
        raise DxtopicsError(f"project needs a fit and then a cohort, not a {type(fit).__name__} first.")
    if not isinstance(years, Integral) or not 1 <= years <= _MOST_YEARS:
        raise DxtopicsError(f"years must be a whole number from 1 to {_MOST_YEARS}, not {years!r}.")
    check_interval(0 if interval is None else interval)
    cohort = conform(cohort, fit.design)
    people, ahead = landmark.people_of(cohort), np.arange(1, years + 1)
    ages = landmark.landmark_ages(people, at_age)
    rows = np.flatnonzero(covered_people(fit.design, people, ages, years, under_observation(people, ages)))
    predictor = Predictor.of(fit, ahead, diseases=diseases, endpoints=endpoints, interval=interval, seed=seed)
    point, rng = replace(predictor, interval=None, interval_draws=None), np.random.default_rng(seed)

    blocks = np.array_split(rows, math.ceil(len(rows) / _BLOCK))
    paths = max(point.paths // len(blocks), _FEWEST_PATHS)
    at_risk, expected, squares = np.sum(
        [
            _totals(replace(point, paths=paths, seed=seed + number), cohort.take(block), ages[block])
            for number, block in enumerate(blocks)
        ],
        axis=0,
    )
    sample = np.sort(rng.permutation(rows)[:_SAMPLE])
    factors = _factors(predictor, cohort.take(sample), ages[sample])

    labels = dict(zip(fit.design.codes, fit.design.labels, strict=True))
    table = pd.DataFrame(
        {
            "disease": np.repeat(point.names, years),
            "label": np.repeat([labels.get(name, name) for name in point.names], years),
            "year": np.tile(ahead, len(point.names)),
            "people": at_risk[0].ravel().astype(int),
        }
    )
    for kind, name in enumerate(("cases", "cumulative")):
        outcomes = zip(expected[kind], squares[kind], factors[:, kind].swapaxes(0, 1), strict=True)
        lower, upper = np.hstack([_bounds(*outcome, interval, rng) for outcome in outcomes])
        table[name], table[f"{name}_lower"], table[f"{name}_upper"] = expected[kind].ravel(), lower, upper
    table.attrs["interval"] = interval
    return table


def _totals(predictor: Predictor, cohort: Cohort, ages: Floats) -> Floats:
    """(sum, in the year or by its end, outcome, year, any draws): sums of people at risk, risks and squares."""
    # The weights are not rescaled, so that a sample stands for its whole population.
    weight = np.broadcast_to(cohort.people.get("weight", 1.0), len(cohort))
    totals = np.zeros((3, 2, *predictor.shape))
    for rows, found in predictor.chunks(cohort, ages):
        cumulative = np.nan_to_num(found)
        totals[0] += (cumulative[:, :, -1:] > 0).sum(0)
        for kind, risks in enumerate((np.diff(cumulative, axis=2, prepend=0), cumulative)):
            totals[1:, kind] += [np.tensordot(weight[rows], values, 1) for values in (risks, risks**2)]
    return totals


def _factors(predictor: Predictor, sample: Cohort, ages: Floats) -> Floats:
    """(draw, in the year or by its end, outcome, year): the expected cases under each draw, over their estimate."""
    predictor = replace(predictor, paths=_SAMPLE_PATHS)
    centre = _totals(replace(predictor, interval=None, interval_draws=None), sample, ages)[1]
    by_draw = np.moveaxis(_totals(replace(predictor, interval="draws"), sample, ages)[1], -1, 0)
    return np.asarray(np.divide(by_draw, centre, out=np.ones_like(by_draw), where=centre > 0).clip(0))


def _bounds(expected: Floats, squares: Floats, factors: Floats, interval: float, rng: np.random.Generator) -> Floats:
    """(lower or upper, year): quantiles of simulated counts, each under one draw of the parameters."""
    # This binomial has the mean and the variance of a sum of unequal chances.
    trials = np.ceil(expected**2 / squares.clip(1e-300) - 1e-9).clip(1)
    chance = (factors * expected / trials).clip(0, 1)
    counts = rng.binomial(trials.astype(np.int64), np.resize(chance, (_FUTURES, len(expected))))
    return np.quantile(counts, [(1 - interval) / 2, (1 + interval) / 2], axis=0, method="inverted_cdf").astype(float)
