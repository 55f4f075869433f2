"""A fit's draws with every group that ArviZ reads: see `Fit.to_arviz`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymc as pm
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.changed.opening import declared_model, to_pymc
from dxtopics.inference.topics.changed.posterior import IN_PYTHON
from dxtopics.inference.topics.changed.reading import plain_terms
from dxtopics.inference.topics.changed.record import Start, keep_own_variables, offer_to_pymc, own_variables, starts
from dxtopics.inference.topics.checks.leave_one_out import log_likelihood_group, own_people
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import DRAWS
from dxtopics.inference.topics.sampling.scales import LOG_SCALE_SD, MEDIAN_SCALE
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.pymc.likelihood import histories_of
from dxtopics.models.topics.pymc.ops import Tensor

_PRIOR_DRAWS = 500
_IN_PYTHON = {"mode": IN_PYTHON}


@contextmanager
def _quietly() -> Iterator[None]:
    """Without PyMC's lists of the variables that it draws."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


@_quietly()
def with_all_groups(fit: Fitted, cohort: Cohort | None, draws: int, seed: int) -> xr.DataTree:
    """See `Fit.to_arviz`."""
    people = own_people(fit, cohort)
    model = fit.model if cohort is None and fit.model else TopicModel.from_design(people, fit.design)
    declared, rng = _declared(fit, model), np.random.default_rng(seed)
    if fit.method == "em":
        if fit.design.priors.changed:
            raise DxtopicsError("The EM fit of a changed model has no draws of its variables. Fit it by NUTS or ADVI.")
        fit = _of_draws(model, fit.draws.for_intervals(min(draws, DRAWS))[None], xr.Dataset())
    log_likelihood = log_likelihood_group(fit, cohort, draws).rename(histories="diagnoses").drop_vars("weight")
    kept = log_likelihood["draw"].to_numpy()
    groups = {name: fit.idata[name].to_dataset() for name in ("posterior", "sample_stats") if name in fit.idata}
    groups = {name: group.isel(draw=kept).assign_coords(draw=kept) for name, group in groups.items()}
    for name in _sampled_scales(fit):
        groups["posterior"][f"{name}_z"] = groups["posterior"][f"{name}_z"] * (
            fit.layout.scales[name] / groups["posterior"][f"{name}_sd"]
        )
    tree = xr.DataTree.from_dict(groups)
    options = {"model": declared, "progressbar": False, "compile_kwargs": _IN_PYTHON}
    densities = pm.stats.compute_log_prior(tree, extend_inferencedata=False, **options)
    tree["log_prior"] = densities.sum([dim for dim in densities.dims if dim not in ("chain", "draw")])

    histories = histories_of(declared).owner.op.histories
    outcomes = [each.name for each in declared.observed_RVs if each.name != "histories"]
    prior, prior_outcomes = _prior(
        model, declared, outcomes, min(log_likelihood["diagnoses"][..., 0].size, _PRIOR_DRAWS), seed
    )

    def replicated(chains: Floats) -> xr.Dataset:
        counts = np.apply_along_axis(lambda z: histories.draw_counts(fit.layout.tables(z), rng), -1, chains)
        return xr.Dataset({"diagnoses": (("chain", "draw", "person"), counts)}, {"person": log_likelihood["person"]})

    predicted = replicated(fit.draws.chains[:, kept]).assign_coords(chain=tree["posterior"]["chain"], draw=kept)
    observed = xr.Dataset({"diagnoses": ("person", histories.counts)}, {"person": log_likelihood["person"]})
    if outcomes:
        drawn = pm.sample_posterior_predictive(tree, var_names=outcomes, random_seed=seed, **options)
        predicted.update(drawn["posterior_predictive"].to_dataset())
        observed.update(drawn["observed_data"].to_dataset()[outcomes])
        log_likelihood.update(
            pm.compute_log_likelihood(tree, var_names=outcomes, extend_inferencedata=False, **options)
        )
    tree["log_likelihood"], tree["observed_data"], tree["posterior_predictive"] = log_likelihood, observed, predicted
    tree["prior"] = prior.idata["posterior"].to_dataset()
    tree["prior_predictive"] = replicated(prior.draws.chains).merge(prior_outcomes)
    return tree


def _sampled_scales(fit: Fitted) -> list[str]:
    """The terms of an unchanged model whose scales NUTS sampled."""
    own = () if fit.design.priors.changed else own_variables(fit)
    return [name for name, shape in fit.layout.shapes.items() if f"{name}_sd" in own and 0 not in shape]


def _declared(fit: Fitted, model: TopicModel) -> pm.Model:
    """The PyMC model whose posterior the fit is."""
    if fit.design.priors.changed:
        return declared_model(model)

    def hyperprior(name: str) -> Tensor:
        return pm.LogNormal(name, np.log(MEDIAN_SCALE), LOG_SCALE_SD)

    starts.setdefault(model, Start(fit.design, fit.draws.centre))
    return to_pymc(model, {}, dict.fromkeys(_sampled_scales(fit), hyperprior))


def _prior(
    model: TopicModel, declared: pm.Model, outcomes: list[str], draws: int, seed: int
) -> tuple[Fitted, xr.Dataset]:
    """Draws from the prior, with the same variables as a posterior has, and the draws of any further outcomes."""
    layout, plain = Layout(model.design), plain_terms(declared)
    terms = [name for name, shape in layout.shapes.items() if 0 not in shape]
    own = [each.name for each in declared.free_RVs if each.name not in {*terms, *(f"{name}_z" for name in plain)}]
    found = pm.sample_prior_predictive(draws, declared, [*terms, *own, *outcomes], seed, compile_kwargs=_IN_PYTHON)
    prior = found["prior"].to_dataset()
    values = layout.split(np.zeros((1, draws, layout.size))) | {name: prior[name].to_numpy() for name in terms}
    further = found["prior_predictive"].to_dataset() if outcomes else xr.Dataset()
    return _of_draws(model, layout.standardise(values), prior[own]), further


def _of_draws(model: TopicModel, chains: Floats, own: xr.Dataset) -> Fitted:
    fit = assemble(model.with_design(model.design), chains, method="laplace", converged=True, groups={})
    keep_own_variables(fit, own, fit.idata["parameters"]["affinity"].to_numpy())
    offer_to_pymc(fit)
    return fit
