"""A whole EM fit beside the dense baseline, and what its speed costs in quality."""

import argparse
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from dense import dense_fit_seconds
from measuring import isolated, timed, write_cohort

import dxtopics as dx
from dxtopics.inference.topics.em.ascent import Ascent
from dxtopics.inference.topics.em.search import TOLERANCE
from dxtopics.inference.topics.results.alignment import agreement

DISEASES, CLUSTERS, TOPICS, HELD_OUT = 348, 20, 21, 5000
topics_of = partial(dx.fit, direct_effects=False)
warnings.simplefilter("ignore", dx.DxtopicsWarning)


def split(folder: str) -> tuple[dx.Cohort, dx.Cohort]:
    cohort = dx.read_cohort(folder)
    return cohort.take(range(HELD_OUT, len(cohort))), cohort.take(range(HELD_OUT))


def speed(folder: str, repeats: int, topics: int = TOPICS) -> list[float]:
    """Median seconds for the topics alone, and for the whole default fit."""
    train, test = split(folder)
    dx.fit(dx.TopicModel(test, topics), max_iterations=1)
    works = (lambda: topics_of(dx.TopicModel(train, topics)), lambda: dx.fit(dx.TopicModel(train, topics)))
    return [statistics.median(timed(work)[1] for _ in range(repeats)) for work in works]


def with_levels(cohorts: tuple[dx.Cohort, ...], spread: float) -> list[dx.Cohort]:
    """The cohorts with 400 practices and 22 centres, dealt out at random.

    With a `spread`, about half of the diagnoses are lost. A level's log chance of recording one then varies by that
    much in each of three ways: for all codes, for each of twenty sets of codes, and for each code.
    """
    rng, codes, sizes = np.random.default_rng(0), len(cohorts[0].codes), {"practice": 400, "centre": 22}
    sets = (np.zeros(codes, int), np.arange(codes) % 20, np.arange(codes))
    effects = {name: sum(rng.normal(0, spread, (n, codes))[:, each] for each in sets) for name, n in sizes.items()}
    result = []
    for cohort in cohorts:
        levels = {name: rng.integers(n, size=len(cohort)) for name, n in sizes.items()}
        person, code = (cohort.diagnoses[name].cat.codes.to_numpy() for name in ("person", "code"))
        chance = np.exp(sum(effects[name][levels[name][person], code] for name in sizes)) / (2 if spread else 1)
        result.append(dx.Cohort(cohort.people.assign(**levels), cohort.diagnoses[rng.random(len(code)) < chance]))
    return result


def with_strata(folder: str, spread: float) -> list[float]:
    """Seconds for the topics with no stratum, with one of 400 levels, and with that crossed with one of 22."""
    train, test = with_levels(split(folder), spread)
    topics_of(dx.TopicModel(test, TOPICS), max_iterations=1)
    choices = ([], ["practice"], ["practice", "centre"])
    return [
        timed(lambda strata=strata: topics_of(dx.TopicModel(train, TOPICS, strata=strata)))[1] for strata in choices
    ]


def quality(folder: str) -> dict[str, float]:
    train, test = split(folder)
    model = dx.TopicModel(train, TOPICS)
    default, tight = topics_of(model), topics_of(model, tolerance=TOLERANCE / 100)
    peaks = [float(fit.idata["em"]["log_posterior"][-1]) for fit in (default, tight)]
    held_out = [float(fit.log_likelihood(test).sum()) for fit in (default, tight, topics_of(model.with_topics(1)))]
    return {
        "below the tighter fit": (peaks[1] - peaks[0]) / int(model.crude.cases.sum()),
        "held out, over the tighter fit": (held_out[0] - held_out[1]) / len(test.diagnoses),
        "held out, over one topic": (held_out[0] - held_out[2]) / len(test.diagnoses),
    }


def resumed(folder: str) -> list[str]:
    """Fits interrupted at several steps and then continued, beside one that ran through."""
    train, test = split(folder)
    model, step, lines = dx.TopicModel(train, TOPICS), Ascent.step, []
    whole = topics_of(model, tolerance=TOLERANCE / 100)
    for stop in (3, 11, 19, 27, 35):

        def interrupted(ascent: Ascent, stop: int = stop) -> bool:
            if ascent.iterations == stop:
                raise KeyboardInterrupt
            return step(ascent)

        with mock.patch.object(Ascent, "step", interrupted):
            stopped = topics_of(model)
        fit = topics_of(model, start=stopped, tolerance=TOLERANCE / 100)
        gap = float((fit.log_likelihood(test) - whole.log_likelihood(test)).sum()) / len(test.diagnoses)
        same = agreement(whole.shared_cases, fit.shared_cases)
        lines.append(f"  stopped at step {stop}: {same:.1%} of diagnoses get the same topic; held out {gap:+.5f}")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="*", default=[10_000, 400_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[11])
    parser.add_argument("--quality", action="store_true", help="also fit with a tolerance 100 times tighter")
    parser.add_argument("--interrupt", action="store_true", help="also stop fits midway, and continue them")
    parser.add_argument("--strata", action="store_true", help="also fit with strata of many levels")
    parser.add_argument("--wide", action="store_true", help="also fit 30,000 people × 1,800 codes × 50 topics")
    args = parser.parse_args()
    if args.wide:
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_cohort(Path(scratch, "cohort"), 30_000 + HELD_OUT, 1800, 49, args.seeds[0], 25)
            dense, ((alone, whole), peak) = dense_fit_seconds(), isolated(speed, folder, 1, 50)
            print(
                f"wide: {alone:.1f} s alone ({alone / dense:.2f} of dense), {whole:.1f} s whole, {peak:.2f} GB",
                flush=True,
            )
    for people in args.people:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                folder = write_cohort(Path(scratch, "cohort"), people + HELD_OUT, DISEASES, CLUSTERS, seed)
                dense = dense_fit_seconds(people, DISEASES, topics=TOPICS)
                (alone, whole), peak = isolated(speed, folder, 3 if people < 100_000 else 1)
                print(
                    f"{people:,} people, seed {seed}: dense {dense:,.0f} s; topics {alone:.2f} s, "
                    f"{dense / alone:.0f}×; whole fit {whole:.2f} s, {dense / whole:.0f}×; {peak:.2f} GB",
                    flush=True,
                )
                for name, spread in {"random": 0, "differing": 0.25}.items() if args.strata else ():
                    none, *others = isolated(with_strata, folder, spread)[0]
                    times = ", ".join(f"{seconds:.1f} s ({seconds / none:.1f}×)" for seconds in others)
                    print(f"  {name} levels: none {none:.2f} s; 400, and crossed with 22: {times}", flush=True)
                if args.quality:
                    figures = isolated(quality, folder)[0].items()
                    print(
                        "  nats a diagnosis:", "; ".join(f"{name} {value:.5f}" for name, value in figures), flush=True
                    )
                if args.interrupt:
                    print(*isolated(resumed, folder)[0], sep="\n", flush=True)
