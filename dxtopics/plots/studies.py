"""Pictures of a disease's subtypes, and of the stability of topics."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.comparing.stability import Stability
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.studies.subtypes import OTHER, first_cases, pooled
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.plots import naming, style

_MOST_SUBTYPES, _BAND_YEARS = 6, 5
# The lines of text that a histogram is tall, and the share of them that its highest bar takes.
_HISTOGRAM_LINES, _FILLED = 4.5, 0.85


def subtypes(
    fit: Fit,
    disease: Iterable[str] | str,
    cohort: Cohort | None = None,
    *,
    min_cases: int = FEWEST_PEOPLE,
    ax: Axes | None = None,
) -> Axes:
    """One disease split by topic: the ages at onset in each of its six largest subtypes, and in the rest together.

    The arguments are those of `Fit.subtypes`. Each histogram has the same area, and its five-year bars are merged until
    each holds `min_cases` cases. A black mark shows the median age.
    """
    cases, names = first_cases(fit, disease, cohort, min_cases), naming.topic_names(fit)
    groups = cases["age"].groupby(pooled(cases["topic"], min_cases, _MOST_SUBTYPES), observed=True)
    labels = [
        f"{'other topics' if topic == OTHER else style.plain(names[int(str(topic))])}\n"
        f"{len(ages):,} cases ({len(ages) / len(cases):.0%})"
        for topic, ages in groups
    ]
    rows = style.row_edges(labels, _HISTOGRAM_LINES)
    ax = style.new_axes(ax, 4.4 + style.inches(labels), 1 + style.LINE * rows[-1])
    histograms = [_histogram(ages.to_numpy(), min_cases) for _, ages in groups]
    scale = _FILLED * _HISTOGRAM_LINES / max(density.max() for density, _ in histograms)
    for number, ((topic, ages), (density, edges)) in enumerate(zip(groups, histograms, strict=True)):
        floor, colour = rows[number + 1], style.GREY if topic == OTHER else style.COLOURS[number]
        ax.stairs(floor - scale * density, edges, baseline=floor, fill=True, color=colour, alpha=0.75)
        ax.vlines(ages.median(), floor, floor - 1, color="black", lw=1.5)
    ax.set_yticks(style.label_rows(ax, labels, rows), labels, linespacing=1.3)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set_xlabel("age at first diagnosis (years), with the median marked")
    asked = [disease] if isinstance(disease, str) else cases["code"].unique()
    ax.set_title(style.plain("; ".join(style.disease_names(fit.design, asked, 999)), 50), loc="left", size="medium")
    return ax


def _histogram(ages: Floats, min_cases: int) -> tuple[Floats, Floats]:
    """The density and the edges of age bands that each hold enough cases."""
    first, last = (ages.min() // _BAND_YEARS, ages.max() // _BAND_YEARS + 1)
    edges = [first * _BAND_YEARS]
    for edge in np.arange(first + 1, last) * _BAND_YEARS:
        if min(np.count_nonzero((ages >= edges[-1]) & (ages < edge)), np.count_nonzero(ages >= edge)) >= min_cases:
            edges.append(edge)
    return np.histogram(ages, [*edges, last * _BAND_YEARS], density=True)


def stability(result: Stability, ax: Axes | None = None) -> Axes:
    """How alike each topic is in the two halves of every split, and how many of its diseases stay in it."""
    if not isinstance(result, Stability):
        raise DxtopicsError(f"This plot needs the result of stability, not a {type(result).__name__}.")
    topics, labels = result.topics, [style.plain(name, 50) for name in naming.topic_names(result.fit)]
    rows = style.row_edges(labels, 1.4)
    ax = style.new_axes(ax, 4.2 + style.inches(labels), 1.2 + style.LINE * rows[-1])
    middles, splits = style.label_rows(ax, labels, rows), result.splits.reset_index()
    for returns, name, colour, marker in ((True, "returns", 0, "o"), (False, "does not return", 1, "x")):
        if len(shown := splits[splits["returns"] == returns]):
            heights = middles[shown["topic"]]
            ax.plot(shown["similarity"], heights, marker, color=style.COLOURS[colour], ms=4, alpha=0.7, label=name)
    ax.axvline(result.min_similarity, color=style.GREY, ls="--", lw=1)
    ax.grid(axis="y", color="0.92")
    ax.set(
        xlabel="similarity in each split", xlim=(min(splits["similarity"].min(), result.min_similarity, 0) - 0.03, 1.03)
    )
    counts = ax.secondary_yaxis("right")
    counts.set_yticks(middles, [f"{a} of {b}" for a, b in topics[["staying", "diseases"]].to_numpy()], size=style.SMALL)
    counts.set_ylabel("diseases that stay")
    counts.tick_params(length=0)
    counts.spines["right"].set_visible(False)
    style.legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax
