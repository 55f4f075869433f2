"""Small inputs that other tools were reported to get wrong, with the right results."""

import numpy as np
import pandas as pd
import pytest
from tables import assert_sound, followed, rows, save, table, unknown

from dxtopics import DxtopicsError, read_cohort

PLACEHOLDERS = {
    "iso": ["2010-06-15", "1902-02-02", "1903-03-03", "1900-01-01", "1901-01-01", "2037-07-07", "1909-09-09"],
    "day first": ["15/06/2010", "02/02/1902", "03/03/1903", "01/01/1900", "01/01/1901", "07/07/2037", "09/09/1909"],
    "labels": [
        "2010-06-15",
        "Code has event date matching participant's date of birth",
        "Code has event date after participant's date of birth and falls in the same calendar year as date of birth",
        "Code has no event date",
        "Code has event date before participant's date of birth",
        *["Code has event date in the future and is presumed to be a place-holder or other system default"] * 2,
    ],
}


def years_at_risk(cohort, code):
    people = cohort.people.set_index("person")
    onset = cohort.diagnoses.query("code == @code").set_index("person")["age"].reindex(people.index)
    return (np.fmin(onset, people["exit_age"]) - people["entry_age"]).clip(lower=0).sum()


@pytest.mark.parametrize("dates", PLACEHOLDERS.values(), ids=PLACEHOLDERS)
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_placeholder_dates_are_not_real_dates(tmp_path, dates, layout):
    codes = [f"A0{n}" for n in range(7)]
    if layout == "wide":
        fields = ",".join(f"p{130000 + 2 * n}" for n in range(7))
        path = save(
            tmp_path, "ukb.csv", f"eid,p34,p52,p53_i0,p40000_i0,{fields} | 7,1950,6,2008-01-20,,{','.join(dates)}"
        )
        cohort = read_cohort(path, end="2022-10-31")
    else:
        diagnoses = pd.DataFrame({"person": 7, "code": codes, "date": dates})
        cohort = read_cohort(diagnoses, table("person,birth_date | 7,1950-06"), entry="birth", end="2022-10-31")
    assert rows(cohort) == [("7", "A01", 0), ("7", "A02", 0.27), ("7", "A00", 60)]
    assert unknown(cohort) == [("7", code) for code in codes[3:]]
    assert cohort.report.count("diagnoses", "dropped", "onset unknown") == 4
    assert_sound(cohort)


@pytest.mark.filterwarnings("ignore:There is no date of death")
@pytest.mark.parametrize(
    "text",
    [
        "f.eid,f.31.0.0,f.34.0.0,f.52.0.0,f.131286.0.0 | 7,0,1950,6,2010-06-15",
        "eid,31-0.0,34-0.0,52-0.0,131286-0.0 | 7,0,1950,6,2010-06-15",
        "eid,p31,p34,p52,p131286 | 7,Female,1950,June,2010-06-15",
        "eid,X31.0.0,X34.0.0,X52.0.0,X131286.0.0 | 7,0,1950,6,2010-06-15",
        "participant.eid,participant.p31,participant.p34,participant.p52,participant.p131286 | 7,0,1950,6,2010-06-15",
        "Participant ID,Sex,Year of birth,Month of birth,Date I10 first reported (x) | 7,Female,1950,June,2010-06-15",
    ],
)
def test_column_names_of_every_export_tool(tmp_path, text):
    cohort = read_cohort(save(tmp_path, "ukb.csv", text), entry="birth", end="2022-10-31")
    assert rows(cohort) == [("7", "I10", 60)]
    assert list(cohort.people["sex"]) == ["female"]


def test_undotted_codes_are_mapped(tmp_path):
    path = save(tmp_path, "d.csv", 'person,code,age | 1,E119,55 | 2,E11.9,56 | 3,"e119  ",57 | 4,ZZZ9,58')
    cohort = read_cohort(path, followed("1234"), code_map={"E11.9": "250.2"})
    assert rows(cohort) == [("1", "250.2", 55), ("2", "250.2", 56), ("3", "250.2", 57)]
    assert (len(cohort), cohort.report.unmapped) == (4, (("ZZZ9", 1),))
    assert cohort.report.count("diagnoses", "dropped", "not in the map") == 1
    with pytest.raises(DxtopicsError, match=r"No code is in the map.*E119.*I10"):
        read_cohort(path, followed("1234"), code_map={"I10": "401.1"})


def test_leading_zeros_are_kept(tmp_path):
    path = save(tmp_path, "d.csv", "id,icd9,age | 1,03811,70 | 2,3811,8")
    options = {"people": followed("12", 0, 80), "columns": {"diagnoses.person": "id", "code": "icd9"}}
    assert list(read_cohort(path, **options).codes.index) == ["03811", "3811"]
    assert list(read_cohort(path, **options, vocabulary="ICD9").codes.index) == ["038.11", "381.1"]
    with pytest.raises(DxtopicsError, match="stored as numbers"):
        read_cohort(pd.read_csv(path, dtype={"icd9": float}), **options)
    with pytest.raises(DxtopicsError, match="stored as numbers"):
        read_cohort(pd.read_csv(path), **options, vocabulary="ICD9")


@pytest.mark.parametrize("missing", ["", "NA", "nan", " ", "NULL", "None"])
def test_a_missing_code_is_no_disease(tmp_path, missing):
    path = save(tmp_path, "d.csv", f"person,code,age | 1,I10,60 | 1,{missing},61 | 2,J45,30")
    for source in (path, pd.read_csv(path), pd.read_csv(path, dtype={"code": "category"})):
        cohort = read_cohort(source, followed("12", 0, 80))
        assert rows(cohort) == [("1", "I10", 60), ("2", "J45", 30)]
        assert list(cohort.codes.index) == ["I10", "J45"]
        assert cohort.report.count("diagnoses", "dropped", "no code") == 1


def test_people_without_diagnoses_stay():
    cohort = read_cohort(table("person,code,age | 1,I10,55"), followed("123"))
    assert (len(cohort), years_at_risk(cohort, "I10")) == (3, 25)


def test_single_sex_diseases_and_overriding_a_map():
    people = followed("1234", 30, 31, sex=["F", "F", "M", "M"])
    diagnoses = table("person,code,age | 1,O24,30.5 | 3,O24,30.2")
    cohort = read_cohort(diagnoses, people, single_sex={"O24": "female"})
    assert (rows(cohort), cohort.codes.loc["O24", "sex"]) == ([("1", "O24", 30.5)], "female")
    assert cohort.report.count("diagnoses", "dropped", "other sex") == 1
    for flag, override, expected in (("Both", "female", 1), ("Female", "both", 2)):
        published = table(f"icd10,phecode,sex | O24,649.1,{flag}")
        cohort = read_cohort(diagnoses, people, code_map=published, single_sex={"649.1": override})
        assert len(cohort.diagnoses) == expected


def test_entry_at_the_time_of_an_event():
    people = followed("ABCD", [50, 50, 55, 55], [55, 60, 60, 55])
    cohort = read_cohort(table("person,code,age | A,X,55 | D,X,55"), people)
    assert rows(cohort) == [("A", "X", 55), ("D", "X", 55)]
    assert years_at_risk(cohort, "X") == 20
    assert cohort.report.count("diagnoses", "note", "history") == 1
    assert cohort.report.count("people", "note", "no time at risk") == 1


def test_two_deaths_and_records_after_death():
    diagnoses = table("person,code,age | 1,I21,80.00 | 1,J18,80.05 | 1,E11,83")
    cohort = read_cohort(diagnoses, followed("1", 60, 90), deaths=table("person,death_age | 1,80.00 | 1,80.00"))
    assert rows(cohort) == [("1", "I21", 80), ("1", "J18", 80)]
    assert cohort.people[["exit_age", "died", "censor_age"]].to_numpy().tolist() == [[80, True, 90]]
    report = cohort.report
    assert report.count("deaths", "kept") == report.count("diagnoses", "moved", "death") == 1
    assert report.count("diagnoses", "dropped", "after death") == report.count("people", "note", "conflict") == 1
    assert_sound(cohort)


@pytest.mark.parametrize(
    "ends",
    [
        {"people": table("eid,exit_date | 1,2022-10-31 | 2,2022-05-31")},
        {"end": {"England": "2022-10-31", "Scotland": "2022-08-31", "Wales": "2022-05-31"}},
    ],
)
def test_the_end_of_follow_up_is_an_input(ends):
    export = table(
        "eid,p34,p52,p53_i0,p54_i0,p40000_i0,p131286,p130708 | 1,1950,6,2008-01-01,11010,,2023-01-15, |"
        "2,1950,6,2008-01-01,11003,,,2010-06-15"
    )
    cohort = read_cohort(export, **ends)
    assert cohort.people["exit_age"].round(2).tolist() == [72.38, 71.96]
    assert rows(cohort) == [("2", "E11", 60)]
    assert cohort.report.count("diagnoses", "dropped", "after the end") == 1
    with pytest.raises(DxtopicsError, match="State the censoring date"):
        read_cohort(export)
