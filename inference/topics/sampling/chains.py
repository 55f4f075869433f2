"""One stretch of NUTS chains, by nutpie, each from a given point."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import nutpie
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.progress import Advance
from dxtopics.inference.topics.sampling.target import Target
from dxtopics.models.topics.people.parts import thread_count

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
_POLLING_SECONDS = 0.2
# On an exactly normal posterior steps would grow to π, and each would merely mirror the last draw.
_LONGEST_STEP = 0.7


class Settings(NamedTuple):
    """Options of `nutpie.sample`."""

    draws: int
    tune: int
    target_accept: float
    mindepth: int = 0


def run_chains(
    target: Target, starts: Floats, settings: Settings, rng: np.random.Generator, advance: Advance
) -> xr.Dataset:
    """The draws `white` (chain, draw, coordinate) and their statistics, from white starts (chain, coordinate).

    nutpie cannot tell a chain where to start, so each is a run of its own.
    """
    seeds, stop = rng.integers(2**31, size=len(starts)), threading.Event()
    done, total = [0] * len(starts), len(starts) * (settings.tune + settings.draws)

    def run(chain: int) -> xr.Dataset:
        def report(states: list[nutpie.ChainProgress]) -> None:
            done[chain] = states[0].finished_draws
            advance(f"NUTS: draw {sum(done):,} of {total:,}")

        sampler = nutpie.sample(
            _compiled(target, starts[chain]),
            **settings._asdict(),
            chains=1,
            cores=1,
            seed=int(seeds[chain]),
            save_warmup=False,
            progress_bar=False,
            progress_callback=report,
            blocking=False,
            # Steps follow a standard normal's path exactly, so only the posterior's departure from it limits them.
            # Far out along a ridge that departure is large, and ordinary steps do better.
            exact_normal_trajectory=not settings.mindepth,
            max_step_size=_LONGEST_STEP,
        )
        while not stop.is_set():
            try:
                trace = sampler.wait(timeout=_POLLING_SECONDS)
            except TimeoutError:
                continue
            statistics = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_STATISTICS)
            white = ("chain", "draw", "coordinate"), trace["posterior"]["white"].to_numpy()
            stretch: xr.Dataset = statistics.assign(white=white).drop_vars(["chain", "draw"]).drop_attrs()
            return stretch
        sampler.cancel()
        return xr.Dataset()

    with ThreadPoolExecutor(min(len(starts), thread_count())) as pool:
        try:
            return xr.concat(list(pool.map(run, range(len(starts)))), "chain")
        finally:
            # After an error or an interrupt, the other chains must not run on.
            stop.set()


def _compiled(target: Target, start: Floats) -> nutpie.compiled_pyfunc.PyFuncModel:
    def density(white: Floats) -> tuple[float, Floats]:
        # A divergent path may overflow; nutpie takes a density that is not finite as the divergence it is.
        with np.errstate(all="ignore"):
            return target.density(white)

    model: nutpie.compiled_pyfunc.PyFuncModel = nutpie.compiled_pyfunc.from_pyfunc(
        target.size,
        lambda: density,
        lambda *_: lambda white: {"white": white.copy()},
        [np.dtype(float)],
        [(target.size,)],
        ["white"],
        make_initial_point_fn=lambda _: start.copy(),
    )
    return model
