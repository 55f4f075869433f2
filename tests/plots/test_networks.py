import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure
from network_examples import all_pairs, binary

import dxtopics as dx

NET = dx.chest_clinic()


def drawn(source, graph=None):
    ax = dx.plot_network(source, graph, ax=Figure().add_subplot())
    return {text.get_text() for text in ax.texts}, [patch.get_linestyle() for patch in ax.patches]


@pytest.mark.parametrize(("graph", "solid", "dashed"), [("dag", 8, 0), ("moral", 8, 2), ("triangulated", 10, 1)])
def test_each_step_shows_the_edges_that_it_adds(graph, solid, dashed):
    labels, lines = drawn(NET, graph)
    assert labels == set(NET)
    assert (lines.count("-"), lines.count("--")) == (solid, dashed)


def test_an_engine_shows_its_evidence_and_marginals():
    labels, _ = drawn(dx.JunctionTree(NET).observe({"asia": "yes", "dysp": "yes"}))
    assert {"asia\n= yes", "tub\nyes 8.8%\nno 91.2%"} <= labels


def test_the_junction_tree_shows_cliques_and_separators():
    passing = dx.JunctionTree(NET).message_passing()
    passing.collect()
    for labels, lines in drawn(NET, "junction"), drawn(passing):
        assert {"asia, tub", "tub", "tub, lung, either"} <= labels
        assert len(lines) == 5


def test_names_stay_text_and_a_lone_node_is_drawn():
    figure = dx.plot_network(dx.Network([binary(r"$\cost$", [1, 1])])).figure
    figure.canvas.draw()
    plt.close(figure)
    assert [text.get_text() for text in figure.axes[0].texts] == [r"$\cost$"]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(dx.DxtopicsError, match="too many to draw"):
        dx.plot_network(all_pairs(40))
    with pytest.raises(dx.DxtopicsError, match="Choose from: dag, moral"):
        dx.plot_network(NET, "tree")
