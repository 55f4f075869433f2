"""The topic model, declared in PyMC."""

import math
from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import shared

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.bases import trend_covariance
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.priors import AGE_PROCESSES, NUMBERS, STRONG, TERMS
from dxtopics.models.topics.pymc.expressions import parameters, show_as_deterministic
from dxtopics.models.topics.pymc.likelihood import Declarers, Origin, observe
from dxtopics.models.topics.pymc.ops import Tensor

MAX_CELLS = 100_000_000
# The slope belongs to the likelihood, which is compiled with it.
_MAY_BE_RANDOM = [name for name in NUMBERS if name != "evidence_slope"]
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def declare(model: TopicModel, start: Floats, priors: Declarers, hyperpriors: Declarers) -> pm.Model:
    """The PyMC model that starts at this z, for a model whose scales are set. See `TopicModel.to_pymc`."""
    design, layout = model.design, Layout(model.design)
    coords = {dim: labels for dim, labels in design.coords.items() if len(labels)}
    with pm.Model(coords={**coords, "person": model.cohort.people["person"].to_numpy(object)}) as declared:
        show_as_deterministic(declared)
        random = {name: hyperprior(f"{name}_sd" if name in DIMS else name) for name, hyperprior in hyperpriors.items()}
        terms = {
            name: _replaced(declared, name, priors[name], z.shape) if name in priors else _term(design, name, z, random)
            for name, z in layout.split(start).items()
            if z.size
        }
        plain = tuple(name for name in terms if name not in priors and not _fields(design, name) & random.keys())
        observe(Origin(model, start, plain, priors, hyperpriors, {}), parameters(model, terms))
    return declared


def check_request(model: TopicModel, priors: Declarers, hyperpriors: Declarers) -> None:
    """Refuse what `declare` cannot build, before any time is spent."""
    design, shapes = model.design, Layout(model.design).shapes
    model.local_shards("to_pymc")
    if (cells := len(model.cohort) * len(design.diseases)) > MAX_CELLS:
        raise DxtopicsError(
            f"PyMC holds the histories as people × diseases, here {cells:,}, and the limit is {MAX_CELLS:,}. "
            "Use fewer people, or fit(model, method='advi')."
        )
    kept = [name for name, shape in shapes.items() if 0 not in shape]
    for option, given, known, example in (
        ("priors", priors, DIMS, "lambda name, dims: pm.Laplace(name, 0, 0.5, dims=dims)"),
        ("hyperpriors", hyperpriors, _MAY_BE_RANDOM, "lambda name: pm.HalfNormal(name, 1)"),
    ):
        for name, function in given.items():
            if name not in known:
                raise DxtopicsError(f"{option}= has no {name!r}. Choose from {', '.join(known)}.")
            if not any(name in _fields(design, term) for term in kept):
                raise DxtopicsError(f"This model has no {name}, so {option}= cannot change it.")
            if not callable(function):
                raise DxtopicsError(
                    f"{option}[{name!r}] must be a function that declares a variable, such as {example}. "
                    "To change a fixed scale, use TopicModel(priors=Priors(...))."
                )
    used = {field for term in kept if term not in priors for field in _fields(design, term)}
    if both := [name for name in hyperpriors if name not in used]:
        raise DxtopicsError(f"priors= replaces the term that the hyperprior {both[0]!r} belongs to. Give only one.")


def _fields(design: Design, name: str) -> set[str]:
    """The fields of `Priors` that a term's prior depends on."""
    fields = {name, f"{name}_mean"}
    if (lengthscale := TERMS[name].lengthscale) and name not in design.priors.covariance:
        fields.add(lengthscale)
    is_mixture = name == "affinity" and (design.priors.strong_share or "strong_share" in design.priors.learned)
    return fields | STRONG.keys() if is_mixture else fields


def _term(design: Design, name: str, start: Floats, random: Mapping[str, Tensor]) -> Tensor:
    """A term with its own prior, in which the `random` fields of `Priors` are variables."""
    fixed = vars(design.priors.fixed())
    field = fixed | {key: random[key] for key in _fields(design, name) & random.keys()}
    scale = field[name]
    if "strong_share" in _fields(design, name):
        # A random scale multiplies both parts of the mixture, as it does in `fit`'s own NUTS.
        strong = field["strong_share"], field["strong_mean"] / fixed[name], field["strong_sd"] / fixed[name]
        z = _started(name, start, "NormalMixture", _draw_mixture, _mixture_density, *strong)
    else:
        z = _started(name, start, "Normal", pm.Normal.dist, _normal_density, 0.0, 1.0)
    if (lengthscale := TERMS[name].lengthscale) in _fields(design, name) & random.keys():
        z = _at_lengthscale(design, name, z, field[lengthscale])
    if name == "covariate_effect":
        # Under this name a fit's posterior holds contrasts. PyMC recomputes what depends on a shared variable, and so
        # does not take them for the term.
        scale = scale * shared(np.float64(1))
    return pm.Deterministic(name, field.get(f"{name}_mean", 0.0) + scale * z, dims=DIMS[name])


def _started(name: str, start: Floats, family: str, draw: Tensor, density: Tensor, *parameters: Tensor) -> Tensor:
    """A term's z, whose support point is `start`. Given an `initval` instead, PyMC refuses to copy the model."""
    return pm.CustomDist(
        f"{name}_z",
        *(pt.as_tensor(each, dtype="float64") for each in parameters),
        dist=lambda *given: draw(*given[:-1], size=given[-1]),
        logp=density,
        support_point=lambda *_: pt.as_tensor(start),
        class_name=family,
        shape=start.shape,
        dims=DIMS[name],
    )


def _normal_density(value: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    return -0.5 * pt.square((value - mean) / sd) - pt.log(sd) - _LOG_ROOT_TWO_PI


def _mixture_density(value: Tensor, share: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    ordinary = pt.log1p(-share) - 0.5 * pt.square(value) - _LOG_ROOT_TWO_PI
    return ordinary + pt.softplus(pt.log(share) + _normal_density(value, mean, sd) - ordinary)


def _draw_mixture(share: Tensor, mean: Tensor, sd: Tensor, size: Tensor) -> Tensor:
    z = pm.Normal.dist(size=size)
    return pt.switch(pm.Uniform.dist(size=size) < share, mean + sd * z, z)


def _replaced(declared: pm.Model, name: str, prior: Tensor, shape: tuple[int, ...]) -> Tensor:
    term = prior(name, dims=DIMS[name])
    if term is not declared.named_vars.get(name) or tuple(declared.named_vars_to_dims.get(name, ())) != DIMS[name]:
        raise DxtopicsError(
            f"priors[{name!r}] must return a variable with the name and the dims that it is given: {DIMS[name]}, "
            f"of shape {shape}."
        )
    return term


def _at_lengthscale(design: Design, name: str, z: Tensor, lengthscale: Tensor) -> Tensor:
    """Coefficients on the design's frozen basis, distributed as those of a process with another lengthscale."""
    project, ages = np.linalg.pinv(design.basis(name)), design.grid.ages
    trend = trend_covariance(ages) if name in AGE_PROCESSES else 0.0
    covariance = project @ (pt.exp(-0.5 * (ages[:, None] - ages) ** 2 / lengthscale**2) + trend) @ project.T
    root = pt.linalg.cholesky(covariance + 1e-9 * np.eye(len(project)))
    return root @ z if DIMS[name][-1] == "topic" else z @ root.T
