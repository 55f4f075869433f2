#!/usr/bin/env python3
"""How often do 90% intervals cover the truth?

Each cohort is drawn from the prior of one fixed design, so exact inference covers 90% on average. The quantities do
not depend on topic labels. No fit is dropped for failing to converge.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import dxtopics as dx
from dxtopics.inference.topics.laplace.laplace import block_group
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.histories import new_people, replicate
from dxtopics.models.topics.parameters import Layout

QUANTITIES = (
    "risk, no history",
    "risk after a diagnosis",
    "covariate risk ratio",
    "sex effect",
    "highest topic hazard",
)


def fixed_design(topics):
    """Four diseases and death over twenty years, with base rates that owe nothing to the simulated cohorts."""
    people = pd.DataFrame(
        {"person": [1, 2], "entry_age": 50, "exit_age": 70, "died": [0, 1], "sex": ["female", "male"], "score": [-1, 1]}
    )
    diagnoses = pd.DataFrame({"person": 1, "code": list("ABCD"), "age": [52, 55, 61, 64]})
    cohort = dx.read_cohort(diagnoses, people=people)
    model = dx.TopicModel(cohort, topics, covariates="score", min_cases=1, bin_width=2, priors=dx.Priors().fixed())
    return replace(model.design, base=logit([0.06, 0.05, 0.04, 0.03, 0.02]))


def label_free(design, tables):
    """(quantity, disease), in the middle bin."""
    age = design.grid.count // 2
    hazards, own = expit(logit_hazards(design, tables)[:, age]), np.exp(tables.baseline[age])

    def risk(weights):
        return hazards @ weights / weights.sum()

    after = own + np.exp(tables.decay[1] + tables.evidence[0])
    ratio = risk(own * np.exp(tables.covariate[0])) / risk(own)
    return np.array([risk(own), risk(after), ratio, tables.stratum[0], hazards.max(1)])


def one_cohort(design, people, seed, nuts):
    rng = np.random.default_rng(seed)
    layout = Layout(design)
    tables = layout.tables(rng.normal(size=layout.size))
    model = dx.TopicModel.from_design(replicate(new_people(design, people, rng), design, tables, rng), design)
    mode = dx.fit(model, seed=seed)
    blocks = dx.Fit(mode.design, mode.idata.copy(), mode.model)
    blocks.idata["laplace"] = block_group(blocks)
    fits = {
        "NUTS": dx.fit(model, "nuts", start=mode, seed=seed, **nuts),
        "ADVI": dx.fit(model, "advi", start=mode, seed=seed, draws=200),
        "Laplace, whole Hessian": mode,
        "Laplace, blocks": blocks,
    }
    truth = label_free(design, tables)
    for method, fit in fits.items():
        _, lower, upper = np.moveaxis(fit.draws.estimate(lambda at: label_free(design, at), interval=0.9), -1, 0)
        covered = ((lower <= truth) & (truth <= upper)).mean(1)
        yield {"method": method, **dict(zip(QUANTITIES, covered, strict=True)), "all": covered.mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--people", type=int, default=300)
    parser.add_argument("--topics", type=int, default=2)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--draws", type=int, default=150)
    parser.add_argument("--tune", type=int, default=100)
    args = parser.parse_args()
    # Chains this short miss the default bar for effective size.
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    design, nuts = fixed_design(args.topics), {"chains": args.chains, "draws": args.draws, "tune": args.tune}
    rows = [row for seed in range(args.cohorts) for row in one_cohort(design, args.people, seed, nuts)]
    by_method = pd.DataFrame(rows).groupby("method", sort=False)
    print(f"Coverage of 90% intervals over {args.cohorts} cohorts of {args.people} people")
    print(by_method.mean().assign(se=by_method["all"].sem()).T.to_string(float_format="{:.1%}".format))
