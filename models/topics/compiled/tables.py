"""The tables that compiled code reads: the whole model on the log scale."""

from typing import NamedTuple

from dxtopics.arrays import Floats


class Tables(NamedTuple):
    """The model on the log scale, or a gradient with respect to it. `TABLE_DIMS` names the axes.

    logit β[k,d,t] = common[d,t] + contrasts @ stratum[:,d] + level[d,k] + topic_basis[t] @ shape[d,:,k]

    Θ[k,t] ∝ exp(baseline[t,k] + x @ covariate[:,k]) + Σ over earlier codes c of exp(decay[lag] + evidence[c,k])
    """

    common: Floats
    stratum: Floats
    level: Floats
    shape: Floats
    baseline: Floats
    covariate: Floats
    evidence: Floats
    decay: Floats


# Topics come last, so that one vector instruction covers them all.
TABLE_DIMS = {
    "common": ("disease", "age"),
    "stratum": ("stratum", "disease"),
    "level": ("disease", "topic"),
    "shape": ("disease", "topic_component", "topic"),
    "baseline": ("age", "topic"),
    "covariate": ("covariate", "topic"),
    "evidence": ("code", "topic"),
    "decay": ("lag",),
}
