"""Risks as long tables."""

import numpy as np
import pandas as pd
import xarray as xr

from dxtopics.inference.topics.results.intervals import BOUNDS


def risk_table(risks: xr.DataArray) -> pd.DataFrame:
    """One row a person, disease and horizon: `at_age`, `risk`, and `lower` and `upper` if there are bounds."""
    n_people, n_outcomes, n_horizons = risks.shape[:3]
    person, outcome, horizon = np.indices((n_people, n_outcomes, n_horizons), dtype=np.int32).reshape(3, -1)
    values = risks.to_numpy().reshape(len(person), -1)
    return pd.DataFrame(
        {
            "person": pd.Categorical.from_codes(person, risks["person"].to_numpy()),
            "disease": pd.Categorical.from_codes(outcome, risks["disease"].to_numpy()),
            "at_age": risks["at_age"].to_numpy()[person],
            "horizon": risks["horizon"].to_numpy()[horizon],
            **dict(zip(("risk", *BOUNDS[1:]), values.T, strict=False)),
        }
    )
