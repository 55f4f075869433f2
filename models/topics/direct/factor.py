"""A fitted factor, and its form in a fit's tree."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.direct.terms import ENTRY, NO_PARENT, PERSON, Cells, Terms
from dxtopics.models.topics.people.shard import run_starts

GROUP = "direct_effects"
_TERM_DIMS = {
    "parent": ("node",),
    "ages": ("age_bin", "age_curve"),
    "average": ("age_bin", "topic"),
    "entry": ("entry_timescale",),
    "fade": ("lag",),
    "covariates": ("direct_covariate",),
}
_BY_CELL = ("target", "source", "effect", "variance", "covariance", "prior_scale")


def runs_of(shared: Ints, other: Ints, count: int) -> Cells:
    """Cells that are already sorted by their `shared` end, of which there are `count`."""
    return Cells(run_starts(np.bincount(shared, minlength=count)), other.astype(np.uint32))


def members(terms: Terms) -> csr_array:
    """(node, node): 1 where the column is the row or lies below it."""
    above: Ints = np.arange(len(terms.parent))
    below, pairs = above, []
    while len(below):
        pairs.append((above, below))
        above = terms.parent[above]
        above, below = above[above != NO_PARENT], below[above != NO_PARENT]
    rows, columns = np.hstack(pairs)
    return csr_array((np.ones(len(rows)), (rows, columns)), (len(terms.parent),) * 2)


@dataclass(frozen=True, eq=False)
class Factor:
    """The effects that make up η, sorted by target and then by source.

    Attributes:
        variance: Of each effect, given the topics.
        covariance: Of a recent effect with the lasting one just before it, and otherwise 0.
        prior_scale: The standard deviation of the normal prior under which each effect is the mode.
    """

    terms: Terms
    target: Ints
    source: Ints
    effect: Floats
    variance: Floats
    covariance: Floats
    prior_scale: Floats

    @classmethod
    def of(cls, tree: xr.DataTree) -> "Factor | None":
        """The factor in a fit's tree, if it has one."""
        if GROUP not in tree:
            return None
        arrays = {name: np.array(tree[GROUP][name], order="C") for name in (*_TERM_DIMS, *_BY_CELL)}
        return cls(Terms(*(arrays[name] for name in Terms._fields)), *(arrays[name] for name in _BY_CELL))

    def to_dataset(self) -> xr.Dataset:
        terms = {name: (dims, getattr(self.terms, name)) for name, dims in _TERM_DIMS.items()}
        return xr.Dataset(terms | {name: ("cell", getattr(self, name)) for name in _BY_CELL})

    @property
    def has_entry(self) -> bool:
        return bool(((self.source >= ENTRY) & (self.source < PERSON)).any())

    @property
    def by_target(self) -> Cells:
        return runs_of(self.target, self.source, len(self.terms.parent))
