"""The model's parameters, and the linear map from them to the tables that the kernel reads.

Every parameter is non-centred: z stands for mean + scale · z, and is a standard normal unless it is a strong ψ.
`Layout` packs them into one vector. `make_tables` uses operators only, so it serves NumPy arrays and PyTensor
variables alike.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.compiled.tables import TABLE_DIMS, Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.mixture import Mixture
from dxtopics.models.topics.priors import TERMS

DIMS = {name: term.dims for name, term in TERMS.items()}
# An axis of a term that its table lacks, and the table's axis that the term's basis takes it to.
_BASES = {"age_component": "age", "timescale": "lag", "pool": "code"}


class _Route(NamedTuple):
    """How a term is added to one table."""

    table: str
    basis_axis: int | None  # the term's axis that its basis takes to the table's
    code_axis: int | None  # the axis whose codes become diseases, by dropping the history-only ones
    lacking: tuple[int, ...]  # the table's axes that the term lacks
    spread: tuple[slice | None, ...]  # the index that gives it those axes


def _route(dims: tuple[str, ...], table: str) -> _Route:
    its = TABLE_DIMS[table]
    expanded = [dim if dim in its else _BASES.get(dim, dim) for dim in dims]
    axes = [dim if dim in its else {"code": "disease"}[dim] for dim in expanded]
    return _Route(
        table,
        next((at for at, dim in enumerate(dims) if dim != expanded[at]), None),
        next((at for at, dim in enumerate(expanded) if dim != axes[at]), None),
        tuple(at for at, dim in enumerate(its) if dim not in axes),
        tuple(slice(None) if dim in axes else None for dim in its),
    )


_ROUTES = {name: [_route(term.dims, table) for table in term.tables] for name, term in TERMS.items()}


def _along(array: Any, axis: int, matrix: Floats) -> Any:
    """A matrix applied to the last axis of an array, or to the one before."""
    return array @ matrix.T if axis == array.ndim - 1 else matrix @ array


def _times(array: Any, factor: float) -> Any:
    return array if factor == 1 else array * factor


def make_tables(design: Design, values: Mapping[str, Any]) -> Tables:
    """The tables for parameters on their natural scale."""
    tables: dict[str, Any] = dict.fromkeys(TABLE_DIMS, 0.0) | {"common": design.base[:, None]}
    for name in design.terms:
        for route in _ROUTES[name]:
            part = _times(values[name], design.priors.slope(name, route.table))
            if route.basis_axis is not None:
                part = _along(part, route.basis_axis, design.basis(name))
            if route.code_axis is not None:
                part = part[(*[slice(None)] * route.code_axis, slice(len(design.diseases)))]
            tables[route.table] = tables[route.table] + part[route.spread]
    return Tables(**tables)


def pull_back(design: Design, gradient: Tables) -> dict[str, Floats]:
    """The transpose of `make_tables`. It is written out so that EM needs no PyTensor; a test holds the two equal."""
    pulled = {}
    for name in design.terms:
        pulled[name] = np.zeros([len(design.coords[dim]) for dim in DIMS[name]])
        for route in _ROUTES[name]:
            part = getattr(gradient, route.table)
            part = part.sum(route.lacking) if route.lacking else part
            if route.basis_axis is not None:
                part = _along(part, route.basis_axis, design.basis(name)[: part.shape[route.basis_axis]].T)
            pulled[name][tuple(map(slice, part.shape))] += _times(part, design.priors.slope(name, route.table))
    return pulled


class Layout:
    """The parameters of a design as one flat vector z."""

    def __init__(self, design: Design) -> None:
        self.design = design
        priors = design.priors.fixed()
        self.dims = {name: DIMS[name] for name in design.terms}
        self.shapes = {name: tuple(len(design.coords[dim]) for dim in dims) for name, dims in self.dims.items()}
        self.scales: dict[str, float] = {name: getattr(priors, name) for name in self.dims}
        self.means: dict[str, float] = {name: getattr(priors, f"{name}_mean", 0.0) for name in self.dims}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        ends = np.cumsum(sizes)
        self.slices = {name: slice(end - size, end) for name, size, end in zip(self.dims, sizes, ends, strict=True)}
        self.mixture = Mixture.of(priors)
        self.size = int(ends[-1])
        self.scale = np.repeat(np.array(list(self.scales.values()), dtype=float), sizes)
        self.mean = np.repeat(np.array(list(self.means.values()), dtype=float), sizes)

    def split[T: np.generic](self, vector: NDArray[T]) -> dict[str, NDArray[T]]:
        """Views of each parameter. Leading axes, such as chain and draw, are kept."""
        return {
            name: vector[..., at].reshape(vector.shape[:-1] + self.shapes[name]) for name, at in self.slices.items()
        }

    def join[T: np.generic](self, parts: Mapping[str, NDArray[T]]) -> NDArray[T]:
        """The inverse of `split`."""
        leading = np.shape(parts["decay"])[:-1]
        return np.concatenate(
            [np.reshape(parts[name], (*leading, at.stop - at.start)) for name, at in self.slices.items()], axis=-1
        )

    def values(self, z: Floats) -> dict[str, Floats]:
        """Each parameter on its natural scale."""
        return self.split(self.mean + self.scale * z)

    def standardise(self, values: Mapping[str, Floats]) -> Floats:
        """The inverse of `values`."""
        return np.asarray((self.join(values) - self.mean) / self.scale)

    def tables(self, z: Floats) -> Tables:
        return Tables(*map(np.ascontiguousarray, make_tables(self.design, self.values(z))))

    def gradient(self, of_tables: Tables) -> Floats:
        """A gradient with respect to the tables, as one with respect to z."""
        return np.asarray(self.scale * self.join(pull_back(self.design, of_tables)))

    def log_prior(self, z: Floats, strong: Flags | None = None) -> tuple[float, Floats]:
        """The log density of the prior, and its gradient. With `strong`, jointly with these ψ being the strong ones."""
        at, gradient = self.slices["affinity"], -z
        excess, slope = self.mixture.excess(z[at], strong)
        gradient[at] += slope
        return excess - 0.5 * (float(z @ z) + len(z) * math.log(2 * math.pi)), gradient

    def prior_precision(self, z: Floats) -> Floats:
        """The prior's curvature near z, entry by entry. It is always positive."""
        at, precision = self.slices["affinity"], np.ones(self.size)
        precision[at] = self.mixture.precision(z[at])
        return precision

    def strong_values(self, z: Floats) -> Flags:
        """(code, topic): whether each ψ more likely comes from the strong part of its prior."""
        return self.mixture.strong(self.split(z)["affinity"]) > 0.5

    def draw_prior(self, rng: np.random.Generator) -> Floats:
        if self.design.priors.changed:
            raise DxtopicsError("This model's priors were changed in PyMC. Give its to_pymc() to predictive_checks.")
        z = rng.normal(size=self.size)
        if self.mixture.share:
            affinity = z[self.slices["affinity"]]
            is_strong = rng.random(len(affinity)) < self.mixture.share
            affinity[is_strong] = self.mixture.mean + self.mixture.sd * affinity[is_strong]
        return z

    @cached_property
    def positions(self) -> dict[str, Ints]:
        """Where in z each entry of each term is."""
        return self.split(np.arange(self.size))

    def of_diseases(self, chosen: Ints) -> tuple["Layout", Ints]:
        """The layout of `Design.of_diseases`, and where in this one's z its parameters are."""
        layout, positions = Layout(self.design.of_diseases(chosen)), dict(self.positions)
        for name, dims in self.dims.items():
            for dim in {"disease", "code"}.intersection(dims):
                positions[name] = positions[name].take(chosen, axis=dims.index(dim))
        return layout, layout.join(positions)

    def reorder_topics(self, z: Floats, order: Ints) -> Floats:
        """The same model with topic `order[k]` renamed k."""
        parts = self.split(z)
        return self.join(
            {
                name: part.take(order, DIMS[name].index("topic") - len(DIMS[name])) if "topic" in DIMS[name] else part
                for name, part in parts.items()
            }
        )
