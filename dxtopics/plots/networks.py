"""Pictures of a Bayesian network and of the graphs that inference builds from it. No Graphviz is needed."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Literal

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Patch

from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.clique_tree import CliqueTree
from dxtopics.inference.networks.engine import Engine
from dxtopics.inference.networks.message_passing import MessagePassing
from dxtopics.models.networks.network import Network

type Places = dict[Hashable, tuple[float, float]]

_TITLES = {
    "dag": "Network",
    "moral": "Moral graph",
    "triangulated": "Triangulated graph",
    "junction": "Junction tree",
}
MAX_DRAWN = 500
_INK, _FILL, _MARKED, _ADDED = "#33404d", "#e8f0f7", "#ffe2a8", "#c2410c"
_FONT_SIZE = 9
_SHOWN_STATES = 4


def plot_network(
    source: Network | Engine | MessagePassing,
    graph: Literal["dag", "moral", "triangulated", "junction"] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a network, or one of the steps from it to a junction tree.

    Args:
        source: A network; an engine, whose picture shows the evidence and every marginal; or a `MessagePassing`, whose
            junction tree shows the root and the messages sent so far.
        graph: `"dag"` (the default); `"moral"`, with the marriages dashed; `"triangulated"`, with the fill-ins dashed;
            or `"junction"` (the default for a `MessagePassing`), with the separators on its edges.
        ax: Where to draw. By default a new figure, sized to fit.
    """
    graph = graph or ("junction" if isinstance(source, MessagePassing) else "dag")
    if graph not in _TITLES:
        raise DxtopicsError(f"Unknown graph {graph!r}. Choose from: {', '.join(_TITLES)}.")
    network = source.network if isinstance(source, Engine) else source
    if not isinstance(network, Network | MessagePassing):
        raise DxtopicsError(
            f"plot_network draws a Network, an engine or a MessagePassing, not {type(source).__name__}."
        )
    if isinstance(network, MessagePassing):
        if graph == "dag":
            raise DxtopicsError("Potentials have no arrows. Draw 'moral', 'triangulated' or 'junction'.")
        tree = network.tree
        arrows = _rooted(tree.moral_graph)
    else:
        arrows = network.graph()
    if len(arrows) > MAX_DRAWN:
        raise DxtopicsError(f"{len(arrows):,} nodes are too many to draw; the limit is {MAX_DRAWN}.")
    if graph != "dag" and isinstance(network, Network):
        tree = CliqueTree(network.tables.values())

    if graph == "junction":
        ax = _draw_tree(tree, source if isinstance(source, MessagePassing) else None, ax)
    else:
        shown = arrows if graph == "dag" else tree.moral_graph if graph == "moral" else tree.triangulated_graph
        earlier = tree.moral_graph if graph == "triangulated" or isinstance(network, MessagePassing) else arrows
        labels = _beliefs(source) if isinstance(source, Engine) and graph == "dag" else {node: node for node in arrows}
        canvas = Canvas(arrows, labels, set(source.evidence) if isinstance(source, Engine) else set(), ax)
        for one, other in shown.edges:
            is_new = not (earlier.has_edge(one, other) or earlier.has_edge(other, one))
            canvas.join(one, other, "-|>" if graph == "dag" else "-", _ADDED if is_new else _INK, dashed=is_new)
        ax = canvas.ax
    ax.set_title(_TITLES[graph], fontsize=_FONT_SIZE + 2)
    return ax


def _beliefs(engine: Engine) -> dict[str, str]:
    labels = {node: f"{node}\n= {state}" for node, state in engine.evidence.items()}
    for node, table in engine.marginals().items():
        states = table.states[node]
        likeliest = sorted(np.argsort(-table.values, kind="stable")[:_SHOWN_STATES])
        lines = [f"{states[state]} {table.values[state]:.1%}" for state in likeliest]
        labels[node] = "\n".join([node, *lines, *(["..."] if len(states) > _SHOWN_STATES else [])])
    return labels


def _draw_tree(tree: CliqueTree, passing: MessagePassing | None, ax: Axes | None) -> Axes:
    root = passing.root if passing else nx.center(tree.graph)[0]
    labels = {
        clique: "\n".join(", ".join(clique[at : at + 3]) for at in range(0, len(clique), 3)) for clique in tree.cliques
    }
    canvas = Canvas(nx.bfs_tree(tree.graph, root), labels, {root} if passing else set(), ax)
    latest = {frozenset((message.sender, message.receiver)): message for message in passing.messages} if passing else {}
    for one, other, separator in tree.graph.edges(data="separator"):
        if message := latest.get(frozenset((one, other))):
            canvas.join(message.sender, message.receiver, "-|>" if message.phase == "collect" else "<|-|>", _ADDED)
        else:
            canvas.join(one, other, "-", _INK, dashed=not separator)
        middle = np.mean([canvas.places[one], canvas.places[other]], axis=0)
        canvas.write(middle, ", ".join(separator), _FONT_SIZE - 2, {"facecolor": "white", "linewidth": 0, "pad": 1}, 5)
    return canvas.ax


def _rooted(graph: nx.Graph) -> nx.DiGraph:
    """Direct the edges from earlier to later nodes, only so that they can be laid out in layers."""
    rank = {node: at for at, node in enumerate(graph)}
    arrows = nx.DiGraph()
    arrows.add_nodes_from(graph)
    arrows.add_edges_from(sorted(edge, key=rank.__getitem__) for edge in graph.edges)
    return arrows


def _layers(arrows: nx.DiGraph) -> Places:
    """Put each node below its parents, and then near its neighbours."""
    order = list(nx.topological_sort(arrows))
    depth = {node: level for level, nodes in enumerate(nx.topological_generations(arrows)) for node in nodes}
    for node in reversed(order):
        if arrows.out_degree(node) > arrows.in_degree(node):
            depth[node] = min(depth[child] for child in arrows.successors(node)) - 1
    layers: dict[int, list[Hashable]] = {}
    for node in arrows:
        layers.setdefault(depth[node], []).append(node)
    x = {node: at - (len(layer) - 1) / 2 for layer in layers.values() for at, node in enumerate(layer)}
    for sweep in range(12):
        for level in sorted(layers, reverse=sweep % 2 == 1):
            wish = {
                node: np.mean([x[n] for n in nx.all_neighbors(arrows, node)] or [x[node]]) for node in layers[level]
            }
            layer = sorted(wish, key=lambda node: (wish[node], x[node]))
            # Push overlapping nodes apart from the left and from the right, and take the mean of the two.
            steps = np.arange(len(layer))
            slack = np.array([wish[node] for node in layer]) - steps
            apart = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2 + steps
            x.update(zip(layer, apart.tolist(), strict=True))
    return {node: (x[node], -depth[node]) for node in arrows}


class Canvas:
    """Labelled boxes in layers, and lines between their borders."""

    def __init__[Node: Hashable](
        self, arrows: nx.DiGraph, labels: Mapping[Node, str], marked: set[Node], ax: Axes | None
    ) -> None:
        self.places = _layers(arrows)
        self._points = np.array(list(self.places.values()))
        low, high = self._points.min(axis=0) - 0.5, self._points.max(axis=0) + 0.5
        if ax is None:
            lines = [label.split("\n") for label in labels.values()]
            cell = (
                0.5 + 0.075 * max(len(line) for label in lines for line in label),
                0.6 + 0.15 * max(map(len, lines)),
            )
            size = np.clip((high - low) * cell + (0.2, 0.4), 2, 100)
            ax = plt.figure(figsize=tuple(size), layout="constrained").add_subplot()
        self.ax = ax
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set_axis_off()
        self._boxes = {}
        for node in arrows:
            box = {"boxstyle": "round,pad=0.4", "facecolor": _MARKED if node in marked else _FILL, "edgecolor": _INK}
            self._boxes[node] = self.write(self.places[node], labels[node], _FONT_SIZE, box)

    def write(
        self, place: Iterable[float], text: str, size: int, box: Mapping[str, object], layer: int = 3
    ) -> Patch | None:
        # Without `parse_math`, a name with dollar signs would be typeset as a formula.
        x, y = place
        label = self.ax.text(
            x, y, text, ha="center", va="center", size=size, bbox=dict(box), parse_math=False, zorder=layer
        )
        return label.get_bbox_patch()

    def join(self, one: Hashable, other: Hashable, style: str, colour: str, dashed: bool = False) -> None:
        start, end = np.array(self.places[one]), np.array(self.places[other])
        offsets, line = self._points - start, end - start
        along = offsets @ line / (line @ line)
        # A line that would pass behind another box bends around it.
        is_blocked = (along > 0.01) & (along < 0.99) & (np.hypot(*(offsets - along[:, None] * line).T) < 0.25)
        # Plain lines run on behind the boxes. Arrows stop at them, so they come after the boxes have their size.
        has_head = style != "-"
        self.ax.add_patch(
            FancyArrowPatch(
                self.places[one],
                self.places[other],
                patchA=self._boxes[one] if has_head else None,
                patchB=self._boxes[other] if has_head else None,
                arrowstyle=style,
                connectionstyle=f"arc3,rad={0.9 / np.hypot(*line) if is_blocked.any() else 0}",
                mutation_scale=12,
                color=colour,
                linestyle="--" if dashed else "-",
                zorder=4 if has_head else 2,
            )
        )
