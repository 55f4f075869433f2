"""A first approximation to the Hessian, with one block for each disease."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.em.disease_blocks import sure_share
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.gaussians import Singles, inverse_root
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.intervals import MAX_CELLS
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

# The step in z of a difference of gradients.
_NUDGE = 1e-6


def block_root(shards: Parts, layout: Layout, z: Floats) -> "BlockRoot":
    """The blocks at a mode z, for six passes over the people."""
    design, tables = layout.design, layout.tables(z)
    n_codes, n_own = _block_positions(layout)[0].shape
    if n_codes * n_own**2 > MAX_CELLS:
        raise DxtopicsError(
            f"{design.n_topics} topics of {n_codes:,} codes are too many for intervals. "
            "Use fewer topics, or a higher min_cases."
        )
    counts = quantities.expected_counts(shards, design, tables)
    total, first, second = shards.sum(_stratum_moments, tables)
    mean, square = np.array([first, second]) / np.maximum(total, 1e-300)
    sums = {
        "certainty": (counts.certainty / (counts.cases.sum(1) + 1e-300)).clip(0, 1),
        "evidence_information": counts.evidence_information,
        "baseline_information": counts.baseline_information,
        "contrast_mean": mean,
        "contrast_variance": (square - mean**2).clip(0),
        "decay_information": _decay_information(shards, layout, z),
    }
    # Half of what was seen and half of what was expected, since a rare disease has no case at most ages.
    return BlockRoot(layout, layout.prior_precision(z), (counts.cases + counts.expected) / 2, sums)


def _decay_information(shards: Parts, layout: Layout, z: Floats) -> Floats:
    """Minus the log-likelihood's Hessian for the decay, from differences of gradients."""
    at = layout.positions["decay"]
    moved = [z + _NUDGE * (np.arange(layout.size) == position) for position in at]
    scores = np.array([e_step(shards, layout, each, with_counts=False).score[at] for each in (z, *moved)])
    return np.asarray((scores[0] - scores[1:]) / _NUDGE)


def _stratum_moments(shard: Shard, tables: Tables) -> tuple[Floats, Floats, Floats]:
    """Moments of the stratum contrasts over the cases that each group is expected to give each disease."""
    time = np.bincount(shard.group, shard.weight * (shard.exit - shard.entry))
    share = time[:, None] * shard.eligible * np.exp(shard.contrasts @ tables.stratum)
    return share.sum(0), shard.contrasts.T @ share, np.square(shard.contrasts.T) @ share


class BlockRoot:
    """One block a disease, joined by the terms that all share.

    A case informs its disease's hazards by E[u] E[u]ᵀ, so doubt about its topic is kept. What is left out is the
    trade between how often a topic is active and how much it produces.

    Args:
        layout: The model.
        precision: The prior's, entry by entry.
        cases: (disease, age, topic) expected first diagnoses.
        sums: The other sums over people, as `block_root` makes them.
    """

    def __init__(self, layout: Layout, precision: Floats, cases: Floats, sums: dict[str, Floats]) -> None:
        n_codes, own_precision = len(layout.design.codes), np.append(precision, 1)
        self.own, self.shared = _block_positions(layout)
        n_own, n_shared = self.own.shape[1], len(self.shared)
        cases, certainty = _for_codes(cases, n_codes), _for_codes(sums["certainty"], n_codes)
        means, variances = (_for_codes(sums[name].T, n_codes) for name in ("contrast_mean", "contrast_variance"))
        sure, one_disease = sure_share(cases.sum(1), certainty), DiseaseInformation(layout)

        scale = layout.scale[np.concatenate([self.own[0], self.shared])]
        scales = np.outer(scale, scale)
        # Single precision halves the memory, and the time of each product; a root needs no more.
        self.own_root = np.empty((n_codes, n_own, n_own), np.float32)
        self.reaction = np.empty((n_codes, n_own, n_shared), np.float32)
        remainder = np.zeros((n_shared, n_shared))
        for d in range(n_codes):
            block = scales * one_disease(cases[d], sure[d], sums["evidence_information"][d], means[d], variances[d])
            lower = linalg.cholesky(block[:n_own, :n_own] + np.diag(own_precision[self.own[d]]), lower=True)
            root = linalg.lapack.dtrtri(lower, lower=1)[0].T
            explained = root.T @ block[:n_own, n_own:]
            self.own_root[d], self.reaction[d] = root, -root @ explained
            remainder += block[n_own:, n_own:] - explained.T @ explained
        self.shared_root = inverse_root(remainder, precision[self.shared])
        self.rest, self.rest_root = _activation_root(layout, precision, sums)
        pooled = layout.positions.get("group_affinity", np.zeros(0, int)).ravel()
        self.pools = Pools(layout, precision, self.own, self.own_root) if len(pooled) else None
        placed = np.concatenate([self.own.ravel(), self.shared, self.rest, pooled])
        if unknown := [name for name, at in layout.positions.items() if not np.isin(at, placed).all()]:
            raise NotImplementedError(f"The blocks have no place for the term {unknown[0]!r}.")

    def colour(self, white: Floats) -> Floats:
        columns = np.pad(white.reshape(len(white), -1), ((0, 1), (0, 0)))
        z = np.empty_like(columns)
        z[self.shared] = self.shared_root @ columns[self.shared]
        own = columns[self.own].astype(np.float32)
        if pools := self.pools:
            z[pools.at] = pools.root @ columns[pools.at]
            raised = pools.raised(z)
            own += pools.pull.swapaxes(1, 2) @ raised.astype(np.float32)
        z[self.own] = self.own_root @ own + self.reaction @ z[self.shared].astype(np.float32)
        if pools:
            z[pools.affinity] -= raised
        z[self.rest] = self.rest_root @ columns[self.rest]
        return z[:-1].reshape(white.shape)

    def pull_back(self, gradient: Floats) -> Floats:
        pulled, own = np.empty(len(gradient) + 1), np.append(gradient, 0)[self.own].astype(np.float32)
        pulled[self.own] = by_white = (own[:, None] @ self.own_root)[:, 0]
        if pools := self.pools:
            by_raising = (pools.pull @ by_white[..., None])[..., 0] - gradient[pools.affinity]
            pulled[pools.at] = ((gradient[pools.at] + by_raising.T @ pools.basis)[:, None] @ pools.root)[:, 0]
        through_diseases = own.ravel() @ self.reaction.reshape(own.size, -1)
        pulled[self.shared] = (gradient[self.shared] + through_diseases) @ self.shared_root
        pulled[self.rest] = self.rest_root.T @ gradient[self.rest]
        return pulled[:-1]

    def blocks_of(self, layout: Layout, name: str) -> tuple[Ints, Floats]:
        """Positions in z (block, parameter) that hold a term and those that make up for it, and each block's root."""
        if name != "group_affinity":
            n_diseases = len(layout.design.diseases)
            return self.own[:n_diseases], self.own_root[:n_diseases].astype(float)
        pools = self.pools
        assert pools is not None
        giving_way = (1 - np.square(pools.pull).sum(2) / pools.precision).T[..., None]
        return np.hstack([pools.at, pools.affinity.T]), np.hstack(
            [pools.root, -giving_way * (pools.basis @ pools.root)]
        )


def _for_codes[T: np.generic](values: NDArray[T], n_codes: int, fill: int = 0) -> NDArray[T]:
    """An array by disease, lengthened with rows for the history-only codes."""
    return np.concatenate([values, np.full((n_codes - len(values), *values.shape[1:]), fill)])


def _block_positions(layout: Layout) -> tuple[Ints, Ints]:
    """Where in z each code's own terms are, and the shared ones. Terms that a code lacks lie past the end."""
    at, n_codes = layout.positions, len(layout.design.codes)
    shape = at["topic_age"].reshape(len(at["topic_age"]), -1)
    level = [at["disease_level"][:, None]] if "disease_level" in at else []
    own = (*level, at["disease_age"], at["affinity"], shape, at["evidence_weight"][:, None], at["stratum_effect"].T)
    shared = np.concatenate([at["age_trend"], at["topic_level"], at["carryover"]])
    return np.hstack([_for_codes(each, n_codes, layout.size) for each in own]), shared


class Pools:
    """The part of ψ that the codes of a pool share: one block a topic, to which each code's own terms give way.

    Attributes:
        at: (topic, pool) its positions in z.
        root: (topic, pool, pool).
    """

    def __init__(self, layout: Layout, precision: Floats, own: Ints, own_root: Singles) -> None:
        self.at, self.affinity = layout.positions["group_affinity"].T, layout.positions["affinity"]
        self.precision = precision[self.affinity]
        self.basis = layout.design.pool_basis * (layout.scales["group_affinity"] / layout.scales["affinity"])
        # The data see only the sum of a code's own ψ and its pools'. So to raise the pools' is to raise the prior mean
        # of that sum, which pulls the code's white coordinates by this much.
        self.pull = own_root[:, np.isin(own[0], self.affinity)] * self.precision[..., None].astype(np.float32)
        information = (self.precision - np.square(self.pull).sum(2)).clip(0).T
        blocks = zip(information, precision[self.at], strict=True)
        self.root = np.array([inverse_root((self.basis.T * each) @ self.basis, prior) for each, prior in blocks])

    def raised(self, z: Floats) -> Floats:
        """(code, topic, column): how far the pools' entries of z raise each ψ."""
        return np.asarray((self.basis @ z[self.at]).swapaxes(0, 1))


class DiseaseInformation:
    """What one code's cases and evidence say about its own and the shared terms, ordered as in `_block_positions`.

    μ moves logit β as μ[d] does, and a as ψ does, so the sums over ages are made once, for the code's own terms.
    """

    def __init__(self, layout: Layout) -> None:
        design, n_topics = layout.design, layout.design.n_topics
        n_level = int("disease_level" in layout.dims)
        self.curve = np.hstack([np.ones((design.grid.count, n_level)), design.basis("disease_age")])
        self.by_topic = np.column_stack([np.ones(design.grid.count), design.topic_basis])
        n_curve, n_by_topic = self.curve.shape[1], self.by_topic.shape[1]
        self.products = (self.by_topic[:, :, None] * self.by_topic[:, None]).reshape(design.grid.count, -1).T
        at = n_curve + np.arange(n_by_topic * n_topics).reshape(n_by_topic, n_topics)
        self.same_topic = np.repeat(at, n_by_topic, axis=0), np.tile(at, (n_by_topic, 1))
        # `like` gives each term the row of an own term that moves β in the same way. Neither the evidence weight nor
        # the carry-over moves β at all, so the carry-over takes the evidence weight's row, which is zero.
        weight = n_curve + at.size
        self.n_own = weight + 1 + layout.shapes["stratum_effect"][0]
        self.hazards, self.strata = slice(weight), slice(weight + 1, self.n_own)
        shared = [np.arange(n_level, n_curve), at[0], np.full(n_topics, weight)]
        self.like = np.concatenate([np.arange(self.n_own), *shared])
        self.evidence = np.stack([at[0], np.full(n_topics, weight), len(self.like) - n_topics + np.arange(n_topics)])
        on_evidence = np.array([design.priors.slope("affinity", "evidence"), 1, 1])
        self.evidence_slopes = np.outer(on_evidence, on_evidence)[..., None]

    def _slopes(self, weights: Floats) -> Floats:
        """(age, term): the slopes of logit β, summed over topics with these weights (age, topic)."""
        by_topic = (self.by_topic[:, :, None] * weights[:, None]).reshape(len(weights), -1)
        return np.hstack([self.curve * weights.sum(1, keepdims=True), by_topic])

    def __call__(self, cases: Floats, certain: Floats, evidence: Floats, mean: Floats, variance: Floats) -> Floats:
        """From cases (age, topic), the evidence's information (topic,), and the moments of the stratum contrasts."""
        own, hazards, strata, n_curve = np.zeros((self.n_own,) * 2), self.hazards, self.strata, self.curve.shape[1]
        # Σ E[u] E[u]ᵀ, as a part whose topic is sure and a part of rank one.
        sure = cases * certain
        own[:n_curve, hazards] = self.curve.T @ self._slopes(sure)
        own[hazards, :n_curve] = own[:n_curve, hazards].T
        own[self.same_topic] = self.products @ sure
        unsure = cases - sure
        pooled = self._slopes(unsure / np.sqrt(unsure.sum(1, keepdims=True) + 1e-300))
        own[hazards, hazards] += pooled.T @ pooled

        own[strata, hazards] = np.outer(mean, self._slopes(cases).sum(0))
        own[hazards, strata] = own[strata, hazards].T
        own[strata, strata] = cases.sum() * (np.outer(mean, mean) + np.diag(variance))
        block = own.take(self.like, 0).take(self.like, 1)
        np.add.at(block, (self.evidence[:, None], self.evidence), self.evidence_slopes * evidence)
        return block


def _activation_root(layout: Layout, precision: Floats, sums: dict[str, Floats]) -> tuple[Ints, sparse.csr_array]:
    """The positions of the parameters that only Θ uses, and their root: a block for each topic, and one for decay."""
    design, scales, at = layout.design, layout.scales, layout.positions
    curves = np.column_stack(
        [np.full(design.grid.count, scales["baseline"]), scales["baseline_age"] * design.basis("baseline_age")]
    )
    by_topic = np.column_stack([at["baseline"], at["baseline_age"].T])
    by_age = sums["baseline_information"].T
    roots = [inverse_root((curves.T * by_age[k]) @ curves, precision[own]) for k, own in enumerate(by_topic)]
    roots.append(inverse_root(sums["decay_information"], precision[at["decay"]]))
    effect = scales["covariate_effect"] ** 2 * by_age.sum(1)
    roots += [np.diag((precision[own] + effect) ** -0.5) for own in at["covariate_effect"]]
    positions = np.concatenate([by_topic.ravel(), at["decay"], at["covariate_effect"].ravel()])
    return positions, sparse.block_diag([sparse.csr_array(root) for root in roots], format="csr")
