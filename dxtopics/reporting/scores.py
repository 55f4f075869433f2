"""The report's account of an evaluation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from dxtopics import plots
from dxtopics.evaluation.result import BASELINE, EVERYONE, MODEL, Evaluation, setting_of
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.people.landmark import Endpoints, disease_positions
from dxtopics.reporting.disclosure import Disclosure
from dxtopics.reporting.parts import Columns, Part, Picture, Table, Text

_MOST_PLOTS = 6
_SETTING: Columns = {"at_age": ("from age", "g"), "subgroup": "subgroup"}


def endpoint_members(fit: Fit, endpoints: Endpoints | None) -> dict[str, list[str]]:
    return {
        str(name): [fit.design.diseases[d] for d in disease_positions(fit.design, codes)]
        for name, codes in (endpoints or {}).items()
    }


def safe_evaluation(whole: Evaluation, members: Mapping[str, list[str]], rules: Disclosure) -> Evaluation:
    """What a report shows: the safe rows, of outcomes and subgroups that have something to score."""
    safe = rules.evaluation(whole, members)
    table = safe.table[safe.table[["cases", "non_cases"]].min(axis=1) > 0]
    return replace(safe, table=table, summary=safe.summary[safe.summary["outcomes"] > 0])


def _table(name: str, caption: str, rows: pd.DataFrame, columns: Columns) -> Table:
    """Only these columns, so that an export holds no count that the page does not."""
    shown: Columns = {column: look for column, look in columns.items() if column in rows}
    kept = [column + end for column in shown for end in ("", "_lower", "_upper") if column + end in rows]
    return Table(name, caption, rows[["disease"] * ("label" in shown) + kept], shown)


def evaluation_parts(result: Evaluation, outcomes: int, endpoints: Mapping[str, list[str]]) -> Iterator[Part]:
    """The tables and plots of a safe evaluation, which had this many `outcomes` before any was hidden."""
    table, keys = result.table, ["disease", *setting_of(result.table)]
    if left_out := outcomes - table["disease"].nunique():
        yield Text(f"Outcomes left out because their counts are small or hidden: {left_out:,}.")
    if table.empty:
        return
    ratio = {"observed_over_expected": ("observed / expected", ".2f")}
    gain: Columns = {"auc_difference": ("the model's gain", ".3f")}
    means: Columns = {"score": "score", "outcomes": ("outcomes", ","), "auc": ("mean AUC", ".3f"), **gain, **ratio}
    yield _table("evaluation-summary", "The summary over outcomes.", result.summary, {**_SETTING, **means})

    baseline = table[table["score"] == BASELINE].filter([*keys, "brier", *table.filter(like="auc_difference")])
    model = table[table["score"] == MODEL].drop(columns=table.filter(like="auc_difference").columns)
    model = model.merge(baseline.rename(columns={"brier": "baseline_brier"}), "left", keys)
    each: Columns = {
        "cases": ("cases", ","),
        "auc": ("AUC", ".2f"),
        "auc_difference": ("gain over age and sex", ".3f"),
        "brier": ("Brier score", ".4f"),
        "baseline_brier": ("that of age and sex", ".4f"),
        **ratio,
        "slope": ("calibration slope", ".2f"),
    }
    yield _table("evaluation", "Each outcome.", model, {"label": "outcome", **_SETTING, **each})
    if len(outside := table[~table["score"].isin([MODEL, BASELINE])]):
        own = {"score": "outside score", "auc": ("its AUC", ".2f"), **gain}
        yield _table("outside-scores", "Outside scores.", outside, {"label": "outcome", **_SETTING, **own})
    if len(result.decisions):
        yield Text("A decision curve skips the thresholds that would set a few people apart.")
    yield from _pictures(result, endpoints)


def _pictures(result: Evaluation, endpoints: Mapping[str, list[str]]) -> Iterator[Part]:
    """Curves are drawn for everyone, at the first landmark age that has any: endpoints first, then common outcomes."""
    scored = result.table[result.table[["cases", "non_cases"]].min(axis=1) >= result.min_cases].dropna(subset="auc")
    if len(setting_of(scored)) > 1 and len(scored):
        yield Picture("subgroups", "The mean AUC by subgroup and age.", partial(plots.subgroups, result))

    def of_everyone(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["subgroup"] == EVERYONE].drop(columns="subgroup") if "subgroup" in rows else rows

    model = of_everyone(scored[scored["score"] == MODEL])
    if model.empty:
        return
    at_age = model["at_age"].iloc[0] if "at_age" in model else None
    model = model if at_age is None else model[model["at_age"] == at_age]
    yield Picture("discrimination", "The AUC of each outcome.", partial(plots.discrimination, result, at_age=at_age))
    first = model.assign(own=model["disease"].isin(endpoints)).sort_values(["own", "cases"], ascending=False)
    for name, subject, plot, points, columns in (
        ("calibration", "Calibration", plots.calibration, result.curves, "^(group|expected|observed)"),
        ("decision-curve", "Decision curves", plots.decision_curve, result.decisions, "^(threshold|net_benefit)"),
    ):
        if (points := of_everyone(points)).empty:
            continue
        here = points[(points["score"] == MODEL) & (points.get("at_age") == at_age)]
        for number, row in enumerate(first[first["disease"].isin(here["disease"])][:_MOST_PLOTS].itertuples(), 1):
            draw = partial(plot, result, row.disease, at_age=at_age)
            yield Picture(f"{name}-{number}", f"{subject} for {row.label}.", draw)
        about = points.filter(["disease", "label", "at_age", "score"])
        yield Table(name, f"{subject}: the points for every outcome.", about.join(points.filter(regex=columns)))
