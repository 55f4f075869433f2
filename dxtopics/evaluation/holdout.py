"""`evaluate`: who is scored, what became of them, and the scores that the model stands beside."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import batched, product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.evaluation.metrics import FollowUp
from dxtopics.evaluation.outside_scores import align_score
from dxtopics.evaluation.result import BASELINE, MODEL, Evaluation
from dxtopics.evaluation.scoring import Means, Row, Scored, Scorer
from dxtopics.inference.topics.checks.overlap import seen_people
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.intervals import check_interval
from dxtopics.inference.topics.risks.prediction import Mapper, Predictor
from dxtopics.inference.topics.studies.replication import warn_never_recorded
from dxtopics.models.topics.age_and_sex import baseline_risks, possible_by_sex
from dxtopics.models.topics.compiled.paths import Outcomes
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.landmark import SAME_AGE, AtAge, Endpoints
from dxtopics.models.topics.people.parts import in_threads, thread_count
from dxtopics.models.topics.priors import Floats

# More risks than this are not held together: the paths are simulated again for each batch of outcomes.
_RISKS_AT_ONCE = 150_000_000
_DECIMALS = 8
# Scoring fewer people is mostly Python, and threads would only queue for the interpreter.
_PEOPLE_FOR_THREADS = 10_000


def _bounded(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_lower", "_upper")]


_TABLE = [
    "disease",
    "label",
    "horizon",
    "score",
    "people",
    "cases",
    "non_cases",
    *_bounded("auc", "auc_difference", "brier"),
]
_TABLE += [*_bounded("observed"), "expected", *_bounded("observed_over_expected", "slope")]
_SUMMARY = ["horizon", "score", "outcomes", *_bounded("auc", "auc_difference", "brier", "observed_over_expected")]
_CURVES = ["disease", "label", "horizon", "score", "group", "people", "cases", "expected", *_bounded("observed")]


def evaluate(
    fit: Fit,
    cohort: Cohort,
    at_age: AtAge,
    horizon: ArrayLike,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    washout: float = 0.0,
    scores: Mapping[str, Any] | None = None,
    interval: float = 0.95,
    min_cases: int = 10,
    paths: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Score a fit's risks against what became of held-out people, beside a baseline of age and sex alone.

    Each disease is scored on the people who are alive, recruited and under observation at `at_age`, can have it, and
    do not have it yet. A death before the horizon is a non-case. Censoring is allowed for by weights, on the
    assumption that it does not depend on risk. If the fit or the cohort has no deaths, net risks are scored.

    Args:
        fit: A fit, saved or not. Its baseline was learned from the same people.
        cohort: People that the fit has not seen.
        at_age, horizon, diseases, endpoints, washout, paths, seed: As in `Fit.predict`.
        scores: Outside scores by name, as in `{"QRISK": {"ASCVD": "qrisk"}}`. Each is a column of `cohort.people`, a
            Series by person id or one value a row, for every outcome; a dict or DataFrame of those by outcome; or
            the result of another fit's `predict`. People without a value are left out of that score's rows. Only a
            score within 0 to 1 is taken as a risk, and gets a Brier score and calibration.
        interval: The level of the confidence intervals.
        min_cases: The cases, and non-cases, that an outcome needs to enter the summary, and a point of a curve.
    """
    if not isinstance(fit, Fit):
        raise DxtopicsError(f"evaluate needs a fit and then a cohort, not a {type(fit).__name__} first.")
    check_interval(0 if interval is None else interval)
    if not isinstance(min_cases, Integral) or min_cases < 1:
        raise DxtopicsError(f"min_cases must be a whole number, one or more, not {min_cases!r}.")
    if not isinstance(scores := {} if scores is None else scores, Mapping) or {MODEL, BASELINE} & scores.keys():
        raise DxtopicsError(f"scores maps names other than {MODEL!r} and {BASELINE!r} to scores: {{'QRISK': 'qrisk'}}.")
    everyone = landmark.people_of(cohort)
    options: dict[str, Any] = {"diseases": diseases, "endpoints": endpoints, "washout": washout, "paths": paths}
    predictor = Predictor.of(fit, horizon, **options, seed=seed, death_competes="died" in everyone)
    outside = {
        str(name): align_score(name, given, everyone, predictor.names, predictor.horizons)
        for name, given in scores.items()
    }
    ages = landmark.landmark_ages(everyone, at_age)
    rows = _choose_people(fit.design, everyone, ages, predictor.horizons.max())
    study = _Study(fit, cohort.take(rows), ages[rows], predictor, Scorer(interval, int(min_cases)), outside, rows)
    _warn_if_seen(fit, cohort, rows)
    warn_never_recorded(fit, cohort)
    with threadpool_limits(1, "blas"):
        return study.run()


def _choose_people(design: Design, people: pd.DataFrame, ages: Floats, longest: float) -> Any:
    chosen = landmark.under_observation(people, ages)
    if "recruitment_age" in people:
        # Anyone recruited later is known to have lived until then.
        chosen &= ~(people["recruitment_age"].to_numpy() > ages + SAME_AGE)
        if not chosen.any():
            raise DxtopicsError("Nobody is recruited and under observation at at_age. Try at_age='recruitment_age'.")
    if not chosen.any():
        raise DxtopicsError(landmark.nobody_present(people))
    covered = chosen & landmark.on_grid(design, ages, longest)
    if not covered.any():
        landmark.check_on_grid(design, ages[chosen], longest)
    if (followed := (people["exit_age"].to_numpy() - ages)[covered].max()) < longest - SAME_AGE:
        raise DxtopicsError(
            f"Nobody is followed for {longest:g} years from at_age: the longest is {followed:.3g}. Shorten the horizon."
        )
    if left_out := np.count_nonzero(chosen & ~covered):
        warnings.warn(
            f"{left_out:,} of {np.count_nonzero(chosen):,} people are left out, because their {longest:g} years ahead "
            f"lie outside the model's ages, {design.grid.start:g} to {design.grid.end:g}. A model with wider ages= "
            "would score them.",
            DxtopicsWarning,
            stacklevel=3,
        )
    return np.flatnonzero(covered)


def was_trained_on(fit: Fit, cohort: Cohort) -> Any:
    """(person,): who is among the training people. A fit without them can recognise only its whole cohort."""
    digests = fit.idata.attrs["cohort_digest"], fit.idata.attrs.get("recalibration_digest")
    return seen_people(cohort, digests, fit.model)


def _warn_if_seen(fit: Fit, cohort: Cohort, rows: Any) -> None:
    if seen := np.count_nonzero(was_trained_on(fit, cohort)[rows]):
        warnings.warn(
            f"The fit was trained on {seen:,} of these {len(rows):,} people, so its scores are too good. Hold people "
            "out with train, test = cohort.split(0.2).",
            DxtopicsWarning,
            stacklevel=3,
        )


class _Study:
    """The people who are scored, each from their own age."""

    def __init__(
        self,
        fit: Fit,
        cohort: Cohort,
        ages: Floats,
        predictor: Predictor,
        scorer: Scorer,
        outside: Mapping[str, Mapping[str, Floats]],
        rows: Any,
    ) -> None:
        self.cohort, self.ages, self.predictor, self.scorer = cohort, ages, predictor, scorer
        self.outside, self.rows = outside, rows
        design, people, competes = fit.design, cohort.people, predictor.death_competes
        self.labels = dict(zip(design.codes, design.labels, strict=True))
        self.sex = landmark.sex_numbers(people)
        self.weight = people["weight"].to_numpy(float) if "weight" in people else np.ones(len(people))
        # Rounding makes ties of times that differ only by the arithmetic of ages.
        self.exit_time = (people["exit_age"].to_numpy() - ages).round(_DECIMALS)
        self.dies = people["died"].to_numpy(bool) if competes else np.zeros(len(people), dtype=bool)
        self.is_death = (np.arange(len(design.diseases)) == len(design.diseases) - 1) & design.has_death
        self.counted = possible_by_sex(design) & landmark.recorded_diseases(cohort, design, competes)
        person, disease, age = landmark.Onsets.of(cohort, design)
        kept = np.flatnonzero(self.counted[self.sex[person], disease])
        kept = kept[np.argsort(disease[kept], kind="stable")]
        self.person, self.time = person[kept], (age[kept] - ages[person[kept]]).round(_DECIMALS)
        self.first_record = np.searchsorted(disease[kept], np.arange(len(design.diseases) + 1))

        self.rates = -np.log1p(-fit.idata["aggregates"]["age_and_sex_hazard"].to_numpy()) * self.counted[:, :, None]
        self.kinds, self.kind = np.unique(np.stack([self.sex, ages]), axis=1, return_inverse=True)

    def run(self) -> Evaluation:
        horizons, table, curves = self.predictor.horizons, list[Row](), list[Row]()
        means = {key: Means(self.weight) for key in product(horizons, (MODEL, BASELINE, *self.outside))}
        size = max(_RISKS_AT_ONCE // (len(self.ages) * len(horizons)), 1)
        for start in range(0, len(self.predictor.names), size):
            for name, horizon, scored in self._score_batch(slice(start, start + size)):
                key = {"disease": name, "label": self.labels.get(name, name), "horizon": horizon}
                table.append(key | scored.row)
                curves += [key | point for point in scored.curve]
                means[horizon, scored.row["score"]].add(scored)
        summary = [
            {"horizon": horizon, "score": name, "outcomes": each.outcomes, **self.scorer.columns(each.estimates())}
            for (horizon, name), each in means.items()
        ]
        return Evaluation(
            pd.DataFrame(table, columns=_TABLE),
            pd.DataFrame(summary, columns=_SUMMARY),
            pd.DataFrame(curves, columns=_CURVES),
            len(self.ages),
            self.scorer.interval,
            self.scorer.min_cases,
        )

    def _score_batch(self, batch: slice) -> Iterable[tuple[str, float, Scored]]:
        predictor, (diseases, endpoints) = self.predictor, self.predictor.outcomes
        of_endpoints = slice(max(batch.start - len(diseases), 0), max(batch.stop - len(diseases), 0))
        predictor = replace(
            predictor, names=predictor.names[batch], outcomes=Outcomes(diseases[batch], endpoints[of_endpoints])
        )
        members = [*([d] for d in diseases[batch]), *map(np.flatnonzero, endpoints[of_endpoints])]
        risks = np.empty((*predictor.shape, len(self.ages)), dtype=np.float32)
        for rows, found in predictor.chunks(self.cohort, self.ages):
            risks[..., rows] = np.moveaxis(found, 0, -1)
        mapper: Mapper = in_threads if len(self.ages) >= _PEOPLE_FOR_THREADS else map
        for some in batched(zip(predictor.names, members, risks, strict=True), 2 * thread_count()):
            for scored in mapper(lambda outcome: list(self._score_outcome(*outcome)), some):
                yield from scored

    def _score_outcome(self, name: str, members: Any, risks: Floats) -> Iterable[tuple[str, float, Scored]]:
        people = np.flatnonzero(~np.isnan(risks[0]) & self.counted[:, members].any(1)[self.sex])
        is_fatal = self.is_death[members].any()
        onset = np.where(self.dies & is_fatal, self.exit_time, math.inf)
        for d in members:
            records = slice(*self.first_record[d : d + 2])
            np.minimum.at(onset, self.person[records], self.time[records])
        onset, exit_time = onset[people], self.exit_time[people]
        is_case = onset <= exit_time

        grid, (sex, ages) = self.predictor.design.grid, self.kinds
        rate, competing = self.rates[:, members].sum(1), self.rates[:, self.is_death & ~is_fatal].sum(1)
        for at, horizon in enumerate(self.predictor.horizons):
            baseline = baseline_risks(
                rate, competing, sex.astype(int), grid.position(ages), grid.position(ages + horizon)
            )
            scores = {MODEL: risks[at, people].astype(float), BASELINE: baseline[self.kind[people]]}
            scores |= {key: each[name][self.rows[people], at] for key, each in self.outside.items() if name in each}
            is_censored, time = ~is_case & ~self.dies[people], np.minimum(onset, exit_time)
            follow_up = FollowUp(time, is_case, is_censored, self.weight[people], round(horizon, _DECIMALS))
            for scored in self.scorer.score(follow_up, people, scores):
                yield name, float(horizon), scored
