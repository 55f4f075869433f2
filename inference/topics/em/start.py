"""Where EM starts: one topic for each cluster of diseases that occur together."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dxtopics.arrays import Flags, Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.em.clusters import Pairs, pair_counts
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.priors import PROCESSES

# ψ starts this much higher in a code's own cluster, with this much noise in the first start and in later ones.
_OWN_AFFINITY, _FIRST_NOISE, _LATER_NOISE = 2.5, 0.05, 0.2
_FIRST_SCALE, _FIRST_SLOPE = 0.4, 2.0
# The other terms start where fits tend to end. That saves half of the steps.
_CLUSTER_WEIGHT, _LASTING_EVIDENCE = -1.4, 1.5
_USUAL_BASELINE, _USUAL_CARRYOVER, _SPARE_LEVELS = 3.5, -4.5, (0.3, 1.3)


def first_layout(design: Design) -> Layout:
    """The priors at which a search begins. Each code is expected to be strong in about one topic."""
    slope = _FIRST_SLOPE if "evidence_slope" in design.priors.learned else design.priors.slope("affinity", "evidence")
    shape = {
        "affinity": _FIRST_SCALE / slope,
        "disease_age": _FIRST_SCALE,
        "strong_share": 1 / (design.n_topics + 2),
        "strong_mean": _OWN_AFFINITY,
        "evidence_slope": slope,
    }
    shape = {name: value for name, value in shape.items() if name in design.priors.learned}
    return Layout(replace(design, priors=design.priors.updated(shape).fixed()))


class Starts:
    """The best guess first, then guesses with more chance in them."""

    def __init__(self, model: TopicModel, shards: Parts, seed: int) -> None:
        self.shards, self.design, self.crude, self.seed = shards, model.design, model.crude, seed

    @cached_property
    def pairs(self) -> Pairs:
        observed, expected = self.shards.sum(pair_counts, self.design)
        return Pairs(observed, expected, self.design.n_topics)

    @cached_property
    def clusters(self) -> Flags:
        """(code, topic): the best guess."""
        return np.asarray(self.pairs.improved(self.pairs.spectral())[:, None] == np.arange(self.design.n_topics))

    def draw(self, layout: Layout, number: int = 0) -> Floats:
        """The start with this number. Later ones deal the codes out at random, or shake the clustering, in turn."""
        n_topics, rng = self.design.n_topics, np.random.default_rng([self.seed, number])
        values = layout.values(np.zeros(layout.size))
        # `base` is the crude level already, unless the design was made for other people.
        level = values.get("disease_level", np.zeros(len(self.design.diseases)))
        if "disease_level" in values:
            expected = np.logaddexp(0, self.design.base) * self.crude.exposure
            level[:] = np.log((self.crude.weighted_cases + 0.5) / (expected + 0.5))
        values["topic_level"][:], values["age_trend"][:] = 0, self._age_trend(layout, self.design.base + level)
        if n_topics == 1:
            return layout.standardise(values)
        if number == 0:
            member = self.clusters
        else:
            labels = rng.integers(n_topics, size=len(self.design.codes)) - 1 if number % 2 else self.pairs.spectral(rng)
            member = labels[:, None] == np.arange(n_topics)
        # A cluster of all the codes tells them apart from nothing.
        affinity, slope = _OWN_AFFINITY * (member & ~member.all(0)), layout.design.priors.slope("affinity", "evidence")
        values["affinity"][:] = affinity + rng.normal(0, _LATER_NOISE if number else _FIRST_NOISE, member.shape)
        values["topic_level"][:] = -np.log(np.exp(values["affinity"]).mean())
        values["baseline"][:] = _CLUSTER_WEIGHT
        values["carryover"][:] = _CLUSTER_WEIGHT + _OWN_AFFINITY * (1 - slope)
        values["decay"][-1] = _LASTING_EVIDENCE
        # The first topic without a cluster takes most of the time. Any others start apart from it in potency.
        spare = np.flatnonzero(~affinity.any(0))
        values["topic_level"][spare] += np.linspace(*_SPARE_LEVELS, len(spare))
        values["baseline"][spare[:1]], values["carryover"][spare[:1]] = _USUAL_BASELINE, _USUAL_CARRYOVER
        return layout.standardise(values)

    def _age_trend(self, layout: Layout, base: Floats) -> Floats:
        """The curve nearest to the log of all diseases' cases over those expected at constant rates."""
        basis, cases = self.design.basis("age_trend"), self.crude.cases_by_age.sum((0, 1))
        expected = np.logaddexp(0, base) @ self.crude.exposure_by_age.sum(0)
        weighted, ridge = basis.T * cases, np.eye(basis.shape[1]) / layout.scales["age_trend"] ** 2
        return np.asarray(
            np.linalg.solve(weighted @ basis + ridge, weighted @ np.log((cases + 0.5) / (expected + 0.5)))
        )


def continued_start(model: TopicModel, earlier: Fitted) -> tuple[Layout, Floats]:
    """An earlier fit's parameters under this model, with the scales that the earlier fit learned.

    A curve is carried over to this model's basis, and a term that the earlier fit lacks starts at its prior mean.
    """
    design, before = model.design, earlier.design
    for dim in ("topic", "disease", "code", "age", "stratum", "covariate"):
        if not np.array_equal(design.coords[dim], before.coords[dim]):
            raise DxtopicsError(
                f"start= is a fit of another model: its {dim} axis differs. "
                "To continue on other people, fit TopicModel.from_design(cohort, start.design)."
            )
    scales = {name: getattr(before.priors, name) for name in design.priors.learned}
    layout = Layout(replace(design, priors=design.priors.updated(scales)))
    values = layout.values(np.zeros(layout.size))
    for name, value in earlier.layout.values(earlier.draws.centre).items():
        if name in PROCESSES and not np.array_equal(design.basis(name), before.basis(name)):
            axis = next(at for at, dim in enumerate(DIMS[name]) if dim.endswith("_component"))
            carry = np.linalg.pinv(design.basis(name)) @ before.basis(name)
            values[name] = np.moveaxis(np.tensordot(carry, value, (1, axis)), 0, axis)
        elif name in values and value.shape == values[name].shape:
            values[name] = value
    return layout, layout.standardise(values)
