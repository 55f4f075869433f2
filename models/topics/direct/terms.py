"""What the factor exp(η) is made of. η is a sum of effects, each of which joins a source to a target.

Codes form a tree: each has its groups above it, and the root stands for any code. A target is a node of that tree, and
its effects act on every disease below it. A source is a feature of the person and the bin, or the person's earlier
diagnoses below a node. Those count twice: in full (lasting), and fading with the time since each one (recent).
"""

import math
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.compiled.lanes import inlined

# The first source of each kind of feature. The person's own features are their sex, then their covariates.
# TOPICS is the log of the topics' hazard over that of an average person of the same age and strata. Its effect takes
# back what the topics say of a disease where other sources say it better, as when a topic has formed around one score.
LEVEL, AGE, TOPICS, ENTRY, PERSON = 0, 1, 4, 5, 7
LASTING, RECENT = 0, 1
NO_PARENT = -1


class Terms(NamedTuple):
    """The sources and targets of a factor. Times are in bins.

    The nodes are the design's codes, then their groups, and last the root. A parent comes after its children.
    """

    parent: Ints  # (node,)
    ages: Floats  # (age, TOPICS − AGE) smooth curves
    average: Floats  # (age, topic) the average person's Θ
    entry: Floats  # (PERSON − ENTRY,) the times over which the effects of entry fade
    fade: Floats  # (lag,) the weight of a recent diagnosis
    covariates: Ints  # (covariate,) the columns of a shard's covariates that act on diseases


class Cells(NamedTuple):
    """The pairs of a source and a target that have an effect, in runs that share one of the two."""

    start: Ints  # (run + 1,)
    other: Ints  # (cell,) the end that differs within a run


def count_features(terms: Terms) -> int:
    """How many sources come before the earlier diagnoses."""
    return PERSON + 1 + len(terms.covariates)


def count_sources(terms: Terms) -> int:
    return count_features(terms) + 2 * len(terms.parent)


@inlined
def history_source(n_features: int, node: int) -> np.uint64:
    """The lasting source of a node. The recent one follows it."""
    return np.uint64(n_features + 2 * np.int64(node))


@inlined
def since_entry(timescale: float, opens: float, closes: float) -> float:
    """The mean of exp(−time since entry / timescale) between two times since entry."""
    length = max(closes - opens, 1e-12) / timescale
    return math.exp(-opens / timescale) * -math.expm1(-length) / length
