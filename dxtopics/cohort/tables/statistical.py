"""The files of Stata, SAS and R, each read whole into a DataFrame."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.errors import DxtopicsError

PROGRAMS = {".dta": "Stata", ".sas7bdat": "SAS", ".rds": "R", ".rda": "R", ".rdata": "R"}


def read_frame(path: Path, what: str) -> pd.DataFrame:
    """Read the table of `what`. Dates come as dates, and labelled numbers and factors as their labels."""
    program = PROGRAMS[path.suffix.lower()]
    try:
        if program == "Stata":
            return pd.read_stata(path)
        if program == "SAS":
            import pyreadstat  # pandas misreads the SAS files that R writes

            return pyreadstat.read_sas7bdat(path, dates_as_pandas_datetime=True)[0]
        objects = _read_r(path)
    except MemoryError:
        raise
    except Exception as error:  # These parsers fail on a damaged file in any number of ways.
        raise DxtopicsError(
            f"{path} is not a {program} file that can be read ({type(error).__name__}). "
            "Save the table as CSV or Parquet."
        ) from error
    frames = {str(name): table for name, table in objects.items() if isinstance(table, pd.DataFrame)}
    named = [table for name, table in frames.items() if name.casefold() == what] or list(frames.values())
    if len(named) != 1:
        raise DxtopicsError(f"{path} must hold one data frame, or one named {what!r}, but it has {len(frames)}.")
    return named[0]


def _read_r(path: Path) -> Mapping[str, object]:
    import rdata

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": _r_dates, "POSIXct": _r_times}
    with warnings.catch_warnings():
        # A tibble or a data.table is read as the data frame that it also is.
        warnings.filterwarnings("ignore", "Missing constructor for R class|Unknown encoding")
        if path.suffix.lower() == ".rds":
            return {path.stem: rdata.read_rds(path, constructor_dict=classes, default_encoding="utf-8")}
        return rdata.read_rda(path, constructor_dict=classes, default_encoding="utf-8")


def _r_dates(days: ArrayLike, _attributes: Mapping[str, ArrayLike]) -> object:
    return _since_1970(days, "D").to_numpy()


def _r_times(seconds: ArrayLike, attributes: Mapping[str, ArrayLike]) -> object:
    zone = str(np.ravel(attributes.get("tzone", ""))[0]) or "UTC"
    return _since_1970(seconds, "s").tz_localize("UTC").tz_convert(zone).tz_localize(None).to_numpy()


def _since_1970(numbers: ArrayLike, unit: str) -> pd.DatetimeIndex:
    values = np.ma.asarray(numbers, dtype=float).filled(np.nan)
    known = np.isfinite(values)
    moments = np.floor(np.where(known, values, 0)).astype(np.int64).astype(f"datetime64[{unit}]")
    return pd.DatetimeIndex(moments).where(known)
