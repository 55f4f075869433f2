"""Pictures of an evaluation."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.result import BASELINE, MODEL, Evaluation
from dxtopics.plots import style

_MARKERS = "osD^v<>"
_MOST_ROWS = 40


def _at_horizon(evaluation: Evaluation, horizon: float | None) -> tuple[float, pd.DataFrame]:
    if not isinstance(evaluation, Evaluation):
        raise DxtopicsError(f"This plot needs the result of evaluate, not a {type(evaluation).__name__}.")
    horizons = evaluation.table["horizon"].unique()
    if horizon is not None and horizon not in horizons:
        raise DxtopicsError(f"The evaluation has the horizons {horizons.tolist()}, not {horizon!r}.")
    horizon = horizons.max() if horizon is None else horizon
    return horizon, evaluation.table[evaluation.table["horizon"] == horizon]


def _marks(evaluation: Evaluation, score: str) -> dict[str, Any]:
    number = list(evaluation.summary["score"].unique()).index(score)
    return {"color": style.line_style(number)["color"], "marker": _MARKERS[number % len(_MARKERS)], "ms": 4, "lw": 1}


def _margins(rows: pd.DataFrame, name: str) -> Any:
    return np.abs(rows[[f"{name}_lower", f"{name}_upper"]].to_numpy(float).T - rows[name].to_numpy(float))


def _diagonal(ax: Axes, low: float, high: float) -> None:
    ax.axline((low, low), (high, high), color=style.GREY, lw=0.8, ls=":")
    ax.set(xlim=(low, high), ylim=(low, high), box_aspect=1)


def calibration(
    evaluation: Evaluation, disease: str | None = None, horizon: float | None = None, ax: Axes | None = None
) -> Axes:
    """Observed against predicted risk, by default at the longest horizon.

    For one disease or endpoint, each point is a group of people by predicted risk, with its confidence interval, and
    each score has its curve. Without `disease`, the model's groups of all outcomes share logarithmic axes.
    """
    horizon, table = _at_horizon(evaluation, horizon)
    curves = evaluation.curves[evaluation.curves["horizon"] == horizon]
    if disease is None:
        curves = curves[(curves["score"] == MODEL) & (curves["expected"] > 0)]
    else:
        named = (
            table[table["disease"] == disease]
            if (table["disease"] == disease).any()
            else table[table["label"] == disease]
        )
        if named.empty:
            raise DxtopicsError(f"The evaluation has no outcome {disease!r}. See evaluation.table['disease'].")
        curves = curves[curves["disease"] == named["disease"].iloc[0]]
    if curves.empty:
        raise DxtopicsError(f"A curve needs {evaluation.min_cases} cases. Evaluate more people, or lower min_cases.")

    ax = style.new_axes(ax, 4.6, 4.4)
    if disease is None:
        ax.loglog(curves["expected"], curves["observed"], ls="", alpha=0.6, mew=0, **_marks(evaluation, MODEL))
        both = curves[["expected", "observed"]].to_numpy()
        _diagonal(ax, both.min() / 1.3, min(both.max() * 1.3, 1))
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        ax.set_title(f"Groups by risk, of {curves['disease'].nunique():,} outcomes", loc="left")
    else:
        for score, rows in curves.groupby("score", sort=False):
            marks = _marks(evaluation, score)
            ax.errorbar(
                rows["expected"], rows["observed"], _margins(rows, "observed"), label=style.plain(score), **marks
            )
        _diagonal(ax, 0, 1.05 * np.nanmax(curves[["expected", "observed", "observed_upper"]].to_numpy(float)))
        ax.set_title(style.plain(curves["label"].iloc[0]), loc="left")
        style.legend(ax, loc="upper left")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    ax.set(xlabel=f"predicted {horizon:g}-year risk", ylabel=f"observed {horizon:g}-year risk")
    return ax


def discrimination(evaluation: Evaluation, horizon: float | None = None, ax: Axes | None = None) -> Axes:
    """The AUC of each outcome that has `min_cases` cases, by default at the longest horizon.

    Up to 40 outcomes get a row each, with every score and its interval. More are drawn as the model against the
    age-and-sex baseline.
    """
    horizon, table = _at_horizon(evaluation, horizon)
    table = table[(table[["cases", "non_cases"]].min(axis=1) >= evaluation.min_cases) & table["auc"].notna()]
    model = table[table["score"] == MODEL].sort_values("auc").set_index("disease")
    if model.empty:
        raise DxtopicsError(f"No outcome has {evaluation.min_cases} cases. Evaluate more people, or lower min_cases.")
    if len(model) > _MOST_ROWS:
        ax, baseline = style.new_axes(ax, 4.6, 4.4), table[table["score"] == BASELINE].set_index("disease")["auc"]
        ax.plot(baseline[model.index], model["auc"], ls="", alpha=0.6, mew=0, **_marks(evaluation, MODEL))
        _diagonal(ax, min(table["auc"].min(), 0.5) - 0.02, table["auc"].max() + 0.02)
        ax.set(xlabel=f"{horizon:g}-year AUC of age and sex", ylabel=f"{horizon:g}-year AUC of the model")
        ax.set_title(f"{len(model):,} outcomes", loc="left")
        return ax

    ax, scores = style.new_axes(ax, 7.2, 1.4 + 0.3 * len(model)), table.groupby("score", sort=False)
    for number, (score, rows) in enumerate(scores):
        heights = model.index.get_indexer(rows["disease"]) + 0.6 * (0.5 - (number + 0.5) / len(scores))
        marks = _marks(evaluation, score)
        ax.errorbar(rows["auc"], heights, xerr=_margins(rows, "auc"), ls="", label=style.plain(score), **marks)
    ax.axvline(0.5, color=style.GREY, lw=0.8, ls=":")
    ax.set_yticks(range(len(model)), map(style.plain, model["label"]))
    ax.set(xlabel=f"{horizon:g}-year AUC, with {100 * evaluation.interval:g}% intervals", ylabel="outcome")
    style.legend(ax, outside=True)
    return ax
