"""Gathering a report's sections, each of them safe to show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.holdout import evaluate, was_trained_on
from dxtopics.evaluation.result import MODEL
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.design import DEATH
from dxtopics.models.topics.direct.factor import GROUP as DIRECT_EFFECTS
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.landmark import AtAge
from dxtopics.reporting import methods
from dxtopics.reporting.disclosure import Disclosure
from dxtopics.reporting.parts import Part, Text
from dxtopics.reporting.people import flow_table, table_one
from dxtopics.reporting.scores import endpoint_members, evaluation_parts, safe_evaluation
from dxtopics.reporting.topics import TopicParts

_FEWEST_CASES_TO_SCORE = 10


@dataclass(frozen=True)
class Contents:
    """The opening paragraphs, and the parts of each section by its heading."""

    opening: list[Text]
    sections: dict[str, list[Part]]


def gather(
    fit: Fit,
    cohort: Cohort | None,
    test: Cohort | None,
    at_age: AtAge,
    horizon: float,
    hide_up_to: int,
    options: dict[str, Any],
) -> Contents:
    """See `report` for the arguments."""
    if not isinstance(fit, Fit):
        raise DxtopicsError(f"Give a fit and then a path, not a {type(fit).__name__} first.")
    rules, trained = Disclosure(hide_up_to), int(fit.idata.attrs["people"])
    if len(horizons := landmark.check_horizons(horizon)) > 1:
        raise DxtopicsError("A report takes one horizon, because the difference between two could be a small count.")
    if test is None and options:
        raise DxtopicsError(f"{next(iter(options))}= is not an option here, or needs people to evaluate in test=.")
    if cohort is not None:
        landmark.people_of(cohort)
    elif fit.model is not None and isinstance(fit.model.source, Cohort):
        cohort = fit.model.source
    if rules.is_small([trained, len(cohort or ())]).any():
        raise DxtopicsError(f"There are too few people to show anything with hide_up_to={hide_up_to}.")
    flow = cohort.report if cohort is not None else fit.model.report if fit.model else None
    topics, kept = TopicParts(fit, flow, rules), [flow.count("people", "kept")] if flow else []
    deaths = list(topics.cases[-1:]) if fit.design.has_death else []

    scores: list[Part] = [Text("No held-out people were given, so nothing here shows how well the fit predicts.")]
    described, others = methods.of_fit(fit), []
    if test is not None:
        options = options | {"min_cases": max(options.get("min_cases", _FEWEST_CASES_TO_SCORE), rules.limit + 1)}
        whole, members = (
            evaluate(fit, test, at_age, horizon, **options),
            endpoint_members(fit, options.get("endpoints")),
        )
        result = safe_evaluation(whole, members, rules)
        # The training people and those who were scored may together be all of the cohort but a few.
        scored = rules.text(whole.people, [len(test), *kept, *(total - trained for total in kept)])
        question = methods.question(fit, test, whole, at_age, horizons[0], options.get("washout", 0))
        scores = [
            Text("so these scores are too good.", "The fit was trained on some or all of these people,", True)
        ] * bool(was_trained_on(fit, test).any())
        level = f"Brackets hold {100 * whole.interval:g}% confidence intervals."
        scores += [Text(f"{question[0].upper()}{question[1:]}. People scored: {scored}. {level}")]
        scores += evaluation_parts(result, whole.table["disease"].nunique(), members)
        deaths += list(result.table.query(f"disease == '{DEATH}' and score == '{MODEL}'")["cases"])
        described, others = f"{described} {methods.of_evaluation(whole, question)}", [whole.people]

    people: list[Part] = [flow_table(flow, rules)] if flow else []
    if cohort is not None:
        people.insert(0, table_one(cohort, fit.design, _column(cohort, options.get("by")), deaths, rules))
    elif not flow:
        people = [Text("A saved fit holds no people. Give its cohort to see Table 1, and what became of every row.")]
    training = rules.text(trained, [*kept, *np.subtract.outer(kept, others).ravel()])
    return Contents(
        _opening(fit, training, rules),
        {
            "Cohort": [*people, *topics.outcomes()],
            "Topics": [*topics.topics(), *topics.covariates(cohort)],
            "Curves": list(topics.curves()),
            **({"Direct effects": list(topics.direct_effects(cohort))} if DIRECT_EFFECTS in fit.idata else {}),
            "Diagnostics": list(topics.diagnostics()),
            "Evaluation": scores,
            "Methods": [Text(described)],
        },
    )


def _column(cohort: Cohort, by: object) -> str | None:
    """The column that divides Table 1: the evaluation's, if the cohort has it, or else sex."""
    columns = {name.casefold(): name for name in cohort.people}
    return columns.get(by.casefold() if isinstance(by, str) else "sex") or columns.get("sex")


def _opening(fit: Fit, trained: str, rules: Disclosure) -> list[Text]:
    design = fit.design
    topics = f"{design.n_topics} topic{'s' * (design.n_topics > 1)} of {len(design.diseases):,} outcomes"
    made = f"{topics}, fitted by {fit.method.upper()}. Training people: {trained}."
    texts = [Text(f"{made} Topics are associations, not causes.")]
    if not fit.converged:
        texts.append(Text("See the diagnostics before you use it.", "This fit has not converged.", is_problem=True))
    if rules.limit:
        texts.append(
            Text(
                f"Counts from 1 to {rules.limit} are hidden, and so are the figures from which they could be worked "
                "out. A hidden count is therefore not always a small one. Small levels are pooled as 'other'."
            )
        )
    return texts
