"""OMOP, UK Biobank and MEDS, each against its own rules, and all against each other."""

import numpy as np
import pandas as pd
import pytest
from tables import (
    assert_same,
    assert_sound,
    invent,
    omop_tables,
    rows,
    save,
    table,
    unknown,
    write_database,
    write_every_format,
    write_meds,
)

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort
from dxtopics.cohort.formats.ukb_fields import FIRST_OCCURRENCES

PARTICIPANTS = table(
    "eid,p31,p34,p52,p53_i0,p53_i1,p191,p40000_i0,p21001_i0 | 1,0,1950,1,2010-01-15,2014-01-15,,,24.5 |"
    "2,1,1950,1,2010-01-15,,2015-01-15,,30 | 3,1,1950,1,2010-01-15,,,2018-01-15, | 4,,,,,,,,"
)


def test_every_format_gives_the_same_cohort(tmp_path):
    people, diagnoses = invent(120)
    expected = read_cohort(diagnoses, people)
    assert expected.people["died"].any() and expected.report.count("diagnoses", "dropped", "after")
    for call in write_every_format(tmp_path, people, diagnoses).values():
        cohort = read_cohort(**call)
        assert_same(cohort, expected)
        assert_sound(cohort)


@pytest.fixture
def omop(tmp_path):
    save(
        tmp_path,
        "person.csv",
        "person_id,gender_concept_id,year_of_birth,month_of_birth | 1,8532,1950, | 2,0,1950,1 | "
        "3,8507,1950,1 | 4,8507,1950,1",
    )
    save(
        tmp_path,
        "observation_period.csv",
        "person_id,observation_period_start_date,observation_period_end_date | 1,2000-07-01,2001-07-01 | "
        "1,2005-07-01,2010-07-01 | 1,2015-07-01,2018-07-01 | 2,2000-01-15,2004-12-31 | 2,2005-01-01,2010-01-15 | "
        "4,2000-01-15,2010-01-15 | 9,2000-01-01,2001-01-01",
    )
    save(tmp_path, "death.csv", "person_id,death_date | 2,2010-02-15 | 2,2011-01-01 | 4,2012-01-01")
    save(
        tmp_path,
        "condition_occurrence.csv",
        "person_id,condition_concept_id,condition_start_date,condition_source_value,condition_source_concept_id | "
        "1,10,2000-07-01,4019 ,91 | 1,20,2006-07-01,E119,92 | 1,30,2016-07-01,J45,0 | 2,0,2006-01-15,local,0 | "
        "3,10,2006-01-15,4019,91",
    )
    save(
        tmp_path,
        "CONCEPT.csv",
        'concept_id\tconcept_name\tvocabulary_id | 5\t"Open quote\tSNOMED | 10\tHypertension\tSNOMED | '
        "20\tDiabetes\tSNOMED | 91\tEssential\tICD9CM | 92\tType 2\tICD10CM",
    )
    return tmp_path


def test_omop_periods_deaths_and_concepts(omop):
    cohort = read_cohort(omop)
    assert cohort.people[["person", "entry_age", "exit_age", "died"]].round(1).to_numpy().tolist() == [
        ["1", 55, 60, False],
        ["2", 50, 60.1, True],
        ["4", 50, 60, False],
    ]
    assert list(cohort.people["sex"].cat.codes) == [0, -1, 1]
    assert rows(cohort) == [("1", "10", 50), ("1", "20", 56)]
    assert list(cohort.codes["label"]) == ["Hypertension", "Diabetes"]
    for where in (
        ("diagnoses", "dropped", "concept 0"),
        ("diagnoses", "dropped", "after the end"),
        ("people", "dropped", "no observation period"),
        ("people", "note", "no month of birth"),
        ("people", "note", "several dates of death"),
        ("people", "note", "died after follow-up"),
    ):
        assert cohort.report.count(*where) == 1, where
    assert_sound(cohort)


def test_omop_source_codes_know_their_vocabulary(omop):
    cohort = read_cohort(omop, source_codes=True)
    assert cohort.codes["label"].to_dict() == {"E11.9": "Type 2", "ICD9:401.9": "Essential", "local": "local"}


def test_a_people_table_selects_narrows_and_adds_to_an_export(omop):
    cohort = read_cohort(omop, table("person,entry_date,score | 1,2007-07-01,0.5 | 4,1990-01-01,2 | 8,,1"))
    assert cohort.people[["entry_age", "score"]].round(1).to_numpy().tolist() == [[57, 0.5], [50, 2]]
    assert_sound(cohort)


def test_omop_without_a_needed_table_or_without_deaths(omop):
    with pytest.raises(DxtopicsError, match="fixes its own columns"):
        read_cohort(omop, columns={"code": "condition_source_value"})
    save(omop, "death.csv", "person_id,death_date")
    assert "died" not in read_cohort(omop).people
    (omop / "observation_period.csv").unlink()
    with pytest.raises(DxtopicsError, match="no observation_period table"):
        read_cohort(omop)


def test_database_schemas_are_chosen_and_quoted(tmp_path):
    schema = 'cdm"; DROP TABLE person; --'
    path = write_database(tmp_path / "it's.duckdb", omop_tables(*invent(10)), schema)
    assert len(read_cohort(path)) == 10
    write_database(path, omop_tables(*invent(20)))
    with pytest.raises(DxtopicsError, match="schema="):
        read_cohort(path)
    assert [len(read_cohort(path, schema=name)) for name in (schema, "main")] == [10, 20]


def test_first_occurrence_fields_match_the_showcase():
    known = {130000: "A00", 130344: "B99", 130622: "D50", 130708: "E11", 131042: "G35", 131286: "I10", 132604: "Q99"}
    assert len(FIRST_OCCURRENCES) == 1165 and known.items() <= FIRST_OCCURRENCES.items()


def test_ukb_follow_up_runs_from_recruitment_unless_told_otherwise():
    export = PARTICIPANTS.assign(p131286=["2005-01-15", "2016-01-15", None, None], p131287="Self-report only")
    cohort = read_cohort(export, end="2020-01-15")
    assert cohort.people.drop(columns=["sex", "p21001_i0"]).round(1).to_numpy().tolist() == [
        ["1", 60, 70, False, 70, 60],
        ["2", 60, 65, False, 65, 60],
        ["3", 60, 68, True, 70, 60],
    ]
    assert rows(cohort) == [("1", "I10", 55)]
    assert cohort.report.count("people", "dropped", "no date of birth") == 1
    earlier = read_cohort(export, entry=40, end="2020-01-15").people
    assert (list(earlier["entry_age"]), list(earlier["recruitment_age"].round())) == ([40] * 3, [60] * 3)
    with pytest.warns(DxtopicsWarning, match="field 53"):
        read_cohort(export.drop(columns="p53_i0"), entry=40, end="2020-01-15")
    with pytest.raises(DxtopicsError, match="field 53"):
        read_cohort(export.drop(columns="p53_i0"), end="2020-01-15")
    with pytest.raises(DxtopicsError, match="one date a disease"):
        read_cohort(export, end="2020-01-15", min_records=2)


def test_ukb_hospital_episodes_and_death_register():
    codes = table("eid,ins_index,diag_icd9,diag_icd10 | 1,0,,I10X | 1,1,,E119 Type 2 | 1,2,03811, | 1,3,,J450")
    episodes = table("eid,ins_index,epistart,admidate | 1,0,15/01/2011,14/01/2001 | 1,1,,15/01/2012 | 1,2,15/01/1990,")
    register = table("eid,ins_index,date_of_death | 1,0,15/01/2019 | 1,1,15/01/2019")
    for tables in ([codes, episodes], [codes.merge(episodes, how="left")]):
        cohort = read_cohort([*tables, register], PARTICIPANTS, end="2020-01-15")
        assert rows(cohort) == [("1", "ICD9:038.11", 40), ("1", "I10", 61), ("1", "E11.9", 62)]
        assert (unknown(cohort), list(cohort.people["died"])) == ([("1", "J45.0")], [True, False, True])
        assert_sound(cohort)
    both = read_cohort([codes, episodes], PARTICIPANTS.assign(p130708="2011-01-15"), end="2020-01-15")
    assert [row for row in rows(both.select("1")) if row[1].startswith("E11")] == [("1", "E11", 61)]
    with pytest.raises(DxtopicsError, match="they are in the hesin table"):
        read_cohort(codes, PARTICIPANTS, end="2020-01-15")


def test_ukb_participants_with_a_long_table_of_ones_own():
    own = table("eid,read_2,event_dt | 1,G20..,15/01/2011")
    cohort = read_cohort(own, PARTICIPANTS, columns={"code": "read_2", "date": "event_dt"}, end="2020-01-15")
    assert rows(cohort) == [("1", "G20..", 61)]
    own, people = table("eid,diag_icd10,age | 1,I10,55"), table("eid,entry_age,exit_age | 1,50,60")
    assert rows(read_cohort(own, people, columns={"person": "eid", "code": "diag_icd10"})) == [("1", "I10", 55)]


def test_ukb_fields_of_mixed_types_and_a_bad_date():
    dates = {"p130000": np.nan, "p130708": pd.to_datetime(["2011-01-15", None, None, None]), "p131286": "NA"}
    assert rows(read_cohort(PARTICIPANTS.assign(**dates), end="2020-01-15")) == [("1", "E11", 61)]
    with pytest.raises(DxtopicsError, match=r"row 2.*'soon' is not a date"):
        read_cohort(PARTICIPANTS.assign(p130000=None, p131286=[None, "soon", None, None]), end="2020-01-15")


def test_meds_needs_a_stated_follow_up(tmp_path):
    people, diagnoses = invent(20)
    root = write_meds(tmp_path, people, diagnoses)
    with pytest.raises(DxtopicsError, match="never guessed"):
        read_cohort(root)
    cohort = read_cohort(root, entry="first_record", end="last_record")
    dates = pd.concat([people.set_index("person")["entry_date"], diagnoses.set_index("person")["date"]])
    first = (dates.groupby("person").min() - people.set_index("person")["birth_date"]).dt.days / 365.25
    assert list(cohort.people["entry_age"]) == list(first)
    assert "follow-up ends at the last record" in [problem.name for problem in cohort.check()]


def test_meds_codes_labels_and_splits(tmp_path):
    codes = [
        "MEDS_BIRTH",
        "ICD10CM/E11.9",
        "DIAGNOSIS//ICD//9//49390",
        "PROCEDURE//ICD//9//8872",
        "ICD10PCS/0B",
        "SNOMED/1",
    ]
    for folder in ("data", "metadata"):
        (tmp_path / folder).mkdir()
    time = pd.to_datetime(["1950-01-01"] + ["2010-01-01"] * 5)
    pd.DataFrame({"subject_id": 1, "time": time, "code": codes}).to_parquet(tmp_path / "data/0.parquet")
    pd.DataFrame({"code": codes[1:2], "description": "Diabetes"}).to_parquet(tmp_path / "metadata/codes.parquet")
    pd.DataFrame({"subject_id": [2, 1], "split": ["a", "b"]}).to_parquet(tmp_path / "metadata/subject_splits.parquet")
    cohort = read_cohort(tmp_path, entry=50, end=70)
    assert cohort.codes["label"].to_dict() == {"E11.9": "Diabetes", "ICD9:493.90": "ICD9:493.90"}
    assert cohort.people.to_numpy().tolist() == [["1", 50, 70, "b"]]
    assert rows(read_cohort(tmp_path, entry=50, end=70, code_prefix="SNOMED/")) == [("1", "SNOMED/1", 60)]
    with pytest.raises(DxtopicsError, match=r"No event is a diagnosis.*SNOMED"):
        read_cohort(tmp_path, entry=50, end=70, code_prefix="READ/")
