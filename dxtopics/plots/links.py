"""The strongest direct effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.direct.tables import COVARIATE, DIAGNOSIS
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.plots import style

_LEGEND = {DIAGNOSIS: "earlier diagnosis, beyond the topics", COVARIATE: "covariate, whole effect"}


def direct_effects(
    fit: Fit, count: int = 20, *, kind: str | None = None, interval: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The `count` hazard ratios of `Fit.direct_effects` whose intervals lie farthest from 1.

    `kind` keeps only "diagnosis" or "covariate".
    """
    check_counts(count=(count, 1))
    if kind not in (None, *_LEGEND):
        raise DxtopicsError(f"kind must be 'diagnosis', 'covariate' or None, not {kind!r}.")
    table = fit.direct_effects(interval or 0).reset_index()
    table = table[table["kind"] == (kind or table["kind"])]
    if table.empty:
        raise DxtopicsError(
            f"The fit has no direct effect of a {kind or 'covariate or diagnosis'} on 10 people or more."
        )
    return draw_effects(surest(table, count), interval, ax)


def surest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows whose intervals lie farthest from 1, the highest ratio first."""
    rows = np.maximum(table["lower"], 1 / table["upper"]).nlargest(count).index
    return table.loc[rows].sort_values("hazard_ratio", ascending=False)


def draw_effects(table: pd.DataFrame, interval: float, ax: Axes | None = None) -> Axes:
    """Some rows of `Fit.direct_effects`."""
    per = (" (" + table["per"].str.replace(r"standard deviation \((.*)\)", r"per \1", regex=True) + ")").where(
        table["kind"] == COVARIATE, ""
    )
    labels = [style.plain(text, 60) for text in table["exposure_label"] + per + " → " + table["disease_label"]]
    edges = style.row_edges(labels) + 0.5 * np.arange(len(labels) + 1)
    ax = style.new_axes(ax, 3.6 + style.inches(labels), 1.2 + style.LINE * edges[-1])
    middles = style.label_rows(ax, labels, edges)
    for colour, (name, text) in zip(style.COLOURS, _LEGEND.items(), strict=False):
        if (own := (table["kind"] == name).to_numpy()).any():
            ax.hlines(middles[own], table["lower"][own], table["upper"][own], color=colour, lw=1.2)
            ax.plot(table["hazard_ratio"][own], middles[own], "o", color=colour, ms=4, label=text)
    ax.axvline(1, color=style.GREY, lw=0.8)
    ax.set(xscale="log", xlabel=f"hazard ratio, with its {100 * interval:g}% interval")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(7, steps=[1, 2, 2.5, 5]))
    ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    ax.xaxis.set_minor_locator(NullLocator())
    style.legend(ax, loc="lower left", bbox_to_anchor=(0, 1))
    return ax
