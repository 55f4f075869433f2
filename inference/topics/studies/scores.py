"""One phenotype a topic, for association studies."""

import math
import warnings
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import ndtri

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import IdSample, PartitionedCohort
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_output_size
from dxtopics.inference.topics.studies.membership import member_weights
from dxtopics.inference.topics.studies.records import Cohorts
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    SEX_LEVELS,
    Onsets,
    eligible_diseases,
    sex_numbers,
    time_in_bins,
)

_FEWEST_TO_SCORE = 200
# Time at risk below this share of the most that any year of age has is only rounding.
_NO_TIME = 1e-12
# The trend of history over the age at entry has up to this many straight pieces, each with at least this many people.
_MOST_PIECES, _PEOPLE_A_PIECE = 20, 100


def score_weights(fit: Fitted) -> xr.DataArray:
    """(topic, disease): what a first diagnosis adds to each score. It is 0 unless the disease belongs to the topic."""
    return fit.label(member_weights(fit), ("topic", "disease"), "weight", None)


def scores(
    fit: Fitted, cohort: Cohort | PartitionedCohort | None = None, *, inverse_normal: bool = False
) -> xr.DataArray:
    """(person, topic): each person's diagnoses of a topic, observed less expected for their age, sex and follow-up.

    Every dated first diagnosis counts by `score_weights`, history too, and an early one counts for more than a late
    one. What is expected comes from this cohort's own rates, so the scores sum to zero, and a cohort should be scored
    whole. Nobody's covariates enter, and deaths do not count. A topic with no diseases of its own scores NaN.

    Args:
        cohort: Any people, seen in training or not. Partitions are read one at a time, and scored as one cohort.
        inverse_normal: Give the normal quantile of each person's rank among those who were expected to have about as
            many diagnoses.
    """
    ids, values = scored(fit, Cohorts(fit, cohort), inverse_normal, lambda people: people[["person"]])
    return fit.label(values, ("person", "topic"), "score", None, person=ids["person"].to_numpy(object))


def scored(
    fit: Fitted, parts: Iterable[Cohort], inverse_normal: bool, identify: Callable[[pd.DataFrame], pd.DataFrame]
) -> tuple[pd.DataFrame, Floats]:
    """What `identify` takes from each table of people, and the scores (person, topic)."""
    tables, ids = [], None
    for part in parts:
        tables.append(identify(landmark.people_of(part)))
        # Adding the samples refuses a person who is in two partitions.
        ids = IdSample.of(part) if ids is None else ids + IdSample.of(part)
    people = pd.concat(tables, ignore_index=True)
    check_output_size(len(people), fit.design.n_topics)
    if len(people) < _FEWEST_TO_SCORE:
        warnings.warn(
            f"Scores compare people with others of their age and sex in the same cohort, and this one has only "
            f"{len(people):,}. Score the whole study at once, then select from the result.",
            DxtopicsWarning,
            stacklevel=3,
        )
    observed, expected = observed_and_expected(parts, fit.design, member_weights(fit))
    values = observed - expected
    for topic in range(fit.design.n_topics):
        if not observed[:, topic].any():
            values[:, topic] = np.nan
        elif inverse_normal:
            values[:, topic] = _normal_ranks(values[:, topic], expected[:, topic])
    return people, values


def observed_and_expected(parts: Iterable[Cohort], design: Design, weights: Floats) -> tuple[Floats, Floats]:
    """(person, score) twice, for `weights` (score, disease). The scores are the first less the second.

    The parts of the cohort are gone through twice: once for the rates, and once for the people.
    """
    rates = _pooled_rates(parts, design)
    observed, expected, history, entry, sex, weight = map(
        np.concatenate, zip(*[_Study(part, design).columns(weights, rates) for part in parts], strict=True)
    )
    expected += _trend(history, entry, sex, weight)
    return observed, expected


def _pooled_rates(parts: Iterable[Cohort], design: Design) -> Floats:
    """(period, sex × disease, year). History has its own, because it is seldom recorded as fully as follow-up is."""
    totals = np.zeros((2, 2, len(SEX_LEVELS) * len(design.diseases), 0))
    for part in parts:
        study = _Study(part, design)
        n_years = max(totals.shape[-1], math.floor(part.people["exit_age"].max()) + 1)
        totals = np.pad(totals, [(0, 0)] * 3 + [(0, n_years - totals.shape[-1])])
        totals += [study.cases_and_exposure(n_years, *period) for period in study.periods]
    cases, exposure = totals.swapaxes(0, 1)
    return np.asarray(cases / np.where(exposure > _NO_TIME * exposure.max(), exposure, np.inf))


class _Study:
    """Some people to score. Their `periods`, follow-up and history, each have a start, a stop and their cases."""

    def __init__(self, cohort: Cohort, design: Design) -> None:
        people, self.onsets, self.n_diseases = cohort.people, Onsets.of(cohort, design), len(design.diseases)
        self.sex, self.entry = sex_numbers(people), people["entry_age"].to_numpy()
        self.weight = people["weight"].to_numpy(float) if "weight" in people else np.ones(len(people))
        self.counted = eligible_diseases(cohort, design, with_death=False).ravel()
        self.cell = self.sex[self.onsets.person] * self.n_diseases + self.onsets.disease
        is_new = self.onsets.age > self.entry[self.onsets.person]
        self.periods = [
            (self.entry, people["exit_age"].to_numpy(), is_new),
            (np.zeros(len(people)), self.entry, ~is_new & np.isfinite(self.onsets.age)),
        ]

    def cases_and_exposure(self, n_years: int, start: Floats, stop: Floats, is_case: Flags) -> Floats:
        """(2, sex × disease, year): the weighted first diagnoses between two ages, and the years at risk of them."""
        (person, _, onset), cell, weight = self.onsets, self.cell, self.weight
        since, shape = onset.clip(start[person], stop[person]), (len(self.counted), n_years)
        everyone = time_in_bins(self.sex, start, stop, weight, (len(SEX_LEVELS), n_years))
        exposure = np.repeat(everyone, self.n_diseases, axis=0)
        exposure -= time_in_bins(cell, since, stop[person], weight[person], shape)
        year = (np.ceil(since[is_case]).astype(int) - 1).clip(0)
        cases = np.bincount(cell[is_case] * n_years + year, weight[person[is_case]], math.prod(shape)).reshape(shape)
        return np.asarray(np.array([cases, exposure]) * self.counted[:, None])

    def columns(self, weights: Floats, rates: Floats) -> tuple[Floats, Floats, Floats, Floats, Ints, Floats]:
        """By person: what was observed, what was expected, history's part of the score, entry, sex and weight."""
        observed, expected = self.compare(weights, rates[0], *self.periods[0])
        earlier, usual = self.compare(weights, rates[1], *self.periods[1])
        observed += earlier
        expected += usual
        earlier -= usual
        return observed, expected, earlier, self.entry, self.sex, self.weight

    def compare(
        self, weights: Floats, rates: Floats, start: Floats, stop: Floats, is_case: Flags
    ) -> tuple[Floats, Floats]:
        """(person, score) twice: what diagnoses add between two ages, and what is expected of someone with none."""
        (person, disease, onset), cell, rates = self.onsets, self.cell, rates * self.counted[:, None]
        # A diagnosis adds one, and gives back what was expected of that disease from then on.
        since, until = onset.clip(start[person], stop[person]), stop[person]
        amounts = is_case * self.counted[cell] + _integral(rates, cell, since, until)
        observed = csr_array((amounts, (person, disease)), (len(self.sex), self.n_diseases)) @ weights.T
        by_score = (weights @ rates.reshape(len(SEX_LEVELS), self.n_diseases, -1)).swapaxes(1, 2)
        return observed, _integral(by_score, self.sex, start, stop)


def _trend(values: Floats, entry: Floats, sexes: Ints, weight: Floats) -> Floats:
    """(person, score): the mean of `values` in each sex, as a broken line over the age at entry.

    Records that reach back only some years make people who entered late look healthy. This takes that out.
    """
    trend = np.empty_like(values)
    for sex in np.unique(sexes):
        rows = np.flatnonzero(sexes == sex)
        count = min(len(rows) // _PEOPLE_A_PIECE, _MOST_PIECES)
        knots = np.unique(np.quantile(entry[rows], np.linspace(0, 1, count, endpoint=False)))
        basis = np.column_stack([np.ones(len(rows)), (entry[rows, None] - knots).clip(0)])
        weighted = basis.T * weight[rows]
        trend[rows] = basis @ np.linalg.lstsq(weighted @ basis, weighted @ values[rows])[0]
    return trend


def _integral(rates: Floats, key: Ints, start: Floats, stop: Floats) -> Floats:
    """The integral from `start` to `stop` of rates (key, year, ...) that are constant within each year."""
    before = rates.cumsum(1) - rates

    def up_to(age: Floats) -> Floats:
        year = age.astype(int)
        return np.asarray(before[key, year] + (rates[key, year].T * (age - year)).T)

    return up_to(stop) - up_to(start)


def _normal_ranks(values: Floats, expected: Floats) -> Floats:
    """Blom's normal scores, within √n bands of `expected`.

    Most people have none of a topic's diseases, and their scores differ only by their follow-up. One ranking of
    everyone would stretch those differences, and so tie the result to anything that changes follow-up.
    """
    count = math.isqrt(len(values))
    band = np.searchsorted(np.quantile(expected, np.linspace(0, 1, count + 1)[1:-1]), expected)
    groups = pd.Series(values).groupby(band)
    normal = ndtri((groups.rank() - 3 / 8) / (groups.transform("size") + 1 / 4))
    # Ties leave a band's mean off zero.
    return np.asarray(normal - normal.groupby(band).transform("mean"))
