"""Chains of NUTS draws, with their tuning, in threads."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.inference.topics.progress import Advance
from dxtopics.inference.topics.sampling.ridges import Ridges
from dxtopics.inference.topics.sampling.target import LogDensity, Modes, Point
from dxtopics.inference.topics.sampling.trajectories import Coasting, Statistics, next_draw
from dxtopics.models.topics.people.parts import thread_count

# On an exactly normal posterior steps would grow to π, and each would merely mirror the last draw.
_FIRST_STEP, _LONGEST_STEP, _JITTER = 0.2, 0.7, 0.15
# The coordinates are centred and scaled afresh at these shares of the tuning, from the latest half of its draws.
_RESCALINGS, _FEWEST_TO_RESCALE = (0.2, 0.4, 0.7), 8
# The step's log moves by this many times the excess acceptance, less and less as tuning goes on.
_STEP_GAIN, _STEP_DELAY, _STEP_DECAY = 3.0, 5, 0.7
# Jumps between modes may cost this many times as much as paths do.
_JUMPS_A_STEP = 2


class Diverged(Exception):
    """Ends a stretch that would only be thrown away."""


class Settings(NamedTuple):
    """What a chain is tuned for. `coasts` is the number of coasting paths between two draws."""

    tune: int
    target_accept: float
    ridges: Ridges
    coasts: int = 0


class Chain:
    """One chain. It walks in x, where the white coordinates are its mode's centre + ridges(`shift` + `scale` · x).

    Attributes:
        jumps: How many jumps between modes may be tried before a path.
        offsets: (draw, coordinate) the last stretch's draws, each less its mode's centre.
    """

    def __init__(self, modes: Modes, white: Floats, rng: np.random.Generator) -> None:
        self.modes, self.rng, self.step = modes, rng, _FIRST_STEP
        self.shift, self.scale = np.zeros(len(white)), np.ones(len(white))
        self.point, self.coasting = Point(white, *modes.density(white)), Coasting(len(white), rng.spawn(1)[0])
        self.tuned_for: Settings | None = None
        self.jumps, self.offsets = 0, np.zeros((0, len(white)))

    def draw(self, ridges: Ridges, coasts: int = 0) -> Statistics:
        coasted = [self._follow(self.coasting.path, ridges) for _ in range(coasts)]
        statistics = self._follow(partial(next_draw, rng=self.rng), ridges)
        return statistics._replace(
            n_steps=statistics.n_steps + sum(each.n_steps for each in coasted),
            diverging=statistics.diverging or any(each.diverging for each in coasted),
        )

    def _follow[T](self, path: Callable[[LogDensity, Point, float], tuple[Point, T]], ridges: Ridges) -> T:
        """Some jumps, and then one path."""
        self.point = self.modes.jump(self.point, self.jumps, self.rng)
        centre, stretch, (white, value, gradient) = self.modes.centre, ridges.stretch, self.point

        def density(x: Floats) -> tuple[float, Floats]:
            value, gradient = self.modes.density(centre + stretch(self.shift + self.scale * x))
            return value, self.scale * stretch(gradient)

        start = Point((stretch(white - centre, -1) - self.shift) / self.scale, value, self.scale * stretch(gradient))
        step = self.step * self.rng.uniform(1 - _JITTER, 1 + _JITTER)
        (x, value, gradient), statistics = path(density, start, step)
        self.point = Point(centre + stretch(self.shift + self.scale * x), value, stretch(gradient / self.scale, -1))
        return statistics

    def run(self, draws: int, settings: Settings, drawn: "_Counter") -> xr.Dataset:
        """The draws `white` (draw, at) and their statistics. It tunes first, unless it has for these settings."""
        # A divergent path may overflow, and a density that is not finite is taken as the divergence that it is.
        with np.errstate(all="ignore"):
            if self.tuned_for is not settings:
                self._tune(settings, drawn)
            (white, self.offsets), statistics = (np.empty((draws, len(self.scale))) for _ in range(2)), []
            for number in range(draws):
                statistics.append(self.draw(settings.ridges, settings.coasts))
                white[number], self.offsets[number] = self.point.x, self.point.x - self.modes.centre
                drawn.add(diverged=statistics[-1].diverging)
        columns = zip(Statistics._fields, zip(*statistics, strict=True), strict=True)
        return xr.Dataset({name: ("draw", list(each)) for name, each in columns} | {"white": (("draw", "at"), white)})

    def _tune(self, settings: Settings, drawn: "_Counter") -> None:
        rescalings = {round(share * settings.tune) for share in _RESCALINGS}
        offsets, gradients, lengths, log_steps = [], [], [], []
        for number in range(1, settings.tune + 1):
            statistics = self.draw(settings.ridges)
            gain = _STEP_GAIN / (number + _STEP_DELAY) ** _STEP_DECAY
            self.step = min(self.step * math.exp(gain * _excess(statistics, settings)), _LONGEST_STEP)
            offsets.append(settings.ridges.stretch(self.point.x - self.modes.centre, -1))
            gradients.append(settings.ridges.stretch(self.point.gradient))
            lengths.append(statistics.n_steps)
            log_steps.append(math.log(self.step))
            self.jumps = round(_JUMPS_A_STEP * np.mean(lengths[number // 2 :]))
            if number in rescalings and number // 2 >= _FEWEST_TO_RESCALE:
                self._rescale(np.array(offsets[number // 2 :]), np.array(gradients[number // 2 :]))
            drawn.add(tuning=True)
        self.step = math.exp(np.mean(log_steps[max(rescalings) :]))
        self.tuned_for = settings

    def _rescale(self, offsets: Floats, gradients: Floats) -> None:
        """Make each coordinate's gradient as near to a standard normal's as can be. This needs few draws."""
        if (offsets.std(0) > 0).all() and (gradients.std(0) > 0).all():
            self.scale = np.sqrt(offsets.std(0) / gradients.std(0))
            self.shift = offsets.mean(0) + self.scale**2 * gradients.mean(0)


def _excess(statistics: Statistics, settings: Settings) -> float:
    """How much more was accepted than asked for. Near a target of 1, a small shortfall is a large error."""
    return max((statistics.acceptance_rate - settings.target_accept) / math.sqrt(4 * (1 - settings.target_accept)), -1)


class _Counter:
    """Reports the progress of all chains, and ends them once it is stopped."""

    def __init__(self, total: int, advance: Advance, gives_up: bool) -> None:
        self.done, self.total, self.advance = 0, total, advance
        self.gives_up, self.stopped = gives_up, threading.Event()

    def add(self, tuning: bool = False, diverged: bool = False) -> None:
        if diverged and self.gives_up:
            self.stopped.set()
        if self.stopped.is_set():
            raise Diverged
        self.done += not tuning
        self.advance(f"NUTS: {'tuning, after ' * tuning}draw {self.done:,} of {self.total:,}")


def run_chains(
    chains: Sequence[Chain], draws: int, settings: Settings, advance: Advance, gives_up: bool = False
) -> xr.Dataset:
    """One more stretch of every chain: `white` (chain, draw, at) and the statistics.

    If it `gives_up`, the first divergence raises `Diverged`, and leaves the chains wherever they happened to be.
    """
    drawn = _Counter(len(chains) * draws, advance, gives_up)
    with ThreadPoolExecutor(min(len(chains), thread_count())) as pool:
        try:
            stretch: xr.Dataset = xr.concat(
                list(pool.map(lambda one: one.run(draws, settings, drawn), chains)), "chain"
            )
            return stretch
        finally:
            # After an error or an interrupt, the other chains must not run on.
            drawn.stopped.set()
