"""Scoring one outcome at one horizon, and the means over outcomes, as rows with confidence intervals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from dxtopics.evaluation.metrics import Estimate, FollowUp
from dxtopics.evaluation.result import MODEL
from dxtopics.models.topics.priors import Floats

type Row = dict[str, Any]

# With fewer cases or non-cases than this, a normal interval is a fiction.
_FEWEST_FOR_INTERVALS = 5
_RISK_GROUPS = 10


class Scored(NamedTuple):
    """One score of one outcome at one horizon."""

    row: Row
    curve: list[Row]
    people: Any  # positions among everyone scored
    for_means: dict[str, Estimate]  # empty if there are too few cases


@dataclass(frozen=True)
class Scorer:
    """Turns estimates into rows."""

    interval: float
    min_cases: int

    @property
    def z(self) -> float:
        return float(ndtri((1 + self.interval) / 2))

    def score(self, everyone: FollowUp, people: Any, scores: Mapping[str, Floats]) -> Iterator[Scored]:
        """Each score, on those who have it. The model comes first, and everyone has it."""
        model_auc = everyone.auc(scores[MODEL])
        for name, values in scores.items():
            has = np.isfinite(values)
            follow_up, values = everyone if has.all() else everyone.take(has), values[has]
            cases, known = int(follow_up.is_case.sum()), int((~follow_up.is_lost).sum())
            fewest = min(cases, known - cases)
            is_risk = len(values) > 0 and values.min() >= 0 and values.max() <= 1
            found = {"observed": follow_up.incidence()} if len(values) else {}
            if len(values) and follow_up.reaches_horizon:
                found["auc"] = model_auc if name == MODEL else follow_up.auc(values)
                if name != MODEL:
                    paired = model_auc if has.all() else follow_up.auc(scores[MODEL][has])
                    found["auc_difference"] = paired.less(found["auc"])
                if is_risk:
                    found["brier"], found["slope"] = follow_up.brier(values), follow_up.slope(values)
                    found["expected"] = follow_up.expected(values)
                    found["observed_over_expected"] = found["observed"].log_ratio(found["expected"])
            row = {"score": name, "people": len(values), "cases": cases, "non_cases": known - cases}
            row |= self.columns(found, with_bounds=fewest >= _FEWEST_FOR_INTERVALS)
            curve = [{"score": name, **point} for point in self._curve(follow_up, values)] if "brier" in found else []
            yield Scored(row, curve, people[has], found if fewest >= self.min_cases and "auc" in found else {})

    def _curve(self, follow_up: FollowUp, risk: Floats) -> Iterator[Row]:
        for number, members in enumerate(follow_up.risk_groups(risk, _RISK_GROUPS, self.min_cases)):
            group = follow_up.take(members)
            found = {"expected": group.expected(risk[members]), "observed": group.incidence()}
            yield {"group": number, "people": len(members), "cases": int(group.is_case.sum()), **self.columns(found)}

    def columns(self, found: Mapping[str, Estimate], with_bounds: bool = True) -> Row:
        """Estimates and their bounds, each normal on a scale that keeps it in range."""
        row: Row = {}
        for name, estimate in found.items():
            value, margins = estimate.value, np.array([0, -1, 1]) * self.z * estimate.error
            if name == "observed_over_expected":
                value, bounds = math.exp(value), np.exp(value + margins)
            elif name in ("auc", "brier", "observed"):
                inside = 1e-12 < value < 1 - 1e-12
                bounds = expit(logit(value) + margins / (value * (1 - value))) if inside else margins * np.nan
            else:
                bounds = value + margins
            row[name] = value
            if with_bounds and name != "expected":
                row[f"{name}_lower"], row[f"{name}_upper"] = bounds[1:]
        return row


class Means:
    """Running means over outcomes. Influences add up person by person, so outcomes may be correlated."""

    def __init__(self, weight: Floats) -> None:
        self.weight, self.outcomes = weight, 0
        self.sums: dict[str, Estimate] = {}
        self.counts: dict[str, int] = {}

    def add(self, scored: Scored) -> None:
        found = scored.for_means
        self.outcomes += bool(found)
        at_risk = float(self.weight[scored.people].sum())
        factors = dict.fromkeys(("auc", "auc_difference", "brier"), 1.0)
        factors |= {"observed": at_risk, "expected": at_risk} if "expected" in found else {}
        for name in factors.keys() & found.keys():
            value, influence = self.sums.get(name) or (0.0, np.zeros(len(self.weight)))
            influence[scored.people] += factors[name] * found[name].influence
            self.sums[name] = Estimate(value + factors[name] * found[name].value, influence)
            self.counts[name] = self.counts.get(name, 0) + 1

    def estimates(self) -> dict[str, Estimate]:
        means = {
            name: Estimate(value / self.counts[name], influence / self.counts[name])
            for name, (value, influence) in self.sums.items()
        }
        observed, expected = means.pop("observed", None), means.pop("expected", None)
        if observed and expected:
            means["observed_over_expected"] = observed.log_ratio(expected)
        return means
