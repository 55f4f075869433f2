"""The priors of the topic model, and the bases of its Gaussian processes."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dxtopics.errors import DxtopicsError

type Floats = NDArray[np.float64]

# Where the data do not set these scales (prior prediction, or the start of the search), they are:
FIXED_SCALES = {"disease_age": 0.8, "affinity": 1.0, "topic_age": 0.2}
DECAY_YEARS = (1.0, 5.0, 20.0)


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Standard deviations of the model's normal priors. A scale left at `None` is set by the data.

    Attributes:
        age_trend: μ(t), the age curve that all diseases share.
        disease_age: `μ[d](t)`, each disease's own age curve.
        stratum_effect: s[d], each disease's offsets for sex and other strata.
        topic_level: a[k], how much of everything a topic produces.
        affinity: ψ[k,d], how strongly a topic produces a disease, and a disease points to a topic.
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
    """

    age_trend: float = 1.0
    disease_age: float | None = None
    stratum_effect: float = 1.0
    topic_level: float = 1.0
    affinity: float | None = None
    topic_age: float | None = None
    baseline: float = 2.0
    baseline_age: float = 1.0
    covariate_effect: float = 1.0
    carryover: float = 2.0
    evidence_weight: float = 0.5
    decay: float = 1.0
    topic_level_mean: float = -1.2
    carryover_mean: float = -3.0
    lengthscale: float = 12.0
    topic_lengthscale: float = 15.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is None and name in FIXED_SCALES:
                continue
            is_mean = name.endswith("_mean")
            if not isinstance(value, int | float) or not math.isfinite(value) or (value <= 0 and not is_mean):
                raise DxtopicsError(f"Priors({name}={value!r}): give a {'finite' if is_mean else 'positive'} number.")

    @property
    def learned(self) -> tuple[str, ...]:
        """The names of the scales that the data will set."""
        return tuple(name for name in FIXED_SCALES if getattr(self, name) is None)

    def fixed(self) -> "Priors":
        """These priors, with default values for the scales that the data would set."""
        return replace(self, **{name: FIXED_SCALES[name] for name in self.learned})


def gp_basis(ages: Floats, lengthscale: float, variance_kept: float) -> Floats:
    """(age, component): `basis @ z` is a unit squared-exponential Gaussian process for standard normal z."""
    values, vectors = np.linalg.eigh(np.exp(-0.5 * ((ages[:, None] - ages) / lengthscale) ** 2))
    values, vectors = values[::-1], vectors[:, ::-1]
    count = int(np.searchsorted(np.cumsum(values), variance_kept * len(ages))) + 1
    signs = np.where(vectors[0, :count] < 0, -1.0, 1.0)
    return np.ascontiguousarray(vectors[:, :count] * signs * np.sqrt(values[:count]))
