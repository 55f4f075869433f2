"""Elimination orders, and the buckets that an order gives.

Eliminating a variable gathers everything that mentions it into one table, its *bucket*, and passes the sum on to the
bucket of whichever remaining member goes first. The buckets are the nodes of a junction tree, and their total size is
the cost of inference.

Scopes are packed: factor `f` spans `scope[scope_start[f]:scope_start[f + 1]]`. A variable of size 1 is in no scope.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dxtopics.compiling import cached

type Ints = NDArray[np.int64]

MAX_WIDTH = 48  # a bucket of more variables has over 10^14 entries
MAX_ATTEMPTS = 60
HOPELESS = 1e13  # entries, from which no search will reach a tree that fits in memory
# One greedy attempt takes about as long, for each variable, as propagating this many entries.
ATTEMPT_COST = 600.0


class Buckets(NamedTuple):
    """A junction tree with one node for each variable, in the order of elimination."""

    members: Ints  # (bucket, MAX_WIDTH): its own variable, then the others in the order in which they go
    width: Ints  # (bucket,): how many members it has
    parent: Ints  # (bucket,): where its message goes; -1 for a root
    first_input: Ints  # (bucket,): head of a linked list, in which factor f is f and bucket b is n_factors + b
    next_input: Ints  # (factor + bucket,): -1 ends a list
    entries: float  # of all buckets and messages; infinite if a bucket is too wide


@cached
def bucket_tree(scope_start: Ints, scope: Ints, size: Ints, order: Ints) -> Buckets:
    """Eliminate symbolically in `order`, in time linear in the result. Variables of size 1 are skipped."""
    n_factors = len(scope_start) - 1
    rank = np.empty(len(size), np.int64)
    count = 0
    for variable in order:
        if size[variable] > 1:
            rank[variable] = count
            count += 1
    members = np.empty((count, MAX_WIDTH), np.int64)
    width = np.empty(count, np.int64)
    parent = np.empty(count, np.int64)
    first_input = np.empty(count, np.int64)
    next_input = np.empty(n_factors + count, np.int64)
    seen_in = np.empty(count, np.int64)
    for bucket in range(count):
        parent[bucket] = first_input[bucket] = seen_in[bucket] = -1
    for factor in range(n_factors):
        home = count
        for at in range(scope_start[factor], scope_start[factor + 1]):
            home = min(home, rank[scope[at]])
        if home < count:
            next_input[factor], first_input[home] = first_input[home], factor

    entries = 0.0
    for bucket in range(count):
        filled, product = 0, 1.0
        item = first_input[bucket]
        while item >= 0:
            child = item - n_factors
            start, stop = (scope_start[item], scope_start[item + 1]) if child < 0 else (1, width[child])
            for at in range(start, stop):
                variable = scope[at] if child < 0 else members[child, at]
                if seen_in[rank[variable]] == bucket:
                    continue
                if filled == MAX_WIDTH:
                    return Buckets(members, width, parent, first_input, next_input, np.inf)
                seen_in[rank[variable]] = bucket
                place = filled
                while place > 0 and rank[members[bucket, place - 1]] > rank[variable]:
                    members[bucket, place] = members[bucket, place - 1]
                    place -= 1
                members[bucket, place] = variable
                filled += 1
                product *= size[variable]
            item = next_input[item]
        width[bucket] = filled
        entries += product + product / size[members[bucket, 0]]
        if filled > 1:
            parent[bucket] = home = rank[members[bucket, 1]]
            next_input[n_factors + bucket], first_input[home] = first_input[home], n_factors + bucket
    return Buckets(members, width, parent, first_input, next_input, entries)


@cached
def greedy_order(scope_start: Ints, scope: Ints, size: Ints, attempt: int, bound: float, order: Ints) -> float:
    """Write a greedy elimination order into `order`, and return its entries, or infinity once they reach `bound`.

    No one rule wins everywhere, so attempts take turns at least weighted fill-in, least fill-in and smallest bucket.
    After the first round the scores are jittered, by a generator seeded with `attempt`.
    """
    n = len(size)
    # Neighbour lists share a pool, and a list that fills up moves to its end.
    start = np.zeros(n, np.int64)
    degree = np.zeros(n, np.int64)
    room = np.zeros(n, np.int64)
    pool = np.empty(16 * n, np.int64)
    mark = np.zeros(n, np.int64)
    stamp = used = 0
    # A tournament tree keeps the variable with the lowest score at best[1].
    score = np.empty(n, np.float64)
    best = np.empty(2 * n, np.int64)
    stale = np.empty(n, np.int64)
    is_stale = np.zeros(n, np.int64)
    n_stale = n_free = 0
    for variable in range(n):
        score[variable] = np.inf
        best[n + variable] = variable
        if size[variable] > 1:
            stale[n_stale], is_stale[variable] = variable, 1
            n_stale += 1
            n_free += 1
        else:
            order[n - 1 - variable + n_free] = variable
    for node in range(n - 1, 0, -1):
        best[node] = best[2 * node]
    clique = np.empty(n, np.int64)
    noise, entries = attempt + 1, 0.0

    # The negative steps join each factor's scope, which builds the moral graph.
    for step in range(1 - len(scope_start), n_free):
        if step < 0:
            width = scope_start[-step] - scope_start[-step - 1]
            for at in range(width):
                clique[at] = scope[scope_start[-step - 1] + at]
        else:
            for variable in stale[:n_stale]:
                is_stale[variable] = 0
                fill, weight = 0.0, float(size[variable])
                if degree[variable] >= MAX_WIDTH:
                    fill = weight = 1e200
                else:
                    stop = start[variable] + degree[variable]
                    for at in range(start[variable], stop):
                        one = pool[at]
                        weight *= size[one]
                        if at + 1 == stop:
                            break
                        stamp += 1
                        for other in range(start[one], start[one] + degree[one]):
                            mark[pool[other]] = stamp
                        for other in range(at + 1, stop):
                            if mark[pool[other]] != stamp:
                                fill += size[one] * size[pool[other]] if attempt % 3 == 0 else 1
                if attempt % 3 == 2 and fill > 0:
                    fill = weight
                if attempt >= 3:
                    noise = noise * 48271 % 2147483647
                    fill *= 1 + noise / 4294967294
                score[variable] = fill + 0.5 * weight / (weight + 1e4)
                _replay(best, score, variable)
            n_stale = 0

            order[step] = chosen = best[1]
            score[chosen] = np.inf
            _replay(best, score, chosen)
            width, product = degree[chosen], 1.0
            for at in range(width):
                clique[at] = one = pool[start[chosen] + at]
                product *= size[one]
                place = start[one]
                while pool[place] != chosen:
                    place += 1
                degree[one] -= 1
                pool[place] = pool[start[one] + degree[one]]
                stale[n_stale], is_stale[one] = one, 1
                n_stale += 1
            entries += product * (size[chosen] + 1)
            if entries >= bound or width >= MAX_WIDTH:
                return np.inf

        for at in range(width if width > 1 else 0):
            one = clique[at]
            stamp += 1
            for place in range(start[one], start[one] + degree[one]):
                mark[pool[place]] = stamp
            if degree[one] + width > room[one]:
                room[one] = 2 * (degree[one] + width)
                if used + room[one] > len(pool):
                    larger = np.empty(2 * (used + room[one]), np.int64)
                    for place in range(used):
                        larger[place] = pool[place]
                    pool = larger
                for place in range(degree[one]):
                    pool[used + place] = pool[start[one] + place]
                start[one] = used
                used += room[one]
            for other in clique[:width]:
                if other == one or mark[other] == stamp:
                    continue
                pool[start[one] + degree[one]] = other
                degree[one] += 1
                if step >= 0 and one < other:
                    # A fill-in lowers the score of every common neighbour of its two ends.
                    for place in range(start[other], start[other] + degree[other]):
                        common = pool[place]
                        if mark[common] == stamp and not is_stale[common]:
                            stale[n_stale], is_stale[common] = common, 1
                            n_stale += 1
    return entries


@njit(inline="always")
def _replay(best: Ints, score: NDArray[np.float64], variable: int) -> None:
    node = (len(score) + variable) >> 1
    while node > 0:
        left, right = best[2 * node], best[2 * node + 1]
        best[node] = left if score[left] <= score[right] else right
        node >>= 1


def search_order(scopes: list[list[int]], size: Ints) -> Ints:
    """Find an order worth keeping for many queries. The larger the tree, the longer the search."""
    scope_start, scope = pack_scopes([[variable for variable in scope if size[variable] > 1] for scope in scopes])
    order, trial = np.arange(len(size)), np.arange(len(size))
    entries = np.inf
    for attempt in range(MAX_ATTEMPTS):
        if attempt >= 3 and (attempt * len(size) * ATTEMPT_COST > 20 * entries or entries > HOPELESS):
            break
        found = greedy_order(scope_start, scope, size, attempt, entries, trial)
        if found < entries:
            entries, order, trial = found, trial, order
    return order


def pack_scopes(scopes: list[list[int]]) -> tuple[Ints, Ints]:
    """Return `scope_start` and `scope` for a list of scopes."""
    scope_start = np.cumsum([0, *map(len, scopes)], dtype=np.int64)
    return scope_start, np.array([variable for scope in scopes for variable in scope], dtype=np.int64)
