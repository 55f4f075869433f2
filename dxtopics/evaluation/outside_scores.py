"""Scores from elsewhere, such as QRISK or another fit, lined up with a cohort's people."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dxtopics.arrays import Floats
from dxtopics.cohort import by_person_id
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.result import BASELINE, MODEL, TREAT_ALL


def align_scores(
    scores: object, people: pd.DataFrame, outcomes: Sequence[str], horizons: Floats, *, one_landmark: bool
) -> dict[str, dict[str, Floats]]:
    """For each score by name, the result of `_align`."""
    scores = {} if scores is None else scores
    if not isinstance(scores, Mapping) or {MODEL, BASELINE, TREAT_ALL} & scores.keys():
        raise DxtopicsError(
            f"scores maps names other than {MODEL!r}, {BASELINE!r} and {TREAT_ALL!r} to scores: {{'QRISK': 'qrisk'}}."
        )
    for name, given in scores.items():
        parts = given.values() if isinstance(given, Mapping) else [given]
        if not one_landmark and any(isinstance(part, xr.DataArray) and "at_age" in part.coords for part in parts):
            raise DxtopicsError(f"The score {name!r} was predicted from one age, so evaluate it at that age alone.")
    return {str(name): _align(name, given, people, outcomes, horizons) for name, given in scores.items()}


def _align(
    name: str, given: object, people: pd.DataFrame, outcomes: Sequence[str], horizons: Floats
) -> dict[str, Floats]:
    """For each outcome that a score covers, its values (person, horizon), NaN where someone has none."""
    what = f"The score {name!r}"
    if isinstance(given, xr.DataArray) and "disease" in given.dims:
        by_outcome: Mapping[str, object] = _from_risks(what, given, people, horizons)
    elif isinstance(given, pd.DataFrame):
        table = by_person_id(people, given.set_index("person") if "person" in given else given, what)
        by_outcome = {column: values.to_numpy() for column, values in table.items()}
    elif isinstance(given, Mapping):
        if unknown := [key for key in given if str(key) not in outcomes]:
            raise DxtopicsError(f"{what} is for {unknown[0]!r}, which is not among the outcomes being evaluated.")
        by_outcome = given
    else:
        by_outcome = dict.fromkeys(outcomes, _numbers(what, given, people, horizons))
    wanted = set(outcomes)
    aligned = {
        str(outcome): _numbers(what, values, people, horizons)
        for outcome, values in by_outcome.items()
        if str(outcome) in wanted
    }
    if not aligned:
        raise DxtopicsError(f"{what} has no column for any outcome being evaluated, such as {outcomes[0]!r}.")
    return aligned


def _from_risks(what: str, risks: xr.DataArray, people: pd.DataFrame, horizons: Floats) -> dict[str, Floats]:
    risks = risks.sel(bound="estimate") if "bound" in risks.dims else risks
    if set(risks.dims) != {"person", "disease", "horizon"} or not np.isin(horizons, risks["horizon"]).all():
        raise DxtopicsError(f"{what} needs the axes person, disease and horizon, with every horizon being evaluated.")
    ids = pd.Index(risks["person"].to_numpy(), name="person")
    rows = by_person_id(people, pd.Series(np.arange(len(ids)), ids), what)
    values = risks.sel(horizon=horizons).transpose("disease", "person", "horizon").to_numpy()
    values = np.where(rows.notna().to_numpy()[:, None], values[:, rows.fillna(0).to_numpy(int)], np.nan)
    return dict(zip(risks["disease"].to_numpy(), values, strict=True))


def per_person(what: str, given: object, people: pd.DataFrame) -> pd.Series | NDArray[np.generic]:
    """Values in the order of `people`: a column by name, anything that is labelled by person id, or one value a row."""
    if isinstance(given, str):
        columns = {name.casefold(): name for name in people}
        if given.casefold() not in columns:
            raise DxtopicsError(f"{what} names {given!r}, which is not a column of people: {', '.join(people)}.")
        return people[columns[given.casefold()]]
    if isinstance(given, xr.DataArray) and "person" in given.dims:
        given = given.squeeze([dim for dim, size in given.sizes.items() if size == 1 and dim != "person"])
        given = given.transpose("person", ...).to_pandas() if given.ndim <= 2 else given
    if isinstance(given, Mapping):
        given = pd.Series(given).rename_axis("person")
    if isinstance(given, pd.DataFrame):
        given = (given.set_index("person") if "person" in given else given).squeeze(axis=1)
    if isinstance(given, pd.Series | pd.DataFrame):
        return by_person_id(people, given, what)
    values = pd.Series(given) if isinstance(given, pd.Categorical) else np.asarray(given)
    if values.shape[:1] != (len(people),):
        raise DxtopicsError(
            f"{what} has {values.size:,} values for {len(people):,} people. Give a Series by person id."
        )
    return values


def _numbers(what: str, given: object, people: pd.DataFrame, horizons: Floats) -> Floats:
    """(person, horizon)."""
    if isinstance(given, xr.DataArray) and "horizon" in given.dims and np.isin(horizons, given["horizon"]).all():
        given = given.sel(horizon=horizons)
    values = per_person(what, given, people)
    try:
        numbers = np.asarray(values, dtype=float).reshape(len(people), -1)
    except (TypeError, ValueError):
        raise DxtopicsError(f"{what} must be numbers, with higher values for higher risk.") from None
    if numbers.shape[1] not in (1, len(horizons)):
        raise DxtopicsError(f"{what} has {numbers.shape[1]:,} values a person. Give one, or one for each horizon.")
    return np.broadcast_to(numbers, (len(people), len(horizons)))
