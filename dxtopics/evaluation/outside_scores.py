"""Scores from elsewhere, such as QRISK or another fit, lined up with a cohort's people."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.people.landmark import by_person_id
from dxtopics.models.topics.priors import Floats


def align_score(
    name: str, given: Any, people: pd.DataFrame, outcomes: Sequence[str], horizons: Floats
) -> dict[str, Floats]:
    """For each outcome that a score covers, its values (person, horizon), NaN where someone has none."""
    what = f"The score {name!r}"
    if isinstance(given, xr.DataArray):
        by_outcome: Mapping[Any, Any] = _from_risks(what, given, people, horizons)
    elif isinstance(given, pd.DataFrame):
        table = by_person_id(people, given.set_index("person") if "person" in given else given, what)
        by_outcome = {column: values.to_numpy() for column, values in table.items()}
    elif isinstance(given, Mapping):
        if unknown := [key for key in given if str(key) not in outcomes]:
            raise DxtopicsError(f"{what} is for {unknown[0]!r}, which is not among the outcomes being evaluated.")
        by_outcome = given
    else:
        by_outcome = dict.fromkeys(outcomes, _numbers(what, given, people))
    wanted = set(outcomes)
    aligned = {
        str(outcome): np.broadcast_to(_numbers(what, values, people), (len(people), len(horizons)))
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


def _numbers(what: str, given: Any, people: pd.DataFrame) -> Floats:
    """(person, 1 or horizon), from a column's name, a Series by id, or one value a row."""
    if isinstance(given, str):
        columns = {name.casefold(): name for name in people}
        if given.casefold() not in columns:
            raise DxtopicsError(f"{what} names {given!r}, which is not a column of people: {', '.join(people)}.")
        given = people[columns[given.casefold()]]
    elif isinstance(given, pd.Series):
        given = by_person_id(people, given, what)
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise DxtopicsError(f"{what} must be numbers, with higher values for higher risk.") from None
    if values.shape[:1] != (len(people),):
        raise DxtopicsError(
            f"{what} has {values.size:,} values for {len(people):,} people. Give a Series by person id."
        )
    return values.reshape(len(people), -1)
