"""Collect and distribute, one message at a time and in plain table algebra, for teaching and for checking."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import networkx as nx
import numpy as np

from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.clique_tree import Clique, CliqueTree
from dxtopics.models.networks.names import listing, resolve_all
from dxtopics.models.networks.table import MAX_ENTRIES, Table, shared_states, table_of


class Message(NamedTuple):
    """One step: `table` is the sender's potential summed down to what the two cliques share."""

    phase: Literal["collect", "distribute"]
    sender: Clique
    receiver: Clique
    table: Table

    def __repr__(self) -> str:
        return f"{self.phase}: ({', '.join(self.sender)}) -> ({', '.join(self.receiver)})\n{self.table}"


class MessagePassing:
    """The potentials of a junction tree, which change as messages are sent.

    While collecting, a clique divides its potential by its message, and the neighbour nearer the root multiplies by it,
    so the product of all potentials stays the same. While distributing, the outer neighbour multiplies. At the end each
    potential is the marginal, on its clique, of the product of `tables`. Nothing is normalised on the way.

    Args:
        tables: Any tables, raw weights included. An engine's `message_passing()` supplies a network's and its evidence.
        root: Some nodes of the clique to collect to. By default, those of the last table.

    Attributes:
        tree: The junction tree.
        root: The root clique.
        potentials: The current table of each clique.
        messages: Those sent so far.
    """

    def __init__(self, tables: Iterable[Table], root: str | Iterable[str] | None = None) -> None:
        tables = list(tables)
        if not all(isinstance(table, Table) for table in tables) or not (states := shared_states(tables)):
            raise DxtopicsError("Give a list of Tables. For a network, use JunctionTree(network).message_passing().")
        self.tree = CliqueTree(tables)
        if self.tree.entries > MAX_ENTRIES:
            raise DxtopicsError(
                f"The potentials are too large for memory: {self.tree.entries:,} entries, and the limit is "
                f"{MAX_ENTRIES:,}. JunctionTree answers queries without building all of them."
            )
        self._holding: dict[str, list[Clique]] = {axis: [] for axis in states}
        self.potentials: dict[Clique, Table] = {}
        for clique in self.tree.cliques:
            labels = {axis: states[axis] for axis in clique}
            self.potentials[clique] = table_of(labels, np.ones([len(names) for names in labels.values()]))
            for axis in clique:
                self._holding[axis].append(clique)
        for table in tables:
            self.potentials[self._clique_with(table.axes)] *= table
        self.root = self._clique_with(tables[-1].axes if root is None else root)
        self.messages: list[Message] = []
        self._outward = list(nx.bfs_edges(self.tree.graph, self.root))

    @property
    def done(self) -> bool:
        """Whether every message has been sent."""
        return len(self.messages) == 2 * len(self._outward)

    def potential(self, nodes: str | Iterable[str]) -> Table:
        """The current potential of the smallest clique that holds `nodes`."""
        return self.potentials[self._clique_with(nodes)]

    def step(self) -> Message:
        """Send the next message, and return it."""
        if self.done:
            raise DxtopicsError("Every message has been sent: the potentials are now the clique marginals.")
        turn = len(self.messages) - len(self._outward)
        sender, receiver = self._outward[-len(self.messages) - 1][::-1] if turn < 0 else self._outward[turn]
        table = self.potentials[sender].marginal(self.tree.graph.edges[sender, receiver]["separator"])
        if turn < 0:
            self.potentials[sender] /= table
        self.potentials[receiver] *= table
        self.messages.append(Message("collect" if turn < 0 else "distribute", sender, receiver, table))
        return self.messages[-1]

    def collect(self) -> list[Message]:
        """Send the remaining messages towards the root, and return them."""
        return [self.step() for _ in range(len(self._outward) - len(self.messages))]

    def distribute(self) -> list[Message]:
        """Send all remaining messages, collecting first if that is unfinished, and return them."""
        return [self.step() for _ in range(2 * len(self._outward) - len(self.messages))]

    def _clique_with(self, nodes: str | Iterable[str]) -> Clique:
        axes = resolve_all(nodes, self._holding, "node")
        near = min((self._holding[axis] for axis in axes), key=len, default=self.tree.cliques)
        cliques = [clique for clique in near if set(axes).issubset(clique)]
        if not cliques:
            raise DxtopicsError(f"No clique holds {listing(axes)}. The cliques are {listing(self.tree.cliques)}.")
        return min(cliques, key=len)

    def __repr__(self) -> str:
        head = f"{len(self.messages)} of {2 * len(self._outward)} messages sent"
        return "\n\n".join([head, *(f"q({', '.join(clique)})\n{table}" for clique, table in self.potentials.items())])
