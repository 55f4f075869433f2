"""The compiled propagation kernel.

Every query gets a junction tree of its own, which costs far less to build than it saves:

1. Tables that cannot change the answer are dropped.
2. Observed states are sliced out, and so is every state that the zeros of some table rule out.
3. What is left is eliminated in the network's stored order or, if that is costly, in a better one.
4. Collecting turns each bucket into P(its variable | its other members, evidence), and distributing into their joint.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.inference.networks.compiled.elimination import Buckets, bucket_tree
from dxtopics.inference.networks.compiled.ordering import ATTEMPT_COST, HOPELESS, MAX_ATTEMPTS, RULES, greedy_order
from dxtopics.inference.networks.compiled.passes import (
    INNER,
    LOG_MAX,
    LOG_SUM,
    PLAIN,
    SAFE_PRODUCT,
    Factors,
    Offsets,
    absorb,
    factor_strides,
    fill_offsets,
    lean,
    log_sum_out,
    message_strides,
    project,
    sum_out,
    weigh,
)
from dxtopics.inference.networks.compiled.pruning import EVERYTHING, FOR_MARGINALS, rule_out, select_factors


class Tree(NamedTuple):
    """One query's junction tree after propagation."""

    log_probability: float  # of the evidence: -inf if it is impossible, NaN if the tree was too large
    buckets: Buckets
    size: Ints  # (node,): how many states are still possible; 0 for a dropped node
    live: Ints  # those states, from each node's `state_start` on
    start: Ints  # (2 * bucket + 1,): where in `tables` each bucket begins, and then its message
    tables: Floats


class _Scratch(NamedTuple):
    stride: Ints  # (node,)
    every: Ints  # as `live`, but 0, 1, 2, ...: a message holds live states only
    outer: Offsets  # see `fill_offsets`
    inner: Offsets


@njit(inline="always")
def _enter(factors: Factors, active: Ints, evidence: Ints, size: Ints, live: Ints, every: Ints) -> tuple[int, int]:
    """List the states of each node of an active factor. Returns the largest factor's size, and the most states."""
    state_start, value_start = factors.state_start, factors.value_start
    scope_start, scope = factors.scope_start, factors.scope
    largest = most_states = 1
    for factor in range(len(active)):
        if not active[factor]:
            continue
        largest = max(largest, value_start[factor + 1] - value_start[factor])
        for at in range(scope_start[factor], scope_start[factor + 1]):
            node = scope[at]
            if size[node] == 0:
                first = state_start[node]
                size[node] = state_start[node + 1] - first if evidence[node] < 0 else 1
                most_states = max(most_states, size[node])
                for state in range(size[node]):
                    every[first + state] = state
                    live[first + state] = state if evidence[node] < 0 else evidence[node]
    return largest, most_states


@lean
def _free_scopes(
    factors: Factors, active: Ints, size: Ints, live: Ints, stride: Ints, start: Ints, free: Ints
) -> float:
    """Pack each active factor's unfixed nodes. Returns the log of the product of the factors that have none."""
    log_constant, count = 0.0, 0
    for factor in range(len(active)):
        if active[factor]:
            for at in range(factors.scope_start[factor], factors.scope_start[factor + 1]):
                if size[factors.scope[at]] > 1:
                    free[count] = factors.scope[at]
                    count += 1
            if count == start[factor]:
                log_constant += np.log(factors.values[factor_strides(factors, factor, size, live, stride)])
        start[factor + 1] = count
    return log_constant


@lean
def _lay_out(buckets: Buckets, size: Ints, column: Ints, need: int, start: Ints, asked: Ints, kept: Ints) -> None:
    """Fill `Tree.start`. Flag as `asked` the buckets from a wanted node to its root, and as `kept` those read later."""
    members = buckets.members
    for bucket in range(len(asked)):
        entries = 1
        for at in range(1, buckets.width[bucket]):
            entries *= size[members[bucket, at]]
        start[2 * bucket + 1] = start[2 * bucket] + entries * size[members[bucket, 0]]
        start[2 * bucket + 2] = start[2 * bucket + 1] + entries
        if asked[bucket] or column[members[bucket, 0]] >= 0:
            asked[bucket] = asked[max(bucket, buckets.parent[bucket])] = 1
        kept[bucket] = asked[bucket] or need != FOR_MARGINALS


@lean
def _collect(
    factors: Factors, values: Floats, tree: Tree, kept: Ints, mode: int, message_floor: Floats, scratch: _Scratch
) -> float:
    """Send every message inwards, and turn the `kept` buckets into conditionals.

    Returns the log of the total, or NaN if plain numbers might underflow. Rescaling would be no cure for that: an entry
    lost to underflow in one product can be the one that later evidence favours.
    """
    _, buckets, size, live, start, tables = tree
    stride, every, outer, inner = scratch
    members, width, log_total = buckets.members, buckets.width, 0.0
    for bucket in range(len(width)):
        axes = members[bucket, : width[bucket]]
        table = tables[start[2 * bucket] : start[2 * bucket + 1]]
        message = tables[start[2 * bucket + 1] : start[2 * bucket + 2]]
        floor, item = 1.0, buckets.first_input[bucket]
        while item >= 0:
            child = item - len(factors.floor)
            if child < 0:
                for node in axes:
                    stride[node] = 0
                source, states = values[factor_strides(factors, item, size, live, stride) :], live
                floor *= factors.floor[item]
            else:
                message_strides(axes, members[child, : width[child]], size, stride)
                source, states = tables[start[2 * child + 1] :], every
                floor *= message_floor[child]
            n_outer, n_inner = fill_offsets(axes, size, stride, states, factors.state_start, outer, inner)
            absorb(table, source, outer[:n_outer], inner[:n_inner], item == buckets.first_input[bucket], mode)
            item = buckets.next_input[item]
        if mode != PLAIN:
            log_sum_out(table, message, mode)
            log_scale, message_floor[bucket] = message[0] if width[bucket] == 1 else 0.0, 1.0
        elif floor < SAFE_PRODUCT:
            return np.nan
        else:
            log_scale, message_floor[bucket] = sum_out(table, message, kept[bucket] > 0)
        log_total += log_scale
    return log_total


@lean
def _distribute(state_start: Ints, tree: Tree, asked: Ints, column: Ints, marginals: Floats, scratch: _Scratch) -> None:
    """Turn the `asked` buckets into joint distributions, from the roots outwards, and read the marginals off."""
    _, buckets, size, live, start, tables = tree
    stride, every, outer, inner = scratch
    members, width = buckets.members, buckets.width
    for bucket in range(len(width) - 1, -1, -1):
        if not asked[bucket]:
            continue
        message = tables[start[2 * bucket + 1] : start[2 * bucket + 2]]
        parent, node = buckets.parent[bucket], members[bucket, 0]
        if parent < 0:
            message[0] = 1.0
        else:
            axes = members[parent, : width[parent]]
            message_strides(axes, members[bucket, : width[bucket]], size, stride)
            n_outer, n_inner = fill_offsets(axes, size, stride, every, state_start, outer, inner)
            project(tables[start[2 * parent] :], message, outer[:n_outer], inner[:n_inner])
        for state in range(size[node]):
            total = weigh(tables[start[2 * bucket] + state * len(message) :], message)
            if column[node] >= 0:
                marginals[column[node] + live[state_start[node] + state]] = min(total, 1.0)


@cached
def propagate(factors: Factors, evidence: Ints, column: Ints, marginals: Floats, need: int, max_entries: float) -> Tree:
    """Answer one query.

    Args:
        factors: The network.
        evidence: (node,) the observed state, or -1.
        column: (node,) where in `marginals`, which starts as zeros, a node's marginal goes; -1 if it is not wanted.
        marginals: The output.
        need: With `FOR_MARGINALS`, the log probability tells only whether the evidence is possible. `EVERYTHING` is
            for the most probable explanation, and takes maxima in place of sums.
        max_entries: A larger tree is returned without being propagated.
    """
    state_start, n_nodes = factors.state_start, len(evidence)
    active = select_factors(factors, evidence, column, need)
    size, stride = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.int64)
    live, every = np.empty(state_start[-1], np.int64), np.empty(state_start[-1], np.int64)
    largest, most_states = _enter(factors, active, evidence, size, live, every)
    outer, inner = np.empty(largest // INNER + INNER, np.uint64), np.empty(INNER * most_states, np.uint64)
    work = np.empty(n_nodes + len(active) + len(outer) + len(inner), np.int64)
    log_constant = 0.0 if rule_out(factors, active, size, live, stride, outer, inner, work) else -np.inf

    free_start, free = np.zeros(len(active) + 1, np.int64), np.empty(len(factors.scope), np.int64)
    log_constant += _free_scopes(factors, active, size, live, stride, free_start, free)
    buckets = bucket_tree(free_start, free, size, factors.order)
    n_buckets = len(buckets.width)
    for attempt in range(MAX_ATTEMPTS if log_constant > -np.inf else 0):
        # Search for a better order only while that takes less time than propagating in the best one so far.
        is_hopeless = attempt >= RULES and buckets.entries > HOPELESS
        if is_hopeless or (attempt + 1) * n_buckets * ATTEMPT_COST > buckets.entries:
            break
        order = np.empty(n_nodes, np.int64)
        if greedy_order(free_start, free, size, attempt, buckets.entries, order) < np.inf:
            buckets = bucket_tree(free_start, free, size, order)
    start = np.zeros(2 * n_buckets + 1, np.int64)
    if log_constant == -np.inf or buckets.entries > max_entries:
        return Tree(-np.inf if log_constant == -np.inf else np.nan, buckets, size, live, start, marginals)

    asked, kept = np.zeros(n_buckets, np.int64), np.empty(n_buckets, np.int64)
    _lay_out(buckets, size, column, need, start, asked, kept)
    tables, message_floor = np.empty(start[-1], np.float64), np.empty(n_buckets, np.float64)
    tree = Tree(np.nan, buckets, size, live, start, tables)
    scratch = _Scratch(stride, every, np.empty(len(tables) // INNER + INNER, np.uint64), inner)
    mode, values = LOG_MAX if need == EVERYTHING else PLAIN, factors.values
    # Plain numbers are fastest. If they might underflow, collect once more in logarithms.
    while True:
        if mode != PLAIN:
            values = np.empty(len(values), np.float64)
            for at in range(len(values)):
                values[at] = np.log(factors.values[at])
        log_probability = log_constant + _collect(factors, values, tree, kept, mode, message_floor, scratch)
        if mode != PLAIN or not np.isnan(log_probability):
            break
        mode = LOG_SUM

    if log_probability > -np.inf:
        _distribute(state_start, tree, asked, column, marginals, scratch)
        # A node with one possible state is in no bucket.
        for node in range(n_nodes):
            if size[node] <= 1 and column[node] >= 0:
                marginals[column[node] + (live[state_start[node]] if size[node] else evidence[node])] = 1.0
    return Tree(log_probability, buckets, size, live, start, tables)


@cached
def propagate_cases(
    factors: Factors,
    cases: Ints,
    column: Ints,
    marginals: Floats,
    log_probability: Floats,
    need: int,
    max_entries: float,
) -> int:
    """Run `propagate` for each row of `cases`, filling that row of `marginals` and `log_probability`.

    Stops at the first case whose tree is too large, and returns how many were done.
    """
    for case in range(len(cases)):
        tree = propagate(factors, cases[case], column, marginals[case], need, max_entries)
        if np.isnan(tree.log_probability):
            return case
        log_probability[case] = tree.log_probability
    return len(cases)
