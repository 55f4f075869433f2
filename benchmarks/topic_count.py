#!/usr/bin/env python3
"""How often does cross-validation choose the true number of topics, in cohorts drawn from the model?

The topics are clear: each has its own diseases, about twenty times as likely under it, and is kept active by them.
Every other term is drawn from its prior at half the scale.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from planted import make_cohort

import dxtopics as dx
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.parameters import Layout


def clear_topics(people, diseases, topics, seed):
    """A cohort from the model, with disease d in topic d % topics."""
    table, diagnoses, _ = make_cohort(300, diseases, topics, seed=0)
    template = dx.TopicModel(dx.read_cohort(diagnoses, people=table), topics, min_cases=0, bin_width=2, ages=(30, 82))
    design = replace(template.design, base=np.full(diseases, -4.5))
    layout, rng = Layout(design), np.random.default_rng(seed)
    values = layout.values(0.5 * rng.normal(size=layout.size))
    values["affinity"][:] = 3 * (np.arange(diseases)[:, None] % topics == np.arange(topics)) - 1.5
    values["topic_level"][:], values["baseline"][:], values["carryover"][:] = 0, 0, 0
    return replicate(new_people(design, people, rng), design, layout.tables(layout.standardise(values)), rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=10)
    parser.add_argument("--people", type=int, default=1500)
    parser.add_argument("--diseases", type=int, default=30)
    parser.add_argument(
        "--most", type=int, default=7, help="try 1 to this many topics; the truth cycles through 2 to 5"
    )
    args = parser.parse_args()
    right, began = 0, time.process_time()
    for seed in range(args.cohorts):
        truth = 2 + seed % 4
        model = dx.TopicModel(clear_topics(args.people, args.diseases, truth, seed), 1, bin_width=2)
        choice = dx.choose_topics(model, range(1, args.most + 1), seed=seed)
        right += choice.n_topics == truth
        gaps = " ".join(f"{gap:.0f}±{error:.0f}" for gap, error in choice.table[["elpd_diff", "dse"]].to_numpy())
        print(f"true {truth}, chosen {choice.n_topics}: {gaps}", flush=True)
    print(f"Right in {right} of {args.cohorts}, in {time.process_time() - began:.0f} s of processor time")
