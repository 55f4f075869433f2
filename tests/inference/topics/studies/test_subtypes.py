import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from prediction_oracle import fit_at, planted_tables
from saved_fits import pinned_model
from scipy.optimize import lsq_linear
from study_cohorts import planted_study, topics_of_clusters
from topic_oracle import awkward_model

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.studies import forms, subtypes
from dxtopics.models.topics.hazards import logit_hazards
from dxtopics.models.topics.parameters import Layout

SAVED = Path(__file__).parents[1] / "results" / "saved"


def slow_shares(fit, typical):
    """(disease, form), by another solver."""
    ratios, scale = fit.hazard_ratios().to_numpy(), np.sqrt(fit.topics()["person_time"].to_numpy())
    shares = np.zeros(ratios.T.shape)
    for d, row in enumerate(shares):
        kept = typical.any(1)
        for _ in range(2):
            row[:] = 0
            row[kept] = lsq_linear(
                scale[:, None] * (ratios @ typical[kept].T), scale * ratios[:, d], (0, np.inf), method="bvls"
            ).x
            kept = row >= 0.1 * row.max()
    return shares * np.diag(ratios @ typical.T) / ratios.T


def slow_chances(fit, cohort, typical):
    """(diagnosis, form): the likelihood of the whole record, with that one diagnosis replaced by each of its forms."""
    design, value, grid = fit.design, fit.layout.values(fit.draws.centre), fit.design.grid
    n, part, aggregates = len(design.diseases), slow_shares(fit, typical), fit.idata["aggregates"]
    rates = np.log1p(np.exp(logit_hazards(design, fit.layout.tables(fit.draws.centre))))
    theta = aggregates["theta"].fillna(aggregates["person_time"]).to_numpy()
    as_evidence = fit.design.priors.evidence_slope * value["affinity"]
    evidence = np.exp(value["carryover"] + value["evidence_weight"][:, None] + as_evidence)
    recorded = cohort.codes["recorded"].reindex(design.codes, fill_value=True)

    def likelihood(record, possible, target, form):
        total = 1.0
        for t in {when for c, when in record.items() if c < n}:
            now = rates[:, max(t, 0)]
            weight = np.exp(value["baseline"] + design.age_basis[max(t, 0)] @ value["baseline_age"])
            at_risk = sum(now[d] for d in possible if d < n and record.get(d, math.inf) >= t)
            these = np.exp(-at_risk)
            for c, when in record.items():
                if when < t:
                    decay = value["decay"] @ np.exp(-grid.width * (t - when - 1) / np.array([1, 5, 20]))
                    weight += np.exp(decay) * (typical[form] @ evidence[:n] if c == target else evidence[c])
                elif when == t and c == target:
                    profile = typical[form] @ (now / (now @ theta[max(t, 0)])[:, None])
                    these *= part[c, form] * now[c, form] * profile / profile[form]
                elif when == t and c < n:
                    these *= now[c]
            total *= weight @ these / (weight @ -np.expm1(-at_risk))
        return total

    found = np.full((len(cohort.diagnoses), design.n_topics), np.nan)
    for person, rows in cohort.diagnoses.groupby("person", observed=True):
        sex = cohort.people.set_index("person")["sex"][person]
        possible = [
            c
            for c, (code, only) in enumerate(zip(design.codes, design.single_sex, strict=True))
            if recorded[code] and code != "death" and (pd.isna(sex) or only in ("", sex))
        ]
        codes = pd.Index(design.codes).get_indexer(rows["code"])
        bins = [math.ceil(round((min(age, grid.end) - grid.start) / grid.width, 9)) - 1 for age in rows["age"]]
        record = {c: t for c, t in zip(codes, bins, strict=True) if c in possible}
        for row, c in zip(rows.index, codes, strict=True):
            if c in record and c < n:
                found[row] = [likelihood(record, possible, c, k) if part[c, k] else 0 for k in range(design.n_topics)]
    return found / found.sum(1, keepdims=True)


@pytest.mark.filterwarnings("ignore:.*outside the model's ages")
@pytest.mark.parametrize(
    ("seed", "first_kind", "options"),
    [(3, "background", {}), (1, "quiet", {"bin_width": 2}), (2, "", {"ages": (44, 52)})],
)
def test_attribution_the_slow_way(seed, first_kind, options, monkeypatch):
    monkeypatch.setattr(forms, "topic_kinds", lambda _: [first_kind, "", ""])
    monkeypatch.setattr(subtypes, "_DIAGNOSES_AT_ONCE", 17)
    model, z = awkward_model(seed, **options)
    parts = Layout(model.design).split(z)
    # Each topic has a disease of its own, and the other diseases are shared, so that they have several forms.
    parts["affinity"][:] = (
        parts["affinity"] / 2 + 2 * np.vstack([np.eye(3), np.tile([0, 0.7, 0.7], (20, 1))])[: len(parts["affinity"])]
    )
    parts["carryover"] += 1.5
    parts["baseline"] /= 4
    fit = fit_at(model, z)
    cohort, table, members = fit.model.cohort, fit.attribute(), fit.score_weights().to_pandas()
    typical = (members**3 / members.sum() ** 2 * fit.topic_cases().sum("topic").to_pandas()).fillna(0)
    typical.iloc[0] *= not first_kind
    expected = slow_chances(fit, cohort, typical.div(typical.sum(axis=1), axis=0).fillna(0).to_numpy())
    pd.testing.assert_frame_equal(table[["person", "code", "age"]], cohort.diagnoses)
    np.testing.assert_allclose(table["probability"], expected.max(1))
    known = table["probability"].notna()
    assert list(table["topic"][known]) == list(expected[known].argmax(1))
    assert table["topic"][~known].isna().all()
    assert 0 < known.mean() < 1
    assert (table["probability"] < 0.99).sum() >= 10
    some = table[table["code"].isin(["D2", "D4"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(fit.attribute(diseases=["D2", "D4"]), some)


@pytest.mark.parametrize("topics", [3, 4])
def test_a_disease_of_two_clusters_goes_to_the_right_one_as_often_as_stated(topics):
    study = planted_study(6000, 45, 3, seed=0)
    fit = dx.fit(
        dx.TopicModel(dx.read_cohort(study.diagnoses[["person", "code", "age"]], study.people), topics),
        restarts=0,
        direct_effects=False,
    )
    every = fit.attribute().astype({"person": int, "code": str}).merge(study.diagnoses)
    own = topics_of_clusters(fit, study.clusters)
    every["is_right"], is_shared = every["topic"] == every["cluster"].map(own), every["code"].isin(study.shared)
    found = every[is_shared]
    is_right = found["topic"] == found["cause"].map(own)
    assert is_right.mean() > found["cause"].value_counts(normalize=True).max() + 0.15
    assert is_right[found["probability"] > found["probability"].median()].mean() > is_right.mean() + 0.05
    for _, half in found.groupby(found["probability"] > found["probability"].median()):
        assert half["is_right"].mean() == pytest.approx(half["probability"].mean(), abs=0.05)
    assert every["is_right"][~is_shared].mean() > 0.99


def test_with_no_topic_to_tell_apart_one_takes_every_disease(fitted, monkeypatch):
    monkeypatch.setattr(forms, "topic_kinds", lambda _: ["quiet", "background", "faded"])
    table = fitted.attribute()
    assert table["topic"].nunique() == 1
    assert (table["probability"] == 1).all()


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_a_saved_fit_attributes_each_person_as_if_alone(path):
    fit, cohort = dx.load(path), pinned_model().cohort
    table, few = fit.attribute(cohort), fit.attribute(cohort.take(range(20, 40)))
    assert few["probability"].between(1 / fit.design.n_topics, 1).any()
    among_all = table[table["person"].isin(few["person"])]
    for column in ("topic", "probability"):
        np.testing.assert_array_equal(few[column], among_all[column])


def test_neither_entry_nor_covariates_change_an_attribution(fitted, halves):
    people = halves[1].people.drop(columns="score1")
    later = Cohort(people.assign(entry_age=people["exit_age"]), halves[1].diagnoses)
    pd.testing.assert_frame_equal(fitted.attribute(later), fitted.attribute(halves[1]))
    assert fitted.attribute(Cohort(people, later.diagnoses[:0])).shape == (0, 6)


def test_partitions_stream_to_one_file(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(subtypes, "_DIAGNOSES_AT_ONCE", 200)
    diagnoses, people, _ = planted_tables(400, seed=0)
    for name, table in (("diagnoses", diagnoses), ("people", people)):
        (tmp_path / name).mkdir()
        for part, rows in table.groupby(table["person"] % 2):
            rows.to_parquet(tmp_path / name / f"{part}.parquet")
    fitted.write_attributions(tmp_path / "out.csv", dx.read_partitions(tmp_path / "diagnoses", tmp_path / "people"))
    whole = fitted.attribute(dx.read_cohort(diagnoses, people)).astype({"person": int, "code": str, "topic": int})
    found, expected = (
        t.sort_values(["person", "code"], ignore_index=True) for t in (pd.read_csv(tmp_path / "out.csv"), whole)
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_categorical=False)


def test_subtypes_sum_up_each_persons_first_case(fitted):
    cases = fitted.attribute(diseases=["D0001", "D0002"]).sort_values("age").groupby("person", observed=True).first()
    table = fitted.subtypes(["D0001", "D0002"], min_cases=1)
    assert table["cases"].is_monotonic_decreasing
    assert table["share"].sum() == pytest.approx(1)
    for topic, own in cases.groupby("topic"):
        expected = [len(own), len(own) / len(cases), own["probability"].mean(), *own["age"].quantile([0.25, 0.5, 0.75])]
        np.testing.assert_allclose(table.drop(columns="name").loc[topic], expected)
    with pytest.raises(dx.DxtopicsError, match="fewer than 10 cases"):
        fitted.subtypes("D0001", fitted.model.cohort.take(range(9)))
    with pytest.raises(dx.DxtopicsError, match="death is not a diagnosis"):
        fitted.subtypes("death")


@pytest.mark.parametrize("seed", range(20))
def test_no_subtype_is_small_and_no_case_is_lost(seed):
    rng = np.random.default_rng(seed)
    topics = pd.Series(rng.choice(5, rng.integers(10, 90), p=rng.dirichlet(np.full(5, 0.5))), dtype="Int16")
    groups = subtypes.pooled(topics, 10)
    assert groups.astype(object).value_counts(dropna=False).min() >= 10
    named = groups != "other"
    assert list(groups[named]) == list(topics[named])
    assert not topics[~named].isin(topics[named]).any()
