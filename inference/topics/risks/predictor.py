"""A question about risks, and its answer for any people."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, repeat
from numbers import Integral, Real

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted, with_labels
from dxtopics.inference.topics.results.intervals import (
    BOUNDS,
    CELLS_AT_ONCE,
    Interval,
    check_interval,
    labelled,
    mean_of,
    with_bounds,
)
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.direct.factor import Factor
from dxtopics.models.topics.future.arrivals import Arrivals
from dxtopics.models.topics.future.incidence import Future, path_risks, rough_hazards
from dxtopics.models.topics.future.outlook import deviations
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import (
    Onsets,
    eligible_diseases,
    possible_by_sex,
    sex_numbers,
    under_observation,
)
from dxtopics.models.topics.people.landmark import AtAge, Endpoints
from dxtopics.models.topics.people.outcomes import Outcomes
from dxtopics.models.topics.people.parts import in_threads, thread_count
from dxtopics.models.topics.people.shard import Shard

PATHS, MAX_PATHS = 1024, 10_000_000
# One run's paths stay in the processor's cache, and are enough for its ratios to have no bias to speak of.
_FEWEST_PATHS, _MOST_PATHS = 32, 4096
_PEOPLE_AT_ONCE, _RISKS_AT_ONCE = 1024, 1_000_000

type Chunk = tuple[slice, Floats]
type Mapper = Callable[[Callable[[slice], Chunk], Iterable[slice]], Iterable[Chunk]]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A question about risks, with all that is needed to answer it for any people. It pickles, and holds no people.

    Attributes:
        names: The outcomes: diseases, then endpoints.
        draws: (draw, parameter) values of z over which the estimate is a mean.
        interval_draws: The same for the bounds, or None.
        death_competes: False gives net risks, as if nobody died.
    """

    design: Design
    names: list[str]
    outcomes: Outcomes
    horizons: Floats
    washout: float
    paths: int
    seed: int
    draws: Floats
    interval: Interval
    interval_draws: Floats | None
    death_competes: bool
    factor: Factor | None
    arrivals: Arrivals | None

    @classmethod
    def of(
        cls,
        fit: Fitted,
        horizon: ArrayLike,
        *,
        diseases: Iterable[str] | str | None = None,
        endpoints: Endpoints | None = None,
        washout: float = 0.0,
        interval: Interval = None,
        paths: int | None = None,
        seed: int = 0,
        death_competes: bool = True,
    ) -> "Predictor":
        """Check the options of `Fit.predict`."""
        check_interval(interval)
        # Narrow bins make each diagnosis count for more, and each path noisier.
        paths = round(PATHS / math.sqrt(min(fit.design.grid.width, 1))) if paths is None else paths
        if not isinstance(washout, Real) or not 0 <= washout < math.inf:
            raise DxtopicsError(f"washout must be zero or a positive number of years, not {washout!r}.")
        if not isinstance(paths, Integral) or not 1 <= paths <= MAX_PATHS:
            raise DxtopicsError(f"paths must be a whole number from 1 to {MAX_PATHS:,}, not {paths!r}.")
        if not isinstance(seed, Integral) or seed < 0:
            raise DxtopicsError(f"seed must be a whole number, zero or more, not {seed!r}.")
        names, outcomes = landmark.choose_outcomes(fit.design, diseases, endpoints)
        return cls(
            fit.design,
            names,
            outcomes,
            landmark.check_horizons(horizon),
            float(washout),
            int(paths),
            int(seed),
            fit.draws.for_points(),
            interval,
            None if interval is None else fit.draws.for_intervals(),
            death_competes and fit.design.has_death,
            Factor.of(fit.idata),
            Arrivals.of(fit.idata),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one person's risks."""
        if self.interval_draws is None:
            return len(self.names), len(self.horizons)
        return len(self.names), len(self.horizons), len(self.interval_draws if self.interval == "draws" else BOUNDS)

    @cached_property
    def future(self) -> Future:
        typical = Layout(self.design).tables(self.draws.mean(0))
        return Future.of(self.design, typical, self.outcomes, self.factor, self.arrivals)

    def reach(self, cohort: Cohort, at_age: AtAge) -> landmark.Reach:
        """How many of the people under observation would leave the model's ages."""
        ages = landmark.landmark_ages(landmark.people_of(cohort), at_age)
        present = under_observation(cohort.people, ages)
        asked = ages if isinstance(at_age, Real) and not present.any() else ages[present]
        return landmark.Reach.of(self.design, asked, self.horizons)

    def chunks(self, cohort: Cohort, at_age: AtAge, mapper: Mapper = in_threads) -> Iterator[Chunk]:
        """Runs of rows of `cohort.people`, in order, with their risks. Only a few runs are in memory at a time.

        The input is checked at once. On a thread that is already one of a pool's, pass `mapper=map`.
        """
        design, people = self.future.design, landmark.people_of(cohort)
        ages = landmark.landmark_ages(people, at_age)
        present = under_observation(people, ages) & landmark.on_grid(design, ages, self.horizons.min())
        seen = cohort if present.all() else cohort.take(present)
        ages, before = ages[present], np.concatenate([[0], np.cumsum(present)])
        if len(seen):
            shard = landmark.history_shard(seen, design, ages, self.washout, self.death_competes)
            place, onsets, sex = np.argsort(shard.row), Onsets.of(seen, design), sex_numbers(seen.people)
        possible = possible_by_sex(design)
        eligible = eligible_diseases(cohort, design, self.death_competes)
        unrecorded = self.outcomes.combine(possible) & ~self.outcomes.combine(eligible)

        def answer(rows: slice) -> Chunk:
            risks = np.full((rows.stop - rows.start, *self.shape), np.nan)
            start, stop = before[rows.start], before[rows.stop]
            if start < stop:
                part = shard.take(np.sort(place[start:stop]))
                found = self.answer(part, ages[part.row])[np.argsort(part.row)]
                held = onsets.held(start, stop, ages, len(design.diseases)) & possible[sex[start:stop]]
                found[self.outcomes.combine(held) | unrecorded[sex[start:stop]]] = np.nan
                found.swapaxes(1, 2)[~landmark.on_grid(design, ages[start:stop, None], self.horizons)] = np.nan
                risks[present[rows]] = found
            return rows, risks

        def batches() -> Iterator[Chunk]:
            cells = len(self.names) * len(self.horizons)
            room = _RISKS_AT_ONCE if self.interval_draws is None else CELLS_AT_ONCE // 2 // len(self.interval_draws)
            size = max(min(_PEOPLE_AT_ONCE, room // cells, math.ceil(len(people) / thread_count())), 1)
            runs = (slice(start, min(start + size, len(people))) for start in range(0, len(people), size))
            for batch in batched(runs, (1 if self.interval == "draws" else 4) * thread_count()):
                # Idle BLAS threads would spin against the paths.
                with threadpool_limits(1, "blas"):
                    answers = list(mapper(answer, batch))
                yield from answers

        return batches()

    def arrays(self, cohort: Cohort, at_age: AtAge, mapper: Mapper = in_threads) -> Iterator[xr.DataArray]:
        """`chunks`, with named axes."""
        chunks = self.chunks(cohort, at_age, mapper)
        persons, ages = cohort.people["person"].to_numpy(object), landmark.landmark_ages(cohort.people, at_age)
        return (self.label(risks, persons[rows], ages[rows]) for rows, risks in chunks)

    def label(self, risks: Floats, persons: ArrayLike, ages: Floats) -> xr.DataArray:
        coords = {"person": persons, "disease": self.names, "horizon": self.horizons}
        attrs = {
            "kind": "cumulative incidence with death competing" if self.death_competes else "net risk",
            "washout": self.washout,
            "paths": self.paths,
            "seed": self.seed,
            **({} if self.interval is None else {"interval": self.interval}),
        }
        array = with_labels(labelled(risks, tuple(coords), coords, "risk", **attrs), self.design)
        return array.assign_coords(at_age=("person", np.array(ages)))

    def answer(self, shard: Shard, ages: Floats) -> Floats:
        """The risks of a shard from `history_shard`, whether or not each person is at risk."""
        estimate = self.estimate(shard, ages)
        if self.interval is None:
            return estimate
        return with_bounds(estimate, self.by_draw(shard, ages, estimate), self.interval)

    def estimate(self, shard: Shard, ages: Floats) -> Floats:
        """(person, outcome, horizon): the mean over `draws`, which share the paths among them."""
        layout, ends = Layout(self.design), self._ends(ages)
        paths = max(self.paths / len(self.draws), min(self.paths, _FEWEST_PATHS))
        runs = math.ceil(paths / _MOST_PATHS)

        def under(number: int, z: Floats) -> Floats:
            tables, each = layout.tables(z), math.ceil(paths / runs)
            seeds = np.random.SeedSequence([self.seed, number]).generate_state(runs, np.uint64)
            return mean_of(path_risks(shard, ends, self.future, tables, each, seed) for seed in seeds)

        return mean_of(under(number, z) for number, z in enumerate(self.draws))

    def by_draw(self, shard: Shard, ages: Floats, estimate: Floats) -> Iterator[Floats]:
        """The risks under each of `interval_draws`, and a draw of the direct effects.

        No paths are run. The estimate's cumulative hazard moves by the same ratio as a rough one does.
        """
        assert self.interval_draws is not None
        layout, ends, future = Layout(self.design), self._ends(ages), self.future
        centre = mean_of(rough_hazards(shard, ends, future, layout.tables(z)) for z in self.draws)
        scale = np.log1p(-estimate.clip(max=1 - 1e-16)) / centre.clip(1e-300)
        moves = repeat(None) if self.factor is None else deviations(self.factor, len(self.interval_draws))
        for z, deviation in zip(self.interval_draws, moves, strict=False):
            yield -np.expm1(scale * rough_hazards(shard, ends, future, layout.tables(z), deviation))

    def _ends(self, ages: Floats) -> Floats:
        """(person, horizon), in bins. One that is past the grid stops at its end."""
        return np.minimum(self.design.grid.position(ages[:, None] + self.horizons), self.design.grid.count)
