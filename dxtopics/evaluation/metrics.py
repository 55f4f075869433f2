"""Discrimination and calibration at one horizon, with censoring, competing death and sampling weights.

People whose state at the horizon is known stand in for those who were censored before it, by the inverse of the
Kaplan–Meier chance of staying under observation. A death before the horizon is a known non-case. Each estimate comes
with its influence function, whose sum of squares is its variance, and includes the uncertainty of those weights.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from dxtopics.arrays import Flags, Floats, Ints

_EDGE = 1e-9


class Estimate(NamedTuple):
    value: float
    influence: Floats  # (person,) the first-order change from counting each person once more

    @property
    def error(self) -> float:
        return math.sqrt(np.square(self.influence).sum())

    def less(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def log_ratio(self, other: "Estimate") -> "Estimate":
        if not self.value or not other.value:
            return Estimate(-math.inf if other.value else math.nan, self.influence * np.nan)
        return Estimate(math.log(self.value / other.value), self.influence / self.value - other.influence / other.value)


class FollowUp:
    """What became of some people by the horizon.

    Args:
        time: The years to each person's first diagnosis, death or censoring, whichever is first.
        is_case: Whether that is the diagnosis.
        is_censored: Whether it is censoring. An event comes before a censoring at the same time, and someone censored
            at the horizon itself is known to be a non-case.
        weight: Sampling weights.
    """

    def __init__(self, time: Floats, is_case: Flags, is_censored: Flags, weight: Floats, horizon: float) -> None:
        self.inputs, self.horizon = (time, is_case, is_censored, weight), horizon
        self.is_case, self.is_lost = is_case & (time <= horizon), is_censored & (time < horizon)
        self.share = weight / weight.sum()
        # A person's rung is the number of censoring times before their own time.
        times = np.unique(time[self.is_lost])
        self.rung = np.searchsorted(times, time)
        self.lost = np.bincount(self.rung[self.is_lost], self.share[self.is_lost], len(times))
        self.staying = self._beyond(self.share)
        staying_chance = np.append(1, self.staying / (self.staying + self.lost)).cumprod()
        self.weight = np.divide(self.share, staying_chance[self.rung], out=np.zeros(len(time)), where=~self.is_lost)

    def take(self, people: Flags | Ints) -> "FollowUp":
        """Some of the people, with censoring weights of their own."""
        time, is_case, is_censored, weight = self.inputs
        return FollowUp(time[people], is_case[people], is_censored[people], weight[people], self.horizon)

    def counts(self, among: Flags | bool = True) -> tuple[int, int]:
        """The cases, and the people who are known not to be."""
        return int((self.is_case & among).sum()), int((~self.is_case & ~self.is_lost & among).sum())

    @property
    def reaches_horizon(self) -> bool:
        """False if the last person was censored before the horizon, so that nobody can stand in for them."""
        return bool(not len(self.staying) or self.staying[-1] > 0)

    def _beyond(self, values: Floats) -> Floats:
        """(censoring time,): sums over the people followed for longer."""
        return np.asarray(np.bincount(self.rung, values, len(self.lost) + 1)[:0:-1].cumsum()[::-1])

    def _influence(self, terms: Floats) -> Floats:
        """The influence function of Σ weight × term, through both a person's own term and the censoring weights."""
        own = self.weight * terms
        beyond = self._beyond(own)
        mean_beyond = np.divide(beyond, self.staying, out=np.zeros(len(beyond)), where=self.staying > 0)
        hazard = self.lost / (self.staying + self.lost)
        expected = np.append(0, mean_beyond * hazard).cumsum()
        jump = np.append(mean_beyond * (1 - hazard), 0)
        return np.asarray(own + self.share * (self.is_lost * jump[self.rung] - expected[self.rung]))

    def mean(self, values: Floats) -> Estimate:
        """The mean of a value that is known only for those who were not lost."""
        value = float((self.weight * values).sum())
        return Estimate(value, self._influence(values) - self.share * value)

    def incidence(self) -> Estimate:
        """The share who are cases. It equals the Aalen–Johansen estimate."""
        return self.mean(self.is_case.astype(float))

    def expected(self, risk: Floats) -> Estimate:
        value = float((self.share * risk).sum())
        return Estimate(value, self.share * (risk - value))

    def brier(self, risk: Floats) -> Estimate:
        return self.mean(np.square(self.is_case - risk))

    def auc(self, score: Floats) -> Estimate:
        """The chance that a case scores above a non-case, with ties as one half."""
        values, level = np.unique(score, return_inverse=True)
        cases, controls = (
            np.bincount(level, self.weight * side, len(values)) for side in (self.is_case, ~self.is_case)
        )
        n_cases, n_controls = cases.sum(), controls.sum()
        if not n_cases or not n_controls:
            return self._undefined()
        controls_below = (controls.cumsum() - controls / 2) / n_controls
        cases_above = 1 - (cases.cumsum() - cases / 2) / n_cases
        value = float((cases * controls_below).sum() / n_cases)
        terms = np.where(
            self.is_case, (controls_below[level] - value) / n_cases, (cases_above[level] - value) / n_controls
        )
        return Estimate(value, self._influence(terms))

    def slope(self, risk: Floats) -> Estimate:
        """The coefficient of logit(risk) in a logistic regression for being a case. It should be 1."""
        x, known = logit(risk.clip(_EDGE, 1 - _EDGE)), ~self.is_lost
        cases, controls = x[self.is_case], x[known & ~self.is_case]
        # Without overlap the likelihood has no peak.
        if not len(cases) or not len(controls) or cases.min() >= controls.max() or controls.min() >= cases.max():
            return self._undefined()
        spread = x.std()
        terms = np.stack([np.ones(len(x)), (x - x.mean()) / spread])
        coefficients = np.array([logit(np.average(self.is_case, weights=self.weight)), 0.0])
        for _ in range(50):
            chance = expit(coefficients @ terms)
            inverse = np.linalg.pinv((terms * (self.weight * chance * (1 - chance))) @ terms.T)
            step = inverse @ (terms @ (self.weight * (self.is_case - chance)))
            coefficients += step / max(np.abs(step).max(), 1)
            if np.abs(step).max() < 1e-6:
                influence = self._influence(inverse[1] @ terms * (self.is_case - chance))
                return Estimate(float(coefficients[1] / spread), influence / spread)
        return self._undefined()

    def net_benefit(self, treated: Flags, threshold: float) -> Estimate:
        """True positives a person, less false positives weighted by the odds of the threshold.

        The treated get censoring weights of their own, as in Vickers and colleagues' method for censored data.
        """
        share, odds = self.expected(treated.astype(float)), threshold / (1 - threshold)
        if not share.value:
            return share
        group = self.take(treated)
        if not group.reaches_horizon:
            return self._undefined()
        incidence = group.incidence()
        each = incidence.value * (1 + odds) - odds
        influence = share.influence * each
        influence[treated] += share.value * (1 + odds) * incidence.influence
        return Estimate(share.value * each, influence)

    def _undefined(self) -> Estimate:
        return Estimate(math.nan, np.full(len(self.share), np.nan))

    def risk_groups(self, risk: Floats, most: int, min_cases: int) -> list[Ints]:
        """People by quantile of risk, with neighbours merged until each group has `min_cases` cases and non-cases."""
        quantile = np.searchsorted(np.quantile(risk, np.arange(1, most) / most), risk)
        sides = self.is_case, ~self.is_case & ~self.is_lost
        counts = np.stack([np.bincount(quantile[side], minlength=most) for side in sides], axis=1)
        group, number, so_far = np.zeros(most, dtype=int), 0, np.zeros(2)
        for at, count in enumerate(counts):
            group[at], so_far = number, so_far + count
            if so_far.min() >= min_cases:
                number, so_far = number + 1, np.zeros(2)
        merged = np.minimum(group, number - 1)[quantile]
        return [np.flatnonzero(merged == each) for each in range(number)]
