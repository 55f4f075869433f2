"""Fitting by PyMC's ADVI, in coordinates that are whitened at the EM mode."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.configdefaults import config

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.subsets import regrouped
from dxtopics.inference.topics.progress import Advance, progress_bar
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import DRAWS, check_counts
from dxtopics.inference.topics.sampling.target import Attributes, LogDensity, Target
from dxtopics.inference.topics.sampling.whitened import Whitened, check_draws_fit, find_mode
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.parts import LocalParts
from dxtopics.models.topics.pymc.ops import Callback

_WINDOW, _LEARNING_RATE = 500, 0.03
# A minibatch holds about this many person-bins, unless it would then hold fewer diagnoses than this.
_BATCH_BINS, _BATCH_DIAGNOSES = 250_000, 10_000
# Up to this many parameters PyTensor's own steps are quicker run than compiled.
_SMALL = 2_000


def fit_advi(
    model: TopicModel,
    *,
    seed: int = 0,
    draws: int | None = None,
    batch_size: int | None = None,
    tolerance: float = 0.1,
    max_iterations: int = 10_000,
    start: Fitted | None = None,
    progress: bool | None = None,
) -> Fitted:
    """A normal approximation to the posterior, and draws from it. See `fit` for the options."""
    _check_options(tolerance, max_iterations, draws=draws, batch_size=batch_size)
    shards, people = model.local_shards("ADVI"), model.survey.people
    check_draws_fit(model, draws or DRAWS)
    if batch_size is None:
        n_batches = int(min(model.crude.observed.sum() // _BATCH_BINS, model.crude.cases.sum() // _BATCH_DIAGNOSES))
    else:
        n_batches = people // batch_size
    n_batches = max(n_batches, 1)

    mode = find_mode(model, start, seed, progress)
    size, rng = mode.layout.size, np.random.default_rng(seed)
    posterior = Whitened(mode, learned=model.design.priors.learned)
    target = replace(posterior.target(shards), log_density=Minibatches(posterior, shards, n_batches, rng))
    draws = draws or (5 * DRAWS if size <= _SMALL and n_batches == 1 else DRAWS)
    fit = run_advi(
        target, seed=seed, draws=draws, tolerance=tolerance, max_iterations=max_iterations, progress=progress
    )
    fit.idata.attrs["batch_size"] = people // n_batches
    fit.idata["advi"].attrs |= posterior.normal.checks
    return fit


def run_advi(
    target: Target,
    *,
    seed: int = 0,
    draws: int = DRAWS,
    tolerance: float = 0.1,
    max_iterations: int = 10_000,
    progress: bool | None = None,
) -> Fitted:
    """Approximate any target. Its density may be an unbiased estimate, as from minibatches."""
    _check_options(tolerance, max_iterations, draws=draws)
    with progress_bar(progress) as advance:
        monitor = _optimise(target.density, target.size, seed, _Monitor(tolerance, max_iterations, advance))
    if not monitor.converged:
        warnings.warn(
            f"ADVI has not converged in {monitor.iterations:,} steps. Raise max_iterations or batch_size, or use "
            "method='nuts'.",
            DxtopicsWarning,
            stacklevel=4,
        )
    mean, log_sd = monitor.estimate
    white = mean + np.exp(log_sd) * np.random.default_rng([seed, 2]).standard_normal((1, draws, target.size))
    record = xr.Dataset({"elbo": ("advi_step", monitor.elbo), "movement": ("window", monitor.movements)})
    attrs: Attributes = {"method": "advi", "converged": monitor.converged, "seed": seed, "tolerance": tolerance}
    positions = np.apply_along_axis(target.position, -1, white)
    return target.result(positions, {"advi": record}, attrs | {"iterations": monitor.iterations})


def _check_options(tolerance: float, max_iterations: int, **sizes: int | None) -> None:
    check_counts(max_iterations=(max_iterations, 1))
    check_counts(**{name: (value, 4) for name, value in sizes.items() if value is not None})
    if not tolerance > 0:
        raise DxtopicsError(f"tolerance must be positive, not {tolerance!r}.")


class Minibatches:
    """Unbiased estimates of the log posterior and its gradient, each from the next batch of people.

    A batch supplies only the change since the centre, where the sum over everyone is known. That removes the noise of
    who happens to be in it, which would otherwise be several times the posterior's own spread.
    """

    def __init__(self, posterior: Whitened, shards: LocalParts, count: int, rng: np.random.Generator) -> None:
        self.posterior, self.rng = posterior, rng
        self.batches = [shards] if count == 1 else _deal(shards, count, rng)
        self.at_centre = [
            e_step(batch, posterior.layout, posterior.centre, with_counts=False) for batch in self.batches
        ]
        self.log_likelihood = sum(point.log_likelihood for point in self.at_centre)
        self.score = sum(point.score for point in self.at_centre)
        self.waiting: list[int] = []

    def __call__(self, z: Floats) -> tuple[float, Floats]:
        self.waiting = self.waiting or list(self.rng.permutation(len(self.batches)))
        batch, count, posterior = self.waiting.pop(), len(self.batches), self.posterior
        known = self.at_centre[batch]
        point = e_step(self.batches[batch], posterior.normal.layout, z, with_counts=False)
        linear = float((self.score - count * known.score) @ (point.z - known.z))
        point = point._replace(
            log_likelihood=self.log_likelihood + count * (point.log_likelihood - known.log_likelihood) + linear,
            score=self.score + count * (point.score - known.score),
        )
        return point.log_posterior, point.gradient


def _deal(shards: LocalParts, count: int, rng: np.random.Generator) -> list[LocalParts]:
    """Random batches of the same size."""
    sizes = [len(shard.row) for shard in shards.items]
    owners = np.split(rng.permutation(sum(sizes)) % count, np.cumsum(sizes)[:-1])
    pairs = list(zip(shards.items, owners, strict=True))
    return [regrouped([shard.take(np.flatnonzero(owner == batch)) for shard, owner in pairs]) for batch in range(count)]


class _Converged(Exception):
    """Ends PyMC's loop. Its own way to stop would log "Interrupted"."""


class _Monitor:
    """Averages the approximation over windows of steps, and stops when one window's average repeats the last.

    Attributes:
        movements: Between windows, the root mean square change of the means (in standard deviations) or of the log
            standard deviations, whichever is larger.
    """

    def __init__(self, tolerance: float, max_iterations: int, advance: Advance) -> None:
        self.tolerance, self.max_iterations, self.advance = tolerance, max_iterations, advance
        self.iterations, self.converged = 0, False
        self.total: Any = 0.0
        self.averages: list[Floats] = []
        self.movements: list[float] = []
        self.elbo = np.zeros(0)

    def __call__(self, approximation: Any, losses: Floats, step: int) -> None:
        mean, rho = (parameter.get_value(borrow=True) for parameter in approximation.params)
        self.total = self.total + np.stack([mean, np.log(np.logaddexp(0, rho))])
        self.iterations, self.elbo = step, -losses
        self.advance(f"ADVI: step {step:,}")
        if step % _WINDOW == 0:
            self.averages, self.total = [*self.averages[-1:], self.total / _WINDOW], 0.0
            if len(self.averages) == 2:
                change = self.averages[1] - self.averages[0]
                change[0] /= np.exp(self.averages[1][1])
                self.movements.append(float(np.sqrt(np.square(change).mean(1)).max()))
                self.converged = self.movements[-1] < self.tolerance
        if self.converged:
            raise _Converged

    @property
    def estimate(self) -> Floats:
        """The means and log standard deviations."""
        return self.averages[-1] if self.averages else np.asarray(self.total / self.iterations)


def _optimise(density: LogDensity, size: int, seed: int, monitor: _Monitor) -> _Monitor:
    with pm.Model(), config.change_flags(mode="FAST_COMPILE"):
        white = pm.Flat("white", shape=size)
        callback = Callback(density, [(), (size,)], lambda _, outputs, factor: [factor * outputs[1]])
        pm.Potential("posterior", callback.of(white)[0])
        inference = pm.ADVI(random_seed=seed, start_sigma={"white": np.ones(size)})
    try:
        inference.fit(
            monitor.max_iterations,
            callbacks=[monitor],
            progressbar=False,
            obj_optimizer=pm.adam(learning_rate=_LEARNING_RATE),
            compile_kwargs={"mode": "FAST_COMPILE" if size <= _SMALL else "NUMBA"},
        )
    except _Converged:
        return monitor
    except FloatingPointError:
        raise DxtopicsError("ADVI reached values that are not finite. Raise batch_size, or use fewer topics.") from None
    if monitor.iterations < monitor.max_iterations:
        # PyMC swallows an interrupt, and a loop over fits would carry on.
        raise KeyboardInterrupt
    return monitor
