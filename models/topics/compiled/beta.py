"""β, the chance of a first diagnosis in one bin of an active topic. The kernel and every result compute it here."""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.compiling import cached
from dxtopics.models.topics.compiled.lanes import Lanes, Rows, Vector, compiled, copy_topics, inlined, padded, zeros
from dxtopics.models.topics.compiled.tables import Tables


class Curves(NamedTuple):
    """The tables behind β, padded, and the basis of `shape` over age."""

    common: Floats
    stratum: Floats
    level: Rows
    shape: Rows
    basis: Floats


@compiled
def hazard_curves(lanes: Lanes, tables: Tables, basis: Floats) -> Curves:
    return Curves(tables.common, tables.stratum, padded(lanes, tables.level), padded(lanes, tables.shape), basis)


@inlined
def shared_logit(curves: Curves, disease: int, age: int) -> Vector:
    """logit β where every stratum contrast is zero."""
    logit = curves.level[disease] + curves.common[disease, age]
    for component in range(curves.basis.shape[1]):
        logit += curves.basis[age, component] * curves.shape[disease, component]
    return logit


@inlined
def stratum_offset(curves: Curves, contrasts: Floats, disease: int) -> float:
    """What these stratum contrasts add to a disease's logit β."""
    offset = 0.0
    for column in range(len(contrasts)):
        offset += contrasts[column] * curves.stratum[column, disease]
    return offset


@cached
def logit_table(lanes: Lanes, tables: Tables, basis: Floats, contrasts: Floats, ages: Ints) -> Floats:
    """(disease, age, topic): logit β in the bins `ages`, for `contrasts` (disease, stratum)."""
    curves, row = hazard_curves(lanes, tables, basis), zeros(lanes, (len(ages),))
    logits = np.empty((len(contrasts), len(ages), tables.level.shape[1]))
    for d in range(len(contrasts)):
        offset = stratum_offset(curves, contrasts[d], d)
        for at in range(len(ages)):
            row[at] = shared_logit(curves, d, ages[at]) + offset
        copy_topics(row.array, logits[d])
    return logits
