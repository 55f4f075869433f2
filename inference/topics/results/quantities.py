"""What the data identify, at one value of the parameters.

The offsets a, ψ, m and c are separated only by their priors. β, Θ, loadings and contrasts of γ are not.
"""

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort.cohort import SEXES
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.hazards import logit_hazards, sex_contrasts
from dxtopics.models.topics.likelihood import sums
from dxtopics.models.topics.people.at_risk import possible_by_sex
from dxtopics.models.topics.people.parts import Parts


def expected_counts(shards: Parts, design: Design, tables: Tables) -> Counts:
    counts = sums(shards, design, tables, with_counts=True).counts
    assert counts is not None
    return counts


def loadings(counts: Counts) -> Floats:
    """(topic, disease): each topic's share of a disease's cases, or of its expected cases if it has none."""
    cases = (counts.cases.sum(1) + 1e-12 * counts.expected.sum(1) + 1e-300).T
    return np.asarray(cases / cases.sum(0))


def mean_activation(total: Floats) -> Floats:
    """(age, topic): a sum over people as a mean, NaN where there was nobody."""
    people = total.sum(-1, keepdims=True)
    return np.asarray(total / np.where(people > 0, people, np.nan))


def hazards(design: Design, tables: Tables) -> Floats:
    """β: (topic, disease, age), then sex if the model has it. Other strata stand at their average."""

    def of(sex: str) -> Floats:
        # NumPy vectorises exp, and SciPy does not vectorise expit.
        odds = np.exp(logit_hazards(design, tables, sex_contrasts(design, [sex])[0]))
        return np.asarray(odds / (1 + odds)).transpose(2, 0, 1)

    if not design.has_sex:
        return of("")
    return np.stack(
        [of(sex) * possible[:, None] for sex, possible in zip(SEXES, possible_by_sex(design), strict=False)], -1
    )


def reference_bins(observed: Ints) -> Ints:
    """The bins at the quartiles of follow-up, where the data say most about hazards."""
    return np.unique(np.searchsorted(np.cumsum(observed), np.array([0.25, 0.5, 0.75]) * observed.sum()))


def excess_cases(cases: Floats) -> Floats:
    """(topic, disease): cases × the log of their ratio to what topics that all looked alike would give."""
    alike = np.outer(cases.sum(1), cases.sum(0)) / max(cases.sum(), 1e-300)
    return np.asarray(cases * (np.log((cases + 1e-300) / (alike + 1e-300)) + 1e-9))
