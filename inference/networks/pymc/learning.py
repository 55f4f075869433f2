"""A network's tables as Dirichlet variables in PyMC, learned from cases with missing cells."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from dxtopics.compiling import source_digest
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.compiled import DEFAULT_MEMORY_GB, ENTRIES_PER_GB, Posterior, compile_network
from dxtopics.inference.networks.pymc import circuit
from dxtopics.inference.networks.pymc.circuit import build_circuit, evaluate
from dxtopics.models.networks.cases import Cases, CodedCases, code_cases, evidence_of, impossible_cases
from dxtopics.models.networks.evidence import impossible
from dxtopics.models.networks.names import resolve_all
from dxtopics.models.networks.network import Network, is_deterministic, variable_name
from dxtopics.models.networks.table import table_of


class CasesLikelihood(Op):
    """`circuit.evaluate` in a PyTensor graph: the log-likelihood and its gradient from one pass."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply[Any]:
        return Apply(self, [pt.as_tensor_variable(value) for value in inputs], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, outputs[1][0] = evaluate(*inputs)
        outputs[0][0] = np.asarray(value)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True]] + [[False, False]] * 3

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The likelihood of the cases has no second derivatives.")
        return [cotangents[0] * outputs[1], *(DisconnectedType()() for _ in range(3))]


@register_funcify_default_op_cache_key(CasesLikelihood)
def _compiled_likelihood(op: CasesLikelihood, node: Any, **kwargs: Any) -> tuple[Any, int]:
    @njit
    def likelihood(log_entries: Any, blocks: Any, operands: Any, weights: Any) -> Any:
        value, gradient = evaluate(log_entries, blocks, operands, weights)
        return np.asarray(value), gradient

    # PyTensor keeps the compiled code until this number changes.
    return likelihood, source_digest(__name__)


def learning_model(network: Network, cases: Cases, learn: str | Iterable[str] | None, prior_cases: float) -> pm.Model:
    """See `Network.to_pymc`."""
    if not 0 <= prior_cases < math.inf:
        raise DxtopicsError(f"`prior_cases` is a number of cases, zero or more, not {prior_cases!r}.")
    tables = network.tables
    if learn is None:
        learn = [node for node, table in tables.items() if not (table.given and is_deterministic(table))]
    learned = {node for node in resolve_all(learn, tables, "node") if tables[node].values.shape[-1] > 1}
    if not learned:
        raise DxtopicsError("There is no table to learn. Name at least one node of two or more states in `learn`.")
    coded = code_cases(network.states, cases)
    if not len(coded.which):
        raise DxtopicsError("The table of cases has no rows.")
    compiled = compile_network(network)
    in_order = coded.distinct[:, np.argsort(compiled.numbers(network))]
    likelihood = build_circuit(compiled, in_order, np.bincount(coded.which))
    _refuse_impossible(network, learned, coded, likelihood)

    # Rows of one length share a Dirichlet variable. A variable for each table would take seconds each to compile.
    groups: dict[int, list[str]] = {}
    for node in filter(learned.__contains__, tables):
        groups.setdefault(tables[node].values.shape[-1], []).append(node)
    fixed = [node for node in tables if node not in learned]
    with pm.Model(coords={variable_name(node): states for node, states in network.states.items()}) as model:
        log_entries = []
        for width, nodes in groups.items():
            rows = [tables[node].values.reshape(-1, width) for node in nodes]
            stacked = pm.Dirichlet(f"rows_of_{width}", 1 + prior_cases * np.vstack(rows))
            log_entries.append(pt.log(stacked).ravel())
            for node, part, stop in zip(nodes, rows, np.cumsum(list(map(len, rows))), strict=True):
                own = stacked[np.arange(stop - len(part), stop).reshape(tables[node].values.shape[:-1])]
                pm.Deterministic(f"p_{variable_name(node)}", own, dims=list(map(variable_name, tables[node].axes)))
        if fixed:
            with np.errstate(divide="ignore"):
                log_entries.append(np.log(np.concatenate([tables[node].values.ravel() for node in fixed])))
        bounds = compiled.factors.value_start
        order = compiled.numbers(itertools.chain(*groups.values(), fixed))
        likelihood = likelihood.with_entries(np.concatenate([np.arange(bounds[n], bounds[n + 1]) for n in order]))
        # A Potential leaves no `observed_data`, so the draws can be shared without the cases.
        node_of_op = CasesLikelihood().make_node(pt.concatenate(log_entries), *likelihood)
        pm.Potential("likelihood_of_cases", node_of_op.outputs[0])
    return model


def _refuse_impossible(network: Network, learned: set[str], cases: CodedCases, likelihood: circuit.Circuit) -> None:
    """Refuse cases that the fixed tables rule out, whatever the learned ones turn out to be."""
    widest = Network(
        table_of(table.states, np.ones_like(table.values), table.given) if node in learned else table
        for node, table in network.tables.items()
    )
    compiled = compile_network(network).with_tables_of(widest)
    with np.errstate(divide="ignore"):
        if evaluate(np.log(compiled.factors.values), *likelihood)[0] > -np.inf:
            return

    def is_impossible(evidence: Any) -> bool:
        return Posterior(compiled, evidence, DEFAULT_MEMORY_GB * ENTRIES_PER_GB).log_probability == -np.inf

    text, case = impossible_cases(
        cases, np.array([is_impossible(evidence_of(network._states, c)) for c in cases.distinct])
    )
    cause = impossible(network.states, evidence_of(network._states, case), is_impossible)
    raise DxtopicsError(f"{text} {cause} To let the cases overrule a fixed table, name its node in `learn`.")
