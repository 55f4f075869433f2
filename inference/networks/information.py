"""How much one node tells about another."""

import numpy as np
import pandas as pd
from scipy.special import entr

from dxtopics.arrays import Floats
from dxtopics.models.networks.table import Table


def information_table(chances: Floats, marginals: list[dict[str, Table]]) -> pd.DataFrame:
    """See `Engine.most_informative`. Each possible state of the target has a chance, and the marginals given it."""
    found = {}
    for node in marginals[0]:
        rows = np.array([given[node].values for given in marginals])
        found[node] = max(float(_bits(chances @ rows) - chances @ _bits(rows)), 0.0)
    bits, entropy = pd.Series(found, dtype=float).sort_values(ascending=False, kind="stable"), _bits(chances)
    return pd.DataFrame({"bits": bits, "share": bits / entropy if entropy > 0 else 0.0}).rename_axis("node")


def _bits(distributions: Floats) -> Floats:
    """The entropy along the last axis."""
    return np.asarray(entr(distributions).sum(axis=-1) / np.log(2))
