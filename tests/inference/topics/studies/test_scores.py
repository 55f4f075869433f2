import shutil

import numpy as np
import pandas as pd
import pytest
from prediction_oracle import awkward_fit, fit_at, planted_cohort
from scipy.stats import binom, kstest, pearsonr, skew
from study_cohorts import planted_study, topics_of_clusters, z_scores

import dxtopics as dx
from dxtopics.cohort import Cohort
from dxtopics.models.topics.parameters import Layout


@pytest.fixture(scope="module")
def study():
    return planted_study(8000, 40, 4, seed=0, shared=0, effect=0.35, per_person=5)


@pytest.fixture(scope="module")
def study_fit(study):
    return dx.fit(dx.TopicModel(read(study), 4), restarts=0, direct_effects=False)


def read(study, diagnoses=None, entry=None, **columns):
    diagnoses = study.diagnoses if diagnoses is None else diagnoses
    return dx.read_cohort(diagnoses[["person", "code", "age"]], study.people.assign(**columns), entry=entry)


def residuals(cohort, design, start, stop):
    """(person, disease): observed less expected between two ages, one disease, year and sex at a time."""
    people, found = cohort.people, np.zeros((len(cohort), len(design.diseases)))
    sex = people["sex"].astype(object).fillna("").to_numpy()
    for d, code in enumerate(design.diseases[:-1]):
        onset = cohort.diagnoses[cohort.diagnoses["code"] == code].set_index("person")["age"].reindex(people["person"])
        eligible = ~people["person"].isin(cohort.unknown_onset.query("code == @code")["person"]).to_numpy()
        eligible &= np.array([not each or design.single_sex[d] in ("", each) for each in sex])
        for year in range(70):
            time = eligible * (np.minimum(np.fmin(stop, onset.to_numpy()), year + 1) - np.maximum(start, year)).clip(0)
            case = eligible * ((onset > np.maximum(start, year)) & (onset <= np.minimum(stop, year + 1))).to_numpy()
            for same in (sex == "female", sex == "male", sex == ""):
                if (exposure := people["weight"] @ (time * same)) > 0:
                    found[same, d] += (case - time * (people["weight"] @ (case * same)) / exposure)[same]
    return found


@pytest.mark.filterwarnings("ignore:Scores compare")
@pytest.mark.parametrize("seed", [1, 2])
def test_scores_are_observed_less_expected_the_slow_way(seed):
    fit = awkward_fit(seed)
    cohort, weights = fit.model.cohort, fit.score_weights().to_numpy()
    entry, exit_ = cohort.people[["entry_age", "exit_age"]].to_numpy().T
    both = residuals(cohort, fit.design, 0 * entry, entry) + residuals(cohort, fit.design, entry, exit_)
    np.testing.assert_allclose(fit.scores(cohort), np.where(weights.any(1), both @ weights.T, np.nan), atol=1e-9)
    assert not weights[:, -1].any()


def test_a_variant_shows_in_its_own_topic_alone(study, study_fit):
    own = topics_of_clusters(study_fit, study.clusters)[0]
    counts = np.bincount(study.diagnoses.query("cluster == 0")["person"], minlength=len(study.people))
    best = z_scores(study.people["variant"], counts).item()
    cohort = study_fit.model.cohort
    z = z_scores(cohort.people["variant"], study_fit.scores())
    assert z[own] > 0.9 * best > 10
    assert np.abs(np.delete(z, own)).max() < 3
    assert np.count_nonzero(study_fit.score_weights()) <= len(study.clusters) + 2
    assert z_scores(cohort.people["variant"], study_fit.scores(inverse_normal=True))[own] > 0.7 * best


def test_history_counts_like_follow_up_and_early_disease_for_more(study, study_fit):
    late = read(study, entry=60)
    scores = study_fit.scores(late)
    np.testing.assert_allclose(scores, study_fit.scores(), atol=1e-9)
    code = study.diagnoses["code"].mode()[0]
    alone = study.diagnoses.query("code == @code")
    found = study_fit.scores(read(study, alone, entry=60)).isel(topic=study_fit.assignments()[code]).to_pandas()
    by_age = found[alone["person"].astype(str)].groupby(np.digitize(alone["age"], [50, 60, 70])).mean()
    assert by_age.is_monotonic_decreasing
    assert by_age[0] > 0


@pytest.mark.parametrize("inverse_normal", [False, True])
def test_variants_that_change_only_what_is_seen_show_nothing(study, study_fit, inverse_normal):
    rng, size, (person, age) = np.random.default_rng(0), len(study.people), study.diagnoses[["person", "age"]].T.values
    variant, person = rng.binomial(2, 0.3, size), person.astype(int)
    exit_ = np.minimum(study.people["exit_age"].to_numpy(), 74 + 4 * (variant - 1) - rng.uniform(0, 10, size))
    entry = rng.uniform(35, 55, size) + 4 * variant
    for cohort in (
        read(study, study.diagnoses[age <= exit_[person]], exit_age=exit_, variant=variant),
        # Records that reach back five years, and earlier diseases that are all dated at entry.
        read(study, study.diagnoses[age > entry[person] - 5], entry_age=entry, variant=variant),
        read(study, study.diagnoses.assign(age=np.maximum(age, entry[person])), entry_age=entry, variant=variant),
    ):
        scores = study_fit.scores(cohort, inverse_normal=inverse_normal)
        assert np.abs(z_scores(cohort.people["variant"], scores)).max() < 3.3


def test_inverse_normal_scores_are_normal(study_fit):
    assert skew(study_fit.scores()).min() > 0.5
    for scores in study_fit.scores(inverse_normal=True).to_numpy().T:
        assert kstest(scores, "norm").statistic < 0.015


def test_a_topic_with_nothing_to_count_has_no_score(study, study_fit):
    counted = study_fit.score_weights().to_pandas().iloc[1] > 0
    cohort = read(study, study.diagnoses[~study.diagnoses["code"].isin(counted.index[counted])])
    assert list(study_fit.scores(cohort).isnull().mean("person")) == [0, 1, 0, 0]


def test_scores_of_hundreds_of_diseases_sum_to_zero_within_each_sex():
    cohort = planted_cohort(600, seed=0, diseases=300)
    model = dx.TopicModel(cohort, 2, min_cases=1)
    z = np.random.default_rng(0).normal(size=Layout(model.design).size)
    parts = Layout(model.design).split(z)
    # Two topics that differ in their diseases, and of which neither is quiet.
    parts["affinity"][:], parts["topic_level"][:], parts["baseline"][:] = (
        3 * np.eye(2)[np.arange(len(parts["affinity"])) % 2],
        0,
        0,
    )
    scores = fit_at(model, z).scores().to_numpy()
    np.testing.assert_allclose(scores[cohort.people["sex"] == "male"].sum(0), 0, atol=1e-8)
    assert scores.std() > 0.5


def test_partitions_are_scored_as_one_cohort(study, study_fit, tmp_path):
    rng, size = np.random.default_rng(0), len(study.people)
    people = study.people.assign(entry_age=rng.uniform(35, 60, size), weight=study.people["exit_age"] - 60)
    # The first partition has younger people, and so lower weights and fewer years of age.
    bucket = np.digitize(people["exit_age"], [70, 78])
    for name, table in (("diagnoses", study.diagnoses[["person", "code", "age"]]), ("people", people)):
        (tmp_path / name).mkdir()
        for part, rows in table.groupby(bucket[table["person"]]):
            rows.to_parquet(tmp_path / name / f"{part}.parquet")
    folders, options = (tmp_path / "diagnoses", tmp_path / "people"), {"columns": {"weight": "weight"}}
    parts, whole = dx.read_partitions(*folders, **options), dx.read_cohort(*folders, **options)
    assert whole.people["weight"].std() > 0
    expected = study_fit.scores(whole)
    np.testing.assert_allclose(study_fit.scores(parts).sel(person=expected["person"]), expected, atol=1e-9)
    study_fit.write_scores(tmp_path / "out.pheno", parts, family="0")
    written = pd.read_csv(tmp_path / "out.pheno", sep="\t", dtype={"IID": str}).set_index("IID").drop(columns="FID")
    np.testing.assert_allclose(written.loc[expected["person"].to_numpy()], expected, rtol=1e-5, atol=1e-9)
    for folder in folders:
        shutil.copy(folder / "0.parquet", folder / "3.parquet")
    with pytest.raises(dx.DxtopicsError, match="more than one partition"):
        study_fit.scores(dx.read_partitions(*folders, **options))


def test_scoring_a_few_people_warns(fitted, halves):
    with pytest.warns(dx.DxtopicsWarning, match="Score the whole study"):
        fitted.scores(halves[1].take([0]))


def test_null_variants_keep_their_false_positive_rate(fitted):
    population, rng, size, trials = planted_cohort(20_000, seed=0), np.random.default_rng(0), 1500, 200
    assert min(pearsonr(population.people["score1"], fitted.scores(population).T, axis=-1).pvalue) < 1e-10
    hits = {"inside a covariate": [], "follow-up": [], "raw counts": []}
    for _ in range(trials):
        study, variant = population.take(rng.choice(20_000, size, replace=False)), rng.binomial(2, 0.3, size)
        people, diagnoses = study.people, study.diagnoses
        exit_ = np.minimum(people["exit_age"], 74 + rng.choice([-3, 3]) * (variant - 1) - rng.uniform(0, 10, size))
        seen = diagnoses[diagnoses["age"] <= exit_.to_numpy()[diagnoses["person"].cat.codes]]
        for name, cohort in (
            ("inside a covariate", Cohort(people.assign(score1=people["score1"] + 3 * variant), diagnoses)),
            (
                "follow-up",
                Cohort(people.assign(exit_age=exit_, died=people["died"] & (exit_ == people["exit_age"])), seen),
            ),
        ):
            hits[name].extend(pearsonr(variant, fitted.scores(cohort).to_numpy().T, axis=-1).pvalue < 0.05)
        hits["raw counts"].append(
            pearsonr(variant, np.bincount(seen["person"].cat.codes, minlength=size)).pvalue < 0.05
        )
    lowest, highest = binom.interval(0.99, 3 * trials, 0.05)
    assert lowest <= sum(hits["inside a covariate"]) <= highest
    assert lowest <= sum(hits["follow-up"]) <= highest
    assert np.mean(hits["raw counts"]) > 0.5
