"""Subtypes: the topic behind each first diagnosis, and one disease split by topic."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.cohort.partitions import PartitionedCohort
from dxtopics.cohort.writing import table_format, write_table
from dxtopics.errors import DxtopicsError
from dxtopics.files import PathName
from dxtopics.inference.topics.results.descriptions import topic_titles
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.studies.chances import Records, likeliest_forms
from dxtopics.inference.topics.studies.forms import Forms, forms_of
from dxtopics.inference.topics.studies.records import Cohorts, records_of
from dxtopics.models.topics.design import FEWEST_PEOPLE
from dxtopics.models.topics.people import landmark
from dxtopics.models.topics.people.at_risk import eligible_codes, sex_numbers
from dxtopics.models.topics.people.shard import run_starts

OTHER = "other"
_DIAGNOSES_AT_ONCE = 200_000

type Diseases = Iterable[str] | str | None


def attribute(fit: Fitted, cohort: Cohort | None = None, *, diseases: Diseases = None) -> pd.DataFrame:
    """One row for each first diagnosis, history too: `person`, `code`, `age`, its likeliest `topic`, and `probability`.

    `topic_name` follows them. All of a person's other diagnoses are evidence, later ones too, so the result is no input
    for a prediction. Nobody's covariates enter. The choice is among the topics that the disease comes from, which are
    never quiet, background or faded ones, so a disease of one topic has the probability 1. The topic is missing for a
    code that is not one of the model's diseases.

    Args:
        cohort: Any people, seen in training or not.
        diseases: Give only the rows of these codes or labels. The other diagnoses are still evidence.
    """
    cohort = records_of(fit, cohort)
    return _table(fit, cohort, *map(np.concatenate, zip(*_runs(fit, forms_of(fit), cohort, diseases), strict=True)))


def write_attributions(
    fit: Fitted, path: PathName, cohort: Cohort | PartitionedCohort | None = None, *, diseases: Diseases = None
) -> None:
    """Stream the rows of `attribute` to a CSV or Parquet file, which then holds person-level data.

    A cohort in partitions is read one partition at a time, so it may be of any size.
    """
    table_format(path)
    chosen = diseases if diseases is None or isinstance(diseases, str) else list(diseases)
    parts, forms = Cohorts(fit, cohort), forms_of(fit)
    write_table((_table(fit, part, *run) for part in parts for run in _runs(fit, forms, part, chosen)), path)


def _table(fit: Fitted, cohort: Cohort, rows: Ints, topic: Ints, probability: Floats) -> pd.DataFrame:
    table = cohort.diagnoses[["person", "code", "age"]].iloc[rows].reset_index(drop=True)
    names = pd.Categorical.from_codes(topic, pd.Index(fit.topic_names))
    return table.assign(topic=pd.arrays.IntegerArray(topic, topic < 0), probability=probability, topic_name=names)


def _runs(fit: Fitted, forms: Forms, cohort: Cohort, diseases: Diseases) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For some people at a time: rows of `cohort.diagnoses`, their topics (or −1) and those topics' probabilities."""
    design, grid, diagnoses = fit.design, fit.design.grid, cohort.diagnoses
    sex, eligible = sex_numbers(landmark.people_of(cohort)), eligible_codes(cohort, design, with_death=False)
    lookup = pd.Index(design.codes).get_indexer(diagnoses["code"].cat.categories)
    persons, codes = (diagnoses[name].cat.codes.to_numpy() for name in ("person", "code"))
    is_asked = np.full(len(lookup), True) if diseases is None else np.isin(lookup, _positions(fit, diseases))
    total_rates = np.ascontiguousarray((eligible[:, : len(design.diseases)] @ forms.rates).swapaxes(0, 1))
    # A run ends with a person's last diagnosis.
    cuts = np.unique(persons.searchsorted(persons[_DIAGNOSES_AT_ONCE::_DIAGNOSES_AT_ONCE]))
    for start, stop in zip([0, *cuts], [*cuts, len(persons)], strict=True):
        person, code, asked = persons[start:stop], lookup[codes[start:stop]], is_asked[codes[start:stop]]
        known = (code >= 0) & eligible[sex[person], code]
        wanted = asked & (code < len(design.diseases))
        age = diagnoses["age"].to_numpy()[start:stop][known].clip(0, grid.end)
        people, counts = np.unique(person[known], return_counts=True)
        onset = np.ceil(grid.position(age)).astype(int) - 1
        records = Records(run_starts(counts), sex[people], code[known], onset, wanted[known])
        topic, probability = np.full(len(code), -1, np.int16), np.full(len(code), math.nan)
        topic[known], probability[known] = likeliest_forms(forms, total_rates, records)
        yield start + np.flatnonzero(asked), topic[asked], probability[asked]


def _positions(fit: Fitted, diseases: Iterable[str] | str) -> list[int]:
    positions = landmark.disease_positions(fit.design, diseases)
    if fit.design.has_death and positions == [len(fit.design.diseases) - 1]:
        raise DxtopicsError("A death is not a diagnosis, so it is not attributed to a topic. Name a disease.")
    return positions


def subtypes(
    fit: Fitted, disease: Iterable[str] | str, cohort: Cohort | None = None, *, min_cases: int = FEWEST_PEOPLE
) -> pd.DataFrame:
    """One disease split by the likeliest topic of each case: one row a topic, the largest first.

    The columns are the `cases`, their `share`, their mean `probability`, the quartiles of their age at onset, and the
    topic's `name`.

    Args:
        disease: A code or label. With several, or a pattern, each person counts once, at the first of them.
        cohort: Any people, seen in training or not.
        min_cases: Topics with fewer cases are pooled in a last row, "other", which is never smaller than this either.
    """
    cases = first_cases(fit, disease, cohort, min_cases)
    groups = cases.groupby(pooled(cases["topic"], min_cases), observed=True)
    table = groups.agg(cases=("age", "size"), probability=("probability", "mean"))
    table.insert(1, "share", table["cases"] / len(cases))
    table[["age_q1", "age_median", "age_q3"]] = groups["age"].quantile(np.array([0.25, 0.5, 0.75])).unstack()
    names = dict(enumerate(topic_titles(fit)))
    return table.assign(name=[names.get(topic, "other topics") for topic in table.index])


def first_cases(fit: Fitted, disease: Iterable[str] | str, cohort: Cohort | None, min_cases: int) -> pd.DataFrame:
    """The rows of `attribute` for each person's first of these diseases."""
    cases = attribute(fit, cohort, diseases=disease).dropna().drop_duplicates("person")
    if len(cases) < max(min_cases, 1):
        raise DxtopicsError(f"The cohort has fewer than {max(min_cases, 1)} cases of {disease!r}, too few to split.")
    return cases


def pooled(topics: pd.Series, min_cases: int, most: int | None = None) -> pd.Series:
    """Each case's topic, or `OTHER` if that has too few cases or is not among the `most` largest. Largest first."""
    counts = topics.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts[counts >= min_cases].iloc[:most]
    if 0 < len(topics) - kept.sum() < min_cases:
        kept = kept.iloc[:-1]
    position = kept.index.get_indexer(pd.Index(topics)) % (len(kept) + 1)
    return pd.Series(
        pd.Categorical.from_codes(position, pd.Index([*map(int, kept.index), OTHER])), topics.index, name="topic"
    )
