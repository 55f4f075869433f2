"""How covariates shift the topics."""

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.direct.tables import check_probability, units_of
from dxtopics.inference.topics.em.small_topics import is_small
from dxtopics.inference.topics.results.descriptions import FADED, topics
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.compiled.tables import Tables


def usual_reference(fit: Fitted) -> Flags:
    """(topic,): under the sparse prior, all but the small and the faded, whose errors every effect would share."""
    table = topics(fit)
    is_weak = is_small(table["diagnoses"].to_numpy(), table["person_time"].to_numpy()) | (table["kind"] == FADED)
    return np.asarray(~is_weak | (fit.layout.mixture.share == 0))


def covariate_effects(fit: Fitted, interval: float | None = 0.95, reference: int | None = None) -> pd.DataFrame:
    """How each covariate shifts the weights of the topics. It is no effect on any risk: for that, see `direct_effects`.

    There is one row a covariate and topic. `effect` is the change in the log of a topic's weight in someone with no
    history, against the mean over the topics that are neither small nor faded, or against the topic `reference`.
    `topic_weight_ratio` is its exponential. `per` says what the change is for: one standard deviation of a number, or
    one level of a category against the other or against the average level.
    """
    check_probability(interval)
    design = fit.design
    if not design.covariates:
        raise DxtopicsError("This model has no covariates. Build it with TopicModel(cohort, covariates=[...]).")
    if reference is not None and reference not in range(design.n_topics):
        raise DxtopicsError(f"reference must be a topic from 0 to {design.n_topics - 1}, not {reference!r}.")
    rows, units, at = [], [], 0
    for column in design.covariates:
        size, is_many = len(column.terms), len(column.levels) > 2
        # With three levels or more, only differences between levels are identified.
        contrasts = column.contrasts[:-1] if is_many else np.eye(size)
        rows.append(np.pad(contrasts, ((0, 0), (at, len(design.coords["covariate"]) - at - size))))
        units += ["against the average level"] * size if is_many else units_of(column)
        at += size

    against = usual_reference(fit) if reference is None else np.arange(design.n_topics) == reference

    def effects(tables: Tables) -> Floats:
        values = np.vstack(rows) @ tables.covariate
        return np.asarray(values - values[:, against].mean(1, keepdims=True))

    index = pd.MultiIndex.from_product(
        [design.coords["covariate"], design.coords["topic"]], names=["covariate", "topic"]
    )
    values = fit.draws.estimate(effects, interval).reshape(len(index), -1)
    table = pd.DataFrame(values, index, ["effect", "lower", "upper"][: values.shape[1]])
    for name, bound in zip(list(table), ("", "_lower", "_upper"), strict=False):
        table[f"topic_weight_ratio{bound}"] = np.exp(table[name])
    return table.assign(per=np.repeat(units, design.n_topics)).rename_axis(columns="on topics, not on risks")
