"""The normal approximation of a topic model's posterior: blocks, corrected where they are wrong, and recentred."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.blocks import BlockRoot, block_root
from dxtopics.inference.topics.laplace.gaussians import CorrectedRoot, Gradient, mean_shift, misfit
from dxtopics.inference.topics.laplace.loosened import Loosened
from dxtopics.inference.topics.laplace.lowrank import bending, corrected, missed_width, refined, ritz_pairs
from dxtopics.inference.topics.laplace.sandwich import design_effects, is_weighted
from dxtopics.inference.topics.laplace.subsets import one_in
from dxtopics.inference.topics.results.quantities import expected_counts
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# With this many steps a topic, and more for its covariates, widths are within about 2% of the whole Hessian's.
_STEPS_A_TOPIC, _STEPS_A_COVARIATE, _MOST_A_TOPIC, _FEWEST_STEPS = 14, 2, 40, 100
# The directions found may hold this many numbers in all.
_MOST_CELLS = 150_000_000
# Those directions are sought among a part of a large cohort that has this many diagnoses, in all and a parameter.
_DIAGNOSES, _DIAGNOSES_A_PARAMETER = 500_000, 13
# The flattest are then measured on everyone, in rounds that each take this share of the steps.
_EXACT_SHARES = (0.11, 0.05, 0.03)
# Away from its peak a ridge may curve upward, so the curvature is taken closer to the peak than EM needs to go.
_PEAK_NATS, _PEAK_STEPS = 1.0, 40
SHIFT_STEPS = 16


class Normal(NamedTuple):
    """A normal approximation in z.

    Attributes:
        layout: It holds the prior that was used.
        blocks: The root before it was corrected.
        checks: Its `missed_width` and `misfit`, which `diagnose` judges.
        design_effects: For weighted people, how many times the variance of each white coordinate should be taken.
    """

    layout: Layout
    centre: Floats
    root: CorrectedRoot
    blocks: BlockRoot
    checks: dict[str, float]
    design_effects: Floats | None


def approximate(model: TopicModel, mode: Floats, seed: int, learned: Collection[str] = ()) -> Normal:
    """The approximation around a mode z of the model, whose prior scales must be set.

    `learned` names those that the data set, to allow for the doubt about them.
    """
    shards, plain, rng = model.shards, Layout(model.design), np.random.default_rng([seed, 1])
    layout = Loosened(plain, mode, learned, expected_counts(shards, model.design, plain.tables(mode)))
    ascent = Ascent(shards, layout, mode, accelerate=True)
    ascent.converge(_PEAK_NATS, _PEAK_STEPS)
    peak, enough = ascent.point.z, max(_DIAGNOSES, _DIAGNOSES_A_PARAMETER * layout.size)
    # In a tiny model, the directions sought would leave none to mend them with.
    step = int(model.crude.cases.sum()) // enough if layout.size > 2 * lanczos_steps(layout) else 1
    blocks, some = block_root(shards, layout, peak), one_in(shards, step, seed)
    root = _with_ridges(blocks, shards, some, layout, peak, rng)
    missed = missed_width(root, _smooth_gradient(shards, layout, peak), peak, activation_contrast(layout, rng))

    def of_everyone(z: Floats) -> Floats:
        return e_step(shards, layout, z, with_counts=False).gradient

    # The more people there are, the less the centre has to move.
    centre = peak + mean_shift(of_everyone, peak, root, rng, SHIFT_STEPS if some is shards else SHIFT_STEPS // 2)
    checks = {"missed_width": missed, "misfit": misfit(of_everyone, centre, root, rng)}
    effects = design_effects(shards, layout, mode, root, seed) if is_weighted(shards) else None
    return Normal(layout, centre, root, blocks, checks, effects)


def _with_ridges(
    blocks: BlockRoot, everyone: Parts, some: Parts, layout: Loosened, peak: Floats, rng: np.random.Generator
) -> CorrectedRoot:
    """The blocks, corrected along directions that are sought among `some` people and then measured on everyone."""
    rough, precision = bending(blocks, _smooth_gradient(some, layout, peak), peak), layout.prior_precision(peak)
    pairs = ritz_pairs(rough, rng.standard_normal(layout.size), steps := lanczos_steps(layout))
    if some is not everyone:
        exact = bending(blocks, _smooth_gradient(everyone, layout, peak), peak)
        pairs = refined(pairs, rough, exact, [round(share * steps) for share in _EXACT_SHARES])
    return corrected(blocks, pairs, lambda move: precision @ move**2 - np.square(layout.slack @ move).sum())


def lanczos_steps(layout: Layout) -> int:
    each = min(_STEPS_A_TOPIC + _STEPS_A_COVARIATE * layout.shapes["covariate_effect"][0], _MOST_A_TOPIC)
    return min(max(each * layout.design.n_topics, _FEWEST_STEPS), _MOST_CELLS // layout.size)


def _smooth_gradient(shards: Parts, layout: Loosened, peak: Floats) -> Gradient:
    """The gradient under a normal in place of the prior, which curves upward between the two parts of its mixture."""
    precision = layout.prior_precision(peak)

    def gradient(z: Floats) -> Floats:
        pull = precision * (z - peak) - layout.slack @ (z - peak) @ layout.slack
        return np.asarray(e_step(shards, layout, z, with_counts=False).score - pull)

    return gradient


def activation_contrast(layout: Layout, rng: np.random.Generator) -> Floats:
    """Weights on z for a random contrast between topics, of their log weights in middle age."""
    contrast, weights = np.zeros(layout.size), rng.standard_normal(layout.design.n_topics)
    if len(weights) > 1:
        weights -= weights.mean()
    parts, middle = layout.split(contrast), layout.design.basis("baseline_age")[layout.design.grid.count // 2]
    parts["baseline"][:], parts["baseline_age"][:] = weights, np.outer(middle, weights)
    return np.asarray(contrast * layout.scale)
