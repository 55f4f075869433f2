"""The priors of the topic model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, NamedTuple

from dxtopics.errors import DxtopicsError

DECAY_YEARS = (1.0, 5.0, 20.0)
# The strong part of ψ's prior where the data do not set it. With a share of 0 there is none.
STRONG = {"strong_share": 0.0, "strong_mean": 2.0, "strong_sd": 1.0}
# What only strong values of ψ can tell.
FROM_STRONG = STRONG | {"evidence_slope": 1.0}
# What a field of `Priors` may be, by the last word of its name. The bounds themselves are excluded.
_RANGES = {"mean": (-math.inf, math.inf, "a finite number"), "share": (-math.ulp(0), 1, "a share from 0 to below 1")}


class Term(NamedTuple):
    """One term of the model. Its place in z, its gradient, its PyMC variable and its storage all follow from this.

    Attributes:
        dims: Its axes, from `Design.coords`. A function of age is its coefficients on a basis.
        tables: The fields of `Tables` that it is added to.
        lengthscale: For a Gaussian process, the field of `Priors` that is its lengthscale.
        start: For a scale that the data set, its value where they do not: in prior prediction, and as a search begins.
    """

    dims: tuple[str, ...]
    tables: tuple[str, ...]
    lengthscale: str | None = None
    start: float | None = None


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Standard deviations of the model's normal priors. A scale left at `None` is set by the data.

    Attributes:
        age_trend: μ(t), the age curve that all diseases share.
        disease_level: h[d], how far each disease's level lies from its crude rate.
        disease_age: `μ[d](t)`, each disease's own age curve.
        stratum_effect: s[d], each disease's offsets for sex and other strata.
        topic_level: a[k], how much of everything a topic produces.
        affinity: ψ[k,d], how strongly a topic produces a disease, and a disease points to a topic. This is the
            scale of the ordinary values. A number here, without `strong_share`, makes all of ψ one normal.
        group_affinity: The part of ψ that the codes of a group share, such as those of an ICD chapter or block.
        topic_age: `f[k,d](t)`, how that strength changes with age.
        baseline: m[k], a topic's weight in someone with no history.
        baseline_age: `m[k](t)`, how that weight changes with age.
        covariate_effect: γ[k], per standard deviation of a covariate.
        carryover: c[k], how much any earlier diagnosis adds to a topic's weight.
        evidence_weight: v[d], how much an earlier diagnosis of d counts.
        decay: b[j], how evidence changes with the time since diagnosis.
        topic_level_mean: the prior mean of a[k]. It is negative because the spread of the other terms raises incidence.
        carryover_mean: the prior mean of c[k].
        lengthscale: of μ(t), `μ[d](t)` and `m[k](t)`, in years.
        topic_lengthscale: of `f[k,d](t)`, in years.
        strong_share: The chance that a ψ[k,d] is strong, as it is where a disease belongs to a topic.
        strong_mean: The mean of the strong values.
        strong_sd: Their standard deviation.
        evidence_slope: ρ, how strongly ψ acts as evidence, as a multiple of how it acts on hazards. By default it is
            1 where ψ is one normal.
        covariance: In place of the squared exponential, a `pm.gp.cov` function of age for all four Gaussian processes,
            or one by name, as in `{"disease_age": pm.gp.cov.Matern32(1, ls=12)}`. Each is multiplied by the square of
            its term's scale. A model keeps only its description.
        changed: In a fit of a model that was changed in PyMC, how each changed term and added variable was declared.
            The other fields do not apply to those terms.
    """

    age_trend: Annotated[float, Term(("age_component",), ("common",), "lengthscale")] = 1.0
    disease_level: Annotated[float, Term(("disease",), ("common",))] = 1.0
    disease_age: Annotated[float | None, Term(("disease", "age_component"), ("common",), "lengthscale", 0.8)] = None
    stratum_effect: Annotated[float, Term(("stratum", "disease"), ("stratum",))] = 1.0
    topic_level: Annotated[float, Term(("topic",), ("level",))] = 1.0
    affinity: Annotated[float | None, Term(("code", "topic"), ("level", "evidence"), start=1.0)] = None
    group_affinity: Annotated[float | None, Term(("pool", "topic"), ("level", "evidence"), start=0.3)] = None
    topic_age: Annotated[
        float | None, Term(("disease", "topic_component", "topic"), ("shape",), "topic_lengthscale", 0.2)
    ] = None
    baseline: Annotated[float, Term(("topic",), ("baseline",))] = 2.0
    baseline_age: Annotated[float, Term(("age_component", "topic"), ("baseline",), "lengthscale")] = 1.0
    covariate_effect: Annotated[float, Term(("covariate", "topic"), ("covariate",))] = 1.0
    carryover: Annotated[float, Term(("topic",), ("evidence",))] = 2.0
    evidence_weight: Annotated[float, Term(("code",), ("evidence",))] = 0.5
    decay: Annotated[float, Term(("timescale",), ("decay",))] = 1.0
    topic_level_mean: float = -1.2
    carryover_mean: float = -3.0
    lengthscale: float = 12.0
    topic_lengthscale: float = 15.0
    strong_share: float | None = None
    strong_mean: float | None = None
    strong_sd: float | None = None
    evidence_slope: float | None = None
    covariance: Mapping[str, object] = field(default_factory=dict, hash=False)
    changed: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, Mapping):
            object.__setattr__(self, "covariance", dict.fromkeys(PROCESSES, self.covariance))
        if unknown := [name for name in self.covariance if name not in PROCESSES]:
            raise DxtopicsError(f"Priors(covariance=) has no {unknown[0]!r}. Choose from {', '.join(PROCESSES)}.")
        for name in NUMBERS:
            value = getattr(self, name)
            if value is None and name in FIXED_SCALES:
                continue
            low, high, wanted = _RANGES.get(name.rpartition("_")[2], (0, math.inf, "a positive number"))
            if not isinstance(value, int | float) or not low < value < high:
                raise DxtopicsError(f"Priors({name}={value!r}): give {wanted}.")

    @property
    def learned(self) -> tuple[str, ...]:
        """The names of the fields that the data will set."""
        is_normal = self.strong_share == 0 or (self.strong_share is None and self.affinity is not None)
        return tuple(
            name for name in FIXED_SCALES if getattr(self, name) is None and not (is_normal and name in FROM_STRONG)
        )

    def slope(self, term: str, table: str) -> float:
        """What a term is multiplied by as it is added to a table."""
        return (self.evidence_slope or 1.0) if table == "evidence" and "level" in TERMS[term].tables else 1.0

    def fixed(self) -> "Priors":
        """These priors, with default values for the fields that the data would set."""
        return self.updated({name: value for name, value in FIXED_SCALES.items() if getattr(self, name) is None})

    def updated(self, numbers: Mapping[str, float]) -> "Priors":
        given = vars(self).copy()
        given.update(numbers)
        return Priors(**given)


TERMS: dict[str, Term] = {each.name: term for each in fields(Priors) for term in getattr(each.type, "__metadata__", ())}
NUMBERS = tuple(each.name for each in fields(Priors) if each.name not in ("covariance", "changed"))
PROCESSES = tuple(name for name, term in TERMS.items() if term.lengthscale)
AGE_PROCESSES = tuple(name for name in PROCESSES if "age_component" in TERMS[name].dims)
FIXED_SCALES = {name: term.start for name, term in TERMS.items() if term.start is not None} | FROM_STRONG
