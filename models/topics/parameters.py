"""The model's parameters, and the linear map from them to the tables that the kernel reads.

Every parameter is non-centred: a standard normal z that stands for mean + scale · z. `Layout` packs them into one
vector. `make_tables` uses operators only, so it serves NumPy arrays and PyTensor variables alike.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dxtopics.models.topics.design import Design
from dxtopics.models.topics.priors import Floats

# Names are those of `Priors`. Topics come last, as in the kernel.
DIMS = {
    "age_trend": ("age_component",),
    "disease_age": ("disease", "age_component"),
    "stratum_effect": ("stratum", "disease"),
    "topic_level": ("topic",),
    "affinity": ("code", "topic"),
    "topic_age": ("disease", "topic_component", "topic"),
    "baseline": ("topic",),
    "baseline_age": ("age_component", "topic"),
    "covariate_effect": ("covariate", "topic"),
    "carryover": ("topic",),
    "evidence_weight": ("code",),
    "decay": ("timescale",),
}


class Tables(NamedTuple):
    """The model on the log scale, or a gradient with respect to it.

    logit β[k,d,t] = common[d,t] + contrasts @ stratum[:,d] + level[d,k] + topic_basis[t] @ shape[d,:,k]

    Θ[k,t] ∝ exp(baseline[t,k] + x @ covariate[:,k]) + Σ over earlier codes c of exp(decay[lag] + evidence[c,k])
    """

    common: Any
    stratum: Any
    level: Any
    shape: Any
    baseline: Any
    covariate: Any
    evidence: Any
    decay: Any


def make_tables(design: Design, values: Mapping[str, Any]) -> Tables:
    """The tables for parameters on their natural scale."""
    return Tables(
        common=design.base[:, None] + (values["age_trend"] + values["disease_age"]) @ design.age_basis.T,
        stratum=values["stratum_effect"],
        level=values["topic_level"] + values["affinity"][: len(design.diseases)],
        shape=values["topic_age"],
        baseline=values["baseline"] + design.age_basis @ values["baseline_age"],
        covariate=values["covariate_effect"],
        evidence=values["carryover"] + values["evidence_weight"][:, None] + values["affinity"],
        decay=design.decay_basis @ values["decay"],
    )


def pull_back(design: Design, gradient: Tables) -> dict[str, Floats]:
    """The transpose of `make_tables`. It is written out so that EM needs no PyTensor; a test holds the two equal."""
    disease_age = gradient.common @ design.age_basis
    affinity = gradient.evidence.copy()
    affinity[: len(design.diseases)] += gradient.level
    return {
        "age_trend": disease_age.sum(0),
        "disease_age": disease_age,
        "stratum_effect": gradient.stratum,
        "topic_level": gradient.level.sum(0),
        "affinity": affinity,
        "topic_age": gradient.shape,
        "baseline": gradient.baseline.sum(0),
        "baseline_age": design.age_basis.T @ gradient.baseline,
        "covariate_effect": gradient.covariate,
        "carryover": gradient.evidence.sum(0),
        "evidence_weight": gradient.evidence.sum(1),
        "decay": gradient.decay @ design.decay_basis,
    }


class Layout:
    """The parameters of a design as one flat vector z of standard normals."""

    def __init__(self, design: Design) -> None:
        self.design = design
        priors = design.priors.fixed()
        self.shapes = {name: tuple(len(design.coords[dim]) for dim in dims) for name, dims in DIMS.items()}
        self.scales: dict[str, float] = {name: getattr(priors, name) for name in DIMS}
        self.means: dict[str, float] = {name: getattr(priors, f"{name}_mean", 0.0) for name in DIMS}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        ends = np.cumsum(sizes)
        self.slices = {name: slice(end - size, end) for name, size, end in zip(DIMS, sizes, ends, strict=True)}
        self.size = int(ends[-1])
        self.scale = np.repeat(np.array(list(self.scales.values()), dtype=float), sizes)
        self.mean = np.repeat(np.array(list(self.means.values()), dtype=float), sizes)

    def split(self, vector: Floats) -> dict[str, Floats]:
        """Views of each parameter. Leading axes, such as chain and draw, are kept."""
        return {
            name: vector[..., at].reshape(vector.shape[:-1] + self.shapes[name]) for name, at in self.slices.items()
        }

    def join(self, parts: Mapping[str, Any]) -> Floats:
        """The inverse of `split`."""
        leading = np.shape(parts["decay"])[:-1]
        return np.concatenate(
            [np.reshape(parts[name], (*leading, at.stop - at.start)) for name, at in self.slices.items()], axis=-1
        )

    def values(self, z: Floats) -> dict[str, Floats]:
        """Each parameter on its natural scale."""
        return self.split(self.mean + self.scale * z)

    def standardise(self, values: Mapping[str, Any]) -> Floats:
        """The inverse of `values`."""
        return np.asarray((self.join(values) - self.mean) / self.scale)

    def tables(self, z: Floats) -> Tables:
        return make_tables(self.design, self.values(z))

    def gradient(self, of_tables: Tables) -> Floats:
        """A gradient with respect to the tables, as one with respect to z."""
        return np.asarray(self.scale * self.join(pull_back(self.design, of_tables)))

    @cached_property
    def positions(self) -> dict[str, Any]:
        """Where in z each entry of each term is."""
        return self.split(np.arange(self.size))  # type: ignore[arg-type]

    def of_diseases(self, chosen: Any) -> tuple["Layout", Any]:
        """The layout of `Design.of_diseases`, and where in this one's z its parameters are."""
        layout, positions = Layout(self.design.of_diseases(chosen)), dict(self.positions)
        for name, dims in DIMS.items():
            for dim in {"disease", "code"}.intersection(dims):
                positions[name] = positions[name].take(chosen, axis=dims.index(dim))
        return layout, layout.join(positions)

    def reorder_topics(self, z: Floats, order: Any) -> Floats:
        """The same model with topic `order[k]` renamed k."""
        parts = self.split(z)
        return self.join({name: part[..., order] if "topic" in DIMS[name] else part for name, part in parts.items()})


def logit_hazards(design: Design, tables: Tables) -> Floats:
    """(disease, age, topic): logit β where every stratum contrast is zero."""
    return np.asarray(tables.common[:, :, None] + tables.level[:, None, :] + design.topic_basis @ tables.shape)


def bin_rates(logits: Floats) -> Floats:
    """−log(1 − β). Beyond a logit of 40 a diagnosis is certain to machine precision, so rates stop there."""
    return np.asarray(np.log1p(np.exp(np.minimum(logits, 40.0))))
