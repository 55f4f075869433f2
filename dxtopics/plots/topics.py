"""Pictures of the topics themselves."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import offset_copy
from scipy.special import expit

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.models.topics.hazards import logit_hazards, sex_contrasts
from dxtopics.models.topics.people.landmark import disease_positions
from dxtopics.plots import naming, style

_MOST_CURVES, PANEL_CURVES, _PANEL_COLUMNS = 5, 3, 4
# A curve stops where fewer cases than this, or than this share of a rare disease's, are expected beyond it.
_TAIL_CASES, _TAIL_SHARE = 2, 0.05
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:g}")


def hazards(
    fit: Fit,
    disease: str | Iterable[str] | None = None,
    topic: int | Iterable[int] | None = None,
    *,
    sex: str | None = None,
    interval: float | None = 0.9,
    min_people: int = FEWEST_PEOPLE,
    ax: Axes | None = None,
) -> Axes:
    """Hazard curves by age, with credible bands: one disease under several topics, or several diseases under one.

    Each curve covers only the ages at which the training people had its disease.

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
    values, (chosen, topics) = hazard_curves(fit, pairs, sex, interval, min_people), np.array(pairs).T
    names = style.disease_names(design, [design.diseases[d] for d in chosen], 32)
    titles = [style.plain(f"topic {title}", 32) for title in naming.topic_titles(fit)]
    if len(set(chosen)) == 1:
        title, labels = design.labels[chosen[0]], [titles[k] for k in topics]
    elif len(set(topics)) == 1:
        title, labels = f"Topic {naming.topic_titles(fit)[topics[0]]}", names
    else:
        title, labels = "", [f"{name}; {titles[k]}" for name, k in zip(names, topics, strict=True)]
    ax = style.new_axes(ax, 7.2, max(4, 1 + 1.3 * style.LINE * style.row_edges(labels)[-1]))
    _draw_hazards(ax, fit, values, labels)
    ax.set(xlabel="age (years)", ylabel=_hazard_unit(fit))
    ax.set_title(style.plain("; ".join(filter(None, [title, sex])), 56), loc="left", size="medium")
    style.legend(ax, outside=True, title=None if interval is None else f"with {100 * interval:g}% bands")
    return ax


def hazard_curves(
    fit: Fit, pairs: list[tuple[int, int]], sex: str | None, interval: float | None, min_people: int
) -> Floats:
    """(pair, age, bound): hazards per 1,000 for each (disease's position, topic), NaN at ages that are not drawn."""
    design, (chosen, topics) = fit.design, np.array(pairs).T
    if sex is not None and (sex not in SEXES or not design.has_sex):
        raise DxtopicsError(f"sex must be 'female' or 'male', in a model of both sexes, not {sex!r}.")
    contrast = sex_contrasts(design, [design.single_sex[d] or sex or "" for d in chosen])

    def curves(tables: Tables) -> Floats:
        return np.asarray(1000 * expit(logit_hazards(design, tables, contrast)[np.arange(len(pairs)), :, topics]))

    shown = _shown_ages(fit, min_people) & _ages_with_cases(fit)[chosen]
    values = fit.draws.estimate(curves, interval, chosen).reshape(len(pairs), design.grid.count, -1)
    return np.where(shown[..., None], values, np.nan)


def _ages_with_cases(fit: Fit) -> Flags:
    """(disease, age). A fit does not hold anyone's age at diagnosis, so its smooth age-and-sex baseline stands in."""
    aggregates = fit.idata["aggregates"]
    shape = (aggregates["age_and_sex_hazard"].mean("sex") * aggregates["people"]).transpose("disease", "age").to_numpy()
    shares = shape / shape.sum(1, keepdims=True).clip(1e-300)
    tail = np.minimum(_TAIL_CASES / aggregates["cases"].to_numpy().clip(1), _TAIL_SHARE)[:, None]
    return np.asarray((shares.cumsum(1) >= tail) & (shares[:, ::-1].cumsum(1)[:, ::-1] >= tail))


def _draw_hazards(ax: Axes, fit: Fit, values: Floats, labels: list[str]) -> None:
    for number, (label, curve) in enumerate(zip(labels, values, strict=True)):
        _draw_curve(ax, _middles(fit), curve, label, number)
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high < 20 * low else (1, 3) if high < 200 * low else (1,), numticks=12)
    )
    ax.yaxis.set_major_formatter(_PLAIN_NUMBER)
    ax.yaxis.set_minor_formatter(NullFormatter())


def _draw_curve(ax: Axes, ages: Floats, curve: Floats, label: str, number: int) -> None:
    """An estimate (age, bound), with a band if it has bounds."""
    (line,) = ax.plot(ages, curve[:, 0], label=label, **style.line_style(number))
    if curve.shape[1] > 1:
        ax.fill_between(ages, curve[:, 1], curve[:, 2], color=line.get_color(), alpha=style.BAND_ALPHA, lw=0)


def _hazard_unit(fit: Fit) -> str:
    width = fit.design.grid.width
    return f"first diagnoses per 1,000 at risk {'a year' if width == 1 else f'in {width:g} years'}"


def topic_panels(
    fit: Fit,
    topics: Iterable[int] | None = None,
    *,
    diseases: Iterable[str] | None = None,
    sex: str | None = None,
    interval: float | None = 0.9,
    min_people: int = FEWEST_PEOPLE,
) -> Figure:
    """A panel for each topic, with the hazards by age of its three leading diseases. Twenty topics fill one page.

    `diseases` limits those that may lead, and the other options are those of `hazards`. It returns a new figure.
    """
    design, chosen = fit.design, _checked_topics(fit, range(fit.design.n_topics) if topics is None else topics)
    among = None if diseases is None else [design.diseases[d] for d in disease_positions(design, diseases)]
    leaders, titles = naming.leading(fit, PANEL_CURVES, among), naming.topic_titles(fit)
    columns = min(len(chosen), _PANEL_COLUMNS)
    rows = math.ceil(len(chosen) / columns)
    figure = style.new_figure(style.PAGE[0], max(style.PAGE[1] / 5 * rows, 2.8))
    figure.set_layout_engine("constrained", h_pad=0.02, hspace=0)
    letters, ages = 128 // columns, _middles(fit)[_shown_ages(fit, min_people)]
    for number, topic in enumerate(chosen):
        ax = style.new_axes(figure.add_subplot(rows, columns, number + 1))
        ax.set_title(style.plain(f"Topic {titles[topic]}", letters - 8), loc="left", size=8, weight="bold", pad=3)
        if not leaders[topic]:
            ax.text(0.5, 0.5, "no leading disease", size=7, ha="center", transform=ax.transAxes)
            ax.set_axis_off()
            continue
        pairs = [(d, topic) for d in disease_positions(design, leaders[topic])]
        labels = style.disease_names(design, leaders[topic], letters)
        _draw_hazards(ax, fit, hazard_curves(fit, pairs, sex, interval, min_people), labels)
        ax.set_xlim(ages[0] - design.grid.width / 2, ages[-1] + design.grid.width / 2)
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.tick_params(which="both", labelsize=6.5, pad=1.5)
        below = offset_copy(ax.transAxes, figure, -14, -12, "points")
        tight = {"handlelength": 0.9, "handletextpad": 0.4, "labelspacing": 0.25, "borderpad": 0, "borderaxespad": 0}
        place = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": below}
        # Colour shows where one wrapped label ends and the next begins.
        style.legend(ax, False, fontsize=6.5, labelcolor="linecolor", **place, **tight)
    bands = "" if interval is None else f", with {100 * interval:g}% bands"
    figure.supxlabel(f"age (years){bands}" + (f"; {sex}" if sex else ""), size=8)
    figure.supylabel(_hazard_unit(fit), size=8)
    return figure


def _checked_topics(fit: Fit, topic: int | Iterable[int]) -> list[int]:
    topics = list(topic) if isinstance(topic, Iterable) else [topic]
    if not topics or any(each not in range(fit.design.n_topics) for each in topics):
        raise DxtopicsError(f"topic must be from 0 to {fit.design.n_topics - 1}, not {topic!r}.")
    return list(map(int, topics))


def _pairs(fit: Fit, disease: str | Iterable[str] | None, topic: int | Iterable[int] | None) -> list[tuple[int, int]]:
    design, topics = fit.design, _checked_topics(fit, 0 if topic is None else topic)
    if disease is None:
        leaders = naming.leading(fit, max(_MOST_CURVES // len(topics), 1))
        if not any(leaders[k] for k in topics):
            raise DxtopicsError(f"Topic {naming.topic_titles(fit)[topics[0]]} has no leading disease. Name some.")
        return [(d, k) for k in topics for d in disease_positions(design, leaders[k])]
    if not (chosen := disease_positions(design, disease)):
        raise DxtopicsError("There are no diseases to draw: name some, or leave disease= out.")
    if topic is not None:
        return [(d, int(k)) for d in chosen for k in topics]
    ranked = np.argsort(-fit.loadings().to_numpy(), axis=0)[: max(_MOST_CURVES // len(chosen), 1)]
    return [(d, int(k)) for d in chosen for k in sorted(ranked[:, d])]


def _middles(fit: Fit) -> Floats:
    return fit.design.grid.ages + fit.design.grid.width / 2


def _shown_ages(fit: Fit, min_people: int) -> Flags:
    """(age,): where enough training people were followed."""
    enough = fit.idata["aggregates"]["people"].to_numpy() >= min_people
    if not enough.any():
        raise DxtopicsError(f"At no age were {min_people} training people followed. Lower min_people.")
    return np.asarray(enough)


def population_activation(
    fit: Fit,
    cohort: Cohort | None = None,
    *,
    interval: float | None = None,
    min_people: int = FEWEST_PEOPLE,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of people in each topic by age, mean Θ: curves for up to seven topics, and a heat map for more.

    `cohort` and `interval` are those of `Fit.population_activation`; only curves have bands. Ages at which fewer than
    `min_people` training people were followed are left out. `names` replaces the topics' labels.
    """
    design, ages, shown = fit.design, _middles(fit), _shown_ages(fit, min_people)
    names = naming.topic_names(fit) if names is None else names
    theta = fit.population_activation(cohort, interval)["theta"].to_numpy().reshape(len(ages), design.n_topics, -1)
    percent = np.where(shown[:, None, None], 100 * theta, np.nan)
    if design.n_topics <= len(style.COLOURS):
        ax = style.new_axes(ax, 7.2)
        for topic, (name, curve) in enumerate(zip(names, percent.swapaxes(0, 1), strict=True)):
            _draw_curve(ax, ages, curve, style.plain(name, 32), topic)
        ax.set(ylabel="people in the topic (%)", ylim=(0, None))
        style.legend(ax, outside=True, title="topic")
    else:
        labels = [style.plain(name, 46) for name in names]
        rows, columns = style.row_edges(labels, 2), np.append(design.grid.ages, design.grid.end)
        ax = style.new_axes(ax, style.PAGE[0], 0.6 + 0.95 * style.LINE * rows[-1])
        mesh = ax.pcolormesh(columns, rows, percent[..., 0].T, cmap=style.SEQUENTIAL, rasterized=True)
        mesh.set_norm(LogNorm(0.1, 100, clip=True))
        style.label_rows(ax, labels, rows)
        ax.set(ylabel="topic", xlim=ages[shown][[0, -1]] + np.array([-0.5, 0.5]) * design.grid.width)
        style.colour_bar(ax, mesh, "people in the topic (%)", _PLAIN_NUMBER)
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
