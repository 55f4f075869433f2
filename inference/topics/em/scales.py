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
# Narrower parts of ψ's prior would hold each value in the part where it began.
_NARROWEST = {"affinity": 0.25, "strong_sd": 0.7}
# With few strong values, their share, mean and spread lean on this many imagined ones, as the search began.
_IMAGINED, _IMAGINED_MEAN, _IMAGINED_SD = 3.0, 2.5, 1.0


def update_scales(layout: Layout, z: Floats, curvature: Curvature, names: Collection[str]) -> Layout:
    """The layout with new values of the named fields of its priors."""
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
    learned["strong_sd"] = math.sqrt(squares / ((strong * determined["affinity"]).sum() + _IMAGINED))
    chosen = {name: max(float(learned[name]), _NARROWEST.get(name, -math.inf)) for name in names if name in learned}
    return Layout(replace(layout.design, priors=priors.updated(chosen)))


def _scale(scale: float, squares: float, determined: float) -> float:
    """MacKay's step under a standard half-normal hyperprior, which matters only where the data determine few values.

    Taken on the log scale, the hyperprior takes 1 − variance from their number, which leaves a quadratic to solve.
    """
    variance = (math.sqrt((determined - 1) ** 2 + 4 * squares) - (determined - 1)) / 2
    updated = np.clip(math.sqrt(variance), scale / _LONGEST_UPDATE, scale * _LONGEST_UPDATE)
    return float(np.clip(updated, _SMALLEST, _LARGEST))
