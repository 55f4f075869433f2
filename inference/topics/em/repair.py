"""Second thoughts about a mode, for cohorts whose clusters were a poor start.

Pair counts are swamped by the commonest topic, so they may cut it in two and overlook a rare one. EM cannot undo that:
the two halves become twins, and the valley in the prior of ψ keeps a new topic from gaining diseases.
"""

from dataclasses import replace

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.parameters import Layout

# Two topics are twins if they share this much of their strong diseases, and at least this many.
_TWIN_OVERLAP, _FEWEST_SHARED = 0.5, 2
# A start was poor if it held less than this share of the strong values that EM ended with.
_FORESEEN = 0.8
# Ordinary values of ψ with this share of the strong ones' mean as their scale leave no valley between the two.
_NO_VALLEY = 0.3
# A new topic starts with this much less log weight than the average one, and this much noise in ψ.
_HEAD_START, _NOISE = 1.5, 0.3


def strong_values(layout: Layout, z: Floats) -> Flags:
    """(code, topic)."""
    return layout.mixture.strong(layout.split(z)["affinity"]) > 0.5


def was_foreseen(start: Flags, end: Flags) -> bool:
    """Whether each topic's strong diseases were mostly in one cluster at the start."""
    return bool((start.T.astype(float) @ end).max(0).sum() >= _FORESEEN * end.sum())


def twins(strong: Flags) -> tuple[int, int] | None:
    """The two topics that are most alike in their strong diseases, if they are twins."""
    shared, sizes = np.triu(strong.T.astype(float) @ strong, 1), strong.sum(0)
    overlap = (shared >= _FEWEST_SHARED) * shared / np.maximum(sizes[:, None] + sizes - shared, 1)
    one, other = np.unravel_index(overlap.argmax(), overlap.shape)
    return (int(one), int(other)) if overlap.max() >= _TWIN_OVERLAP else None


def merged(layout: Layout, z: Floats, counts: Counts, pair: tuple[int, int], rng: np.random.Generator) -> Floats:
    """The z in which the commoner of two topics takes the time of both, and the other starts afresh."""
    values, time = layout.values(z), counts.posterior.sum(0) / counts.posterior.sum() + 1e-12
    freed, kept = sorted(pair, key=lambda topic: time[topic])
    potency = np.exp(layout.tables(z).level).mean(0)
    for name in ("baseline", "carryover"):
        values[name][kept] += np.log1p(time[freed] / time[kept])
        values[name][freed] = values[name] @ time - _HEAD_START
    for name in ("baseline_age", "covariate_effect"):
        values[name][:, freed] = values[name] @ time
    for name in {"topic_age", "group_affinity"} & values.keys():
        values[name][..., freed] = 0
    values["affinity"][:, freed] = rng.normal(0, _NOISE, len(values["affinity"]))
    values["topic_level"][freed] = np.log(potency @ time)
    return layout.standardise(values)


def relaxed(layout: Layout) -> list[Layout]:
    """Priors under which any ψ can move freely between ordinary and strong, and then less freely."""
    priors, scale = layout.design.priors, layout.scales["affinity"]
    widest = max(_NO_VALLEY * layout.mixture.mean, 1) * scale
    return [
        Layout(replace(layout.design, priors=priors.updated({"affinity": each})))
        for each in (widest, float(np.sqrt(widest * scale)))
    ]
