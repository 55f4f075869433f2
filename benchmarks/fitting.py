"""A whole EM fit beside the dense baseline, and what its speed costs in quality."""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from dense import dense_fit_seconds
from measuring import isolated, timed, write_cohort

import dxtopics as dx
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.search import TOLERANCE
from dxtopics.inference.topics.results.alignment import agreement

DISEASES, CLUSTERS, TOPICS, HELD_OUT = 348, 20, 21, 5000


def split(folder: str) -> tuple[dx.Cohort, dx.Cohort]:
    cohort = dx.read_cohort(folder)
    return cohort.take(range(HELD_OUT, len(cohort))), cohort.take(range(HELD_OUT))


def speed(folder: str, repeats: int) -> float:
    train, test = split(folder)
    dx.fit(dx.TopicModel(test, TOPICS))
    return statistics.median(timed(lambda: dx.fit(dx.TopicModel(train, TOPICS)))[1] for _ in range(repeats))


def quality(folder: str) -> dict[str, float]:
    train, test = split(folder)
    model = dx.TopicModel(train, TOPICS)
    default, tight = dx.fit(model), dx.fit(model, tolerance=TOLERANCE / 100)
    peaks = [float(fit.idata["em"]["log_posterior"][-1]) for fit in (default, tight)]
    held_out = [float(fit.log_likelihood(test).sum()) for fit in (default, tight, dx.fit(model.with_topics(1)))]
    return {
        "below the tighter fit": (peaks[1] - peaks[0]) / int(model.crude.cases.sum()),
        "held out, over the tighter fit": (held_out[0] - held_out[1]) / len(test.diagnoses),
        "held out, over one topic": (held_out[0] - held_out[2]) / len(test.diagnoses),
    }


def resumed(folder: str) -> list[str]:
    """Fits interrupted at several steps and then continued, beside one that ran through."""
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    train, test = split(folder)
    model, step, lines = dx.TopicModel(train, TOPICS), Ascent.step, []
    whole = dx.fit(model, tolerance=TOLERANCE / 100)
    for stop in (3, 11, 19, 27, 35):

        def interrupted(ascent: Ascent, stop: int = stop) -> bool:
            if ascent.iterations == stop:
                raise KeyboardInterrupt
            return step(ascent)

        with mock.patch.object(Ascent, "step", interrupted):
            stopped = dx.fit(model)
        fit = dx.fit(model, start=stopped, tolerance=TOLERANCE / 100)
        gap = float((fit.log_likelihood(test) - whole.log_likelihood(test)).sum()) / len(test.diagnoses)
        same = agreement(whole.shared_cases, fit.shared_cases)
        lines.append(f"  stopped at step {stop}: {same:.1%} of diagnoses get the same topic; held out {gap:+.5f}")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="+", default=[10_000, 400_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[11])
    parser.add_argument("--quality", action="store_true", help="also fit with a tolerance 100 times tighter")
    parser.add_argument("--interrupt", action="store_true", help="also stop fits midway, and continue them")
    args = parser.parse_args()
    for people in args.people:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                folder = write_cohort(Path(scratch, "cohort"), people + HELD_OUT, DISEASES, CLUSTERS, seed)
                dense = dense_fit_seconds(people, DISEASES, topics=TOPICS)
                seconds, peak = isolated(speed, folder, 3 if people < 100_000 else 1)
                ratio = f"dense {dense:,.0f} s, {dense / seconds:.0f}× slower"
                print(f"{people:,} people, seed {seed}: {seconds:.2f} s, {peak:.2f} GB; {ratio}", flush=True)
                if args.quality:
                    figures = isolated(quality, folder)[0].items()
                    print(
                        "  nats a diagnosis:", "; ".join(f"{name} {value:.5f}" for name, value in figures), flush=True
                    )
                if args.interrupt:
                    print(*isolated(resumed, folder)[0], sep="\n", flush=True)
