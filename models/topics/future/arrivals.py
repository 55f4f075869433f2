"""How history-only codes arrive. The topics never predict them, but they are evidence when they come."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import Lanes, padded, total, zeros
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.compiled.theta import covariate_factor, recorded_weight, topic_weights
from dxtopics.models.topics.people.shard import Shard

GROUP = "arrivals"
_DIMS = {
    "by_sex": ("sex_contrast", "history_only"),
    "by_age": ("age", "history_only"),
    "by_topic": ("topic", "history_only"),
}


def sex_row(contrast: Floats | float) -> Ints:
    """The row of `Arrivals.by_sex` for a contrast of −½, 0 or ½."""
    return np.asarray(np.rint(2 * np.asarray(contrast) + 1), dtype=np.int64)


class Arrivals(NamedTuple):
    """A history-only code's rate in one bin of an active topic is the product of these."""

    by_sex: Floats  # (female, unknown or male; code)
    by_age: Floats  # (age, code)
    by_topic: Floats  # (topic, code)

    @classmethod
    def of(cls, tree: xr.DataTree) -> "Arrivals | None":
        return cls(*(tree[GROUP][name].to_numpy() for name in cls._fields)) if GROUP in tree else None

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({name: (dims, getattr(self, name)) for name, dims in _DIMS.items()})

    def rates(self, sex: float, ages: Ints) -> Floats:
        """(age, topic, code)."""
        return np.asarray(self.by_age[ages, None] * self.by_topic * self.by_sex[sex_row(sex)])


@cached
def count_arrivals(
    lanes: Lanes, tables: Tables, people: Shard, sexes: Ints, by_topic: Floats, with_time: bool
) -> tuple[Floats, Floats]:
    """(sex, age, code, lane): the arrivals as topics with these rates (code, topic) share them, and Θ × time at risk.

    The time has one more code, which nobody ever has. The other codes hold what to take from that.
    """
    weights, rates, n_diseases = topic_weights(lanes, tables), padded(lanes, by_topic), people.eligible.shape[1]
    shape = (3, len(tables.baseline), len(by_topic) + 1)
    cases, time = zeros(lanes, shape), zeros(lanes, shape)
    for i in range(len(people.row)):
        personal, entry, exit_ = covariate_factor(lanes, weights, people.covariates, i), people.entry[i], people.exit[i]
        records = range(people.record_start[i], people.record_start[i + 1])
        for r in records:
            code, t = np.int64(people.code[r]) - n_diseases, people.onset[r]
            if 0 <= code < len(by_topic) and people.active[r] > entry and t < exit_:
                share = recorded_weight(weights, personal, people, i, t) * rates[code]
                cases[sexes[i], t, code] += share * (people.weight[i] / (total(share) + 1e-300))
        for t in range(int(entry), math.ceil(exit_) if with_time else 0):
            weight = recorded_weight(weights, personal, people, i, t)
            spent = weight * (people.weight[i] * (min(exit_, t + 1.0) - max(entry, t)) / total(weight))
            time[sexes[i], t, len(by_topic)] += spent
            for r in records:
                code = np.int64(people.code[r]) - n_diseases
                if 0 <= code < len(by_topic) and people.active[r] <= t + 1:
                    # A code comes on average halfway through its bin.
                    time[sexes[i], t, code] += spent * (1.0 if people.active[r] <= t else 0.5)
    return cases.array, time.array
