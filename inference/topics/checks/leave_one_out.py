"""Leaving one person out, by Pareto-smoothed importance sampling. It holds as no parameter is personal."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import CELLS_AT_ONCE, check_counts, check_output_size
from dxtopics.models.topics.building import cohort_digest
from dxtopics.models.topics.likelihood import local_shards, person_log_likelihood
from dxtopics.models.topics.people.at_risk import person_weights

# By default, as many draws as make this many numbers (draws × people), but at least a thousand.
_CELLS, _DEFAULT_DRAWS = 25_000_000, 1000
_FEWEST_DRAWS = 100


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


def own_people(fit: Fitted, cohort: Cohort | None) -> Cohort:
    """The training people, checked to be so."""
    if "recalibration_digest" in fit.idata.attrs:
        raise DxtopicsError("A recalibrated fit's draws are no posterior of its people. Use compare(fits, test=).")
    people = fit.training_cohort(cohort)
    if cohort is not None and cohort_digest(people) != fit.idata.attrs["cohort_digest"]:
        raise DxtopicsError(
            "Leaving one out needs the very people that the fit was made on, and these differ. "
            "For other people, use fit.log_likelihood(cohort) or compare(fits, test=cohort)."
        )
    return people


def add_log_likelihood[F: Fitted](fit: F, cohort: Cohort | None = None, draws: int | None = None) -> F:
    """Add each training person's log-likelihood to `idata`, for `az.loo` and `az.compare`, and return this fit.

    Args:
        cohort: After `load`, the people that the fit was made on.
        draws: How many to use, evenly spaced. By default all, or as many as fit in 200 MB, but at least 1,000.
    """
    fit.idata["log_likelihood"] = log_likelihood_group(fit, cohort, draws)
    return fit


def log_likelihood_group(fit: Fitted, cohort: Cohort | None, draws: int | None = None) -> xr.Dataset:
    """`histories` (chain, draw, person) at evenly spaced draws, weighted as in the posterior; and each `weight`."""
    if fit.method == "em":
        raise DxtopicsError("An EM fit has no posterior draws. Fitted with method='nuts', or use compare(fits, test=).")
    people, (n_chains, n_draws, _) = own_people(fit, cohort), fit.draws.chains.shape
    draws = max(_CELLS // len(people), _DEFAULT_DRAWS) if draws is None else draws
    check_counts(draws=(draws, 1))
    kept = np.linspace(0, n_draws - 1, min(math.ceil(draws / n_chains), n_draws)).round().astype(int)
    check_output_size(n_chains, len(kept), len(people), advice="Ask for fewer draws, or use compare(fits, test=).")
    shards, weight = local_shards(people, fit.design), person_weights(people)
    values = np.empty((n_chains, len(kept), len(people)))
    for chain, draw in np.ndindex(values.shape[:2]):
        tables = fit.layout.tables(fit.draws.chains[chain, kept[draw]])
        values[chain, draw] = weight * person_log_likelihood(shards, fit.design, tables)
    coords = {"chain": np.arange(n_chains), "draw": kept, "person": people.people["person"].to_numpy(object)}
    return xr.Dataset({"histories": (("chain", "draw", "person"), values)}, {**coords, "weight": ("person", weight)})


def leave_one_out(fit: Fitted, cohort: Cohort | None) -> LeftOut:
    """From the fit's `log_likelihood` group if it has one, and otherwise from its people."""
    from arviz_stats.base.array import array_stats

    if cohort is None and "log_likelihood" in fit.idata:
        group = fit.idata["log_likelihood"].to_dataset()
    else:
        group = log_likelihood_group(fit, cohort)
    weight = group["weight"].to_numpy()
    weighted = group["histories"].to_numpy().reshape(-1, len(weight)).T
    if (draws := weighted.shape[1]) < _FEWEST_DRAWS:
        raise DxtopicsError(f"Leaving one out needs {_FEWEST_DRAWS} draws or more, and there are {draws}.")
    log_density, in_sample, shapes = weighted[:, 0] / weight, weighted[:, 0] / weight, np.zeros(len(weight))
    # Someone with no follow-up has the same likelihood at every draw, and no tail to fit.
    varies = np.flatnonzero(np.ptp(weighted, axis=1) > 0)
    for rows in np.array_split(varies, 4 * weighted.size // CELLS_AT_ONCE + 1):
        log_weights, shapes[rows] = array_stats.psislw(weighted[rows])
        own = weighted[rows] / weight[rows, None]
        log_density[rows] = logsumexp(own + log_weights, axis=1)
        in_sample[rows] = logsumexp(own, axis=1) - np.log(draws)
    return LeftOut(group["person"].to_numpy(), weight, log_density, in_sample, shapes, draws)
