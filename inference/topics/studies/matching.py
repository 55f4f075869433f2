"""Whether two sets of topics are the same."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.summaries import topics
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.hazards import logit_hazards

_FEWEST_SHARED = 3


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
