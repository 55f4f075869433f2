"""The arrays that the kernel reads, and its passes over one table.

A bucket's own variable is its slowest axis, so that summing it out runs over contiguous memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats, Ints

type Offsets = NDArray[np.uint64]

# How a bucket is summed: as plain numbers, in logarithms, or in logarithms with the maximum for the sum.
PLAIN, LOG_SUM, LOG_MAX = 0, 1, 2
SAFE_PRODUCT = 1e-290  # a smaller product could underflow
INNER = 256  # axes join the inner loop until it is this long

# `lean` compiles a helper without numba's reference counting, which would cost more than a small table's arithmetic.
# Such a helper may allocate nothing, and can be called only from compiled code.
_LEAN: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
lean = njit(**_LEAN)
_vectorised = njit(fastmath={"reassoc", "nsz", "nnan"}, **_LEAN)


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
    has_zero: Flags  # (factor,)
    state_has_zero: Flags  # (all states,): whether some row of the node's table rules that state out
    order: Ints  # (node,): an elimination order for the whole network


@lean
def fill_offsets(
    axes: Ints, size: Ints, stride: Ints, states: Ints, state_start: Ints, outer: Offsets, inner: Offsets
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
        is_inner = n_inner < INNER and n_inner * n_inner < 4 * total
        offsets, count = (inner, n_inner) if is_inner else (outer, n_outer)
        for state in range(size[variable] - 1, -1, -1):
            shift = stride[variable] * states[state_start[variable] + state]
            for entry in range(np.uint64(count)):
                offsets[np.uint64(state * count) + entry] = offsets[entry] + np.uint64(shift)
        if is_inner:
            n_inner *= size[variable]
        else:
            n_outer *= size[variable]
    return n_outer, n_inner


@lean
def factor_strides(factors: Factors, factor: int, size: Ints, live: Ints, stride: Ints) -> int:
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


@lean
def message_strides(axes: Ints, members: Ints, size: Ints, stride: Ints) -> None:
    """Set `stride`, over a bucket's `axes`, for the message of the child bucket with `members`."""
    for variable in axes:
        stride[variable] = 0
    step = 1
    for at in range(len(members) - 1, 0, -1):
        stride[members[at]] = step
        step *= size[members[at]]


@_vectorised
def absorb(table: Floats, source: Floats, outer: Offsets, inner: Offsets, is_first: bool, mode: int) -> None:
    """Multiply a smaller table into `table`, or start `table` with it."""
    n_inner = len(inner)
    for o in range(len(outer)):
        row, part = table[o * n_inner :], source[np.int64(outer[o]) :]
        if is_first:
            for i in range(n_inner):
                row[i] = part[inner[i]]
        elif mode != PLAIN:
            for i in range(n_inner):
                row[i] += part[inner[i]]
        elif inner[-1] == 0:
            value = part[0]
            for i in range(n_inner):
                row[i] *= value
        else:
            for i in range(n_inner):
                row[i] *= part[inner[i]]


@_vectorised
def project(table: Floats, target: Floats, outer: Offsets, inner: Offsets) -> None:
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


@_vectorised
def sum_out(table: Floats, message: Floats, is_kept: bool) -> tuple[float, float]:
    """Sum the slowest axis into `message` and, if `table` is kept, divide it out again.

    The message is scaled to a maximum of 1. Returns the log of the scale, and its smallest positive entry.
    """
    n = len(message)
    for i in range(n):
        message[i] = table[i]
    for state in range(1, len(table) // n):
        row = table[state * n :]
        for i in range(n):
            message[i] += row[i]
    for state in range(len(table) // n if is_kept else 0):
        row = table[state * n :]
        for i in range(n):
            row[i] /= max(message[i], SAFE_PRODUCT)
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


@lean
def log_sum_out(table: Floats, message: Floats, mode: int) -> None:
    """As `sum_out`, from a table of logarithms to a message of logarithms and a table of plain conditionals."""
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


@_vectorised
def weigh(row: Floats, message: Floats) -> float:
    """Multiply `message` into the start of `row`, and return the sum."""
    total = 0.0
    for i in range(len(message)):
        row[i] *= message[i]
        total += row[i]
    return total
