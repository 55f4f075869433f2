"""One person's past and future. The picture is person-level data."""

from collections.abc import Iterable
from itertools import compress

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import offset_copy

from dxtopics.cohort import Cohort
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.risks.explanation import one_person
from dxtopics.models.topics.people.at_risk import SAME_AGE
from dxtopics.models.topics.people.landmark import AtAge, Endpoints, check_horizons
from dxtopics.plots import naming, style

_MOST_TOPICS, _MOST_RISKS, _MOST_NAMES, _POINTS = 4, 5, 30, 40


def timeline(
    fit: Fit,
    cohort: Cohort,
    person: str | int,
    at_age: AtAge = "exit",
    horizon: float = 10,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    interval: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One person's diagnoses and topics (Θ) up to `at_age`, and their risks for `horizon` years after it.

    `person` is an id. The risks are those of `diseases` and `endpoints`, or by default the five highest. They have
    their own scale, on a twin of the axes that are returned. See `Fit.predict` for the other arguments.
    """
    design, (alone, age) = fit.design, one_person(cohort, person, at_age)
    years = np.linspace(0, check_horizons(horizon).max(), _POINTS + 1)[1:]
    if diseases is None and endpoints is None:
        last = fit.predict(alone, age, years[-1]).squeeze(["person", "horizon"]).to_series()
        diseases = list(last[last > 0].nlargest(_MOST_RISKS).index) or None
    chosen = () if diseases is None and endpoints is not None else diseases
    risks = fit.predict(alone, age, years, diseases=chosen, endpoints=endpoints, interval=interval)[0].dropna("disease")

    past = _up_to(alone, max(alone.people["entry_age"][0], design.grid.start), age)
    history = past.diagnoses[past.diagnoses["code"].isin(design.codes)]
    start = min(past.people["entry_age"][0], history["age"].to_numpy().min(initial=age - 1))
    ax = style.new_axes(ax, style.PAGE[0], 7.5)
    ax.set(xlim=(start - 0.02 * (age + years[-1] - start), age + years[-1]), ylim=(0, 1), xlabel="age (years)")
    ax.set_ylabel("chance that a topic is active")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _draw_topics(ax, fit, past, age)
    _mark_diagnoses(ax, fit, history)
    ax.axvline(age, color="black", lw=1)

    ahead, ages = ax.twinx(), np.append(age, age + years)
    for number, (name, curve) in enumerate(zip(risks["disease"].to_numpy(), risks.to_numpy(), strict=True)):
        values = np.pad(curve.reshape(_POINTS, -1), ((1, 0), (0, 0)))
        (line,) = ahead.plot(
            ages, values[:, 0], label=style.disease_names(design, [name], 44)[0], **style.line_style(number)
        )
        if interval is not None:
            ahead.fill_between(ages, values[:, 1], values[:, 2], color=line.get_color(), alpha=style.BAND_ALPHA, lw=0)
    ahead.set(ylim=(0, None), ylabel=f"risk since age {age:.3g}")
    ahead.yaxis.set_major_formatter(PercentFormatter(1))
    ahead.spines["top"].set_visible(False)
    below = offset_copy(ax.transAxes, ax.figure.figure, 0, -34, "points")
    for each, title, left in ((ax, "topics", 0), (ahead, "risks ahead", 0.5)):
        if each.get_legend_handles_labels()[0]:
            place = {"loc": "upper left", "bbox_to_anchor": (left, 0), "bbox_transform": below}
            style.legend(each, False, title=title, alignment="left", **place)
    return ax


def _up_to(alone: Cohort, entry: float, age: float) -> Cohort:
    people = alone.people.assign(entry_age=entry, exit_age=age).drop(columns=["died", "censor_age"], errors="ignore")
    return Cohort(people, alone.diagnoses[alone.diagnoses["age"] <= age + SAME_AGE], alone.unknown_onset, alone.codes)


def _draw_topics(ax: Axes, fit: Fit, past: Cohort, age: float) -> None:
    theta = fit.activation(past)["theta"][0].dropna("age")
    if not theta.size:
        return
    values, starts = theta.to_numpy(), np.maximum(theta["age"].to_numpy(), past.people["entry_age"][0])
    main, names = np.sort(np.argsort(-values.sum(0))[:_MOST_TOPICS]), naming.topic_names(fit)
    layers = {
        style.plain(names[topic], 44): (values[:, topic], style.COLOURS[number]) for number, topic in enumerate(main)
    }
    if len(main) < fit.design.n_topics:
        layers["the other topics"] = 1 - values[:, main].sum(1), style.GREY
    heights, colours = zip(*layers.values(), strict=True)
    steps = [np.append(height, height[-1]) for height in heights]
    ax.stackplot(np.append(starts, age), steps, labels=list(layers), colors=colours, alpha=0.45, step="post", lw=0)


def _mark_diagnoses(ax: Axes, fit: Fit, history: pd.DataFrame) -> None:
    """A mark for each, and names for the latest, moved apart just enough to be read."""
    ages, (left, right) = history["age"].to_numpy(), ax.get_xlim()
    ax.vlines(ages, 0, 1, color=style.GREY, lw=0.5)
    ax.plot(ages, np.ones(len(ages)), "v", color="black", ms=4, clip_on=False)
    named = history.iloc[-_MOST_NAMES:]
    names = style.disease_names(fit.design, named["code"], 34)
    lines = np.array([style.line_count(name) + 0.4 for name in names])
    fitting = lines[::-1].cumsum()[::-1] <= 1.4 * _MOST_NAMES
    ages = named["age"].to_numpy()[fitting]
    places = style.spread(ages, lines[fitting] * (right - left) / (1.45 * _MOST_NAMES), left, right)
    arrow = {"arrowstyle": "-", "color": style.GREY, "lw": 0.5, "relpos": (0.5, 0), "shrinkA": 0}
    for name, at, place in zip(compress(names, fitting), ages, places, strict=True):
        ax.annotate(
            name, (at, 1), (place, 1.07), rotation=90, ha="center", va="bottom", ma="left", size=8, arrowprops=arrow
        )
