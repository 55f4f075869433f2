"""Taking a fit to another cohort: matching topics, finding what it never records, and refitting base rates."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import mean_of
from dxtopics.inference.topics.results.summaries import topics
from dxtopics.models.topics.age_and_sex import baseline_hazards
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.likelihood import sums
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import Onsets, eligible_diseases, sex_numbers, time_in_bins

_FEWEST_SHARED = 3
# The prior standard deviation of a base rate's shift, on the logit scale.
_SHIFT_SCALE = 1.0
_RECALIBRATION_DRAWS = 20


def hazard_ratios(fit: Fitted, interval: float | None = None) -> xr.DataArray:
    """(topic, disease): a disease's hazard while a topic is active, over its hazard in the whole population.

    Both hazards are standardised to the ages at which the training people were followed.
    """
    ratios = fit.draws.estimate(partial(_standardised_ratios, fit, _followed(fit)), interval)
    return fit.label(ratios, ("topic", "disease"), "hazard_ratio", interval)


def _followed(fit: Fitted) -> Floats:
    """(age,): how many training people were followed in each bin, or 0 where they were too few to keep their mean Θ."""
    aggregates = fit.idata["aggregates"]
    if not (followed := (aggregates["people"] * aggregates["theta"].notnull().all("topic")).to_numpy()).any():
        raise DxtopicsError("The fit has too few people at every age for hazard ratios.")
    return np.asarray(followed, dtype=float)


def _standardised_ratios(fit: Fitted, weights: Floats, tables: Tables) -> Floats:
    hazards, theta = expit(logit_hazards(fit.design, tables)), fit.idata["aggregates"]["theta"].fillna(0).to_numpy()
    return np.asarray((weights @ hazards).T / np.einsum("t,dtk,tk->d", weights, hazards, theta))


def match_topics(fit: Fitted, other: Fitted, min_similarity: float = 0.5) -> pd.DataFrame:
    """Pair the topics of two fits, which may differ in their people, diseases, ages and number of topics.

    Both fits' hazard ratios are standardised to the ages that they share. `similarity` is the correlation of two
    topics' hazard ratios over the shared diseases, each weighted by the root of its cases in the fit that has
    fewer. A topic is paired at most once, and never below `min_similarity`.

    Returns:
        One row for each pair (`topic`, `other_topic`) and for each topic left alone, whose partner is missing.
    """
    if not isinstance(other, Fitted):
        raise DxtopicsError(f"match_topics needs another fit, not a {type(other).__name__}.")
    if not -1 <= min_similarity <= 1:
        raise DxtopicsError(f"min_similarity is a correlation, from -1 to 1, not {min_similarity!r}.")
    fits = fit, other
    cases = pd.concat([each.idata["aggregates"]["cases"].to_pandas() for each in fits], axis=1, join="inner").min(
        axis=1
    )
    cases = cases[cases > 0]
    if len(cases) < _FEWEST_SHARED:
        raise DxtopicsError(
            f"The fits share {len(cases)} diseases, and matching needs {_FEWEST_SHARED}. One has codes such as "
            f"{fit.design.diseases[0]!r} and the other {other.design.diseases[0]!r}. Use one code map."
        )
    ours, theirs = (
        each.draws.estimate(partial(_standardised_ratios, each, weights))[
            :, pd.Index(each.design.diseases).get_indexer(cases.index)
        ]
        for each, weights in zip(fits, _shared_ages(fit, other), strict=True)
    )
    # Logarithms would give as much say to the diseases that a topic does not produce, whose hazards are mostly noise.
    similarity = _correlation(ours, theirs, np.sqrt(cases.to_numpy(float)))
    pairs = zip(*linear_sum_assignment((similarity - min_similarity + 1e-9).clip(0), maximize=True), strict=True)
    partner = {int(left): int(right) for left, right in pairs if similarity[left, right] >= min_similarity}
    rows = [(topic, partner.get(topic)) for topic in range(fit.design.n_topics)]
    alone = [(None, topic) for topic in range(other.design.n_topics) if topic not in partner.values()]
    table = pd.DataFrame([*rows, *alone], columns=["topic", "other_topic"], dtype="Int64")
    table["similarity"] = table["topic"].map({topic: similarity[topic, its] for topic, its in partner.items()})
    for prefix, each in (("", fit), ("other_", other)):
        table[f"{prefix}leading_diseases"] = table[f"{prefix}topic"].map(topics(each)["leading_diseases"])
    table.attrs["shared_diseases"] = len(cases)
    return table.astype({"similarity": float})


def _shared_ages(*fits: Fitted) -> list[Floats]:
    """One standard population, the overlap of the fits' age distributions, on each fit's own grid."""
    grids = [fit.design.grid for fit in fits]
    edges = np.unique(np.concatenate([[*grid.ages, grid.end] for grid in grids]))
    bins = [np.floor(grid.position((edges[:-1] + edges[1:]) / 2)).clip(-1, grid.count).astype(int) for grid in grids]
    densities = [np.append(_followed(fit) / _followed(fit).sum() / fit.design.grid.width, 0) for fit in fits]
    overlap = np.min([density[at] for density, at in zip(densities, bins, strict=True)], axis=0) * np.diff(edges)
    if not overlap.any():
        raise DxtopicsError("The two fits have no ages in common, so their hazards cannot be compared.")
    return [
        np.bincount(at[overlap > 0], overlap[overlap > 0], grid.count) for at, grid in zip(bins, grids, strict=True)
    ]


def _correlation(left: Floats, right: Floats, weights: Floats) -> Floats:
    """(row, other row): weighted correlations. A flat row correlates with nothing."""

    def unit(rows: Floats) -> Floats:
        centred = (rows - np.average(rows, 1, weights)[:, None]) * np.sqrt(weights / weights.sum())
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6))

    return np.asarray((unit(left) @ unit(right).T).clip(-1, 1))


def never_recorded(fit: Fitted, cohort: Cohort, min_expected: float = 5.0) -> pd.DataFrame:
    """The fit's diseases that a cohort never records, although its ages and sexes lead one to expect cases.

    Such a disease is probably outside the cohort's sources, and its people would wrongly count as free of it. Declare
    it with `cohort.with_ineligible(table.index)`. Where five cases are expected, none is a chance below 1%.

    Returns:
        `label` and `expected` cases by code, the most expected first.
    """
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
    little. `idata["aggregates"]["base_shift"]` holds the moves. The copy holds no people, and its age-and-sex
    baseline is that of the new cohort. Its intervals leave out the uncertainty of the moves.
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
    return type(fit)(design, tree.drop_nodes("log_likelihood", errors="ignore"))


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
