"""The likelihood of cases, and the drawing of new ones, as PyTensor Ops around compiled functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.raise_op import Assert
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached, source_digest
from dxtopics.inference.networks.compiled.circuit import Circuit, case_log_likelihoods, total_and_counts

# A part of a PyTensor graph. PyTensor's own annotations say too little to be checked.
type Symbolic = Any

_only_the_sum = Assert("Only the gradient of the summed log-likelihood is available, not that of single cases.")


class _CompiledOp(Op):
    """An Op that is one function of arrays under every backend. Only its first input can have a gradient."""

    __props__ = ()
    body: Callable[..., object]
    output_types: tuple[pt.TensorType, ...]

    def make_node(self, *inputs: Symbolic) -> Symbolic:
        return Apply(self, list(map(pt.as_tensor_variable, inputs)), [kind() for kind in self.output_types])

    def perform(self, node: Symbolic, inputs: Symbolic, outputs: Symbolic) -> None:
        found = type(self).body(*inputs)
        for cell, value in zip(outputs, found if isinstance(found, tuple) else [found], strict=True):
            cell[0] = value

    def connection_pattern(self, node: Symbolic) -> list[list[bool]]:
        return [[at == 0] * len(node.outputs) for at in range(len(node.inputs))]


@register_funcify_default_op_cache_key(_CompiledOp)
def _compile(op: _CompiledOp, **_: object) -> tuple[Callable[..., object], int]:
    # PyTensor keeps the compiled code until the digest changes.
    return njit(type(op).body), source_digest(__name__)


class TotalLikelihood(_CompiledOp):
    """From the logs of the table entries and a circuit's fields: the log-likelihood of all cases, and its gradient."""

    output_types = (pt.dscalar, pt.dvector)

    @staticmethod
    def body(log_entries: Floats, *circuit: Symbolic) -> tuple[Floats, Floats]:
        total, counts = total_and_counts(log_entries.copy(), Circuit(*circuit))
        return np.asarray(total), counts

    def pullback(self, inputs: Symbolic, outputs: Symbolic, cotangents: Symbolic) -> list[Symbolic]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The likelihood of the cases has no second derivatives.")
        return [cotangents[0] * outputs[1], *(DisconnectedType()() for _ in inputs[1:])]


class CaseLikelihoods(_CompiledOp):
    """From the same inputs as `TotalLikelihood`: the log-likelihood of each case."""

    output_types = (pt.dvector,)

    @staticmethod
    def body(log_entries: Floats, *circuit: Symbolic) -> Floats:
        return case_log_likelihoods(log_entries.copy(), Circuit(*circuit))

    def infer_shape(self, *arguments: Symbolic) -> list[Symbolic]:
        return [Circuit(*arguments[-1][1:]).which]

    def pullback(self, inputs: Symbolic, outputs: Symbolic, cotangents: Symbolic) -> list[Symbolic]:
        (factors,) = cotangents
        factor = _only_the_sum(factors[0], pt.all(pt.eq(factors, factors[0])))
        return [factor * TotalLikelihood().make_node(*inputs).outputs[1], *(DisconnectedType()() for _ in inputs[1:])]


@register_canonicalize
@node_rewriter([Sum])
def _sum_in_the_circuit(graph: Symbolic, node: Symbolic) -> list[Symbolic] | None:
    """Samplers need only the total, whose cost does not grow with the number of cases as listing them does."""
    source = node.inputs[0].owner
    if source is None or not isinstance(source.op, CaseLikelihoods) or node.outputs[0].ndim:
        return None
    return [TotalLikelihood().make_node(*source.inputs).outputs[0]]


@cached
def _draw_states(entries: Floats, uniforms: Floats, scope_start: Ints, scope: Ints, sizes: Ints) -> Ints:
    """Turn (case, node) uniform numbers into states, with nodes and tables in the order of `Factors`."""
    states, first_entry = np.empty(uniforms.shape, np.int64), 0
    for node in range(len(sizes)):
        parents, n_rows = scope[scope_start[node] : scope_start[node + 1] - 1], 1
        for parent in parents:
            n_rows *= sizes[parent]
        for case in range(len(states)):
            row = 0
            for parent in parents:
                row = row * sizes[parent] + states[case, parent]
            state, left = 0, uniforms[case, node]
            while state < sizes[node] - 1 and left >= entries[first_entry + row * sizes[node] + state]:
                left -= entries[first_entry + row * sizes[node] + state]
                state += 1
            states[case, node] = state
        first_entry += n_rows * sizes[node]
    return states


class DrawStates(_CompiledOp):
    """`_draw_states` in a graph."""

    output_types = (pt.lmatrix,)

    @staticmethod
    def body(entries: Floats, uniforms: Floats, scope_start: Ints, scope: Ints, sizes: Ints) -> Ints:
        return _draw_states(entries, uniforms, scope_start, scope, sizes)

    def infer_shape(self, *arguments: Symbolic) -> list[Symbolic]:
        return [arguments[-1][1]]
