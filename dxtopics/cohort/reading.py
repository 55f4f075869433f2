"""Read a cohort from clean tables with ages."""

import os
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.cohort.cohort import SEXES, Cohort


def _load(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.copy()
    if os.fspath(source).endswith(".parquet"):
        return pd.read_parquet(source)
    return pd.read_csv(source, dtype={"person": str, "code": str})


def read_cohort(diagnoses: Any, people: Any) -> Cohort:
    """Read diagnoses (`person`, `code`, `age`) and people (`person`, `entry_age`, `exit_age`, ...)."""
    rows, table = _load(diagnoses), _load(people).reset_index(drop=True)
    table["person"] = table["person"].astype(str)
    for name in table.columns.drop("person"):
        kind = float if pd.api.types.is_numeric_dtype(table[name]) else "category"
        table[name] = table[name].astype({"died": bool, "sex": pd.CategoricalDtype(SEXES)}.get(name, kind))
    row = pd.Index(table["person"]).get_indexer(rows["person"].astype(str))
    rows = pd.DataFrame({"person": row, "code": rows["code"].astype(str).array, "age": rows["age"].to_numpy(float)})
    rows = rows[(row >= 0) & (rows["age"] <= np.asarray(table["exit_age"])[row])]
    rows = rows.sort_values(["person", "age", "code"]).drop_duplicates(["person", "code"], ignore_index=True)
    person = pd.Categorical.from_codes(rows["person"], pd.Index(table["person"]))
    return Cohort(table, rows.assign(person=person, code=rows["code"].astype("category")))
