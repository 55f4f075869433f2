"""The bases of the Gaussian processes over age: the leading eigenvectors of each one's covariance."""

from numbers import Real

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.priors import AGE_PROCESSES, Priors

# The share of a process's variance that its basis keeps. Each component of f costs the kernel time, so it keeps less.
_KEPT, _KEPT_FOR_TOPICS = 0.999, 0.99
# A process's straight line typically changes by its scale in this many years.
_TREND_YEARS = 15.0


def choose_bases(ages: Floats, priors: Priors) -> dict[str, Floats]:
    """The three bases of `Design`. The processes share one axis of components, so shorter bases end in zeros."""

    def basis(name: str, lengthscale: float, kept: float) -> Floats:
        if name in priors.covariance:
            return leading_basis(_evaluated(name, priors.covariance[name], ages), kept)
        smooth = np.exp(-0.5 * ((ages[:, None] - ages) / lengthscale) ** 2)
        covariance = smooth if name == "topic_age" else smooth + trend_covariance(ages)
        return leading_basis(covariance, 1 - (1 - kept) * np.trace(smooth) / np.trace(covariance))

    bases = [basis(name, priors.lengthscale, _KEPT) for name in ("", *AGE_PROCESSES)]
    count = max(each.shape[1] for each in bases[1:])
    padded = np.array([np.pad(each, [(0, 0), (0, count)])[:, :count] for each in bases])
    topic_basis = basis("topic_age", priors.topic_lengthscale, _KEPT_FOR_TOPICS)
    return {"age_basis": padded[0], "age_bases": padded[1:], "topic_basis": topic_basis}


def trend_covariance(ages: Floats) -> Floats:
    """(age, age): that of a straight line. With it, curves follow their trend beyond the data, and do not turn back."""
    line = (ages - ages.mean()) / _TREND_YEARS
    return np.outer(line, line)


def leading_basis(covariance: Floats, variance_kept: float) -> Floats:
    """(age, component): for standard normal z, `basis @ z` has this covariance, but for the variance left out."""
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = values[::-1].clip(0), vectors[:, ::-1]
    count = int(np.searchsorted(np.cumsum(values), variance_kept * np.trace(covariance))) + 1
    signs = np.where(vectors[0, :count] < 0, -1.0, 1.0)
    return np.ascontiguousarray(vectors[:, :count] * signs * np.sqrt(values[:count]))


def _evaluated(name: str, covariance: object, ages: Floats) -> Floats:
    """(age, age), from a `pm.gp.cov` function or any other function of a column of ages."""
    option = f"Priors(covariance=) for {name}"
    if not callable(covariance):
        raise DxtopicsError(
            f"{option} is {covariance!r}, and must be a function such as pm.gp.cov.Matern32(1, ls=12). A fit keeps "
            "only a description of its covariance: pass the function again, or use TopicModel.from_design."
        )
    matrix = covariance(ages[:, None])
    if hasattr(matrix, "eval"):
        from pymc.pytensorf import find_rng_nodes

        if find_rng_nodes([matrix]):
            raise DxtopicsError(f"{option} has a random parameter, but its basis is fixed once. Give it numbers.")
        matrix = matrix.eval(mode="FAST_COMPILE")
    matrix = np.asarray(matrix, dtype=float)
    is_square = matrix.shape == (len(ages),) * 2 and np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
    if not is_square or not np.trace(matrix) > 0 or np.linalg.eigvalsh(matrix)[0] < -1e-6 * np.trace(matrix):
        raise DxtopicsError(f"{option} must give a positive semi-definite matrix (age, age) for a column of ages.")
    return matrix


def described(covariance: object) -> str:
    """Such as "Matern32(ls=12)". It is all that a design keeps of the function."""
    value = getattr(covariance, "data", covariance)
    if isinstance(value, Real) or (isinstance(value, np.ndarray) and value.size == 1):
        return f"{np.asarray(value).item():g}"
    parts = [described(each) for each in getattr(covariance, "_factor_list", ())]
    for name, each in getattr(covariance, "__dict__", {}).items():
        if name in ("ls", "period", "alpha", "sigma", "c", "power", "kernel", "cov_func"):
            parts.append(f"{name}={described(each)}")
    return f"{getattr(covariance, '__name__', type(covariance).__name__)}({', '.join(parts)})"
