"""A network's tables as Dirichlet variables in PyMC, learned from cases with missing cells."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import extract_obs_data
from pytensor.compile.sharedvalue import shared
from pytensor.tensor.shape import specify_shape

from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.circuit import Circuit, build_circuit, case_log_likelihoods, logs
from dxtopics.inference.networks.compiled.compiled import (
    DEFAULT_MEMORY_GB,
    ENTRIES_PER_GB,
    CompiledNetwork,
    Posterior,
    compile_network,
)
from dxtopics.inference.networks.pymc.ops import CaseLikelihoods, DrawStates, Symbolic
from dxtopics.models.networks.cases import (
    MISSING,
    Cases,
    CodedCases,
    code_cases,
    distinct_rows,
    evidence_of,
    impossible_cases,
)
from dxtopics.models.networks.draws import CASES, N_STATES, free_name, table_name, variable_name
from dxtopics.models.networks.evidence import Evidence, impossible
from dxtopics.models.networks.names import resolve_all
from dxtopics.models.networks.network import Network, is_deterministic
from dxtopics.models.networks.table import Table, table_of


def learning_model(network: Network, cases: Cases, learn: str | Iterable[str] | None, prior_cases: float) -> pm.Model:
    """See `Network.to_pymc`."""
    if not 0 <= prior_cases < math.inf:
        raise DxtopicsError(f"`prior_cases` is a number of cases, zero or more, not {prior_cases!r}.")
    tables = network.tables
    if learn is None:
        logical = {node for node, table in tables.items() if table.given and is_deterministic(table)}
        learn = tables.keys() - logical - network._intervened
    learned = {node for node in resolve_all(learn, tables, "node") if tables[node].values.shape[-1] > 1}
    if not learned:
        raise DxtopicsError("There is no table to learn. Name at least one node of two or more states in `learn`.")
    coded = code_cases(network.states, cases)
    if not len(coded.which):
        raise DxtopicsError("The table of cases has no rows.")
    compiled = compile_network(network)
    circuit = build_circuit(compiled, coded)
    _refuse_impossible(network, learned, coded, circuit)

    coords = {variable_name(node): states for node, states in network.states.items()}
    dims = free_name("case", coords), free_name("node", coords)
    with pm.Model(coords={**coords, dims[0]: np.arange(len(coded.which)), dims[1]: network.nodes}) as model:
        pm.Data(free_name(N_STATES, coords), np.array([len(each) for each in coords.values()]), dims=dims[1])
        variables = _dirichlet_tables({node: table for node, table in tables.items() if node in learned}, prior_cases)
        for node, table in tables.items():
            if node not in learned:
                fixed = pm.Data(table_name(node), table.values.copy(), dims=_dims(table))
                variables[node] = specify_shape(fixed, table.values.shape)
        # The likelihood reads the named tables, so that `pm.do` on one of them changes it.
        entries = pt.concatenate([variables[node].ravel() for node in compiled.names])
        _observe(free_name(CASES, coords), dims, compiled, entries, coded, circuit)
    return model


def _dims(table: Table) -> list[str]:
    return [variable_name(axis) for axis in table.axes]


def _dirichlet_tables(tables: dict[str, Table], prior_cases: float) -> dict[str, Symbolic]:
    """Rows of one length share a Dirichlet variable. A variable for each table would take seconds each to compile."""
    groups: dict[int, dict[str, Table]] = {}
    for node, table in tables.items():
        groups.setdefault(table.values.shape[-1], {})[node] = table
    variables = {}
    for width, group in groups.items():
        rows = np.vstack([table.values.reshape(-1, width) for table in group.values()])
        stacked = pm.Dirichlet(f"rows_of_{width}", 1 + prior_cases * rows).ravel()
        sizes = [table.values.size for table in group.values()]
        parts = pt.split(stacked, sizes, n_splits=len(sizes)) if len(sizes) > 1 else [stacked]
        for (node, table), part in zip(group.items(), parts, strict=True):
            variables[node] = pm.Deterministic(table_name(node), part.reshape(table.values.shape), dims=_dims(table))
    return variables


def _observe(
    name: str,
    dims: tuple[str, str],
    compiled: CompiledNetwork,
    entries: Symbolic,
    cases: CodedCases,
    circuit: Circuit,
) -> None:
    """Declare the cases, as positions of states. Missing cells are summed out of the density, and stay so in draws."""
    observed, factors = cases.distinct[cases.which], compiled.factors
    in_network_order = np.argsort(compiled.columns)

    def dist(entries: Symbolic, is_missing: Symbolic, size: Symbolic) -> Symbolic:
        uniforms = pm.Uniform.dist(size=observed.shape)
        states: Symbolic = DrawStates()(entries, uniforms, factors.scope_start, factors.scope, compiled.sizes)
        return pt.switch(is_missing, MISSING, states[:, in_network_order])

    def logp(value: Symbolic, entries: Symbolic, is_missing: Symbolic) -> Symbolic:
        own, codes = circuit, extract_obs_data(value)
        if not np.array_equal(codes, observed):  # as after `pm.observe`
            if not np.all((codes >= MISSING) & (codes < compiled.sizes[in_network_order])):
                raise DxtopicsError(f"Each cell of `{name}` must be the position of a state, or {MISSING} if missing.")
            own = build_circuit(compiled, CodedCases(*distinct_rows(codes), pd.RangeIndex(len(codes))))
        # Constants would be written into PyTensor's cache on disk, and these are health records.
        return CaseLikelihoods()(pt.log(entries), *(shared(field, borrow=True) for field in own))

    pm.CustomDist(
        name,
        entries,
        shared(observed == MISSING),
        dist=dist,
        logp=logp,
        signature="(e),(n)->(n)",
        observed=observed,
        dims=dims,
    )


def _refuse_impossible(network: Network, learned: set[str], cases: CodedCases, circuit: Circuit) -> None:
    """Refuse cases that the fixed tables rule out, whatever the learned ones turn out to be."""
    widest = Network(
        table_of(table.states, np.ones_like(table.values), table.given) if node in learned else table
        for node, table in network.tables.items()
    )
    compiled = compile_network(network).with_tables_of(widest)
    ruled_out = np.zeros(len(cases.distinct), bool)
    ruled_out[cases.which] = np.isneginf(case_log_likelihoods(logs(compiled.factors.values), circuit))
    if not ruled_out.any():
        return

    def is_impossible(evidence: Evidence) -> bool:
        return Posterior(compiled, evidence, DEFAULT_MEMORY_GB * ENTRIES_PER_GB).log_probability == -np.inf

    text, case = impossible_cases(cases, ruled_out)
    cause = impossible(network.states, evidence_of(network.states, case), is_impossible)
    raise DxtopicsError(f"{text} {cause} To let the cases overrule a fixed table, name its node in `learn`.")
