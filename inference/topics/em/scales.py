"""Letting the data set the prior scales, and the shape of the prior of ψ.

Each update is MacKay's step toward the highest marginal likelihood: variance = Σ value² ÷ the number of values that
the data determine. A joint mode would shrink the scales to nothing.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.curvature import Curvature
from dxtopics.models.topics.parameters import Layout

_SMALLEST, _LARGEST = 0.02, 3.0
# One update changes a scale by at most this factor, since the curvature that it rests on changes with the scale.
_LONGEST_UPDATE = 2.0
# Narrower parts of ψ's prior, as evidence, would hold each value in the part where it began, in EM and in NUTS.
_NARROWEST, _LEAST_STRONG_SPREAD = {"affinity": 0.25, "strong_sd": 0.7}, 0.3
_OF_AFFINITY = ("affinity", "group_affinity", "strong_mean", "strong_sd")
# With few strong values, their share, mean and spread lean on this many imagined ones, as the search began.
_IMAGINED, _IMAGINED_MEAN, _IMAGINED_SD = 3.0, 2.5, 1.0


# 1 ÷ `evidence_slope` has a normal hyperprior about 1, and this range. A smaller change is not worth its pass.
_SLOPE_SD, _SLOPES, _LEAST_SLOPE_CHANGE, _LEAST_FINE_CHANGE = 0.3, (0.4, 2.0), 0.03, 0.01
# Strong values tell the slope once their mean is the second of these, in ordinary scales. Up to the first it stays 1.
_DISTINCT = (3.0, 5.0)


def update_scales(
    layout: Layout, z: Floats, curvature: Curvature, names: Collection[str], fine: bool = False
) -> tuple[Layout, Floats]:
    """The layout with new values of the named fields of its priors, and the z that gives the same model in it.

    A `fine` update makes smaller changes of the slope too. It is for passes that cost little.
    """
    priors, values, determined = layout.design.priors, layout.values(z), curvature.determined()
    n_diseases = len(layout.design.diseases)
    affinity, strong = values["affinity"][:n_diseases], layout.mixture.strong(layout.split(z)["affinity"][:n_diseases])
    shares = {"affinity": 1 - strong}
    learned = {}
    for name in (name for name in names if name in determined and determined[name].size):
        share, value = shares.get(name, 1), values[name][: len(determined[name])]
        learned[name] = _scale(layout.scales[name], (share * value**2).sum(), (share * determined[name]).sum())

    count = strong.sum() + _IMAGINED
    learned["strong_share"] = count / (strong.size + _IMAGINED * (layout.design.n_topics + 2))
    learned["strong_mean"] = ((strong * affinity).sum() + _IMAGINED * _IMAGINED_MEAN) / count
    squares = (
        strong * (affinity - layout.mixture.mean * layout.scales["affinity"]) ** 2
    ).sum() + _IMAGINED * _IMAGINED_SD**2
    spread = math.sqrt(squares / ((strong * determined["affinity"]).sum() + _IMAGINED))
    learned["strong_sd"] = max(spread, _LEAST_STRONG_SPREAD * learned["strong_mean"])

    slope = priors.slope("affinity", "evidence")
    if "evidence_slope" in names:
        constant = constant_curve(layout)
        factor = _factor_of_affinity(layout, z, strong, determined["topic_age"], constant)
        factor = factor if abs(factor - 1) / slope > (_LEAST_FINE_CHANGE if fine else _LEAST_SLOPE_CHANGE) else 1.0
        # The evidence stays as it was, and f gives the hazards what ψ no longer does.
        whole = layout.tables(z).level - values["topic_level"]
        values["topic_age"] += (1 - factor) * whole[:, None] * constant[:, None]
        values |= {name: values[name] * factor for name in _OF_AFFINITY if name in values}
        learned |= {name: learned[name] * factor for name in _OF_AFFINITY if name in learned}
        learned["evidence_slope"] = slope = slope / factor
    narrowest = {name: value / slope for name, value in _NARROWEST.items()}
    chosen = {name: max(float(learned[name]), narrowest.get(name, -math.inf)) for name in names if name in learned}
    updated = Layout(replace(layout.design, priors=priors.updated(chosen)))
    return updated, updated.standardise(values)


def constant_curve(layout: Layout) -> Floats:
    """(component,): the coefficients of an f that is 1 at every age."""
    return np.asarray(np.linalg.lstsq(layout.design.topic_basis, np.ones(layout.design.grid.count))[0])


def trust_in_strong(layout: Layout) -> float:
    """From 0 to 1, how far strong values of ψ stand out from the ordinary ones."""
    return float(np.interp(layout.mixture.mean, _DISTINCT, (0, 1)))


def _factor_of_affinity(layout: Layout, z: Floats, strong: Floats, determined: Floats, constant: Floats) -> float:
    """Newton's step for the slope, as a factor of ψ. If ψ is too large for the hazards, f is low wherever it is strong.

    Args:
        determined: (disease, component, topic) how far the data set f.
        constant: (component,) the coefficients of an f that is 1 at every age.
    """
    inverse, step = 1 / layout.design.priors.slope("affinity", "evidence"), constant / layout.scales["topic_age"]
    evidence = strong * layout.mixture.mean * layout.scales["affinity"] / inverse
    gradient = (evidence * (step @ layout.split(z)["topic_age"])).sum() + (1 - inverse) / _SLOPE_SD**2
    information = (evidence**2 * (step**2 @ determined)).sum() + _SLOPE_SD**-2
    updated = float(np.clip(1 + trust_in_strong(layout) * (inverse + gradient / information - 1), *_SLOPES))
    return updated / inverse


def _scale(scale: float, squares: float, determined: float) -> float:
    """MacKay's step under a standard half-normal hyperprior, which matters only where the data determine few values.

    Taken on the log scale, the hyperprior takes 1 − variance from their number, which leaves a quadratic to solve.
    """
    variance = (math.sqrt((determined - 1) ** 2 + 4 * squares) - (determined - 1)) / 2
    updated = np.clip(math.sqrt(variance), scale / _LONGEST_UPDATE, scale * _LONGEST_UPDATE)
    return float(np.clip(updated, _SMALLEST, _LARGEST))
