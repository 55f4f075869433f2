"""Laplace intervals for an EM fit: a normal approximation at the mode, kept in a form that needs no people."""

from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.laplace.blocks import BlockRoot, block_information, blocks_fit_in_memory
from dxtopics.inference.topics.laplace.gaussians import FullRoot, Root, mean_shift
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.draws import EVERY, Draws, Positions
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import DRAWS
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.parameters import DIMS
from dxtopics.models.topics.people.parts import in_threads

# The whole Hessian takes one pass a parameter. These keep it to seconds: parameters, and those × person-bins.
MOST_PARAMETERS, MOST_WORK = 2_000, 1_000_000_000
_FULL_SHIFT_STEPS, _BLOCK_SHIFT_STEPS = 30, 8
# A large root is read once for each batch.
_BATCHES_OF_DRAWS = 10


def laplace_group(fit: Fitted) -> xr.Dataset:
    """What a fit keeps for its intervals: draws from the whole Hessian if affordable, or else sums for blocks."""
    assert fit.model is not None
    small = fit.layout.size <= MOST_PARAMETERS and fit.layout.size * fit.model.crude.observed.sum() <= MOST_WORK
    with threadpool_limits(1, "blas"):
        return full_group(fit) if small else block_group(fit)


def full_group(fit: Fitted) -> xr.Dataset:
    assert fit.model is not None
    shards, layout = fit.model.shards, fit.layout
    root = FullRoot(shards, layout, fit.draws.centre)
    draws = _draws(fit, root, fit.draws.centre + shift_of(fit, root))
    loadings = [quantities.loadings(quantities.expected_counts(shards, fit.design, layout.tables(z))) for z in draws]
    variables = {name: (("sample", *DIMS[name]), values) for name, values in layout.values(draws).items()}
    return xr.Dataset({**variables, "loadings": (("sample", "topic", "disease"), loadings)}, attrs={"hessian": "full"})


def block_group(fit: Fitted) -> xr.Dataset:
    information = block_sums(fit)
    centre = fit.layout.values(fit.draws.centre + shift_of(fit, block_root(fit, information)))
    return information.assign({name: (DIMS[name], centre[name]) for name in centre}).assign_attrs(hessian="blocks")


def block_sums(fit: Fitted) -> xr.Dataset:
    assert fit.model is not None
    if not blocks_fit_in_memory(fit.layout):
        raise DxtopicsError(
            f"{fit.design.n_topics} topics of {len(fit.design.codes):,} codes are too many for intervals. "
            "Use fewer topics, or a higher min_cases."
        )
    shown = fit.idata["aggregates"]["theta"].notnull().all("topic").to_numpy()
    return block_information(fit.model.shards, fit.layout, fit.draws.centre, shown)


def block_root(fit: Fitted, information: xr.Dataset) -> BlockRoot:
    return BlockRoot(fit.layout, fit.shared_cases.T[:, None] * _age_shares(fit), information)


def shift_of(fit: Fitted, root: Root) -> Floats:
    assert fit.model is not None
    steps = _FULL_SHIFT_STEPS if isinstance(root, FullRoot) else _BLOCK_SHIFT_STEPS
    rng = np.random.default_rng([int(fit.idata.attrs["seed"]), 1])
    return mean_shift(fit.model.shards, fit.layout, fit.draws.centre, root, rng, steps)


def _draws(fit: Fitted, root: Root, centre: Floats) -> Floats:
    """(draw, parameter), in mirrored pairs."""
    rng, draws = np.random.default_rng(int(fit.idata.attrs["seed"])), np.empty((DRAWS, len(centre)))
    for some in np.split(draws, _BATCHES_OF_DRAWS):
        offsets = root.colour(rng.standard_normal((len(some) // 2, len(centre))).T).T
        some[::2], some[1::2] = centre + offsets, centre - offsets
    return draws


def _rates(fit: Fitted, z: Floats, time: Floats) -> Floats:
    """(disease, age, topic): the cases expected from `time` (age, topic) in each topic, were everyone at risk."""
    # NumPy vectorises exp, and SciPy does not vectorise expit.
    return np.asarray(time / (1 + np.exp(-logit_hazards(fit.design, fit.layout.tables(z)))) + 1e-300)


def _topic_time(fit: Fitted) -> Floats:
    aggregates = fit.idata["aggregates"]
    return np.asarray((aggregates["expected_u"].fillna(1 / fit.design.n_topics) * aggregates["people"]).to_numpy())


def _age_shares(fit: Fitted) -> Floats:
    """(disease, age, topic): how a topic's cases of a disease spread over age, from what every saved fit holds."""
    rates = _rates(fit, fit.draws.centre, _topic_time(fit))
    return np.asarray(rates / rates.sum(1, keepdims=True))


class LaplaceDraws(Draws):
    """An EM fit's mode, and for intervals, draws from its `laplace` group, the same before and after saving."""

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit.layout, fit.idata)
        self.fit, self.source = fit, "laplace"

    def prepare(self) -> None:
        """Worked out on first use, or on saving, so that a fit that needs no intervals pays nothing for them."""
        if "laplace" not in self.idata and self.fit.model is not None:
            self.idata["laplace"] = laplace_group(self.fit)

    def for_intervals(self, count: int = DRAWS, parameters: Positions = EVERY) -> Floats:
        return self.draws[:count, parameters]

    def loadings(self) -> Floats:
        return self._loadings

    @cached_property
    def group(self) -> xr.Dataset:
        self.prepare()
        if "laplace" not in self.idata:
            raise DxtopicsError("This fit was saved without intervals. Refit with start=this_fit, and save that.")
        return self.idata["laplace"].to_dataset()

    @property
    def is_full(self) -> bool:
        return bool(self.group.attrs["hessian"] == "full")

    @cached_property
    def draws(self) -> Floats:
        """(draw, parameter)."""
        kept = self.fit.layout.standardise({name: self.group[name].to_numpy() for name in self.layout.dims})
        if self.is_full:
            return kept
        with threadpool_limits(1, "blas"):
            return _draws(self.fit, block_root(self.fit, self.group), centre=kept)

    @cached_property
    def _loadings(self) -> Floats:
        """(draw, topic, disease).

        A large model cannot afford a pass for each draw. There a topic's share follows its hazard, as far as the
        topics of the cases are in doubt: ∂ share / ∂ log β is the mean over cases of E[u] (1 − E[u]).
        """
        if self.is_full:
            return np.asarray(self.group["loadings"].to_numpy())
        fit, time = self.fit, _topic_time(self.fit)
        share, at_mode = (
            self.idata["posterior"]["loadings"].to_numpy()[0, 0].T,
            np.log(_rates(fit, fit.draws.centre, time).sum(1)),
        )
        doubt = np.minimum((1 - self.group["certainty"].to_numpy()) / np.maximum(1 - share, 1e-12), 1)
        with threadpool_limits(1, "blas"):
            moves = np.array(list(in_threads(lambda z: np.log(_rates(fit, z, time).sum(1)) - at_mode, self.draws)))
        moves -= (share * moves).sum(2, keepdims=True)
        return np.asarray(softmax(np.log(share + 1e-300) + doubt * moves, axis=2).swapaxes(1, 2))
