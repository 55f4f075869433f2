"""A fitted topic model."""

import os
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.checks import leave_one_out
from dxtopics.inference.topics.checks.diagnostics import Diagnosis, diagnose
from dxtopics.inference.topics.laplace.laplace import Laplace, laplace_group
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.alignment import best_order
from dxtopics.inference.topics.results.assembly import describe_draws
from dxtopics.inference.topics.results.intervals import (
    CELLS_AT_ONCE,
    DRAWS,
    check_interval,
    check_output_size,
    labelled,
    mean_of,
    with_bounds,
)
from dxtopics.inference.topics.results.storage import read_tree, write_tree
from dxtopics.inference.topics.risks import explanation, prediction
from dxtopics.inference.topics.studies import association, replication
from dxtopics.models.topics.compiled.kernel import ACTIVATIONS
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import by_person, local_shards, person_log_likelihood, run_pass
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import DIMS, Layout, Tables
from dxtopics.models.topics.people.parts import LocalParts, in_threads
from dxtopics.models.topics.people.shard import Shard, divide
from dxtopics.models.topics.priors import Floats


class Fit:
    """The result of `fit`, whatever the method.

    Methods return point estimates: the mode for EM, and the posterior mean where there are draws. With `interval=0.9`
    they gain a last axis `bound`, holding "estimate", "lower" and "upper". Methods that take a cohort accept any
    people, seen in training or not.

    Attributes:
        design: The frozen model, with the prior scales that were used.
        idata: An ArviZ DataTree. `posterior` holds what the data identify, `parameters` the raw parameters,
            `aggregates` sums over the training people, and `em` the path to the mode.
        model: The model with its people, or None after `load`.
    """

    def __init__(self, design: Design, idata: xr.DataTree, model: TopicModel | None = None) -> None:
        self.design, self.idata, self.model = design, idata, model
        self.layout = Layout(design)

    @property
    def method(self) -> str:
        """How it was fitted: "em", "nuts", "advi", or "pymc" for other draws given to `from_pymc`."""
        return str(self.idata.attrs["method"])

    @property
    def converged(self) -> bool:
        """Whether the method met its own test of convergence."""
        return bool(self.idata.attrs["converged"])

    @cached_property
    def chains(self) -> Floats:
        """(chain, draw, parameter): the non-centred parameters z. EM has one draw, its mode."""
        return self.layout.standardise({name: self.idata["parameters"][name].to_numpy() for name in DIMS})

    @property
    def centre(self) -> Floats:
        """The mode of z for EM, and its mean otherwise."""
        return np.asarray(self.chains.mean((0, 1)))

    def point_draws(self, count: int = DRAWS, parameters: Any = slice(None)) -> Floats:
        """(draw, parameter): up to `count` values of z, over which a point estimate is the mean."""
        every = self.chains.reshape(-1, self.layout.size)[:, parameters]
        return np.take(every, np.linspace(0, len(every) - 1, min(count, len(every))).round().astype(int), axis=0)

    def interval_draws(self, count: int = DRAWS, parameters: Any = slice(None)) -> Floats:
        """(draw, parameter): up to `count` values of z for credible intervals. EM's are Laplace draws."""
        return self._laplace.draws[:count, parameters] if self.method == "em" else self.point_draws(count, parameters)

    @cached_property
    def _laplace(self) -> Laplace:
        """Worked out on first use, or on saving, so that a fit that needs no intervals pays nothing for them."""
        if "laplace" not in self.idata:
            if self.model is None:
                raise DxtopicsError("This fit was saved without intervals. Refit with start=this_fit, and save that.")
            self.idata["laplace"] = laplace_group(self)
        return Laplace(self, self.idata["laplace"].to_dataset())

    def estimate(
        self, function: Callable[[Tables], Floats], interval: float | None = None, diseases: Any = None
    ) -> Floats:
        """The point estimate of any function of the model's tables, with a last axis of bounds if asked for.

        With the positions of some `diseases`, the tables hold only those.
        """
        check_interval(interval)
        layout, at = (self.layout, slice(None)) if diseases is None else self.layout.of_diseases(diseases)
        draws = (function(layout.tables(z)) for z in self.point_draws(DRAWS, at))
        if interval is None:
            return mean_of(draws)
        if self.method == "em":
            laplace = (function(layout.tables(z)) for z in self.interval_draws(DRAWS, at))
            return with_bounds(mean_of(draws), laplace, interval)
        values = list(draws)
        return with_bounds(mean_of(values), values, interval)

    def label(
        self, values: Floats, dims: tuple[str, ...], name: str, interval: float | None, **coords: Any
    ) -> xr.DataArray:
        """Name the axes of an estimate, and say where its interval comes from."""
        source = "laplace" if self.method == "em" else self.method
        attrs = {} if interval is None else {"interval": interval, "interval_method": source}
        return labelled(values, dims, {**self.design.coords, "sex": SEXES, **coords}, name, **attrs)

    def training_cohort(self, cohort: Cohort | None = None) -> Cohort:
        """`cohort` if one is given, and otherwise the people that the fit was made on."""
        if cohort is None and self.model is None:
            raise DxtopicsError("A saved fit holds no people. Pass them as cohort=.")
        return self.model.cohort if cohort is None and self.model else checked(cohort)

    def hazards(self, interval: float | None = None) -> xr.DataArray:
        """β, the chance of a first diagnosis in one bin of an active topic: (topic, disease, age), and sex if known."""
        check_interval(interval)
        design, n_diseases = self.design, len(self.design.diseases)
        cells = 2 * n_diseases * design.n_topics * design.grid.count * (DRAWS if interval else 1)
        runs = np.array_split(np.arange(n_diseases), min(4 * cells // CELLS_AT_ONCE + 1, n_diseases))
        if interval:
            # Making the draws takes the threads itself, so it must come first.
            self.interval_draws(1)

        def of_run(run: Any) -> Floats:
            return self.estimate(partial(quantities.hazards, design.of_diseases(run)), interval, run)

        with threadpool_limits(1, "blas"):
            blocks = list(in_threads(of_run, runs))
        dims = ("topic", "disease", "age", *(["sex"] if quantities.has_sex(design) else []))
        return self.label(np.concatenate(blocks, axis=1), dims, "hazard", interval)

    def loadings(self, interval: float | None = None) -> xr.DataArray:
        """(topic, disease): each topic's share of a disease's cases among the training people."""
        check_interval(interval)
        draws = self.idata["posterior"]["loadings"].stack(sample=("chain", "draw")).transpose("sample", ...).to_numpy()
        values = draws.mean(0)
        if interval is not None:
            values = with_bounds(values, self._laplace.loadings if self.method == "em" else draws, interval)
        return self.label(values, ("topic", "disease"), "loading", interval)

    def topic_cases(self) -> Floats:
        """(topic, disease): the training people's first diagnoses, weighted, as the topics share them."""
        return np.asarray((self.loadings() * self.idata["aggregates"]["weighted_cases"]).to_numpy())

    def activation(self, cohort: Cohort | None = None, interval: float | None = None) -> xr.Dataset:
        """When each topic is active in each person: (person, age, topic), NaN outside follow-up.

        `theta` is Θ, the chance before the bin's diagnoses are seen, and `expected_u` is E[u], the chance after.
        """
        cohort, design = self.training_cohort(cohort), self.design
        cells = 2 * design.grid.count * design.n_topics
        check_output_size(len(cohort), cells, 3 if interval else 1)
        size = CELLS_AT_ONCE // (cells * (DRAWS if interval else 10)) + 1
        whole = local_shards(cohort, design).items
        shards = LocalParts([part for shard in whole for part in divide(shard, len(shard.row) // size + 1)])
        if interval:
            self.interval_draws(1)

        def of_shard(shard: Shard) -> Floats:
            return self.estimate(lambda tables: np.stack(run_pass(shard, design, tables, ACTIVATIONS)[3:], 1), interval)

        both, dims = by_person(shards, shards.results(of_shard)), ("person", "age", "topic")
        return self._pair(both[:, 0], both[:, 1], dims, interval, person=cohort.people["person"].to_numpy(object))

    def population_activation(self, cohort: Cohort | None = None, interval: float | None = None) -> xr.Dataset:
        """The weighted means of `theta` and `expected_u` over the people observed at each age: (age, topic).

        Without a cohort these are the training people's, NaN at ages that fewer than five of them reached.
        """
        if cohort is None and interval is None:
            return self.idata["aggregates"].to_dataset()[["theta", "expected_u"]]
        shards = local_shards(self.training_cohort(cohort), self.design)

        def means(tables: Tables) -> Floats:
            counts = quantities.expected_counts(shards, self.design, tables)
            return quantities.mean_activation(np.stack([counts.prior, counts.posterior]))

        theta, expected_u = self.estimate(means, interval)
        return self._pair(theta, expected_u, ("age", "topic"), interval)

    def _pair(
        self, theta: Floats, expected_u: Floats, dims: tuple[str, ...], interval: float | None, **coords: Any
    ) -> xr.Dataset:
        pair = {"theta": theta, "expected_u": expected_u}
        return xr.Dataset({name: self.label(values, dims, name, interval, **coords) for name, values in pair.items()})

    def log_likelihood(self, cohort: Cohort | None = None) -> xr.DataArray:
        """(person,): the log probability of each person's follow-up, averaged over draws on the probability scale."""
        cohort = self.training_cohort(cohort)
        shards, draws = local_shards(cohort, self.design), self.point_draws()
        total = np.full(len(cohort), -np.inf)
        for z in draws:
            total = np.logaddexp(total, person_log_likelihood(shards, self.design, self.layout.tables(z)))
        persons = cohort.people["person"].to_numpy(object)
        return self.label(total - np.log(len(draws)), ("person",), "log_likelihood", None, person=persons)

    def topics(self, diseases: int = 3) -> pd.DataFrame:
        """Each topic's share of all diagnoses, its share of person-time, and its leading diseases."""
        aggregates = self.idata["aggregates"]
        cases = self.topic_cases()
        names = [[self.design.labels[d] for d in row[:diseases]] for row in quantities.leading_diseases(cases)]
        table = {
            "diagnoses": cases.sum(1) / max(cases.sum(), 1e-300),
            "person_time": aggregates["person_time"].to_numpy(),
            "leading_diseases": [", ".join(row) for row in names],
        }
        return pd.DataFrame(table).rename_axis("topic")

    predict = prediction.predict
    write_risks = prediction.write_risks
    explain = explanation.explain
    covariate_effects = association.covariate_effects
    scores = association.scores
    hazard_ratios = replication.hazard_ratios
    match_topics = replication.match_topics
    never_recorded = replication.never_recorded
    recalibrate = replication.recalibrate

    def aligned_to(self, other: "Fit") -> "Fit":
        """This fit with its topics renumbered to match those of another, by the diagnoses that they share."""
        if not isinstance(other, Fit) or other.design.n_topics != self.design.n_topics:
            raise DxtopicsError("Topics can be aligned only to another fit with the same number of topics.")
        common, mine, theirs = np.intersect1d(self.design.diseases, other.design.diseases, return_indices=True)
        if not len(common):
            raise DxtopicsError("The two fits have no disease in common, so their topics cannot be matched.")
        order = best_order(other.topic_cases()[:, theirs], self.topic_cases()[:, mine])

        def renumbered(group: xr.Dataset) -> xr.Dataset:
            return group.isel(topic=order).assign_coords(topic=np.sort(order)) if "topic" in group.dims else group

        tree = xr.DataTree.from_dict(
            {name: renumbered(node.to_dataset()) for name, node in self.idata.children.items()}
        )
        tree.attrs = dict(self.idata.attrs)
        return Fit(self.design, tree, self.model)

    def initvals(self, model: Any) -> dict[str, Floats]:
        """This fit as a start for `pm.sample(initvals=)` on a model from `to_pymc`, so that chains find its topics."""
        starts = {f"{name}_z": z for name, z in self.layout.split(self.centre).items()}
        starts |= {f"{name}_sd": np.asarray(scale) for name, scale in self.layout.scales.items()}
        starts |= self.layout.values(self.centre)
        return {variable.name: starts[variable.name] for variable in model.free_RVs if variable.name in starts}

    def add_log_likelihood(self, cohort: Cohort | None = None, draws: int | None = None) -> "Fit":
        """Add each training person's log-likelihood to `idata`, for `az.loo` and `az.compare`, and return this fit.

        Args:
            cohort: After `load`, the people that the fit was made on.
            draws: How many to use, evenly spaced. By default all, or as many as fit in 200 MB, but at least 1,000.
        """
        self.idata["log_likelihood"] = leave_one_out.log_likelihood_group(self, cohort, draws)
        return self

    def diagnose(self, cohort: Cohort | None = None) -> Diagnosis:
        """Say what is wrong with the fit, and what to try.

        It checks convergence (for NUTS: R-hat, effective size and divergences), empty and duplicate topics, and
        whether EM's restarts agree. NUTS's Pareto k is checked too, given the training `cohort` or after
        `add_log_likelihood`.
        """
        return diagnose(self, cohort)

    def assignments(self) -> pd.Series:
        """Each disease's own topic: the one whose loading most exceeds that topic's share of all diagnoses.

        The largest loading alone can mislead, because a background topic takes a fair share of everything.
        """
        topics = quantities.excess_cases(self.topic_cases()).argmax(0)
        return pd.Series(topics, pd.Index(self.design.diseases, name="disease"), name="topic")

    def save(self, path: str | os.PathLike[str], *, log_likelihood: bool = False) -> None:
        """Write one NetCDF file. It holds nothing about any one person, unless `log_likelihood` asks for that group."""
        if self.method == "em" and self.model is not None:
            try:
                _ = self._laplace
            # Such as a cluster that has closed. Whatever the cause, the fit itself must not be lost.
            except Exception as error:
                warnings.warn(f"The fit is saved without intervals. {error}", DxtopicsWarning, stacklevel=2)
        write_tree(path, self.design, self.idata, with_log_likelihood=log_likelihood)

    def _headline(self) -> str:
        design, attrs, cases = self.design, self.idata.attrs, int(self.idata["aggregates"]["cases"].sum())
        return (
            f"{design.n_topics} topics of {len(design.diseases):,} diseases, ages {design.grid.start:g} to "
            f"{design.grid.end:g}, from {attrs['people']:,} people and {cases:,} "
            f"first diagnoses. {self.method.upper()} {'converged' if self.converged else 'did NOT converge'}."
        ) + (f" Codes left out of the model: {attrs['codes_left_out']:,}." if attrs["codes_left_out"] else "")

    def __repr__(self) -> str:
        rows = (
            f"{topic:>5}  {diagnoses:>9.1%}  {time:>11.1%}  {names}"
            for topic, diagnoses, time, names in self.topics().itertuples()
        )
        return "\n".join([self._headline(), "topic  diagnoses  person-time  leading diseases", *rows])

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"<p>{escape(self._headline())}</p>{self.topics().to_html(float_format='{:.1%}'.format)}"


def checked(cohort: Any) -> Cohort:
    if not isinstance(cohort, Cohort):
        raise DxtopicsError(f"Expected a cohort from read_cohort, not a {type(cohort).__name__}.")
    return cohort


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    return Fit(*read_tree(path))


def assemble(model: TopicModel, chains: Floats, **description: Any) -> Fit:
    """The fit for draws of z (chain, draw, parameter). See `describe_draws`."""
    return Fit(model.design, describe_draws(model, chains, **description), model)
