"""Leaving one person out, by Pareto-smoothed importance sampling. It holds as no parameter is personal."""

import math

import numpy as np
import xarray as xr

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.scores import LeftOut, default_draws, leave_out
from dxtopics.inference.scores import pareto_limit as pareto_limit
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_counts, check_output_size
from dxtopics.models.topics.likelihood import by_person, local_shards, person_log_likelihood
from dxtopics.models.topics.people.survey import cohort_digest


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
        raise DxtopicsError("An EM fit has no posterior draws. Fit with method='nuts', or use compare(fits, test=).")
    people, (n_chains, n_draws, _) = own_people(fit, cohort), fit.draws.chains.shape
    draws = default_draws(len(people)) if draws is None else draws
    check_counts(draws=(draws, 1))
    kept = np.linspace(0, n_draws - 1, min(math.ceil(draws / n_chains), n_draws)).round().astype(int)
    check_output_size(n_chains, len(kept), len(people), advice="Ask for fewer draws, or use compare(fits, test=).")
    shards = local_shards(people, fit.design)
    weight = by_person(shards, (shard.weight for shard in shards.items))
    values = np.empty((n_chains, len(kept), len(people)))
    for chain, draw in np.ndindex(values.shape[:2]):
        tables = fit.layout.tables(fit.draws.chains[chain, kept[draw]])
        values[chain, draw] = weight * person_log_likelihood(shards, fit.design, tables)
    coords = {"chain": np.arange(n_chains), "draw": kept, "person": people.people["person"].to_numpy(object)}
    return xr.Dataset({"histories": (("chain", "draw", "person"), values)}, {**coords, "weight": ("person", weight)})


def leave_one_out(fit: Fitted, cohort: Cohort | None) -> LeftOut:
    """From the fit's `log_likelihood` group if it has one, and otherwise from its people."""
    if cohort is None and "log_likelihood" in fit.idata:
        group = fit.idata["log_likelihood"].to_dataset()
    else:
        group = log_likelihood_group(fit, cohort)
    weight = group["weight"].to_numpy()
    weighted = group["histories"].to_numpy().reshape(-1, len(weight)).T
    # In the posterior, weights sum to their effective size. In a sum of scores, they have a mean of 1.
    return leave_out(group["person"].to_numpy(), weighted, weight)._replace(weight=weight / weight.mean())
