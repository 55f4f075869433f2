"""The extra spread that sampling weights give an estimate.

Weights are scaled to sum to their effective size, which is exact if they are unrelated to everything else. Where
heavily weighted people carry more than their share of some information, the sandwich H⁻¹ J H⁻¹ is wider than H⁻¹.
J is the sum over people of (weight × score)², and H that of weight × score², each with the prior's precision added.
"""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.gaussians import Root
from dxtopics.inference.topics.laplace.subsets import shard_generator
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import run_pass
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

# Both sums share their random signs, so their ratio needs few.
_SETS_OF_SIGNS = 24


def is_weighted(shards: Parts) -> bool:
    return bool(shards.sum(_has_weights))


def _has_weights(shard: Shard) -> int:
    return int(not np.allclose(shard.weight, 1))


def design_effects(shards: Parts, layout: Layout, z: Floats, root: Root, seed: int) -> Floats:
    """J ÷ H along each of the root's white coordinates.

    It is never below 1. A rare disease that happens to lack a heavily weighted case has both too low an estimate and
    too small a J.
    """
    tables, prior, rng = layout.tables(z), np.sqrt(layout.prior_precision(z)), np.random.default_rng([seed, 3])
    squares = np.zeros((2, layout.size))
    for number in range(_SETS_OF_SIGNS):
        scores = shards.sum(_signed_scores, layout.design, tables, seed, number)
        squares += np.square([root.pull_back(layout.gradient(score)) for score in scores])
        squares += np.square(root.pull_back(prior * rng.standard_normal(layout.size)))
    return np.asarray(np.maximum(squares[0] / squares[1], 1))


def _signed_scores(shard: Shard, design: Design, tables: Tables, *seed: int) -> tuple[Tables, ...]:
    """Sums of people's scores with random signs, whose variances are the data's parts of J and of H."""
    signs = shard_generator(shard, *seed).choice([-1.0, 1.0], len(shard.row))
    signed = (shard._replace(weight=signs * weight) for weight in (shard.weight, np.sqrt(shard.weight)))
    return tuple(run_pass(each, design, tables).gradient for each in signed)
