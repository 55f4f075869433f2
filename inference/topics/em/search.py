"""Fitting by EM: starts, prior scales, restarts and the final ascent."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics.em import repair, small_topics
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.checkpoint import Checkpoint
from dxtopics.inference.topics.em.stand_in import evened, stand_in
from dxtopics.inference.topics.em.start import Starts, continued_start, first_layout
from dxtopics.inference.topics.progress import Advance, progress_bar
from dxtopics.inference.topics.results.alignment import agreement
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.renumbering import renumbered
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts
from dxtopics.models.topics.people.shard import Shard

TOLERANCE = 3e-4
# A large cohort starts from a fit to every few of its people, as long as those hold this many diagnoses, in all and
# for each parameter. That fit's last climb may cost a few passes over everyone: the rest would only fit its own noise.
_WARM_DIAGNOSES, _WARM_DIAGNOSES_A_PARAMETER, _WARM_PASSES = 200_000, 2, 6
# Restarts are the default where one pass covers fewer person-bins × topics than this.
_CHEAP_PASS, _DEFAULT_RESTARTS = 1_000_000, 3
# A restart that ends this many nats a diagnosis above the first start has found a better mode.
_BETTER_MODE = 0.005
# A repair takes these many steps under each of its relaxed priors. After this many failures, a twin is left to fade.
_RELAXED_STEPS, _TRIES = (30, 8), 2
# A small topic may be worth less than the tolerance, so the climbs that judge it go on to this share of it.
_REVIEW_TOLERANCE = 0.1


class _Settings(NamedTuple):
    nats: float
    max_iterations: int
    accelerate: bool


def fit_em(
    model: TopicModel,
    *,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    max_iterations: int = 1000,
    restarts: int | None = None,
    accelerate: bool = True,
    start: Fitted | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Fitted:
    """The posterior mode. See `fit` for the options."""
    if not tolerance > 0 or max_iterations < 1 or (restarts or 0) < 0:
        raise DxtopicsError("tolerance and max_iterations must be positive, and restarts cannot be negative.")
    if start is not None and not isinstance(start, Fitted):
        raise DxtopicsError(f"start= takes an earlier fit, not a {type(start).__name__}.")
    is_searching = start is None or _was_interrupted(start, model)
    if restarts is None:
        cheap = 1 < model.design.n_topics < _CHEAP_PASS / model.crude.observed.sum()
        restarts = _DEFAULT_RESTARTS if cheap and accelerate and is_searching else 0
    settings = _Settings(tolerance * max(int(model.crude.cases.sum()), 1), max_iterations, accelerate)
    with progress_bar(progress) as advance:
        search = _Search(model if client is None else model.on(client), settings, seed, advance, is_searching)
        try:
            search.run(restarts, start)
        except KeyboardInterrupt:
            if not search.ascents:
                raise
            search.interrupted = True
    result = search.result(seed, tolerance)
    # The fit outlives the client, so it keeps the people where the caller had them.
    result.model = model.with_design(result.design)
    return result


def _was_interrupted(earlier: Fitted, model: TopicModel) -> bool:
    """Whether it is an interrupted fit to the model's own people."""
    attrs = earlier.idata.attrs
    return bool(attrs.get("interrupted") and attrs["cohort_digest"] == model.survey.digest)


def _every(shard: Shard, step: int) -> Shard:
    return shard.take(np.arange(0, len(shard.row), step))


class _Search:
    """Every ascent that one fit makes."""

    def __init__(self, model: TopicModel, settings: _Settings, seed: int, advance: Advance, is_searching: bool) -> None:
        self.model, self.settings, self.advance, self.is_searching = model, settings, advance, is_searching
        self.people = evened(model.shards) if is_searching else model.shards
        self.starts = Starts(model, self.people, seed)
        self.ascents: list[Ascent] = []
        self.reviewed: Ascent | None = None
        self.everyone = stand_in(model, self.people)
        enough = max(_WARM_DIAGNOSES, _WARM_DIAGNOSES_A_PARAMETER * Layout(model.design).size)
        ratio = int(model.crude.cases.sum()) // enough
        self.thinning = min(ratio, max(10, ratio // 10)) if ratio >= 3 else 1
        self.stage, self.scales_frozen, self.interrupted = "", False, False

    def run(self, restarts: int, start: Fitted | None) -> None:
        model, (nats, max_iterations, _) = self.model, self.settings
        layout = first_layout(model.design)
        learned, starts = model.design.priors.learned, self.starts
        if start is None:
            first = self._warm_up(Checkpoint(layout, starts.draw(layout)), learned)
        else:
            first = self._continue(start, learned)
        if start is None or not start.idata.attrs.get("scales_frozen", 1):
            self.stage = "choosing prior scales"
            first.learn_scales(learned, settled=self.thinning > 1)
        self.stage, self.scales_frozen = "climbing", True
        first.converge(nats, max_iterations)
        if self.thinning == 1 and first.converged and self.is_searching:
            first = self._repaired(first, learned, nats)
        for number in range(1, restarts + 1):
            ascent = self._warm_up(Checkpoint(first.layout, starts.draw(first.layout, number)), ())
            self.stage = f"restart {number} of {restarts}"
            ascent.converge(nats, max_iterations)
        best = self.best
        if learned and best.point.log_posterior > first.point.log_posterior + _BETTER_MODE * model.crude.cases.sum():
            self._adopt(best, learned)
        self._review(learned)
        if self.everyone is not model.shards:
            self.stage = "finishing on the exact likelihood"
            for ascent in self.ascents:
                ascent.finish_on(model.shards, nats, max_iterations)

    def _repaired(self, best: Ascent, learned: tuple[str, ...], nats: float) -> Ascent:
        """The latest ascent, or a higher one that takes its place after twin topics are merged and ψ is let loose."""
        if not self.settings.accelerate or best.layout.design.n_topics == 1:
            return best
        rng, failures = np.random.default_rng(self.starts.seed), 0
        is_doubtful = not repair.was_foreseen(self.starts.clusters, best.layout.strong_values(best.point.z))
        for _ in range(best.layout.design.n_topics + _TRIES):
            layout, pairs = best.layout, repair.twins(best.layout, best.point.z)
            if not (is_doubtful or pairs) or failures > _TRIES:
                break
            self.stage, is_doubtful, afresh = "looking for overlooked topics", False, failures < _TRIES
            values = layout.values(repair.merged(best, pairs[0], rng if afresh else None) if pairs else best.point.z)
            stages = zip(repair.relaxed(layout), _RELAXED_STEPS, strict=True) if afresh else ()
            for each, steps in (*stages, (layout, self.settings.max_iterations)):
                trial = self._ascent(best.shards, Checkpoint(each, each.standardise(values)))
                trial.converge(nats, steps)
                values = each.values(trial.point.z)
            gain = repair.merit(trial) - repair.merit(best)
            failures += gain < nats
            if gain > 0:
                trial.learn_scales(learned, settled=True)
                trial.converge(nats, self.settings.max_iterations)
                self.ascents[-1] = best = trial
        return best

    def _review(self, learned: tuple[str, ...]) -> None:
        """Put the best ascent's small topics to the test. The outcome takes its place, even if it is lower."""
        best, (nats, max_iterations, accelerate) = self.best, self.settings
        if not (accelerate and best.converged and (doubtful := small_topics.in_doubt(best))):
            return
        self.stage, margin = "testing the small topics", _REVIEW_TOLERANCE * nats

        def climb(layout: Layout, z: Floats, steps: int) -> Ascent:
            ascent = self._ascent(self.everyone, Checkpoint(layout, z, memory=best.memory))
            ascent.converge(margin, steps)
            return ascent

        review = small_topics.Review(best, climb, margin, np.random.default_rng(self.starts.seed))
        review.run(doubtful)
        outcome = review.best
        if review.found and learned:
            outcome = climb(best.layout, small_topics.with_faded(outcome), 0)
            outcome.learn_scales(learned, settled=True)
            outcome = review.without(outcome, review.faded, 0)
        if not outcome.converged:
            outcome.converge(nats, max_iterations)
        self.ascents[self.ascents.index(best)] = self.reviewed = outcome

    @property
    def best(self) -> Ascent:
        return self.reviewed or max(self._on_everyone(), key=repair.merit)

    def _on_everyone(self) -> list[Ascent]:
        return [each for each in self.ascents if each.shards in (self.everyone, self.model.shards)] or self.ascents

    def _adopt(self, best: Ascent, learned: tuple[str, ...]) -> None:
        """Learn the scales again in a better mode, since those of a poor one mean little, and redo the rest."""
        self.stage = "choosing prior scales in a better mode"
        first = self._ascent(self.everyone, Checkpoint(best.layout, best.point.z))
        first.learn_scales(learned, settled=True)
        others = (
            first.layout.standardise(each.layout.values(each.point.z)) for each in self.ascents if each is not best
        )
        ascents = [first, *(self._ascent(self.everyone, Checkpoint(first.layout, z)) for z in others)]
        for ascent in ascents:
            ascent.converge(self.settings.nats, self.settings.max_iterations)
        self.ascents = ascents

    def _continue(self, earlier: Fitted, learned: tuple[str, ...]) -> Ascent:
        origin = Checkpoint(*continued_start(self.model, earlier))
        is_same_model = earlier.design.terms == self.model.design.terms
        if "checkpoint" in earlier.idata and is_same_model and _was_interrupted(earlier, self.model):
            group = earlier.idata["checkpoint"].to_dataset()
            origin = Checkpoint.from_group(group, self.model.design)
            if group.attrs["warming_up"]:
                return self._warm_up(origin, learned)
        return self._begin(self.everyone, origin)

    def _begin(self, shards: Parts, origin: Checkpoint) -> Ascent:
        """An ascent that counts toward the result, even if it is interrupted."""
        self.ascents.append(self._ascent(shards, origin))
        return self.ascents[-1]

    def _ascent(self, shards: Parts, origin: Checkpoint) -> Ascent:
        def report(ascent: Ascent) -> None:
            self.advance(f"EM, {self.stage}: step {ascent.iterations}, log posterior {ascent.point.log_posterior:,.1f}")

        ascent = Ascent(shards, origin.layout, origin.z, self.settings.accelerate, report)
        ascent.resume(origin)
        return ascent

    def _warm_up(self, origin: Checkpoint, learned: tuple[str, ...]) -> Ascent:
        """An ascent on everyone, begun where an ascent on some of them ends."""
        if (step := self.thinning) > 1:
            self.stage = f"warming up on one person in {step}"
            warm = self._begin(stand_in(self.model, self.people.map(_every, step)), origin)
            warm.learn_scales(learned)
            most = min(_WARM_PASSES * step, self.settings.max_iterations)
            warm.converge(nats := TOLERANCE * self.model.crude.cases.sum() / step, most)
            warm = self._repaired(warm, learned, nats)
            ascent = self._begin(self.everyone, Checkpoint(warm.layout, warm.point.z))
            self.ascents.remove(warm)
            return ascent
        return self._begin(self.everyone, origin)

    def result(self, seed: int, tolerance: float) -> Fitted:
        whole, best = self._on_everyone(), self.best
        cases = [ascent.counts.cases.sum(1).T for ascent in whole]
        reference = cases[whole.index(best)]
        history = xr.Dataset(
            {
                "log_posterior": ("step", best.trace),
                "start_log_posterior": ("start", [ascent.point.log_posterior for ascent in whole]),
                "start_agreement": ("start", [agreement(reference, each) for each in cases]),
            }
        )
        groups = {"em": history}
        if not self.scales_frozen:
            groups["checkpoint"] = best.checkpoint.to_group(warming_up=best.shards is not self.everyone)
        converged = best.converged and not self.interrupted
        if not converged:
            cause = "found no step that rose" if best.stalled else f"used all {self.settings.max_iterations} iterations"
            cause = "was interrupted" if self.interrupted else cause
            warnings.warn(
                f"EM {cause} and has not converged. The best point so far is kept: continue with "
                "fit(model, start=this_fit), or raise max_iterations.",
                DxtopicsWarning,
                stacklevel=4,
            )
        z = small_topics.with_faded(best)
        found = assemble(
            self.model.with_design(best.layout.design),
            z[None, None],
            method="em",
            converged=converged,
            groups=groups,
            known_counts=best.point.counts if converged and z is best.point.z else None,
            seed=seed,
            tolerance=tolerance,
            learned=" ".join(self.model.design.priors.learned),
            iterations=best.iterations,
            scales_frozen=int(self.scales_frozen),
            interrupted=int(self.interrupted),
        )
        return renumbered(found, np.argsort(-found.shared_cases.sum(1), kind="stable"))
