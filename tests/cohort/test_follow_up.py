"""People, their follow-up, and which records become first diagnoses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import assert_sound, followed, rows, table, unknown

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort
from dxtopics.cohort import limits
from dxtopics.cohort.pipeline import diagnoses as pipeline
from dxtopics.cohort.tables import sources, tables

ONE = table("person,code,age | 1,A,55")


def slow_first_diagnoses(records, people, code_map, need):
    """The rules of the manual, one person and disease at a time."""
    found, undated = [], []
    for person, entry, exit_age, died in people:
        for disease in sorted({disease for diseases in code_map.values() for disease in diseases}):
            ages = [age for who, code, age in records if who == person and disease in code_map.get(code, [])]
            dated = [max(age, 0) for age in ages if age is not None and age >= -0.5]
            inside = sorted({min(age, exit_age) for age in dated if age <= exit_age + died * 60 / 365.25})
            onset = inside[need - 1] if len(inside) >= need else None
            if len(dated) < len(ages) and (onset is None or onset > entry):
                undated.append((person, disease))
            elif onset is not None:
                found.append((person, disease, onset))
    return sorted(found, key=lambda row: (row[0], row[2], row[1])), undated


@pytest.mark.filterwarnings("ignore:The cohort has no diagnoses")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    records=st.lists(
        st.tuples(
            st.sampled_from("1234"),
            st.sampled_from("abcd"),
            st.sampled_from([-3, -0.1, 0, 40, 45, 50, 52.5, 55, 57, 60, 60.1, 60.5, 70, None]),
        ),
        max_size=50,
    ),
    need=st.integers(1, 3),
    piece=st.sampled_from([7, 1000]),
)
def test_first_diagnoses_agree_with_the_rules_applied_slowly(records, need, piece):
    records = [("1", "a", 40), *records]
    people = [("1", 50, 60, False), ("2", 50, 60, True), ("3", 45, 55, False)]
    code_map = {"a": ["X"], "b": ["X", "Y"], "c": ["Z", "W", "Y"]}
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((sources, "_PIECE_ROWS"), (tables, "BATCH_ROWS"), (pipeline, "COMPACT_ROWS")):
            patch.setattr(module, name, piece)
        cohort = read_cohort(
            pd.DataFrame(records, columns=["person", "code", "age"]),
            pd.DataFrame(people, columns=["person", "entry_age", "exit_age", "died"]),
            code_map=code_map,
            min_records=need,
        )
    assert (rows(cohort), unknown(cohort)) == slow_first_diagnoses(records, people, code_map, need)
    assert cohort.report.count("diagnoses", "read") == len(records)
    assert_sound(cohort)


def test_long_histories_are_sorted():
    rng = np.random.default_rng(0)
    records = {"person": rng.choice(["1", "2"], 3000), "code": rng.integers(0, 900, 3000).astype(str)}
    assert_sound(read_cohort(pd.DataFrame(records | {"age": rng.integers(0, 60, 3000)}), followed("21")))


def test_two_records_on_different_days_date_a_disease_at_the_second():
    diagnoses = table(
        "person,code,date | 1,A,2010-01-01 08:00 | 1,A,2010-01-01 17:00 | 1,B,2010-01-01 | 1,B,2012-01-01 |"
        "1,B,2015-01-01 | 1,C,2010-01-01 | 1,C,2021-01-01"
    )
    cohort = read_cohort(diagnoses, table("person,birth_date | 1,1950-01-01"), entry=0, end="2020-01-01", min_records=2)
    assert rows(cohort) == [("1", "B", 62)]
    assert cohort.report.count("diagnoses", "dropped", "fewer than 2 days") == 2


def test_a_run_in_turns_early_diagnoses_into_history():
    diagnoses = table("person,code,age | 1,A,49 | 1,B,50.5 | 1,C,52 | 2,A,50.2")
    cohort = read_cohort(diagnoses, followed("12", 50, [60, 50.5]), run_in=1)
    assert cohort.people[["person", "entry_age"]].to_numpy().tolist() == [["1", 51]]
    assert (
        cohort.report.count("diagnoses", "moved", "run-in") == cohort.report.count("people", "dropped", "run-in") == 1
    )
    assert cohort.report.count("diagnoses", "note", "history") == 2
    assert_sound(cohort)


def test_a_window_narrows_the_tables_own_follow_up():
    people = table(
        "person,birth_date,death_date | 1,1950-01-01, | 2,1950-01-01,2010-01-01 | 3,1950-01-01,1990-01-01 |"
        "4,2005-01-01, | 5,1950-01-01,2021-01-01"
    )
    cohort = read_cohort(ONE, people, entry="2000-01-01", end="2020-01-01")
    assert cohort.people.round(1).to_numpy().tolist() == [
        ["1", 50, 70, False, 70],
        ["2", 50, 60, True, 70],
        ["4", 0, 15, False, 15],
        ["5", 50, 70, False, 70],
    ]
    assert cohort.report.count("people", "dropped", "window") == 1


def test_a_death_at_exit_leaves_the_censoring_age_unknown():
    assert "censor_age" not in read_cohort(ONE, followed("12", died=[1, 0])).people
    cut = read_cohort(ONE, followed("12", 50, [60, 70], died=1), end=65).people
    assert cut[["exit_age", "died", "censor_age"]].to_numpy().tolist() == [[60, True, 65], [65, False, 65]]


def test_dates_beat_rounded_ages_when_both_are_given():
    people = table("person,birth_date,entry_date,entry_age,exit_date | 1,1950-01-01,2000-07-01,51,2020-01-01")
    cohort = read_cohort(table("person,code,age,date | 1,A,55,2005-07-01"), people)
    assert (rows(cohort), round(cohort.people["entry_age"][0], 1)) == ([("1", "A", 55.5)], 50.5)
    assert list(cohort.people) == ["person", "entry_age", "exit_age"]


def test_one_table_may_hold_both_but_warns():
    both = table("person,code,age,entry_age,exit_age,sex | 1,A,55,50,60,F | 1,B,56,50,60,F | 2,,,40,45,M")
    with pytest.warns(DxtopicsWarning, match="only those who appear"):
        cohort = read_cohort(both)
    assert cohort.people.to_numpy().tolist() == [["1", 50, 60, "female"], ["2", 40, 45, "male"]]
    with pytest.warns(DxtopicsWarning):
        assert len(read_cohort(ONE, entry=40, end=80)) == 1


def test_covariates_are_numbers_or_categories_and_never_an_error():
    others = {
        "bmi": ["24,5", "NA", "30"],
        "smoker": ["Yes", "n", None],
        "site": ["Leeds", "leeds ", "York"],
        "zip": ["01", "02", "10"],
        "centre": [1, 2, 1],
        "odd": [[1], {"a": 2}, 3.5],
        "band": pd.cut([1, 5, 9], 2),
        "when": pd.to_datetime(["2020-01-01"] * 3),
    }
    people = read_cohort(ONE, followed("123", **others), categorical="centre").people
    np.testing.assert_array_equal(people[["bmi", "smoker"]], [[24.5, 1], [np.nan, 0], [30, np.nan]])
    assert [list(people[name].cat.categories) for name in ("site", "zip", "centre")] == [
        ["Leeds", "York"],
        ["01", "02", "10"],
        ["1", "2"],
    ]
    assert list(read_cohort(ONE, followed("123", **others), keep=["BMI"]).people)[3:] == ["bmi"]
    with pytest.warns(DxtopicsWarning, match="'ldl' is read as categories"):
        read_cohort(ONE, followed("123", ldl=["1.5", "<0.3", "2"]))


def test_body_weight_is_not_silently_a_sampling_weight():
    people = followed("12", weight=[70, 80], height=[170, 180])
    for ambiguous in (people, people.drop(columns="height")):
        with pytest.raises(DxtopicsError, match="body weight or a sampling weight"):
            read_cohort(ONE, ambiguous)
    assert list(read_cohort(ONE, people, columns={"weight": "weight"}).people["weight"]) == [70, 80]
    both = read_cohort(ONE, people.assign(sampling_weight=[1, 2])).people
    assert (list(both["weight"]), list(both["weight_other"])) == ([1, 2], [70, 80])
    assert list(read_cohort(ONE, people, columns={"weight": None}).people)[3:] == ["weight_other", "height"]


def test_sex_and_death_in_their_usual_spellings():
    people = followed("1234", sex=["F", " Male", "WOMAN", "unknown"], died=["Yes", "FALSE", "1.0", "alive"])
    read = read_cohort(ONE, people).people
    assert (list(read["sex"].cat.codes), list(read["died"])) == ([0, 1, 0, -1], [True, False, True, False])
    read = read_cohort(ONE, followed("12", sex=[1, 2], died=["x", None]), sex_codes={1: "male", 2: "female"}).people
    assert (list(read["sex"]), list(read["died"])) == (["male", "female"], [True, False])


@pytest.mark.parametrize(
    ("people", "options", "message"),
    [
        (followed(""), {}, "cohort is empty"),
        (followed("1"), {"entry": 70}, "cohort is empty.*window"),
        (followed("12", 50, [60, 40]), {}, "row 2: exit is before entry"),
        (followed("121"), {}, "row 3 is a duplicate of the person at 1"),
        (followed("1"), {"columns": {"sex": "Geschlecht"}}, "no column 'Geschlecht'"),
        (followed("1"), {"columns": {"eid": "person"}}, "'eid' is not a role"),
        (followed("1"), {"single_sex": ["A"]}, "must be a dict"),
        (followed("1"), {"keep": ["bmi"]}, "no column 'bmi'"),
        (followed("1").drop(columns="exit_age"), {}, "never guessed"),
        (followed("1").drop(columns="entry_age"), {}, "when follow-up starts"),
        (None, {}, "when follow-up starts"),
        (followed("12", 50, [60, None]), {}, "no end of follow-up"),
        (followed("1", 18000, 22000), {}, "not an age in years"),
        (followed("1", -1), {}, "negative age"),
        (followed("1"), {"end": "2020-01-01"}, "needs a birth_date"),
        (followed("1"), {"end": 2020}, "an age up to 130 or a full date"),
        (followed("1", sex=1), {}, "sex_codes"),
        (followed("12", died=[1, 2]), {}, "neither yes nor no"),
        (followed("12", died=[0, None]), {}, "whether the person died"),
        (followed("1", died=0, death_age=58), {}, "marked as alive"),
        (followed("1", death_age=45), {}, "death is before entry"),
        (followed("1", censor_age=55), {}, "censor_age is before exit"),
        (followed("1", sampling_weight=0), {}, "sampling weight"),
        (followed(["01"]), {}, "spelled another way"),
        (followed(["1e+00"]), {}, "spelled another way"),
        (followed([1.5]), {}, "stored as a float"),
        (followed("2"), {}, "No id in the diagnoses"),
        (followed("1"), {"source_codes": True}, "only to OMOP"),
        (followed("1"), {"run_in": -1}, "run_in"),
        (followed("1"), {"min_records": 1000}, "from 1 to 100"),
    ],
)
def test_bad_input_is_refused_with_its_cause(people, options, message):
    with pytest.raises(DxtopicsError, match=message):
        read_cohort(ONE, people, **options)


@pytest.mark.parametrize("limit", ["PEOPLE", "CODES", "FIRST_DIAGNOSES", "COLUMNS", "MAP_ROWS", "DISEASES_PER_CODE"])
def test_input_past_a_limit_is_refused(monkeypatch, limit):
    arguments = (table("person,code,age | 1,A,55 | 2,B,55 | 3,C,55"), followed("123"))
    code_map = {"A": ["X", "Y", "Z"]}
    assert len(read_cohort(*arguments, code_map=code_map).diagnoses) == 3
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DxtopicsError, match=r"more than 2 .*the limit"):
        read_cohort(*arguments, code_map=code_map)
