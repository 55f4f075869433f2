"""The junction tree that an elimination order gives.

Eliminating a variable gathers everything that mentions it into one table, its *bucket*, and passes the sum on to the
bucket of whichever remaining member goes first. The buckets are the nodes of a junction tree, and their total size is
the cost of inference.

Scopes are packed: factor `f` spans `scope[scope_start[f]:scope_start[f + 1]]`. A variable of size 1 is in no scope.
"""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Ints
from dxtopics.compiling import cached

MAX_WIDTH = 48  # a bucket of more variables has over 10^14 entries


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
    # A factor belongs to the bucket of its first variable to go.
    for factor in range(n_factors):
        home = count
        for at in range(scope_start[factor], scope_start[factor + 1]):
            home = min(home, rank[scope[at]])
        if home < count:
            next_input[factor], first_input[home] = first_input[home], factor

    # A bucket's members are those of its factors and of its children's messages, sorted by insertion.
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


def pack_scopes(scopes: list[list[int]]) -> tuple[Ints, Ints]:
    """Return `scope_start` and `scope` for a list of scopes."""
    scope_start = np.cumsum([0, *map(len, scopes)], dtype=np.int64)
    return scope_start, np.array([variable for scope in scopes for variable in scope], dtype=np.int64)
