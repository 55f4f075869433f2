"""Direct effects as hazard ratios."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import ndtri

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.intervals import Interval, check_interval
from dxtopics.models.topics.design import Column, Design
from dxtopics.models.topics.direct.factor import GROUP, Factor, members
from dxtopics.models.topics.direct.terms import LASTING, RECENT, count_features, count_sources

COVARIATE, DIAGNOSIS = "covariate", "diagnosis"
_COLUMNS = ["kind", "exposure_label", "disease_label", "per", "cases", "hazard_ratio", "lower", "upper"]
_COLUMNS += ["beyond_topics", "at_first", "lasting"]


def check_probability(interval: Interval) -> None:
    """Refuse "draws" as well as nonsense, for a result that is a table."""
    check_interval(interval)
    if interval == "draws":
        raise DxtopicsError("This table holds intervals, not draws. Pass a probability, such as interval=0.95.")


def factor_of(fit: Fitted) -> Factor:
    if (factor := Factor.of(fit.idata)) is None:
        raise DxtopicsError(
            "This fit has no direct effects: it was made with direct_effects=False, by an earlier dxtopics, or from "
            "under 10 people or diagnoses. To add them, call dx.fit(model, start=fit)."
        )
    return factor


def units_of(column: Column) -> list[str]:
    """What an effect of each term of a number, or of a category with two levels, is for."""
    if column.levels:
        return [f"against {column.levels[0]}"]
    return [f"standard deviation ({column.sd:.3g})", f"against the mean ({column.mean:.3g})"][: len(column.terms)]


def direct_effects(fit: Fitted, interval: float | None = 0.95) -> pd.DataFrame:
    """Hazard ratios for each disease: of every covariate, and of every earlier diagnosis beyond what topics explain.

    There is one row an `exposure` and `disease`, if at least 10 people stand behind it. Covariates come first, and then
    diagnoses, the most surely raised first. All are adjusted for age, sex, strata, covariates and history.

    Returns:
        `kind` is "covariate" or "diagnosis", and `per` says what the ratio is for. `cases` counts the disease's cases,
        or for a diagnosis those who had it before. `hazard_ratio` has its interval in `lower` and `upper`. For a
        covariate it is the whole effect, unshrunk, as a Cox model would give it. For a diagnosis it is shrunk toward
        1, and averaged over follow-up; `at_first` and `lasting` are its values just after the diagnosis and many years
        later. `beyond_topics` is the shrunk ratio by which predictions multiply the topics' hazard.
    """
    check_probability(interval)
    factor, group = factor_of(fit), fit.idata[GROUP].to_dataset()
    diagnoses = _diagnoses(fit.design, factor, group)
    parts = [diagnoses.iloc[np.argsort(2 * np.sqrt(diagnoses["variance"]) - diagnoses["estimate"], kind="stable")]]
    if "whole" in group:
        parts.insert(0, _covariates(fit, factor, group))
    table, labels = pd.concat(parts), dict(zip(fit.design.codes, fit.design.labels, strict=True))
    margin = ndtri((1 + (interval or 0)) / 2) * np.sqrt(table["variance"])
    table = table.assign(
        disease_label=table["disease"].map(labels),
        hazard_ratio=np.exp(table["estimate"]),
        lower=np.exp(table["estimate"] - margin),
        upper=np.exp(table["estimate"] + margin),
    )
    table = table.set_index(["exposure", "disease"])[_COLUMNS]
    table.attrs["interval"] = interval
    return table if interval else table.drop(columns=["lower", "upper"])


def _diagnoses(design: Design, factor: Factor, group: xr.Dataset) -> pd.DataFrame:
    earlier, later, fade = (group[name].to_numpy() for name in ("earlier", "later", "typical_fade"))
    terms, inside = factor.terms, members(factor.terms)

    def summed(values: Floats, timescale: int) -> Floats:
        """(link,): the sum over the pair's own cell and those of the groups above it."""
        cells = csr_array((values, (factor.source, factor.target)), (count_sources(terms), len(terms.parent)))
        by_code = inside[:, codes].T @ cells[count_features(terms) + timescale :: 2] @ inside[:, diseases]
        return np.asarray(by_code.toarray()[row, column])

    (codes, row), (diseases, column) = (np.unique(each, return_inverse=True) for each in (earlier, later))
    lasting, recent = summed(factor.effect, LASTING), summed(factor.effect, RECENT)
    variance = summed(factor.variance, LASTING) + fade**2 * summed(factor.variance, RECENT)
    return pd.DataFrame(
        {
            "exposure": np.array(design.codes)[earlier],
            "disease": np.array(design.codes)[later],
            "kind": DIAGNOSIS,
            "exposure_label": np.array(design.labels)[earlier],
            "per": "against not having had it",
            "cases": group["people"].to_numpy(),
            "estimate": lasting + fade * recent,
            "variance": (variance + 2 * fade * summed(factor.covariance, RECENT)).clip(0),
            "beyond_topics": np.exp(lasting + fade * recent),
            "at_first": np.exp(lasting + recent),
            "lasting": np.exp(lasting),
        }
    )


def _covariates(fit: Fitted, factor: Factor, group: xr.Dataset) -> pd.DataFrame:
    design, acting = fit.design, factor.terms.covariates
    names = np.array(design.coords["covariate"])[acting]
    # For three levels or more, each term holds its level's name until it is known which one is the reference.
    units = np.array([unit for each in design.covariates for unit in _levels_or_units(each)])[acting]
    per = [
        unit if at < 0 else f"against {units[at]}" for unit, at in zip(units, group["reference"].values, strict=True)
    ]
    term, disease = np.nonzero(group["whole"].notnull().to_numpy().T)
    return pd.DataFrame(
        {
            "exposure": names[term],
            "disease": np.array(design.codes)[disease],
            "kind": COVARIATE,
            "exposure_label": names[term],
            "per": np.array(per)[term],
            "cases": fit.idata["aggregates"]["cases"].to_numpy()[disease],
            "estimate": group["whole"].to_numpy()[disease, term],
            "variance": group["whole_variance"].to_numpy()[disease, term],
            "beyond_topics": np.exp(group["direct"].to_numpy()[disease, term]),
        }
    )


def _levels_or_units(column: Column) -> list[str]:
    return list(column.levels) if len(column.levels) > 2 else units_of(column)
