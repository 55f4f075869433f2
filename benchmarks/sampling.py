#!/usr/bin/env python3
"""NUTS, ADVI and the priors, measured.

nuts     default NUTS on NAFLD with 3 topics: time, divergences, R-hat and effective size
dense    effective draws a second, against plain pm.sample on the same model in dense PyTensor (it takes hours)
methods  EM, ADVI and NUTS on held-out NAFLD people
advi     time and peak memory of ADVI on a large planted cohort
priors   prior-predictive incidence over the crude rate, and held-out fit beside much wider priors
"""

import argparse
import logging
import resource
import warnings

import numpy as np
from cohorts import make_cohort
from dense_pymc import dense_model
from measuring import timed, timed_with_processor

import dxtopics as dx
from dxtopics.models.topics.people.encoding import encode

WIDE = dx.Priors(age_trend=2, stratum_effect=2, topic_level=2, topic_level_mean=0, baseline=3)


def nafld_model(cohort, **options):
    return dx.TopicModel(cohort, 3, history_only="nafld", ages=(18, 104), **options)


def first(cohort, people):
    return cohort.take(np.arange(len(cohort))[:people])


def planted(people, diseases, clusters, seed):
    table, diagnoses, _ = make_cohort(people, diseases, clusters, seed)
    return dx.read_cohort(diagnoses, people=table)


def effective_sizes(fit):
    import arviz as az

    return np.concatenate([np.ravel(values) for values in az.ess(fit.idata).data_vars.values()])


def run_nuts(args):
    model = nafld_model(dx.nafld())
    fit, wall, processor = timed_with_processor(lambda: dx.fit(model, "nuts", seed=args.seed))
    steps = float(fit.idata["sample_stats"]["n_steps"].mean())
    print(f"{wall:.0f} s ({processor:.0f} s of processor time), {steps:.0f} steps a draw", fit.diagnose(), sep="\n")


def run_dense(args):
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    model = dx.fit(nafld_model(first(dx.nafld(), args.people), min_cases=1)).model
    dense, size = dense_model(model), {"draws": args.draws, "chains": args.chains}
    ours, our_seconds = timed(lambda: dx.fit(model, "nuts", seed=args.seed, **size))
    trace = pm.sample(model=dense, random_seed=args.seed, progressbar=False, discard_tuned_samples=False, **size)
    # Their compiling is not counted. The last run leaves out their tuning too, as if the chains were very long.
    theirs, their_seconds = dx.from_pymc(model, trace), trace["posterior"].attrs["sampling_time"]
    kept, tuning = (float(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats"))
    runs = {
        "dxtopics": (ours, our_seconds),
        "dense pm.sample": (theirs, their_seconds),
        "the same, without tuning": (theirs, their_seconds * kept / (kept + tuning)),
    }
    print(model)
    rates = []
    for name, (fit, seconds) in runs.items():
        sizes, steps = effective_sizes(fit), float(fit.idata["sample_stats"]["n_steps"].mean())
        rates.append(np.array([sizes.min(), np.median(sizes)]) / seconds)
        least, median = rates[0] / rates[-1]
        print(
            f"{name}: {seconds:.0f} s, {steps:.0f} steps a draw, effective size {sizes.min():.0f} at least and "
            f"{np.median(sizes):.0f} in the median; dxtopics is {least:.1f} and {median:.1f} times as fast"
        )


def run_methods(args):
    train, test = dx.nafld().split(0.2, groups="matched_set")
    print(dx.compare_methods(nafld_model(first(train, args.people)), test, seed=args.seed))


def run_advi(args):
    people = args.people or 100_000
    cohort = planted(people + 5000, args.diseases, args.topics - 1, args.seed)
    model, test = (
        dx.TopicModel(cohort.take(np.arange(people)), args.topics),
        cohort.take(np.arange(people, len(cohort))),
    )
    fit, wall, processor = timed_with_processor(lambda: dx.fit(model, "advi", seed=args.seed))
    attrs, peak = fit.idata.attrs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(model)
    print(f"{wall:.0f} s ({processor:.0f} s of processor time), {peak:.2f} GB, converged: {fit.converged}")
    print(f"{attrs['iterations']:,} steps on {attrs['batch_size']:,} people each")
    print(dx.compare({"advi": fit, "em": dx.fit(model, seed=args.seed)}, test).to_string())


def run_priors(args):
    def rate(cohort, design):
        people = encode(cohort, design)
        return people.is_event.sum() / (people.exit - people.entry).sum()

    for name, cohort, build in (
        ("NAFLD", dx.nafld(), nafld_model),
        (
            "planted",
            planted(args.people or 10_000, 100, 8, args.seed),
            lambda train, **options: dx.TopicModel(train, 9, **options),
        ),
    ):
        train, test = cohort.split(0.3)
        some = train.take(np.arange(500))
        models = {"default": build(train), "wide": build(train, priors=WIDE)}
        table = dx.compare({label: dx.fit(model, tolerance=2e-5) for label, model in models.items()}, test)
        for label, model in models.items():
            rates = [rate(dx.simulate(model, some, seed=seed), model.design) for seed in range(200)]
            low, median, high = np.quantile(rates, [0.05, 0.5, 0.95]) / rate(train, model.design)
            score, error = table.loc[label, "per_person"], table["dse"].max() / len(test)
            print(
                f"{name}, {label} priors: {median:.2f} times the crude rate (90%: {low:.2f} to {high:.2f}); "
                f"held out {score:.4f} a person (error of the difference {error:.4f})"
            )


if __name__ == "__main__":
    studies = {"nuts": run_nuts, "dense": run_dense, "methods": run_methods, "advi": run_advi, "priors": run_priors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--people", type=int, help="dense, methods: all; advi: 100,000; priors: 10,000")
    parser.add_argument("--diseases", type=int, default=348, help="advi")
    parser.add_argument("--topics", type=int, default=21, help="advi")
    parser.add_argument("--draws", type=int, default=1000, help="dense")
    parser.add_argument("--chains", type=int, default=2, help="dense")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    studies[args.study](args)
