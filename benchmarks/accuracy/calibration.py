"""How often do 90% intervals cover the truth, in a model of about 6,000 parameters?

The design is that of a fit to a planted cohort of 120 diseases in 8 clusters, unless you give others. Cohorts are
simulated from a truth, and fitted with the default priors. No fit is dropped for failing to converge or for finding
other topics.

prior     each cohort's truth is a draw from that fit's prior, in which some topics are too rare to be found
even      the same, but the priors that set the topics' sizes are narrower, so that every topic has its cases
planted   the truth is that fit itself
weighted  truths as for `even`, with a random tenth of the people weighted 20 times
shared    one topic, one sex and ten diseases that share an age curve, half of them rare
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from cohorts import make_cohort
from scipy.special import expit, logit

import dxtopics as dx
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.alignment import best_order
from dxtopics.inference.topics.results.intervals import with_bounds
from dxtopics.inference.topics.studies.topic_weights import usual_reference
from dxtopics.models.topics.compiled.sums import ACTIVATIONS
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.likelihood import run_pass
from dxtopics.models.topics.parameters import Layout

SCORES, NOISE = ["score1", "score2"], [f"noise{number}" for number in range(4)]
EVEN = {"topic_level": 0.4, "baseline": 0.5, "baseline_age": 0.4, "carryover": 0.5, "covariate_effect": 0.3}


def planted_truth(bin_width=4, diseases=120, topics=8):
    """A design, with the scales that its fit learned, and that fit's z with no effect of the noise covariates."""
    people, diagnoses, _ = make_cohort(60_000, diseases, topics, 0)
    people[NOISE] = np.random.default_rng(0).normal(size=(len(people), len(NOISE)))
    cohort = dx.read_cohort(diagnoses, people=people)
    fit = dx.fit(
        dx.TopicModel(cohort, topics, covariates=SCORES + NOISE, bin_width=bin_width, ages=(30, 78)),
        direct_effects=False,
    )
    z = fit.draws.centre.copy()
    fit.layout.split(z)["covariate_effect"][len(SCORES) :] = 0
    return fit.design, z


def families(design, tables, some, reference):
    """What users report, but for loadings. Activation is the mean over some people, and risks are 20 people's."""
    ages = np.array([1, 2, 3]) * design.grid.count // 4
    hazards = expit(logit_hazards(design, tables, ages=ages))
    theta = run_pass(some, design, tables, ACTIVATIONS).prior[:, ages]
    return {
        "hazards": hazards,
        "highest hazard": hazards.max(2),
        "population activation": np.nanmean(theta, 0),
        "covariate effects": tables.covariate - tables.covariate[:, reference].mean(1, keepdims=True),
        "effects against topic 0": (tables.covariate - tables.covariate[:, :1])[:, 1:],
        "risks": np.einsum("itk,dtk->itd", np.nan_to_num(theta[:20], nan=1 / design.n_topics), hazards),
    }


def bounds_of(fit, some, interval=0.9):
    """Each family's (..., bound), from the draws that the fit's own methods use."""
    reference = usual_reference(fit)
    draws = [families(fit.design, fit.layout.tables(z), some, reference) for z in fit.draws.for_intervals()]
    estimate = families(fit.design, fit.layout.tables(fit.draws.centre), some, reference)
    found = {name: with_bounds(estimate[name], (each[name] for each in draws), interval) for name in estimate}
    loadings = fit.draws.loadings()
    return found | {
        "loadings": fit.loadings(interval).to_numpy(),
        "highest loading": with_bounds(fit.loadings().to_numpy().max(0), loadings.max(1), interval),
    }


def some_people(model):
    shard = model.shards.items[0]
    return shard.take(np.arange(min(len(shard.row), 200)))


def one_cohort(design, z, args, seed):
    if args.study in ("even", "weighted"):
        design = replace(design, priors=design.priors.updated(EVEN))
    rng, layout = np.random.default_rng(seed), Layout(design)
    z = z if args.study == "planted" else layout.draw_prior(rng)
    cohort = replicate(new_people(design, args.people, rng), design, layout.tables(z), rng)
    if args.study == "weighted":
        cohort.people["weight"] = np.where(rng.random(len(cohort)) < 0.1, args.weight, 1.0)
    model = dx.TopicModel.from_design(cohort, replace(design, priors=dx.Priors()))
    mode, some = dx.fit(model, seed=seed, direct_effects=False), some_people(model)
    counts = quantities.expected_counts(model.shards, design, layout.tables(z))
    order = best_order(mode.shared_cases, counts.cases.sum(1).T)
    tables, loadings = layout.tables(layout.reorder_topics(z, order)), quantities.loadings(counts)[order]
    for method in args.methods:
        fit = mode if method == "em" else dx.fit(model, method, start=mode, seed=seed, direct_effects=False)
        truth = families(design, tables, some, usual_reference(fit))
        truth |= {"loadings": loadings, "highest loading": loadings.max(0)}
        row = {"method": method, "seed": seed}
        for name, bounds in bounds_of(fit, some).items():
            row[name] = np.mean((bounds[..., 1] <= truth[name]) & (truth[name] <= bounds[..., 2]))
        if args.study == "planted":
            noise = fit.covariate_effects(0.999).loc[NOISE]
            row["noise beyond 3.29"] = ((noise["lower"] > 0) | (noise["upper"] < 0)).mean()
        row["misfit"] = fit.idata["laplace" if method == "em" else "advi"].attrs["misfit"]
        yield row | {"trusted": all(each.name != "approximation" for each in fit.diagnose().problems)}


def shared_curve(args, seed):
    rng, ages = np.random.default_rng(seed), np.arange(40, 80, 4)
    chances = expit(logit(np.repeat([0.03, 0.001], 5))[:, None] + 0.04 * (ages - 58))
    occurs = rng.random((args.people, *chances.shape)) < chances
    person, code = np.nonzero(occurs.any(2))
    diagnoses = pd.DataFrame(
        {"person": person, "code": [f"D{d}" for d in code], "age": ages[occurs.argmax(2)[person, code]] + 2}
    )
    people = pd.DataFrame({"person": np.arange(args.people), "entry_age": 40.0, "exit_age": 80.0})
    model = dx.TopicModel(dx.read_cohort(diagnoses, people=people), 1, bin_width=4, ages=(40, 80))
    for method in args.methods:
        bounds = dx.fit(model, method, seed=seed, direct_effects=False).hazards(0.9)[0].sortby("disease").to_numpy()
        covered = (bounds[..., 1] <= chances) & (chances <= bounds[..., 2])
        yield {"method": method, "seed": seed, "common risks": covered[:5].mean(), "rare risks": covered[5:].mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["prior", "even", "planted", "weighted", "shared"])
    parser.add_argument("--cohorts", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=300)
    parser.add_argument("--people", type=int, default=20_000)
    parser.add_argument("--diseases", type=int, default=120)
    parser.add_argument("--topics", type=int, default=8)
    parser.add_argument("--weight", type=float, default=20, help="weighted: of the heavy tenth")
    parser.add_argument("--bin-width", type=float, default=1)
    parser.add_argument("--methods", nargs="+", default=["em", "advi"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    if args.study == "shared":
        study = partial(shared_curve, args)
    else:
        design, z = planted_truth(args.bin_width, args.diseases, args.topics)
        study = partial(one_cohort, design, z, args)
        print(f"{len(z):,} parameters")
    rows = []
    for seed in range(args.first_seed, args.first_seed + args.cohorts):
        for row in study(seed):
            rows.append(row)
            print(
                {name: round(float(value), 3) if isinstance(value, float) else value for name, value in row.items()},
                flush=True,
            )
    table = pd.DataFrame(rows).set_index(["method", "seed"]).astype(float)
    print(f"Coverage of 90% intervals over {args.cohorts} cohorts of {args.people:,} people")
    print(table.groupby("method", sort=False).agg(["mean", "sem"]).T.unstack().to_string(float_format="{:.2%}".format))
    print(f"{time.process_time():.0f} s of processor time")
