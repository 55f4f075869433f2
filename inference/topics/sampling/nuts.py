"""Fitting by NUTS: nutpie, started around the EM mode and whitened there."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import nutpie
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.checks.convergence import with_verdict
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.inference.topics.sampling.target import Attributes, Target
from dxtopics.inference.topics.sampling.whitened import Whitened, check_draws_fit, find_mode
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import LocalParts, thread_count

# The whole Hessian costs a pass a parameter, far less than the chains; the limit is its product in every gradient.
_MOST_DENSE_PARAMETERS = 4_000
# nutpie's names for what ArviZ reads, as PyMC spells them.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


def fit_nuts(
    model: TopicModel,
    *,
    seed: int = 0,
    draws: int = 800,
    tune: int = 150,
    chains: int = 4,
    target_accept: float = 0.9,
    start: Fitted | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Draws from the posterior. See `fit` for the options."""
    _check_options(draws, tune, chains, target_accept)
    model.local_shards("NUTS")
    check_draws_fit(model, chains * draws)
    mode = find_mode(model, start, seed, progress)
    posterior = Whitened(mode, full_hessian=mode.layout.size <= _MOST_DENSE_PARAMETERS)
    shards = model.local_shards("NUTS")
    target = posterior.target(_InThisThread(shards.items) if chains >= thread_count() else shards)
    return run_nuts(
        target, seed=seed, draws=draws, tune=tune, chains=chains, target_accept=target_accept, progress=progress
    )


def run_nuts(
    target: Target,
    *,
    seed: int = 0,
    draws: int = 800,
    tune: int = 150,
    chains: int = 4,
    target_accept: float = 0.9,
    progress: bool | None = None,
) -> Fitted:
    """Sample any target, and record whether the chains converged. Several threads call its density at once."""
    _check_options(draws, tune, chains, target_accept)
    trace = _sample(target, seed, draws, tune, chains, target_accept, progress)
    statistics = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_STATISTICS).drop_attrs()
    positions = np.apply_along_axis(target.position, -1, trace["posterior"]["white"].to_numpy())
    attrs: Attributes = {"method": "nuts", "converged": True, "seed": seed, "tune": tune}
    return with_verdict(target.result(positions, {"sample_stats": statistics}, attrs))


def _check_options(draws: int, tune: int, chains: int, target_accept: float) -> None:
    check_counts(draws=(draws, 4), tune=(tune, 20), chains=(chains, 1))
    if not 0 < target_accept < 1:
        raise DxtopicsError(f"target_accept is a probability between 0 and 1, such as 0.9, not {target_accept!r}.")


class _InThisThread(LocalParts):
    """For chains that already fill the cores. The sums are the same, to the last bit."""

    def results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return (function(item, *arguments) for item in self.items)


def _sample(
    posterior: Target, seed: int, draws: int, tune: int, chains: int, target_accept: float, progress: bool | None
) -> xr.DataTree:
    size = posterior.size

    def density(white: Floats) -> tuple[float, Floats]:
        # A divergent path may overflow; nutpie takes a density that is not finite as the divergence it is.
        with np.errstate(all="ignore"):
            return posterior.density(white)

    target = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda white: {"white": white.copy()},
        [np.dtype(float)],
        [(size,)],
        ["white"],
        make_initial_point_fn=lambda chain_seed: np.random.default_rng(chain_seed).standard_normal(size),
    )
    with progress_bar(progress) as advance:

        def report(states: list[Any]) -> None:
            done, divergences = sum(each.finished_draws for each in states), sum(each.divergences for each in states)
            advance(f"NUTS: draw {done:,} of {chains * (tune + draws):,}, {divergences} divergences")

        sampler = nutpie.sample(
            target,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=min(chains, thread_count()),
            seed=seed,
            target_accept=target_accept,
            save_warmup=False,
            progress_bar=False,
            progress_callback=report,
            blocking=False,
        )
        try:
            trace: xr.DataTree = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
    return trace
