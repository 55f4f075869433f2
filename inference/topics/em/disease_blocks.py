"""What each disease's cases say about its own terms: its level and age curve, and its ψ and f in every topic.

A case informs the topics' hazards by E[u] E[u]ᵀ. Summed over cases, that is taken as two parts: cases whose topic is
sure, which inform each topic alone, and the rest, which inform only the mean hazard over topics.
"""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.people.parts import in_threads

_SURE_SHARE_ROUNDS = 20
# A thread takes about this many diseases × topics at a time.
_CELLS_A_RUN = 4_000


def sure_share(cases: Floats, certainty: Floats) -> Floats:
    """(disease, topic): the share a such that diag(a·n) + bbᵀ/Σb, with b = (1 − a)·n, has the diagonal certainty·n."""
    unsure = doubt = 1 - certainty.clip(0, 1)
    for _ in range(_SURE_SHARE_ROUNDS):
        unsure = np.minimum(doubt + unsure**2 * cases / ((unsure * cases).sum(1, keepdims=True) + 1e-300), 1)
    return np.asarray(1 - unsure)


class DiseaseBlocks:
    """The inverse of each disease's block of the curvature, in time that grows only linearly with the topics.

    Given a disease's shared terms and the mean of its topics' terms, the topics are independent. So the inverse is one
    small inverse a topic, and one more through which all topics react.

    Args:
        shared: (age, term) the slopes of logit β for the terms that a disease's topics share.
        own: (age, term) the same for one topic's terms, ψ first.
        expected: (disease, age, topic) expected cases.
        sure, unsure: (disease, topic) the multiples of `expected` whose topic is and is not sure.
        affinity_precision: (disease, topic) the precision of ψ apart from these cases. Other terms have 1.
    """

    def __init__(
        self, shared: Floats, own: Floats, expected: Floats, sure: Floats, unsure: Floats, affinity_precision: Floats
    ) -> None:
        self.n_shared, by_disease = shared.shape[1], (expected, sure, unsure, affinity_precision)
        # Diseases are independent, so runs of them are worked on in threads.
        runs = zip(*(np.array_split(each, -(-sure.size // _CELLS_A_RUN)) for each in by_disease), strict=True)
        factors = zip(*in_threads(lambda run: _factors(shared, own, *run), runs), strict=True)
        self.own_inverse, self.reaction, self.shared_inverse = map(np.concatenate, factors)

    def solve(self, shared: Floats, own: Floats) -> tuple[Floats, Floats]:
        """The Newton step for a gradient (disease, term) and (disease, term, topic)."""
        reduced = -(self.reaction @ own.reshape(len(own), -1, 1))
        reduced[:, : self.n_shared, 0] += shared
        reduced = (self.shared_inverse @ reduced).swapaxes(1, 2)
        alone = np.einsum("dijk,djk->dik", self.own_inverse, own)
        return reduced[:, 0, : self.n_shared], alone - (reduced @ self.reaction).reshape(own.shape)

    def variances(self) -> tuple[Floats, Floats]:
        """The diagonal of the inverse, shaped like the arguments of `solve`."""
        alone = np.einsum("diik->dik", self.own_inverse)
        through_shared = np.einsum("dmi,dmi->di", self.shared_inverse @ self.reaction, self.reaction)
        return np.einsum("dii->di", self.shared_inverse)[:, : self.n_shared], alone + through_shared.reshape(
            alone.shape
        )


def _factors(
    shared: Floats, own: Floats, expected: Floats, sure: Floats, unsure: Floats, affinity_precision: Floats
) -> tuple[Floats, Floats, Floats]:
    """For some diseases: each topic's own inverse, how the topics react, and the inverse that they share."""
    n_diseases, n_shared, n_own = len(expected), shared.shape[1], own.shape[1]
    both = np.hstack([shared, own])
    products = (both[:, :, None] * own[:, None, :]).reshape(len(own), -1).T @ expected
    products = products.reshape(n_diseases, n_shared + n_own, n_own, -1)
    products *= sure[:, None, None]
    coupling, blocks = products[:, :n_shared], products[:, n_shared:]
    blocks += np.eye(n_own)[:, :, None]
    blocks[:, 0, 0] += affinity_precision - 1
    own_inverse = _invert_blocks(blocks)

    # The rows of `reaction` say how the topics' terms follow the shared terms, and then a pull on their mean.
    weights = unsure * np.einsum("dtk->dk", expected) + 1e-300
    weights /= weights.sum(1, keepdims=True)
    reaction = np.empty_like(products)
    np.einsum("dijk,dmjk->dmik", own_inverse, coupling, out=reaction[:, :n_shared])
    reaction[:, n_shared:] = own_inverse * -weights[:, None, None]
    flat = reaction.reshape(n_diseases, n_shared + n_own, -1)
    to_mean = -(reaction @ weights[:, None, :, None])[..., 0].swapaxes(1, 2)
    to_curve = np.concatenate(
        [np.broadcast_to(np.eye(n_shared, len(both.T)), (n_diseases, n_shared, len(both.T))), to_mean], 1
    )

    sure_by_age, unsure_by_age = np.moveaxis(expected @ np.stack([sure, unsure], 2), 2, 0)
    precision = to_curve.swapaxes(1, 2) @ _gram(both, unsure_by_age) @ to_curve
    precision[:, :n_shared, :n_shared] += _gram(shared, sure_by_age) + np.eye(n_shared)
    precision[:, :n_shared, :n_shared] -= flat[:, :n_shared] @ coupling.reshape(n_diseases, n_shared, -1).swapaxes(1, 2)
    precision[:, n_shared:, n_shared:] += to_mean[:, :, n_shared:]
    shared_inverse = np.linalg.inv(precision)
    shared_inverse[:, n_shared:, n_shared:] -= np.linalg.inv(to_mean[:, :, n_shared:])
    return own_inverse, flat, shared_inverse


def _gram(slopes: Floats, weights: Floats) -> Floats:
    """(n, term, term): Σ over ages of the outer product of `slopes`, for each row of `weights` (n, age)."""
    outer = (slopes[:, :, None] * slopes[:, None, :]).reshape(len(slopes), -1)
    return np.asarray(weights @ outer).reshape(len(weights), slopes.shape[1], -1)


def _invert_blocks(blocks: Floats) -> Floats:
    """Invert each positive-definite blocks[n,:,:,k]. Sweeping all at once is several times faster than LAPACK."""
    swept = np.ascontiguousarray(blocks.transpose(1, 2, 0, 3))
    for pivot in range(len(swept)):
        column, reciprocal = swept[pivot].copy(), 1 / swept[pivot, pivot]
        scaled = column * reciprocal
        swept -= column[:, None] * scaled
        swept[pivot] = swept[:, pivot] = scaled
        swept[pivot, pivot] = -reciprocal
    return np.ascontiguousarray(-swept.transpose(2, 0, 1, 3))
