"""Targets whose posterior is known, for the samplers and the approximations."""

from types import SimpleNamespace

import numpy as np
import xarray as xr

from dxtopics.inference.topics.sampling.target import Target


class Identity:
    colour = pull_back = staticmethod(np.copy)


def toy_target(log_density, size):
    """A target whose result has just what the samplers read of a fit. Its draws stand as the loadings."""

    def result(positions, groups, attrs):
        posterior = xr.Dataset({"loadings": (("chain", "draw", "topic"), positions)})
        tree = xr.DataTree.from_dict({"posterior": posterior, **groups})
        tree.attrs = attrs
        return SimpleNamespace(idata=tree, method=attrs["method"], draws=SimpleNamespace(chains=positions))

    return Target(log_density, np.zeros(size), Identity(), result)
