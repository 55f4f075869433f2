import math

import numpy as np
import pandas as pd
import pytest
from prediction_oracle import awkward_fit, fit_at, planted_tables
from study_cohorts import planted_study, topics_of_clusters

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.studies import subtypes


def slow_chances(fit, z, cohort):
    """(diagnosis, topic), NaN where the model has no hazard for it."""
    design, value, grid = fit.design, fit.layout.values(z), fit.design.grid
    sexes = cohort.people.set_index("person")["sex"]
    rows = [
        (person, design.codes.index(code), math.ceil(round((min(age, grid.end) - grid.start) / grid.width, 9)) - 1)
        if code in design.codes
        and (pd.isna(sexes[person]) or design.single_sex[design.codes.index(code)] in ("", sexes[person]))
        else (None, math.inf, None)
        for person, code, age in cohort.diagnoses[["person", "code", "age"]].itertuples(index=False)
    ]
    found = np.full((len(rows), design.n_topics), np.nan)
    for row, (person, d, t) in enumerate(rows):
        if d >= len(design.diseases):
            continue
        weight = np.exp(value["baseline"] + design.age_basis[max(t, 0)] @ value["baseline_age"])
        for other, (owner, c, when) in enumerate(rows):
            if owner == person and other != row:
                decay = value["decay"] @ np.exp(-grid.width * max(abs(t - when) - 1, 0) / np.array([1, 5, 20]))
                weight += np.exp(decay + value["carryover"] + value["evidence_weight"][c] + value["affinity"][c])
        odds = np.exp(
            value["topic_level"] + value["affinity"][d] + design.topic_basis[max(t, 0)] @ value["topic_age"][d]
        )
        found[row] = weight * odds / (weight @ odds)
    return found


@pytest.mark.filterwarnings("ignore:.*outside the model's ages")
@pytest.mark.parametrize(
    ("seed", "first_kind", "options"),
    [(0, "background", {}), (1, "quiet", {"bin_width": 2}), (2, "", {"ages": (44, 52)})],
)
def test_attribution_the_slow_way(seed, first_kind, options, monkeypatch):
    monkeypatch.setattr(subtypes, "topic_kinds", lambda _: [first_kind, "", ""])
    monkeypatch.setattr(subtypes, "_DIAGNOSES_AT_ONCE", 17)
    fit = awkward_fit(seed, **options)
    draws = fit.draws.centre + 0.3 * np.random.default_rng(seed).normal(size=(2, len(fit.draws.centre)))
    fit = fit_at(fit.model, draws, "nuts")
    cohort, table = fit.model.cohort, fit.attribute()
    expected = np.mean([slow_chances(fit, z, cohort) for z in draws], axis=0)
    weights = fit.score_weights().to_pandas()
    for chances, code in zip(expected, cohort.diagnoses["code"], strict=True):
        if first_kind and code in weights and weights[code].any():
            chances += chances[0] * (weights[code] / weights[code].sum() - [1, 0, 0]).to_numpy()
    pd.testing.assert_frame_equal(table[["person", "code", "age"]], cohort.diagnoses)
    np.testing.assert_allclose(table["probability"], expected.max(1))
    known = table["probability"].notna()
    assert list(table["topic"][known]) == list(expected[known].argmax(1))
    assert table["topic"][~known].isna().all()
    assert 0 < known.mean() < 1
    some = table[table["code"].isin(["D2", "D4"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(fit.attribute(diseases=["D2", "D4"]), some)


def test_a_disease_of_two_clusters_goes_to_the_right_one():
    study = planted_study(6000, 45, 3, seed=0)
    fit = dx.fit(
        dx.TopicModel(dx.read_cohort(study.diagnoses[["person", "code", "age"]], study.people), 3),
        restarts=0,
        direct_effects=False,
    )
    found = fit.attribute(diseases=study.shared).astype({"person": int, "code": str}).merge(study.diagnoses)
    is_right = found["topic"] == found["cause"].map(topics_of_clusters(fit, study.clusters))
    assert is_right.mean() > found["cause"].value_counts(normalize=True).max() + 0.15
    assert is_right[found["probability"] > found["probability"].median()].mean() > is_right.mean() + 0.05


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
