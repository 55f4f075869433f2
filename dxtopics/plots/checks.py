"""Pictures of predictive checks, and of the choice of the number of topics."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter, StrMethodFormatter

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.comparing.comparison import TopicChoice
from dxtopics.inference.topics.comparing.predictive import PredictiveChecks
from dxtopics.plots import style

_AXES = {
    "incidence": ("age at the start of the band (years)", "new diagnoses per 1,000 person-years"),
    "deaths": ("age at the start of the band (years)", "deaths per 1,000 person-years"),
    "diagnoses_per_person": ("new diagnoses", "share of people"),
    "diseases": ("new cases, replicated", "new cases, observed"),
    "pairs": ("people with both diseases, replicated", "people with both diseases, observed"),
}
_MODEL, _OUTSIDE, _OBSERVED = style.COLOURS[0], style.COLOURS[1], style.COLOURS[-1]


def predictive_check(checks: PredictiveChecks, statistic: str = "incidence", ax: Axes | None = None) -> Axes:
    """One observed statistic against its replicates, with the values outside their interval marked.

    Args:
        checks: From `predictive_checks`.
        statistic: "incidence", "deaths", "diagnoses_per_person", "diseases" or "pairs".
        ax: Where to draw.
    """
    if not isinstance(checks, PredictiveChecks):
        raise DxtopicsError(f"This plot needs the result of predictive_checks, not a {type(checks).__name__}.")
    if statistic not in _AXES:
        raise DxtopicsError(f"There is no check {statistic!r}. Choose from {', '.join(_AXES)}.")
    table = getattr(checks, statistic)
    if table is None or table.empty:
        raise DxtopicsError(f"This cohort has no {statistic} to check.")
    ax, label = style.new_axes(ax), f"replicated: median and {checks.interval:.0%}"
    if statistic in ("diseases", "pairs"):
        x = _against_expected(ax, table, label)
    else:
        x = table.index.to_numpy()
        ax.fill_between(x, table["lower"], table["upper"], color=_MODEL, alpha=style.BAND_ALPHA, lw=0)
        ax.plot(x, table["expected"], color=_MODEL, label=label)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    for outside, marker, colour, name in (
        (False, "o", _OBSERVED, "observed"),
        (True, "D", _OUTSIDE, "observed, outside"),
    ):
        if (rows := table["outside"].to_numpy() == outside).any():
            ax.plot(x[rows], table["observed"].to_numpy()[rows], marker, color=colour, markersize=4, label=name)
    if statistic == "diagnoses_per_person":
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ticks = x[:: -(len(x) // 10 + 1)][::-1]
        ax.set_xticks(ticks, [*map(str, ticks[:-1]), f"{ticks[-1]}+"])
    ax.set(xlabel=_AXES[statistic][0], ylabel=_AXES[statistic][1])
    style.legend(ax)
    return ax


def _against_expected(ax: Axes, table: pd.DataFrame, label: str) -> Floats:
    """Counts of very different sizes, each above its own expected value. Returns where they stand."""
    x: Floats = table["expected"].to_numpy()
    ax.vlines(x, table["lower"], table["upper"], color=_MODEL, alpha=2 * style.BAND_ALPHA, lw=3)
    ax.plot(np.sort(x), np.sort(x), color=_MODEL, lw=1, label=label)
    steps = [1, 2, 5] if table["upper"].max() < 100 * max(table["lower"].min(), 5) else [1]
    for set_scale, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
        # Logarithmic above 10, and linear below so that a count of zero has a place.
        set_scale("symlog", linthresh=10)
        axis.set_major_locator(FixedLocator([0, 5, *np.outer(10.0 ** np.arange(1, 8), steps).ravel()]))
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return x


def topic_choice(choice: TopicChoice, ax: Axes | None = None) -> Axes:
    """Each number of topics' cross-validated log-likelihood, as its gap to the best, with one standard error."""
    if not isinstance(choice, TopicChoice):
        raise DxtopicsError(f"This plot needs the result of choose_topics, not a {type(choice).__name__}.")
    table, ax = choice.table, style.new_axes(ax)
    ax.axhline(0, color=style.GREY, lw=0.8)
    ax.errorbar(table.index, table["elpd_diff"], table["dse"], fmt="o-", color=_MODEL, label="± one standard error")
    chosen = table.loc[choice.n_topics, "elpd_diff"]
    ax.plot(choice.n_topics, chosen, "o", color=_OUTSIDE, fillstyle="none", markersize=14, mew=2, label="chosen")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="number of topics", ylabel="held-out log-likelihood less the best (nats)")
    style.legend(ax, loc="lower right")
    return ax
