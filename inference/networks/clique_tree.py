"""A junction tree of maximal cliques, with the graphs on the way to it, for looking at."""

import itertools
import math
from collections.abc import Iterable

import networkx as nx
import numpy as np

from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.elimination import MAX_WIDTH, bucket_tree, pack_scopes
from dxtopics.inference.networks.compiled.ordering import search_order
from dxtopics.models.networks.table import Table, shared_states

type Clique = tuple[str, ...]


class CliqueTree:
    """The moral graph of some tables, its triangulation, and the junction tree of its cliques.

    Attributes:
        moral_graph: Joins every two axes that share a table: for a network, parents are married and directions dropped.
        fill_ins: The edges added so that every cycle of four or more nodes has a chord.
        triangulated_graph: The moral graph with the fill-ins.
        cliques: The maximal cliques of the triangulated graph.
        graph: The junction tree. Its nodes are the cliques, and each edge has their `separator`, which is empty
            between unconnected parts of a network.
        entries: The size of all clique tables together.
    """

    def __init__(self, tables: Iterable[Table]) -> None:
        tables = list(tables)
        states = shared_states(tables)
        names = list(states)
        number = {name: at for at, name in enumerate(names)}
        scopes = [[number[axis] for axis in table.axes] for table in tables]
        # The kernels skip a variable with one state, and here it must be shown.
        size = np.array([max(len(states[name]), 2) for name in names], dtype=np.int64)
        buckets = bucket_tree(*pack_scopes(scopes), size, search_order(scopes, size))
        if buckets.entries == math.inf:
            raise DxtopicsError(f"The junction tree is too large for memory: a clique has over {MAX_WIDTH} nodes.")

        # A bucket that its child's message fills completely is part of that child's clique.
        width, parents = buckets.width.tolist(), buckets.parent.tolist()
        inherited: dict[int, Clique] = {}
        owner: list[Clique] = []
        for bucket, parent in enumerate(parents):
            members = sorted(buckets.members[bucket, : width[bucket]])
            owner.append(inherited.get(bucket) or tuple(names[member] for member in members))
            if parent >= 0 and width[parent] == width[bucket] - 1:
                inherited.setdefault(parent, owner[bucket])
        self.cliques: list[Clique] = sorted(set(owner), key=lambda clique: [number[name] for name in clique])
        self.entries: int = sum(math.prod(len(states[name]) for name in clique) for clique in self.cliques)

        self.graph = nx.Graph()
        self.graph.add_nodes_from(self.cliques)
        for clique, parent in zip(owner, parents, strict=True):
            # A root's parent is -1, the last bucket, which joins the trees of unconnected parts into one.
            if clique != owner[parent]:
                self.graph.add_edge(clique, owner[parent], separator=tuple(n for n in clique if n in owner[parent]))
        self.moral_graph = _joined(names, (table.axes for table in tables))
        self.triangulated_graph = _joined(names, self.cliques)
        self.fill_ins = [edge for edge in self.triangulated_graph.edges if not self.moral_graph.has_edge(*edge)]

    def __repr__(self) -> str:
        largest = max(map(len, self.cliques), default=0)
        return (
            f"Junction tree of {len(self.cliques):,} cliques, the largest of {largest} nodes, "
            f"with {self.entries:,} entries in all; fill-ins: {len(self.fill_ins):,}"
        )


def _joined(names: list[str], groups: Iterable[Clique]) -> nx.Graph:
    graph = nx.Graph()
    graph.add_nodes_from(names)
    graph.add_edges_from(edge for group in groups for edge in itertools.combinations(group, 2))
    return graph
