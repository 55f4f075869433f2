"""Pictures of the topics themselves."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.special import expit

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results import quantities
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.hazards import logit_hazards, sex_contrasts
from dxtopics.models.topics.people.landmark import disease_positions
from dxtopics.plots import style

_MOST_ROWS, _MOST_CURVES = 60, 5
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:g}")


def _ranked(fit: Fit, among: Iterable[str] | None) -> Any:
    """(topic, rank): the positions of these diseases, the leading ones first."""
    ranked = quantities.leading_diseases(fit.topic_cases())
    allowed = np.isin(fit.design.diseases, fit.design.diseases if among is None else list(among))
    return ranked[allowed[ranked]].reshape(len(ranked), -1)


def leading(fit: Fit, count: int, among: Iterable[str] | None = None) -> list[list[str]]:
    """For each topic, the codes of up to `count` diseases of which it has more than its usual share, or else one."""
    stands_out = quantities.excess_cases(fit.topic_cases()) > 0
    rows = (
        row[own[row] | (np.arange(len(row)) == 0)] for row, own in zip(_ranked(fit, among), stands_out, strict=True)
    )
    return [[fit.design.diseases[d] for d in row[:count]] for row in rows]


def most_telling(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """As many diseases as one picture can name, taking each topic's leading ones in turn."""
    return [fit.design.diseases[d] for d in list(dict.fromkeys(_ranked(fit, among).T.ravel()))[:_MOST_ROWS]]


def topic_names(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """Each topic's number, with its leading disease, or "quiet" if it has the most time and few diagnoses."""
    firsts = [style.disease_names(fit.design, codes, 28) for codes in leading(fit, 1, among)]
    diagnoses, time = fit.topics()[["diagnoses", "person_time"]].to_numpy().T
    if diagnoses[time.argmax()] < time.max() / 2:
        firsts[time.argmax()] = ["quiet"]
    return [": ".join([str(topic), *names]) for topic, names in enumerate(firsts)]


def loadings(fit: Fit, diseases: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """A heat map of each topic's share of each disease's cases, with diseases grouped under their main topic.

    By default it shows up to 60 diseases that lead the topics. A new figure grows to fit any `diseases`.
    """
    design = fit.design
    chosen = np.array(disease_positions(design, most_telling(fit) if diseases is None else diseases), dtype=int)
    if not len(chosen):
        raise DxtopicsError("There are no diseases to draw: name some, or leave diseases= out.")
    shares = fit.loadings().to_numpy()[:, chosen].T
    order = np.lexsort((-shares.max(1), shares.argmax(1)))
    ax = style.new_axes(ax, 4.6 + 0.24 * design.n_topics, max(1.3 + 0.17 * len(chosen), 3.2))
    image = ax.imshow(shares[order], cmap=style.SEQUENTIAL, vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.set_yticks(range(len(chosen)), style.disease_names(design, [design.diseases[d] for d in chosen[order]]), size=8)
    ax.set_xticks(range(design.n_topics), map(str, range(design.n_topics)), size=8)
    ax.tick_params(length=0, labeltop=len(chosen) > 25)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="topic", ylabel="disease")
    _colour_bar(ax, image, "share of the disease's cases", shrink=min(20 / len(chosen), 1))
    return ax


def _colour_bar(ax: Axes, image: Any, label: str, **options: Any) -> None:
    ax.figure.colorbar(image, ax=ax, label=label, anchor=(0, 1), **options).outline.set_visible(False)


def hazards(
    fit: Fit,
    disease: str | Iterable[str] | None = None,
    topic: int | Iterable[int] | None = None,
    *,
    sex: str | None = None,
    interval: float | None = 0.9,
    min_people: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Hazard curves by age, with credible bands: one disease under several topics, or several diseases under one.

    Args:
        fit: Any fit.
        disease: Codes or labels. By default, the five that lead `topic`.
        topic: By default, the five that give `disease` the most cases, or topic 0 if neither is named.
        sex: "female" or "male". By default midway between them, or the only sex that has the disease.
        interval: The probability of the bands, or None for no bands.
        min_people: Leave out the ages at which fewer training people were followed.
        ax: Where to draw.
    """
    design = fit.design
    pairs = _pairs(fit, disease, topic)
    chosen, topics = np.array(pairs).T
    if sex is not None and (sex not in SEXES or not design.has_sex):
        raise DxtopicsError(f"sex must be 'female' or 'male', in a model of both sexes, not {sex!r}.")
    contrast = sex_contrasts(design, [design.single_sex[d] or sex or "" for d in chosen])

    def curves(tables: Tables) -> Floats:
        return np.asarray(1000 * expit(logit_hazards(design, tables, contrast)[np.arange(len(pairs)), :, topics]))

    ax, shown = style.new_axes(ax, 7.2), _shown_ages(fit, min_people)
    values = fit.draws.estimate(curves, interval, chosen).reshape(len(pairs), design.grid.count, -1) * shown[:, None]
    names = style.disease_names(design, [design.diseases[d] for d in chosen], 32)
    one_disease, one_topic, ages = len(set(chosen)) == 1, len(set(topics)) == 1, _middles(fit)
    for number, (name, its_topic, curve) in enumerate(zip(names, topics, values, strict=True)):
        label = f"topic {its_topic}" if one_disease else name if one_topic else f"{name}, topic {its_topic}"
        (line,) = ax.plot(ages, curve[:, 0], label=label, **style.line_style(number))
        if interval is not None:
            ax.fill_between(ages, curve[:, 1], curve[:, 2], color=line.get_color(), alpha=style.BAND_ALPHA, lw=0)
    title = names[0] if one_disease else f"Topic {topics[0]}" if one_topic else ""
    period = "a year" if design.grid.width == 1 else f"in {design.grid.width:g} years"
    ax.set(xlabel="age (years)", ylabel=f"first diagnoses per 1,000 at risk {period}", yscale="log")
    ax.set_title(f"{title}, {sex}" if sex and title else title, loc="left")
    _plain_log_ticks(ax)
    style.legend(ax, outside=True, title=None if interval is None else f"with {100 * interval:g}% bands")
    return ax


def _pairs(fit: Fit, disease: Any, topic: Any) -> list[tuple[int, int]]:
    design = fit.design
    topics = [0] if topic is None else list(np.ravel(topic))
    if not topics or any(each not in range(design.n_topics) for each in topics):
        raise DxtopicsError(f"topic must be from 0 to {design.n_topics - 1}, not {topic!r}.")
    if disease is None:
        count = max(_MOST_CURVES // len(topics), 1)
        return [(d, int(k)) for k in topics for d in disease_positions(design, leading(fit, count)[int(k)])]
    if not (chosen := disease_positions(design, disease)):
        raise DxtopicsError("There are no diseases to draw: name some, or leave disease= out.")
    if topic is not None:
        return [(d, int(k)) for d in chosen for k in topics]
    ranked = np.argsort(-fit.loadings().to_numpy(), axis=0)[: max(_MOST_CURVES // len(chosen), 1)]
    return [(d, int(k)) for d in chosen for k in sorted(ranked[:, d])]


def _plain_log_ticks(ax: Axes) -> None:
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    ax.yaxis.set_major_formatter(_PLAIN_NUMBER)
    ax.yaxis.set_minor_formatter(NullFormatter())


def _middles(fit: Fit) -> Floats:
    return fit.design.grid.ages + fit.design.grid.width / 2


def _shown_ages(fit: Fit, min_people: int) -> Floats:
    """(age,): 1 where enough training people were followed, and NaN elsewhere."""
    enough = fit.idata["aggregates"]["people"].to_numpy() >= min_people
    if not enough.any():
        raise DxtopicsError(f"At no age were {min_people} training people followed. Lower min_people.")
    return np.where(enough, 1.0, np.nan)


def population_activation(
    fit: Fit,
    cohort: Cohort | None = None,
    *,
    interval: float | None = None,
    min_people: int = 5,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of people in each topic by age, mean Θ: curves for up to seven topics, and a heat map for more.

    `cohort` and `interval` are those of `Fit.population_activation`; only curves have bands. Ages at which fewer than
    `min_people` training people were followed are left out. `names` replaces the topics' labels.
    """
    design, ages, shown = fit.design, _middles(fit), _shown_ages(fit, min_people)
    labels = topic_names(fit) if names is None else list(names)
    theta = fit.population_activation(cohort, interval)["theta"].to_numpy().reshape(len(ages), design.n_topics, -1)
    percent = 100 * theta * shown[:, None, None]
    if design.n_topics <= len(style.COLOURS):
        ax = style.new_axes(ax, 7.2)
        for topic, (label, curve) in enumerate(zip(labels, percent.swapaxes(0, 1), strict=True)):
            (line,) = ax.plot(ages, curve[:, 0], label=label, **style.line_style(topic))
            if interval is not None:
                ax.fill_between(ages, curve[:, 1], curve[:, 2], color=line.get_color(), alpha=style.BAND_ALPHA, lw=0)
        ax.set(ylabel="people in the topic (%)", ylim=(0, None))
        style.legend(ax, outside=True, title="topic")
    else:
        ax = style.new_axes(ax, 8, 1.2 + 0.2 * design.n_topics)
        extent = design.grid.start, design.grid.end, design.n_topics - 0.5, -0.5
        norm = LogNorm(0.1, 100, clip=True)
        image = ax.imshow(percent[..., 0].T, style.SEQUENTIAL, norm, aspect="auto", interpolation="none", extent=extent)
        ax.set_yticks(range(design.n_topics), labels, size=8)
        ax.set(ylabel="topic", xlim=ages[shown == 1][[0, -1]] + np.array([-0.5, 0.5]) * design.grid.width)
        _colour_bar(ax, image, "people in the topic (%)", format=_PLAIN_NUMBER)
    ax.set_xlabel("age (years)")
    return ax


def convergence(fit: Fit, ax: Axes | None = None) -> Axes:
    """How far the log posterior stood below its last value at each step of EM."""
    if "em" not in fit.idata:
        raise DxtopicsError(f"This {fit.method.upper()} fit has no EM steps to draw. See fit.diagnose().")
    trace = fit.idata["em"]["log_posterior"].to_numpy()
    ax = style.new_axes(ax, height=3.2)
    ax.plot(trace[-1] - trace, marker=".", **style.line_style(0))
    ax.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    ax.set(xlabel="EM step, at the final prior scales", ylabel="nats below the last log posterior", ylim=(0, None))
    ax.set_title("EM converged" if fit.converged else "EM did not converge", loc="left")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(_PLAIN_NUMBER)
    return ax
