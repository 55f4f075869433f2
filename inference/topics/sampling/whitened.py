"""The topic model's posterior as a target for NUTS and ADVI, whitened around the EM mode."""

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from functools import partial

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.em.search import fit_em
from dxtopics.inference.topics.em.steps import e_step
from dxtopics.inference.topics.laplace.approximation import approximate
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import MAX_CELLS
from dxtopics.inference.topics.sampling import jumps
from dxtopics.inference.topics.sampling.scales import FreeScales
from dxtopics.inference.topics.sampling.target import Attributes, Target
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.parts import Parts

MOST_KEPT = MAX_CELLS // 3


def check_draws_fit(model: TopicModel, draws: int) -> None:
    if (cells := draws * (size := Layout(model.design).size)) > MOST_KEPT:
        raise DxtopicsError(
            f"{draws:,} draws of {size:,} parameters are {cells:,} numbers, and the limit is {MOST_KEPT:,}. "
            "Ask for fewer draws, or use method='advi' or 'em' for a model this large."
        )


def find_mode(model: TopicModel, start: Fitted | None, seed: int, progress: bool | None) -> Fitted:
    """The EM fit whose scales, labels and mode a sampler takes over: `start` itself if it is one of this very model."""
    if isinstance(start, Fitted) and start.method == "em" and start.converged and is_of(start, model):
        return start if start.model else Fitted(start.design, start.idata, model.with_design(start.design))
    return fit_em(model, seed=seed, start=start, progress=progress)


def is_of(fit: Fitted, model: TopicModel) -> bool:
    """Whether the fit is of this model and these people, but for the scales that the data set."""
    used = fit.design
    learned = {name: getattr(used.priors, name) for name in model.design.priors.learned}
    wanted = replace(model.design, priors=replace(model.design.priors, **learned).fixed())
    pairs = ((getattr(used, field.name), getattr(wanted, field.name)) for field in fields(used))
    return fit.idata.attrs["cohort_digest"] == model.survey.digest and all(
        np.array_equal(one, other) if isinstance(one, np.ndarray) else one == other for one, other in pairs
    )


class Whitened:
    """The log density of `TopicModel.to_pymc()`, computed as EM computes it, so that nothing more is compiled.

    Args:
        start: A fit with its people, whose scales and topic labels are taken over.
        mode: The mode of z, if that is not the fit's own estimate.
        learned: To allow for all the doubt that EM's intervals do, the frozen fields of the priors.
    """

    def __init__(self, start: Fitted, mode: Floats | None = None, learned: Collection[str] | None = None) -> None:
        assert start.model is not None
        self.start, self.model, self.layout = start, start.model, start.layout
        self.mode = start.draws.centre if mode is None else mode
        self.normal = approximate(self.model, self.mode, 0, learned or (), one_part=learned is None)
        self.centre, self.root = self.normal.centre, self.normal.root

    def target(self, shards: Parts) -> Target:
        """The posterior of z at the mode's scales."""

        def log_density(z: Floats) -> tuple[float, Floats]:
            point = e_step(shards, self.normal.layout, z, with_counts=False)
            return point.log_posterior, point.gradient

        return Target(log_density, self.centre, self.root, lambda z, *rest: self.result(self.widened(z), *rest))

    def with_free_scales(self, shards: Parts, names: Sequence[str]) -> Target:
        """The posterior of z and these scales. The draws follow on from any that the start has."""
        free, size = FreeScales(shards, self.layout, self.normal, names), self.layout.size

        def result(positions: Floats, groups: dict[str, xr.Dataset], attrs: Attributes) -> Fitted:
            z, scales = self.widened(np.apply_along_axis(free.z, -1, positions)), np.exp(positions[..., size:])
            groups = groups | {"nuts": groups["nuts"].assign(mode=("parameter", self.mode))}
            if names:
                groups["hyperparameters"] = xr.Dataset(
                    {
                        f"{name}_sd": (("chain", "draw"), free.scales[at] * scales[..., at])
                        for at, name in enumerate(names)
                    }
                )
            if self.start.method == "nuts":
                z = np.concatenate([self.start.draws.chains, z], axis=1)
                for name in groups.keys() - {"nuts"}:
                    earlier = self.start.idata[name].to_dataset().drop_vars(["chain", "draw"])
                    groups[name] = xr.concat([earlier, groups[name]], "draw")
            axes = {"chain": np.arange(len(z)), "draw": np.arange(z.shape[1])}
            numbered = {name: groups[name].assign_coords(axes) for name in groups.keys() - {"nuts"}}
            return self.result(z, groups | numbered, attrs)

        mixture, modes = self.layout.mixture, None
        if mixture.share and mixture.mean > jumps.DISTINCT:
            modes = partial(jumps.PartsChosen, free, jumps.find_jumps(free))
        return Target(free.log_density, free.centre, free, result, modes)

    def widened(self, chains: Floats) -> Floats:
        """Draws of z (chain, draw, parameter), with the variance that sampling weights add."""
        if self.normal.design_effects is None:
            return chains
        rng, extra = np.random.default_rng(0), np.sqrt(self.normal.design_effects - 1)
        return np.apply_along_axis(lambda z: z + self.root.colour(extra * rng.standard_normal(len(z))), -1, chains)

    def result(self, chains: Floats, groups: dict[str, xr.Dataset], attrs: Attributes) -> Fitted:
        """The fit for draws of z (chain, draw, parameter), with the start's topic labels."""
        groups = {**groups, "em": self.start.idata["em"].to_dataset()}
        return assemble(self.model, chains, groups=groups, labels_of=self.start.draws.centre, **attrs)
