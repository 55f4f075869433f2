"""The draft EM that this model grew from, exactly as it was written: its formulas and its two R listings.

They are here to be compared with, not used: docs/model.md lists their faults.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.model import TopicModel

MAX_CELLS = 50_000_000


def source_em(
    first_diagnosis_time: ArrayLike | Cohort | TopicModel,
    theta: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    variant: Literal["formulas", "plain", "smoothed"] = "plain",
    max_iterations: int = 1000,
    threshold: float = 1e-5,
    lengthscale: float = 10.0,
    variance: float = 0.01,
    n_topics: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Run the draft EM, and return `theta` (person, topic, time) and `beta` (topic, disease, time).

    Args:
        first_diagnosis_time: (person, disease), counted from 1, with 0 for never. Or a small cohort or model, whose
            age bins become the times, with an `age` coordinate. The draft knows no entry, censoring or death.
        theta: The start. By default uniform between 0.01 and 0.1, as in the second listing.
        beta: The start, with the same default.
        variant: "formulas" for the displayed equations, "plain" for the first listing, "smoothed" for the second.
        max_iterations: The most iterations to run. The attribute `converged` says whether they were enough.
        threshold: Stop when no value of Θ or β changes by this much. As in R, that last update is not kept.
        lengthscale: Of the second listing's kernel term.
        variance: Of the same term.
        n_topics: For the default start: a model's own number, and otherwise 5.
        seed: For the default start.
    """
    steps: dict[str, Callable[..., tuple[Floats, Floats]]] = {
        "formulas": _formulas,
        "plain": _plain,
        "smoothed": partial(_smoothed, lengthscale=lengthscale, variance=variance),
    }
    if variant not in steps:
        raise DxtopicsError(f"Unknown variant {variant!r}. Choose from {', '.join(steps)}.")
    if isinstance(first_diagnosis_time, TopicModel):
        n_topics = n_topics or first_diagnosis_time.design.n_topics
    first, coords = _first_times(first_diagnosis_time)
    n_times = len(coords["age"][1]) if coords else max(int(first.max()), 1)
    if theta is not None and np.ndim(theta) == 3:
        n_topics, n_times = np.shape(theta)[1:]
    elif beta is not None and np.ndim(beta) == 3:
        n_topics, _, n_times = np.shape(beta)
    (n_people, n_diseases), n_topics = first.shape, n_topics or 5
    _check_size(n_people, max(n_diseases, n_topics), n_times)
    if first.max() > n_times:
        raise DxtopicsError(f"A first diagnosis falls at time {first.max()}, but theta and beta have {n_times} times.")
    rng = np.random.default_rng(seed)
    theta = _start("theta", theta, (n_people, n_topics, n_times), rng)
    beta = _start("beta", beta, (n_topics, n_diseases, n_times), rng)

    times = np.arange(1, n_times + 1)
    new = (first == times[:, None, None]).astype(float)
    occurred, iterations, converged = new.cumsum(0), 0, False
    # Time leads inside the loop, so that each step is a batch of matrix products.
    state = np.moveaxis(theta, 2, 0), np.moveaxis(beta, 2, 0)
    while iterations < max_iterations and not converged:
        updated = steps[variant](occurred, new, *state)
        converged = all(np.abs(after - before).max() < threshold for before, after in zip(state, updated, strict=True))
        state, iterations = state if converged else updated, iterations + 1
    return xr.Dataset(
        {
            "theta": (("person", "topic", "time"), np.moveaxis(state[0], 0, 2)),
            "beta": (("topic", "disease", "time"), np.moveaxis(state[1], 0, 2)),
        },
        coords={"topic": np.arange(n_topics), "time": times, **coords},
        attrs={"variant": variant, "iterations": iterations, "converged": int(converged)},
    )


def _formulas(occurred: Floats, new: Floats, theta: Floats, beta: Floats) -> tuple[Floats, Floats]:
    """The product runs over diseases that have occurred and those that have not, so it is the same for everyone."""
    expected_u = _bayes(np.prod(1 - beta, axis=2)[:, None], theta)
    return expected_u, _ratio(new, expected_u, beta)


def _plain(occurred: Floats, new: Floats, theta: Floats, beta: Floats) -> tuple[Floats, Floats]:
    expected_u = _bayes(_any_again(occurred, beta), theta)
    counted = new.copy()
    counted[0] = 0  # The listing's mask at t = 1 removes every case.
    return expected_u, _ratio(counted, expected_u, beta)


def _smoothed(
    occurred: Floats, new: Floats, theta: Floats, beta: Floats, lengthscale: float, variance: float
) -> tuple[Floats, Floats]:
    expected_u = _bayes(_any_again(occurred, expit(beta)), expit(theta))
    times = np.arange(1, len(beta) + 1)
    kernel = variance * np.exp(-0.5 * (times / lengthscale) ** 2) * (times > 1)
    return expected_u, expit(_ratio(new, expected_u, beta) + kernel[:, None, None])


def _any_again(occurred: Floats, beta: Floats) -> Floats:
    """1 − Π(1 − β) over the diseases that have occurred; 0 where none has."""
    return np.asarray(1 - np.exp(occurred @ np.log(np.maximum(1 - beta, 1e-300)).swapaxes(1, 2)))


def _bayes(likelihood: Floats, theta: Floats) -> Floats:
    joint = likelihood * theta
    total = joint.sum(2, keepdims=True)
    return np.asarray(np.divide(joint, total, out=theta.copy(), where=total != 0))


def _ratio(new: Floats, expected_u: Floats, beta: Floats) -> Floats:
    """Expected first diagnoses over all expected people, whether or not they are still at risk."""
    people = expected_u.sum(1)[:, :, None]
    return np.asarray(np.divide(expected_u.swapaxes(1, 2) @ new, people, out=beta.copy(), where=people > 0))


def _first_times(source: ArrayLike | Cohort | TopicModel) -> tuple[Any, dict[str, Any]]:
    if isinstance(source, Cohort):
        source = TopicModel(source, 1, min_cases=0)
    if not isinstance(source, TopicModel):
        first = np.asarray(source)
        if (
            first.ndim != 2
            or not first.size
            or first.dtype.kind not in "iuf"
            or not ((first >= 0) & (first % 1 == 0)).all()
        ):
            raise DxtopicsError("first_diagnosis_time must be a person × disease array of whole numbers, 0 for never.")
        return first.astype(int), {}
    design, cohort = source.design, source.cohort
    diseases = pd.Index(design.diseases[: len(design.diseases) - design.has_death])
    _check_size(len(cohort), len(diseases), design.grid.count)
    column = diseases.get_indexer(cohort.diagnoses["code"])
    time = np.ceil(design.grid.position(cohort.diagnoses["age"])).clip(1).astype(int)
    kept = (column >= 0) & (time <= design.grid.count)
    first = np.zeros((len(cohort), len(diseases)), int)
    first[cohort.diagnoses["person"].cat.codes.to_numpy()[kept], column[kept]] = time[kept]
    return first, {
        "person": cohort.people["person"].to_numpy(object),
        "disease": list(diseases),
        "age": ("time", design.grid.ages),
    }


def _check_size(people: int, diseases: int, times: int) -> None:
    if people * diseases * times > MAX_CELLS:
        raise DxtopicsError(
            f"source_em is dense, and {people:,} people × {diseases:,} diseases or topics × {times:,} times is above "
            f"its limit of {MAX_CELLS:,}. Give it fewer people."
        )


def _start(name: str, given: ArrayLike | None, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    values = rng.uniform(0.01, 0.1, shape) if given is None else np.array(given, dtype=float)
    if values.shape != shape or not ((values >= 0) & (values <= 1)).all():
        raise DxtopicsError(f"{name} must hold probabilities in the shape {shape}; it has the shape {values.shape}.")
    return values
