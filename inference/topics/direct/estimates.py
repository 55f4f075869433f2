"""What is kept of a solver so that its effects can be reported."""

import numpy as np
import xarray as xr

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.inference.topics.direct.solving import Solver
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.direct import regression
from dxtopics.models.topics.direct.terms import LEVEL, PERSON, TOPICS, count_features

# Prior precisions that leave an effect to the data, and that hold it where it is.
_FREE, _HELD = 1e-3, 1e10


def link_estimates(solver: Solver, design: Design) -> xr.Dataset:
    """For each pair of single codes: the people who had both in turn, and how much was left of the recent effect."""
    chosen, mean = solver.chosen, solver.curvature.mean
    earlier = (chosen.source[solver.recent] - count_features(solver.terms)) // 2
    is_single = (earlier < len(design.codes)) & (chosen.target[solver.recent] < len(design.codes))
    cells = solver.recent[is_single]
    columns = {
        "earlier": earlier[is_single],
        "later": chosen.target[cells],
        "people": chosen.people[cells],
        "typical_fade": mean[cells] / mean[cells - 1].clip(1e-300),
    }
    return xr.Dataset({name: ("link", values) for name, values in columns.items()})


def covariate_estimates(solver: Solver, design: Design) -> xr.Dataset:
    """(disease, covariate): whole log hazard ratios, as a regression of each disease would give them.

    They are one Newton step away: that which frees the features from shrinkage, and hands them all that the covariates
    do through the topics. Each is NaN where too few people stand behind it.
    """
    terms, (target, source, people, _) = solver.terms, solver.chosen
    if not len(terms.covariates):
        return xr.Dataset()
    n_diseases, first, effects = len(design.diseases), PERSON + 1, solver.effects()
    moved = solver.for_centred(solver.samples.sum(regression.through_topics, terms, solver.cells, effects))

    def by_feature(values: Floats | Ints | Flags) -> Floats:
        table = np.zeros((len(terms.parent), count_features(terms)))
        table[target[solver.is_feature], source[solver.is_feature]] = values[solver.is_feature]
        return table

    is_free, gradient = (
        by_feature(~np.isin(source, [LEVEL, TOPICS]))[:n_diseases] > 0,
        by_feature(solver.gradient)[:n_diseases],
    )
    direct = solver.below.T @ by_feature(effects)
    gradient += (1 + direct[:, TOPICS, None]) * by_feature(moved)[:n_diseases]
    # Age, entry and sex are adjusted for, but stay within reason for a disease with few cases.
    precision = np.where(is_free, np.where(np.arange(is_free.shape[1]) < first, 1.0, _FREE), _HELD)
    covariance = np.linalg.inv(solver.curvature.features[:n_diseases] + precision[:, None] * np.eye(is_free.shape[1]))
    whole = direct + (covariance @ gradient[..., None])[..., 0]

    reference = _references(design, terms.covariates, by_feature(people)[:n_diseases, first:].sum(0))
    own = np.arange(len(reference))
    contrast = np.eye(len(own)) - (reference[:, None] == own)
    is_known = is_free[:, first:] & (is_free[:, first + reference] | (reference < 0)) & (reference != own)
    variance = np.einsum("cf,dfg,cg->dc", contrast, covariance[:, first:, first:], contrast, optimize=True)
    columns = {
        "whole": whole[:, first:] @ contrast.T,
        "direct": direct[:, first:] @ contrast.T,
        "whole_variance": variance,
    }
    tables = {
        name: (("outcome", "direct_covariate"), np.where(is_known, each, np.nan)) for name, each in columns.items()
    }
    return xr.Dataset({**tables, "reference": ("direct_covariate", reference)})


def _references(design: Design, covariates: Ints, cases: Floats) -> Ints:
    """(covariate,): for a level of a category with three or more, the level with the most cases, and otherwise −1."""
    column = np.repeat(np.arange(len(design.covariates)), [len(each.terms) for each in design.covariates])[covariates]
    reference = np.full(len(covariates), -1)
    for number in np.unique(column):
        if len(design.covariates[number].levels) > 2:
            reference[column == number] = np.where(column == number, cases, -1).argmax()
    return reference
