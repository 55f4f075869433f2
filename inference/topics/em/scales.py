"""Letting the data set the prior scales of μ[d], ψ and f."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dxtopics.inference.topics.em.curvature import Curvature
from dxtopics.inference.topics.em.steps import Point
from dxtopics.models.topics.parameters import Layout

_SMALLEST, _LARGEST = 0.02, 3.0


def update_scales(layout: Layout, point: Point, names: Iterable[str]) -> Layout:
    """One Laplace-EM step, in MacKay's faster form: variance = Σ value² ÷ the number of values that the data determine.

    A joint mode would shrink the scales to nothing. So would a curvature that took each diagnosis's topic as known.
    """
    assert point.counts is not None
    variances, z = Curvature(layout, point.counts, observed=True).variances(), layout.split(point.z)
    scales = {}
    for name in names:
        determined = max(float((1 - variances[name]).sum()), 1e-9)
        factor = np.sqrt(np.square(z[name][: len(variances[name])]).sum() / determined)
        scales[name] = float(np.clip(layout.scales[name] * factor.clip(0.5, 2), _SMALLEST, _LARGEST))
    return Layout(replace(layout.design, priors=replace(layout.design.priors, **scales)))
