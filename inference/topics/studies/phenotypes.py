"""Scores as the phenotype file of PLINK 2 and REGENIE."""

import csv
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import PartitionedCohort
from dxtopics.cohort.writing import FORMULA
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.files import PathName, check_writable, replaced_atomically
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.studies.records import Cohorts
from dxtopics.inference.topics.studies.scores import scored
from dxtopics.models.topics.design import level_names

_NO_FAMILY, _LONGEST_HEADER = "0", 60
# These names promise a format that the genetics programs do not read.
_OTHER_FORMATS = (".csv", ".parquet", ".xlsx", ".gz")


def write_scores(
    fit: Fitted,
    path: PathName,
    cohort: Cohort | PartitionedCohort | None = None,
    *,
    inverse_normal: bool = False,
    family: str | None = None,
) -> None:
    """Write `scores` as a phenotype file for PLINK 2 (`--pheno`) and REGENIE (`--phenoFile`). It is person-level data.

    Its columns, separated by tabs, are `FID`, `IID`, `topic_0`, `topic_1` and so on, each followed by any name.

    Args:
        path: The file, such as `scores.pheno`.
        cohort: Any people, seen in training or not, in one cohort or in partitions.
        inverse_normal: As in `scores`.
        family: What the genotype files have as `FID`: by default the person's own id, as in UK Biobank; or "0"; or the
            name of a column of `cohort.people`.
    """
    check_phenotype_path(path)
    ids, scores = scored(fit, Cohorts(fit, cohort), inverse_normal, partial(_ids, family=family))
    values = pd.DataFrame(scores, ids.index, _headers(fit))
    if (empty := values.isna().all()).all():
        raise DxtopicsError("Nobody in the cohort has a disease of any topic. Read it with the fit's own codes.")
    if empty.any():
        warnings.warn(
            f"The file has no column for {', '.join(values.columns[empty])}. A topic has no score if it has no "
            "diseases of its own, as is usual for a quiet one, or if nobody here has any of them.",
            DxtopicsWarning,
            stacklevel=2,
        )
    with replaced_atomically(path, private=True) as draft:
        table = ids.join(values.loc[:, ~empty])
        table.to_csv(draft, sep="\t", index=False, float_format="%.6g", quoting=csv.QUOTE_NONE, lineterminator="\n")


def check_phenotype_path(path: PathName) -> None:
    """Refuse a path that cannot become a phenotype file."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise DxtopicsError(f"A phenotype file is plain text with tabs, not {suffix}. End its name in .pheno or .tsv.")
    check_writable(path)


def _headers(fit: Fitted) -> list[str]:
    """Both programs put a column's header into file names, and split lists of headers at commas and dashes."""
    named = (name if name == f"topic {k}" else f"topic {k} {name}" for k, name in enumerate(fit.topic_names))
    return ["_".join(re.findall("[A-Za-z0-9]+", name))[:_LONGEST_HEADER] for name in named]


def _ids(people: pd.DataFrame, family: str | None) -> pd.DataFrame:
    ids = pd.DataFrame({"FID": _families(people, family), "IID": people["person"]}).astype(str)
    for name in ("IID", "FID"):
        _check_ids(ids[name], name)
    return ids


def _families(people: pd.DataFrame, family: str | None) -> pd.Series:
    if family is None:
        return people["person"]
    if str(family) == _NO_FAMILY:
        return pd.Series(_NO_FAMILY, people.index)
    column = {name.casefold(): name for name in people}.get(str(family).casefold())
    if column is None:
        raise DxtopicsError(f"family (--family) must be 0 or a column of people ({', '.join(people)}), not {family!r}.")
    if missing := int(people[column].isna().sum()):
        raise DxtopicsError(f"Column {column!r} is empty for {missing:,} people. Give each the FID of their genotypes.")
    return pd.Series(level_names(people[column].tolist()), people.index)


def _check_ids(ids: pd.Series, name: str) -> None:
    """An id must match the genotypes letter for letter, so it can be neither quoted nor escaped."""
    unsafe = ids.str.contains(rf'\s|"|^#|^{FORMULA}') & ~ids.str.fullmatch(r"-\d+")
    if count := np.count_nonzero(unsafe):
        raise DxtopicsError(
            f"{count:,} ids for {name} hold a space or a quotation mark, or start with one of # = + - @, and a "
            "phenotype file cannot hold them safely. Use the ids of the genotype files."
        )
