"""β as NumPy arrays, for any strata."""

from collections.abc import Sequence

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.models.topics.compiled.beta import logit_table
from dxtopics.models.topics.compiled.lanes import lanes_for
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.design import Design

# Beyond this logit a diagnosis is certain to machine precision.
_CERTAIN = 40.0


def logit_hazards(design: Design, tables: Tables, contrasts: Floats | float = 0.0, ages: Ints | None = None) -> Floats:
    """(disease, age, topic): logit β.

    Args:
        contrasts: (stratum,) or (disease, stratum). By default every stratum stands at its average.
        ages: The bins to give; by default all.
    """
    contrasts = np.array(np.broadcast_to(contrasts, tables.stratum.T.shape), dtype=float, order="C")
    ages = np.arange(design.grid.count) if ages is None else np.asarray(ages, dtype=np.int64)
    return logit_table(lanes_for(design.n_topics), tables, design.topic_basis, contrasts, ages)


def sex_contrasts(design: Design, sexes: Sequence[str]) -> Floats:
    """(sex, stratum): the contrasts of "female" or "male", or for "" midway. Other strata stand at their average."""
    contrasts = np.zeros((len(sexes), len(design.coords["stratum"])))
    if design.has_sex:
        column = design.strata[0]
        contrasts[:, 0] = column.contrasts[[(*column.levels, "").index(sex) for sex in sexes], 0]
    return contrasts


def bin_rates(design: Design, tables: Tables, contrasts: Floats, ages: Ints | None = None) -> Floats:
    """(age, topic, disease): −log(1 − β), the rate at which a disease arrives within a bin."""
    rates = np.log1p(np.exp(np.minimum(logit_hazards(design, tables, contrasts, ages), _CERTAIN)))
    return np.ascontiguousarray(rates.transpose(1, 2, 0))
