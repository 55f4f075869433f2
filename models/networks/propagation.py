"""The compiled propagation kernel.

Every query gets a junction tree of its own, which costs far less to build than it saves:

1. Nodes that are ancestors of neither the evidence nor the query sum to 1, and are dropped.
2. Observed states are sliced out, and so is every state that the zeros of some table rule out.
3. What is left is eliminated in the network's stored order or, if that is costly, in a better one.
4. Collecting turns each bucket into P(its variable | its other members, evidence), and distributing into their joint.

A bucket's own variable is its slowest axis, so that summing it out runs over contiguous memory.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dxtopics.models.networks.elimination import (
    ATTEMPT_COST,
    MAX_ATTEMPTS,
    Buckets,
    Ints,
    bucket_tree,
    greedy_order,
)
from dxtopics.models.networks.table import Floats

# How a bucket is summed: as plain numbers, in logarithms, or in logarithms with the maximum for the sum.
PLAIN, LOG_SUM, LOG_MAX = 0, 1, 2
_SAFE_PRODUCT = 1e-290
_INNER = 256
_SWEEPS = 4
_FASTMATH = {"reassoc", "nsz", "nnan"}


class Factors(NamedTuple):
    """A network as arrays. Nodes are numbered parents first, and factor `v` is node `v`'s table.

    Further factors, such as soft evidence, may follow. No value is above 1.
    """

    state_start: Ints  # (node + 1,): where each node's states begin in an array of all states
    scope_start: Ints  # (factor + 1,)
    scope: Ints  # each factor's axes, slowest first
    value_start: Ints  # (factor + 1,)
    values: Floats
    floor: Floats  # (factor,): the smallest positive value
    has_zero: NDArray[np.bool_]  # (factor,)
    order: Ints  # (node,): an elimination order for the whole network


class Tree(NamedTuple):
    """One query's junction tree after propagation."""

    log_probability: float  # of the evidence: -inf if it is impossible, NaN if the tree was too large
    buckets: Buckets
    size: Ints  # (node,): how many states are still possible; 0 for a dropped node
    live: Ints  # those states, from each node's `state_start` on
    table_start: Ints  # (bucket + 1,): in `tables`, each bucket is followed by its message
    tables: Floats


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _offsets(
    axes: Ints, size: Ints, stride: Ints, states: Ints, state_start: Ints, outer: NDArray, inner: NDArray
) -> tuple[int, int]:
    """Map a table over `axes` to one with `stride`: entry (o, i) of the first is `outer[o] + inner[i]` of the second.

    Two short lists stand in for an index as long as the table, and keep the inner loops long.
    """
    total = 1
    for variable in axes:
        total *= size[variable]
    n_outer = n_inner = 1
    outer[0] = inner[0] = 0
    for at in range(len(axes) - 1, -1, -1):
        variable = axes[at]
        is_inner = n_inner < _INNER and n_inner * n_inner < 4 * total
        offsets, count = (inner, n_inner) if is_inner else (outer, n_outer)
        for state in range(size[variable] - 1, -1, -1):
            shift = stride[variable] * states[state_start[variable] + state]
            block = offsets[state * count :]
            for entry in range(count):
                block[entry] = offsets[entry] + shift
        if is_inner:
            n_inner *= size[variable]
        else:
            n_outer *= size[variable]
    return n_outer, n_inner


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _factor_strides(factors: Factors, factor: int, size: Ints, live: Ints, stride: Ints) -> int:
    """Set `stride` for a factor's free variables, and return where its fixed ones put it in `values`."""
    base, step = factors.value_start[factor], 1
    for at in range(factors.scope_start[factor + 1] - 1, factors.scope_start[factor] - 1, -1):
        variable = factors.scope[at]
        first = factors.state_start[variable]
        if size[variable] > 1:
            stride[variable] = step
        else:
            stride[variable] = 0
            base += step * live[first]
        step *= factors.state_start[variable + 1] - first
    return int(base)


@njit(cache=True, nogil=True, error_model="numpy")
def _rule_out(factors: Factors, size: Ints, live: Ints, stride: Ints, outer: NDArray, inner: NDArray) -> bool:
    """Remove from `live` the states for which a table has only zeros left. Return False if a node has none left."""
    n_nodes, n_factors = len(size), len(factors.floor)
    changed_at = np.zeros(n_nodes, np.int64)
    checked_at = np.zeros(n_factors, np.int64)
    outer_hit, inner_hit = np.empty(len(outer), np.int64), np.empty(len(inner), np.int64)
    clock = 1
    for sweep in range(_SWEEPS):
        started = clock
        for turn in range(n_factors):
            factor = turn if sweep % 2 == 0 else n_factors - 1 - turn
            if not factors.has_zero[factor] or (factor < n_nodes and size[factor] == 0):
                continue
            axes = factors.scope[factors.scope_start[factor] : factors.scope_start[factor + 1]]
            is_due = False
            for variable in axes:
                is_due |= changed_at[variable] >= checked_at[factor]
            if not is_due:
                continue
            base = _factor_strides(factors, factor, size, live, stride)
            n_outer, n_inner = _offsets(axes, size, stride, live, factors.state_start, outer, inner)
            for i in range(n_inner):
                inner_hit[i] = 0
            for o in range(n_outer):
                source, any_hit = factors.values[base + np.int64(outer[o]) :], 0
                for i in range(n_inner):
                    hit = source[inner[i]] > 0
                    inner_hit[i] |= hit
                    any_hit |= hit
                outer_hit[o] = any_hit
            hits, count, step = inner_hit, n_inner, 1
            for at in range(len(axes) - 1, -1, -1):
                variable = axes[at]
                if size[variable] == 1:
                    continue
                if step == count:
                    hits, count, step = outer_hit, n_outer, 1
                first, kept, period = factors.state_start[variable], 0, step * size[variable]
                for state in range(size[variable]):
                    block, any_hit = state * step, 0
                    while block < count and not any_hit:
                        for i in range(block, block + step):
                            any_hit |= hits[i]
                        block += period
                    if any_hit:
                        live[first + kept] = live[first + state]
                        kept += 1
                if kept == 0:
                    return False
                if kept < size[variable]:
                    size[variable], changed_at[variable] = kept, clock
                    clock += 1
                step = period
            checked_at[factor] = clock
        if clock == started:
            break
    return True


@njit(cache=True, nogil=True, error_model="numpy", fastmath=_FASTMATH, _nrt=False)
def _absorb(table: Floats, source: Floats, outer: NDArray, inner: NDArray, mode: int) -> None:
    """Multiply a smaller table into `table`."""
    n_inner = len(inner)
    for o in range(len(outer)):
        row, part = table[o * n_inner :], source[np.int64(outer[o]) :]
        if mode != PLAIN:
            for i in range(n_inner):
                row[i] += part[inner[i]]
        elif inner[-1] == 0:
            value = part[0]
            for i in range(n_inner):
                row[i] *= value
        else:
            for i in range(n_inner):
                row[i] *= part[inner[i]]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=_FASTMATH, _nrt=False)
def _project(table: Floats, target: Floats, outer: NDArray, inner: NDArray) -> None:
    """Sum `table` down to the smaller `target`."""
    n_inner = len(inner)
    for i in range(len(target)):
        target[i] = 0.0
    for o in range(len(outer)):
        row, part = table[o * n_inner :], target[np.int64(outer[o]) :]
        if inner[-1] == 0:
            total = 0.0
            for i in range(n_inner):
                total += row[i]
            part[0] += total
        else:
            for i in range(n_inner):
                part[inner[i]] += row[i]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=_FASTMATH, _nrt=False)
def _sum_out(table: Floats, message: Floats) -> tuple[float, float]:
    """Sum the slowest axis into `message` and divide it out of `table`.

    The message is scaled to a maximum of 1. Returns the log of the scale, and its smallest positive entry.
    """
    n = len(message)
    for i in range(n):
        message[i] = table[i]
    for state in range(1, len(table) // n):
        row = table[state * n :]
        for i in range(n):
            message[i] += row[i]
    for state in range(len(table) // n):
        row = table[state * n :]
        for i in range(n):
            row[i] /= max(message[i], _SAFE_PRODUCT)
    top, low = 0.0, 1e300
    for i in range(n):
        top = max(top, message[i])
        low = min(low, message[i] if message[i] > 0 else 1e300)
    if top == 0:
        return -np.inf, 1.0
    scale = 1 / top
    for i in range(n):
        message[i] *= scale
    return np.log(top), low * scale


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _log_sum_out(table: Floats, message: Floats, mode: int) -> None:
    """As `_sum_out`, from a table of logarithms to a message of logarithms and a table of plain conditionals."""
    n = len(message)
    for i in range(n):
        top, total = -np.inf, 0.0
        for at in range(i, len(table), n):
            top = max(top, table[at])
        for at in range(i, len(table), n):
            table[at] = np.exp(table[at] - top) if table[at] > -np.inf else 0.0
            total += table[at]
        for at in range(i, len(table), n):
            table[at] /= max(total, 1.0)
        message[i] = top + np.log(total) if mode == LOG_SUM else top


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _message_strides(axes: Ints, members: Ints, size: Ints, stride: Ints) -> None:
    """Set `stride`, over a bucket's `axes`, for the message of the child bucket with `members`."""
    for variable in axes:
        stride[variable] = 0
    step = 1
    for at in range(len(members) - 1, 0, -1):
        stride[members[at]] = step
        step *= size[members[at]]


@njit(cache=True, nogil=True, error_model="numpy")
def propagate(
    factors: Factors, evidence: Ints, kept: Ints, column: Ints, marginals: Floats, mode: int, max_entries: float
) -> Tree:
    """Answer one query.

    Args:
        factors: The network.
        evidence: (node,) the observed state, or -1.
        kept: (node,) non-zero for a node that the tree must hold even though nothing else needs it.
        column: (node,) where in `marginals`, which starts as zeros, a node's marginal goes; -1 if it is not wanted.
        marginals: The output.
        mode: `PLAIN`, which turns to logarithms by itself if a product could underflow, or `LOG_MAX`.
        max_entries: A larger tree is returned without being propagated.
    """
    state_start, scope_start, scope = factors.state_start, factors.scope_start, factors.scope
    n_nodes, n_factors = len(evidence), len(factors.floor)

    size = np.zeros(n_nodes, np.int64)
    live, every = np.empty(state_start[-1], np.int64), np.empty(state_start[-1], np.int64)
    most_states = largest = 1
    for factor in range(n_factors - 1, -1, -1):
        if factor < n_nodes and not (size[factor] or kept[factor] or evidence[factor] >= 0 or column[factor] >= 0):
            continue
        for at in range(scope_start[factor], scope_start[factor + 1]):
            size[scope[at]] = 1
        largest = max(largest, factors.value_start[factor + 1] - factors.value_start[factor])
        if factor < n_nodes:
            first = state_start[factor]
            size[factor] = state_start[factor + 1] - first if evidence[factor] < 0 else 1
            most_states = max(most_states, size[factor])
            for state in range(size[factor]):
                every[first + state] = state
                live[first + state] = state if evidence[factor] < 0 else evidence[factor]
    stride = np.zeros(n_nodes, np.int64)
    inner = np.empty(_INNER * most_states, np.uint64)
    outer = np.empty(largest // _INNER + _INNER, np.uint64)
    log_constant = 0.0 if _rule_out(factors, size, live, stride, outer, inner) else -np.inf

    free_start, free = np.zeros(n_factors + 1, np.int64), np.empty(len(scope), np.int64)
    for factor in range(n_factors):
        count = free_start[factor]
        if factor >= n_nodes or size[factor]:
            for at in range(scope_start[factor], scope_start[factor + 1]):
                if size[scope[at]] > 1:
                    free[count] = scope[at]
                    count += 1
            if count == free_start[factor]:
                log_constant += np.log(factors.values[_factor_strides(factors, factor, size, live, stride)])
        free_start[factor + 1] = count
    buckets = bucket_tree(free_start, free, size, factors.order)
    n_buckets = len(buckets.width)
    for attempt in range(MAX_ATTEMPTS if log_constant > -np.inf else 0):
        # Searching may take a fraction of the time that it could save, and stops early where all is hopeless.
        if (attempt + 1) * n_buckets * ATTEMPT_COST > buckets.entries or (attempt >= 3 and buckets.entries > 1e13):
            break
        order = np.empty(n_nodes, np.int64)
        if greedy_order(free_start, free, size, attempt, buckets.entries, order) < np.inf:
            buckets = bucket_tree(free_start, free, size, order)

    table_start = np.zeros(n_buckets + 1, np.int64)
    if log_constant == -np.inf or buckets.entries > max_entries:
        return Tree(-np.inf if log_constant == -np.inf else np.nan, buckets, size, live, table_start, marginals)
    members, width = buckets.members, buckets.width
    message_start = np.empty(n_buckets, np.int64)
    for bucket in range(n_buckets):
        entries = 1
        for at in range(1, width[bucket]):
            entries *= size[members[bucket, at]]
        message_start[bucket] = table_start[bucket] + entries * size[members[bucket, 0]]
        table_start[bucket + 1] = message_start[bucket] + entries
    tables = np.empty(table_start[-1], np.float64)
    outer = np.empty(len(tables) // _INNER + _INNER, np.uint64)

    message_floor = np.empty(n_buckets, np.float64)
    values, log_probability, bucket = factors.values, log_constant, 0
    while bucket < n_buckets:
        if bucket == 0 and mode != PLAIN:
            values = np.empty(len(values), np.float64)
            for at in range(len(values)):
                values[at] = np.log(factors.values[at])
        axes = members[bucket, : width[bucket]]
        table = tables[table_start[bucket] : message_start[bucket]]
        message = tables[message_start[bucket] : table_start[bucket + 1]]
        for at in range(len(table)):
            table[at] = 1.0 if mode == PLAIN else 0.0
        floor, item = 1.0, buckets.first_input[bucket]
        while item >= 0:
            child = item - n_factors
            if child < 0:
                for variable in axes:
                    stride[variable] = 0
                source, states = values[_factor_strides(factors, item, size, live, stride) :], live
                floor *= factors.floor[item]
            else:
                _message_strides(axes, members[child, : width[child]], size, stride)
                source, states = tables[message_start[child] :], every
                floor *= message_floor[child]
            n_outer, n_inner = _offsets(axes, size, stride, states, state_start, outer, inner)
            _absorb(table, source, outer[:n_outer], inner[:n_inner], mode)
            item = buckets.next_input[item]
        if mode != PLAIN:
            _log_sum_out(table, message, mode)
            log_scale, message_floor[bucket] = message[0] if width[bucket] == 1 else 0.0, 1.0
        elif floor < _SAFE_PRODUCT:
            # Rescaling would not do: an entry lost to underflow here can be the one that later evidence favours.
            mode, log_probability, bucket = LOG_SUM, log_constant, 0
            continue
        else:
            log_scale, message_floor[bucket] = _sum_out(table, message)
        log_probability += log_scale
        bucket += 1
    if log_probability == -np.inf:
        return Tree(log_probability, buckets, size, live, table_start, tables)

    needed = np.zeros(n_buckets, np.int64)
    for bucket in range(n_buckets):
        if needed[bucket] or column[members[bucket, 0]] >= 0:
            needed[bucket] = 1
            if width[bucket] > 1:
                needed[buckets.parent[bucket]] = 1
    for bucket in range(n_buckets - 1, -1, -1):
        if not needed[bucket]:
            continue
        message = tables[message_start[bucket] : table_start[bucket + 1]]
        parent, variable = buckets.parent[bucket], members[bucket, 0]
        if parent < 0:
            message[0] = 1.0
        else:
            axes = members[parent, : width[parent]]
            _message_strides(axes, members[bucket, : width[bucket]], size, stride)
            n_outer, n_inner = _offsets(axes, size, stride, every, state_start, outer, inner)
            _project(tables[table_start[parent] :], message, outer[:n_outer], inner[:n_inner])
        for state in range(size[variable]):
            total = _weigh(tables[table_start[bucket] + state * len(message) :], message)
            if column[variable] >= 0:
                marginals[column[variable] + live[state_start[variable] + state]] = min(total, 1.0)
    for variable in range(n_nodes):
        if size[variable] == 1 and column[variable] >= 0:
            marginals[column[variable] + live[state_start[variable]]] = 1.0
    return Tree(log_probability, buckets, size, live, table_start, tables)


@njit(cache=True, nogil=True, error_model="numpy", fastmath=_FASTMATH, _nrt=False)
def _weigh(row: Floats, message: Floats) -> float:
    """Multiply `message` into the start of `row`, and return the sum."""
    total = 0.0
    for i in range(len(message)):
        row[i] *= message[i]
        total += row[i]
    return total


@njit(cache=True, nogil=True)
def propagate_cases(
    factors: Factors, cases: Ints, column: Ints, marginals: Floats, log_probability: Floats, max_entries: float
) -> int:
    """Run `propagate` for each row of `cases`, filling that row of `marginals` and `log_probability`.

    Stops at the first case whose tree is too large, and returns how many were done.
    """
    kept = np.zeros(len(column), np.int64)
    for case in range(len(cases)):
        tree = propagate(factors, cases[case], kept, column, marginals[case], np.int64(PLAIN), max_entries)
        if np.isnan(tree.log_probability):
            return case
        log_probability[case] = tree.log_probability
    return len(cases)
