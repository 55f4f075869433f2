"""Write a benchmark cohort whose disease clusters are known.

The process is deliberately not the package's own model: every person has smooth,
hidden topic weights, and diagnoses arrive as a Poisson process given those weights.
Writes people.parquet, diagnoses.parquet and truth.parquet (code, cluster) into OUT.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

FIRST_AGE, YEARS, CHUNK = 30, 52, 10_000


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], lengthscale: float) -> np.ndarray:
    years = np.arange(YEARS)
    values, vectors = np.linalg.eigh(np.exp(-0.5 * ((years[:, None] - years) / lengthscale) ** 2))
    basis = vectors[:, -8:] * np.sqrt(values[-8:].clip(0))
    return rng.normal(size=(*shape, 8)) @ (basis * np.sign(basis[0])).T


def make_process(rng: np.random.Generator, diseases: int, clusters: int, per_person: float) -> tuple[np.ndarray, ...]:
    """Each disease's cluster, the rates (cluster, disease, year) summed over diseases, and the scores' effects."""
    cluster = rng.permutation(diseases) % clusters
    log_rate = (
        rng.normal(0, 0.7, (diseases, 1))
        + rng.uniform(0.02, 0.08, (diseases, 1)) * np.arange(YEARS)
        + np.where(cluster == np.arange(clusters)[:, None], 1.5, -2.0)[:, :, None]
        + 0.3 * smooth_noise(rng, (clusters, diseases), 15)
    )
    cumulative = np.exp(log_rate).cumsum(1)
    cumulative *= per_person / cumulative[:, -1, :44].mean(0).sum()
    return cluster, cumulative, rng.normal(0, 0.4, (2, clusters))


def make_cohort(
    people: int, diseases: int, clusters: int, seed: int, per_person: float = 8.0, with_cause: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    cluster, cumulative, effects = make_process(rng, diseases, clusters, per_person)
    scores = rng.normal(size=(people, 2))
    exit_age = rng.uniform(FIRST_AGE + 35, FIRST_AGE + YEARS, people)

    events = []
    for start in range(0, people, CHUNK):
        x = scores[start : start + CHUNK]
        weight = np.exp((x @ effects)[:, :, None] + 1.5 * smooth_noise(rng, (len(x), clusters), 25))
        counts = rng.poisson(weight / weight.sum(1, keepdims=True) * cumulative[:, -1])
        for topic, year in np.ndindex(clusters, YEARS):
            person = start + np.repeat(np.arange(len(x)), counts[:, topic, year])
            table = cumulative[topic, :, year]
            code = np.searchsorted(table, rng.uniform(0, table[-1], len(person)))
            events.append(np.c_[person, code, FIRST_AGE + year + rng.random(len(person)), np.full(len(person), topic)])

    rows = pd.DataFrame(np.concatenate(events), columns=["person", "code", "age", "cause"])
    rows = rows.astype({"person": int, "code": int, "cause": int})
    first = rows[rows.age <= exit_age[rows.person]].groupby(["person", "code"])["age"].idxmin()
    # `cause` is the cluster whose weight produced the diagnosis, which need not be the code's own.
    rows = rows.loc[first].drop(columns=[] if with_cause else "cause").reset_index(drop=True)
    names = np.array([f"D{d:04d}" for d in range(diseases)])
    table = {
        "person": np.arange(people),
        "sex": rng.choice(["female", "male"], people),
        "entry_age": float(FIRST_AGE),
        "exit_age": exit_age,
        "score1": scores[:, 0],
        "score2": scores[:, 1],
    }
    truth = pd.DataFrame({"code": names, "cluster": cluster})
    return pd.DataFrame(table), rows.assign(code=names[rows.code]), truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--diseases", type=int, default=348)
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    frames = make_cohort(args.people, args.diseases, args.clusters, args.seed)
    for name, frame in zip(("people", "diagnoses", "truth"), frames, strict=True):
        frame.to_parquet(args.out / f"{name}.parquet")
