"""Planted cohorts with a genetic variant that acts on one cluster, and diseases that belong to two clusters."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from planted import make_cohort


class Study(NamedTuple):
    people: pd.DataFrame  # with `variant`, from 0 to 2, which acts on cluster 0
    diagnoses: pd.DataFrame  # with the `cluster` of each code before any merging, and the cluster that was its `cause`
    clusters: pd.Series  # by code; for a shared disease, the first of its two
    shared: dict[str, str]  # the diseases that are planted in two clusters, and the code that was merged into each


def planted_study(people, diseases, clusters, seed, *, shared=1, effect=0.2, per_person=8.0):
    """Each missing allele removes the share `effect` of cluster 0's diagnoses. No shared disease is in that cluster."""
    table, diagnoses, truth = make_cohort(people, diseases, clusters, seed, per_person, with_cause=True)
    rng, cluster = np.random.default_rng(seed + 1), truth.set_index("code")["cluster"]
    variant = rng.binomial(2, 0.3, people)
    diagnoses["cluster"] = diagnoses["code"].map(cluster)
    removed = rng.random(len(diagnoses)) > (1 - effect) ** (2 - variant[diagnoses["person"]])
    diagnoses = diagnoses[~(removed & (diagnoses["cluster"] == 0))]
    return merged_study(table.assign(variant=variant), diagnoses, cluster, shared)


def merged_study(people, diagnoses, clusters, shared):
    """The commonest codes of clusters 1 and 2 get one name, as do those of 3 and 4, and so on."""
    commonest = diagnoses.groupby("cluster")["code"].agg(lambda codes: codes.value_counts().idxmax())
    renamed = {commonest[2 * pair + 2]: commonest[2 * pair + 1] for pair in range(shared)}
    diagnoses = diagnoses.assign(code=diagnoses["code"].replace(renamed)).sort_values(["person", "age"])
    diagnoses = diagnoses.drop_duplicates(["person", "code"], ignore_index=True)
    return Study(people, diagnoses, clusters.drop(renamed), {kept: gone for gone, kept in renamed.items()})


def z_scores(variant, phenotypes):
    """The statistic of a simple regression on the variant, for each column."""
    values = np.asarray(phenotypes, dtype=float).reshape(len(variant), -1)
    values, centred = values - values.mean(0), np.asarray(variant) - np.mean(variant)
    r = centred @ values / np.linalg.norm(centred) / np.linalg.norm(values, axis=0)
    return r * np.sqrt((len(variant) - 2) / (1 - r**2))


def topics_of_clusters(fit, clusters):
    """By cluster: the topic to which most of its diseases are assigned."""
    return fit.assignments().groupby(clusters).agg(lambda topics: topics.mode()[0])
