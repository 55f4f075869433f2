"""The kernel, and the drawing of histories, as PyTensor Ops."""

import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
import pytensor.tensor as pt
from numba.extending import overload
from pytensor.compile.sharedvalue import shared
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import basic as dispatch
from pytensor.raise_op import Assert

from dxtopics.arrays import Floats
from dxtopics.compiling import source_digest
from dxtopics.models.topics.compiled.kernel import run_kernel
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.sums import GRADIENT
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people.shard import Shard

_N_TABLES = len(Tables._fields)
_FIRST_OF_SHARD = _N_TABLES + 1
_only_the_sum = Assert("Only the gradient of the summed log-likelihood is available, not that of single people.")


class ValueAndGradient(Op):
    """An Op whose first output is a value, and whose others are its gradient for the leading inputs."""

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[row < len(node.outputs) - 1] * len(node.outputs) for row in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            raise NotImplementedError("The topic model's likelihood has no second derivatives in PyTensor.")
        factors = pt.atleast_1d(cotangents[0])
        factor = _only_the_sum(factors[0], pt.all(pt.eq(factors, factors[0])))
        data = [DisconnectedType()() for _ in inputs[len(outputs) - 1 :]]
        return [factor * gradient for gradient in outputs[1:]] + data


class LogLikelihood(ValueAndGradient):
    """One pass of the kernel: each person's weighted log-likelihood, and the gradient of their sum.

    Its inputs are the fields of `Tables`, the topic basis, and the fields of `Shard`.
    """

    __props__ = ("width",)

    def __init__(self, width: int) -> None:
        self.width = width

    def make_node(self, *inputs: Any) -> Any:
        given = [pt.as_tensor_variable(each) for each in inputs]
        tables = [table.astype("float64") for table in given[:_N_TABLES]]
        return Apply(self, tables + given[_N_TABLES:], [pt.dvector(), *(table.type() for table in tables)])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        shapes = arguments[-1]
        return [Shard(*shapes[_FIRST_OF_SHARD:]).row, *shapes[:_N_TABLES]]

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, _evaluator(self.width)(*inputs), strict=True):
            cell[0] = value


def _copies(arrays: tuple[Floats, ...]) -> tuple[Floats, ...]:
    """Constants reach compiled code read-only. Copies have the types that the cached kernel was compiled for."""
    return tuple(array.copy() for array in arrays)


@overload(_copies)
def _compile_copies(arrays):  # type: ignore[no-untyped-def]
    if len(arrays) == 0:
        return lambda arrays: ()
    return lambda arrays: (arrays[0].copy(),) + _copies(arrays[1:])  # noqa: RUF005


def _evaluator(width: int) -> Callable[..., tuple[Floats, ...]]:
    """The body of `LogLikelihood`, which runs as Python or compiled."""
    lanes = (0,) * width

    def evaluate(*inputs: Any) -> tuple[Floats, ...]:
        tables, people = Tables(*_copies(inputs[:_N_TABLES])), Shard(*inputs[_FIRST_OF_SHARD:])
        result = run_kernel(lanes, tables, inputs[_N_TABLES].copy(), people, GRADIENT)
        weighted = np.empty(len(people.row))
        for i in range(len(weighted)):
            weighted[people.row[i]] = people.weight[i] * result.log_likelihood[i]
        return (weighted,) + result.gradient[:]  # noqa: RUF005

    return evaluate


@dispatch.register_funcify_default_op_cache_key(LogLikelihood)
def _compile_log_likelihood(op: LogLikelihood, **_: Any) -> Any:
    return dispatch.numba_njit(_evaluator(op.width), fastmath=False), source_digest(__name__)


def log_likelihood_of(people: Shard, design: Design) -> Callable[[Tables], Any]:
    """The function from PyTensor tables to each person's weighted log-likelihood, in the cohort's order."""
    # Constants would be written into PyTensor's cache on disk, and these are health records.
    arrays = [shared(np.ascontiguousarray(values), borrow=True) for values in people]
    op = LogLikelihood(len(lanes_for(design.n_topics)))
    return lambda tables: op.make_node(*tables, design.topic_basis, *arrays).outputs[0]


class PythonOp(Op):
    """An Op that calls back into Python under every backend. Graphs that hold one are never cached on disk."""


_python_ops: WeakValueDictionary[int, PythonOp] = WeakValueDictionary()


class _Handle:
    """Stands for an Op in compiled code. numba would pickle the Op into it, people and all, to copy at every call."""

    def __init__(self, op: PythonOp) -> None:
        self.key = uuid4().int
        _python_ops[self.key] = op

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        _python_ops[self.key].perform(node, inputs, output_storage)


@dispatch.numba_funcify.register(PythonOp)
def _call_python(op: PythonOp, node: Any, **_: Any) -> Any:
    bare_node = SimpleNamespace(outputs=[output.type() for output in node.outputs])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return dispatch.generate_fallback_impl(_Handle(op), bare_node)


class DrawHistories(PythonOp):
    """`draw(tables, rng)`, from the fields of `Tables` and a seed."""

    def __init__(self, draw: Callable[[Tables, np.random.Generator], Any], shape: Sequence[int]) -> None:
        self.draw, self.shape = draw, tuple(shape)

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, [pt.as_tensor_variable(each) for each in inputs], [pt.dmatrix(shape=self.shape)])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        tables = Tables(*(np.array(table, dtype=float, order="C") for table in inputs[:-1]))
        output_storage[0][0] = self.draw(tables, np.random.default_rng(int(inputs[-1])))
