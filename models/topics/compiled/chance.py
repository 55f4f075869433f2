"""Random numbers that depend on a key alone, and quick draws from summed rates."""

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.compiled.lanes import compiled, inlined


@inlined
def mix(key: np.uint64, number: int) -> np.uint64:
    """A new key from a key and a number (SplitMix64), so that no draw depends on how many came before it."""
    key += np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@inlined
def uniform(key: np.uint64) -> float:
    """A number strictly between 0 and 1."""
    return float((np.int64(key >> np.uint64(12)) + 0.5) * 2.0**-52)


@compiled
def guide_table(cumulative: Floats) -> Ints:
    """(age, topic, cell): the first rank that reaches into each of as many equal cells as there are ranks."""
    size = cumulative.shape[2]
    guides = np.zeros(cumulative.shape, np.uint16)
    for t in range(cumulative.shape[0]):
        for k in range(cumulative.shape[1]):
            rank, cell_width = 0, cumulative[t, k, size - 1] / size
            for cell in range(size):
                while rank < size - 1 and cumulative[t, k, rank] < cell * cell_width:
                    rank += 1
                guides[t, k, cell] = rank
    return guides


@inlined
def rank_at(cumulative: Floats, guide: Ints, topic: int, position: float) -> np.uint64:
    """Where a position, below the topic's total, falls along one bin's summed rates (topic, rank)."""
    size = cumulative.shape[1]
    rank = np.uint64(guide[topic, np.uint64(position / cumulative[topic, size - 1] * (size - 1e-6))])
    rank += np.uint64(cumulative[topic, rank] <= position)
    while cumulative[topic, rank] <= position:
        rank += np.uint64(1)
    return rank
