"""A model rests on no few people, and never takes new people to mean what they do not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import make_cohort
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import app

ICD = ["I10", "I21", "I25", "I50", "E11", "E78", "J44", "J45", "J18", "F32"]


@pytest.fixture(scope="module")
def tables():
    """Diagnoses with four-character ICD-10 codes, and people."""
    people, diagnoses, _ = make_cohort(1500, len(ICD), 2, seed=0, per_person=4)
    category = diagnoses["code"].str[1:].astype(int).map(ICD.__getitem__)
    return diagnoses.assign(code=category + "." + (diagnoses["person"] % 3).astype(str)), people


def read(tables, **columns):
    return dx.read_cohort(tables[0], people=tables[1].assign(**columns), roll_up=True)


def quick_fit(cohort, **options):
    return dx.fit(dx.TopicModel(cohort, 2, bin_width=4, **options), restarts=0)


@pytest.fixture(scope="module")
def rolled(tables):
    return quick_fit(read(tables))


@pytest.mark.parametrize(("alone", "levels"), [(20, ("east", "west", "(other)")), (3, ("east", "west"))])
@pytest.mark.parametrize("role", ["strata", "covariates"])
def test_small_levels_are_pooled_and_never_named(tables, alone, levels, role, tmp_path):
    site = np.where(np.arange(1500) % 3, "west", "east").astype(object)
    site[:alone] = [f"hamlet{number}" for number in range(alone)]
    cohort = read(tables, site=site)
    with pytest.warns(dx.DxtopicsWarning, match="fewer than 10 people count as"):
        fit = quick_fit(cohort, **{role: "site"})
    assert getattr(fit.design, role)[-1].levels == levels
    fit.save(tmp_path / "fit.nc")
    assert b"hamlet" not in (tmp_path / "fit.nc").read_bytes()
    same = read(tables, site=np.where(np.arange(1500) < alone, levels[-1], site)).take(range(30))
    with pytest.warns(dx.DxtopicsWarning, match=f"{alone} people have a level that counts as"):
        xr.testing.assert_equal(
            dx.load(tmp_path / "fit.nc").log_likelihood(cohort.take(range(30))), fit.log_likelihood(same)
        )


@pytest.mark.parametrize(
    ("column", "values", "options"),
    [("carrier", [1] * 3, {"covariates": "carrier"}), ("site", ["far"] * 9, {"strata": "site"}), ("sex", ["male"], {})],
)
def test_a_column_that_sets_only_a_few_people_apart_is_left_out(tables, column, values, options):
    usual = {"carrier": 0, "site": "near", "sex": "female"}[column]
    with pytest.warns(dx.DxtopicsWarning, match=f"'{column}' is left out"):
        design = dx.TopicModel(read(tables, **{column: values + [usual] * (1500 - len(values))}), 2, **options).design
    assert column not in [each.name for each in (*design.strata, *design.covariates)]


def test_a_fit_keeps_no_small_count(tables):
    people = tables[1]
    cohort = read(tables, died=people["person"] < 3, exit_age=people["exit_age"].mask(people["person"] == 5, 95))
    with pytest.warns(dx.DxtopicsWarning, match="Too few people died"):
        aggregates = quick_fit(cohort).idata["aggregates"]
    assert aggregates["cases"].min() >= 10
    assert aggregates["people"][-1] == 0 and aggregates["people"].where(aggregates["people"] > 0).min() >= 10


def test_a_missing_number_stands_at_its_mean_with_a_term_of_its_own(tables):
    people = tables[1]
    cohort = read(
        tables, bmi=people["score1"].where(people["person"] % 3 > 0), smoke=np.resize(["y1", "n1", None], 1500)
    )
    bmi, smoke = dx.TopicModel(cohort, 2, covariates=["bmi", "smoke"]).design.covariates
    assert (bmi.terms, smoke.levels) == (("bmi", "bmi=(missing)"), ("(missing)", "n1", "y1"))
    known = cohort.people["bmi"]
    expected = np.column_stack([((known - known.mean()) / known.std(ddof=0)).fillna(0), known.isna()])
    np.testing.assert_allclose(bmi.encode(cohort.people), expected)
    assert list(smoke.level_of(cohort.people)[:3]) == [2, 1, 0]


def test_a_gap_that_the_training_people_lacked_is_the_average_and_is_reported(tables):
    fit = quick_fit(read(tables), covariates="score1")
    average = read(tables, score1=fit.design.covariates[0].mean).take([0, 1])
    with pytest.warns(dx.DxtopicsWarning, match="'score1' is missing for 2 people"):
        xr.testing.assert_allclose(
            fit.log_likelihood(read(tables, score1=np.nan).take([0, 1])), fit.log_likelihood(average)
        )


METHODS = {
    "predict": lambda fit, cohort: fit.predict(cohort.take(range(20)), 60, 5),
    "log_likelihood": lambda fit, cohort: fit.log_likelihood(cohort),
    "activation": lambda fit, cohort: fit.activation(cohort.take(range(5)))["theta"],
    "population_activation": lambda fit, cohort: fit.population_activation(cohort)["theta"],
    "scores": lambda fit, cohort: fit.scores(cohort),
    "attribute": lambda fit, cohort: fit.attribute(cohort)["probability"],
    "explain": lambda fit, cohort: fit.explain(cohort, "3", "F32", 60, 5, paths=64)["risk"],
    "never_recorded": lambda fit, cohort: fit.never_recorded(cohort)["expected"],
    "recalibrate": lambda fit, cohort: fit.recalibrate(cohort).design.base,
    "simulate": lambda fit, cohort: dx.simulate(fit, cohort).diagnoses["age"],
    "evaluate": lambda fit, cohort: dx.evaluate(fit, cohort.take(range(300)), 60, 5, paths=32).table["expected"],
    "checks": lambda fit, cohort: dx.predictive_checks(fit, cohort, replicates=2).diseases["observed"],
}


@pytest.mark.filterwarnings("ignore:The fit was trained on")
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_new_people_are_read_with_the_coding_of_the_fit_or_refused(tables, rolled, method):
    raw = dx.read_cohort(tables[0], people=tables[1])
    np.testing.assert_array_equal(method(rolled, raw), method(rolled, read(tables)))
    others = dx.read_cohort(tables[0].assign(code="condition " + tables[0]["code"].str[1:]), people=tables[1])
    with pytest.raises(dx.DxtopicsError, match="codes"):
        method(rolled, others)


def test_the_command_needs_no_repeated_flags(tables, rolled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rolled.save("fit.nc")
    tables[0].query("person < 20").to_csv("new.csv", index=False)
    tables[1][:20].to_csv("people.csv", index=False)
    done = CliRunner().invoke(app, "predict fit.nc new.csv --people people.csv --at-age 60 --horizon 5")
    assert done.exit_code == 0, done.output
    np.testing.assert_allclose(
        pd.read_csv("risks.csv")["risk"], METHODS["predict"](rolled, read(tables)).to_series(), rtol=1e-5
    )


@pytest.mark.parametrize("codes", [["D2.1"], ["d2", "d3"], ["I10", "E11", "J45"]])
def test_a_fit_saved_without_its_coding_refuses_history_that_it_cannot_match(codes):
    fit = dx.load(Path(__file__).parents[2] / "inference/topics/results/saved/version-1-em-blocks.nc")
    person = {"person": [1], "entry_age": 45, "exit_age": 50, "sex": "male", "bmi": 30, "smokes": "no", "site": "west"}

    def risk(codes):
        diagnoses = pd.DataFrame({"person": 1, "code": codes, "age": 41})
        return fit.predict(dx.read_cohort(diagnoses, people=pd.DataFrame(person)), 45, 1, diseases="D4").item()

    assert risk(["D2", "D9"]) == risk(["D2"])
    with pytest.raises(dx.DxtopicsError, match="most of its history would be ignored"):
        risk(codes)


def test_a_fit_of_women_refuses_men(tables):
    cohort = read(tables)
    fit = quick_fit(cohort.take(cohort.people["sex"] == "female"))
    with pytest.raises(dx.DxtopicsError, match="Everyone in the fit was female"):
        fit.predict(cohort, 60, 5)


def test_a_column_has_one_type_in_all_partitions_and_for_one_new_person(tables, tmp_path):
    diagnoses, people = tables
    # The first partition alone would be read as numbers.
    people = people.assign(
        smoke=np.where(
            people["person"] % 2, np.resize(["yes", "no", "former"], 1500), np.resize(["yes", "no", "no"], 1500)
        )
    )
    for name, table in {"people": people, "diagnoses": diagnoses}.items():
        (tmp_path / name).mkdir()
        for part, rows in table.groupby(table["person"] % 2):
            rows.to_csv(tmp_path / name / f"{part}.csv", index=False)
    fit = quick_fit(
        dx.read_partitions(tmp_path / "diagnoses", people=tmp_path / "people", roll_up=True), covariates="smoke"
    )
    assert fit.design.covariates[0].levels == ("former", "no", "yes")
    alone = dx.read_cohort(diagnoses.query("person == 2"), people=people[2:3])
    assert fit.log_likelihood(alone).item() == pytest.approx(fit.log_likelihood(read((diagnoses, people)))[2].item())


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": {"score1": ["E11"]}},
        {"strata": [["sex"]]},
        {"diseases": {"a": "E11"}},
        {"history_only": True},
        {"ages": 50},
        {"priors": {"affinity": 1}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_argument_of_the_wrong_shape_is_refused(tables, options):
    with pytest.raises(dx.DxtopicsError, match=f"{next(iter(options))}= takes"):
        dx.TopicModel(read(tables), 2, **options)


def test_codes_can_be_chosen_by_pattern_and_carry_their_group(tables, rolled):
    design = dx.TopicModel(read(tables), 2, diseases=["I20-I25", "E*"], history_only="J4*").design
    assert (design.diseases, design.history_only) == (("I21", "I25", "E11", "E78"), ("J44", "J45"))
    for result in (rolled.loadings(), rolled.topic_cases(), rolled.predict(read(tables).take([0]), 60, 5)):
        assert result["group"].sel(disease="I21") == "circulatory" and result["label"].sel(disease="I21") == "I21"
