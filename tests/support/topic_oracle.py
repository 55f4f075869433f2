"""The topic model written the slow, obvious way, from a cohort's own tables; and small cohorts to run it on."""

import math

import numpy as np
import pandas as pd
import planted
from scipy.special import log_expit, logsumexp

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.models.topics.parameters import Layout


def make_cohort(people, diagnoses, unknown_onset=(), codes=None, all_codes=None):
    """A cohort from a dict of people's columns, (row, code, age) triples and (row, code) pairs."""
    people = pd.DataFrame(people)
    people.insert(0, "person", [f"p{row}" for row in range(len(people))])
    if "sex" in people:
        people["sex"] = pd.Categorical(people["sex"], ["female", "male"])
    names = sorted(all_codes or {row[1] for row in [*diagnoses, *unknown_onset]})

    def table(rows, columns):
        frame = pd.DataFrame(list(rows), columns=columns).astype({"person": int})
        frame = frame.sort_values(["person", *columns[:0:-1]], ignore_index=True)
        person = pd.Categorical.from_codes(frame["person"], people["person"])
        return frame.assign(person=person, code=pd.Categorical(frame["code"], names))

    known = table(diagnoses, ["person", "code", "age"]).astype({"age": float})
    return Cohort(people, known, table(unknown_onset, ["person", "code"]), codes)


def awkward_cohort(seed, size=40, n_codes=7):
    """Late entry, partial bins, ties with bin edges, deaths, recruitment, weights, strata and ineligibility."""
    rng = np.random.default_rng(seed)

    def sometimes_whole(ages):
        return np.where(rng.random(np.shape(ages)) < 0.3, np.round(ages), ages)

    entry = sometimes_whole(rng.uniform(40, 50, size))
    exit_ = np.maximum(sometimes_whole(entry + rng.uniform(0, 12, size)), entry)
    exit_[0], exit_[1] = entry[0], entry[1] + 3.3
    died = rng.random(size) < 0.4
    died[1] = True
    people = {
        "entry_age": entry,
        "exit_age": exit_,
        "died": died,
        "censor_age": np.where(rng.random(size) < 0.5, exit_ + died * rng.uniform(0, 1.5, size), np.nan),
        "recruitment_age": entry + (exit_ - entry) * rng.uniform(-1, 0.9, size),
        "sex": np.resize(["female", "male", "male", "female", None], size),
        "weight": rng.uniform(0.3, 3, size),
        "site": rng.permutation(np.resize(["north", "south", "west"], size)),
        "bmi": rng.normal(27, 4, size),
        "smokes": rng.permutation(np.resize(["no", "yes"], size)),
    }
    names = [f"D{code}" for code in range(n_codes)]
    diagnoses, unknown = [], []
    for row in range(size):
        for name in names:
            draw = rng.random()
            if draw < 0.5:
                age = rng.choice([entry[row], exit_[row], *sometimes_whole(rng.uniform(entry[row] - 6, exit_[row], 6))])
                diagnoses.append((row, name, min(age, exit_[row])))
            elif draw < 0.56:
                unknown.append((row, name))
    codes = pd.DataFrame({"sex": ["female", "male"]}, index=names[:2])
    return make_cohort(people, diagnoses, unknown, codes, names)


def awkward_model(seed, n_topics=3, **options):
    """Every feature of the model at once, and a random point z."""
    cohort = awkward_cohort(seed)
    codes = list(cohort.codes.index)
    model = dx.TopicModel(
        cohort,
        n_topics,
        covariates=["bmi", "smokes"],
        strata=["site"],
        diseases=codes[:-1],
        history_only=codes[-1:],
        priors=dx.Priors(evidence_slope=1.3).fixed(),
        **options,
    )
    return model, 0.7 * np.random.default_rng(seed).normal(size=Layout(model.design).size)


def dense_bins(cohort, design, z):
    """Yield (row, bin, Θ, log P(the bin's diagnoses | u = k)) for each observed bin of each person."""
    value, grid = Layout(design).values(z), design.grid
    edges = [*grid.ages, grid.end]
    x = np.hstack([np.empty((len(cohort), 0)), *(column.encode(cohort.people) for column in design.covariates)])
    strata = np.hstack([np.empty((len(cohort), 0)), *(column.encode(cohort.people) for column in design.strata)])

    def bin_of(age):
        return math.ceil(round((age - grid.start) / grid.width, 9)) - 1

    for row, person in enumerate(cohort.people.to_dict("records")):
        own = cohort.diagnoses[cohort.diagnoses["person"] == person["person"]]
        barred = set(cohort.unknown_onset.loc[cohort.unknown_onset["person"] == person["person"], "code"])
        if isinstance(person.get("sex"), str):
            barred |= {
                c for c, sex in zip(design.codes, design.single_sex, strict=True) if sex not in ("", person["sex"])
            }
        onset = {code: age for code, age in zip(own["code"], own["age"], strict=True) if code not in barred}
        entry, end = person["entry_age"], person["exit_age"]
        if design.has_death and person.get("died") and end > entry:
            onset["death"] = end
            stops = [person.get("censor_age", np.nan)]
            if np.isnan(stops[0]) and design.censoring:
                stops = [entry + years for years in design.censoring if entry + years >= end] or [end]
            end = np.fmin(edges[bin_of(end) + 1], stops).mean()

        for t in range(grid.count):
            opens, closes = max(entry, edges[t]), min(end, edges[t + 1])
            if closes <= opens:
                continue
            weight = np.exp(
                value["baseline"] + design.age_basis[t] @ value["baseline_age"] + x[row] @ value["covariate_effect"]
            )
            for c, code in enumerate(design.codes):
                if onset.get(code, np.inf) <= opens:
                    years = grid.width * max(t - bin_of(onset[code]) - 1, 0)
                    g = np.exp(value["decay"] @ np.exp(-years / np.array([1, 5, 20])))
                    weight = weight + g * np.exp(
                        value["carryover"]
                        + value["evidence_weight"][c]
                        + (design.priors.evidence_slope or 1) * value["affinity"][c]
                    )
            log_likelihood = np.zeros(design.n_topics)
            for d, disease in enumerate(design.diseases):
                since = max(opens, person.get("recruitment_age", 0)) if disease == "death" else opens
                if disease in barred or onset.get(disease, np.inf) <= opens or since >= closes:
                    continue
                logit = (
                    design.base[d]
                    + value["disease_level"][d]
                    + design.age_basis[t] @ (value["age_trend"] + value["disease_age"][d])
                    + strata[row] @ value["stratum_effect"][:, d]
                    + value["topic_level"]
                    + value["affinity"][d]
                    + design.topic_basis[t] @ value["topic_age"][d]
                )
                log_spared = (closes - since) / grid.width * log_expit(-logit)
                log_likelihood += np.log(-np.expm1(log_spared)) if onset.get(disease, np.inf) <= closes else log_spared
            yield row, t, weight / weight.sum(), log_likelihood


def dense_log_likelihood(cohort, design, z):
    """(person,)"""
    result = np.zeros(len(cohort))
    for row, _, theta, log_likelihood in dense_bins(cohort, design, z):
        result[row] += logsumexp(log_likelihood + np.log(theta))
    return result


def planted_cohort(people, diseases, clusters, seed, per_person=8):
    """A cohort with known clusters of diseases, and each code's cluster."""
    table, diagnoses, truth = planted.make_cohort(people, diseases, clusters, seed, per_person)
    return dx.read_cohort(diagnoses, people=table), truth.set_index("code")["cluster"]
