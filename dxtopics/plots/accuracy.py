"""Pictures of an evaluation, and of projected cases."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.result import BASELINE, EVERYONE, MODEL, TREAT_ALL, Evaluation, as_text, setting_of
from dxtopics.plots import style

_MARKERS = "osD^v<>"
_MOST_ROWS, _MOST_PROJECTED = 30, 6
# For each measure: its name on an axis, and the value that says nothing or is right.
_MEASURES = {
    "auc": ("AUC", 0.5),
    "auc_difference": ("gain of the model in AUC", 0),
    "observed_over_expected": ("observed / expected", 1),
}


class _Setting(NamedTuple):
    """One value of some of the columns `at_age`, `subgroup` and `horizon`."""

    values: dict[str, float | str]

    @classmethod
    def of(cls, evaluation: Evaluation, **asked: float | str | None) -> "_Setting":
        """By default the first landmark age, everyone, and the longest horizon."""
        if not isinstance(evaluation, Evaluation):
            raise DxtopicsError(f"This plot needs the result of evaluate, not a {type(evaluation).__name__}.")
        values = {}
        for name, value in asked.items():
            known = evaluation.summary[name].unique().tolist() if name in evaluation.summary else []
            if value is not None and value not in known:
                raise DxtopicsError(f"The evaluation has the {name}s {known}, not {value!r}.")
            if known:
                values[name] = value if value is not None else max(known) if name == "horizon" else known[0]
        return cls(values)

    @property
    def years(self) -> str:
        return f"{self.values['horizon']:g}-year"

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table[list(self.values)] == list(self.values.values())).all(axis=1)]

    def title(self, ax: Axes, subject: str) -> None:
        subgroup = self.values.get("subgroup", EVERYONE)
        notes = [f"from age {self.values['at_age']:g}"] if "at_age" in self.values else []
        notes += [str(subgroup)] * (subgroup != EVERYONE)
        ax.set_title(style.plain("; ".join(filter(None, [subject, *notes])), 44), loc="left", size="medium")


def _outcome(table: pd.DataFrame, disease: str) -> tuple[str, str]:
    """The code and the label of the outcome that has this code or label."""
    for column in ("disease", "label"):
        if len(named := table[table[column] == disease]):
            return named["disease"].iloc[0], named["label"].iloc[0]
    raise DxtopicsError(f"The table has no outcome {disease!r}. See its column 'disease'.")


def _marks(evaluation: Evaluation, score: str) -> dict[str, Any]:
    number = list(evaluation.summary["score"].unique()).index(score)
    return {"color": style.line_style(number)["color"], "marker": _MARKERS[number % len(_MARKERS)], "ms": 4, "lw": 1}


def _margins(rows: pd.DataFrame, name: str) -> Floats:
    return np.asarray(np.abs(rows[[f"{name}_lower", f"{name}_upper"]].to_numpy(float).T - rows[name].to_numpy(float)))


def _band(ax: Axes, x: pd.Series, rows: pd.DataFrame, name: str, colour: str) -> None:
    lower, upper = rows[[f"{name}_lower", f"{name}_upper"]].to_numpy(float).T
    ax.fill_between(x, lower, upper, color=colour, alpha=style.BAND_ALPHA, lw=0)


def _percent(value: float, _position: float) -> str:
    return f"{100 * value:g}%"


def _diagonal(ax: Axes, low: float, high: float) -> None:
    ax.axline((low, low), (high, high), color=style.GREY, lw=0.8, ls=":")
    ax.set(xlim=(low, high), ylim=(low, high), box_aspect=1)


def calibration(
    evaluation: Evaluation,
    disease: str | None = None,
    horizon: float | None = None,
    ax: Axes | None = None,
    *,
    at_age: float | None = None,
    subgroup: str | None = None,
) -> Axes:
    """Observed against predicted risk: by default for everyone, at the longest horizon and the first landmark age.

    For one disease or endpoint, each point is a group of people by predicted risk, with its confidence interval, and
    each score has its curve. Without `disease`, the model's groups of all outcomes share logarithmic axes.
    """
    setting = _Setting.of(evaluation, horizon=horizon, at_age=at_age, subgroup=subgroup)
    curves = setting.rows(evaluation.curves)
    if disease is None:
        curves = curves[(curves["score"] == MODEL) & (curves["expected"] > 0)]
    else:
        curves = curves[curves["disease"] == _outcome(evaluation.table, disease)[0]]
    if curves.empty:
        raise DxtopicsError(f"A curve needs {evaluation.min_cases} cases. Evaluate more people, or lower min_cases.")

    ax = style.new_axes(ax, 4.2, 4.2)
    if disease is None:
        ax.loglog(curves["expected"], curves["observed"], ls="", alpha=0.6, mew=0, **_marks(evaluation, MODEL))
        both = curves[["expected", "observed"]].to_numpy()
        _diagonal(ax, both.min() / 1.3, min(both.max() * 1.3, 1))
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        setting.title(ax, f"Groups by risk, of {curves['disease'].nunique():,} outcomes")
    else:
        for score, rows in curves.groupby("score", sort=False):
            marks = _marks(evaluation, score)
            ax.errorbar(
                rows["expected"], rows["observed"], _margins(rows, "observed"), label=style.plain(score), **marks
            )
        _diagonal(ax, 0, 1.05 * np.nanmax(curves[["expected", "observed", "observed_upper"]].to_numpy(float)))
        setting.title(ax, curves["label"].iloc[0])
        style.legend(ax, loc="upper left")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_percent)
    ax.set(xlabel=f"predicted {setting.years} risk", ylabel=f"observed {setting.years} risk")
    return ax


def discrimination(
    evaluation: Evaluation,
    horizon: float | None = None,
    ax: Axes | None = None,
    *,
    at_age: float | None = None,
    subgroup: str | None = None,
) -> Axes:
    """The AUC of each outcome that has `min_cases` cases. The defaults are those of `calibration`.

    Up to 30 outcomes get a row each, with every score and its interval. More are drawn as the model against the
    age-and-sex baseline.
    """
    setting = _Setting.of(evaluation, horizon=horizon, at_age=at_age, subgroup=subgroup)
    table = _with_enough_cases(evaluation, setting.rows(evaluation.table))
    model = table[table["score"] == MODEL].sort_values("auc", ascending=False).set_index("disease")
    if len(model) > _MOST_ROWS:
        ax, baseline = style.new_axes(ax, 4.2, 4.2), table[table["score"] == BASELINE].set_index("disease")["auc"]
        ax.plot(baseline[model.index], model["auc"], ls="", alpha=0.6, mew=0, **_marks(evaluation, MODEL))
        _diagonal(ax, min(table["auc"].min(), 0.5) - 0.02, table["auc"].max() + 0.02)
        ax.set(xlabel=f"{setting.years} AUC of age and sex", ylabel=f"{setting.years} AUC of the model")
        setting.title(ax, f"{len(model):,} outcomes")
        return ax
    ax = _forest(ax, evaluation, table.assign(row=model.index.get_indexer(table["disease"])), model["label"], "auc")
    ax.set(xlabel=f"{setting.years} AUC, with {100 * evaluation.interval:g}% intervals", ylabel="outcome")
    setting.title(ax, "")
    return ax


def _with_enough_cases(evaluation: Evaluation, table: pd.DataFrame) -> pd.DataFrame:
    table = table[(table[["cases", "non_cases"]].min(axis=1) >= evaluation.min_cases) & table["auc"].notna()]
    if table.empty:
        raise DxtopicsError(f"No outcome has {evaluation.min_cases} cases. Evaluate more people, or lower min_cases.")
    return table


def _forest(ax: Axes | None, evaluation: Evaluation, table: pd.DataFrame, names: pd.Series, measure: str) -> Axes:
    """A row for each name, with each score's estimate and interval. `table["row"]` says where each belongs."""
    labels, scores = (
        [style.plain(name, 48) for name in names],
        table.dropna(subset=measure).groupby("score", sort=False),
    )
    height = max(0.6 * len(scores) + 0.8, 2)
    edges = style.row_edges(labels, height)
    ax = style.new_axes(ax, 7.2, max(1 + style.LINE * edges[-1], 2))
    middles = style.label_rows(ax, labels, edges)
    for number, (score, rows) in enumerate(scores):
        places, marks = middles[rows["row"]] + 0.6 * (number - (len(scores) - 1) / 2), _marks(evaluation, score)
        ax.errorbar(rows[measure], places, xerr=_margins(rows, measure), ls="", label=style.plain(score, 20), **marks)
    ax.axvline(_MEASURES[measure][1], color=style.GREY, lw=0.8, ls=":")
    style.legend(ax, outside=True)
    return ax


def subgroups(
    evaluation: Evaluation,
    disease: str | None = None,
    measure: str = "auc",
    horizon: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One measure in each subgroup and at each landmark age, with its confidence interval.

    Args:
        evaluation: From `evaluate`, with `by=` or several ages.
        disease: An outcome's code or label. By default, the summary over outcomes. A row needs `min_cases` cases.
        measure: "auc", "auc_difference" or "observed_over_expected".
        horizon: By default, the longest.
        ax: Where to draw.
    """
    setting = _Setting.of(evaluation, horizon=horizon)
    if measure not in _MEASURES:
        raise DxtopicsError(f"There is no measure {measure!r}. Choose from {', '.join(_MEASURES)}.")
    if not (keys := setting_of(evaluation.summary)[:-1]):
        raise DxtopicsError("This evaluation has no subgroups. Give evaluate by=, or a list of ages in at_age.")
    table = _with_enough_cases(evaluation, setting.rows(evaluation.table))
    if disease is None:
        table, subject = setting.rows(evaluation.summary).query("outcomes > 0"), "Summary over outcomes"
    else:
        code, subject = _outcome(evaluation.table, disease)
        table = _with_enough_cases(evaluation, table[table["disease"] == code])
    table = table.assign(row=table.groupby(keys, sort=False).ngroup())
    first, parts = table.drop_duplicates("row"), []
    for key in keys:
        parts.append(("age " if key == "at_age" else "") + first[key].map(as_text))
    names = parts[0] if len(parts) == 1 else parts[0] + ", " + parts[1]
    if disease is None:
        names += first["outcomes"].map(lambda count: f" ({count:,} outcome{'s' * (count > 1)})")
    ax = _forest(ax, evaluation, table, names, measure)
    ax.set_xlabel(f"{setting.years} {_MEASURES[measure][0]}, with {100 * evaluation.interval:g}% intervals")
    ax.set_ylabel(" and ".join(keys).replace("at_age", "age"))
    setting.title(ax, subject)
    return ax


def decision_curve(
    evaluation: Evaluation,
    disease: str | None = None,
    horizon: float | None = None,
    ax: Axes | None = None,
    *,
    at_age: float | None = None,
    subgroup: str | None = None,
) -> Axes:
    """Each score's net benefit by threshold, with its confidence band, beside treating everyone and nobody.

    The evaluation must have `thresholds=`. `disease` is by default the outcome with the most cases, and the other
    defaults are those of `calibration`.
    """
    setting = _Setting.of(evaluation, horizon=horizon, at_age=at_age, subgroup=subgroup)
    table = setting.rows(evaluation.decisions)
    if table.empty:
        raise DxtopicsError("This evaluation has no decision curves. Give evaluate thresholds=, such as [0.05, 0.1].")
    code, label = _outcome(table, table["disease"].iloc[table["cases"].argmax()] if disease is None else disease)
    table, ax = table[table["disease"] == code], style.new_axes(ax, 5.2, 3.6)
    for score, rows in sorted(table.groupby("score", sort=False), key=lambda pair: pair[0] == TREAT_ALL):
        marks = {"color": style.GREY, "lw": 1, "ls": "--"} if score == TREAT_ALL else _marks(evaluation, score)
        ax.plot(rows["threshold"], rows["net_benefit"], label=style.plain(score, 20), **marks)
        if score != TREAT_ALL:
            _band(ax, rows["threshold"], rows, "net_benefit", str(marks["color"]))
    ax.axhline(0, color="black", lw=0.8, label="treat none")
    # Treating everyone plunges at high thresholds, and would flatten every other curve.
    top = max(np.nanmax(table[["net_benefit", "net_benefit_upper"]].to_numpy(float)), 1e-3)
    ax.set(ylim=(-0.15 * top, 1.05 * top), xlabel=f"threshold of {setting.years} risk")
    ax.set_ylabel(f"net benefit, with {100 * evaluation.interval:g}% bands")
    ax.xaxis.set_major_formatter(_percent)
    setting.title(ax, label)
    style.legend(ax, outside=True)
    return ax


def projection(
    table: pd.DataFrame, diseases: Iterable[str] | str | None = None, cumulative: bool = False, ax: Axes | None = None
) -> Axes:
    """The result of `project`: each year's cases, or their running total, by default of the six commonest outcomes."""
    if not isinstance(table, pd.DataFrame) or not {"disease", "label", "year", "cumulative"} <= set(table):
        raise DxtopicsError("This plot needs the table that project returns.")
    if diseases is None:
        diseases = table.groupby("disease", sort=False)["cumulative"].max().nlargest(_MOST_PROJECTED).index
    outcomes = [_outcome(table, name) for name in ([diseases] if isinstance(diseases, str) else diseases)]
    ax, column = style.new_axes(ax, 7.2), "cumulative" if cumulative else "cases"
    for number, (code, label) in enumerate(outcomes):
        rows, look = table[table["disease"] == code], style.line_style(number)
        # Outcomes stand a little apart within each year, so that their intervals do not hide each other.
        years = rows["year"] + 0.4 * ((number + 0.5) / len(outcomes) - 0.5)
        ax.plot(years, rows[column], marker=".", label=style.plain(label, 32), **look)
        ax.vlines(years, rows[f"{column}_lower"], rows[f"{column}_upper"], color=look["color"], lw=0.8, alpha=0.7)
    ax.set(xlabel="years ahead", ylabel=f"first diagnoses {'so far' if cumulative else 'in the year'}", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    level = table.attrs.get("interval")
    style.legend(ax, outside=True, title=level and f"with {100 * level:g}% intervals", alignment="left")
    return ax
