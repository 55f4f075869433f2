"""The curvature of a large cohort's log-likelihood, from a sample of its bins.

A sample's own Hessian has about the same error in every direction, which swamps the flattest. Its Fisher information,
the sum over bins of score × score, is off only by a small share of itself in each.
"""

from collections.abc import Callable

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.lowrank import NUDGE
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import run_pass
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

type _AtPeak = tuple[Shard, Tables, Floats]


def information(bins: Parts, layout: Layout, peak: Floats) -> Callable[[Floats], Floats]:
    """Multiplies a move of about one standard deviation by the information. Each bin must be a person of its own."""
    parts = bins.map(_at_peak, layout.design, layout.tables(peak))
    return lambda move: layout.gradient(parts.sum(_product, layout.design, layout.tables(peak + NUDGE * move)))


def _at_peak(shard: Shard, design: Design, tables: Tables) -> _AtPeak:
    return shard, tables, run_pass(shard, design, tables).log_likelihood


def _product(part: _AtPeak, design: Design, nudged: Tables) -> Tables:
    """One pass gives each bin's score along the move. With those as weights, another sums the scores."""
    shard, tables, before = part
    slopes = np.subtract(run_pass(shard, design, nudged).log_likelihood, before) / NUDGE
    return run_pass(shard._replace(weight=shard.weight * slopes), design, tables).gradient
