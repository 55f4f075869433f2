"""What goes on the page."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dxtopics import __version__, plots
from dxtopics.cohort import Cohort, CohortReport
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.holdout import evaluate, was_trained_on
from dxtopics.evaluation.result import BASELINE, MODEL, with_interval
from dxtopics.files import check_writable, replaced_atomically
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import SEX_LEVELS, sex_numbers
from dxtopics.models.topics.people.landmark import AtAge
from dxtopics.plots.topics import leading, most_telling, topic_names
from dxtopics.reporting.disclosure import HIDDEN, Disclosure
from dxtopics.reporting.figures import picture

_MOST_TOPIC_PLOTS, _MOST_CALIBRATION_PLOTS, _LEADING = 24, 6, 5
_FEWEST_CASES_TO_SCORE = 10


def report(
    fit: Fit,
    path: str | os.PathLike[str] = "report.html",
    *,
    cohort: Cohort | None = None,
    test: Cohort | None = None,
    at_age: AtAge = "entry",
    horizon: float = 5,
    hide_up_to: int = 20,
    title: str = "Disease topics",
    **options: Any,
) -> Path:
    """Write one self-contained HTML page: the cohort's flow, topics, curves, diagnostics and evaluation.

    The page holds no person-level data. It hides small counts, and the figures from which they could be worked out.

    Args:
        fit: A fit, saved or not.
        path: The file to write.
        cohort: The cohort whose flow is shown. By default the training people, if the fit still has them.
        test: Held-out people to evaluate on.
        at_age: As in `evaluate`.
        horizon: One horizon, because the difference between two could be a small count.
        hide_up_to: Counts from 1 to this are hidden. 0 shows everything.
        title: The page's heading.
        **options: Further options of `evaluate`, such as `endpoints`, `washout` and `scores`.
    """
    if not isinstance(fit, Fit):
        raise DxtopicsError(f"report needs a fit and then a path, not a {type(fit).__name__} first.")
    check_page(path)
    if not isinstance(hide_up_to, Integral) or hide_up_to < 0:
        raise DxtopicsError(f"hide_up_to must be a whole number, zero or more, not {hide_up_to!r}.")
    if len(landmark.check_horizons(horizon)) > 1:
        raise DxtopicsError("A report takes one horizon, because the difference between two could be a small count.")
    if test is None and options:
        raise DxtopicsError(f"{next(iter(options))}= is not an option of report, or needs people to evaluate in test=.")
    rules, trained = Disclosure(int(hide_up_to)), int(fit.idata.attrs["people"])
    if rules.is_small(trained):
        raise DxtopicsError(f"The fit has too few people to show anything with hide_up_to={hide_up_to}.")
    if cohort is not None:
        landmark.people_of(cohort)
    elif fit.model is not None and isinstance(fit.model.source, Cohort):
        cohort = fit.model.source
    flow = cohort.report if cohort is not None else fit.model.report if fit.model else None
    totals = [flow.count("people", "kept")] if flow else []

    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["with_interval"] = with_interval
    page = environment.get_template("report.html.jinja").render(
        title=title,
        version=__version__,
        limit=rules.limit,
        fit=fit,
        trained=rules.text(trained, totals),
        flow=rules.flow(flow) if flow else [],
        sexes=_sexes(cohort, rules),
        findings=fit.diagnose().findings,
        convergence=picture(plots.convergence, "EM's convergence", (6, 2.8), fit) if "em" in fit.idata else None,
        effects=fit.covariate_effects().reset_index() if fit.design.covariates else None,
        evaluation=None if test is None else _evaluation(fit, test, at_age, horizon, options, rules),
        **_topics(fit, flow, rules),
    )
    with replaced_atomically(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path)


def check_page(path: object) -> None:
    """Refuse a path that the report cannot be written to."""
    if not isinstance(path, str | os.PathLike):
        raise DxtopicsError("The report's path must end in .html. People go in cohort= and test=.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise DxtopicsError(f"The report's path must end in .html, and {path} does not.")
    check_writable(path)


def _sexes(cohort: Cohort | None, rules: Disclosure) -> dict[str, str]:
    if cohort is None or "sex" not in cohort.people:
        return {}
    counts = np.bincount(sex_numbers(cohort.people), minlength=len(SEX_LEVELS))
    hidden = rules.hide_parts(counts)
    return {sex: HIDDEN if hide else f"{n:,}" for sex, n, hide in zip(SEX_LEVELS, counts, hidden, strict=True) if n}


def _topics(fit: Fit, flow: CohortReport | None, rules: Disclosure) -> dict[str, Any]:
    design, aggregates = fit.design, fit.idata["aggregates"]
    cases, shares = aggregates["cases"].to_numpy(), fit.loadings().to_numpy()
    rest = flow.count("diagnoses", "kept") - cases[: len(cases) - design.has_death].sum() if flow else 0
    hidden = rules.hide_parts(cases, rules.reveals(cases, [fit.idata.attrs["people"]]), rest)
    shown = [code for code, hide, count in zip(design.diseases, hidden, cases, strict=True) if count and not hide]
    labels, leaders = dict(zip(design.codes, design.labels, strict=True)), leading(fit, _LEADING, shown)
    diseases = pd.DataFrame(
        {
            "code": design.diseases,
            "label": design.labels[: len(cases)],
            "cases": [HIDDEN if hide else f"{count:,}" for hide, count in zip(hidden, cases, strict=True)],
            "topic": [
                f"{column.argmax()} ({column.max():.0%})" if count and not hide else ""
                for column, hide, count in zip(shares.T, hidden, cases, strict=True)
            ],
        }
    )
    table = fit.topics().assign(leading_diseases=[", ".join(labels[code] for code in codes) for codes in leaders])
    found = {"diseases": diseases, "topics": table, "loadings": None, "activation": None, "curves": []}
    if shown:
        rows = most_telling(fit, shown)
        size = min(4.6 + 0.24 * design.n_topics, 14), max(1.3 + 0.17 * len(rows), 3)
        found["loadings"] = picture(plots.loadings, "Each topic's share of each disease's cases", size, fit, rows)
    fewest = max(rules.limit + 1, 5)
    if aggregates["people"].max() >= fewest:
        size, names = (8, max(1.2 + 0.2 * design.n_topics, 3.4)), topic_names(fit, shown)
        description = "The share of people in each topic by age"
        found["activation"] = picture(
            plots.population_activation, description, size, fit, min_people=fewest, names=names
        )
        found["curves"] = [
            picture(plots.hazards, f"Hazards by age in topic {topic}", (6, 3.2), fit, codes, topic, min_people=fewest)
            for topic, codes in enumerate(leaders[:_MOST_TOPIC_PLOTS])
            if codes
        ]
    return found


def _evaluation(
    fit: Fit, test: Cohort, at_age: AtAge, horizon: float, options: dict[str, Any], rules: Disclosure
) -> dict[str, Any]:
    options["min_cases"] = max(options.get("min_cases", _FEWEST_CASES_TO_SCORE), rules.limit + 1)
    whole = evaluate(fit, test, at_age, horizon, **options)
    members = {
        str(name): [fit.design.diseases[d] for d in landmark.disease_positions(fit.design, codes)]
        for name, codes in (options.get("endpoints") or {}).items()
    }
    table = rules.scored_rows(whole.table, members)
    shown = replace(whole, table=table, curves=whole.curves[whole.curves["disease"].isin(table["disease"])])
    model = table[table["score"] == MODEL]
    drawn = model[model["disease"].isin(shown.curves["disease"])]
    first = drawn.assign(own=drawn["disease"].isin(members)).sort_values(
        ["own", "cases"], ascending=False, kind="stable"
    )
    height = 4.2 if len(drawn) > 40 else 1.4 + 0.3 * len(drawn)
    return {
        "result": shown,
        "people": rules.text(whole.people, [len(test)]),
        "start": f"age {at_age:g}" if isinstance(at_age, int | float) else f"each person's own age{_column(at_age)}",
        "horizon": whole.table["horizon"].max(),
        "washout": options.get("washout", 0),
        "is_net": not (fit.design.has_death and "died" in test.people),
        "was_trained_on": was_trained_on(fit, test).any(),
        "left_out": whole.table["disease"].nunique() - len(model),
        "model": model,
        "baseline": table[table["score"] == BASELINE],
        "outside": table[~table["score"].isin([MODEL, BASELINE])],
        "discrimination": picture(plots.discrimination, "AUC by outcome", (7, height), shown) if len(drawn) else None,
        "calibration": [
            picture(plots.calibration, f"Calibration for {row.label}", (3.6, 3.5), shown, row.disease)
            for row in first.head(_MOST_CALIBRATION_PLOTS).itertuples()
        ],
    }


def _column(at_age: AtAge) -> str:
    return f" ({at_age})" if isinstance(at_age, str) else ""
