#!/usr/bin/env python3
"""NUTS, ADVI and the priors, measured.

nuts     default NUTS on NAFLD with 3 topics: time, divergences, R-hat and effective size
planted  default NUTS on a planted cohort, and the widths of EM's and ADVI's intervals beside its own
laplace  time and peak memory of EM's intervals on a large planted cohort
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
from accuracy.calibration import bounds_of, some_people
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


def run_planted(args):
    model = dx.TopicModel(
        planted(args.people or 12_000, args.diseases or 100, args.clusters or args.topics or 7, args.seed),
        args.topics or 7,
        covariates=["score1", "score2"] * args.covariates,
        bin_width=args.bin_width,
    )
    options = {"seed": args.seed, "direct_effects": False}
    mode = dx.fit(model, **options)
    nuts, wall, processor = timed_with_processor(
        lambda: dx.fit(model, "nuts", start=mode, max_draws=args.max_draws, **options)
    )
    steps = nuts.idata["sample_stats"]["n_steps"]
    print(f"{model}, {mode.layout.size:,} parameters")
    print(f"{wall:.0f} s ({processor:.0f} s of processor time), {steps.shape} draws of {float(steps.mean()):.0f} steps")
    print(nuts.diagnose(), mode.diagnose().to_frame().loc["approximation", "message"], sep="\n", flush=True)
    if args.save:
        nuts.save(args.save)

    def widths(fit):
        return {name: each[..., 2] - each[..., 1] for name, each in bounds_of(fit, some_people(model)).items()}

    exact = widths(nuts)
    print("Widths over those of NUTS: 5%, median and 95% of each family")
    for fit in (mode, dx.fit(model, "advi", start=mode, **options)):
        for name, width in widths(fit).items():
            if width.size:
                print(f"{fit.method:5} {name:22}", np.nanquantile(width / exact[name], [0.05, 0.5, 0.95]).round(2))


def run_laplace(args):
    topics = args.topics or 21
    model = dx.TopicModel(planted(args.people or 400_000, args.diseases or 348, topics - 1, args.seed), topics)
    fit, wall, processor = timed_with_processor(lambda: dx.fit(model, seed=args.seed, direct_effects=False))
    print(f"{model}\nEM: {wall:.0f} s ({processor:.0f} s of processor time), {peak_memory():.2f} GB", flush=True)
    _, wall, processor = timed_with_processor(lambda: fit.loadings(0.9))
    print(f"Intervals: {wall:.0f} s ({processor:.0f} s of processor time), {peak_memory():.2f} GB")
    print(fit.idata["laplace"].attrs, f"{fit.idata['laplace'].nbytes / 1e6:.0f} MB to save")


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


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
    people, topics = args.people or 100_000, args.topics or 21
    cohort = planted(people + 5000, args.diseases or 348, topics - 1, args.seed)
    model, test = (
        dx.TopicModel(cohort.take(np.arange(people)), topics),
        cohort.take(np.arange(people, len(cohort))),
    )
    fit, wall, processor = timed_with_processor(lambda: dx.fit(model, "advi", seed=args.seed))
    attrs, peak = fit.idata.attrs, peak_memory()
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
    studies |= {"planted": run_planted, "laplace": run_laplace}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--people", type=int, help="dense, methods: all; otherwise each study has its own default")
    parser.add_argument("--diseases", type=int, help="advi, laplace: 348; planted: 100")
    parser.add_argument("--topics", type=int, help="advi, laplace: 21; planted: 7")
    parser.add_argument("--clusters", type=int, help="planted: as many as topics")
    parser.add_argument("--covariates", action="store_true", help="planted")
    parser.add_argument("--bin-width", type=float, default=1, help="planted")
    parser.add_argument("--max-draws", type=int, help="planted")
    parser.add_argument("--save", help="planted: where to save the NUTS fit")
    parser.add_argument("--draws", type=int, default=1000, help="dense")
    parser.add_argument("--chains", type=int, default=2, help="dense")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    studies[args.study](args)
