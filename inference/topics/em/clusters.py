"""Clusters of codes that occur in the same people, from which EM starts.

A spectral clustering is improved by moving, merging, splitting and dropping clusters. Each move is judged by a block
model of the pair counts: within a cluster, pairs are more common than chance by the cluster's own factor. A cluster
must gain more likelihood than it takes to say which codes are in it, so one that only fits noise is dropped.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import xlogy

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.shard import Shard

NO_CLUSTER = -1
# This share of the mean degree is added to each code's, or a few rare codes would make clusters of their own.
_DEGREE_FLOOR = 0.25
_K_MEANS_ROUNDS, _SWEEPS = 15, 6
# The spectrum shows a cluster for every topic if its last gap is this many times the one before.
_CLEAR_GAP = 2
# The nats that a factor between two clusters must gain.
_LINK_COST = 5.0
_GROUP_PEOPLE = 20


def pair_counts(shard: Shard, design: Design) -> tuple[Floats, Floats]:
    """(code, code): the people who have both codes, and the number expected if codes paired at random in each group."""
    size = len(design.codes)
    has = sparse.csr_array((np.ones(len(shard.code)), shard.code, shard.record_start), (len(shard.row), size + 1))[
        :, :size
    ]
    # In a group of one or two people, their own pairs would all be expected. So neighbouring small groups count as one.
    starts = shard.group_start[np.unique(shard.group_start[:-1] // _GROUP_PEOPLE, return_index=True)[1]]
    members = sparse.csr_array((has.sum(1) - 1, np.arange(len(shard.row)), np.append(starts, len(shard.row))))
    partners = (members @ has).toarray()
    observed = (has.T @ has).toarray()
    return observed, (partners.T / np.maximum(partners.sum(1), 1)) @ partners


class Pairs:
    """The result of `pair_counts`, and clusterings of it."""

    def __init__(self, observed: Floats, expected: Floats, n_topics: int) -> None:
        self.observed, self.expected, self.n_topics = observed, expected, n_topics
        np.fill_diagonal(observed, 0)
        np.fill_diagonal(expected, 0)
        self.total = np.array([observed.sum(), expected.sum()]) / 2

    @cached_property
    def embedding(self) -> Floats:
        """(code, cluster): leading eigenvectors of the graph that links codes found together more than by chance.

        One topic is kept for the years when nothing happens, unless the spectrum shows a cluster for each.
        """
        excess = np.maximum(self.observed - self.expected, 0) / np.sqrt(self.expected + 1)
        degree = excess.sum(1)
        scaling = 1 / np.sqrt(degree + _DEGREE_FLOOR * degree.mean() + 1e-12)
        values, vectors = _leading(excess * scaling * scaling[:, None], self.n_topics + 1)
        gaps = -np.diff(values, append=values[-1])
        return vectors[:, : self.n_topics - (gaps[self.n_topics - 1] <= _CLEAR_GAP * gaps[self.n_topics - 2])]

    def spectral(self, rng: np.random.Generator | None = None) -> Ints:
        """Each code's cluster, by k-means on the unit sphere from codes that point in the most different directions."""
        vectors = self.embedding
        jitter = 1 if rng is None else rng.lognormal(0, 1, (len(vectors), 1))
        centres = vectors[linalg.qr((vectors * jitter).T, pivoting=True, mode="r")[1][: vectors.shape[1]]]
        for _ in range(_K_MEANS_ROUNDS):
            labels = (vectors @ (centres / (np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12)).T).argmax(1)
            centres = np.eye(len(centres))[labels].T @ vectors
        return np.asarray(labels)

    def improved(self, labels: Ints) -> Ints:
        """The clusters after every move that the block model favours, numbered from 0."""
        most, best = self.embedding.shape[1], _Blocks(self, labels).swept()
        for _ in range(2 * most):
            (loss, fewer), (gain, part) = best.cheapest_removal(), best.best_split()
            if loss < 0:
                labels = fewer
            elif gain > (0 if best.count < most else loss):
                labels = np.where(part, best.count, best.labels if best.count < most else fewer)
            else:
                break
            if (moved := _Blocks(self, labels).swept()).score <= best.score:
                break
            best = moved
        return best.labels


class _Blocks:
    """One clustering under the block model."""

    def __init__(self, pairs: Pairs, labels: Ints) -> None:
        inside = labels != NO_CLUSTER
        used, numbers = np.unique(labels[inside], return_inverse=True)
        self.pairs, self.count, self.labels = pairs, len(used), labels.copy()
        self.labels[inside] = numbers
        member = sparse.csr_array((np.ones(len(numbers)), (numbers, np.flatnonzero(inside))), (len(used), len(labels)))
        # Observed and expected pairs: (2, cluster, code), and (2, cluster, cluster) with each pair in it twice.
        self.with_codes = np.array([member @ pairs.observed, member @ pairs.expected])
        self.between = np.array([each @ member.T for each in self.with_codes])
        self.within, self.sizes = np.einsum("icc->ic", self.between) / 2, np.bincount(numbers)
        outside = pairs.total - self.within.sum(1)
        # The factor of unrelated codes. It is near 1, and leans on that where few pairs are unrelated.
        self.usual = float((outside[0] + 1) / (outside[1] + 1))
        self.worth, self.links = self.worth_of(self.within, self.sizes), self.link_of(self.between)
        np.fill_diagonal(self.links, 0)
        unrelated = xlogy(pairs.total[0], self.usual) - pairs.total[1] * self.usual
        self.score = float(self.worth.sum() + self.links.sum() / 2 + unrelated)

    def gain_of(self, counts: Floats) -> Floats:
        """The log-likelihood that blocks with these observed and expected pairs gain from factors of their own."""
        observed, usual = counts[0], self.usual * counts[1] + 1e-9
        return np.where(observed > usual, xlogy(observed, observed / usual) - observed + usual, 0)

    def worth_of(self, within: Floats, sizes: Ints) -> Floats:
        """What clusters gain, less the cost of naming their codes."""
        return np.asarray(self.gain_of(within) - sizes * (1 + np.log(len(self.labels) / np.maximum(sizes, 1))))

    def link_of(self, between: Floats) -> Floats:
        """What is gained between two clusters. Without it, related clusters would be merged."""
        return np.asarray((self.gain_of(between) - _LINK_COST).clip(0))

    def swept(self) -> "_Blocks":
        """Move each code to the cluster that suits it best. Half move at a time, or two could swap for ever."""
        blocks, codes = self, np.arange(len(self.labels))
        for sweep in range(_SWEEPS if self.count else 0):
            factor = np.maximum((blocks.within[0] + 1) / (blocks.within[1] + 1), blocks.usual)[:, None]
            fits = blocks.with_codes[0] * np.log(factor / blocks.usual) - blocks.with_codes[1] * (factor - blocks.usual)
            chosen = np.where(fits.max(0) > 0, fits.argmax(0), NO_CLUSTER)
            if np.array_equal(chosen, blocks.labels):
                break
            blocks = _Blocks(self.pairs, np.where(codes % 2 == sweep % 2, chosen, blocks.labels))
            if not blocks.count:
                break
        return blocks

    def cheapest_removal(self) -> tuple[float, Ints]:
        """The least that is lost by dropping a cluster or merging two, and the labels after it."""
        if not self.count:
            return np.inf, self.labels
        joined = self.within[:, :, None] + self.within[:, None] + self.between
        losses = self.worth[:, None] + self.worth + self.links - self.worth_of(joined, self.sizes[:, None] + self.sizes)
        np.fill_diagonal(losses, self.worth + self.links.sum(1))
        gone, kept = np.unravel_index(losses.argmin(), losses.shape)
        return float(losses.min()), np.where(self.labels == gone, NO_CLUSTER if gone == kept else kept, self.labels)

    def best_split(self) -> tuple[float, Flags]:
        """The most that is gained by cutting a cluster in two, and the codes on one side."""
        best, part = -np.inf, np.zeros(len(self.labels), dtype=bool)
        for cluster in np.flatnonzero(self.sizes >= 4):
            codes = np.flatnonzero(self.labels == cluster)
            counts = np.array([each[np.ix_(codes, codes)] for each in (self.pairs.observed, self.pairs.expected)])
            fitted = counts[1] * (self.within[0, cluster] / (self.within[1, cluster] + 1e-9))
            side = _leading((counts[0] - fitted) / np.sqrt(fitted + 1), 1)[1][:, 0] > 0
            halves = np.array([side, ~side], dtype=float)
            blocks = halves @ counts @ halves.T
            worth = self.worth_of(np.einsum("ihh->ih", blocks) / 2, halves.sum(1)).sum() + self.link_of(blocks[:, 0, 1])
            if (gain := worth - self.worth[cluster]) > best:
                best, part = gain, np.isin(np.arange(len(part)), codes[side])
        return float(best), part


def _leading(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of a symmetric matrix, in falling order, and their vectors."""
    values, vectors = linalg.eigh(matrix, subset_by_index=[max(len(matrix) - count, 0), len(matrix) - 1])
    return values[::-1], vectors[:, ::-1]
