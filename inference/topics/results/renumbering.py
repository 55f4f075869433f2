"""Giving a fit's topics other numbers."""

import numpy as np
import xarray as xr

from dxtopics.arrays import Ints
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
    return renumbered(fit, best_order(other.shared_cases[:, theirs], fit.shared_cases[:, mine]))


def renumbered[F: Fitted](fit: F, order: Ints) -> F:
    """The fit with topic `order[k]` renamed k."""

    def in_order(group: xr.Dataset) -> xr.Dataset:
        return group.isel(topic=order).assign_coords(topic=np.sort(order)) if "topic" in group.dims else group

    tree = xr.DataTree.from_dict({name: in_order(node.to_dataset()) for name, node in fit.idata.children.items()})
    tree.attrs = dict(fit.idata.attrs)
    return type(fit)(fit.design, tree, fit.model)
