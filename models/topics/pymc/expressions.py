"""The curves over age, logit β and Θ: variables that have names, and cost nothing until something uses them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.util import treelist
from pytensor.compile.mode import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.shape import specify_shape

from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout, make_tables
from dxtopics.models.topics.priors import TERMS
from dxtopics.models.topics.pymc.ops import Callback, Tensor
from dxtopics.models.topics.pymc.people import Evaluator

# The tags of a rewrite that PyTensor makes however little it optimises.
EVERY_MODE = ("fast_run", "fast_compile", "minimum_compile")
_BETA_DIMS, _BETA_TABLES = ("topic", "disease", "age"), {"common", "level", "shape"}
_THETA_TABLES = {"baseline", "covariate", "evidence", "decay"}


class MadeOf(Op):
    """An expression, with a note of the named variables that it is made of.

    The kernel works from the terms, and never holds logit β or Θ whole. The note lets the likelihood take those two as
    its parameters, as the model is written, and still find the terms behind them.
    """

    __props__ = ("names",)
    view_map = {0: [0]}  # noqa: RUF012

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def make_node(self, *inputs: Tensor) -> Tensor:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Tensor, inputs: Tensor, output_storage: Tensor) -> None:
        output_storage[0][0] = inputs[0]

    def infer_shape(self, *arguments: Tensor) -> list[Tensor]:
        return [arguments[-1][0]]

    def do_constant_folding(self, fgraph: Tensor, node: Tensor) -> bool:
        return False

    def connection_pattern(self, node: Tensor) -> list[list[bool]]:
        return [[True], *([False] for _ in self.names)]

    def pullback(self, inputs: Tensor, outputs: Tensor, cotangents: Tensor) -> list[Tensor]:
        return [cotangents[0], *(DisconnectedType()() for _ in self.names)]


@node_rewriter([MadeOf])
def _drop_note(fgraph: Tensor, node: Tensor) -> list[Tensor]:
    return [node.inputs[0]]


# Before any other rewrite of a function that is being compiled, but after that of `likelihood.py`, which reads notes.
optdb.register("dxtopics_drop_notes", in2out(_drop_note), *EVERY_MODE, position=0.06)


def terms_behind(parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The terms that these named variables are made of."""
    terms = {}
    for name, part in parts.items():
        if name in TERMS:
            terms[name] = part
        elif part.owner and isinstance(part.owner.op, MadeOf):
            terms |= terms_behind(dict(zip(part.owner.op.names, part.owner.inputs[1:], strict=True)))
        else:
            raise DxtopicsError(
                f"The likelihood is computed from the model's terms, so {name} cannot be replaced. Replace the terms "
                "that it is made of, with pm.do or to_pymc(priors=)."
            )
    return {name: terms[name] for name in TERMS if name in terms}


class _Deterministics(treelist):  # type: ignore[misc]
    """PyMC records every variable that this lists, and draws as deterministic every one that it contains."""

    def __contains__(self, variable: Tensor) -> bool:
        return super().__contains__(variable) or bool(variable.owner and isinstance(variable.owner.op, MadeOf))


def show_as_deterministic(declared: pm.Model) -> None:
    """Have the model's graph draw its `unrecorded` variables as what they are, and not as potentials."""
    declared.deterministics = _Deterministics(declared.deterministics)


def unrecorded(name: str, expression: Tensor, parts: Mapping[str, Tensor], dims: Sequence[str]) -> Tensor:
    """Like `pm.Deterministic`, but in no trace."""
    variable = MadeOf(tuple(parts)).make_node(expression, *parts.values()).outputs[0]
    variable.name = name
    pm.modelcontext(None).add_named_variable(variable, tuple(dims))
    return variable


def parameters(model: TopicModel, terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What histories depend on: logit β, Θ, and any term that is part of neither."""
    found = {"logit_beta": _logit_beta(model.design, terms), "theta": _theta(model, terms)}
    return found | {name: term for name, term in terms.items() if name not in terms_behind(found)}


def _logit_beta(design: Design, terms: Mapping[str, Tensor]) -> Tensor:
    """(topic, disease, age), where every stratum is at its average."""
    own = {name: term for name, term in terms.items() if _BETA_TABLES.intersection(TERMS[name].tables)}
    layout, constant = Layout(design), {name: term for name, term in own.items() if not TERMS[name].lengthscale}
    tables = make_tables(design, layout.split(np.zeros(layout.size)) | constant)
    total, parts = pt.as_tensor(tables.common + tables.level.T[:, :, None]), dict(constant)
    for name in (name for name in own if name not in constant):
        total = total + parts.setdefault(f"{name}_curve", _curve(design, name, own[name]))
    shape = tuple(len(design.coords[dim]) for dim in _BETA_DIMS)
    return unrecorded("logit_beta", specify_shape(total, shape), parts, _BETA_DIMS)


def _theta(model: TopicModel, terms: Mapping[str, Tensor]) -> Tensor:
    """(person, age, topic)."""
    own = {name: term for name, term in terms.items() if _THETA_TABLES.intersection(TERMS[name].tables)}
    design, evaluator = model.design, Evaluator(model, list(own))
    gradient = Callback(evaluator.theta_gradient, [evaluator.layout.shapes[name] for name in own])
    shape = (len(model.cohort), design.grid.count, design.n_topics)
    table = Callback(evaluator.theta, [shape], lambda inputs, _, cotangent: gradient.of(cotangent, *inputs))
    curves = {f"{name}_curve": _curve(design, name, term) for name, term in own.items() if TERMS[name].lengthscale}
    parts = {name: term for name, term in own.items() if not TERMS[name].lengthscale} | curves
    return unrecorded("theta", table.of(*own.values())[0], parts, ("person", "age", "topic"))


def _curve(design: Design, name: str, term: Tensor) -> Tensor:
    """A Gaussian process at every age, from its coefficients. Its other axes are in the order of logit β's."""
    dims = TERMS[name].dims
    kept, component = [dim for dim in _BETA_DIMS if dim in dims], next(dim for dim in dims if "component" in dim)
    curve = term.transpose(*map(dims.index, (*kept, component))) @ design.basis(name).T
    return unrecorded(f"{name}_curve", curve, {name: term}, (*kept, "age"))
