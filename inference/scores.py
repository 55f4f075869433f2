"""What all models' comparisons share: from each person's log density to one table, and PSIS-LOO."""

import warnings
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError, DxtopicsWarning

# By default, as many draws as make this many numbers (draws × people), but at least a thousand.
_CELLS, _DEFAULT_DRAWS = 25_000_000, 1000
_FEWEST_DRAWS = 100
_SMOOTHED_AT_ONCE = 1_000_000


class LeftOut(NamedTuple):
    """Each training person's results, in the order of `persons`."""

    persons: Floats
    weight: Floats
    log_density: Floats  # given everyone else
    in_sample: Floats  # given everyone
    pareto_k: Floats
    draws: int


def pareto_limit(draws: int) -> float:
    """The Pareto k up to which this many draws give a reliable estimate."""
    return float(min(1 - 1 / np.log10(draws), 0.7))


def default_draws(people: int) -> int:
    """How many draws to score this many people under."""
    return max(_CELLS // people, _DEFAULT_DRAWS)


def leave_out(persons: Floats, weighted: Floats, weight: Floats) -> LeftOut:
    """Leave each person out by Pareto-smoothed importance sampling, from weighted log-likelihoods (person, draw)."""
    from arviz_stats.base.array import array_stats

    if (draws := weighted.shape[1]) < _FEWEST_DRAWS:
        raise DxtopicsError(f"Leaving one out needs {_FEWEST_DRAWS} draws or more, and there are {draws}.")
    log_density, in_sample, shapes = weighted[:, 0] / weight, weighted[:, 0] / weight, np.zeros(len(weight))
    # Someone with no follow-up has the same likelihood at every draw, and no tail to fit.
    varies = np.flatnonzero(np.ptp(weighted, axis=1) > 0)
    for rows in np.array_split(varies, weighted.size // _SMOOTHED_AT_ONCE + 1):
        log_weights, shapes[rows] = array_stats.psislw(weighted[rows])
        own = weighted[rows] / weight[rows, None]
        log_density[rows] = logsumexp(own + log_weights, axis=1)
        in_sample[rows] = logsumexp(own, axis=1) - np.log(draws)
    return LeftOut(persons, weight, log_density, in_sample, shapes, draws)


def score_table[Name: Hashable](scores: Mapping[Name, Floats], weight: Floats) -> pd.DataFrame:
    """Totals of each person's log density, and paired differences from the best, with standard errors."""
    values, people = np.array(list(scores.values())), len(weight)
    gaps = values - values[np.argmax(values @ weight)]

    def error(terms: Floats) -> Floats:
        residuals = weight * (terms - (terms @ weight / people)[:, None])
        return np.asarray(np.sqrt(np.square(residuals).sum(1) * (people / (people - 1) if people > 1 else np.nan)))

    table = pd.DataFrame(
        {"elpd": values @ weight, "se": error(values), "elpd_diff": gaps @ weight, "dse": error(gaps)},
        index=pd.Index(list(scores), tupleize_cols=False),
    )
    return table.assign(per_person=table["elpd"] / people, diff_per_person=table["elpd_diff"] / people)


def left_out_table[Name: Hashable](results: Mapping[Name, LeftOut]) -> pd.DataFrame:
    """The `score_table` of people who were left out, with the effective parameters and a count of unreliable people."""
    first = next(iter(results.values()))
    # The same people may stand in another order.
    scores = {
        name: each.log_density[pd.Index(each.persons).get_indexer(first.persons)] for name, each in results.items()
    }
    table = score_table(scores, first.weight).assign(
        p_loo=[each.weight @ (each.in_sample - each.log_density) for each in results.values()],
        high_pareto_k=[int((each.pareto_k > pareto_limit(each.draws)).sum()) for each in results.values()],
    )
    if (worst := table["high_pareto_k"].max()) > 0:
        warnings.warn(
            f"PSIS-LOO is unreliable for up to {worst:,} of {len(first.weight):,} people, whose Pareto k is high. "
            "If the fits are close, compare them on held-out people with test=.",
            DxtopicsWarning,
            stacklevel=5,
        )
    return table


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """A `score_table` with the best first."""
    return table.sort_values("elpd", ascending=False, kind="stable").rename_axis("fit")
