"""Deciding which of a fit's small topics are real.

A topic that starts with no diseases of its own seldom gains them, because of the valley in the prior of ψ. It fits
noise instead, with narrow intervals, while a rare topic that the data do support goes unfound. So each small topic
must earn its place. One that does not is started afresh, and if that finds nothing either, it is made to fade.
"""

from collections.abc import Callable

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.em.amended import Amended, Amendment
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.repair import charges, restart
from dxtopics.inference.topics.results.quantities import expected_counts
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.parameters import DIMS, Layout

# Climbs from a z, for at most a number of steps.
type Climb = Callable[[Layout, Floats, int], Ascent]

# A topic is in doubt below these shares of an even split of diagnoses and of time, and of the usual strong values.
_FEW_CASES, _LITTLE_TIME, _FEW_STRONG = 0.25, 0.75, 0.5
# Among more codes than this, a fresh start is too far from any cluster to find it, and trials take minutes.
_MOST_CODES = 1_000
# It earns its place by gaining this share of its charge. Noise gains up to about a third.
_ENOUGH = 0.6
# A faded topic has this many times √(all cases), which is too few to notice, but at most this share of an even split.
_UNNOTICED, _MOST_LEFT = 1 / 6, 0.02
# It still counts as faded at this many times that size.
_STILL_FADED = 2.0
# The likeliest way for a topic to be rare lowers these terms, each by this share of the fall in its log cases.
LOWERED = {"topic_level": 0.25, "baseline": 0.75, "carryover": 0.75}
_SIZING_PASSES = 3
# A fresh topic starts with about this share of the diagnoses, and with each of these log potencies in turn.
_FRESH_SHARE, _FRESH_POTENCIES = 0.015, (0.0, -1.5)
# Its ψ then climb under normal priors with these standard deviations, for these many steps.
_OPEN_STAGES = ((1.0, 22), (0.5, 5))
_FIRST_STEPS, _STEPS = 30, 12


def in_doubt(ascent: Ascent) -> list[int]:
    """The small topics with few diseases of their own, those with the fewest first."""
    strong, (cases, time) = ascent.layout.strong_values(ascent.point.z), _shares(ascent.counts)
    if len(strong) > _MOST_CODES:
        return []
    few = strong.sum(0) < _FEW_STRONG * ascent.layout.mixture.share * len(strong)
    doubtful = few & is_small(cases, time)
    return [int(topic) for topic in np.lexsort((cases, strong.sum(0))) if doubtful[topic]]


def is_small(cases: Floats, time: Floats) -> Flags:
    """(topic,): from its shares of the diagnoses and of the time."""
    return (cases < _FEW_CASES / len(cases)) & (time < _LITTLE_TIME / len(time))


def has_faded(layout: Layout, z: Floats, counts: Counts) -> Flags:
    """(topic,): whether the topic has no diseases of its own, and is so rare that the data say nothing else of it."""
    return np.asarray((_excess(counts) < _STILL_FADED) & ~layout.strong_values(z).any(0))


def with_faded(ascent: Ascent) -> Floats:
    """Its z for the model itself, in which the topics that it left out are present, but too rare to notice."""
    if not isinstance(ascent.layout, Amended) or not (faded := ascent.layout.absent).any():
        return ascent.point.z
    layout = Layout(ascent.layout.design)
    z, fall = _cleared(layout, ascent.point.z, faded), -np.log(np.full(len(faded), _MOST_LEFT))
    for done in range(_SIZING_PASSES + 1):
        if done:
            fall = np.log(_excess(expected_counts(ascent.shards, layout.design, layout.tables(z))))
        for name, share in LOWERED.items():
            layout.split(z)[name][faded] -= share * fall[faded] / layout.scales[name]
    return z


def _cleared(layout: Layout, z: Floats, topics: Flags) -> Floats:
    """With these topics at their prior mean."""
    return layout.join(
        {name: part * ~topics if "topic" in DIMS[name] else part for name, part in layout.split(z).items()}
    )


def _shares(counts: Counts) -> tuple[Floats, Floats]:
    """(topic,): its share of the diagnoses, and of the time."""
    cases, time = counts.cases.sum((0, 1)) + 1e-300, counts.posterior.sum(0) + 1e-300
    return cases / cases.sum(), time / time.sum()


def _excess(counts: Counts) -> Floats:
    """(topic,): how many times as large it is as a faded topic."""
    cases, time = _shares(counts)
    noticeable = cases * np.sqrt(counts.cases.sum()) / _UNNOTICED
    return np.asarray(np.maximum(noticeable, np.maximum(cases, time) * len(time) / _MOST_LEFT))


class Review:
    """The trials of one fit's doubtful topics.

    Args:
        margin: The nats by which two climbs may differ merely because neither reached its peak.

    Attributes:
        best: The fit so far.
        faded: (topic,) those that it leaves out.
        found: Whether a fresh start has found a topic.
    """

    def __init__(self, ascent: Ascent, climb: Climb, margin: float, rng: np.random.Generator) -> None:
        self.layout, self.climb, self.margin, self.rng = ascent.layout, climb, margin, rng
        self.faded, self.found = has_faded(ascent.layout, ascent.point.z, ascent.counts), False
        self.best = self.without(ascent, self.faded, _FIRST_STEPS)

    def run(self, doubtful: list[int]) -> None:
        is_hopeful = True
        for topic in doubtful:
            this = np.arange(len(self.faded)) == topic
            without = self.best if self.faded[topic] else self.without(self.best, self.faded | this, 0)
            self.faded = self.faded & ~this
            if is_hopeful or self._earns(self.best, without, topic):
                # Until the other topics have made up for it, anything would seem to gain.
                without = self.without(without, self.faded | this, _STEPS)
            if self._earns(self.best, without, topic):
                self.best = max(self.best, self._opened(self.best.point.z, topic), key=_height)
                continue
            # Fresh starts all search the same unexplained diagnoses, so where one topic's fail, the next one's would.
            fresh = (self._opened(self._fresh(without, topic, each), topic) for each in _FRESH_POTENCIES if is_hopeful)
            if born := next((each for each in fresh if self._earns(each, without, topic)), None):
                self.best, self.found = born, True
            else:
                self.best, self.faded, is_hopeful = without, self.faded | this, False

    def without(self, ascent: Ascent, topics: Flags, steps: int) -> Ascent:
        return self.climb(Amended(ascent.layout, topics), _cleared(ascent.layout, ascent.point.z, topics), steps)

    def _earns(self, ascent: Ascent, without: Ascent, topic: int) -> bool:
        return bool(_height(ascent) - _height(without) > _ENOUGH * charges(ascent)[topic] + self.margin)

    def _fresh(self, without: Ascent, topic: int, potency: float) -> Floats:
        layout, present = self.layout, ~self.faded & (np.arange(len(self.faded)) != topic)
        values = layout.values(without.point.z)
        restart(layout, values, topic, without.counts.posterior.sum(0), self.rng)
        evidence = np.exp(layout.design.priors.slope("affinity", "evidence") * values["affinity"]).mean(0)
        for name, weights in (("baseline", 1), ("carryover", evidence)):
            values[name][topic] = np.log(_FRESH_SHARE * (np.exp(values[name]) * weights)[present].sum()) - potency
        values["topic_level"][topic] += potency
        return layout.standardise(values)

    def _opened(self, z: Floats, topic: int) -> Ascent:
        """A climb in which one topic's ψ can at first move freely between ordinary and strong."""
        its, scale = self.layout.positions["affinity"][:, topic], self.layout.scales["affinity"]
        for sd, steps in _OPEN_STAGES:
            z = self.climb(Amended(self.layout, self.faded, Amendment(its, 0, sd / scale)), z, steps).point.z
        return self.climb(Amended(self.layout, self.faded), z, _STEPS)


def _height(ascent: Ascent) -> float:
    return ascent.point.log_posterior
