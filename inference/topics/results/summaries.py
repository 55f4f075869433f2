"""What a fit says about its topics and its people. Each function is a method of `Fit`."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import (
    CELLS_AT_ONCE,
    DRAWS,
    check_interval,
    check_output_size,
    with_bounds,
)
from dxtopics.models.topics.compiled.sums import ACTIVATIONS
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.likelihood import by_person, local_shards, person_log_likelihood, run_pass
from dxtopics.models.topics.people.parts import LocalParts, in_threads
from dxtopics.models.topics.people.shard import Shard, divide


def hazards(fit: Fitted, interval: float | None = None) -> xr.DataArray:
    """β, the chance of a first diagnosis in one bin of an active topic: (topic, disease, age), and sex if known."""
    check_interval(interval)
    design, n_diseases = fit.design, len(fit.design.diseases)
    cells = 2 * n_diseases * design.n_topics * design.grid.count * (DRAWS if interval else 1)
    runs = np.array_split(np.arange(n_diseases), min(4 * cells // CELLS_AT_ONCE + 1, n_diseases))
    if interval:
        # Making the draws takes the threads itself, so it must come first.
        fit.draws.for_intervals(1)

    def of_run(run: Ints) -> Floats:
        return fit.draws.estimate(partial(quantities.hazards, design.of_diseases(run)), interval, run)

    with threadpool_limits(1, "blas"):
        blocks = list(in_threads(of_run, runs))
    dims = ("topic", "disease", "age", *(["sex"] if design.has_sex else []))
    return fit.label(np.concatenate(blocks, axis=1), dims, "hazard", interval)


def loadings(fit: Fitted, interval: float | None = None) -> xr.DataArray:
    """(topic, disease): each topic's share of a disease's cases among the training people."""
    check_interval(interval)
    values = fit.idata["posterior"]["loadings"].mean(("chain", "draw")).to_numpy()
    if interval is not None:
        values = with_bounds(values, fit.draws.loadings(), interval)
    return fit.label(values, ("topic", "disease"), "loading", interval)


def activation(fit: Fitted, cohort: Cohort | None = None, interval: float | None = None) -> xr.Dataset:
    """When each topic is active in each person: (person, age, topic), NaN outside follow-up.

    `theta` is Θ, the chance before the bin's diagnoses are seen, and `expected_u` is E[u], the chance after.
    """
    cohort, design = fit.training_cohort(cohort), fit.design
    cells = 2 * design.grid.count * design.n_topics
    check_output_size(len(cohort), cells, 3 if interval else 1)
    size = CELLS_AT_ONCE // (cells * (DRAWS if interval else 10)) + 1
    whole = local_shards(cohort, design).items
    shards = LocalParts([part for shard in whole for part in divide(shard, len(shard.row) // size + 1)])
    if interval:
        fit.draws.for_intervals(1)

    def of_shard(shard: Shard) -> Floats:
        def pair(tables: Tables) -> Floats:
            found = run_pass(shard, design, tables, ACTIVATIONS)
            return np.stack([found.prior, found.posterior], 1)

        return fit.draws.estimate(pair, interval)

    both, dims = by_person(shards, shards.results(of_shard)), ("person", "age", "topic")
    return _pair(fit, both[:, 0], both[:, 1], dims, interval, person=cohort.people["person"].to_numpy(object))


def population_activation(fit: Fitted, cohort: Cohort | None = None, interval: float | None = None) -> xr.Dataset:
    """The weighted means of `theta` and `expected_u` over the people observed at each age: (age, topic).

    Without a cohort these are the training people's, NaN at ages that fewer than ten of them reached.
    """
    if cohort is None and interval is None:
        kept = fit.idata["aggregates"]
        return _pair(fit, kept["theta"].to_numpy(), kept["expected_u"].to_numpy(), ("age", "topic"), None)
    shards = local_shards(fit.training_cohort(cohort), fit.design)

    def means(tables: Tables) -> Floats:
        counts = quantities.expected_counts(shards, fit.design, tables)
        return quantities.mean_activation(np.stack([counts.prior, counts.posterior]))

    theta, expected_u = fit.draws.estimate(means, interval)
    return _pair(fit, theta, expected_u, ("age", "topic"), interval)


def _pair(
    fit: Fitted, theta: Floats, expected_u: Floats, dims: tuple[str, ...], interval: float | None, **coords: ArrayLike
) -> xr.Dataset:
    pair = {"theta": theta, "expected_u": expected_u}
    return xr.Dataset({name: fit.label(values, dims, name, interval, **coords) for name, values in pair.items()})


def log_likelihood(fit: Fitted, cohort: Cohort | None = None) -> xr.DataArray:
    """(person,): the log probability of each person's follow-up, averaged over draws on the probability scale."""
    cohort = fit.training_cohort(cohort)
    shards, draws = local_shards(cohort, fit.design), fit.draws.for_points()
    total = np.full(len(cohort), -np.inf)
    for z in draws:
        total = np.logaddexp(total, person_log_likelihood(shards, fit.design, fit.layout.tables(z)))
    persons = cohort.people["person"].to_numpy(object)
    return fit.label(total - np.log(len(draws)), ("person",), "log_likelihood", None, person=persons)
