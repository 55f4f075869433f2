"""The curvature behind the M-step: the prior's precision plus the information in the expected counts."""

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.disease_blocks import DiseaseBlocks, sure_share
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.parameters import Layout

# The terms that move many diseases or people at once overlap the blocks and each other, so whole steps would overshoot.
_DAMPING = dict.fromkeys(("age_trend", "topic_level"), 0.1) | dict.fromkeys(
    ("baseline", "baseline_age", "carryover", "evidence_weight", "decay"), 0.5
)
# To add one number to every value of these terms, with these signs, changes nothing but the prior.
_OFFSETS = (
    {"topic_level": 1, "disease_level": -1},
    {"baseline": 1, "carryover": 1},
    {"baseline": 1, "evidence_weight": 1},
)


class Curvature:
    """An approximation to minus the Hessian of the log posterior at z, cheap to invert.

    For β it has one block a disease. The terms that all diseases share, and those of Θ, are smaller blocks beside them.
    """

    def __init__(self, layout: Layout, z: Floats, counts: Counts) -> None:
        self.layout = layout
        design, scale, precision = layout.design, layout.scales, layout.prior_precision(z)
        cases, expected = (np.einsum("dtk->dk", each) + 1e-300 for each in (counts.cases, counts.expected))
        # Where cases exceed their expectation, the cases are the information at the optimum that the step aims for.
        growth = np.maximum(cases / expected, 1).clip(max=1e12)
        certainty = (counts.certainty / cases).clip(0, 1)
        sure = growth * sure_share(cases, certainty)

        def curves(level: str, shape: str, basis: Floats) -> Floats:
            """(age, term): the slopes for a constant and a Gaussian process. A term that is switched off has none."""
            return np.column_stack([np.full(len(basis), scale.get(level, 0.0)), scale[shape] * basis])

        self.affinity_precision, self.slope = (
            layout.split(precision)["affinity"],
            design.priors.slope("affinity", "evidence"),
        )
        apart = self.affinity_precision + (self.slope * scale["affinity"]) ** 2 * counts.evidence_information
        shared, own = (
            curves("disease_level", "disease_age", design.basis("disease_age")),
            curves("affinity", "topic_age", design.topic_basis),
        )
        self.blocks = DiseaseBlocks(shared, own, counts.expected, sure, growth - sure, apart[: len(cases)])

        trend = scale["age_trend"] * design.basis("age_trend")
        baseline = curves("baseline", "baseline_age", design.basis("baseline_age"))
        self.shares_basis = np.array_equal(design.basis("age_trend"), design.basis("disease_age"))
        self.trend_inverse = np.linalg.inv(
            (trend.T * np.einsum("dtk->t", counts.expected)) @ trend + np.eye(len(trend.T))
        )
        by_topic = (baseline.T * counts.baseline_information.T[:, None]) @ baseline
        self.baseline_inverse = np.linalg.inv(by_topic + np.eye(len(baseline.T)))

        diagonal = _diagonal_information(counts, (expected * growth * np.sqrt(certainty)).sum(0))
        # What a disease says about ψ, less what its own ψ can take up, is left for its pools.
        self.pools, self.variances = design.pool_basis[: len(cases)], self.blocks.variances()
        precision_of_psi = self.affinity_precision[: len(cases)] / scale["affinity"] ** 2
        self.held = (1 - self.variances[1][:, 0] * self.affinity_precision[: len(cases)]).clip(0)
        self.pool_information = self.pools.T @ (precision_of_psi * self.held)
        diagonal |= {"affinity": self.slope**2 * counts.evidence_information, "group_affinity": self.pool_information}
        if unknown := [name for name in layout.dims if name not in diagonal]:
            raise NotImplementedError(f"The curvature has no information for the term {unknown[0]!r}.")
        shaped = {name: np.broadcast_to(diagonal[name], shape) for name, shape in layout.shapes.items()}
        self.diagonal = precision + layout.scale**2 * layout.join(shaped)

    def solve(self, gradient: Floats) -> Floats:
        """The Newton step for a gradient."""
        step: Floats = gradient / self.diagonal
        given, result = self.layout.split(gradient), self.layout.split(step)
        n_diseases = len(given["disease_age"])
        level, level_step = (each.get("disease_level", np.zeros(n_diseases)) for each in (given, result))
        shared, own = self.blocks.solve(
            np.column_stack([level, given["disease_age"]]),
            np.concatenate([given["affinity"][:n_diseases, None], given["topic_age"]], axis=1),
        )
        level_step[:], result["disease_age"][:] = shared[:, 0], shared[:, 1:]
        result["affinity"][:n_diseases], result["topic_age"][:] = own[:, 0], own[:, 1:]

        result["age_trend"][:] = self.trend_inverse @ given["age_trend"]
        curves = np.einsum("kij,jk->ik", self.baseline_inverse, np.vstack([given["baseline"], given["baseline_age"]]))
        result["baseline"][:], result["baseline_age"][:] = curves[0], curves[1:]

        for name, share in _DAMPING.items():
            result[name] *= share
        if self.pools.size:
            self._pool(given, result)
        if self.shares_basis:
            self._trade(given, result, {"age_trend": 1.0}, "disease_age", n_diseases)
        multiples = {"topic_level": 1.0, "carryover": self.slope}
        self._trade(given, result, multiples, "affinity", self.affinity_precision.sum(0))
        for signs in _OFFSETS:
            if signs.keys() <= given.keys():
                self._shift(given, result, signs)
        return step

    def _shift(self, given: dict[str, Floats], result: dict[str, Floats], signs: dict[str, int]) -> None:
        """Add the step along one of the `_OFFSETS`."""
        units = {name: sign / self.layout.scales[name] for name, sign in signs.items()}
        slope = sum(given[name].sum() * unit for name, unit in units.items())
        move = slope / sum(len(given[name]) * unit**2 for name, unit in units.items())
        for name, unit in units.items():
            result[name] += move * unit

    def _trade(
        self,
        given: dict[str, Floats],
        result: dict[str, Floats],
        shared: dict[str, float],
        own: str,
        precision: Floats | int,
    ) -> None:
        """Add the step that lowers every disease's own term, and raises each shared one by its multiple of that.

        Only the prior feels it.
        """
        scale = self.layout.scales
        units = {name: multiple / scale[name] for name, multiple in shared.items()}
        slope = sum(given[name] * unit for name, unit in units.items()) - given[own].sum(0) / scale[own]
        move = slope / (sum(unit**2 for unit in units.values()) + precision / scale[own] ** 2)
        for name, unit in units.items():
            result[name] += move * unit
        result[own] -= move / scale[own]

    def _pool(self, given: dict[str, Floats], result: dict[str, Floats]) -> None:
        """The step of each pool's term, with its diseases' own ψ giving way as far as the data hold their sum."""
        scale, n_diseases = self.layout.scales, len(self.pools)
        giving_way = self.held * (scale["group_affinity"] / scale["affinity"])
        slope = given["group_affinity"] - self.pools.T @ (giving_way * given["affinity"][:n_diseases])
        result["group_affinity"][:] = slope / (1 + scale["group_affinity"] ** 2 * self.pool_information)
        result["affinity"][:n_diseases] -= giving_way * (self.pools @ result["group_affinity"])

    def determined(self) -> dict[str, Floats]:
        """From 0 to 1, how far the data rather than the prior set each value whose scale the data can set."""
        shared, own = self.variances
        pooled = self.layout.scales.get("group_affinity", 0) ** 2 * self.pool_information
        return {
            "disease_age": 1 - shared[:, 1:],
            "affinity": self.held,
            "group_affinity": pooled / (1 + pooled),
            "topic_age": 1 - own[:, 1:],
        }


def _diagonal_information(counts: Counts, topic_cases: Floats) -> dict[str, Floats | float]:
    """Each term's information, entry by entry. It is 0 for the terms that `Curvature` puts in blocks."""
    return {
        **dict.fromkeys(("age_trend", "disease_level", "disease_age", "topic_age", "baseline", "baseline_age"), 0.0),
        "stratum_effect": counts.stratum_expected,
        "topic_level": topic_cases,
        "covariate_effect": counts.baseline_information.sum(0),
        "carryover": counts.carryover_information,
        "evidence_weight": counts.evidence_information.sum(1),
        # Longer timescales are nearer 1 at the typical lag, so they move more of the evidence.
        "decay": counts.carryover_information.sum() * np.array([0.1, 0.2, 0.3]),
    }
