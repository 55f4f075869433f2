"""Fitting by NUTS: chains that start around the EM mode, and run on until they agree."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.checks.convergence import LOWEST_ESS, Mixing, with_verdict
from dxtopics.inference.topics.laplace.subsets import regrouped
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.inference.topics.sampling.chains import Chain, Diverged, Settings, run_chains
from dxtopics.inference.topics.sampling.ridges import Ridges
from dxtopics.inference.topics.sampling.target import Attributes, OneMode, Target
from dxtopics.inference.topics.sampling.whitened import MOST_KEPT, Whitened, check_draws_fit, find_mode, is_of
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import LocalParts, thread_count

_CHAINS, _FIRST_DRAWS, _MAX_DRAWS = 4, 800, 12_800
# A large model has room for fewer draws. With less room than this, it is refused.
_FEWEST_DRAWS = 400
_CAREFUL_ACCEPTS = (0.95, 0.99)
# Chains creep if their least effective size is below this share of their draws. It is worth starting again if they
# have found a ridge that is this many times as wide as they were tuned for.
_CREEPING, _MUCH_WIDER = 0.1, 2.5
# Below this share, it is worth starting again with this many coasting paths a draw.
_CRAWLING, _COASTS = 0.05, 3


def fit_nuts(
    model: TopicModel,
    *,
    seed: int = 0,
    draws: int | None = None,
    max_draws: int | None = None,
    tune: int = 100,
    chains: int | None = None,
    target_accept: float = 0.8,
    start: Fitted | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Draws from the posterior. See `fit` for the options."""
    _check_options(draws, max_draws, tune, chains, target_accept)
    shards = model.local_shards("NUTS")
    if isinstance(start, Fitted) and "nuts" in start.idata and "mode" in start.idata["nuts"] and is_of(start, model):
        kept, (n_chains, n_draws) = start.idata["nuts"], start.draws.chains.shape[:2]
        if chains not in (None, n_chains):
            raise DxtopicsError(f"start= has {n_chains} chains to continue, not {chains}. Leave out chains=.")
        check_draws_fit(model, n_chains * (n_draws + (draws or _FIRST_DRAWS)))
        max_draws = min(max_draws or draws or _MAX_DRAWS, MOST_KEPT // start.draws.chains[:, 0].size - n_draws)
        posterior = Whitened(
            Fitted(start.design, start.idata, model.with_design(start.design)), kept["mode"].to_numpy()
        )
        sampled = start.idata["hyperparameters"].data_vars if "hyperparameters" in start.idata else ()
        names, last = [str(name).removesuffix("_sd") for name in sampled], kept["last"].to_numpy()
    else:
        n_chains, last = chains or _CHAINS, None
        check_draws_fit(model, n_chains * (draws or _FEWEST_DRAWS))
        posterior = Whitened(find_mode(model, start, seed, progress))
        names = [name for name in model.design.priors.learned if 0 not in posterior.layout.shapes.get(name, (0,))]
    parts = (_InThisThread if n_chains >= thread_count() else LocalParts)(regrouped(shards.items).items)
    target = posterior.with_free_scales(parts, names)
    return run_nuts(
        target,
        seed=seed,
        draws=draws,
        max_draws=max_draws,
        tune=tune,
        chains=n_chains,
        target_accept=target_accept,
        last=last,
        progress=progress,
    )


def run_nuts(
    target: Target,
    *,
    seed: int = 0,
    draws: int | None = None,
    max_draws: int | None = None,
    tune: int = 100,
    chains: int | None = None,
    target_accept: float = 0.8,
    last: Floats | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Sample any target, and record whether the chains converged. Several threads call its density at once.

    Args:
        last: Where the chains of an earlier run on this target ended, from its group `nuts`.
    """
    _check_options(draws, max_draws, tune, chains, target_accept)
    # A continued run must not repeat the random numbers of the run before it.
    rng = np.random.default_rng([seed, 0 if last is None else int(np.abs(last).sum() * 1e6)])
    starts = rng.standard_normal((chains or _CHAINS, target.size)) if last is None else last
    budget = min(max_draws or draws or _MAX_DRAWS, MOST_KEPT // starts.size)
    first = length = draws or min(_FIRST_DRAWS, budget)
    settings = Settings(tune, target_accept, Ridges.none(target.size))
    stretches: list[xr.Dataset] = []
    running = _chains(target, starts, rng)
    attrs: Attributes = {"method": "nuts", "converged": True, "seed": seed, "tune": tune}
    with progress_bar(progress) as advance:
        while True:
            careful = next((each for each in _CAREFUL_ACCEPTS if each > settings.target_accept), None)
            spent = sum(stretch.sizes["draw"] for stretch in stretches)
            try:
                stretches.append(
                    run_chains(running, length, settings, advance, bool(careful) and budget - spent > first)
                )
            except Diverged:
                # Where the other chains had got to depends on timing, so all go back to the end of the last stretch.
                settings, running = settings._replace(target_accept=careful or 1), _chains(target, starts, rng)
                stretches, budget, length = [], budget - spent, first
                continue
            stretches = [kept := xr.concat(stretches, "draw")]
            starts, so_far = kept["white"].to_numpy()[:, -1].copy(), kept.sizes["draw"]
            groups = {
                "sample_stats": kept.drop_vars("white"),
                "nuts": xr.Dataset({"last": (("chain", "coordinate"), starts)}),
            }
            fit = target.result(np.apply_along_axis(target.position, -1, kept["white"].to_numpy()), groups, attrs)
            mixing = Mixing.of(fit)
            length = min(mixing.draws_wanted(), budget - so_far)
            if budget - so_far >= first and (retuned := _for_ridges(settings, running, mixing)):
                # What was drawn so far becomes warm-up.
                settings, stretches, budget, length = retuned, [], budget - so_far, first
            elif length < 4:
                return with_verdict(fit, mixing)


def _chains(target: Target, starts: Floats, rng: np.random.Generator) -> list[Chain]:
    return [
        Chain(target.modes(start) if target.modes else OneMode(target), start, its)
        for start, its in zip(starts, rng.spawn(len(starts)), strict=True)
    ]


def _for_ridges(settings: Settings, chains: Sequence[Chain], mixing: Mixing) -> Settings | None:
    """If the chains creep along ridges, settings that stretch those or coast along them, unless these do already."""
    # Coasting swings to and fro along a straight ridge, which flatters the effective size.
    if not settings.coasts and mixing.ess >= min(_CREEPING * len(chains) * mixing.draws, LOWEST_ESS):
        return None
    ridges = Ridges.of(np.concatenate([chain.offsets for chain in chains]))
    is_wider = ridges.widths.max(initial=0) > _MUCH_WIDER * settings.ridges.widths.max(initial=1)
    coasts = _COASTS if mixing.ess < _CRAWLING * len(chains) * mixing.draws else settings.coasts
    if not is_wider and coasts == settings.coasts:
        return None
    # Ridges bend, which takes smaller steps.
    return Settings(settings.tune, max(settings.target_accept, _CAREFUL_ACCEPTS[0]), ridges, coasts)


def _check_options(
    draws: int | None, max_draws: int | None, tune: int, chains: int | None, target_accept: float
) -> None:
    counts = {"draws": (draws, 4), "max_draws": (max_draws, draws or 4), "tune": (tune, 20), "chains": (chains, 1)}
    check_counts(**{name: count for name, count in counts.items() if count[0] is not None})
    if not 0 < target_accept < 1:
        raise DxtopicsError(f"target_accept is a probability between 0 and 1, such as 0.9, not {target_accept!r}.")


class _InThisThread(LocalParts):
    """For chains that already fill the cores. The sums are the same, to the last bit."""

    def results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return (function(item, *arguments) for item in self.items)
