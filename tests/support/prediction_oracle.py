"""Risks by summing over every possible future, and small fits to run that on."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from planted import make_cohort
from scipy.special import expit
from topic_oracle import awkward_model

import dxtopics as dx
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.models.topics.parameters import Layout


def fit_at(model, z, method="em"):
    """A fit whose parameters are z (parameter,) or (draw, parameter), with no fitting. It knows its whole grid."""
    grid = model.design.grid
    model = model.with_design(replace(model.design, known_ages=(grid.start, grid.end)))
    found = assemble(model, np.atleast_2d(z)[None], method=method, converged=True, groups={})
    return dx.Fit(found.design, found.idata, model)


def awkward_fit(seed, **options):
    """Every feature of the model at once, with history that matters a great deal."""
    model, z = awkward_model(seed, **options)
    parts = Layout(model.design).split(z)
    parts["carryover"] += 1.5
    parts["affinity"] *= 2
    return fit_at(model, z)


def exact_risks(design, z, cohort, row, at_age, horizon, outcomes, log_factor=None):
    """The chance of the first of each list of codes in `outcomes`, for one person.

    `log_factor(person, past, bin, opens, closes)` gives direct effects, which are exact only with one topic.
    """
    value, grid = Layout(design).values(z), design.grid
    person, me = cohort.people.iloc[row], cohort.people.iloc[[row]]
    x, strata = (
        np.hstack([np.empty(0), *(column.encode(me)[0] for column in columns)])
        for columns in (design.covariates, design.strata)
    )
    barred = set(cohort.unknown_onset.loc[cohort.unknown_onset["person"] == person["person"], "code"])
    if isinstance(person.get("sex"), str):
        barred |= {c for c, sex in zip(design.codes, design.single_sex, strict=True) if sex not in ("", person["sex"])}
    own = cohort.diagnoses[(cohort.diagnoses["person"] == person["person"]) & (cohort.diagnoses["age"] <= at_age)]
    history = frozenset(
        (code, math.ceil(round((age - grid.start) / grid.width, 9)) - 1)
        for code, age in zip(own["code"], own["age"], strict=True)
        if code in design.codes and code not in barred
    )

    futures, risks = {history: 1.0}, np.zeros(len(outcomes))
    for t, start in enumerate(grid.ages):
        fraction = (min(at_age + horizon, start + grid.width) - max(at_age, start)) / grid.width
        if fraction <= 1e-12:
            continue
        logit = (
            design.base
            + value["disease_level"]
            + (value["age_trend"] + value["disease_age"]) @ design.age_basis[t]
            + strata @ value["stratum_effect"]
        )[:, None] + (
            value["topic_level"]
            + value["affinity"][: len(design.diseases)]
            + design.topic_basis[t] @ value["topic_age"]
        )
        ages = max(at_age, start), min(at_age + horizon, start + grid.width)
        following = defaultdict(float)
        for past, probability in futures.items():
            factor = np.exp(log_factor(me, past, t, *ages))[:, None] if log_factor else 1
            chance = 1 - expit(-logit) ** (fraction * factor)
            theta = np.exp(
                value["baseline"] + design.age_basis[t] @ value["baseline_age"] + x @ value["covariate_effect"]
            )
            for code, onset in past:
                c, years = design.codes.index(code), grid.width * max(t - onset - 1, 0)
                decay = value["decay"] @ np.exp(-years / np.array([1, 5, 20]))
                theta = theta + np.exp(
                    decay
                    + value["carryover"]
                    + value["evidence_weight"][c]
                    + (design.priors.evidence_slope or 1) * value["affinity"][c]
                )
            had = {code for code, _ in past}
            at_risk = [d for d, code in enumerate(design.diseases) if code not in had | barred]
            patterns = np.array(list(itertools.product([False, True], repeat=len(at_risk))), dtype=bool)
            each = np.where(patterns[:, :, None], chance[at_risk], 1 - chance[at_risk]).prod(1) @ theta / theta.sum()
            for pattern, its in zip(patterns, probability * each, strict=True):
                new = {design.diseases[d] for d in itertools.compress(at_risk, pattern)}
                for o, codes in enumerate(outcomes):
                    risks[o] += its if new.intersection(codes) and not had.intersection(codes) else 0
                if "death" not in new:
                    following[past | {(code, t) for code in new}] += its
        futures = following
    return risks


def planted_tables(people, seed, diseases=18, clusters=3):
    """Diagnoses, people and each code's cluster. Deaths are unrelated to disease."""
    table, diagnoses, truth = make_cohort(people, diseases, clusters, seed, per_person=4)
    death = 100 - np.random.default_rng(seed).exponential(12, people)
    table["died"], table["exit_age"] = death < table["exit_age"], table["exit_age"].clip(upper=death.clip(31))
    return diagnoses[diagnoses["age"] <= table["exit_age"].to_numpy()[diagnoses["person"]]], table, truth


def planted_cohort(people, seed, **options):
    return dx.read_cohort(*planted_tables(people, seed, **options)[:2])
