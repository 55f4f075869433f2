"""The posterior that NUTS and ADVI explore, in coordinates that are nearly standard normal around the EM mode."""

from dataclasses import replace

import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.em.search import fit_em
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.gaussians import FullRoot, Root
from dxtopics.inference.topics.laplace.laplace import block_root, block_sums, shift_of
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import MAX_CELLS
from dxtopics.inference.topics.sampling.target import Attributes, Target
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts


def check_draws_fit(model: TopicModel, draws: int) -> None:
    if (cells := draws * (size := Layout(model.design).size)) > MAX_CELLS // 3:
        raise DxtopicsError(
            f"{draws:,} draws of {size:,} parameters are {cells:,} numbers, and the limit is {MAX_CELLS // 3:,}. "
            "Ask for fewer draws, or use method='advi' or 'em' for a model this large."
        )


def find_mode(model: TopicModel, start: Fitted | None, seed: int, progress: bool | None) -> Fitted:
    """The EM fit whose scales, labels and mode a sampler takes over: `start` itself if it is one of this very model."""
    if isinstance(start, Fitted) and start.method == "em" and start.converged and _is_of(start, model):
        return start
    return fit_em(model, seed=seed, start=start, progress=progress)


def _is_of(fit: Fitted, model: TopicModel) -> bool:
    """Whether the fit's model is this one, but for the scales that the data set."""
    wanted, used = model.design, fit.design
    learned = {name: getattr(used.priors, name) for name in wanted.priors.learned}
    return (
        fit.model is not None
        and fit.model.shards is model.shards
        and used.base is wanted.base
        and (used.n_topics, used.priors) == (wanted.n_topics, replace(wanted.priors, **learned))
    )


class Whitened:
    """The log posterior as a function of w, where z = centre + root · w and the centre is near the mode.

    It is the log density of `TopicModel.to_pymc()`, computed as EM computes it, so that nothing more is compiled.
    """

    def __init__(self, mode: Fitted, full_hessian: bool) -> None:
        assert mode.model is not None
        self.mode, self.model, self.layout = mode, mode.model, mode.layout
        self.root: Root = (
            FullRoot(self.model.shards, self.layout, mode.draws.centre)
            if full_hessian
            else block_root(mode, block_sums(mode))
        )
        self.centre = mode.draws.centre + shift_of(mode, self.root)

    def target(self, shards: Parts) -> Target:
        def log_density(z: Floats) -> tuple[float, Floats]:
            point = e_step(shards, self.layout, z, with_counts=False)
            return point.log_posterior, point.gradient

        return Target(log_density, self.centre, self.root, self.result)

    def result(self, chains: Floats, groups: dict[str, xr.Dataset], attrs: Attributes) -> Fitted:
        """The fit for draws of z (chain, draw, parameter), with the mode's topic labels."""
        return assemble(
            self.model,
            chains,
            groups={**groups, "em": self.mode.idata["em"].to_dataset()},
            labels_of=self.mode.draws.centre,
            hessian="full" if isinstance(self.root, FullRoot) else "blocks",
            **attrs,
        )
