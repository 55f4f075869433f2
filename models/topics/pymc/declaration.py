"""The topic model, declared in PyMC."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.compiled.tables import TABLE_DIMS, Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.histories import replicate
from dxtopics.models.topics.parameters import DIMS, Layout, make_tables
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.priors import STRONG, TERMS, Priors
from dxtopics.models.topics.pymc import ops

type Declare = Callable[..., Any]

MAX_CELLS = 100_000_000
HYPERPARAMETERS = tuple(field.name for field in fields(Priors) if field.name not in STRONG)


def declare(
    cohort: Cohort, design: Design, priors: Mapping[str, Declare], hyperpriors: Mapping[str, Declare]
) -> pm.Model:
    """The model for a design whose scales are fixed. See `TopicModel.to_pymc`."""
    layout = Layout(design)
    coords = {dim: labels for dim, labels in design.coords.items() if len(labels)}
    with pm.Model(coords={**coords, "person": cohort.people["person"].to_numpy(object)}) as model:
        random = {name: hyperprior(f"{name}_sd" if name in DIMS else name) for name, hyperprior in hyperpriors.items()}
        values = {}
        for name, dims in layout.dims.items():
            if 0 in layout.shapes[name]:
                values[name] = np.zeros(layout.shapes[name])
            elif name in priors:
                values[name] = _replaced(model, name, priors[name], layout.shapes[name])
            else:
                z = _standardised(layout, name)
                if (lengthscale := TERMS[name].lengthscale) in random:
                    z = _at_lengthscale(design, name, z, random[lengthscale])
                mean, scale = random.get(f"{name}_mean", layout.means[name]), random.get(name, layout.scales[name])
                values[name] = pm.Deterministic(name, mean + scale * z, dims=dims)
        _histories("histories", cohort, design, make_tables(design, values))
    return model


def _standardised(layout: Layout, name: str) -> Any:
    """A term's z: standard normals, except that a few of ψ's are strong."""
    share, mean, sd = layout.mixture
    if name != "affinity" or not share:
        return pm.Normal(f"{name}_z", dims=DIMS[name])
    return pm.NormalMixture(f"{name}_z", w=[1 - share, share], mu=[0, mean], sigma=[1, sd], dims=DIMS[name])


def check_request(
    cohort: Cohort, design: Design, priors: Mapping[str, Declare], hyperpriors: Mapping[str, Declare]
) -> None:
    """Refuse what `declare` cannot build, before any time is spent."""
    if (cells := len(cohort) * len(design.diseases)) > MAX_CELLS:
        raise DxtopicsError(
            f"PyMC holds the histories as people × diseases, here {cells:,}, and the limit is {MAX_CELLS:,}. "
            "Use fewer people, or fit(model, method='advi')."
        )
    shapes = Layout(design).shapes
    for option, given, known, example in (
        ("priors", priors, DIMS, "lambda name, dims: pm.Laplace(name, 0, 0.5, dims=dims)"),
        ("hyperpriors", hyperpriors, HYPERPARAMETERS, "lambda name: pm.HalfNormal(name, 1)"),
    ):
        for name, function in given.items():
            if name not in known:
                raise DxtopicsError(f"{option}= has no {name!r}. Choose from {', '.join(known)}.")
            if 0 in shapes.get(name, ()):
                raise DxtopicsError(f"This model has no {name}, so {option}= cannot change it.")
            if not callable(function):
                raise DxtopicsError(
                    f"{option}[{name!r}] must be a function that declares a variable, such as {example}. "
                    "To change a fixed scale, use TopicModel(priors=Priors(...))."
                )
    if both := [name for name in hyperpriors if name.removesuffix("_mean") in priors]:
        raise DxtopicsError(f"priors= replaces the term that the hyperprior {both[0]!r} belongs to. Give only one.")


def _replaced(model: pm.Model, name: str, prior: Declare, shape: tuple[int, ...]) -> Any:
    term = prior(name, dims=DIMS[name])
    if term is not model.named_vars.get(name) or tuple(model.named_vars_to_dims.get(name, ())) != DIMS[name]:
        raise DxtopicsError(
            f"priors[{name!r}] must return a variable with the name and the dims that it is given: {DIMS[name]}, "
            f"of shape {shape}."
        )
    return term


def _at_lengthscale(design: Design, name: str, z: Any, lengthscale: Any) -> Any:
    """Coefficients on the design's frozen basis, distributed as those of a process with another lengthscale."""
    basis = design.topic_basis if name == "topic_age" else design.age_basis
    project, ages = np.linalg.pinv(basis), design.grid.ages
    covariance = project @ pt.exp(-0.5 * (ages[:, None] - ages) ** 2 / lengthscale**2) @ project.T
    root = pt.linalg.cholesky(covariance + 1e-9 * np.eye(len(project)))
    return root @ z if DIMS[name][-1] == "topic" else z @ root.T


def onset_ages(cohort: Cohort, design: Design) -> Floats:
    """(person, disease): the age of each first diagnosis, or death, that the model counts as an event; else 0."""
    shard, people, diagnoses = encode(cohort, design), cohort.people, cohort.diagnoses
    ages = np.zeros((len(cohort), len(design.diseases)))
    column = pd.Index(design.diseases).get_indexer(cohort.codes.index)[diagnoses["code"].cat.codes.to_numpy()]
    ages[diagnoses["person"].cat.codes.to_numpy()[column >= 0], column[column >= 0]] = diagnoses["age"][column >= 0]
    if design.has_death:
        ages[:, -1] = people["exit_age"]
    is_event = np.zeros(ages.shape, dtype=bool)
    is_event[shard.row[shard.owner[shard.is_event]], shard.disease[shard.is_event]] = True
    ages[~is_event] = 0
    return ages


def _histories(name: str, cohort: Cohort, design: Design, tables: Tables) -> Any:
    """The observed variable. Each bin's active topic is summed out of its density, and drawn in its draws."""
    observed = onset_ages(cohort, design)
    log_likelihood = ops.log_likelihood_of(encode(cohort, design), design)
    draw = ops.DrawHistories(lambda at, rng: onset_ages(replicate(cohort, design, at, rng), design), observed.shape)

    def dist(*arguments: Any) -> Any:
        return draw(*arguments[:-1], pm.Uniform.dist(0, 2.0**53))

    def logp(value: Any, *at: Any) -> Any:
        if not isinstance(value, Constant) or not np.array_equal(value.data, observed):
            raise DxtopicsError(
                "This model gives the density of its own people's histories only. For others, use "
                "TopicModel.from_design(cohort, fit.design).to_pymc()."
            )
        return log_likelihood(Tables(*at))

    return pm.CustomDist(
        name,
        *tables,
        dist=dist,
        logp=logp,
        signature=",".join(f"({','.join(dims)})" for dims in TABLE_DIMS.values()) + "->(disease)",
        observed=observed,
        dims=("person", "disease"),
    )
