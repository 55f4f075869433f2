"""One run of EM from one start, and the verdict on whether it converged."""

from collections.abc import Callable, Sequence

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.checkpoint import Checkpoint
from dxtopics.inference.topics.em.curvature import Curvature
from dxtopics.inference.topics.em.scales import follow_slope, update_scales
from dxtopics.inference.topics.em.steps import Acceleration, Point, climb, e_step, m_step
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# The steps over which gains are compared, and those between updates of the curvature and of the scales.
_WINDOW, _REFRESH = 5, 4
# The curvature changes quickly at first, so it is updated at each of this many steps.
_EARLY_STEPS = 1
# The scales are updated at most this often, and are frozen no sooner than this step.
_SCALE_ROUNDS, _SETTLING_STEPS = 30, 12
# While a round gains this many nats a diagnosis, the fit is too far from its mode to update them, and to freeze them.
_TOO_FAR_TO_UPDATE, _TOO_FAR_TO_FREEZE = 0.08, 0.003
# A scale has settled when it moves by less than this much plus this share of itself.
_SETTLED_MOVE, _SETTLED_SHARE = 0.02, 0.04
# The share of a run whose gain is taken to remain. Plain steps close the gap only like 1/n, so for them it is half.
_RECENT, _RECENT_IF_PLAIN = 0.2, 0.5
# Until then, plain steps slow down because the easy directions are done, which says nothing of the others.
_FEWEST_PLAIN_STEPS = 100
# The share of the tolerance that the next step may promise, if a stand-in's verdict is to stand.
_NEXT_TO_NOTHING = 0.15


def remaining_gain(trace: Sequence[float], recent: float = _RECENT) -> float:
    """How much higher the log posterior may yet go, if its gains keep shrinking as they lately have.

    Small steps alone are no proof: a crawl whose steps do not shrink has an unbounded remainder. Nor is a sudden
    slowing, so the answer is never less than the gain of the last ten steps, or of the `recent` share of a long run.
    """
    if len(trace) <= 2 * _WINDOW:
        return float("inf")
    window = max(_WINDOW, int(len(trace) * recent / 2))
    earlier, lately = trace[-1 - window] - trace[-1 - 2 * window], trace[-1] - trace[-1 - window]
    return max(earlier + lately, lately * lately / (earlier - lately)) if lately < earlier else float("inf")


class Ascent:
    """The state of a run. `point` is always the best so far, so a run can be stopped at any moment.

    Attributes:
        trace: The log posterior after each step since the scales last changed.
        checkpoint: The state when they did.
        gained: What the steps have gained so far, after each. It runs on through changes of scale.
        counts: The latest expected counts, which may be a few steps old.
        stalled: Whether it ended because no step rose, although the gradient was not small.
    """

    def __init__(
        self,
        shards: Parts,
        layout: Layout,
        z: Floats,
        accelerate: bool,
        on_step: Callable[["Ascent"], None] = lambda _: None,
    ) -> None:
        self.shards, self.on_step = shards, on_step
        self.acceleration = Acceleration() if accelerate else None
        self.state = layout, e_step(shards, layout, z)
        assert self.point.counts is not None
        self.trace, self.counts = [self.point.log_posterior], self.point.counts
        self.iterations, self.gained = 0, [0.0]
        self.converged = self.stalled = self._may_be_last = False
        self.checkpoint = Checkpoint(layout, z)

    def resume(self, checkpoint: Checkpoint) -> None:
        """Take up the rest of the checkpoint at whose point this run began."""
        self.checkpoint, self.iterations = checkpoint, checkpoint.iterations
        self.gained = list(checkpoint.gained)
        if self.acceleration:
            for step, change in checkpoint.memory:
                self.acceleration.remember(step, change)

    @property
    def layout(self) -> Layout:
        return self.state[0]

    @property
    def point(self) -> Point:
        return self.state[1]

    @property
    def memory(self) -> tuple[tuple[Floats, Floats], ...]:
        """The last few steps, and by how much the gradient fell over each."""
        return tuple((step, change) for step, change, _ in self.acceleration.steps) if self.acceleration else ()

    def step(self) -> bool:
        """One M-step and E-step. False if no move raises the log posterior."""
        layout, point = self.state
        self._refresh()
        # The curvature changes slowly, and costs about as much as a pass over a small cohort.
        with_counts = self._may_be_last or self.iterations < _EARLY_STEPS or (self.iterations + 1) % _REFRESH == 0
        reached, self._may_be_last = None, False
        if self.acceleration:
            reached = climb(self.shards, layout, point, self.acceleration.move(point, self.curvature), with_counts)
            if reached:
                self.acceleration.remember(reached.z - point.z, point.gradient - reached.gradient)
            else:
                self.acceleration.steps.clear()
        reached = reached or climb(self.shards, layout, point, m_step(point, self.curvature), with_counts)
        if reached is None:
            return False
        self.state = layout, reached
        self.trace.append(reached.log_posterior)
        self.gained.append(self.gained[-1] + reached.log_posterior - point.log_posterior)
        self.iterations += 1
        self.on_step(self)
        return True

    def converge(self, nats: float, max_iterations: int) -> None:
        """Step at fixed scales until less than `nats` remains to be gained."""
        recent, fewest = (_RECENT, _REFRESH - 1) if self.acceleration else (_RECENT_IF_PLAIN, _FEWEST_PLAIN_STEPS)
        for _ in range(max_iterations):
            # The result needs the counts of the last step, which would otherwise take a pass of their own.
            hoped = [*self.gained, 2 * self.gained[-1] - self.gained[-2:][0]]
            self._may_be_last = len(self.trace) >= fewest and remaining_gain(hoped, recent) < nats
            if not self.step():
                # No move helps. That is the peak only if the gradient promises no more.
                self.stalled = not self.point.gradient @ m_step(self.point, self.curvature) / 2 < nats
                self.converged = not self.stalled
                return
            if len(self.trace) > fewest and remaining_gain(self.gained, recent) < nats:
                self.converged = True
                return

    def finish_on(self, shards: Parts, nats: float, max_iterations: int) -> None:
        """Go from a stand-in to the likelihood itself, and step on there.

        The stand-in's verdict stands once the gradient promises next to nothing, unless the steps prove it far off.
        """
        layout, was_converged, most = self.layout, self.converged, max_iterations - (len(self.trace) - 1)
        # The acceleration remembers the stand-in's curvature, which may hide what a fresh step would gain.
        moves, self.converged = (self.acceleration.move, Acceleration().move) if self.acceleration else (m_step,), False
        self.shards, self.state = shards, (layout, e_step(shards, layout, self.point.z))
        self.trace = [self.point.log_posterior]
        while was_converged and self.trace[-1] - self.trace[0] < nats:
            self._refresh()
            promise = max(self.point.gradient @ move(self.point, self.curvature) / 2 for move in moves)
            if promise < _NEXT_TO_NOTHING * nats:
                self.converged = True
                return
            self._may_be_last = True
            if len(self.trace) > most or not self.step():
                break
        self.converge(nats, most - (len(self.trace) - 1))

    def _refresh(self) -> None:
        """Take up the counts of the current point, if it has any."""
        layout, point = self.state
        if point.counts is not None:
            self.curvature, self.counts = Curvature(layout, point.z, point.counts), point.counts

    def learn_scales(self, names: Sequence[str], settled: bool = False) -> None:
        """Alternate steps with updates of the named scales, until an update is small and the fit has settled.

        A run that starts from another fit is `settled` already.
        """
        while names and self.checkpoint.rounds < _SCALE_ROUNDS:
            before_round = self.gained[-1]
            for _ in range(_REFRESH):
                self.step()
            gain = (self.gained[-1] - before_round) / max(self.counts.cases.sum(), 1)
            if gain > _TOO_FAR_TO_UPDATE:
                continue
            old, point = self.layout, self.counted()
            assert point.counts is not None
            new, z = update_scales(old, point.z, Curvature(old, point.z, point.counts), names)
            ratio = old.scale / new.scale
            self.state = new, Point(z, point.log_likelihood, point.score / ratio, point.counts, *new.log_prior(z))
            if sloped := follow_slope(*self.state) if "evidence_slope" in names else None:
                self.state = sloped[0], e_step(self.shards, *sloped)
            self.trace = [self.point.log_posterior]
            if self.acceleration:
                self.acceleration.rescale(ratio)
            before, after = vars(old.design.priors), vars(new.design.priors)
            small = (abs(after[name] - before[name]) < _SETTLED_MOVE + _SETTLED_SHARE * after[name] for name in names)
            was, now = (each.design.priors.slope("affinity", "evidence") for each in (old, self.layout))
            is_early = self.iterations < _SETTLING_STEPS or abs(now - was) > _SETTLED_MOVE
            is_last = all(small) and gain < _TOO_FAR_TO_FREEZE and (settled or not is_early)
            rounds, gained = _SCALE_ROUNDS if is_last else self.checkpoint.rounds + 1, tuple(self.gained)
            self.checkpoint = Checkpoint(self.layout, self.point.z, self.iterations, rounds, self.memory, gained)

    def counted(self) -> Point:
        """The current point, with its expected counts."""
        return self.point if self.point.counts is not None else e_step(self.shards, self.layout, self.point.z)
