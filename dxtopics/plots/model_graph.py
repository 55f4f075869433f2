"""The graph of a topic model in PyMC, drawn without Graphviz."""

from typing import TYPE_CHECKING

import networkx as nx
from matplotlib.axes import Axes

from dxtopics.models.topics.priors import TERMS
from dxtopics.plots.networks import Canvas

if TYPE_CHECKING:
    import pymc


def model_graph(model: "pymc.Model", *, ax: Axes | None = None) -> Axes:
    """Draw what each variable of a model from `to_pymc` is made of. Observed variables are shaded.

    Each term stands for its own `<name>_z`, and each curve for its coefficients.
    """
    from pymc.model_graph import ModelGraph

    observed = {each.name for each in model.observed_RVs}
    parents = ModelGraph(model).make_compute_graph([*observed, *(each.name for each in model.potentials)])
    # The order of the nodes decides the layout, so it must not be that of a set.
    arrows = nx.DiGraph([(one, name) for name in model.named_vars for one in sorted(parents.get(name, ()))])
    for name in TERMS:
        for kept, merged in ((name, f"{name}_z"), (f"{name}_curve", name)):
            if kept in arrows and merged in arrows:
                nx.contracted_nodes(arrows, kept, merged, self_loops=False, copy=False)
    canvas = Canvas(arrows, {name: name.replace("_", "\n") for name in arrows}, observed, ax)
    for one, other in arrows.edges:
        canvas.join(one, other, "-|>", "0.3")
    return canvas.ax
