"""How well the topics recover planted clusters, by the adjusted Rand index."""

import argparse

from cohorts import make_cohort
from sklearn.metrics import adjusted_rand_score

import dxtopics as dx

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=30_000)
    parser.add_argument("--diseases", type=int, default=200)
    parser.add_argument("--clusters", type=int, default=12)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23, 24, 25])
    args = parser.parse_args()
    print("seed  topics  largest loading  assignments")
    for seed in args.seeds:
        people, diagnoses, truth = make_cohort(args.people, args.diseases, args.clusters, seed)
        cohort = dx.read_cohort(diagnoses, people=people)
        for topics in (args.clusters, args.clusters + 1):
            fit = dx.fit(dx.TopicModel(cohort, topics))
            planted = truth.set_index("code")["cluster"][list(fit.design.diseases)]
            scores = [
                adjusted_rand_score(planted, found) for found in (fit.loadings().argmax("topic"), fit.assignments())
            ]
            print(f"{seed:>4}  {topics:>6}  {scores[0]:>15.3f}  {scores[1]:>11.3f}", flush=True)
