"""Cohorts with known direct effects, on top of the planted clusters."""

import numpy as np
import pandas as pd
from planted import make_cohort

import dxtopics as dx

TARGET = "target"


def _with_target(table, diagnoses, onset):
    """The cohort with one more disease, at these ages."""
    rows = pd.DataFrame({"person": table["person"], "code": TARGET, "age": onset})
    return dx.read_cohort(pd.concat([diagnoses, rows[rows["age"] <= table["exit_age"]]]), table)


def scored_cohort(people, diseases, clusters, seed, ratio=1.6, entry=30.0, per_person=8, rate=0.003):
    """A column `prs` multiplies the hazard of one disease by `ratio` a standard deviation, and does nothing else."""
    table, diagnoses, _ = make_cohort(people, diseases - 1, clusters, seed, per_person)
    rng = np.random.default_rng([seed, 1])
    table = table.assign(prs=rng.normal(size=people), entry_age=entry)
    # The hazard is `rate` at 60, and rises by 5% a year from 30.
    scale = rate * np.exp(-1.5) / 0.05 * ratio ** table["prs"]
    return _with_target(table, diagnoses, 30 + np.log1p(rng.exponential(size=people) / scale) / 0.05)


def linked_cohort(people, diseases, clusters, seed, ratio=3.0, earlier="D0000", rate=0.004):
    """One disease has a flat hazard, which is `ratio` times as high from the birthday after another."""
    table, diagnoses, _ = make_cohort(people, diseases - 1, clusters, seed, per_person=4)
    since = np.ceil(diagnoses[diagnoses["code"] == earlier].set_index("person")["age"].reindex(table["person"]))
    since, onset = since.fillna(np.inf).to_numpy(), 30 + np.random.default_rng([seed, 1]).exponential(1 / rate, people)
    return _with_target(table, diagnoses, np.minimum(onset, onset / ratio + since * (1 - 1 / ratio)))


def examined_cohort(people, seed, diseases=6, rate=0.02, backlog=0.05, delay=0.7):
    """People enter at 40 to 60. Beside a flat hazard, a backlog of each disease is found after an exponential delay."""
    rng, shape = np.random.default_rng(seed), (people, diseases)
    entry, found = (
        rng.uniform(40, 60, people),
        np.where(rng.random(shape) < backlog, rng.exponential(delay, shape), np.inf),
    )
    years = np.minimum(rng.exponential(1 / rate, shape), found)
    person, code = np.nonzero(years < 12)
    diagnoses = pd.DataFrame(
        {"person": person, "code": [f"D{d}" for d in code], "age": entry[person] + years[person, code]}
    )
    return dx.read_cohort(
        diagnoses, pd.DataFrame({"person": range(people), "entry_age": entry, "exit_age": entry + 12})
    )
