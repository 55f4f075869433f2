"""Scoring one outcome at one horizon, and the means over outcomes, as rows with confidence intervals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from dxtopics.arrays import Floats, Ints
from dxtopics.evaluation.metrics import Estimate, FollowUp
from dxtopics.evaluation.result import MODEL, TREAT_ALL

type Row = dict[str, object]

# With fewer cases or non-cases than this, a normal interval is a fiction.
_FEWEST_FOR_INTERVALS = 5
_RISK_GROUPS = 10


class Scored(NamedTuple):
    """One score of one outcome at one horizon."""

    row: Row
    curve: list[Row]
    decisions: list[Row]
    people: Ints  # positions in the subgroup
    for_means: dict[str, Estimate]  # empty if there are too few cases


@dataclass(frozen=True)
class Scorer:
    """Turns estimates into rows."""

    interval: float
    min_cases: int
    thresholds: tuple[float, ...] = ()

    @property
    def z(self) -> float:
        return float(ndtri((1 + self.interval) / 2))

    def score(self, everyone: FollowUp, people: Ints, scores: Mapping[str, Floats]) -> Iterator[Scored]:
        """Each score, on those who have it. The model comes first, and everyone has it."""
        model_auc = everyone.auc(scores[MODEL])
        for name, values in scores.items():
            has = np.isfinite(values)
            follow_up, values = everyone if has.all() else everyone.take(has), values[has]
            cases, non_cases = follow_up.counts()
            fewest = min(cases, non_cases)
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
            row: Row = {"score": name, "people": len(values), "cases": cases, "non_cases": non_cases}
            row |= self.columns(found, with_bounds=fewest >= _FEWEST_FOR_INTERVALS)
            curve = [{"score": name, **point} for point in self._curve(follow_up, values)] if "brier" in found else []
            decisions = self._decisions(follow_up, name, values, scores[MODEL][has]) if "brier" in found else ()
            for_means = found if fewest >= self.min_cases and "auc" in found else {}
            yield Scored(row, curve, list(decisions), people[has], for_means)

    def _decisions(self, follow_up: FollowUp, score: str, risk: Floats, model: Floats) -> Iterator[Row]:
        """A score's decision curve. That of treating everyone comes with the model's."""
        rules = {score: risk} | ({TREAT_ALL: np.ones(len(risk))} if score == MODEL else {})
        enough = min(follow_up.counts()) >= _FEWEST_FOR_INTERVALS
        for threshold in self.thresholds:
            of_model = follow_up.net_benefit(model >= threshold, threshold)
            for name, values in rules.items():
                treated, found = values >= threshold, {"net_benefit": of_model}
                if name != MODEL:
                    own = follow_up.net_benefit(treated, threshold)
                    found = {"net_benefit": own, "net_benefit_difference": of_model.less(own)}
                cases, non_cases = follow_up.counts(treated)
                counts = {"treated": int(treated.sum()), "cases": cases, "non_cases": non_cases}
                yield {"score": name, "threshold": threshold, **counts, **self.columns(found, with_bounds=enough)}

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
