"""The distribution of people's histories, given logit β and Θ."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp, _logprob
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.variable import shared_rng

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import LocalParts
from dxtopics.models.topics.pymc.expressions import EVERY_MODE, terms_behind, unrecorded
from dxtopics.models.topics.pymc.ops import Callback, Shape, Tensor
from dxtopics.models.topics.pymc.people import Evaluator, Histories

# By the name of a term or a hyperparameter, the function that declares it.
type Declarers = Mapping[str, Callable[..., Tensor]]


class Origin(NamedTuple):
    """How a PyMC model was declared.

    Attributes:
        model: The topic model, with its prior scales set.
        start: The z at which it starts.
        plain: The terms that kept their own priors.
        priors, hyperpriors: As given to `to_pymc`.
        changes: What those two changed, as a fit records it.
    """

    model: TopicModel
    start: Floats
    plain: tuple[str, ...]
    priors: Declarers
    hyperpriors: Declarers
    changes: dict[str, str]


class HistoriesRV(MeasurableOp, RNGConsumerOp):  # type: ignore[misc]
    """Each bin's active topic is summed out of its density, and drawn in its draws.

    Its inputs are a generator, the number of the callback that draws, and the `parameters`. Every copy of a PyMC model
    keeps this Op, so it also carries the model's origin.
    """

    default_output = 1
    name, ndim_supp, _print_name = "histories", 1, ("Histories", r"\operatorname{Histories}")

    def __init__(self, origin: Origin, parameters: Mapping[str, Tensor]) -> None:
        self.origin, self.names = origin, list(parameters)
        self.histories = Histories(origin.model.cohort, origin.model.design)
        self.evaluator = Evaluator(origin.model, list(terms_behind(parameters)))
        self.log_likelihood = _log_likelihood(self.evaluator, self.evaluator.shards)
        self.draw = Callback(self._draw, [self.histories.observed.shape])

    def _draw(self, seed: float, *values: Floats) -> list[Floats]:
        return [self.histories.draw(self.evaluator.tables(values), np.random.default_rng(int(seed)))]

    def make_node(self, *inputs: Tensor) -> Tensor:
        return Apply(self, inputs, [inputs[0].type(), pt.tensor(dtype="float64", shape=self.histories.observed.shape)])

    def dist_params(self, node: Tensor) -> Tensor:
        return node.inputs[2:]

    def infer_shape(self, *_: Tensor) -> list[Shape | None]:
        return [None, self.histories.observed.shape]

    def update(self, node: Tensor) -> dict[Tensor, Tensor]:
        return {node.inputs[0]: node.outputs[0]}

    def perform(self, node: Tensor, inputs: Tensor, output_storage: Tensor) -> None:
        raise NotImplementedError("Drawing histories needs PyTensor's rewrites, so the mode must have an optimizer.")

    def terms(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return terms_behind(dict(zip(self.names, inputs[2:], strict=True)))


@node_rewriter([HistoriesRV])
def _draw_from_terms(fgraph: Tensor, node: Tensor) -> list[Tensor]:
    rng, seed = pt.random.uniform(0, 2.0**53, rng=node.inputs[0], return_next_rng=True)
    return [rng, node.op.draw.make_node(node.inputs[1], seed, *node.op.terms(node.inputs).values()).outputs[0]]


optdb.register("dxtopics_draw_histories", in2out(_draw_from_terms), *EVERY_MODE, position=0.05)


@_logprob.register(HistoriesRV)
def _log_density(op: HistoriesRV, values: Sequence[Tensor], *inputs: Tensor, **_: object) -> Tensor:
    """(person,), weighted."""
    value, terms = values[0], op.terms(inputs).values()
    if not isinstance(value, Constant):
        return _log_likelihood(op.evaluator, op.histories).of(*terms, value)[0]
    # A constant input would be written into PyTensor's cache on disk, and these are health records.
    if np.array_equal(value.data, op.histories.observed):
        return op.log_likelihood.of(*terms)[0]
    return _log_likelihood(op.evaluator, LocalParts([op.histories.as_shard(value.data)])).of(*terms)[0]


def _log_likelihood(evaluator: Evaluator, people: LocalParts | Histories) -> Callback:
    """From the terms to each person's weighted log-likelihood. With `Histories`, their ages are one more input."""
    weight, count = evaluator.weight, len(evaluator.names)

    def one_pass(inputs: Sequence[Floats], factor: Floats) -> tuple[Floats, Floats]:
        shards = people if isinstance(people, LocalParts) else LocalParts([people.as_shard(inputs[-1])])
        return evaluator.log_likelihood(shards, inputs[:count], factor)

    def forward(*inputs: Floats) -> list[Floats]:
        by_person, gradient = one_pass(inputs, weight)
        return [weight * by_person, gradient]

    def backward(factor: Floats, of_sum: Floats, *inputs: Floats) -> list[Floats]:
        # The pass that gave the values gave the gradient of their sum too. Only unequal factors need another.
        is_sum = (factor == factor[0]).all()
        return evaluator.by_term(factor[0] * of_sum if is_sum else one_pass(inputs, factor * weight)[1])

    gradient = Callback(backward, [evaluator.layout.shapes[name] for name in evaluator.names])
    shapes, data = [weight.shape, (evaluator.layout.size,)], int(isinstance(people, Histories))
    return Callback(forward, shapes, lambda given, got, factor: gradient.of(factor, got[1], *given), data)


def observe(origin: Origin, parameters: Mapping[str, Tensor]) -> None:
    """Declare `histories`, and each person's `log_likelihood`."""
    op = HistoriesRV(origin, parameters)
    variable = op.make_node(shared_rng(seed=None), op.draw.number, *parameters.values()).outputs[1]
    pm.modelcontext(None).register_rv(variable, "histories", observed=op.histories.observed, dims=("person", "disease"))
    unrecorded("log_likelihood", op.log_likelihood.of(*terms_behind(parameters).values())[0], parameters, ("person",))


def histories_of(declared: pm.Model) -> Tensor:
    """The observed histories of a model that `to_pymc` declared."""
    found = [each for each in getattr(declared, "observed_RVs", ()) if isinstance(each.owner.op, HistoriesRV)]
    if len(found) != 1:
        raise DxtopicsError("Give a PyMC model that began as TopicModel.to_pymc(), and still observes its histories.")
    return found[0]
