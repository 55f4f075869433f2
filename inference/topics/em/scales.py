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
from dxtopics.inference.topics.em.steps import Point
from dxtopics.models.topics.parameters import Layout

_SMALLEST, _LARGEST = 0.02, 3.0
# One update changes a scale by at most this factor, since the curvature that it rests on changes with the scale.
_LONGEST_UPDATE = 2.0
# Narrower parts of ψ's prior, as evidence, would hold each value in the part where it began, in EM and in NUTS.
_NARROWEST, _LEAST_STRONG_SPREAD = {"affinity": 0.25, "strong_sd": 0.7}, 0.3
# With few strong values, their share, mean and spread lean on this many imagined ones, as the search began.
_IMAGINED, _IMAGINED_MEAN, _IMAGINED_SD = 3.0, 2.5, 1.0

# 1 ÷ `evidence_slope` has a normal hyperprior about 1. The slope itself has this range.
_SLOPE_SD, _SLOPES = 0.3, (0.5, 3.0)
# A step of it must promise this many nats, so the more people there are, the further it is followed.
_LEAST_SLOPE_GAIN = 5.0
# Strong values tell the slope once their mean is the second of these, in ordinary scales. Up to the first it stays 1.
_DISTINCT = (3.0, 5.0)


def update_scales(layout: Layout, z: Floats, curvature: Curvature, names: Collection[str]) -> tuple[Layout, Floats]:
    """The layout with new values of the named scales, and the z that gives the same model in it."""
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

    narrowest = {name: value / priors.slope("affinity", "evidence") for name, value in _NARROWEST.items()}
    chosen = {name: max(float(learned[name]), narrowest.get(name, -math.inf)) for name in names if name in learned}
    updated = Layout(replace(layout.design, priors=priors.updated(chosen)))
    return updated, updated.standardise(values)


def constant_curve(layout: Layout) -> Floats:
    """(component,): the coefficients of an f that is 1 at every age."""
    return np.asarray(np.linalg.lstsq(layout.design.topic_basis, np.ones(layout.design.grid.count))[0])


def trust_in_strong(layout: Layout) -> float:
    """From 0 to 1, how far strong values of ψ stand out from the ordinary ones."""
    return float(np.interp(layout.mixture.mean, _DISTINCT, (0, 1)))


def follow_slope(layout: Layout, point: Point) -> tuple[Layout, Floats] | None:
    """The layout and z after Newton's step of ρ, or None if that would gain little.

    c gives way, so that strong values keep their evidence and only the ordinary ones' changes.
    """
    slope, mean = layout.design.priors.slope("affinity", "evidence"), layout.mixture.mean * layout.scales["affinity"]
    lowest, highest = 1 + trust_in_strong(layout) * (np.array(_SLOPES) - 1)
    pull, information = _of_slope(layout, point, slope, mean)
    step = float(np.clip(slope + pull / information, lowest, highest)) - slope
    if lowest <= slope <= highest and pull * step / 2 < _LEAST_SLOPE_GAIN:
        return None
    z, priors = point.z.copy(), layout.design.priors.updated({"evidence_slope": slope + step})
    layout.split(z)["carryover"][:] -= step * mean / layout.scales["carryover"]
    return Layout(replace(layout.design, priors=priors)), z


def _of_slope(layout: Layout, point: Point, slope: float, mean: float) -> tuple[float, float]:
    """Its gradient and curvature. Ordinary ψ count as 0 and strong ones as their `mean`, or noise would pull it up."""
    assert point.counts is not None
    score, strong = layout.split(point.score / layout.scale), layout.mixture.strong(layout.split(point.z)["affinity"])
    # What is left of ψ's score without that of the hazards is the score of the evidence.
    score["affinity"][: len(score["topic_age"])] -= constant_curve(layout) @ score["topic_age"]
    pull = mean * ((strong * score["affinity"]).sum() / slope - score["carryover"].sum())
    sides = np.array([(side * point.counts.evidence_information).sum() for side in (strong, 1 - strong)]) + 1e-12
    # Evidence is exponential in ρ, so its gradient is part of its curvature.
    information = mean**2 / (1 / sides).sum() + abs(mean * pull)
    return pull + (1 / slope - 1) / (slope * _SLOPE_SD) ** 2, information + (slope**2 * _SLOPE_SD) ** -2


def _scale(scale: float, squares: float, determined: float) -> float:
    """MacKay's step under a standard half-normal hyperprior, which matters only where the data determine few values.

    Taken on the log scale, the hyperprior takes 1 − variance from their number, which leaves a quadratic to solve.
    """
    variance = (math.sqrt((determined - 1) ** 2 + 4 * squares) - (determined - 1)) / 2
    updated = np.clip(math.sqrt(variance), scale / _LONGEST_UPDATE, scale * _LONGEST_UPDATE)
    return float(np.clip(updated, _SMALLEST, _LARGEST))
