"""Incidence by age and sex alone: the baseline that a topic model has to beat."""

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.at_risk import SEX_CONTRAST, Crude, possible_by_sex

_LEVEL_SCALE, _SEX_BY_AGE_SCALE = 2.0, 0.3
_HIGHEST_HAZARD = 0.999


def baseline_hazards(counts: Crude, design: Design) -> Floats:
    """(sex, disease, age): the chance of a first diagnosis in one bin, smooth in age.

    It is a ridge Poisson regression for each disease, on the model's own age basis, sex and their product, around the
    age curve of all diseases together.
    """
    n_diseases, priors = len(design.diseases), design.priors.fixed()
    cases, exposure = (
        each.swapaxes(0, 1).reshape(n_diseases, -1) for each in (counts.cases_by_age, counts.exposure_by_age)
    )
    ages, sex = np.tile(design.age_basis, (3, 1)), np.repeat(SEX_CONTRAST, design.grid.count)[:, None]
    crude = ((cases.sum(1) + 0.5) / (exposure.sum(1) + 0.5))[:, None]
    trend = _poisson_ratios(cases.sum(0)[None], (crude * exposure).sum(0)[None], priors.age_trend * ages)
    own = [np.full_like(sex, _LEVEL_SCALE), priors.disease_age * ages, priors.stratum_effect * sex]  # type: ignore[operator]
    ratios = _poisson_ratios(cases, crude * trend * exposure, np.hstack([*own, _SEX_BY_AGE_SCALE * sex * ages]))
    hazards = np.minimum(crude * trend * ratios, _HIGHEST_HAZARD).reshape(n_diseases, 3, -1).swapaxes(0, 1)
    return np.asarray(hazards * possible_by_sex(design)[:, :, None])


def _poisson_ratios(cases: Floats, expected: Floats, terms: Floats) -> Floats:
    """(row, cell): exp(terms @ z) at the mode of each row's standard normal z, by Newton's method."""
    size = terms.shape[1]
    z, products = np.zeros((len(cases), size)), (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    for _ in range(50):
        mean = expected * np.exp(z @ terms.T)
        curvature = (mean @ products).reshape(-1, size, size) + np.eye(size)
        step = np.linalg.solve(curvature, ((cases - mean) @ terms - z)[..., None])[..., 0]
        longest = np.abs(step @ terms.T).max(1, keepdims=True)
        z += step / np.maximum(longest / 1.5, 1)
        if longest.max() < 1e-3:
            break
    return np.asarray(np.exp(z @ terms.T))


def baseline_risks(rate: Floats, competing: Floats, sex: Ints, start: Floats, end: Floats) -> Floats:
    """(person,): cumulative incidence from `start` to `end`, in bins, for two (sex, age) tables of −log(1 − hazard)."""
    risk, spared, opens = np.zeros(len(sex)), np.ones(len(sex)), start
    while (opens < end).any():
        t = np.minimum(opens.astype(int), rate.shape[1] - 1)
        closes = np.minimum(t + 1, end)
        risk -= spared * np.expm1((opens - closes) * rate[sex, t])
        spared *= np.exp((opens - closes) * (rate + competing)[sex, t])
        opens = closes
    return risk
