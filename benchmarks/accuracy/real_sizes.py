"""Are the default topics right? Held-out gain on planted cohorts, learned scales, and agreement of Delphi's halves."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import make_cohort
from measuring import timed
from sklearn.metrics import adjusted_rand_score

import dxtopics as dx

# People, diseases, clusters, diagnoses a person, and topics.
SHAPES = [(800, 60, 30, 5, 10), (6000, 600, 23, 16, 24), (10_000, 330, 18, 8, 19), (30_000, 1800, 49, 25, 50)]
HELD_OUT = 3000
topics_of = partial(dx.fit, direct_effects=False)


def gains(seeds: list[int], shapes: int) -> None:
    """Held-out log-likelihood over one topic's, in nats a diagnosis."""
    for people, diseases, clusters, per_person, n_topics in SHAPES[:shapes]:
        for seed in seeds:
            table, diagnoses, _ = make_cohort(people + HELD_OUT, diseases, clusters, seed, per_person)
            cohort = dx.read_cohort(diagnoses, people=table)
            train, test = cohort.take(range(people)), cohort.take(range(people, len(cohort)))
            model = dx.TopicModel(train, n_topics, ages=(30, 82))
            fit, seconds = timed(partial(topics_of, model))
            gain = (fit.log_likelihood(test) - topics_of(model.with_topics(1)).log_likelihood(test)).sum().item()
            print(
                f"{people:,} × {diseases:,}, seed {seed}: {gain / len(test.diagnoses):.4f}, {seconds:.1f} s", flush=True
            )


def scales() -> None:
    """EM's scales beside the 89% intervals of NUTS, which samples them under hyperpriors."""
    for first in (0, 4000, 8000):
        cohort = dx.nafld().take(range(first, first + 4000))
        model = dx.TopicModel(cohort, 2, history_only="nafld", ages=(15, 105), bin_width=5)
        mode = topics_of(model)
        sampled = topics_of(model, "nuts", start=mode, chains=2, draws=600).idata["hyperparameters"]
        for name, draws in sampled.items():
            low, high = np.quantile(draws, [0.055, 0.945])
            learned = getattr(mode.design.priors, name.removesuffix("_sd"))
            print(f"people from {first}, {name}: {learned:.2f} in {low:.2f} to {high:.2f}", flush=True)


def halves(folder: Path, seeds: list[int]) -> None:
    """Twenty topics in each of two random halves."""
    cohort, rows = dx.read_cohort(folder / "diagnoses.csv.gz", people=folder / "people.csv"), {}
    for seed in seeds:
        one, other = (topics_of(dx.TopicModel(half, 20, ages=(0, 81))) for half in cohort.split(0.5, seed))
        pairs = one.match_topics(other).dropna(subset=["topic", "other_topic"])
        ours, theirs = one.assignments().align(other.assignments(), join="inner")
        rows[seed] = {
            "matched topics": len(pairs),
            "mean similarity": pairs["similarity"].sum() / 20,
            "same assignment": (
                ours.map(dict(zip(pairs["topic"], pairs["other_topic"], strict=True))) == theirs
            ).mean(),
            "adjusted Rand": adjusted_rand_score(ours, theirs),
        }
    table = pd.DataFrame(rows).astype(float)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["gains", "scales", "halves"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--shapes", type=int, default=len(SHAPES), help="only the first few planted shapes")
    parser.add_argument("--delphi", type=Path, help="the folder of Delphi's synthetic cohort")
    args = parser.parse_args()
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    if args.study == "gains":
        gains(args.seeds, args.shapes)
    elif args.study == "scales":
        scales()
    else:
        halves(args.delphi, args.seeds)
