"""Scoring each training person by a refit without them, which starts from the fit to everyone."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.checks.leave_one_out import own_people
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.progress import Advance
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.likelihood import run_pass
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import LocalParts

# A refit that stops short of its peak still leans toward the people who were left out, which favours large models. So
# it goes on until this many nats a diagnosis remain, far fewer than a fit needs.
_TOLERANCE, _MAX_ITERATIONS = 3e-5, 300

# From some people and the nats that may remain, to the z at their peak and whether it was reached.
type Refit = Callable[[LocalParts, float], tuple[Floats, bool]]


def cross_validated(fit: Fitted, cohort: Cohort | None, folds: pd.Series, advance: Advance) -> Floats:
    """Each person's log-likelihood at the mode without their fold. `folds` is by person id, and sets the order."""
    people = own_people(fit, cohort)
    model = fit.model
    if model is None or not isinstance(model.source, Cohort):
        model = TopicModel.from_design(people, fit.design)
    shards, refit = model.local_shards("Cross-validation"), _refitter(fit, model)
    rows = folds.index.get_indexer(model.cohort.people["person"])
    fold_of, scores, short = folds.to_numpy()[rows], np.zeros(len(folds)), 0
    with threadpool_limits(1, "blas"):
        for fold in np.unique(fold_of):
            z, converged = refit(_some(shards, fold_of != fold), _TOLERANCE * max(int(model.crude.cases.sum()), 1))
            left_out, short = _some(shards, fold_of == fold), short + (not converged)
            passes = left_out.results(run_pass, fit.design, fit.layout.tables(z))
            for shard, result in zip(left_out.items, passes, strict=True):
                scores[rows[shard.row]] = result.log_likelihood
            advance(f"Cross-validation: {fit.design.n_topics} topics, fold {fold + 1}")
    if short:
        warnings.warn(
            f"{short} refits with {fit.design.n_topics} topics had not converged in {_MAX_ITERATIONS} steps, "
            "which may flatter it. If the fits are close, compare them on held-out people with test=.",
            DxtopicsWarning,
            stacklevel=5,
        )
    return scores


def _some(shards: LocalParts, kept: Flags) -> LocalParts:
    return LocalParts([shard.take(np.flatnonzero(kept[shard.row])) for shard in shards.items if kept[shard.row].any()])


def _refitter(fit: Fitted, model: TopicModel) -> Refit:
    """Refits keep the fit's prior scales."""

    def refit(shards: LocalParts, nats: float) -> tuple[Floats, bool]:
        ascent = Ascent(shards, fit.layout, fit.draws.centre, accelerate=True)
        ascent.converge(nats, _MAX_ITERATIONS)
        return ascent.point.z, ascent.converged

    if not fit.design.priors.changed:
        return refit

    from dxtopics.inference.topics.changed.methods import as_posterior
    from dxtopics.inference.topics.changed.mode import Search

    posterior = as_posterior(model)

    def refit_changed(shards: LocalParts, nats: float) -> tuple[Floats, bool]:
        search = Search(posterior, shards, fit)
        converged = search.converge(nats, _MAX_ITERATIONS)
        return posterior.z(search.point.x), converged

    return refit_changed
