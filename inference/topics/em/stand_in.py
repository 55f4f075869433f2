"""Stand-ins for the likelihood while EM searches: one for unequal weights, and one for hundreds of groups.

The kernel works out disease × age × topic hazards for every group, which costs as much as dozens of people. So the
groups of one sex share the hazards of their mean. A group then differs in two ways only. Each of its diagnoses is more
likely by that disease's ratio to the mean. And it has a *pace*, the mean of those ratios over the cases that it would
expect, which multiplies its log chance of being spared the other diseases.

A pace for each topic would be closer, but its weights would depend on the hazards, and EM climbs away on the error.
"""

from functools import reduce
from itertools import pairwise

import numpy as np
from scipy import sparse

from dxtopics.arrays import Flags, Floats
from dxtopics.models.topics.age_and_sex import baseline_hazards
from dxtopics.models.topics.compiled.sums import COUNTS, GRADIENT
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.likelihood import Sums, run_pass
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.at_risk import SEX_CONTRAST, time_in_bins
from dxtopics.models.topics.people.parts import Parts, add
from dxtopics.models.topics.people.shard import Shard

# A group costs the kernel as much as one person-bin for every this many diseases × ages.
_CELLS_A_BIN = 8
# With fewer groups, merging them would save too little.
_FEWEST_GROUPS = 50
# Evener weights are worth a second climb if their effective size is this many times as large.
_MUCH_LARGER = 1.25
# Keeps sums positive where nobody is at risk.
_TINY = 1e-100


def stand_in(model: TopicModel, shards: Parts) -> Parts:
    """These people of a model with their groups merged, or as they are if their groups cost less than they do."""
    design = model.design
    groups, bins = shards.sum(_size)
    if groups < _FEWEST_GROUPS or groups * len(design.diseases) * design.grid.count < _CELLS_A_BIN * bins:
        return shards
    return shards.map(merged, design, baseline_hazards(model.crude, design) + _TINY)


def evened(shards: Parts) -> Parts:
    """The same people with the square roots of their weights, or as they are if that adds little to their size.

    Very unequal weights leave so few effective people that a search loses topics which the whole sample shows clearly.
    """
    roots, total = shards.sum(_weight_sums)
    # Weights sum to their effective size, and so will these.
    return shards if roots**2 / total < _MUCH_LARGER * total else shards.map(_with_root_weights, roots / total)


def _weight_sums(shard: Shard) -> tuple[float, float]:
    return float(np.sqrt(shard.weight).sum()), float(shard.weight.sum())


def _with_root_weights(shard: Shard, factor: float) -> Shard:
    return shard._replace(weight=factor * np.sqrt(shard.weight))


def _size(shard: Shard) -> tuple[int, float]:
    return len(shard.contrasts), float((shard.exit - shard.entry).sum())


def merged(shard: Shard, design: Design, hazards: Floats) -> "Shard | _Sexes":
    """A shard with the groups of each sex as one. `hazards` (sex, disease, age) are those of age and sex alone."""
    if len(shard.contrasts) < 2:
        return shard
    sex = shard.contrasts[:, 0] if design.has_sex else np.zeros(len(shard.contrasts))
    changes = 1 + np.flatnonzero(np.diff(np.column_stack([sex, shard.eligible]), axis=0).any(1))
    runs = []
    for first, last in pairwise([0, *changes, len(sex)]):
        people = shard.take(np.arange(shard.group_start[first], shard.group_start[last]))
        runs.append(_Merged(people, hazards[(sex[first] == SEX_CONTRAST).argmax()]))
    return _Sexes(runs)


class _Sexes:
    def __init__(self, runs: list["_Merged"]) -> None:
        self.runs = runs

    def sums(self, design: Design, tables: Tables, with_counts: bool) -> Sums:
        found: Sums = reduce(add, (run.sums(design, tables, with_counts) for run in self.runs))
        return found


class _Merged:
    """Groups that can have the same diseases, as one group with a pace for each person.

    Attributes:
        first: (stratum,) the contrasts of the first group.
        steps: (group, stratum) how each group's contrasts differ from those, and `square_steps` how their squares do.
        expected: (group, disease) the cases that age and sex alone would give, in the time at risk.
        usual: (group,) their sum over the diseases that the groups can have.
        cases: (disease,) the cases that occurred, and `case_steps` (stratum, disease) the sum of their `steps`.
    """

    def __init__(self, shard: Shard, hazards: Floats) -> None:
        (n_groups, n_diseases), owner, self.group = shard.eligible.shape, shard.owner, shard.group
        self.first = shard.contrasts[0].copy()
        self.people = shard._replace(
            group_start=shard.group_start[[0, -1]], contrasts=np.ones((1, 1)), eligible=shard.eligible[:1]
        )
        self.steps = sparse.csr_array(shard.contrasts - self.first)
        self.square_steps = self.steps * self.steps + 2 * self.steps * self.first

        def by_cell(values: Floats | Flags) -> sparse.csr_array:
            """(group, disease): the weighted sum of a value for each record."""
            cells = (self.group[owner], shard.disease)
            return sparse.csr_array((shard.weight[owner] * values, cells), (n_groups, n_diseases + 1))[:, :-1]

        def cumulative(position: Floats) -> Floats:
            """(record,): its disease's hazard, summed up to a position on the grid."""
            cell = shard.disease.astype(int) * hazards.shape[1] + position
            return np.asarray(np.interp(cell, np.arange(hazards.size + 1), np.append(0, hazards.cumsum())))

        followed = time_in_bins(self.group, shard.entry, shard.exit, shard.weight, (n_groups, hazards.shape[1]))
        whole, until = followed.clip(_TINY) @ hazards.T, shard.exit[owner]
        held = by_cell(cumulative(until) - cumulative(shard.active.clip(shard.entry[owner], until)))
        self.expected = (whole - held).clip(_TINY)
        self.totals = self.expected.sum(0)
        cases = by_cell(shard.is_event)
        self.cases, self.case_steps = cases.sum(0), (self.steps.T @ cases).toarray()
        self.usual = self.expected @ self.people.eligible[0] + _TINY

    def sums(self, design: Design, tables: Tables, with_counts: bool) -> Sums:
        # (group, disease): `expected` × the group's ratio to the first group. The mean ratio sets the shared hazards.
        scaled = self.steps @ tables.stratum
        np.exp(scaled, out=scaled)
        scaled *= self.expected
        totals = scaled.sum(0)
        log_mean = np.log(totals / self.totals)
        offsets = self.first @ tables.stratum + log_mean
        per_mean = np.exp(-log_mean) * self.people.eligible[0]
        paces = scaled @ per_mean / self.usual

        shared = tables._replace(stratum=offsets[None])
        found = run_pass(self.people, design, shared, COUNTS if with_counts else GRADIENT, paces[self.group])
        for_cases = np.vdot(self.case_steps, tables.stratum) - self.cases @ log_mean
        log_likelihood = float(self.people.weight @ found.log_likelihood + for_cases)

        # The chain rule, back through the lines above. `d_scaled` is the gradient for the logarithm of `scaled`.
        pull, d_offsets = np.bincount(self.group, found.pace_gradient) / self.usual, found.gradient.stratum[0]
        d_log_mean = d_offsets - self.cases - per_mean * (pull @ scaled)
        d_scaled = np.column_stack([pull, np.ones(len(pull))]) @ np.vstack([per_mean, d_log_mean / totals])
        d_scaled *= scaled
        d_stratum = np.outer(self.first, d_offsets) + self.steps.T @ d_scaled + self.case_steps
        gradient = found.gradient._replace(stratum=d_stratum)
        if not with_counts:
            return Sums(log_likelihood, gradient, None)
        # `d_scaled` is minus the cases that each group is expected to have.
        information = -np.outer(self.first**2, d_scaled.sum(0)) - self.square_steps.T @ d_scaled
        return Sums(log_likelihood, gradient, found.counts._replace(stratum_expected=information.clip(0)))
