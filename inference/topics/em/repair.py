"""Second thoughts about a mode, for cohorts whose clusters were a poor start.

Pair counts are swamped by the commonest topic, so they may cut it in two and overlook a rare one. EM cannot undo that:
the two halves become twins, and the valley in the prior of ψ keeps a new topic from gaining diseases.
"""

from dataclasses import replace

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.models.topics.parameters import Layout, make_tables

# Two topics are twins if the correlation of their ψ is this high, and this many standard errors.
_TWIN_CORRELATION, _TWIN_ERRORS = 0.45, 3.0
# A topic is flat if its ψ vary by less than this share of what the prior expects.
_FLAT = 0.3
# A start was poor if it held less than this share of the strong values that EM ended with.
_FORESEEN = 0.8
# Ordinary values of ψ with this share of the strong ones' mean as their scale leave no valley between the two.
_NO_VALLEY = 0.3
# A new topic starts with this much less log weight than the average one, or this much if it is to fade.
_BEHIND, _FAR_BEHIND, _NOISE = 1.5, 5.0, 0.3
_OF_THETA = ("baseline", "carryover", "baseline_age", "covariate_effect")


def was_foreseen(start: Flags, end: Flags) -> bool:
    """Whether each topic's strong diseases were mostly in one cluster at the start."""
    return bool((start.T.astype(float) @ end).max(0).sum() >= _FORESEEN * end.sum())


def twins(layout: Layout, z: Floats) -> list[tuple[int, int]]:
    """Pairs of topics whose ψ go together, the most alike first. Flat topics have only noise to compare."""
    level = layout.tables(z).level
    level = level - level.mean(0)
    spread, mixture = level.std(0), layout.mixture
    usual = layout.scales["affinity"] * np.sqrt(1 + mixture.share * mixture.mean**2)
    scaled = level / np.where(spread > _FLAT * usual, spread, np.inf)
    alike = np.triu(scaled.T @ scaled / len(level), 1)
    least = max(_TWIN_CORRELATION, _TWIN_ERRORS / np.sqrt(len(level)))
    return sorted(((int(one), int(other)) for one, other in np.argwhere(alike > least)), key=lambda pair: -alike[pair])


def merit(ascent: Ascent) -> float:
    """The log posterior, less the charge for the rarer of any twins."""
    cases = ascent.counts.cases.sum((0, 1))
    rarer = list({min(pair, key=lambda topic: cases[topic]) for pair in twins(ascent.layout, ascent.point.z)})
    return ascent.point.log_posterior - float(charges(ascent)[rarer].sum())


def charges(ascent: Ascent) -> Floats:
    """(topic,): more than it could gain by fitting noise. It is Schwarz's penalty for its weights and strong values."""
    layout, cases = ascent.layout, ascent.counts.cases.sum((0, 1))
    of_theta = sum(np.prod(layout.shapes[name][:-1]) for name in _OF_THETA)
    return np.asarray((layout.strong_values(ascent.point.z).sum(0) + of_theta) * np.log1p(cases) / 2)


def merged(ascent: Ascent, pair: tuple[int, int], rng: np.random.Generator | None) -> Floats:
    """The z in which the commoner of two topics takes the time of both. The other starts afresh, or fades.

    It fades if there is no `rng`.
    """
    layout, z, time = ascent.layout, ascent.point.z, ascent.counts.posterior.sum(0) + 1e-12
    values, time = layout.values(z), time / time.sum()
    freed, kept = sorted(pair, key=lambda topic: time[topic])
    for name in ("baseline", "carryover"):
        values[name][kept] += np.log1p(time[freed] / time[kept])
        values[name][freed] = values[name] @ time - (_BEHIND if rng else _FAR_BEHIND)
    restart(layout, values, freed, time, rng)
    return layout.standardise(values)


def restart(
    layout: Layout, values: dict[str, Floats], topic: int, time: Floats, rng: np.random.Generator | None
) -> None:
    """Make a topic like the mean of all, weighted by their `time`, with no diseases of its own. Its weights stay."""
    shares, potency = time / time.sum(), np.exp(make_tables(layout.design, values).level).mean(0)
    for name in ("baseline_age", "covariate_effect"):
        values[name][:, topic] = values[name] @ shares
    for name in {"topic_age", "group_affinity"} & values.keys():
        values[name][..., topic] = 0
    values["affinity"][:, topic] = rng.normal(0, _NOISE, len(values["affinity"])) if rng else 0
    values["topic_level"][topic] = np.log(potency @ shares)


def relaxed(layout: Layout) -> list[Layout]:
    """Priors under which any ψ can move freely between ordinary and strong, and then less freely."""
    priors, scale = layout.design.priors, layout.scales["affinity"]
    widest = max(_NO_VALLEY * layout.mixture.mean, 1) * scale
    return [
        Layout(replace(layout.design, priors=priors.updated({"affinity": each})))
        for each in (widest, float(np.sqrt(widest * scale)))
    ]
