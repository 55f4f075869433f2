"""Cutting a network down to what one query needs."""

import numpy as np
from numba import njit

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.inference.networks.compiled.passes import Factors, Offsets, factor_strides, fill_offsets, lean

# Which factors a query needs: those for its marginals, those for the probability of the evidence too, or all.
FOR_MARGINALS, FOR_PROBABILITY, EVERYTHING = 0, 1, 2
_SWEEPS = 4  # over all tables, in `rule_out`; stopping early costs only speed


@njit(inline="always")
def _root(link: Ints, node: int) -> int:
    """The node that stands for the connected part that `node` is in, as in union-find."""
    while link[node] != node:
        link[node] = link[link[node]]
        node = link[node]
    return node


@cached
def select_factors(factors: Factors, evidence: Ints, column: Ints, need: int) -> Ints:
    """Flag the factors that a query needs.

    A node that is an ancestor of neither the evidence nor the query sums to 1, so its table is never needed. If only
    marginals are wanted, a part that the evidence cuts off from the query is a constant factor, which cancels. Of such
    a part, only the tables whose zeros could make the evidence impossible are kept.
    """
    scope_start, scope = factors.scope_start, factors.scope
    n_nodes, n_factors = len(evidence), len(factors.floor)
    active, link = np.zeros(n_factors, np.int64), np.empty(n_nodes, np.int64)
    for node in range(n_nodes):
        link[node] = node
    for factor in range(n_factors - 1, -1, -1):
        if need == EVERYTHING or factor >= n_nodes or active[factor] or evidence[factor] >= 0 or column[factor] >= 0:
            active[factor], root = 1, -1
            for at in range(scope_start[factor], scope_start[factor + 1]):
                active[scope[at]] = 1
                if need == FOR_MARGINALS and evidence[scope[at]] < 0:
                    other = _root(link, scope[at])
                    link[other] = root = other if root < 0 else root
    if need != FOR_MARGINALS:
        return active

    is_asked, is_constrained = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.int64)
    for node in range(n_nodes):
        if column[node] >= 0:
            is_asked[_root(link, node)] = 1
    for factor in range(n_factors - 1, -1, -1):
        if not active[factor]:
            continue
        if factor >= n_nodes:
            is_needed = True
        elif evidence[factor] >= 0:
            is_needed = factors.state_has_zero[factors.state_start[factor] + evidence[factor]]
        else:
            is_needed = is_constrained[factor] > 0 and factors.has_zero[factor]
        for at in range(scope_start[factor], scope_start[factor + 1]):
            is_needed |= evidence[scope[at]] < 0 and is_asked[_root(link, scope[at])] > 0
        active[factor] = is_needed
        for at in range(scope_start[factor], scope_start[factor + 1]):
            is_constrained[scope[at]] |= is_needed
    return active


@lean
def _find_hits(values: Floats, outer: Offsets, inner: Offsets, outer_hit: Ints, inner_hit: Ints) -> None:
    """Flag each outer and each inner offset that is part of some positive entry."""
    for i in range(len(inner)):
        inner_hit[i] = 0
    for o in range(len(outer)):
        source, any_hit = values[np.int64(outer[o]) :], 0
        for i in range(len(inner)):
            hit = source[inner[i]] > 0
            inner_hit[i] |= hit
            any_hit |= hit
        outer_hit[o] = any_hit


@lean
def _keep_hit_states(hits: Ints, step: int, n_states: int, states: Ints) -> int:
    """Move to the front, and count, the `states` that have a flag in `hits`, where their axis has the stride `step`."""
    kept = 0
    for state in range(n_states):
        block, any_hit = state * step, 0
        while block < len(hits) and not any_hit:
            for i in range(block, block + step):
                any_hit |= hits[i]
            block += step * n_states
        if any_hit:
            states[kept] = states[state]
            kept += 1
    return kept


@lean
def rule_out(
    factors: Factors, active: Ints, size: Ints, live: Ints, stride: Ints, outer: Offsets, inner: Offsets, work: Ints
) -> bool:
    """Remove from `live` the states for which a table has only zeros left. Return False if a node has none left."""
    n_nodes, n_factors = len(size), len(factors.floor)
    changed_at, checked_at, outer_hit = work, work[n_nodes:], work[n_nodes + n_factors :]
    inner_hit = outer_hit[len(outer) :]
    for at in range(n_nodes + n_factors):
        work[at] = 0
    # A table is looked at again only if one of its nodes has lost a state since. The clock ticks at each loss.
    clock = 1
    for sweep in range(_SWEEPS):
        started = clock
        for turn in range(n_factors):
            factor = turn if sweep % 2 == 0 else n_factors - 1 - turn
            if not factors.has_zero[factor] or not active[factor]:
                continue
            axes = factors.scope[factors.scope_start[factor] : factors.scope_start[factor + 1]]
            is_due = False
            for variable in axes:
                is_due |= changed_at[variable] >= checked_at[factor]
            if not is_due:
                continue
            base = factor_strides(factors, factor, size, live, stride)
            n_outer, n_inner = fill_offsets(axes, size, stride, live, factors.state_start, outer, inner)
            _find_hits(factors.values[base:], outer[:n_outer], inner[:n_inner], outer_hit, inner_hit)
            # The fastest axes make up the inner offsets, and the others the outer ones.
            hits, count, step = inner_hit, n_inner, 1
            for at in range(len(axes) - 1, -1, -1):
                variable = axes[at]
                if size[variable] == 1:
                    continue
                if step == count:
                    hits, count, step = outer_hit, n_outer, 1
                kept = _keep_hit_states(hits[:count], step, size[variable], live[factors.state_start[variable] :])
                step *= size[variable]
                if kept == 0:
                    return False
                if kept < size[variable]:
                    size[variable], changed_at[variable] = kept, clock
                    clock += 1
            checked_at[factor] = clock
        if clock == started:
            break
    return True
