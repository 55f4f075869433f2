"""How a pass grows with people, topics and diagnoses; what a second core gives; what a cluster exchanges."""

import argparse
import pickle
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from measuring import isolated, timed, write_cohort

import dxtopics as dx
from dxtopics.models.topics.likelihood import shard_sums, sums
from dxtopics.models.topics.parameters import Layout

USUAL = {"people": 50_000, "topics": 21, "diagnoses a person": 8}
SWEEPS = {
    "people": [6_250, 12_500, 25_000, 50_000, 100_000, 200_000, 400_000],
    "topics": [2, 8, 16, 21, 32, 50],
    "diagnoses a person": [8, 15, 30, 60],
}


def one_pass(folder: str, topics: int) -> dict[str, float]:
    model = dx.TopicModel(dx.read_cohort(folder), topics)
    design, shards, layout = model.design, model.shards, Layout(model.design)
    tables = layout.tables(0.3 * np.random.default_rng(0).normal(size=layout.size))
    # A process's first passes can be much slower than the rest.
    warm = time.perf_counter() + 2
    while time.perf_counter() < warm:
        sums(shards, design, tables)
    seconds = [timed(lambda: sums(shards, design, tables))[1] for _ in range(11)]
    # The two are taken in turn, so that a change in the machine's speed falls on both.
    serial = [
        timed(lambda: [shard_sums(shard, design, tables, False) for shard in shards.items])[1]
        / timed(lambda: sums(shards, design, tables))[1]
        for _ in range(7)
    ]
    tracemalloc.start()
    sums(shards, design, tables, with_counts=True)
    return {
        "seconds": statistics.median(seconds),
        "gain": statistics.median(serial),
        "MB": (tracemalloc.get_traced_memory()[1] + sum(array.nbytes for shard in shards.items for array in shard))
        / 1e6,
        "diagnoses a person": int(model.crude.cases.sum()) / model.survey.people,
        "MB out": len(pickle.dumps((design, tables))) / 1e6,
        "MB back": len(pickle.dumps(shard_sums(shards.items[0], design, tables, False))) / 1e6,
        "MB back with counts": len(pickle.dumps(shard_sums(shards.items[0], design, tables, True))) / 1e6,
    }


def draw(results: dict[str, list[dict[str, float]]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained", sharey=True)
    for ax, (name, rows) in zip(panels, results.items(), strict=True):
        x, y = np.array([[row[name], 1000 * row["seconds"]] for row in rows]).T
        ax.loglog(x, y[0] * x / x[0], ":", color="grey", label="proportional")
        ax.loglog(x, y, "o-", color="#0072B2", label="measured")
        ax.set_xticks(x[::2], [f"{value:,.0f}" for value in x[::2]])
        ax.set_xticks([], minor=True)
        ax.set_xlabel(name)
    panels[0].set_ylabel("one pass (ms)")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="where to save the picture")
    parser.add_argument("--seed", type=int, default=31)
    args = parser.parse_args()
    results: dict[str, list[dict[str, float]]] = {name: [] for name in SWEEPS}
    with tempfile.TemporaryDirectory() as scratch:

        def measure(shape: dict[str, int]) -> dict[str, float]:
            people, topics, each = shape.values()
            folder = Path(scratch, f"{people}-{each}")
            if not folder.exists():
                write_cohort(folder, people, 348, 20, args.seed, each)
            return shape | isolated(one_pass, folder, topics)[0]

        for name, values in SWEEPS.items():
            for value in values:
                results[name].append(row := measure(USUAL | {name: value}))
                cost = f"{1000 * row['seconds']:.1f} ms, {row['MB']:.0f} MB"
                print(f"{name} {row[name]:,.0f}: {cost}; threads are {row['gain']:.2f}× one core", flush=True)
        print({name: round(value, 2) for name, value in results["people"][0].items() if name.startswith("MB ")})
    if args.plot:
        draw(results, args.plot)
