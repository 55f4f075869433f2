"""Topics beside what else is known of people: covariate effects, and scores for association studies."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.results import summaries
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_output_size
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    Onsets,
    eligible_diseases,
    person_weights,
    sex_numbers,
    time_in_bins,
)

_FEWEST_TO_SCORE = 200


def covariate_effects(fit: Fitted, interval: float | None = 0.95, reference: int | None = None) -> pd.DataFrame:
    """How each covariate shifts the weight of each topic in someone with no history: one row a covariate and topic.

    `effect` is the change in the log of a topic's weight against the mean over topics, or against the topic
    `reference`, and `ratio` is its exponential. Neither is a hazard ratio. `per` says what the change is for: one
    standard deviation of a number, or one level of a category against the other or against the average level.
    """
    design = fit.design
    if not design.covariates:
        raise DxtopicsError("This model has no covariates. Build it with TopicModel(cohort, covariates=[...]).")
    if reference is not None and reference not in range(design.n_topics):
        raise DxtopicsError(f"reference must be a topic from 0 to {design.n_topics - 1}, not {reference!r}.")
    rows, units, at = [], [], 0
    for column in design.covariates:
        size = len(column.terms)
        # With three levels or more, only differences between levels are identified.
        contrasts = column.contrasts[:-1] if size > 1 else np.ones((1, 1))
        rows.append(np.pad(contrasts, ((0, 0), (at, len(design.coords["covariate"]) - at - size))))
        against = "the average level" if size > 1 else column.levels[0] if column.levels else None
        units += [f"against {against}" if against else f"standard deviation ({column.sd:.3g})"] * size
        at += size

    def effects(tables: Tables) -> Floats:
        values = np.vstack(rows) @ tables.covariate
        return np.asarray(values - (values.mean(1) if reference is None else values[:, int(reference)])[:, None])

    index = pd.MultiIndex.from_product(
        [design.coords["covariate"], design.coords["topic"]], names=["covariate", "topic"]
    )
    values = fit.draws.estimate(effects, interval).reshape(len(index), -1)
    table = pd.DataFrame(values, index, ["effect", "lower", "upper"][: values.shape[1]])
    for name, column_name in zip(list(table), ("ratio", "ratio_lower", "ratio_upper"), strict=False):
        table[column_name] = np.exp(table[name])
    return table.assign(per=np.repeat(units, design.n_topics))


def scores(fit: Fitted, cohort: Cohort | None = None) -> xr.DataArray:
    """(person, topic): each person's diagnoses in a topic, observed less expected for their age, sex and follow-up.

    A first diagnosis after entry counts by its disease's loading on the topic. What is expected comes from this
    cohort's own rates by sex and year of age, over the time for which the person was at risk of each disease. So the
    scores sum to zero, and a cohort should be scored whole. Nobody's covariates enter, and deaths do not count.
    """
    cohort, design = fit.training_cohort(cohort), fit.design
    people, n_diseases = landmark.people_of(cohort), len(design.diseases)
    check_output_size(len(people), design.n_topics)
    if len(people) < _FEWEST_TO_SCORE:
        warnings.warn(
            f"Scores compare people with others of their age and sex in the same cohort, and this one has only "
            f"{len(people):,}. Score the whole study at once, then select from the result.",
            DxtopicsWarning,
            stacklevel=2,
        )
    entry, exit_, sex = people["entry_age"].to_numpy(), people["exit_age"].to_numpy(), sex_numbers(people)
    weight = person_weights(cohort)
    counted = eligible_diseases(cohort, design, with_death=False)
    person, disease, onset = Onsets.of(cohort, design)
    cell, n_years, is_case = sex[person] * n_diseases + disease, math.floor(exit_.max()) + 1, onset > entry[person]
    since, shape = np.maximum(onset, entry[person]), (3 * n_diseases, n_years)

    exposure = np.repeat(time_in_bins(sex, entry, exit_, weight, (3, n_years)), n_diseases, axis=0)
    exposure -= time_in_bins(cell, since, exit_[person], weight[person], shape)
    year = np.ceil(onset[is_case]).astype(int) - 1
    cases = np.bincount(cell[is_case] * n_years + year, weight[person[is_case]], math.prod(shape)).reshape(shape)
    rates = cases / np.maximum(exposure, 1e-12) * counted.reshape(-1, 1)

    loadings = summaries.loadings(fit).to_numpy()
    by_topic = (loadings @ rates.reshape(3, n_diseases, n_years)).swapaxes(1, 2)
    # A diagnosis adds one, and gives back what was expected of that disease from then on.
    amounts = is_case * counted.ravel()[cell] + _integral(rates, cell, since, exit_[person])
    observed = csr_array((amounts, (person, disease)), (len(people), n_diseases)) @ loadings.T
    values = observed - _integral(by_topic, sex, entry, exit_)
    return fit.label(values, ("person", "topic"), "score", None, person=people["person"].to_numpy(object))


def _integral(rates: Floats, key: Ints, start: Floats, stop: Floats) -> Floats:
    """The integral from `start` to `stop` of rates (key, year, ...) that are constant within each year."""
    before = rates.cumsum(1) - rates

    def up_to(age: Floats) -> Floats:
        year = age.astype(int)
        return np.asarray(before[key, year] + (rates[key, year].T * (age - year)).T)

    return up_to(stop) - up_to(start)
