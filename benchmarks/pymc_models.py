#!/usr/bin/env python3
"""The open PyMC model: its first compile, the cost of a changed prior, and comparison without test people."""

import argparse
import tempfile
import time
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from cohorts import make_cohort
from measuring import isolated, timed_with_processor

import dxtopics as dx

ALONE = {"direct_effects": False, "progress": False}


def planted(args, held_out):
    people, diagnoses, truth = make_cohort(args.people + held_out, args.diseases, args.clusters, args.seed)
    cohort = dx.read_cohort(diagnoses, people=people)
    return *cohort.split(held_out / len(cohort)), truth.set_index("code")["cluster"]


def first_sample():
    """The processor seconds of a `pm.sample` that draws next to nothing."""
    model = dx.TopicModel(dx.nafld().take(range(2000)), 2, history_only="nafld", bin_width=5, ages=(15, 105))
    declared, began = dx.fit(model).model.to_pymc(), time.process_time()
    pm.sample(1, tune=1, chains=1, model=declared, quiet=True, compute_convergence_checks=False)
    return time.process_time() - began


def compile_time(_):
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty cache", "a new process"):
            seconds, _ = isolated(first_sample, PYTENSOR_FLAGS=f"base_compiledir={cache}")
            print(f"The first pm.sample, with {state}: {seconds:.1f} s of processor time")


def verdict(fit):
    if fit.method == "em":
        return f"converged {fit.converged}"
    size = float(az.ess(fit.idata, var_names=["loadings"])["loadings"].median())
    return (
        f"median effective size of loadings {size:.0f}; {int(fit.idata['sample_stats']['diverging'].sum())} divergences"
    )


def speed(args):
    """Each changed model starts from the unchanged EM fit, so that fit's time is added to its own."""
    train, test, truth = planted(args, 2000)
    model = dx.TopicModel(train, args.clusters + (args.method == "em"), ages=(30, 82))
    cluster = truth[list(model.design.codes)].to_numpy()

    def pooled(name, dims):
        mean = pm.Normal("cluster_mean", 0, 2, shape=(args.clusters, model.design.n_topics))
        own = pm.HalfNormal("spread", 1) * pm.Normal(f"{name}_z", dims=dims)
        return pm.Deterministic(name, mean[cluster] + own, dims=dims)

    changes = {
        "Student-t stratum effects": {"stratum_effect": lambda name, dims: pm.StudentT(name, 3, sigma=0.2, dims=dims)},
        "Laplace affinities": {"affinity": lambda name, dims: pm.Laplace(name, 0, 0.5, dims=dims)},
        "affinities pooled by cluster": {"affinity": pooled},
    }
    dx.fit(model.with_topics(model.design.n_topics), max_iterations=1, restarts=0, **ALONE)
    mode, _, first = timed_with_processor(lambda: dx.fit(model, **ALONE))
    options = {"chains": 2, "draws": args.draws} if args.method == "nuts" else {}
    plain, unchanged = mode, first
    if args.method != "em":
        plain, _, seconds = timed_with_processor(
            lambda: dx.fit(mode.model, args.method, start=mode, **options, **ALONE)
        )
        unchanged += seconds
    print(f"{mode.layout.size:,} parameters; unchanged: {unchanged:.1f} s of processor time; {verdict(plain)}")
    for name, priors in changes.items():
        declared = mode.model.to_pymc(priors=priors)
        brief = {"chains": 1, "draws": 4, "tune": 20} if args.method == "nuts" else {"max_iterations": 1}
        dx.fit(declared, args.method, **brief, **ALONE)
        fit, _, seconds = timed_with_processor(lambda: dx.fit(declared, args.method, **options, **ALONE))  # noqa: B023
        gain = float((fit.log_likelihood(test) - plain.log_likelihood(test)).mean())
        print(f"{name}: {(first + seconds) / unchanged:.2f} times; {verdict(fit)}; held-out gain {gain:+.3f}")


def comparison(args):
    train, test, _ = planted(args, 20_000)
    topics, shared = args.clusters + 1, {"ages": (30, 82)}
    models = {
        "half the topics": dx.TopicModel(train, topics // 2, **shared),
        "default": dx.TopicModel(train, topics, **shared),
        "covariates": dx.TopicModel(train, topics, covariates=["score1", "score2"], **shared),
        "loose age curves": dx.TopicModel(train, topics, priors=dx.Priors(topic_age=1.0), **shared),
        "one wide normal": dx.TopicModel(train, topics, priors=dx.Priors(affinity=2.0), **shared),
    }
    fits, _, fitting = timed_with_processor(lambda: {name: dx.fit(each, **ALONE) for name, each in models.items()})
    left_out, _, comparing = timed_with_processor(lambda: dx.compare(fits))
    held_out = dx.compare(fits, test)
    table = pd.DataFrame(
        {
            "held out": held_out["diff_per_person"],
            "cross-validated": left_out["diff_per_person"],
            "its standard error": left_out["dse"] / len(train),
            "in sample": pd.Series({name: float(fit.log_likelihood().mean()) for name, fit in fits.items()}),
        }
    ).loc[held_out.index]
    print(table.assign(**{"in sample": table["in sample"] - table["in sample"].max()}).round(4).to_string())
    print(f"Same order: {np.array_equal(held_out.index, left_out.index)}")
    print(f"Fitting took {fitting:.1f} s of processor time, and comparing {comparing:.1f} s")


if __name__ == "__main__":
    studies = {"compile": compile_time, "speed": speed, "comparison": comparison}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--diseases", type=int, default=348)
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--method", choices=["em", "nuts"], default="em", help="speed")
    parser.add_argument("--draws", type=int, default=200, help="speed")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    studies[args.study](args)
