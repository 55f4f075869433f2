"""From draws of the parameters to the ArviZ tree of a fit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from dxtopics import __version__
from dxtopics.arrays import Floats
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.alignment import best_order
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import labelled
from dxtopics.models.topics.age_and_sex import baseline_hazards
from dxtopics.models.topics.compiled.sums import Counts
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.models.topics.hazards import logit_hazards, sex_contrasts
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.at_risk import SEX_LEVELS

_IDENTIFIED_DIMS = {
    "loadings": ("topic", "disease"),
    "population_activation": ("reference_age", "topic"),
    "hazard": ("topic", "disease", "reference_age"),
    "covariate_effect": ("covariate", "topic"),
}


def _aligned_draws(model: TopicModel, draws: Floats, labels_of: Floats | None) -> Iterator[tuple[Floats, Counts]]:
    """Each draw and its counts, with topics named as at the point `labels_of`. A chain may switch labels."""
    layout = Layout(model.design)

    def counts_at(z: Floats) -> Counts:
        return quantities.expected_counts(model.shards, model.design, layout.tables(z))

    def cases(counts: Counts) -> Floats:
        return np.asarray(counts.cases.reshape(-1, model.design.n_topics).T)

    reference = None if labels_of is None else cases(counts_at(labels_of))
    for z in draws:
        counts = counts_at(z)
        if reference is not None and (np.diff(order := best_order(reference, cases(counts))) < 0).any():
            z = layout.reorder_topics(z, order)
            counts = counts_at(z)
        yield z, counts


def assemble(
    model: TopicModel,
    chains: Floats,
    *,
    method: str,
    converged: bool,
    groups: Mapping[str, xr.Dataset],
    labels_of: Floats | None = None,
    known_counts: Counts | None = None,
    **attrs: Any,
) -> Fitted:
    """The fit for draws of z (chain, draw, parameter). Topics keep their order unless `labels_of` gives a point z.

    `known_counts` are those of a single draw, which save a pass over the people.
    """
    design, layout = model.design, Layout(model.design)
    reference = quantities.reference_bins(model.crude.observed)
    hidden = np.where(model.crude.observed < FEWEST_PEOPLE, np.nan, 1)[:, None]
    found: dict[str, list[Floats]] = {"loadings": [], "population_activation": [], "hazard": [], "covariate_effect": []}
    time = np.zeros((2, design.grid.count, design.n_topics))
    # A hazard stands midway between the sexes, except that only its own sex identifies a single-sex disease's.
    own_sex = sex_contrasts(design, design.single_sex[: len(design.diseases)])
    aligned = []
    draws = chains.reshape(-1, layout.size)
    for z, counts in [(draws[0], known_counts)] if known_counts else _aligned_draws(model, draws, labels_of):
        tables = layout.tables(z)
        aligned.append(z)
        time += counts.prior, counts.posterior
        found["loadings"].append(quantities.loadings(counts))
        found["population_activation"].append((quantities.mean_activation(counts.prior) * hidden)[reference])
        found["hazard"].append(expit(logit_hazards(design, tables, own_sex, reference).transpose(2, 0, 1)))
        found["covariate_effect"].append(tables.covariate - tables.covariate.mean(1, keepdims=True))

    n_chains, n_draws = chains.shape[:2]
    coords = {
        **design.coords,
        "sex": SEX_LEVELS,
        "chain": np.arange(n_chains),
        "draw": np.arange(n_draws),
        "reference_age": design.grid.ages[reference],
    }

    def by_draw(values: Mapping[str, Floats], dims: Mapping[str, tuple[str, ...]]) -> xr.Dataset:
        return xr.Dataset(
            {name: labelled(values[name], ("chain", "draw", *dims[name]), coords, name) for name in values}
        )

    identified = {
        name: np.reshape(each, (n_chains, n_draws, *each[0].shape)) for name, each in found.items() if each[0].size
    }
    theta, expected_u = quantities.mean_activation(time) * hidden
    aggregates = {
        "cases": ("disease", model.crude.cases),
        "weighted_cases": ("disease", model.crude.weighted_cases),
        "people": ("age", model.crude.observed * (model.crude.observed >= FEWEST_PEOPLE)),
        "person_time": ("topic", time[1].sum(0) / time[1].sum()),
        "theta": (("age", "topic"), theta),
        "expected_u": (("age", "topic"), expected_u),
        "age_and_sex_hazard": (("sex", "disease", "age"), baseline_hazards(model.crude, design)),
    }
    tree = xr.DataTree.from_dict(
        {
            "posterior": by_draw(identified, _IDENTIFIED_DIMS),
            "parameters": by_draw(layout.values(np.reshape(aligned, chains.shape)), layout.dims),
            "aggregates": xr.Dataset(aggregates, {dim: coords[dim] for dim in ("sex", "disease", "age", "topic")}),
            **groups,
        }
    )
    tree.attrs = {
        "method": method,
        "converged": int(converged),
        "people": model.survey.people,
        "codes_left_out": len(model.left_out),
        "cohort_digest": model.survey.digest,
        "dxtopics_version": __version__,
        **attrs,
    }
    return Fitted(design, tree, model)
