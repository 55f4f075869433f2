"""How often does cross-validation choose the true number of topics, in cohorts drawn from the model?

The topics are clear: each has its own diseases, about twenty times as likely under it, and is kept active by them.
Every other term is drawn from its prior at half the scale.
"""

import argparse
import time

from cohorts import clear_topics

import dxtopics as dx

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
