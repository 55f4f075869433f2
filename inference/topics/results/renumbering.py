"""Giving a fit's topics the numbers of another fit's."""

import numpy as np
import xarray as xr

from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.alignment import best_order
from dxtopics.inference.topics.results.fitted import Fitted


def aligned_to[F: Fitted](fit: F, other: Fitted) -> F:
    """This fit with its topics renumbered to match those of another, by the diagnoses that they share."""
    if not isinstance(other, Fitted) or other.design.n_topics != fit.design.n_topics:
        raise DxtopicsError("Topics can be aligned only to another fit with the same number of topics.")
    common, mine, theirs = np.intersect1d(fit.design.diseases, other.design.diseases, return_indices=True)
    if not len(common):
        raise DxtopicsError("The two fits have no disease in common, so their topics cannot be matched.")
    order = best_order(other.shared_cases[:, theirs], fit.shared_cases[:, mine])

    def renumbered(group: xr.Dataset) -> xr.Dataset:
        return group.isel(topic=order).assign_coords(topic=np.sort(order)) if "topic" in group.dims else group

    tree = xr.DataTree.from_dict({name: renumbered(node.to_dataset()) for name, node in fit.idata.children.items()})
    tree.attrs = dict(fit.idata.attrs)
    return type(fit)(fit.design, tree, fit.model)
