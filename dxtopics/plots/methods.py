"""Pictures of EM, ADVI and NUTS side by side."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.comparing.methods import MethodComparison
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.descriptions import prominence
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.models.topics.people.landmark import disease_positions
from dxtopics.plots import naming, style

# Each method differs in its dashes and marker as well as its colour.
_LOOKS = {
    "em": ("EM (Laplace)", style.COLOURS[1], ":", "s"),
    "advi": ("ADVI", style.COLOURS[2], "--", "^"),
    "nuts": ("NUTS", style.COLOURS[0], "-", "o"),
}
_MOST_ROWS = 15


def method_hazards(
    comparison: MethodComparison,
    disease: str | None = None,
    topic: int | None = None,
    *,
    sex: str = "female",
    ax: Axes | None = None,
) -> Axes:
    """One hazard curve by each method, with its interval, and the draft EM's β if the cohort is small.

    Args:
        comparison: From `compare_methods`.
        disease: A code or label. By default, the one that leads `topic`.
        topic: By default, the one that gives `disease` the most cases, or topic 0.
        sex: Whose hazard, in a model of both sexes. A single-sex disease is drawn for its own.
        ax: Where to draw.
    """
    fit = _any_fit(comparison, topic)
    design, cases = fit.design, fit.shared_cases
    if sex not in SEXES:
        raise DxtopicsError(f"sex must be 'female' or 'male', not {sex!r}.")
    at = prominence(fit)[topic or 0].argmax() if disease is None else disease_positions(design, disease)[0]
    topic, code = int(cases[:, at].argmax()) if topic is None else topic, design.diseases[at]
    shown = fit.idata["aggregates"]["people"].to_numpy() >= FEWEST_PEOPLE
    curves = 1000 * comparison.hazards.sel(topic=topic, disease=code).isel(age=shown)
    title = f"{design.labels[at]}; topic {naming.topic_titles(fit)[topic]}"
    if "sex" in curves.dims:
        sex = design.single_sex[at] or sex
        curves, title = curves.sel(sex=sex), f"{title}; {sex}"

    ax, ages = style.new_axes(ax), design.grid.ages[shown] + design.grid.width / 2
    for method, (estimate, lower, upper) in zip(comparison.fits, curves.transpose(..., "bound", "age"), strict=True):
        label, colour, dashes, _ = _LOOKS[method]
        ax.plot(ages, estimate, color=colour, linestyle=dashes, lw=2, label=label)
        ax.fill_between(ages, lower, upper, color=colour, alpha=style.BAND_ALPHA / 2, lw=0)
        ax.plot(ages, np.transpose([lower, upper]), color=colour, linestyle=dashes, lw=0.7)
    source = comparison.source_hazards
    if source is not None and code in source["disease"]:
        beta = 1000 * source.sel(topic=topic, disease=code).to_numpy()[shown]
        # Its zeros have no place on a logarithmic axis, and its near-zeros would squeeze everything else.
        visible = beta > 0.01 * float(curves.min())
        ax.plot(ages[visible], beta[visible], "x", color=style.GREY, markersize=4, label="draft EM, where not near 0")
    period = "a year" if design.grid.width == 1 else f"in {design.grid.width:g} years"
    ax.set(yscale="log", xlabel="age (years)", ylabel=f"first diagnoses per 1,000 at risk {period}")
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.set_title(style.plain(title, 64), loc="left", size="medium")
    style.legend(ax)
    return ax


def method_loadings(comparison: MethodComparison, topic: int = 0, ax: Axes | None = None) -> Axes:
    """One topic's loadings by each method, with their intervals, for up to 15 diseases that lead it."""
    fit = _any_fit(comparison, topic)
    chosen = np.argsort(-prominence(fit)[topic], kind="stable")[:_MOST_ROWS]
    loadings = comparison.loadings.sel(topic=topic).isel(disease=chosen)
    loadings = loadings.sortby(loadings.sel(bound="estimate", drop=True).mean("fit"))
    ax, rows = style.new_axes(ax, 7.2, 1.4 + 0.4 * len(chosen)), np.arange(len(chosen))
    offsets = 0.22 * ((len(comparison.fits) - 1) / 2 - np.arange(len(comparison.fits)))
    for method, offset in zip(comparison.fits, offsets, strict=True):
        label, colour, _, marker = _LOOKS[method]
        estimate, lower, upper = loadings.sel(fit=method).transpose("bound", "disease")
        ax.hlines(rows + offset, lower, upper, color=colour)
        ax.plot(estimate, rows + offset, marker, color=colour, markersize=4, label=label)
    ax.set_yticks(rows, style.disease_names(fit.design, loadings["disease"].to_numpy(), 48), size=style.SMALL)
    ax.set(xlim=(0, 1), xlabel="the topic's share of the disease's cases", ylabel="disease")
    ax.set_title(style.plain(f"Topic {naming.topic_titles(fit)[topic]}"), loc="left", size="medium")
    style.legend(ax)
    return ax


def _any_fit(comparison: MethodComparison, topic: int | None) -> Fit:
    if not isinstance(comparison, MethodComparison):
        raise DxtopicsError(f"This plot needs the result of compare_methods, not a {type(comparison).__name__}.")
    fit = next(iter(comparison.fits.values()))
    if topic is not None and topic not in range(fit.design.n_topics):
        raise DxtopicsError(f"There is no topic {topic!r}. They run from 0 to {fit.design.n_topics - 1}.")
    return fit
