"""Pictures of the loadings: each topic's share of each disease's cases."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.people.landmark import disease_positions
from dxtopics.plots import naming, style

_MOST_LINES, _LABEL_WIDTH = 60, 52
# In inches: a line of a row's label, a line of a column's, and the height that a figure needs besides them.
_ROW, _COLUMN, _MARGIN = 1.05 * style.LINE, 0.88 * style.LINE, 0.6
_SHARE = "share of the disease's cases"


def _titles(fit: Fit) -> list[str]:
    return [style.plain(title, 30) for title in naming.topic_titles(fit)]


def most_telling(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """As many of the topics' leading diseases as one page can name."""
    codes = naming.in_turn(fit, among)[:_MOST_LINES]
    room = min(_MOST_LINES, (style.PAGE[1] - _MARGIN - style.inches(_titles(fit))) / _ROW)
    fits = style.row_edges(style.disease_names(fit.design, codes, _LABEL_WIDTH))[1:] <= room
    return codes[: max(int(fits.sum()), 1)]


def loadings(fit: Fit, diseases: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """A heat map of each topic's share of each disease's cases, with diseases named and sorted by their main topic.

    By default it shows the diseases that lead the topics, up to 60. A new figure grows to fit any `diseases`.
    """
    chosen, shares = _shares(fit, most_telling(fit) if diseases is None else diseases)
    order = np.lexsort((-shares.max(1), shares.argmax(1)))
    labels = style.disease_names(fit.design, [fit.design.diseases[d] for d in chosen[order]], _LABEL_WIDTH)
    edges, titles = style.row_edges(labels), _titles(fit)
    left = 1.2 + style.inches(labels)
    columns = _columns(titles, style.PAGE[0] - left)
    width = left + max(_COLUMN * columns[-1], 1.2)
    ax = style.new_axes(ax, width, max(_MARGIN + style.inches(titles) + _ROW * edges[-1], 3.2))
    _draw(ax, shares[order], edges, columns, titles)
    style.label_rows(ax, labels, edges)
    ax.set_ylabel("disease")
    return ax


def loadings_by_group(fit: Fit, diseases: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """All loadings on one page: a thin row for each disease, under its group, which by default is its ICD chapter."""
    chosen, shares = _shares(fit, fit.design.diseases if diseases is None else diseases)
    # A disease without a group, such as death, goes by its own name if it is the only one.
    groups = np.array(fit.design.groups, dtype=object)[chosen]
    alone = chosen[groups == ""]
    groups[groups == ""] = fit.design.labels[alone[0]] if len(alone) == 1 else "no group"
    group, names = pd.factorize(groups)
    order, edges = np.lexsort((-shares.max(1), shares.argmax(1), group)), np.append(0, np.bincount(group).cumsum())
    labels = [style.plain(f"{name} ({size:,})", 46) for name, size in zip(names, np.diff(edges), strict=True)]
    shown = [fit.design.diseases[d] for d in chosen]
    titles = [style.plain(name, 44) for name in naming.topic_names(fit, shown)]
    sizes, left = np.diff(style.row_edges(labels)) + 0.3, 1.3 + style.inches(labels)
    columns = _columns(titles, style.PAGE[0] - left)

    margin = _MARGIN + style.inches(titles)
    rows = max(_ROW * sizes.sum(), min(0.1 * len(chosen) + 1.5, style.PAGE[1] - margin))
    ax = style.new_axes(ax, left + max(_COLUMN * columns[-1], 1.2), rows + margin)
    _draw(ax, shares[order], np.arange(len(chosen) + 1.0), columns, titles)
    ax.hlines(edges, 0, columns[-1], color=style.GREY, lw=0.4, clip_on=False)
    ax.set(ylim=(len(chosen), 0), yticks=[])
    # Small groups are thinner than their names, which therefore move apart and point back at them.
    middles = (edges[1:] + edges[:-1]) / 2
    places = style.spread(middles, sizes * len(chosen) * style.LINE / rows, 0, len(chosen))
    line = {"arrowstyle": "-", "color": style.GREY, "lw": 0.5, "relpos": (1, 0.5), "shrinkA": 1, "shrinkB": 0}
    for label, middle, place in zip(labels, middles, places, strict=True):
        ax.annotate(
            label,
            (0, middle),
            (-14, place),
            textcoords=("offset points", "data"),
            ha="right",
            va="center",
            size=style.SMALL,
            linespacing=1.08,
            arrowprops=line,
        )
    ax.set_title(f"{len(chosen):,} diseases, by group", loc="left", size="medium")
    return ax


def _shares(fit: Fit, diseases: Iterable[str]) -> tuple[Ints, Floats]:
    """The diseases' positions, and their loadings (disease, topic)."""
    chosen = np.array(disease_positions(fit.design, diseases), dtype=int)
    if not len(chosen):
        raise DxtopicsError("There are no diseases to draw: name some, or leave diseases= out.")
    return chosen, fit.loadings().to_numpy()[:, chosen].T


def _columns(titles: Sequence[str], room: float) -> Floats:
    """The edges of columns that hold their titles, and are as even as `room` inches allow."""
    choices = [style.row_edges(titles, lines) for lines in np.linspace(2, 1.2, 9)]
    return next((edges for edges in choices if _COLUMN * edges[-1] <= room), choices[-1])


def _draw(ax: Axes, shares: Floats, rows: Floats, columns: Floats, titles: Sequence[str]) -> None:
    """The cells between these edges, with each topic's title below its column."""
    mesh = ax.pcolormesh(columns, rows, shares, cmap=style.SEQUENTIAL, vmin=0, vmax=1, rasterized=len(shares) > 200)
    ax.set_xticks((columns[1:] + columns[:-1]) / 2, titles, size=style.SMALL, linespacing=1)
    if not all(title.isdecimal() for title in titles):
        for label in ax.get_xticklabels():
            label.set(rotation=90, rotation_mode="anchor", ha="right", va="center")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("topic")
    style.colour_bar(ax, mesh, _SHARE)
