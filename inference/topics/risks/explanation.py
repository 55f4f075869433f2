"""Which of one person's earlier diagnoses raised a risk."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import with_bounds
from dxtopics.inference.topics.risks.prediction import all_risks
from dxtopics.inference.topics.risks.predictor import PATHS, Predictor
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import SAME_AGE, under_observation
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.landmark import AtAge, Endpoints

WHOLE_HISTORY = "(all of them)"


def one_person(cohort: Cohort, person: str | int, at_age: AtAge) -> tuple[Cohort, float]:
    """A cohort of that person alone, and their age, at which they must be alive and under observation."""
    ages = landmark.landmark_ages(landmark.people_of(cohort), at_age)
    alone = cohort.select([person])
    age, row = ages[(cohort.people["person"] == alone.people["person"][0]).to_numpy()], alone.people.iloc[0]
    if not under_observation(alone.people, age)[0]:
        raise DxtopicsError(
            f"That person is not alive and under observation at age {age[0]:.4g}. Choose an at_age within their "
            f"follow-up, {row['entry_age']:.4g} to {row['exit_age']:.4g}, and before any death."
        )
    return alone, float(age[0])


def explain(
    fit: Fitted,
    cohort: Cohort,
    person: str | int,
    disease: str,
    at_age: AtAge,
    horizon: float,
    *,
    endpoints: Endpoints | None = None,
    washout: float = 0.0,
    interval: float | None = None,
    paths: int = 32 * PATHS,
    seed: int = 0,
) -> pd.DataFrame:
    """By how much each of one person's earlier diagnoses changes their risk of one disease or endpoint.

    Each row sets the person's `risk` beside `risk_without`, that of the same person had they never had that diagnosis,
    with their `difference` and `ratio`. The largest rise comes first, and the last row takes the whole history away.
    The rows need not add up, because diagnoses that point to one topic stand in for each other. They show what the
    model learns from a diagnosis, not what the diagnosis causes.

    `person` is an id. `interval` adds `ratio_lower` and `ratio_upper`. The other arguments are those of `predict`.
    """
    if interval == "draws":  # type: ignore[comparison-overlap]
        raise DxtopicsError("explain gives intervals, not draws. Pass a probability, such as interval=0.9.")
    alone, age = one_person(conform(cohort, fit.design), person, at_age)
    is_endpoint = endpoints is not None and disease in endpoints
    predictor = Predictor.of(
        fit,
        horizon,
        diseases=[] if is_endpoint else [disease],
        endpoints={disease: endpoints[disease]} if endpoints and is_endpoint else None,
        washout=washout,
        interval=interval,
        paths=paths,
        seed=seed,
    )
    if len(predictor.horizons) > 1:
        raise DxtopicsError("explain takes one horizon at a time.")
    if len(predictor.names) > 1:
        raise DxtopicsError(f"explain takes one disease, but {disease!r} fits several. Name them in endpoints=.")
    predictor.reach(alone, age).report(fit.design)
    own = all_risks(replace(predictor, paths=1, interval=None, interval_draws=None), alone, age)
    if not own.item() > 0:
        raise DxtopicsError(
            f"That person is not at risk of {disease!r} at age {age:.4g}: they already have it, it is a disease of "
            "the other sex, or the cohort cannot record it."
        )

    history = alone.diagnoses[alone.diagnoses["code"].isin(fit.design.codes)]
    history = history[history["age"] <= age - washout + SAME_AGE]
    everything = np.ones((1, len(history)), dtype=bool)
    twins = _twins(alone, history, np.vstack([everything, ~np.eye(len(history), dtype=bool), ~everything]))
    ages = np.full(len(twins), age)
    shard = landmark.history_shard(twins, fit.design, ages, washout, predictor.death_competes)
    estimate = predictor.estimate(shard, ages)
    risks = estimate.ravel()

    labels, codes = dict(zip(fit.design.codes, fit.design.labels, strict=True)), list(history["code"])
    table = pd.DataFrame(
        {
            "label": [*(labels[code] for code in codes), WHOLE_HISTORY],
            "age": [*history["age"], np.nan],
            "risk": risks[0],
            "risk_without": risks[1:],
            "difference": risks[0] - risks[1:],
            "ratio": risks[0] / risks[1:],
        },
        index=pd.Index([*codes, WHOLE_HISTORY], name="code"),
    )
    if interval is not None:
        draws = (each.ravel() for each in predictor.by_draw(shard, ages, estimate))
        bounds = with_bounds(risks[0] / risks[1:], (each[0] / each[1:] for each in draws), interval)
        table["ratio_lower"], table["ratio_upper"] = bounds[:, 1:].T
    return pd.concat([table.iloc[:-1].sort_values("difference", ascending=False, kind="stable"), table.iloc[-1:]])


def _twins(alone: Cohort, history: pd.DataFrame, has: Flags) -> Cohort:
    """Copies of one person, each with the rows of `history` where its row of `has` is true."""
    ids = pd.Index(np.arange(len(has)).astype(str))

    def copies(table: pd.DataFrame, mask: Flags) -> pd.DataFrame:
        twin, row = np.nonzero(mask)
        return table.iloc[row].assign(person=pd.Categorical.from_codes(twin, ids)).reset_index(drop=True)

    people = alone.people.iloc[np.zeros(len(has), dtype=int)].reset_index(drop=True).assign(person=ids)
    unknown = copies(alone.unknown_onset, np.ones((len(has), len(alone.unknown_onset)), dtype=bool))
    return Cohort(people, copies(history, has), unknown, alone.codes)
