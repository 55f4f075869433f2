"""`evaluate`: who is scored, what became of them, and the scores that the model stands beside."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import batched, product
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.options import warn
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.metrics import FollowUp
from dxtopics.evaluation.outside_scores import align_scores
from dxtopics.evaluation.result import BASELINE, EVERYONE, MODEL, SETTING, Evaluation
from dxtopics.evaluation.scoring import Means, Row, Scored, Scorer
from dxtopics.evaluation.subgroups import By, landmarks, members, subgroups
from dxtopics.inference.topics.checks.overlap import seen_people
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.intervals import check_interval
from dxtopics.inference.topics.risks.predictor import Predictor
from dxtopics.inference.topics.studies.replication import warn_never_recorded
from dxtopics.models.topics.age_and_sex import baseline_risks
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    SAME_AGE,
    Onsets,
    eligible_diseases,
    person_weights,
    sex_numbers,
    under_observation,
)
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.landmark import AtAge, Endpoints
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.parts import in_threads, thread_count

# More risks than this are not held together: the paths are simulated again for each batch of outcomes.
_RISKS_AT_ONCE = 150_000_000
_DECIMALS = 8
# Scoring fewer people is mostly Python, and threads would only queue for the interpreter.
_PEOPLE_FOR_THREADS = 10_000
_CALENDAR_SLACK = 2 / 365.25
_MOST_THRESHOLDS = 200

type _Found = tuple[str, str, float, Scored]  # the outcome, the subgroup and the horizon, and how a score did there


def _bounded(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_lower", "_upper")]


_OUTCOME = ["disease", "label", *SETTING, "score"]
_COLUMNS = {
    "table": [
        *_OUTCOME,
        *("people", "cases", "non_cases"),
        *_bounded("auc", "auc_difference", "brier", "observed"),
        "expected",
        *_bounded("observed_over_expected", "slope"),
    ],
    "summary": [*SETTING, "score", "outcomes", *_bounded("auc", "auc_difference", "brier", "observed_over_expected")],
    "curves": [*_OUTCOME, "group", "people", "cases", "expected", *_bounded("observed")],
    "decisions": [
        *_OUTCOME,
        *("threshold", "treated", "cases", "non_cases"),
        *_bounded("net_benefit", "net_benefit_difference"),
    ],
}


def evaluate(
    fit: Fit,
    cohort: Cohort,
    at_age: AtAge,
    horizon: ArrayLike,
    *,
    diseases: Iterable[str] | str | None = None,
    endpoints: Endpoints | None = None,
    washout: float = 0.0,
    scores: Mapping[str, object] | None = None,
    by: By | None = None,
    thresholds: ArrayLike = (),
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
        at_age: As in `Fit.predict`; or a list of landmark ages, such as `[50, 60, 70]`, each scored on its own.
        horizon, diseases, endpoints, washout, paths, seed: As in `Fit.predict`.
        scores: Outside scores by name, as in `{"QRISK": {"ASCVD": "qrisk"}}`. Each is a column of `cohort.people`, a
            Series by person id or one value a row, for every outcome; a dict or DataFrame of those by outcome; or
            the result of another fit's `predict`. People without a value are left out of that score's rows. Only a
            score within 0 to 1 is taken as a risk, and gets a Brier score and calibration.
        by: A column of `cohort.people`, or a Series by person id. Each of its levels is scored too, as a subgroup.
        thresholds: Risks above which one would act, such as `[0.05, 0.1, 0.2]`, for decision curves.
        interval: The level of the confidence intervals.
        min_cases: The cases, and non-cases, that an outcome needs to enter the summary, and a point of a curve.
    """
    if not isinstance(fit, Fit):
        raise DxtopicsError(f"evaluate needs a fit and then a cohort, not a {type(fit).__name__} first.")
    check_interval(0 if interval is None else interval)
    if not isinstance(min_cases, Integral) or min_cases < 1:
        raise DxtopicsError(f"min_cases must be a whole number, one or more, not {min_cases!r}.")
    scorer = Scorer(interval, int(min_cases), _check_thresholds(thresholds))
    cohort = conform(cohort, fit.design)
    everyone = landmark.people_of(cohort)
    competes = "died" in everyone
    predictor = Predictor.of(
        fit,
        horizon,
        diseases=diseases,
        endpoints=endpoints,
        washout=washout,
        paths=paths,
        seed=seed,
        death_competes=competes,
    )
    starts, levels = landmarks(everyone, at_age), None if by is None else subgroups(everyone, by)
    outside = align_scores(scores, everyone, predictor.names, predictor.horizons, one_landmark=len(starts) == 1)
    chosen = {}
    for start, ages in starts.items():
        chosen[start] = _choose_people(fit.design, everyone, ages, predictor.horizons.max(), start)
    scored = np.unique(np.concatenate(list(chosen.values())))
    _warn_if_seen(fit, cohort, scored)
    warn_never_recorded(fit, cohort)

    found: dict[str, list[Row]] = {name: [] for name in _COLUMNS}
    with threadpool_limits(1, "blas"):
        for start, rows in chosen.items():
            study = _Study(fit, cohort.take(rows), starts[start][rows], predictor, scorer, outside, rows)
            groups = {EVERYONE: np.arange(len(rows))} | ({} if levels is None else members(levels[rows]))
            for name, row in study.run(groups):
                found[name].append({"at_age": start} | row)
    unasked = ["at_age"] * (None in starts) + ["subgroup"] * (by is None)
    tables = {name: pd.DataFrame(found[name], columns=_COLUMNS[name]).drop(columns=unasked) for name in found}
    return Evaluation(**tables, people=len(scored), interval=interval, min_cases=scorer.min_cases)


def _check_thresholds(thresholds: ArrayLike) -> tuple[float, ...]:
    try:
        risks = np.unique(np.array(thresholds, dtype=float))
    except (TypeError, ValueError):
        risks = np.zeros(1)
    if len(risks) > _MOST_THRESHOLDS or not ((risks > 0) & (risks < 1)).all():
        raise DxtopicsError(f"thresholds takes up to {_MOST_THRESHOLDS} risks between 0 and 1, such as 0.1 for 10%.")
    return tuple(risks.tolist())


def _choose_people(design: Design, people: pd.DataFrame, ages: Floats, longest: float, start: float | None) -> Ints:
    chosen, where = under_observation(people, ages), "at_age" if start is None else f"at_age {start:g}"
    if "recruitment_age" in people:
        # Anyone recruited later is known to have lived until then.
        chosen &= ~(people["recruitment_age"].to_numpy() > ages + SAME_AGE)
        if not chosen.any():
            raise DxtopicsError(f"Nobody is recruited and under observation at {where}. Try at_age='recruitment_age'.")
    covered = covered_people(design, people, ages, longest, chosen)
    if (followed := (people["exit_age"].to_numpy() - ages)[covered].max()) < _all_but_reached(longest):
        shorter = math.floor(1000 * followed) / 1000
        raise DxtopicsError(
            f"Nobody is followed for {longest:g} years from {where}: the longest is {shorter:g}. Shorten the horizon."
        )
    return np.flatnonzero(covered)


def _all_but_reached(horizon: float) -> float:
    """Follow-up this long counts as reaching the horizon: five calendar years can be 4.9993 years of 365.25 days."""
    return horizon - min(_CALENDAR_SLACK, _CALENDAR_SLACK * horizon)


def covered_people(design: Design, people: pd.DataFrame, ages: Floats, longest: float, present: Flags) -> Flags:
    """Those of the people who are `present` whose years ahead lie within the model's ages. It warns of the others."""
    if not present.any():
        raise DxtopicsError(landmark.nobody_present(people))
    covered: Flags = present & landmark.on_grid(design, ages, longest)
    if not covered.any():
        landmark.check_on_grid(design, ages[present], longest)
    if left_out := np.count_nonzero(present & ~covered):
        warn(
            f"{left_out:,} of {np.count_nonzero(present):,} people are left out, because their {longest:g} years ahead "
            f"lie outside the ages for which the fit gives risks, {design.known_ages[0]:g} to {design.known_ages[1]:g}."
        )
    return covered


def was_trained_on(fit: Fit, cohort: Cohort) -> Flags:
    """(person,): who is among the training people. A fit without them can recognise only its whole cohort."""
    digests = fit.idata.attrs["cohort_digest"], fit.idata.attrs.get("recalibration_digest")
    return np.asarray(seen_people(cohort, digests, fit.model))


def _warn_if_seen(fit: Fit, cohort: Cohort, rows: Ints) -> None:
    if seen := np.count_nonzero(was_trained_on(fit, cohort)[rows]):
        warn(
            f"The fit was trained on {seen:,} of these {len(rows):,} people, so its scores are too good. Hold people "
            "out with train, test = cohort.split(0.2)."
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
        rows: Ints,
    ) -> None:
        self.cohort, self.ages, self.predictor, self.scorer = cohort, ages, predictor, scorer
        self.outside, self.rows = outside, rows
        design, people, competes = fit.design, cohort.people, predictor.death_competes
        self.labels = dict(zip(design.codes, design.labels, strict=True))
        self.sex = sex_numbers(people)
        self.weight = person_weights(cohort)
        # Rounding makes ties of times that differ only by the arithmetic of ages.
        self.exit_time = (people["exit_age"].to_numpy() - ages).round(_DECIMALS)
        self.dies = people["died"].to_numpy(bool) if competes else np.zeros(len(people), dtype=bool)
        self.is_death = (np.arange(len(design.diseases)) == len(design.diseases) - 1) & design.has_death
        self.counted = eligible_diseases(cohort, design, competes)
        person, disease, age = Onsets.of(cohort, design)
        kept = np.flatnonzero(self.counted[self.sex[person], disease])
        kept = kept[np.argsort(disease[kept], kind="stable")]
        self.person, self.time = person[kept], (age[kept] - ages[person[kept]]).round(_DECIMALS)
        self.first_record = np.searchsorted(disease[kept], np.arange(len(design.diseases) + 1))

        self.rates = -np.log1p(-fit.idata["aggregates"]["age_and_sex_hazard"].to_numpy()) * self.counted[:, :, None]
        self.kinds, self.kind = np.unique(np.stack([self.sex, ages]), axis=1, return_inverse=True)

    def run(self, groups: Mapping[str, Ints]) -> Iterator[tuple[str, Row]]:
        """Each row, with the name of its table, for each group of positions among these people."""
        horizons = self.predictor.horizons
        keys = product(groups, horizons, (MODEL, BASELINE, *self.outside))
        means: dict[tuple[str, float, object], Means] = {key: Means(self.weight[groups[key[0]]]) for key in keys}
        size = max(_RISKS_AT_ONCE // (len(self.ages) * len(horizons)), 1)
        for start in range(0, len(self.predictor.names), size):
            for name, group, horizon, scored in self._score_batch(slice(start, start + size), groups):
                key: Row = {
                    "disease": name,
                    "label": self.labels.get(name, name),
                    "subgroup": group,
                    "horizon": horizon,
                }
                for table, rows in (("table", [scored.row]), ("curves", scored.curve), ("decisions", scored.decisions)):
                    yield from ((table, key | row) for row in rows)
                means[group, horizon, scored.row["score"]].add(scored)
        for (group, horizon, score), each in means.items():
            key = {"subgroup": group, "horizon": horizon, "score": score, "outcomes": each.outcomes}
            yield "summary", key | self.scorer.columns(each.estimates())

    def _score_batch(self, batch: slice, groups: Mapping[str, Ints]) -> Iterator[_Found]:
        predictor, (diseases, endpoints) = self.predictor, self.predictor.outcomes
        of_endpoints = slice(max(batch.start - len(diseases), 0), max(batch.stop - len(diseases), 0))
        predictor = replace(
            predictor, names=predictor.names[batch], outcomes=Outcomes(diseases[batch], endpoints[of_endpoints])
        )
        codes = [*diseases[batch, None], *map(np.flatnonzero, endpoints[of_endpoints])]
        risks = np.empty((*predictor.shape, len(self.ages)), dtype=np.float32)
        for rows, found in predictor.chunks(self.cohort, self.ages):
            risks[..., rows] = np.moveaxis(found, 0, -1)
        mapper: Callable[..., Iterable[list[_Found]]] = in_threads if len(self.ages) >= _PEOPLE_FOR_THREADS else map
        for some in batched(zip(predictor.names, codes, risks, strict=True), 2 * thread_count()):
            for scored in mapper(lambda outcome: list(self._score_outcome(groups, *outcome)), some):
                yield from scored

    def _score_outcome(self, groups: Mapping[str, Ints], name: str, codes: Ints, risks: Floats) -> Iterator[_Found]:
        at_risk = ~np.isnan(risks[0]) & self.counted[:, codes].any(1)[self.sex]
        is_fatal = self.is_death[codes].any()
        onset = np.where(self.dies & is_fatal, self.exit_time, math.inf)
        for d in codes:
            records = slice(*self.first_record[d : d + 2])
            np.minimum.at(onset, self.person[records], self.time[records])
        is_case, time = onset <= self.exit_time, np.minimum(onset, self.exit_time)
        is_censored = ~is_case & ~self.dies

        grid, (sex, ages) = self.predictor.design.grid, self.kinds
        rate, competing = self.rates[:, codes].sum(1), self.rates[:, self.is_death & ~is_fatal].sum(1)
        for at, horizon in enumerate(self.predictor.horizons):
            baseline = baseline_risks(
                rate, competing, sex.astype(int), grid.position(ages), grid.position(ages + horizon)
            )
            scores = {MODEL: risks[at].astype(float), BASELINE: baseline[self.kind]}
            scores |= {key: each[name][self.rows, at] for key, each in self.outside.items() if name in each}
            end = round(horizon, _DECIMALS)
            until = np.where(is_censored & (time >= _all_but_reached(horizon)), end, time)
            for group, everyone in groups.items():
                within = np.flatnonzero(at_risk[everyone])
                people = everyone[within]
                follow_up = FollowUp(until[people], is_case[people], is_censored[people], self.weight[people], end)
                for scored in self.scorer.score(follow_up, within, {key: each[people] for key, each in scores.items()}):
                    yield name, group, float(horizon), scored
