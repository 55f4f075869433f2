"""Fitting the factor, after the topics."""

import math
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.direct.arrivals import learn_arrivals
from dxtopics.inference.topics.direct.choosing import choose_cells, choose_terms, linked_nodes
from dxtopics.inference.topics.direct.estimates import covariate_estimates, link_estimates
from dxtopics.inference.topics.direct.solving import Solver
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.models.topics.direct import regression
from dxtopics.models.topics.direct.factor import GROUP, Factor
from dxtopics.models.topics.direct.terms import ENTRY, LEVEL, PERSON, TOPICS, Terms
from dxtopics.models.topics.future import arrivals
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

# With r imagined diagnoses for each real one, variances grow by 1 / r. A small cohort can afford more of them.
# r is interpolated between these, on log scales.
_IMAGINED_BY_CASES = {7_000: 40.0, 75_000: 5.0, 1_000_000: 2.0}
_SHARE_FOR_LEVELS = 0.5
# Where everyone enters at much the same age, time since entry is only another name for age.
_LEAST_SPREAD_OF_ENTRY = 1.0
# Keeps the level of a disease with next to no expected cases where it is.
_SPARE_CASES = 0.1


def complete(fit: Fitted, model: TopicModel, direct_effects: bool, seed: int) -> None:
    """Add to a fit's tree what is learned from its people once the topics are known: arrivals, and the factor."""
    if fit.idata.attrs.get("interrupted"):
        return
    try:
        if (rates := learn_arrivals(fit, model.shards)) is not None:
            fit.idata[arrivals.GROUP] = rates.to_dataset()
        if direct_effects and min(model.survey.people, int(model.crude.cases.sum())) >= FEWEST_PEOPLE:
            fit.idata[GROUP] = learn_factor(fit, model, seed)
    except KeyboardInterrupt:
        fit.idata.attrs |= {"interrupted": 1, "converged": 0}
        warnings.warn(
            "The fit was interrupted before its direct effects. To finish it, call fit(model, start=this_fit).",
            DxtopicsWarning,
            stacklevel=3,
        )


def learn_factor(fit: Fitted, model: TopicModel, seed: int) -> xr.Dataset:
    """The factor, and what is reported of it, as a group of the fit's tree."""
    design, terms = fit.design, choose_terms(fit.design, model.crude, fit.idata["aggregates"]["theta"].to_numpy())
    count, total, squares = model.shards.sum(_entry_moments)
    with_entry = (squares / count - (total / count) ** 2) * design.grid.width**2 >= _LEAST_SPREAD_OF_ENTRY**2
    samples, linked = draw_samples(fit, model, terms, bool(with_entry), seed), linked_nodes(design, terms, model.crude)
    sides, links, weights = samples.sum(regression.census, terms, np.where(linked, linked.cumsum() - 1, -1))
    chosen = choose_cells(design, terms, linked, sides, links)
    solver = Solver(samples, terms, chosen, len(design.diseases), weights[1] / weights[0])
    solver.solve()
    group = levelled(_factor(solver), fit, model, seed + 1).to_dataset().assign_attrs(seed=str(seed))
    return group.merge(link_estimates(solver, design)).merge(covariate_estimates(solver, design))


def _factor(solver: Solver) -> Factor:
    """The solver's effects, with all levels gathered into those of the diseases."""
    target, source, n_diseases = solver.chosen.target, solver.chosen.source, solver.below.shape[1]
    effects = solver.effects(solver.centred * (source != LEVEL) * ((source != TOPICS) | (solver.centred < 0)))
    effects[solver.levels[:n_diseases]] = effects[solver.levels] @ solver.below
    # The topics' draws already hold the uncertainty of each disease's level, and of its pattern by age and sex.
    variance = np.where((source < ENTRY) | (source == PERSON), 0, solver.variance)
    columns = target, source, effects, variance, solver.covariance, solver.precision**-0.5
    kept = (source != LEVEL) | (target < n_diseases)
    return Factor(solver.terms, *(column[kept] for column in columns))


def _entry_moments(shard: Shard) -> Floats:
    entry = shard.entered[shard.exit > shard.entry]
    return np.array([len(entry), entry.sum(), entry @ entry])


def draw_samples(
    fit: Fitted, model: TopicModel, terms: Terms, with_entry: bool, seed: int, share: float = 1.0
) -> Parts:
    """The model's real diagnoses, and imagined ones from the fit's topics, in a part for each shard."""
    cases, ratios = np.log(list(_IMAGINED_BY_CASES.items())).T
    ratio = math.exp(np.interp(np.log1p(model.crude.cases.sum()), cases, ratios))
    tables = fit.layout.tables(fit.draws.centre)
    return model.shards.map(regression.samples_of, fit.design, tables, terms, share * ratio, with_entry, seed)


def levelled(factor: Factor, fit: Fitted, model: TopicModel, seed: int) -> Factor:
    """The factor with levels that leave each disease's expected cases as the topics have them.

    It makes no use of any disease's real cases. The imagined ones must be new, since the effects were fitted to make
    the old ones look unlikely.
    """
    samples = draw_samples(fit, model, factor.terms, factor.has_entry, seed, _SHARE_FOR_LEVELS)
    effects, cells = factor.effect.copy(), factor.by_target
    plain, factored = samples.sum(regression.expected_cases, factor.terms, cells, effects) + _SPARE_CASES
    effects[cells.start[: len(plain)]] += np.log(plain / factored)
    return replace(factor, effect=effects)


def relevel(fit: Fitted, model: TopicModel) -> None:
    """Make a fit's factor, if it has one, leave the expected cases of these people as its topics have them."""
    if (factor := Factor.of(fit.idata)) is not None:
        fit.idata[GROUP]["effect"] = xr.DataArray(levelled(factor, fit, model, 0).effect, dims="cell")
