"""Taking a fit to another cohort: finding what it never records, and refitting base rates."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.direct.learning import relevel
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import mean_of
from dxtopics.models.topics.age_and_sex import baseline_hazards
from dxtopics.models.topics.likelihood import sums
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import Onsets, eligible_diseases, sex_numbers, time_in_bins
from dxtopics.models.topics.people.conforming import conform

# The prior standard deviation of a base rate's shift, on the logit scale.
_SHIFT_SCALE = 1.0
_RECALIBRATION_DRAWS = 20


def never_recorded(fit: Fitted, cohort: Cohort, min_expected: float = 5.0) -> pd.DataFrame:
    """The fit's diseases that a cohort never records, although its ages and sexes lead one to expect cases.

    Such a disease is probably outside the cohort's sources, and its people would wrongly count as free of it. Declare
    it with `cohort.with_ineligible(table.index)`. Where five cases are expected, none is a chance below 1%.

    Returns:
        `label` and `expected` cases by code, the most expected first.
    """
    cohort = conform(cohort, fit.design)
    people, design = landmark.people_of(cohort), fit.design
    entry, exit_ = (design.grid.position(people[name]).clip(0, design.grid.count) for name in ("entry_age", "exit_age"))
    time = time_in_bins(sex_numbers(people), entry, exit_, np.ones(len(people)), (3, design.grid.count))
    expected = np.einsum("st,sdt->d", time, fit.idata["aggregates"]["age_and_sex_hazard"].to_numpy())
    seen = np.bincount(Onsets.of(cohort, design).disease, minlength=len(expected)) > 0
    suspect = ~seen & eligible_diseases(cohort, design, with_death=False).any(0) & (expected >= min_expected)
    table = pd.DataFrame({"label": design.labels[: len(expected)], "expected": expected}, index=list(design.diseases))
    return table[suspect].rename_axis("code").sort_values("expected", ascending=False, kind="stable")


def warn_never_recorded(fit: Fitted, cohort: Cohort) -> None:
    if len(missing := never_recorded(fit, cohort)):
        warnings.warn(
            f"The cohort never records {len(missing):,} of the fit's diseases, such as {missing.index[0]!r}, of which "
            f"{missing['expected'].iloc[0]:,.0f} cases are expected. If its sources cannot record them, declare that "
            "with cohort.with_ineligible(fit.never_recorded(cohort).index).",
            DxtopicsWarning,
            stacklevel=3,
        )


def recalibrate[F: Fitted](fit: F, cohort: Cohort) -> F:
    """A copy of the fit whose base rates, one a disease, are refitted to a cohort. Everything else stays as it was.

    Each base rate moves under a normal prior of standard deviation 1 on the logit scale, so a rare disease moves
    little. `idata["aggregates"]["base_shift"]` holds the moves. Direct effects keep their hazard ratios, and are
    scaled to average one among the new people. The copy holds no people, and its age-and-sex baseline is that of the
    new cohort. Its intervals leave out the uncertainty of the moves.
    """
    warn_never_recorded(fit, cohort)
    model = TopicModel.from_design(cohort, fit.design)
    if not model.crude.observed.any():
        raise DxtopicsError("The cohort has no follow-up within the model's ages, so there is nothing to refit to.")
    with threadpool_limits(1, "blas"):
        shift = _base_shift(fit, model)
    fit.draws.prepare()  # Intervals need the training people, whom the copy will not have.
    tree, design = fit.idata.copy(deep=True), replace(fit.design, base=fit.design.base + shift)
    moves, aggregates = xr.DataArray(shift, {"disease": list(design.diseases)}), tree["aggregates"].to_dataset()
    tree["posterior"]["hazard"] = expit(logit(tree["posterior"]["hazard"]) + moves)
    aggregates["base_shift"] = moves + aggregates.get("base_shift", 0.0)
    old = aggregates["age_and_sex_hazard"]
    refitted = old.copy(data=baseline_hazards(model.crude, design))
    aggregates["age_and_sex_hazard"] = refitted.where(moves.copy(data=model.crude.exposure > 1e-9), old)
    tree["aggregates"] = aggregates
    tree.attrs["recalibration_digest"] = model.survey.digest
    moved = type(fit)(design, tree.drop_nodes("log_likelihood", errors="ignore"))
    relevel(moved, model)
    return moved


def _base_shift(fit: Fitted, model: TopicModel) -> Floats:
    """(disease,): the mode of the shifts, under the mean log-likelihood of a few draws."""
    draws = [fit.layout.tables(z) for z in fit.draws.for_points(_RECALIBRATION_DRAWS)]
    # In these units the curvature is near one for every disease.
    unit = 1 / np.sqrt(model.crude.weighted_cases + _SHIFT_SCALE**-2)

    def loss(steps: Floats) -> tuple[float, Floats]:
        shift = unit * steps
        found = [sums(model.shards, fit.design, each._replace(common=each.common + shift[:, None])) for each in draws]
        value = np.mean([each.log_likelihood for each in found]) - 0.5 * shift @ shift / _SHIFT_SCALE**2
        gradient = mean_of(each.gradient.common.sum(1) for each in found) - shift / _SHIFT_SCALE**2
        return -float(value), -unit * gradient

    options = {"gtol": 1e-3, "ftol": 0, "maxiter": 500}
    return np.asarray(unit * minimize(loss, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options).x)
