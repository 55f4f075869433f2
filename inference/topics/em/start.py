"""Where EM starts: one topic for each cluster of diseases that occur together."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

# This share of the mean degree is added to each code's, or a few rare codes would make clusters of their own.
_DEGREE_FLOOR = 0.25
_K_MEANS_ROUNDS = 15
# The spectrum shows a cluster for every topic if its last gap is this many times the one before.
_CLEAR_GAP = 2
# ψ starts this much higher in a code's own cluster, with this much noise in the first start and in later ones.
_OWN_AFFINITY, _FIRST_NOISE, _LATER_NOISE = 2.5, 0.05, 0.5
_FIRST_AFFINITY = 0.4
_CARRYOVER = -2.0
# On the log scale, a quiet topic starts this much less potent and more common.
_QUIETNESS = 1.0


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
    scaling = 1 / np.sqrt(degree + _DEGREE_FLOOR * degree.mean() + 1e-12)
    count = min(size, len(excess))
    values, vectors = linalg.eigh(
        excess * scaling * scaling[:, None], subset_by_index=[len(excess) - count, len(excess) - 1]
    )
    return values[::-1], vectors[:, ::-1]


def cluster(vectors: Floats, rng: np.random.Generator | None) -> Ints:
    """Each code's cluster, by k-means on the unit sphere from codes that point in the most different directions."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    jitter = 1 if rng is None else rng.lognormal(0, 1, lengths.shape)
    pivots = linalg.qr((vectors * jitter).T, pivoting=True, mode="r")[1][: vectors.shape[1]]
    centres = vectors[pivots]
    for _ in range(_K_MEANS_ROUNDS):
        labels = (vectors @ (centres / (np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12)).T).argmax(1)
        centres = np.eye(len(pivots))[labels].T @ vectors
    return np.asarray(labels)


def first_layout(design: Design) -> Layout:
    """The priors at which a search begins. Each code is expected to be strong in about one topic."""
    shape = {"affinity": _FIRST_AFFINITY, "strong_share": 1 / (design.n_topics + 2), "strong_mean": _OWN_AFFINITY}
    shape = {name: value for name, value in shape.items() if name in design.priors.learned}
    return Layout(replace(design, priors=replace(design.priors, **shape).fixed()))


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
            n_clusters = n_topics if gaps[n_topics - 1] > _CLEAR_GAP * gaps[n_topics - 2] else n_topics - 1
            member = np.eye(n_topics)[cluster(vectors[:, :n_clusters], None if first else self.rng)]
            values["affinity"][:] = _OWN_AFFINITY * member + self.rng.normal(
                0, _FIRST_NOISE if first else _LATER_NOISE, member.shape
            )
            values["topic_level"][:] = -np.log(np.exp(values["affinity"]).mean())
            values["carryover"][:] = _CARRYOVER
            values["topic_level"][n_clusters:] -= _QUIETNESS
            values["baseline"][n_clusters:] = _QUIETNESS
        return layout.standardise(values)


def continued_start(model: TopicModel, earlier: Fitted) -> tuple[Layout, Floats]:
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
    return layout, layout.standardise(
        layout.values(np.zeros(layout.size)) | earlier.layout.values(earlier.draws.centre)
    )
