"""Directions in which chains found the posterior much wider than its normal approximation."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.linalg import svds

from dxtopics.arrays import Floats

_MOST_RIDGES = 40


class Ridges(NamedTuple):
    """Orthonormal `directions` (ridge, coordinate), and the standard deviation along each."""

    directions: Floats
    widths: Floats

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros((0, size)), np.zeros(0))

    @classmethod
    def of(cls, draws: Floats) -> Self:
        """The principal components of draws (draw, coordinate) that are wider than chance could make them."""
        count, size = draws.shape
        if (wanted := min(_MOST_RIDGES, count - 1, size - 1)) < 1:
            return cls.none(size)
        _, lengths, directions = svds(draws - draws.mean(0), wanted, v0=np.ones(min(count, size)))
        # The Marchenko–Pastur bound for standard normals, with two draws counting as one.
        is_wide = (widths := lengths / math.sqrt(count)) > 1 + math.sqrt(2 * size / count)
        return cls(directions[is_wide], widths[is_wide])

    def stretch(self, vectors: Floats, power: int = 1) -> Floats:
        """Vectors (..., coordinate), made wider along each ridge by this power of its width."""
        return np.asarray(vectors + (vectors @ self.directions.T * (self.widths**power - 1)) @ self.directions)
