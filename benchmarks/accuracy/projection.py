"""Project ten years of cases from age 60 for held-out people, and count how often the 95% intervals hold the truth.

The cohort has 500 planted codes, or is Delphi's synthetic one if DATA names its folder. Nobody in either is censored
before 70, so the cases that followed can simply be counted.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import make_cohort

import dxtopics as dx

AGE, YEARS = 60, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    if folder := parser.parse_args().data:
        cohort = dx.read_cohort(folder / "diagnoses.csv.gz", folder / "people.csv")
    else:
        people, diagnoses, _ = make_cohort(20_000, 500, 19, seed=0, per_person=12)
        cohort = dx.read_cohort(diagnoses, people[people["exit_age"] >= AGE + YEARS])
    train, test = cohort.split(0.5)
    fit = dx.fit(dx.TopicModel(train, 20), restarts=0)
    fit.draws.for_intervals(1)
    began = time.process_time()
    table = dx.project(fit, test, AGE, YEARS).query("disease != 'death' and people > 0")
    print(f"{len(test):,} people, {table['disease'].nunique()} diseases: {time.process_time() - began:.0f} CPU-seconds")

    counts = pd.crosstab(test.diagnoses["code"], np.ceil(test.diagnoses["age"] - AGE))
    counts = counts.reindex(index=table["disease"].unique(), columns=range(1, YEARS + 1), fill_value=0)
    for name, found in (("cases", counts), ("cumulative", counts.cumsum(axis=1))):
        actual = found.to_numpy().ravel()
        inside = (table[f"{name}_lower"] <= actual) & (actual <= table[f"{name}_upper"])
        common = table[name] >= 20
        print(
            f"{name}: observed/expected {actual.sum() / table[name].sum():.3f}; inside the interval {inside.mean():.1%}"
            f", and {inside[common].mean():.1%} of the {common.sum():,} with 20 or more expected"
        )


if __name__ == "__main__":
    main()
