"""Bringing the `laplace` group of a fit saved in format version 1 into today's form, with the intervals that it gave.

That takes the blocks, which lie in a layer above the other upgrades, so it is done when intervals are first needed.
"""

import numpy as np
import xarray as xr
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.inference.topics.laplace.blocks import BlockRoot
from dxtopics.inference.topics.laplace.mirrored import Mirrored, draw_offsets
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.hazards import logit_hazards


def upgraded(fit: Fitted, group: xr.Dataset) -> xr.Dataset:
    """A small model's group holds draws. A large one's holds their centre, and the sums behind uncorrected blocks."""
    layout, kept = fit.layout, {str(name): values.to_numpy() for name, values in group.items()}
    z = layout.standardise(kept)
    if group.attrs["hessian"] == "full":
        return Mirrored(z.mean(0), (z[::2] - z[1::2]) / 2).to_group(layout, kept["loadings"])
    with threadpool_limits(1, "blas"):
        rates = _rates(fit, fit.draws.centre)
        cases = fit.shared_cases.T[:, None] * rates / rates.sum(1, keepdims=True)
        root = BlockRoot(layout, layout.prior_precision(fit.draws.centre), cases, kept)
        pairs = Mirrored(z, draw_offsets(root, layout.size, np.random.default_rng(int(fit.idata.attrs["seed"]))))
        moves = np.log([_rates(fit, each).sum(1) / rates.sum(1) for each in pairs.draws()])
    # To first order, a topic's share follows its hazard as far as the topics of the cases are in doubt.
    share = fit.idata["posterior"]["loadings"].to_numpy()[0, 0].T
    doubt = np.minimum((1 - kept["certainty"]) / np.maximum(1 - share, 1e-12), 1)
    moves -= (share * moves).sum(2, keepdims=True)
    return pairs.to_group(layout, softmax(np.log(share + 1e-300) + doubt * moves, axis=2).swapaxes(1, 2))


def _rates(fit: Fitted, z: Floats) -> Floats:
    """(disease, age, topic): the cases expected from the training people's time in each topic, were all at risk."""
    aggregates = fit.idata["aggregates"]
    time = (aggregates["expected_u"].fillna(1 / fit.design.n_topics) * aggregates["people"]).to_numpy()
    return np.asarray(time * expit(logit_hazards(fit.design, fit.layout.tables(z))) + 1e-300)
