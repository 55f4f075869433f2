"""Incidence by age and sex alone: the baseline that a topic model has to beat."""

import math
from typing import Any

import numpy as np

from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard
from dxtopics.models.topics.priors import Floats

SEX_LEVELS = ["female", "male", "unknown"]
_SEX_CONTRAST = np.array([-0.5, 0.5, 0.0])
_LEVEL_SCALE, _SEX_BY_AGE_SCALE = 2.0, 0.3
_HIGHEST_HAZARD = 0.999


def time_in_bins(key: Any, start: Floats, stop: Floats, weight: Floats, shape: tuple[int, int]) -> Floats:
    """(key, bin): the weighted time that spells from `start` to `stop`, both in bins, spend in each bin."""
    n_keys, size = shape[0], shape[1] + 1

    def onwards(position: Floats) -> Floats:
        whole = position.astype(int)
        begun, missed = (
            np.bincount(key * size + whole, each, n_keys * size).reshape(n_keys, size)
            for each in (weight, weight * (position - whole))
        )
        return np.asarray(begun.cumsum(1) - missed)[:, :-1]

    return onwards(np.minimum(start, stop)) - onwards(stop)


def _cases_and_exposure(shard: Shard, design: Design) -> tuple[Floats, Floats]:
    """Each (sex, disease, age): weighted first diagnoses, and bins at risk."""
    n_diseases, n_ages, owner, group = len(design.diseases), design.grid.count, shard.owner, shard.group
    by_sex = bool(design.strata) and design.strata[0].name == "sex"
    contrast = shard.contrasts[:, 0] if by_sex else np.zeros(len(shard.contrasts))
    is_sex = contrast[:, None] == _SEX_CONTRAST
    sex = is_sex.argmax(1)[group]

    followed = time_in_bins(group, shard.entry, shard.exit, shard.weight, (len(contrast), n_ages))
    exposure = (is_sex.T[:, None] * shard.eligible.T) @ followed
    cell, weight = sex[owner] * (n_diseases + 1) + shard.disease, shard.weight[owner]
    since, shape = np.maximum(shard.entry[owner], shard.active), (3 * (n_diseases + 1), n_ages)
    exposure -= time_in_bins(cell, since, shard.exit[owner], weight, shape).reshape(3, -1, n_ages)[:, :-1]
    exposure[:, -1] -= time_in_bins(
        sex, shard.entry, shard.mortal.clip(shard.entry, shard.exit), shard.weight, (3, n_ages)
    )
    event = shard.is_event
    cases = np.bincount(cell[event] * n_ages + shard.onset[event], weight[event], math.prod(shape))
    return cases.reshape(3, -1, n_ages)[:, :-1], exposure


def baseline_hazards(shards: Parts, design: Design) -> Floats:
    """(sex, disease, age): the chance of a first diagnosis in one bin, smooth in age.

    It is a ridge Poisson regression for each disease, on the model's own age basis, sex and their product, around the
    age curve of all diseases together.
    """
    n_diseases, priors = len(design.diseases), design.priors.fixed()
    cases, exposure = (each.swapaxes(0, 1).reshape(n_diseases, -1) for each in shards.sum(_cases_and_exposure, design))
    exposure = np.where(exposure > 1e-9, exposure, 0)
    ages, sex = np.tile(design.age_basis, (3, 1)), np.repeat(_SEX_CONTRAST, design.grid.count)[:, None]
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


def possible_by_sex(design: Design) -> Any:
    """(sex, disease): who can have what."""
    return np.array([design.possible_for(sex)[: len(design.diseases)] for sex in (*SEX_LEVELS[:2], "")])


def baseline_risks(rate: Floats, competing: Floats, sex: Any, start: Floats, end: Floats) -> Floats:
    """(person,): cumulative incidence from `start` to `end`, in bins, for two (sex, age) tables of −log(1 − hazard)."""
    risk, spared, opens = np.zeros(len(sex)), np.ones(len(sex)), start
    while (opens < end).any():
        t = np.minimum(opens.astype(int), rate.shape[1] - 1)
        closes = np.minimum(t + 1, end)
        risk -= spared * np.expm1((opens - closes) * rate[sex, t])
        spared *= np.exp((opens - closes) * (rate + competing)[sex, t])
        opens = closes
    return risk
