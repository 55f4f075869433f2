"""Scores and subtypes against a planted truth: specificity, power, calibration, accuracy, time and memory.

Last comes the stability of 24 topics that are fitted to 20 clusters in 40,000 people.
"""

import argparse
import tempfile
from pathlib import Path

import cohorts  # noqa: F401
import numpy as np
import pandas as pd
from measuring import isolated, timed_with_processor
from scipy.stats import norm
from study_cohorts import Study, planted_study, topics_of_clusters, z_scores

import dxtopics as dx
from accuracy.subtypes import accuracy, attributed

GENOME_WIDE = norm.isf(5e-8 / 2)


def read(study: Study, **options: float) -> dx.Cohort:
    return dx.read_cohort(study.diagnoses[["person", "code", "age"]], study.people, **options)


def association(fit: dx.Fit, study: Study, cohort: dx.Cohort, name: str) -> None:
    own, variant = topics_of_clusters(fit, study.clusters)[0], study.people["variant"]
    best = z_scores(variant, np.bincount(study.diagnoses.query("cluster == 0")["person"], minlength=len(variant)))[0]
    for inverse_normal in (False, True):
        z = z_scores(cohort.people["variant"], fit.scores(cohort, inverse_normal=inverse_normal))
        others = pd.Series(z).drop(own).abs().dropna()
        print(
            f"{name}{', inverse normal' * inverse_normal}: z {z[own]:.1f} in its own topic, {z[own] / best:.1%} of a "
            f"true count's; significant in the other topics {list(others.index[others > GENOME_WIDE])}; "
            f"their largest |z| {others.nlargest(2).round(1).to_dict()}"
        )


def null_variants(fit: dx.Fit, study: Study, cohort: dx.Cohort) -> None:
    rng, size = np.random.default_rng(0), len(cohort)
    variant = rng.binomial(2, 0.3, size)
    exit_ = study.people["exit_age"] - 2 * variant - rng.uniform(0, 5, size)
    seen = study.diagnoses[study.diagnoses["age"] <= exit_.to_numpy()[study.diagnoses["person"]]]
    shorter = read(study._replace(people=study.people.assign(exit_age=exit_, variant=variant), diagnoses=seen))
    for inverse_normal in (False, True):
        scores = fit.scores(cohort, inverse_normal=inverse_normal).dropna("topic").to_numpy()
        scores = (scores - scores.mean(0)) / scores.std(0)
        variants = (rng.binomial(2, rng.uniform(0.01, 0.5), size) for _ in range(300))
        z = np.concatenate([each @ scores / each.std() / np.sqrt(size) for each in variants])
        lost = z_scores(shorter.people["variant"], fit.scores(shorter, inverse_normal=inverse_normal).dropna("topic"))
        print(
            f"null variants{', inverse normal' * inverse_normal}: {np.mean(abs(z) > norm.isf(0.025)):.2%} of "
            f"{len(z):,} tests at p < 0.05, inflation {np.median(z**2) / norm.isf(0.25) ** 2:.2f}; "
            f"one that costs two years of follow-up an allele has |z| up to {abs(lost).max():.1f}"
        )


def stability() -> None:
    study = planted_study(40_000, 348, 20, seed=1, shared=0)
    fit = dx.fit(dx.TopicModel(read(study), 24), direct_effects=False)
    topics = dx.stability(fit, splits=3).topics
    is_planted = topics.index.isin(topics_of_clusters(fit, study.clusters))
    for name, rows in (("planted", topics[is_planted]), ("spare", topics[~is_planted])):
        print(
            f"{rows['stable'].sum()} of {len(rows)} {name} topics are stable, with similarities from "
            f"{rows['similarity'].min():.2f} to {rows['similarity'].max():.2f}; "
            f"{rows['staying'].sum()} of their {rows['diseases'].sum()} diseases stay"
        )


def attribute_and_score(folder: str) -> list[float]:
    fit, cohort = dx.load(Path(folder, "fit.nc")), dx.read_cohort(Path(folder, "cohort"))
    return list(timed_with_processor(lambda: (fit.attribute(cohort), fit.scores(cohort)))[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=400_000)
    parser.add_argument("--topics", type=int, default=21)
    parser.add_argument("--per-person", type=float, default=8)
    args = parser.parse_args()
    study = planted_study(args.people, 348, 20, seed=0, shared=5, per_person=args.per_person)
    cohort = read(study)
    fit = dx.fit(dx.TopicModel(cohort, args.topics), direct_effects=False)
    print(fit)
    association(fit, study, cohort, "entry at 30")
    late = read(study, entry=60)
    association(dx.fit(dx.TopicModel(late, args.topics), direct_effects=False), study, late, "entry at 60, refitted")
    null_variants(fit, study, cohort)
    print(accuracy(attributed(fit, study)))
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit.nc"))
        cohort.write(Path(folder, "cohort"), "parquet")
        (seconds, processor), peak = isolated(attribute_and_score, folder)
    print(f"attributed and scored in {seconds:.1f} s ({processor:.1f} s of processor time), peak {peak:.2f} GB")
    stability()
