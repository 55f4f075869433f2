#!/usr/bin/env python3
"""Time ten-year risks of every disease against the dense baseline's fit, and stream risks for a large cohort."""

import argparse
import resource
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from cohorts import make_cohort
from dense import dense_fit_seconds
from measuring import timed_with_processor

import dxtopics as dx

AGE, HORIZON = 60, 10


def cohort_of(people: int, diseases: int, topics: int) -> dx.Cohort:
    table, diagnoses, _ = make_cohort(people, diseases, topics - 1, seed=0)
    return dx.read_cohort(diagnoses, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--diseases", type=int, default=348)
    parser.add_argument("--topics", type=int, default=21)
    parser.add_argument("--stream", type=int, default=0, metavar="PEOPLE", help="also write this many people's risks")
    args = parser.parse_args()

    cohort = cohort_of(args.people, args.diseases, args.topics)
    fit = dx.fit(dx.TopicModel(cohort, args.topics, min_cases=1), progress=False)
    fit.predict(cohort.take([0]), AGE, HORIZON)
    wall, cpu = min(timed_with_processor(lambda: fit.predict(cohort, AGE, HORIZON))[1:] for _ in range(3))
    dense = dense_fit_seconds(args.people, args.diseases, topics=args.topics)
    print(f"{HORIZON}-year risks of {len(fit.design.diseases)} diseases for {args.people:,} people at {AGE}")
    print(f"  predict    {wall:7.2f} s ({cpu:.2f} s of CPU)")
    print(f"  dense fit  {dense:7.2f} s, {dense / wall:.0f} times as long")
    few, alone = cohort.take(range(1000)), dx.Fit(fit.design, fit.idata.drop_nodes("direct_effects"))
    fit.predict(cohort.take([0]), AGE, HORIZON, interval=0.9)
    plain, without, bounded = (
        min(timed_with_processor(partial(each.predict, few, AGE, HORIZON, interval=interval))[2] for _ in range(2))
        for each, interval in ((fit, None), (alone, None), (fit, 0.9))
    )
    print(
        f"  in CPU time, direct effects cost {plain / without:.2f} times as much, and intervals {bounded / plain:.1f}"
    )

    if args.stream:
        large = cohort_of(args.stream, args.diseases, args.topics)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "risks.parquet")
            tracemalloc.start()
            _, wall, cpu = timed_with_processor(lambda: fit.write_risks(path, large, AGE, HORIZON))
            peak, size = tracemalloc.get_traced_memory()[1], path.stat().st_size
        whole = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(
            f"write_risks for {args.stream:,} people: {wall:.0f} s ({cpu:.0f} s of CPU), a file of {size / 1e9:.2f} GB"
        )
        print(f"  arrays at their peak {peak / 1e6:.0f} MB; the process, with making the cohort, {whole / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
