"""One phenotype a topic, for association studies."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import ndtri

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_output_size
from dxtopics.inference.topics.studies.membership import member_weights
from dxtopics.inference.topics.studies.records import records_of
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    SEX_LEVELS,
    Onsets,
    eligible_diseases,
    person_weights,
    sex_numbers,
    time_in_bins,
)

_FEWEST_TO_SCORE = 200
# The trend of history over the age at entry has up to this many straight pieces, each with at least this many people.
_MOST_PIECES, _PEOPLE_A_PIECE = 20, 100


def score_weights(fit: Fitted) -> xr.DataArray:
    """(topic, disease): what a first diagnosis adds to each score. It is 0 unless the disease belongs to the topic."""
    return fit.label(member_weights(fit), ("topic", "disease"), "weight", None)


def scores(fit: Fitted, cohort: Cohort | None = None, *, inverse_normal: bool = False) -> xr.DataArray:
    """(person, topic): each person's diagnoses of a topic, observed less expected for their age, sex and follow-up.

    Every dated first diagnosis counts by `score_weights`, history too, and an early one counts for more than a late
    one. What is expected comes from this cohort's own rates, so the scores sum to zero, and a cohort should be scored
    whole. Nobody's covariates enter, and deaths do not count. A topic with no diseases of its own scores NaN.

    Args:
        cohort: Any people, seen in training or not.
        inverse_normal: Give the normal quantile of each person's rank among those who were expected to have about as
            many diagnoses.
    """
    cohort = records_of(fit, cohort)
    people = landmark.people_of(cohort)
    check_output_size(len(people), fit.design.n_topics)
    if len(people) < _FEWEST_TO_SCORE:
        warnings.warn(
            f"Scores compare people with others of their age and sex in the same cohort, and this one has only "
            f"{len(people):,}. Score the whole study at once, then select from the result.",
            DxtopicsWarning,
            stacklevel=2,
        )
    observed, expected = observed_and_expected(cohort, fit.design, member_weights(fit))
    values = observed - expected
    for topic in range(fit.design.n_topics):
        if not observed[:, topic].any():
            values[:, topic] = np.nan
        elif inverse_normal:
            values[:, topic] = _normal_ranks(values[:, topic], expected[:, topic])
    return fit.label(values, ("person", "topic"), "score", None, person=people["person"].to_numpy(object))


def observed_and_expected(cohort: Cohort, design: Design, weights: Floats) -> tuple[Floats, Floats]:
    """(person, score) twice, for `weights` (score, disease). The scores are the first less the second."""
    study = _Study(cohort, design, weights)
    entry, exit_ = cohort.people["entry_age"].to_numpy(), cohort.people["exit_age"].to_numpy()
    is_new = study.onsets.age > entry[study.onsets.person]
    observed, expected = study.compare(entry, exit_, is_new)
    # History has rates of its own, because it is seldom recorded as fully as follow-up is.
    if (is_history := ~is_new & np.isfinite(study.onsets.age)).any():
        earlier, usual = study.compare(np.zeros(len(entry)), entry, is_history)
        observed += earlier
        expected += usual + study.trend(earlier - usual, entry)
    return observed, expected


class _Study:
    """The people to score, and the weights (topic, disease) of their diagnoses."""

    def __init__(self, cohort: Cohort, design: Design, weights: Floats) -> None:
        self.weights, self.onsets = weights, Onsets.of(cohort, design)
        self.sex, self.weight = sex_numbers(cohort.people), person_weights(cohort)
        self.counted = eligible_diseases(cohort, design, with_death=False).ravel()

    def compare(self, start: Floats, stop: Floats, is_case: Flags) -> tuple[Floats, Floats]:
        """(person, topic) twice: what diagnoses add between two ages, and what is expected of someone with none."""
        (person, disease, onset), sex, weight = self.onsets, self.sex, self.weight
        n_sexes, n_diseases, n_years = len(SEX_LEVELS), self.weights.shape[1], math.floor(stop.max()) + 1
        cell, shape = sex[person] * n_diseases + disease, (n_sexes * n_diseases, n_years)
        since, until = onset.clip(start[person], stop[person]), stop[person]

        exposure = np.repeat(time_in_bins(sex, start, stop, weight, (n_sexes, n_years)), n_diseases, axis=0)
        exposure -= time_in_bins(cell, since, until, weight[person], shape)
        year = (np.ceil(since[is_case]).astype(int) - 1).clip(0)
        cases = np.bincount(cell[is_case] * n_years + year, weight[person[is_case]], math.prod(shape)).reshape(shape)
        rates = cases / np.where(exposure > 1e-9, exposure, np.inf) * self.counted[:, None]

        # A diagnosis adds one, and gives back what was expected of that disease from then on.
        amounts = is_case * self.counted[cell] + _integral(rates, cell, since, until)
        observed = csr_array((amounts, (person, disease)), (len(sex), n_diseases)) @ self.weights.T
        by_topic = (self.weights @ rates.reshape(n_sexes, n_diseases, n_years)).swapaxes(1, 2)
        return observed, _integral(by_topic, sex, start, stop)

    def trend(self, values: Floats, entry: Floats) -> Floats:
        """(person, topic): the mean of `values` in each sex, as a broken line over the age at entry.

        Records that reach back only some years make people who entered late look healthy. This takes that out.
        """
        trend = np.empty_like(values)
        for sex in np.unique(self.sex):
            rows = np.flatnonzero(self.sex == sex)
            count = min(len(rows) // _PEOPLE_A_PIECE, _MOST_PIECES)
            knots = np.unique(np.quantile(entry[rows], np.linspace(0, 1, count, endpoint=False)))
            basis = np.column_stack([np.ones(len(rows)), (entry[rows, None] - knots).clip(0)])
            weighted = basis.T * self.weight[rows]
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
