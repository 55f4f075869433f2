"""How covariates shift the topics."""

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.compiled.tables import Tables


def covariate_effects(fit: Fitted, interval: float | None = 0.95, reference: int | None = None) -> pd.DataFrame:
    """How each covariate shifts the weight of each topic in someone with no history: one row a covariate and topic.

    `effect` is the change in the log of a topic's weight against the mean over topics, or against the topic
    `reference`, and `ratio` is its exponential. Neither is a hazard ratio. `per` says what the change is for: one
    standard deviation of a number, or one level of a category against the other or against the average level.
    """
    design = fit.design
    if not design.covariates:
        raise DxtopicsError("This model has no covariates. Build it with TopicModel(cohort, covariates=[...]).")
    if reference is not None and reference not in range(design.n_topics):
        raise DxtopicsError(f"reference must be a topic from 0 to {design.n_topics - 1}, not {reference!r}.")
    rows, units, at = [], [], 0
    for column in design.covariates:
        size = len(column.terms)
        # With three levels or more, only differences between levels are identified.
        contrasts = column.contrasts[:-1] if size > 1 else np.ones((1, 1))
        rows.append(np.pad(contrasts, ((0, 0), (at, len(design.coords["covariate"]) - at - size))))
        against = "the average level" if size > 1 else column.levels[0] if column.levels else None
        units += [f"against {against}" if against else f"standard deviation ({column.sd:.3g})"] * size
        at += size

    def effects(tables: Tables) -> Floats:
        values = np.vstack(rows) @ tables.covariate
        return np.asarray(values - (values.mean(1) if reference is None else values[:, int(reference)])[:, None])

    index = pd.MultiIndex.from_product(
        [design.coords["covariate"], design.coords["topic"]], names=["covariate", "topic"]
    )
    values = fit.draws.estimate(effects, interval).reshape(len(index), -1)
    table = pd.DataFrame(values, index, ["effect", "lower", "upper"][: values.shape[1]])
    for name, column_name in zip(list(table), ("ratio", "ratio_lower", "ratio_upper"), strict=False):
        table[column_name] = np.exp(table[name])
    return table.assign(per=np.repeat(units, design.n_topics))
