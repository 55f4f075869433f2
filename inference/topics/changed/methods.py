"""Fitting a changed model by EM, NUTS or ADVI."""

import warnings
from collections.abc import Callable, Mapping
from itertools import chain

import numpy as np
import pymc as pm
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.changed.mode import Search
from dxtopics.inference.topics.changed.normal import Normal
from dxtopics.inference.topics.changed.opening import declared_model, is_declared_as, to_pymc
from dxtopics.inference.topics.changed.posterior import Posterior, posterior_of
from dxtopics.inference.topics.changed.reading import check_observed, random_parents
from dxtopics.inference.topics.changed.record import keep_own_variables
from dxtopics.inference.topics.changed.surrogate import Surrogate
from dxtopics.inference.topics.em.search import TOLERANCE
from dxtopics.inference.topics.em.start import continued_start
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.inference.topics.sampling.advi import run_advi
from dxtopics.inference.topics.sampling.nuts import run_nuts
from dxtopics.inference.topics.sampling.target import Attributes, Target
from dxtopics.inference.topics.sampling.whitened import check_draws_fit
from dxtopics.models.topics.model import TopicModel

_MAX_ITERATIONS = 1000
# The options that each method takes for a changed model, besides `start`.
_OPTIONS = {
    "em": ("tolerance", "max_iterations"),
    "nuts": ("draws", "max_draws", "tune", "chains", "target_accept"),
    "advi": ("draws", "tolerance", "max_iterations"),
}
_SAMPLERS: Mapping[str, Callable[..., Fitted]] = {"nuts": run_nuts, "advi": run_advi}
# How tightly `initvals` holds each term to the fit's value, as a precision.
_TIGHT = 1e8


def as_posterior(model: TopicModel | pm.Model) -> Posterior:
    """The posterior of a PyMC model, or of the model of a fit that was made from one."""
    if isinstance(model, TopicModel):
        declared = declared_model(model)
        return posterior_of(declared if is_declared_as(model, declared) else to_pymc(model, {}, {}))
    check_observed(model)
    return posterior_of(model)


def fit_changed(
    model: TopicModel, method: str, *, seed: int, progress: bool | None, start: Fitted | None = None, **options: float
) -> Fitted:
    """See `fit` for the options."""
    posterior = as_posterior(model)
    if unknown := [name for name in options if name not in _OPTIONS[method]]:
        raise DxtopicsError(
            f"For a changed model, method={method!r} has no option {unknown[0]!r}. It takes start, "
            f"{', '.join(_OPTIONS[method])}."
        )
    if start is not None:
        if not isinstance(start, Fitted):
            raise DxtopicsError(f"start= takes an earlier fit, not a {type(start).__name__}.")
        continued_start(posterior.model, start)
    if method == "em":
        return _fit_em(posterior, seed, progress, start, **options)  # type: ignore[arg-type]
    check_draws_fit(posterior.model, int(options.get("draws", 1)))
    search = _search(posterior, start, progress, TOLERANCE, _MAX_ITERATIONS)[0]
    history, labels_of = _history(search), posterior.z(search.point.x)
    normal = Normal(search, seed, with_scales=True)

    def result(positions: Floats, groups: dict[str, xr.Dataset], attrs: Attributes) -> Fitted:
        kept = {name: group for name, group in groups.items() if name != "nuts"} | {"em": history}
        return _assemble(posterior, np.apply_along_axis(normal.widened, -1, positions), kept, labels_of, attrs)

    density = normal.restricted(posterior.density(posterior.built_in(search.shards), compiled=True))
    return _SAMPLERS[method](
        Target(density, normal.centre, normal.root, result), seed=seed, progress=progress, **options
    )


def _fit_em(
    posterior: Posterior,
    seed: int,
    progress: bool | None,
    start: Fitted | None,
    tolerance: float = TOLERANCE,
    max_iterations: int = _MAX_ITERATIONS,
) -> Fitted:
    check_counts(max_iterations=(max_iterations, 1))
    if not tolerance > 0:
        raise DxtopicsError(f"tolerance must be positive, not {tolerance!r}.")
    search, converged = _search(posterior, start, progress, tolerance, max_iterations)
    if not converged:
        warnings.warn(
            f"EM used all {max_iterations} iterations and has not converged. The best point so far is kept: continue "
            "with fit(model, start=this_fit), or raise max_iterations.",
            DxtopicsWarning,
            stacklevel=4,
        )
    attrs = {"method": "em", "converged": converged, "seed": seed, "tolerance": tolerance}
    attrs["iterations"] = search.iterations
    return _assemble(posterior, search.point.x[None, None], {"em": _history(search)}, None, attrs)


def _search(
    posterior: Posterior, start: Fitted | None, progress: bool | None, tolerance: float, max_iterations: int
) -> tuple[Search, bool]:
    model = posterior.model
    with progress_bar(progress) as advance:
        search = Search(posterior, model.shards, start, advance)
        search.learn_scales()
        return search, search.converge(tolerance * max(int(model.crude.cases.sum()), 1), max_iterations)


def _history(search: Search) -> xr.Dataset:
    one_start = {"start_log_posterior": ("start", search.trace[-1:]), "start_agreement": ("start", [1.0])}
    return xr.Dataset({"log_posterior": ("step", search.trace), **one_start})


def _assemble(
    posterior: Posterior, chains: Floats, groups: dict[str, xr.Dataset], labels_of: Floats | None, attrs: Attributes
) -> Fitted:
    z = np.apply_along_axis(posterior.z, -1, chains)
    # Each fit has a model of its own, whose `to_pymc` starts at that fit.
    model = posterior.model.with_design(posterior.model.design)
    fit = assemble(model, z, groups=groups, labels_of=labels_of, **attrs)
    keep_own_variables(fit, posterior.variables(chains), posterior.layout.values(z)["affinity"])
    return fit


def initial_values(fit: Fitted, declared: pm.Model) -> dict[str, Floats]:
    """See `Fit.initvals`."""
    posterior = posterior_of(declared)
    continued_start(posterior.model, fit)
    layout, (x, known) = posterior.layout, posterior.position(fit)
    z = layout.standardise(fit.layout.values(fit.draws.centre))
    # Where a variable matches a term, it alone is moved to give the term its value.
    behind = (
        [posterior.matches[name]]
        if name in posterior.matches
        else [each.name for each in random_parents(posterior.declared, term)]
        for name, term in posterior.changed.items()
    )
    unknown = ~known & ~posterior.is_scale & posterior.entries_of(chain.from_iterable(behind))
    unknown &= ~posterior.entries_of(posterior.discrete)
    if unknown.any():
        surrogate = Surrogate(posterior, z, np.zeros(layout.size), _TIGHT * layout.scale**2)
        for _ in range(2):
            surrogate.measure(x, unknown)
            x = surrogate.settle(x, unknown)
    values = posterior.values(x) | {
        f"{name}_z": z[at] for name, at in layout.positions.items() if name not in posterior.changed
    }
    return {each.name: values[each.name] for each in declared.free_RVs}
