"""Where EM starts: one topic for each cluster of diseases that occur together."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard
from dxtopics.models.topics.priors import Floats


def pair_counts(shard: Shard, design: Design) -> tuple[Floats, Floats]:
    """(code, code): the people who have both codes, and the number expected if codes paired at random in each group."""
    size = len(design.codes)
    has = sparse.csr_array((np.ones(len(shard.code)), shard.code, shard.record_start), (len(shard.row), size + 1))[
        :, :size
    ]
    members = sparse.csr_array((has.sum(1) - 1, np.arange(len(shard.row)), shard.group_start))
    partners = (members @ has).toarray()
    observed = (has.T @ has).toarray()
    return observed, (partners.T / np.maximum(partners.sum(1), 1)) @ partners


def embed(observed: Floats, expected: Floats, size: int) -> tuple[Floats, Floats]:
    """The leading eigenvalues and eigenvectors of the graph that links codes found together more than by chance."""
    excess = np.maximum(observed - expected, 0) / np.sqrt(expected + 1)
    np.fill_diagonal(excess, 0)
    degree = excess.sum(1)
    scaling = 1 / np.sqrt(degree + 0.25 * degree.mean() + 1e-12)
    count = min(size, len(excess))
    values, vectors = linalg.eigh(
        excess * scaling * scaling[:, None], subset_by_index=[len(excess) - count, len(excess) - 1]
    )
    return values[::-1], vectors[:, ::-1]


def cluster(vectors: Floats, rng: np.random.Generator | None) -> Any:
    """Each code's cluster, by k-means on the unit sphere from codes that point in the most different directions."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    jitter = 1 if rng is None else rng.lognormal(0, 1, lengths.shape)
    pivots = linalg.qr((vectors * jitter).T, pivoting=True, mode="r")[1][: vectors.shape[1]]
    centres = vectors[pivots]
    for _ in range(15):
        labels = (vectors @ (centres / (np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12)).T).argmax(1)
        centres = np.eye(len(pivots))[labels].T @ vectors
    return labels


class Starts:
    """The best guess first, then guesses with more chance in them."""

    def __init__(self, shards: Parts, design: Design, seed: int) -> None:
        self.shards, self.design = shards, design
        self.rng, self.drawn = np.random.default_rng(seed), 0

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        observed, expected = self.shards.sum(pair_counts, self.design)
        return embed(observed, expected, self.design.n_topics + 1)

    def draw(self, layout: Layout) -> Floats:
        n_topics, first = self.design.n_topics, self.drawn == 0
        self.drawn += 1
        values = layout.values(np.zeros(layout.size))
        values["topic_level"][:] = 0
        if n_topics > 1:
            strengths, vectors = self.spectrum
            gaps = -np.diff(strengths, append=strengths[-1])
            # One topic stays quiet, for the years when nothing happens, unless the data show a cluster for each.
            n_clusters = n_topics if gaps[n_topics - 1] > 2 * gaps[n_topics - 2] else n_topics - 1
            member = np.eye(n_topics)[cluster(vectors[:, :n_clusters], None if first else self.rng)]
            values["affinity"][:] = 3 * (member - 1 / n_topics) + self.rng.normal(
                0, 0.05 if first else 0.5, member.shape
            )
            values["topic_level"][:] = -np.log(np.exp(values["affinity"]).mean())
            values["carryover"][:] = -2
            values["topic_level"][n_clusters:] -= 1
            values["baseline"][n_clusters:] = 1
        return layout.standardise(values)


def continued_start(model: TopicModel, earlier: Fit) -> tuple[Layout, Floats]:
    """An earlier fit's parameters under this model, with the scales that the earlier fit learned."""
    design, before = model.design, earlier.design
    for dim, labels in design.coords.items():
        if not np.array_equal(labels, before.coords[dim]):
            raise DxtopicsError(
                f"start= is a fit of another model: its {dim} axis differs. "
                "To continue on other people, fit TopicModel.from_design(cohort, start.design)."
            )
    scales = {name: getattr(before.priors, name) for name in design.priors.learned}
    layout = Layout(replace(design, priors=replace(design.priors, **scales)))
    return layout, layout.standardise(earlier.layout.values(earlier.centre))
