"""What to give risks for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Ints


class Outcomes(NamedTuple):
    """Some diseases, then endpoints, each the first of several diseases."""

    diseases: Ints  # (chosen,) positions in `design.diseases`
    endpoints: Flags  # (endpoint, disease) true for its members

    def combine[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """(..., outcome) from (..., disease): sums over an endpoint's members, or "any" of booleans."""
        sums = [np.add.reduce(values[..., members], -1, values.dtype, keepdims=True) for members in self.endpoints]
        return np.concatenate([values[..., self.diseases], *sums], axis=-1)
