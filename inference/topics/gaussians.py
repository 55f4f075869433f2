"""Normal approximations to the posterior at its mode, as square roots of a covariance in z.

They give EM its Laplace intervals, and give NUTS and ADVI coordinates in which the posterior is nearly white.
"""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import xarray as xr
from scipy import linalg, sparse

from dxtopics.inference.topics import quantities
from dxtopics.inference.topics.intervals import MAX_CELLS
from dxtopics.inference.topics.steps import e_step
from dxtopics.models.topics.parameters import Layout, Tables
from dxtopics.models.topics.parts import Parts
from dxtopics.models.topics.priors import Floats
from dxtopics.models.topics.shard import Shard

_NUDGE = 1e-6


class Root(Protocol):
    """A matrix R such that R · (standard normals) has the approximate posterior covariance."""

    def colour(self, white: Floats) -> Floats:
        """R · white."""

    def pull_back(self, gradient: Floats) -> Floats:
        """Rᵀ · gradient."""


def information_rows(shards: Parts, layout: Layout, z: Floats, rows: Iterable[int]) -> Floats:
    """Rows of minus the log-likelihood's Hessian in z. Each is a difference of exact gradients, and costs one pass."""
    score, found = e_step(shards, layout, z, with_counts=False).score, []
    for row in rows:
        moved = z.copy()
        moved[row] += _NUDGE
        found.append((score - e_step(shards, layout, moved, with_counts=False).score) / _NUDGE)
    return np.array(found)


def mean_shift(shards: Parts, layout: Layout, mode: Floats, root: Root, rng: np.random.Generator, steps: int) -> Floats:
    """How far the normal's centre must move from the mode for the gradient to be zero on average over its draws.

    Hazards are exponential in z, so draws around the mode itself predict too many cases: a fifth too many, with
    hundreds of diseases. These are damped Newton steps, each from one mirrored pair of draws.
    """
    shift = np.zeros(layout.size)
    for step in range(steps):
        offset = root.colour(rng.standard_normal(layout.size))
        pair = (e_step(shards, layout, mode + shift + sign * offset, with_counts=False).gradient for sign in (1, -1))
        shift += root.colour(root.pull_back(np.mean(list(pair), axis=0)).clip(-2, 2)) * 1.5 / (step + 3)
    return shift


def _inverse_root(information: Floats) -> Floats:
    """The root of (information + I)⁻¹. EM stops just short of the peak, so no direction may be wider than its prior."""
    values, vectors = linalg.eigh((information + information.T) / 2)
    return np.asarray((vectors / np.sqrt(1 + values.clip(0))) @ vectors.T)


class FullRoot:
    """From the whole Hessian."""

    def __init__(self, shards: Parts, layout: Layout, z: Floats) -> None:
        self.matrix = _inverse_root(information_rows(shards, layout, z, range(layout.size)))

    def colour(self, white: Floats) -> Floats:
        return np.asarray(self.matrix @ white)

    def pull_back(self, gradient: Floats) -> Floats:
        return np.asarray(gradient @ self.matrix)


def block_information(shards: Parts, layout: Layout, z: Floats, shown_ages: Any) -> xr.Dataset:
    """The sums over people that `BlockRoot` needs. None is by both disease and age, so they are safe to save."""
    design, tables = layout.design, layout.tables(z)
    counts = quantities.expected_counts(shards, design, tables)
    total, first, second = shards.sum(_stratum_moments, tables)
    mean, square = np.array([first, second]) / np.maximum(total, 1e-300)
    decay = layout.slices["decay"]
    return xr.Dataset(
        {
            "certainty": (("disease", "topic"), (counts.certainty / (counts.cases.sum(1) + 1e-300)).clip(0, 1)),
            "evidence_information": (("code", "topic"), counts.evidence_information),
            "baseline_information": (("age", "topic"), counts.baseline_information * shown_ages[:, None]),
            "contrast_mean": (("stratum", "disease"), mean),
            "contrast_variance": (("stratum", "disease"), (square - mean**2).clip(0)),
            "decay_information": (
                ("timescale", "other_timescale"),
                information_rows(shards, layout, z, range(decay.start, decay.stop))[:, decay],
            ),
        }
    )


def _stratum_moments(shard: Shard, tables: Tables) -> tuple[Floats, Floats, Floats]:
    """Moments of the stratum contrasts over the cases that each group is expected to give each disease."""
    time = np.bincount(shard.group, shard.weight * (shard.exit - shard.entry))
    share = time[:, None] * shard.eligible * np.exp(shard.contrasts @ tables.stratum)
    return share.sum(0), shard.contrasts.T @ share, np.square(shard.contrasts.T) @ share


class BlockRoot:
    """For a model whose whole Hessian is out of reach: one block a disease, joined by the terms that all share.

    A case informs its disease's hazards by E[u] E[u]ᵀ, so doubt about its topic is kept. What is left out is the
    trade between how often a topic is active and how much it produces.

    Args:
        layout: The model.
        cases: (disease, age, topic) expected first diagnoses.
        information: From `block_information`.
    """

    def __init__(self, layout: Layout, cases: Floats, information: xr.Dataset) -> None:
        sums = {str(name): values.to_numpy() for name, values in information.items()}
        n_codes, (_, n_ages, n_topics) = len(layout.design.codes), cases.shape
        self.own, self.shared = _block_positions(layout)
        n_own, n_shared = self.own.shape[1], len(self.shared)
        cases, certainty = _for_codes(cases, n_codes), _for_codes(sums["certainty"], n_codes)
        means, variances = (_for_codes(sums[name].T, n_codes) for name in ("contrast_mean", "contrast_variance"))

        slopes, strata = _slopes(layout), slice(n_own - means.shape[1], n_own)
        scale = layout.scale[np.concatenate([self.own[0], self.shared])]
        by_age = sparse.kron(sparse.eye_array(n_ages), np.ones((1, n_topics)), format="csr")
        hazard_slopes = slopes[: n_ages * n_topics]
        # Single precision halves the memory, and the time of each product; a root needs no more.
        self.own_root = np.empty((n_codes, n_own, n_own), np.float32)
        self.reaction = np.empty((n_codes, n_own, n_shared), np.float32)
        remainder = np.zeros((n_shared, n_shared))
        for d in range(n_codes):
            # Σ E[u] E[u]ᵀ, as a part whose topic is sure and a part of rank one.
            sure = cases[d] * _sure_share(cases[d].sum(0), certainty[d])
            unsure = cases[d] - sure
            pooled = by_age @ (hazard_slopes * (unsure / np.sqrt(unsure.sum(1, keepdims=True) + 1e-300)).reshape(-1, 1))
            pooled = pooled.toarray()
            weights = np.concatenate([sure.ravel(), sums["evidence_information"][d]])
            block = (slopes.T @ (slopes * weights[:, None])).toarray() + pooled.T @ pooled

            total, mean = cases[d].sum(), means[d]
            block[strata] = np.outer(mean, cases[d].ravel() @ hazard_slopes)
            block[:, strata] = block[strata].T
            block[strata, strata] = total * (np.outer(mean, mean) + np.diag(variances[d]))
            block *= np.outer(scale, scale)

            lower = linalg.cholesky(block[:n_own, :n_own] + np.eye(n_own), lower=True)
            root = linalg.lapack.dtrtri(lower, lower=1)[0].T
            explained = root.T @ block[:n_own, n_own:]
            self.own_root[d], self.reaction[d] = root, -root @ explained
            remainder += block[n_own:, n_own:] - explained.T @ explained
        self.shared_root = _inverse_root(remainder)
        self.rest, self.rest_root = _activation_root(layout, sums)

    def colour(self, white: Floats) -> Floats:
        white, z = np.append(white, 0), np.empty(len(white) + 1)
        z[self.shared] = self.shared_root @ white[self.shared]
        own = (self.own_root @ white[self.own].astype(np.float32)[..., None])[..., 0]
        z[self.own] = own + self.reaction @ z[self.shared].astype(np.float32)
        z[self.rest] = self.rest_root @ white[self.rest]
        return z[:-1]

    def pull_back(self, gradient: Floats) -> Floats:
        pulled, own = np.empty(len(gradient) + 1), np.append(gradient, 0)[self.own].astype(np.float32)
        pulled[self.own] = (own[:, None] @ self.own_root)[:, 0]
        through_diseases = own.ravel() @ self.reaction.reshape(own.size, -1)
        pulled[self.shared] = (gradient[self.shared] + through_diseases) @ self.shared_root
        pulled[self.rest] = self.rest_root.T @ gradient[self.rest]
        return pulled[:-1]


def blocks_fit_in_memory(layout: Layout) -> bool:
    n_codes, n_own = _block_positions(layout)[0].shape
    return bool(n_codes * n_own**2 <= MAX_CELLS)


def _for_codes(values: Any, n_codes: int, fill: int = 0) -> Any:
    """An array by disease, lengthened with rows for the history-only codes."""
    return np.concatenate([values, np.full((n_codes - len(values), *values.shape[1:]), fill)])


def _positions(layout: Layout) -> dict[str, Any]:
    """Where in z each entry of each term is."""
    return {name: np.arange(at.start, at.stop).reshape(layout.shapes[name]) for name, at in layout.slices.items()}


def _block_positions(layout: Layout) -> tuple[Any, Any]:
    """Where in z each code's own terms are, and the shared ones. Terms that a code lacks lie past the end."""
    at, n_codes = _positions(layout), len(layout.design.codes)
    shape = at["topic_age"].reshape(len(at["topic_age"]), -1)
    own = (at["disease_age"], at["affinity"], shape, at["evidence_weight"][:, None], at["stratum_effect"].T)
    shared = np.concatenate([at["age_trend"], at["topic_level"], at["carryover"]])
    return np.hstack([_for_codes(each, n_codes, layout.size) for each in own]), shared


def _sure_share(cases: Floats, certainty: Floats) -> Floats:
    """(topic,): the share a such that diag(a·n) + bbᵀ/Σb, with b = (1 − a)·n, has the diagonal `certainty`·n."""
    unsure = 1 - certainty
    for _ in range(20):
        unsure = np.minimum(1 - certainty + unsure**2 * cases / (unsure @ cases + 1e-300), 1)
    return np.asarray(1 - unsure)


def _slopes(layout: Layout) -> Any:
    """How one disease's logit β (age × topic rows) and evidence (topic rows) move with its own and the shared terms."""
    design = layout.design
    n_topics, n_strata = design.n_topics, layout.shapes["stratum_effect"][0]
    topics, ones = sparse.eye_array(n_topics), sparse.csr_array(np.ones((n_topics, 1)))
    curve, level = sparse.kron(design.age_basis, ones), sparse.kron(np.ones((design.grid.count, 1)), topics)
    shape, strata = sparse.kron(design.topic_basis, topics), sparse.csr_array((n_topics, n_strata))
    return sparse.csr_array(
        sparse.block_array(
            [
                [curve, level, shape, None, None, curve, level, None],
                [None, topics, None, ones, strata, None, None, topics],
            ]
        )
    )


def _activation_root(layout: Layout, sums: dict[str, Floats]) -> tuple[Any, Any]:
    """The positions of the parameters that only Θ uses, and their root: a block for each topic, and one for decay."""
    design, scales, at = layout.design, layout.scales, _positions(layout)
    curves = np.column_stack(
        [np.full(design.grid.count, scales["baseline"]), scales["baseline_age"] * design.age_basis]
    )
    by_topic = np.column_stack([at["baseline"], at["baseline_age"].T])
    roots = [_inverse_root((curves.T * weights) @ curves) for weights in sums["baseline_information"].T]
    effect = np.diag((1 + scales["covariate_effect"] ** 2 * sums["baseline_information"].sum(0)) ** -0.5)
    roots += [_inverse_root(sums["decay_information"]), *[effect] * len(at["covariate_effect"])]
    positions = np.concatenate([by_topic.ravel(), at["decay"], at["covariate_effect"].ravel()])
    return positions, sparse.block_diag([sparse.csr_array(root) for root in roots], format="csr")
