"""The search for an elimination order that gives a small junction tree.

Two variables are neighbours if they share a factor. Eliminating a variable joins all its neighbours to each other, and
each new edge is a *fill-in*. A greedy order always takes the variable that looks cheapest by some rule.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.inference.networks.compiled.elimination import MAX_WIDTH, pack_scopes
from dxtopics.inference.networks.compiled.passes import lean

MAX_ATTEMPTS = 60
HOPELESS = 1e13  # entries, from which no search will reach a tree that fits in memory
# One greedy attempt takes about as long, for each variable, as propagating this many entries.
ATTEMPT_COST = 600.0
_QUERIES_OF_SEARCH = 20  # a network's own order is used again and again, so its search may take this many queries' time

RULES = 3
_LEAST_WEIGHTED_FILL, _LEAST_FILL, _SMALLEST_BUCKET = range(RULES)
_TOO_WIDE = 1e200  # the score of a variable with more neighbours than a bucket holds
_TYPICAL_BUCKET = 1e4  # entries; the scale on which a bucket's size breaks ties
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1  # of Park and Miller's random number generator


class _Graph(NamedTuple):
    """The neighbours of variable `v` are `pool[start[v] : start[v] + degree[v]]`. The pool is passed beside this."""

    start: Ints
    degree: Ints
    room: Ints  # how many neighbours fit before the list has to move to the end of the pool
    used: Ints  # (1,): how much of the pool is taken
    mark: Ints  # equals `stamp[0]` for the neighbours of the variable that `_mark_neighbours` saw last
    stamp: Ints  # (1,)


class _Queue(NamedTuple):
    """The variables that are left, by score. A score is stale once the graph around its variable has changed."""

    score: Floats
    best: Ints  # a tournament tree: node i holds the better of nodes 2i and 2i + 1, so node 1 holds the best of all
    stale: Ints
    n_stale: Ints  # (1,)
    is_stale: Ints


def search_order(scopes: list[list[int]], size: Ints) -> Ints:
    """Find an order worth keeping for many queries. The larger the tree, the longer the search."""
    scope_start, scope = pack_scopes([[variable for variable in scope if size[variable] > 1] for scope in scopes])
    order, trial = np.arange(len(size)), np.arange(len(size))
    entries = np.inf
    for attempt in range(MAX_ATTEMPTS):
        is_long_enough = attempt * len(size) * ATTEMPT_COST > _QUERIES_OF_SEARCH * entries
        if attempt >= RULES and (is_long_enough or entries > HOPELESS):
            break
        found = greedy_order(scope_start, scope, size, attempt, entries, trial)
        if found < entries:
            entries, order, trial = found, trial, order
    return order


@cached
def greedy_order(scope_start: Ints, scope: Ints, size: Ints, attempt: int, bound: float, order: Ints) -> float:
    """Write a greedy elimination order into `order`, and return its entries, or infinity once they reach `bound`.

    No one rule wins everywhere, so attempts take turns at them. After the first round the scores are jittered, by a
    generator seeded with `attempt`.
    """
    n = len(size)
    counts, counters = np.zeros((6, n), np.int64), np.zeros((3, 1), np.int64)
    graph = _Graph(counts[0], counts[1], counts[2], counters[0], counts[3], counters[1])
    queue = _Queue(np.empty(n, np.float64), np.empty(2 * n, np.int64), counts[4], counters[2], counts[5])
    pool, clique = np.empty(16 * n, np.int64), np.empty(MAX_WIDTH, np.int64)
    n_free = _enqueue(queue, size, order)
    for factor in range(len(scope_start) - 1):
        members = scope[scope_start[factor] : scope_start[factor + 1]]
        needed = _pool_needed(graph, members)
        if needed > len(pool):
            pool = _enlarged(pool, needed)
        _join(graph, pool, queue, members, n_free)

    noise, entries = attempt + 1, 0.0
    for step in range(n_free):
        noise = _rescore(graph, pool, queue, size, attempt, noise)
        order[step] = chosen = queue.best[1]
        if graph.degree[chosen] >= MAX_WIDTH:
            return np.inf
        members = clique[: graph.degree[chosen]]
        entries += _remove(graph, pool, queue, size, chosen, members)
        if entries >= bound:
            return np.inf
        needed = _pool_needed(graph, members)
        if needed > len(pool):
            pool = _enlarged(pool, needed)
        _join(graph, pool, queue, members, n_free - step - 1)
    return entries


@lean
def _enqueue(queue: _Queue, size: Ints, order: Ints) -> int:
    """Queue the variables of two or more states, and count them. The others go to the end of `order`."""
    n, n_fixed = len(size), 0
    for variable in range(n):
        queue.score[variable] = np.inf
        queue.best[n + variable] = variable
        if size[variable] > 1:
            _make_stale(queue, variable)
        else:
            n_fixed += 1
            order[n - n_fixed] = variable
    for node in range(n - 1, 0, -1):
        queue.best[node] = queue.best[2 * node]
    return n - n_fixed


@lean
def _rescore(graph: _Graph, pool: Ints, queue: _Queue, size: Ints, attempt: int, noise: int) -> int:
    """Bring the stale scores up to date, and return the new state of the generator."""
    rule = attempt % RULES
    for variable in queue.stale[: queue.n_stale[0]]:
        queue.is_stale[variable] = 0
        cost, entries = _fill_and_entries(graph, pool, size, variable, rule == _LEAST_WEIGHTED_FILL)
        if rule == _SMALLEST_BUCKET and cost > 0:
            cost = entries
        if attempt >= RULES:
            noise = noise * _MULTIPLIER % _MODULUS
            cost *= 1 + noise / (2 * _MODULUS)
        _set_score(queue, variable, cost + 0.5 * entries / (entries + _TYPICAL_BUCKET))
    queue.n_stale[0] = 0
    return noise


@lean
def _fill_and_entries(graph: _Graph, pool: Ints, size: Ints, variable: int, is_weighted: bool) -> tuple[float, float]:
    """The fill-ins that eliminating `variable` would add, weighted by their sizes or not, and its bucket's size."""
    if graph.degree[variable] >= MAX_WIDTH:
        return _TOO_WIDE, _TOO_WIDE
    fill, entries = 0.0, float(size[variable])
    stop = graph.start[variable] + graph.degree[variable]
    for at in range(graph.start[variable], stop):
        one = pool[at]
        entries *= size[one]
        if at + 1 < stop:
            stamp = _mark_neighbours(graph, pool, one)
            for later in range(at + 1, stop):
                if graph.mark[pool[later]] != stamp:
                    fill += size[one] * size[pool[later]] if is_weighted else 1
    return fill, entries


@lean
def _remove(graph: _Graph, pool: Ints, queue: _Queue, size: Ints, chosen: int, neighbours: Ints) -> float:
    """Take `chosen` out of the graph and list its `neighbours`. Returns the entries of its bucket and its message."""
    _set_score(queue, chosen, np.inf)
    message = 1.0
    for at in range(len(neighbours)):
        neighbours[at] = one = pool[graph.start[chosen] + at]
        message *= size[one]
        place = graph.start[one]
        while pool[place] != chosen:
            place += 1
        graph.degree[one] -= 1
        pool[place] = pool[graph.start[one] + graph.degree[one]]
        _make_stale(queue, one)
    return float(message * (size[chosen] + 1))


@lean
def _join(graph: _Graph, pool: Ints, queue: _Queue, members: Ints, n_free: int) -> None:
    """Make all `members` neighbours of each other. `n_free` variables are in the graph, and may all be stale."""
    if len(members) < 2:
        return
    start, degree = graph.start, graph.degree
    for one in members:
        stamp = _mark_neighbours(graph, pool, one)
        room = _new_room(graph, one, len(members))
        if room > 0:
            for at in range(degree[one]):
                pool[graph.used[0] + at] = pool[start[one] + at]
            start[one], graph.room[one] = graph.used[0], room
            graph.used[0] += room
        for other in members:
            if other == one or graph.mark[other] == stamp:
                continue
            pool[start[one] + degree[one]] = other
            degree[one] += 1
            if one < other and queue.n_stale[0] < n_free:
                # A fill-in lowers the score of every common neighbour of its two ends.
                for place in range(start[other], start[other] + degree[other]):
                    if graph.mark[pool[place]] == stamp:
                        _make_stale(queue, pool[place])


@lean
def _new_room(graph: _Graph, variable: int, more: int) -> int:
    """The room that a list needs at the end of the pool to take `more` neighbours, or 0 if they fit where it is."""
    wanted = graph.degree[variable] + more
    return int(2 * wanted) if wanted > graph.room[variable] else 0


@lean
def _pool_needed(graph: _Graph, members: Ints) -> int:
    """How long the pool must be for joining `members`."""
    needed = graph.used[0]
    for one in members:
        needed += _new_room(graph, one, len(members))
    return int(needed)


@njit()
def _enlarged(pool: Ints, needed: int) -> NDArray[np.int64]:
    larger = np.empty(2 * needed, np.int64)
    for place in range(len(pool)):
        larger[place] = pool[place]
    return larger


@lean
def _mark_neighbours(graph: _Graph, pool: Ints, variable: int) -> int:
    """Give the neighbours of `variable` a new stamp in `graph.mark`, and return it."""
    graph.stamp[0] = stamp = graph.stamp[0] + 1
    for place in range(graph.start[variable], graph.start[variable] + graph.degree[variable]):
        graph.mark[pool[place]] = stamp
    return int(stamp)


@lean
def _make_stale(queue: _Queue, variable: int) -> None:
    if not queue.is_stale[variable]:
        queue.stale[queue.n_stale[0]], queue.is_stale[variable] = variable, 1
        queue.n_stale[0] += 1


@lean
def _set_score(queue: _Queue, variable: int, value: float) -> None:
    score, best = queue.score, queue.best
    score[variable] = value
    node = (len(score) + variable) >> 1
    while node > 0:
        left, right = best[2 * node], best[2 * node + 1]
        best[node] = left if score[left] <= score[right] else right
        node >>= 1
