"""The log posterior of a changed model, as a function of one unconstrained vector x.

Only what the user changed goes through PyTensor. The likelihood, and the priors of the other terms, are EM's.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from threading import Lock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import FAST_COMPILE
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import grad
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import cache_key_for_constant

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.inference.topics.changed.reading import (
    changes,
    copy_of,
    plain_terms,
    random_parents,
    terms_of,
)
from dxtopics.inference.topics.changed.record import is_personal, own_variables, with_changes
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.sampling.target import LogDensity
from dxtopics.models.topics.likelihood import sums
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.pymc.likelihood import histories_of
from dxtopics.models.topics.pymc.ops import Tensor

# A search evaluates a small graph a few hundred times, which Python does sooner than numba can compile it.
IN_PYTHON = FAST_COMPILE.including("canonicalize", "stabilize")
# A PyTensor function keeps its inputs and outputs in itself, so chains must take turns.
_one_at_a_time = Lock()
# The attribute under which a PyMC model keeps its posterior.
_KEPT = "_dxtopics_posterior"


class Posterior:
    """x holds the z of each term that kept its prior, and then each of the user's free variables, unconstrained.

    Attributes:
        model: The topic model, with a record of the changes.
        plain: The positions in z of the first part of x.
        own: By name, the part of x that each of the user's free variables takes.
        matches: By changed term, the free variable that has one entry for each of the term's, if there is one.
        is_matched: Which entries of x those take.
        is_scale: Which entries of x are scales: constrained variables behind a term or behind another variable.
    """

    def __init__(self, declared: pm.Model) -> None:
        histories, terms, kept = histories_of(declared), terms_of(declared), plain_terms(declared)
        self.declared, self.origin, self.changes = declared, histories.owner.op.origin, changes(declared)
        self.model = with_changes(self.origin.model, self.changes, declared if self.changes else None)
        self.layout = layout = Layout(self.origin.model.design)
        self.changed = {name: term for name, term in terms.items() if name not in kept}
        free = [each for each in declared.free_RVs if each.name not in {f"{name}_z" for name in kept}]
        self.discrete = [each.name for each in free if not each.dtype.startswith("float")]

        self.plain: Ints = np.concatenate([np.zeros(0, int), *(layout.positions[name].ravel() for name in kept)])
        self.is_plain: Flags = np.isin(np.arange(layout.size), self.plain)
        point = make_initial_point_fn(model=declared, jitter_rvs=set())(0)
        order = [*(declared[f"{name}_z"] for name in kept), *free]
        starts = {each.name: point[declared.rvs_to_values[each].name] for each in order}
        self._shapes = {name: start.shape for name, start in starts.items()}
        self._types = {name: start.dtype for name, start in starts.items()}
        self._default = np.concatenate([start.ravel() for start in starts.values()], dtype=float)
        ends = np.cumsum([0, *map(math.prod, self._shapes.values())])
        self._slices = {name: slice(*ends[at : at + 2]) for at, name in enumerate(self._shapes)}
        self.size, self.own = int(ends[-1]), {each.name: self._slices[each.name] for each in free}
        self._factors = [
            *free,
            *(each for each in declared.observed_RVs if each is not histories),
            *declared.potentials,
        ]
        self._functions: dict[bool, tuple[Tensor, Tensor]] = {}
        self._classify(free)
        # Only the terms that the changes use are inputs of PyTensor's functions.
        used = set(ancestors([*self._factors, *self.changed.values()]))
        self._inputs = [each for each in order if each in used]

    def _classify(self, free: Sequence[Tensor]) -> None:
        declared, terms = self.declared, list(self.changed.values())
        behind = random_parents(declared, *terms, *(given for each in free for given in each.owner.inputs))
        scales = [each for each in behind if declared.rvs_to_transforms[each] is not None and each not in terms]
        self.is_scale = self.entries_of(each.name for each in scales)
        self.matches: dict[str, str] = {}
        for name, term in self.changed.items():
            for each in random_parents(declared, term):
                is_spare = each not in scales and each.name not in (*self.discrete, *self.matches.values())
                if is_spare and each.name in self.own and self._shapes[each.name] == self.layout.shapes[name]:
                    self.matches[name] = each.name
        self.is_matched = self.entries_of(self.matches.values())

    def entries_of(self, names: Iterable[str]) -> Flags:
        """Which entries of x these free variables take."""
        taken = np.zeros(self.size, dtype=bool)
        for name in names:
            taken[self._slices[name]] = True
        return taken

    def _function(self, outputs: Sequence[Tensor], extra: Sequence[Tensor] = (), compiled: bool = False) -> Tensor:
        inputs = [*(self.declared.rvs_to_values[each] for each in self._inputs), *extra]
        with self.declared:
            return compile_graph(inputs, outputs, mode=None if compiled else IN_PYTHON, on_unused_input="ignore")

    def _both(self, compiled: bool) -> tuple[Tensor, Tensor]:
        """The functions for the changed terms, and for the user's part of the log density with the whole gradient."""
        if compiled not in self._functions:
            declared = self.declared
            terms = declared.replace_rvs_by_values(list(self.changed.values()))
            slopes = [pt.tensor(dtype="float64", shape=(None,) * term.ndim) for term in terms]
            own = rewrite_pregrad(declared.logp(self._factors)) if self._factors else pt.zeros(())
            whole = own + sum((slope * term).sum() for slope, term in zip(slopes, terms, strict=True))
            values = [declared.rvs_to_values[each] for each in self._inputs]
            gradient: Tensor = grad(whole, values, disconnected_inputs="ignore")
            self._functions[compiled] = (
                self._function(terms, compiled=compiled) if terms else lambda *_: [],
                self._function([own, *gradient], slopes, compiled),
            )
        return self._functions[compiled]

    def split(self, x: Floats) -> dict[str, Floats]:
        """Each free variable, unconstrained."""
        return {name: self._part(x, name) for name in self._slices}

    def _part(self, x: Floats, name: str) -> Floats:
        return x[self._slices[name]].reshape(self._shapes[name]).astype(self._types[name], copy=False)

    def _arguments(self, x: Floats) -> list[Floats]:
        return [self._part(x, each.name) for each in self._inputs]

    def z(self, x: Floats, compiled: bool = False) -> Floats:
        """Every term, in the units of the unchanged model."""
        layout, z = self.layout, np.zeros(self.layout.size)
        z[self.plain] = x[: len(self.plain)]
        with _one_at_a_time:
            terms = self._both(compiled)[0](*self._arguments(x))
        for name, term in zip(self.changed, terms, strict=True):
            z[layout.slices[name]] = ((term - layout.means[name]) / layout.scales[name]).ravel()
        return z

    def density(self, built_in: LogDensity, compiled: bool = False) -> LogDensity:
        """The log density of x, given that part of it which is a function of z: `built_in` or a stand-in for it."""
        layout, function = self.layout, self._both(compiled)[1]

        def log_density(x: Floats) -> tuple[float, Floats]:
            value, slope = built_in(self.z(x, compiled))
            slopes = [
                slope[layout.slices[name]].reshape(layout.shapes[name]) / layout.scales[name] for name in self.changed
            ]
            with _one_at_a_time:
                own, *parts = function(*self._arguments(x), *slopes)
            gradient = np.zeros(self.size)
            gradient[: len(self.plain)] = slope[self.plain]
            for variable, part in zip(self._inputs, parts, strict=True):
                gradient[self._slices[variable.name]] += part.ravel()
            return value + float(own), gradient

        return log_density

    def built_in(self, shards: Parts) -> LogDensity:
        """The log-likelihood of these people, and the log prior of the terms that kept theirs, up to a constant."""
        is_plain = self.is_plain

        def log_density(z: Floats) -> tuple[float, Floats]:
            found = sums(shards, self.layout.design, self.layout.tables(z))
            prior, gradient = self.layout.log_prior(z * is_plain)
            return found.log_likelihood + prior, self.layout.gradient(found.gradient) + gradient * is_plain

        return log_density

    def draw_prior(self, count: int, rng: np.random.Generator) -> Floats:
        """(draw, parameter): z from the prior. As in PyMC, potentials play no part."""
        terms = terms_of(self.declared)
        drawn = pm.draw(list(terms.values()), count, random_seed=rng, mode=IN_PYTHON)
        values = self.layout.split(np.zeros((count, self.layout.size))) | dict(zip(terms, drawn, strict=True))
        return self.layout.standardise(values)

    def position(self, fit: Fitted | None) -> tuple[Floats, Flags]:
        """The x that a fit gives, and which of its entries the fit knows. The others start as in PyMC."""
        if fit is None:
            return self._default.copy(), np.zeros(self.size, dtype=bool)
        terms, priors = fit.layout.values(fit.draws.centre), vars(fit.design.priors.fixed())
        known = {f"{name}_sd" if name in terms else name: np.array(priors[name]) for name in self.origin.hyperpriors}
        known |= terms | {name: each.mean(("chain", "draw")).to_numpy() for name, each in own_variables(fit).items()}
        values, x, is_known = self.values(self._default), self._default.copy(), np.ones(self.size, dtype=bool)
        names = (name for name in self.own if name in known and name not in self.discrete)
        given = {name: known[name] for name in names if known[name].shape == values[name].shape}
        with np.errstate(all="ignore"):
            unconstrained = self._unconstrain(*(given.get(name, values[name]) for name in self.own))
        x[: len(self.plain)] = self.layout.standardise(terms)[self.plain]
        for (name, at), value in zip(self.own.items(), unconstrained, strict=True):
            is_known[at] = name in given and np.isfinite(value.ravel())
            x[at] = np.where(is_known[at], value.ravel(), x[at])
        return x, is_known

    @cached_property
    def _unconstrain(self) -> Tensor:
        free = [self.declared[name] for name in self.own]
        given, transforms = [each.type() for each in free], self.declared.rvs_to_transforms
        moved = [
            each if transforms[each] is None else transforms[each].forward(each, *each.owner.inputs) for each in free
        ]
        outputs = graph_replace(moved, dict(zip(free, given, strict=True)), strict=False)
        return compile_graph(given, outputs, mode=IN_PYTHON, on_unused_input="ignore")

    def values(self, x: Floats) -> dict[str, Floats]:
        """The user's free and deterministic variables, on their own scales."""
        variables, function = self._recorder
        return dict(zip(variables, function(*self.split(x).values()), strict=True))

    @cached_property
    def _recorder(self) -> tuple[list[str], Tensor]:
        """A deterministic about single people is left out: its draws would be large, and each would cost a pass."""
        declared, model = self.declared, self.origin.model
        derived = [each for each in declared.deterministics if each.name not in self.layout.dims]
        shapes = compile_graph([], [each.shape for each in derived], mode=IN_PYTHON)() if derived else []
        names = [*self.own]
        for variable, shape in zip(derived, shapes, strict=True):
            if not is_personal(dict(zip(self._dims(variable.name), shape, strict=True)), model):
                names.append(variable.name)
        inputs = [declared.rvs_to_values[declared[name]] for name in self._slices]
        outputs = declared.replace_rvs_by_values([declared[name] for name in names])
        return names, compile_graph(inputs, outputs, mode=IN_PYTHON, on_unused_input="ignore")

    def _dims(self, name: str) -> list[str]:
        given = self.declared.named_vars_to_dims.get(name) or [None] * self.declared[name].ndim
        return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]

    def variables(self, chains: Floats) -> xr.Dataset:
        """The `values` of draws of x (chain, draw, size), without the terms."""
        draws = [self.values(x) for x in chains.reshape(-1, self.size)]
        found = xr.Dataset()
        for name in (name for name in draws[0] if name not in self.layout.dims):
            stacked = np.reshape([each[name] for each in draws], (*chains.shape[:2], *draws[0][name].shape))
            found[name] = ("chain", "draw", *self._dims(name)), stacked
        coords = self.declared.coords
        return found.assign_coords({dim: np.array(coords[dim]) for dim in found.dims if coords.get(dim) is not None})


def posterior_of(declared: pm.Model) -> Posterior:
    """The posterior of a copy that later edits do not reach. It stays with the model, so that it is compiled once."""
    if vars(declared).get(_KEPT, (None,))[0] != _state(declared):
        made = Posterior(copy_of(declared))
        for each in (declared, made.declared):
            vars(each)[_KEPT] = _state(each), made
    posterior: Posterior = vars(declared)[_KEPT][1]
    return posterior


def _state(declared: pm.Model) -> list[object]:
    """It differs after any edit of the model."""
    data = (each.get_value(borrow=True) for each in declared.data_vars if isinstance(each, SharedVariable))
    parts = (*declared.named_vars.values(), *declared.rvs_to_initial_values.values())
    return [*map(id, parts), *map(cache_key_for_constant, data)]
