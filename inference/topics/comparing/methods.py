"""EM, ADVI and NUTS on one model, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.comparing.comparison import check_held_out, compare
from dxtopics.inference.topics.draft import source_em
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.fitting import METHODS, fit, fitter
from dxtopics.inference.topics.interrupts import finished
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.alignment import agreement, best_order
from dxtopics.inference.topics.results.intervals import check_interval
from dxtopics.models.topics.model import TopicModel

# The draft EM is dense in people × diseases × ages, and rarely meets its threshold; its β settles within these steps.
_SMALL_COHORT_CELLS, _SOURCE_ITERATIONS = 5_000_000, 100


@dataclass(frozen=True, repr=False)
class MethodComparison:
    """The result of `compare_methods`. Topics have the same labels throughout.

    Attributes:
        fits: The fit by each method.
        table: By method: `seconds`, including the EM fit that ADVI and NUTS start from; `converged`; the held-out
            log-likelihood `per_person`, its `diff_per_person` from the best and that one's standard error
            `dse_per_person`; the median widths of the intervals, `loading_width` and `log_hazard_width` (at the
            quartiles of age); and `agreement`, the share of diagnoses given the same topic as by the last method.
        hazards: `Fit.hazards` with intervals, and a first axis `fit` that names the method.
        loadings: `Fit.loadings`, likewise.
        source_hazards: (topic, disease, age), β from `source_em`. None unless the cohort is small.
    """

    fits: dict[str, Fit]
    table: pd.DataFrame
    hazards: xr.DataArray
    loadings: xr.DataArray
    source_hazards: xr.DataArray | None

    def __repr__(self) -> str:
        return str(self.table.round(4).to_string())

    def _repr_html_(self) -> str:
        return str(self.table.round(4).to_html())


def compare_methods(
    model: TopicModel,
    test: Cohort,
    *,
    methods: Sequence[str] = ("em", "advi", "nuts"),
    interval: float = 0.9,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> MethodComparison:
    """Fit one model by several methods, and set their estimates, intervals, held-out fit and time side by side.

    Args:
        model: The model. All methods share one EM fit's prior scales and topic labels.
        test: Held-out people.
        methods: Leave out "nuts" for a large model.
        interval: The probability of the intervals. EM's are Laplace intervals.
        options: Each method's options, as in `{"nuts": {"draws": 500}}`.
        seed: For every fit.
        progress: Whether to show progress bars.
    """
    if not isinstance(model, TopicModel):
        raise DxtopicsError(f"compare_methods needs a TopicModel, not a {type(model).__name__}.")
    methods, options = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods)), options or {}
    if not methods:
        raise DxtopicsError(f"methods= is empty. Choose from {', '.join(METHODS)}.")
    for method in {*methods, *options}:
        fitter(method, options.get(method, ()))
    check_interval(interval)
    check_held_out(test, model.survey.digest, model)

    mode = finished(fit(model, "em", seed=seed, progress=progress, **options.get("em", {})))

    def fit_by(method: Any) -> Fit:
        given = {"start": mode, **options.get(method, {})}
        return mode if method == "em" else fit(model, method, seed=seed, progress=progress, **given).aligned_to(mode)

    fits = {method: fit_by(method) for method in methods}
    # An axis named "method" could not be selected on: that is a keyword of xarray's own `sel`.
    names = pd.Index(methods, name="fit")
    hazards, loadings = (
        xr.concat([estimate(each, interval) for each in fits.values()], names, combine_attrs="drop_conflicts")
        for estimate in (Fit.hazards, Fit.loadings)
    )
    held_out = compare(fits, test).loc[methods]
    at_quartiles = hazards.isel(age=quantities.reference_bins(model.crude.observed))
    table = pd.DataFrame(
        {
            "seconds": [sum(one.idata.attrs["seconds"] for one in {each, mode}) for each in fits.values()],
            "converged": [each.converged for each in fits.values()],
            "per_person": held_out["per_person"],
            "diff_per_person": held_out["diff_per_person"],
            "dse_per_person": held_out["dse"] / len(test),
            "loading_width": _median_width(loadings),
            "log_hazard_width": _median_width(xr.ufuncs.log(at_quartiles.where(at_quartiles > 0))),
            "agreement": [agreement(fits[methods[-1]].shared_cases, each.shared_cases) for each in fits.values()],
        },
        index=names.rename("method"),
    )
    return MethodComparison(fits, table, hazards, loadings, _source_hazards(model, mode, seed))


def _median_width(bounds: xr.DataArray) -> Floats:
    width = bounds.sel(bound="upper") - bounds.sel(bound="lower")
    return np.asarray(np.nanmedian(width.to_numpy().reshape(width.sizes["fit"], -1), axis=1))


def _source_hazards(model: TopicModel, mode: Fit, seed: int) -> xr.DataArray | None:
    design = model.design
    cells = model.survey.people * len(design.diseases) * design.grid.count
    if cells > _SMALL_COHORT_CELLS or not isinstance(model.source, Cohort):
        return None
    found = source_em(model, max_iterations=_SOURCE_ITERATIONS, seed=seed)
    cases = (found["beta"] * found["theta"].sum("person")).sum("time").to_numpy()
    order = best_order(mode.shared_cases[:, : cases.shape[1]], cases)
    beta = found["beta"].isel(topic=order).assign_coords(topic=np.sort(order))
    return beta.swap_dims(time="age").drop_vars("time").rename("hazard").assign_attrs(found.attrs)
