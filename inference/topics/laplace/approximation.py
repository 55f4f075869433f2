"""The normal approximation of a topic model's posterior: blocks, corrected where they are wrong, and recentred."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.blocks import BlockRoot, block_root
from dxtopics.inference.topics.laplace.fisher import information
from dxtopics.inference.topics.laplace.gaussians import CorrectedRoot, Gradient, Singles, mean_shift, misfit
from dxtopics.inference.topics.laplace.loosened import Loosened
from dxtopics.inference.topics.laplace.lowrank import Bending, bending, corrected, missed_width, ritz_pairs
from dxtopics.inference.topics.laplace.sandwich import design_effects, is_weighted
from dxtopics.inference.topics.laplace.subsets import enough_cases
from dxtopics.inference.topics.results.quantities import expected_counts
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

# With this many steps a topic, and more for its covariates, widths are within about 2% of the whole Hessian's.
_STEPS_A_TOPIC, _STEPS_A_COVARIATE, _MOST_A_TOPIC, _FEWEST_STEPS = 14, 2, 40, 100
# The directions found may hold this many numbers in all.
_MOST_CELLS = 150_000_000
# A sample of bins that stands in for a cohort has at least this many diagnoses, in all and a parameter, and this many
# bins without one for each of those.
_DIAGNOSES, _DIAGNOSES_A_PARAMETER, _QUIET_BINS = 200_000, 5, 0.25
# It is the quicker way for a cohort that has this many bins for each of the sample's diagnoses.
_WORTH_SAMPLING = 10
# Such a cohort takes this many times the steps, since its data leave more directions far flatter than the blocks.
_MORE_STEPS = 2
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


def approximate(
    model: TopicModel, mode: Floats, seed: int, learned: Collection[str] = (), one_part: bool = False
) -> Normal:
    """The approximation around a mode z of the model, whose prior scales must be set.

    `learned` names those that the data set, to allow for the doubt about them. `one_part` leaves out the doubt
    about which values of ψ are strong, for a sampler that draws that itself.
    """
    shards, plain, rng = model.shards, Layout(model.design), np.random.default_rng([seed, 1])
    layout = Loosened(plain, mode, learned, expected_counts(shards, model.design, plain.tables(mode)), one_part)
    ascent = Ascent(shards, layout, mode, accelerate=True)
    ascent.converge(_PEAK_NATS, _PEAK_STEPS)
    blocks = block_root(shards, layout, peak := ascent.point.z)
    bend, steps = _curvature(model, blocks, layout, peak, seed)
    pairs = ritz_pairs(bend, rng.standard_normal(layout.size), steps)
    root = corrected(blocks, pairs, lambda move: float(move @ layout.prior_bending(peak, move)))
    missed = missed_width(root, _smooth_gradient(shards, layout, peak), peak, activation_contrast(layout, rng))

    def of_everyone(z: Floats) -> Floats:
        return e_step(shards, layout, z, with_counts=False).gradient

    # The more people there are, the less the centre has to move.
    centre = peak + mean_shift(of_everyone, peak, root, rng, SHIFT_STEPS // 2 if _is_large(model) else SHIFT_STEPS)
    checks = {"missed_width": missed, "misfit": misfit(of_everyone, centre, root, rng)}
    effects = design_effects(shards, layout, mode, root, seed) if is_weighted(shards) else None
    return Normal(layout, centre, root, blocks, checks, effects)


def _sample_size(model: TopicModel) -> int:
    return max(_DIAGNOSES, _DIAGNOSES_A_PARAMETER * Layout(model.design).size)


def _is_large(model: TopicModel) -> bool:
    return bool(min(model.crude.cases.sum(), model.crude.observed.sum() / _WORTH_SAMPLING) >= _sample_size(model))


def _curvature(model: TopicModel, blocks: BlockRoot, layout: Loosened, peak: Floats, seed: int) -> tuple[Bending, int]:
    """The posterior's curvature in the blocks' white coordinates, and how many products with it find its ridges."""
    if not _is_large(model):
        return bending(blocks, _smooth_gradient(model.shards, layout, peak), peak), lanczos_steps(layout)
    crude, size = model.crude, _sample_size(model)
    quiet_share = min(_QUIET_BINS * size / crude.observed.sum(), 1)
    bins = enough_cases(model.shards, crude.cases, math.ceil(size / len(crude.cases)), seed, quiet_share)
    of_data = information(bins, layout, peak)

    def bend(white: Singles) -> Floats:
        move = blocks.colour(white.astype(float))
        return blocks.pull_back(of_data(move) + layout.prior_bending(peak, move))

    return bend, lanczos_steps(layout, _MORE_STEPS)


def lanczos_steps(layout: Layout, times: int = 1) -> int:
    each = min(_STEPS_A_TOPIC + _STEPS_A_COVARIATE * layout.shapes["covariate_effect"][0], _MOST_A_TOPIC)
    return min(times * max(each * layout.design.n_topics, _FEWEST_STEPS), _MOST_CELLS // layout.size)


def _smooth_gradient(shards: Parts, layout: Loosened, peak: Floats) -> Gradient:
    """The gradient under a normal in place of the prior, which curves upward between the two parts of its mixture."""
    return lambda z: e_step(shards, layout, z, with_counts=False).score - layout.prior_bending(peak, z - peak)


def activation_contrast(layout: Layout, rng: np.random.Generator) -> Floats:
    """Weights on z for a random contrast between topics, of their log weights in middle age."""
    contrast, weights = np.zeros(layout.size), rng.standard_normal(layout.design.n_topics)
    if len(weights) > 1:
        weights -= weights.mean()
    parts, middle = layout.split(contrast), layout.design.basis("baseline_age")[layout.design.grid.count // 2]
    parts["baseline"][:], parts["baseline_age"][:] = weights, np.outer(middle, weights)
    return np.asarray(contrast * layout.scale)
