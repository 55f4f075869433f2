"""Whether two sets of topics are the same."""

import os
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.files import PathName
from dxtopics.inference.topics.results.descriptions import QUIET, followed, standardised_ratios, topic_kinds, topics
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.quantities import excess_cases
from dxtopics.inference.topics.results.summaries import loadings
from dxtopics.inference.topics.studies.published import read_loadings

_FEWEST_SHARED, _LEADING = 3, 3


def match_topics(fit: Fitted, other: Fitted | pd.DataFrame | PathName, min_similarity: float = 0.5) -> pd.DataFrame:
    """Pair a fit's topics with those of another fit, or of a published table of loadings.

    The two may differ in their people, diseases, ages and number of topics. `similarity` is a correlation over the
    shared diseases, each weighted by the root of its cases. Two fits are compared by their hazard ratios at the ages
    that they share, and a fit and a table by each topic's share of each disease.

    Args:
        other: A fit, or a DataFrame or file with one row a disease and one column a topic (or the reverse), or with
            the columns `code`, `topic` and `loading`.
        min_similarity: A topic is paired at most once, and never below this.

    Returns:
        One row for each pair (`topic`, `other_topic`) and for each topic left alone, whose partner is missing.
    """
    check_similarity(min_similarity)
    if isinstance(other, Fitted):
        similarity, shared = similarities(fit, other), len(_shared_cases(fit, _cases(other)))
        theirs = topics(other)[["leading_diseases", "name"]]
    elif isinstance(other, pd.DataFrame | str | os.PathLike):
        similarity, shared, theirs = _against_table(fit, read_loadings(other, fit.design))
    else:
        raise DxtopicsError(f"match_topics needs another fit or a table of loadings, not a {type(other).__name__}.")
    partner, ours = partners(similarity, min_similarity), topics(fit)
    rows = [(topic, theirs.index[partner[topic]] if topic in partner else None) for topic in range(len(similarity))]
    alone = [(None, name) for position, name in enumerate(theirs.index) if position not in partner.values()]
    table = pd.DataFrame([*rows, *alone], columns=["topic", "other_topic"], dtype=object).convert_dtypes()
    table["similarity"] = table["topic"].map({topic: similarity[topic, its] for topic, its in partner.items()})
    for column in theirs:
        for prefix, described in (("", ours), ("other_", theirs)):
            table[f"{prefix}{column}"] = table[f"{prefix}topic"].map(described[column])
    table.attrs["shared_diseases"] = shared
    return table.astype({"similarity": float})


def check_similarity(min_similarity: float) -> None:
    if not -1 <= min_similarity <= 1:
        raise DxtopicsError(f"min_similarity is a correlation, from -1 to 1, not {min_similarity!r}.")


def partners(similarity: Floats, least: float) -> dict[int, int]:
    """The pairs of a row and a column, at least this similar, that are the most similar in all."""
    pairs = zip(*linear_sum_assignment((similarity - least + 1e-9).clip(0), maximize=True), strict=True)
    return {int(left): int(right) for left, right in pairs if similarity[left, right] >= least}


def similarities(fit: Fitted, other: Fitted) -> Floats:
    """(topic, other topic): the correlation of hazard ratios, over the diseases and ages that two fits share."""
    cases = _shared_cases(fit, _cases(other))
    ours, theirs = (
        each.draws.estimate(partial(standardised_ratios, each, weights))[:, _positions(each, cases)]
        for each, weights in zip((fit, other), _shared_ages(fit, other), strict=True)
    )
    # Logarithms would give as much say to the diseases that a topic does not produce, whose hazards are mostly noise.
    weights = np.sqrt(cases.to_numpy(float))
    # Quiet topics are alike in being low everywhere. Centring would take that away, and leave only their noise.
    both_quiet = np.outer(*(np.equal(topic_kinds(each), QUIET) for each in (fit, other)))
    return np.where(both_quiet, _cosine(ours, theirs, weights), _correlation(ours, theirs, weights))


def _against_table(fit: Fitted, table: pd.DataFrame) -> tuple[Floats, int, pd.DataFrame]:
    """The similarities, how many diseases they rest on, and the leading diseases of each of the table's topics."""
    cases = _shared_cases(fit, _cases(fit)[table.index[table.sum(axis=1) > 0]])
    # Many models give common diseases large loadings in every topic. Shares of each disease take that out.
    theirs, at = table.loc[cases.index].to_numpy().T, _positions(fit, cases)
    theirs = theirs / theirs.sum(0)
    similarity = _correlation(loadings(fit).to_numpy()[:, at], theirs, np.sqrt(cases.to_numpy(float)))
    leading = at[np.argsort(-excess_cases(theirs * cases.to_numpy()), kind="stable")[:, :_LEADING]]
    names = ["; ".join(fit.design.labels[d] for d in row) for row in leading]
    return similarity, len(cases), pd.DataFrame({"leading_diseases": names, "name": table.columns}, table.columns)


def _cases(fit: Fitted) -> pd.Series:
    return pd.Series(fit.idata["aggregates"]["cases"].to_numpy(), fit.design.diseases)


def _positions(fit: Fitted, cases: pd.Series) -> Ints:
    return np.asarray(pd.Index(fit.design.diseases).get_indexer(cases.index))


def _shared_cases(fit: Fitted, theirs: pd.Series) -> pd.Series:
    """By code: the cases of each disease that both sides have, on the side that has fewer."""
    cases = pd.concat([_cases(fit), theirs], axis=1, join="inner").min(axis=1)
    if len(cases := cases[cases > 0]) < _FEWEST_SHARED:
        example = "".join(f" and the other {code!r}" for code in theirs.index[:1])
        raise DxtopicsError(
            f"The two share {len(cases)} diseases, and matching needs {_FEWEST_SHARED}. One has codes such as "
            f"{fit.design.diseases[0]!r}{example}. Use one code map."
        )
    return cases


def _shared_ages(*fits: Fitted) -> list[Floats]:
    """One standard population, the overlap of the fits' age distributions, on each fit's own grid."""
    if not all(followed(fit).any() for fit in fits):
        raise DxtopicsError("A fit has too few people at every age for its hazards to be compared.")
    grids = [fit.design.grid for fit in fits]
    edges = np.unique(np.concatenate([[*grid.ages, grid.end] for grid in grids]))
    bins = [np.floor(grid.position((edges[:-1] + edges[1:]) / 2)).clip(-1, grid.count).astype(int) for grid in grids]
    densities = [np.append(followed(fit) / followed(fit).sum() / fit.design.grid.width, 0) for fit in fits]
    overlap = np.min([density[at] for density, at in zip(densities, bins, strict=True)], axis=0) * np.diff(edges)
    if not overlap.any():
        raise DxtopicsError("The two fits have no ages in common, so their hazards cannot be compared.")
    return [
        np.bincount(at[overlap > 0], overlap[overlap > 0], grid.count) for at, grid in zip(bins, grids, strict=True)
    ]


def _correlation(left: Floats, right: Floats, weights: Floats) -> Floats:
    """(row, other row): weighted correlations. A flat row correlates with nothing."""
    left, right = (rows - np.average(rows, 1, weights)[:, None] for rows in (left, right))
    return _cosine(left, right, weights)


def _cosine(left: Floats, right: Floats, weights: Floats) -> Floats:
    def unit(rows: Floats) -> Floats:
        scaled = rows * np.sqrt(weights / weights.sum())
        return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-6))

    return np.asarray((unit(left) @ unit(right).T).clip(-1, 1))
