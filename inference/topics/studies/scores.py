"""One phenotype a topic, for association studies."""

import math
import warnings

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.results import summaries
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_output_size
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    Onsets,
    eligible_diseases,
    person_weights,
    sex_numbers,
    time_in_bins,
)

_FEWEST_TO_SCORE = 200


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
