"""The curvature behind the M-step: the prior's precision plus the information in the expected counts."""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.parameters import Layout


class Curvature:
    """An approximation to minus the Hessian of the log posterior in z, cheap to invert.

    For β it has one block a disease: the disease's age curve μ[d], coupled to each topic's ψ[k,d] and f[k,d].
    The terms that all diseases share, and those of Θ, are smaller blocks beside them.

    Args:
        observed: By default it is the metric in which steps converge fastest, halfway between knowing each diagnosis's
            topic and not. With `observed` it is what the data really say: a disease's cases inform its own age curve
            in full, but the differences between topics only as far as E[u] differs between those cases.
    """

    def __init__(self, layout: Layout, counts: Counts, observed: bool = False) -> None:
        self.layout = layout
        design, scale = layout.design, layout.scales
        cases, expected = (np.einsum("dtk->dk", each) + 1e-300 for each in (counts.cases, counts.expected))
        n_diseases, n_topics = cases.shape
        if observed:
            alike = (1 - 1 / n_topics) * cases / cases.sum(1, keepdims=True)
            known = (counts.certainty / cases - alike).clip(1e-6, 1)
        else:
            known = np.sqrt((counts.certainty / cases).clip(max=1))
        # Where cases exceed their expectation, the cases are the information at the optimum that the step aims for.
        growth = np.maximum(cases / expected, 1).clip(max=1e12)
        factor = growth * known
        by_disease = (counts.expected @ (growth if observed else factor)[:, :, None])[..., 0]

        own = np.column_stack([np.full(design.grid.count, scale["affinity"]), scale["topic_age"] * design.topic_basis])
        shared = scale["disease_age"] * design.age_basis
        n_own, n_shared = own.shape[1], shared.shape[1]
        products = _weighted_products(np.hstack([own, shared]), own, counts.expected)
        products *= factor[:, None, None]
        blocks, coupling = products[:, :n_own], products[:, n_own:]
        blocks += np.eye(n_own)[:, :, None]
        blocks[:, 0, 0] += scale["affinity"] ** 2 * counts.evidence_information[:n_diseases]
        self.own_inverse = _invert_blocks(blocks)
        self.reaction = np.einsum("dijk,dmjk->dmik", self.own_inverse, coupling).reshape(n_diseases, n_shared, -1)
        schur = (shared.T * by_disease[:, None]) @ shared + np.eye(n_shared)
        schur -= self.reaction @ coupling.reshape(n_diseases, n_shared, -1).swapaxes(1, 2)
        self.shared_inverse = np.linalg.inv(schur)

        trend = scale["age_trend"] * design.age_basis
        self.trend_inverse = np.linalg.inv((trend.T * counts.expected.sum(0).sum(1)) @ trend + np.eye(n_shared))
        curves = np.column_stack(
            [np.full(design.grid.count, scale["baseline"]), scale["baseline_age"] * design.age_basis]
        )
        baseline = (curves.T * counts.baseline_information.T[:, None]) @ curves
        self.baseline_inverse = np.linalg.inv(baseline + np.eye(n_shared + 1))

        diagonal = _diagonal_information(counts, (expected * factor).sum(0))
        if unknown := [name for name in layout.dims if name not in diagonal]:
            raise NotImplementedError(f"The curvature has no information for the term {unknown[0]!r}.")
        shaped = {name: np.broadcast_to(diagonal[name], shape) for name, shape in layout.shapes.items()}
        self.diagonal = 1 + layout.scale**2 * layout.join(shaped)

    def solve(self, gradient: Floats) -> Floats:
        """The Newton step for a gradient."""
        step: Floats = gradient / self.diagonal
        given, result = self.layout.split(gradient), self.layout.split(step)
        n_diseases = len(self.reaction)

        own = np.concatenate([given["affinity"][:n_diseases, None], given["topic_age"]], axis=1)
        shared = self.shared_inverse @ (
            given["disease_age"][..., None] - self.reaction @ own.reshape(n_diseases, -1, 1)
        )
        own = np.einsum("dijk,djk->dik", self.own_inverse, own) - (shared.swapaxes(1, 2) @ self.reaction).reshape(
            own.shape
        )
        result["disease_age"][:] = shared[..., 0]
        result["affinity"][:n_diseases], result["topic_age"][:] = own[:, 0], own[:, 1:]

        result["age_trend"][:] = self.trend_inverse @ given["age_trend"]
        curves = np.einsum("kij,jk->ik", self.baseline_inverse, np.vstack([given["baseline"], given["baseline_age"]]))
        result["baseline"][:], result["baseline_age"][:] = curves[0], curves[1:]

        self._trade(given, result, ("age_trend",), "disease_age")
        self._trade(given, result, ("topic_level", "carryover"), "affinity")
        return step

    def _trade(self, given: dict[str, Floats], result: dict[str, Floats], shared: tuple[str, ...], own: str) -> None:
        """Add the step that raises shared terms and lowers every disease's own alike, which only the prior feels."""
        scale = self.layout.scales
        slope = sum(given[name] / scale[name] for name in shared) - given[own].sum(0) / scale[own]
        move = slope / (sum(scale[name] ** -2 for name in shared) + len(given[own]) / scale[own] ** 2)
        for name in shared:
            result[name] += move / scale[name]
        result[own] -= move / scale[own]

    def variances(self) -> dict[str, Floats]:
        """The approximate posterior variance in z of the parameters whose scale the data can set."""
        own = np.einsum("diik->dik", self.own_inverse)
        own = own + np.einsum("dmi,dmi->di", self.shared_inverse @ self.reaction, self.reaction).reshape(own.shape)
        return {
            "disease_age": np.einsum("dii->di", self.shared_inverse),
            "affinity": own[:, 0],
            "topic_age": own[:, 1:],
        }


def _diagonal_information(counts: Counts, topic_cases: Floats) -> dict[str, Floats | float]:
    """Each term's information, entry by entry. It is 0 for the terms that `Curvature` puts in blocks."""
    return {
        **dict.fromkeys(("age_trend", "disease_age", "topic_age", "baseline", "baseline_age"), 0.0),
        "stratum_effect": counts.stratum_expected,
        "topic_level": topic_cases,
        "affinity": counts.evidence_information,
        "covariate_effect": counts.baseline_information.sum(0),
        "carryover": counts.carryover_information,
        "evidence_weight": counts.evidence_information.sum(1),
        # Longer timescales are nearer 1 at the typical lag, so they move more of the evidence.
        "decay": counts.carryover_information.sum() * np.array([0.1, 0.2, 0.3]),
    }


def _weighted_products(left: Floats, right: Floats, weights: Floats) -> Floats:
    """(n, i, j, k): Σ over ages of left[t,i] · right[t,j] · weights[n,t,k]."""
    products = (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
    return (products.T @ weights).reshape(len(weights), left.shape[1], right.shape[1], -1)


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
