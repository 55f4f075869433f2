"""Exports as their sources and tools really write them. Nothing about diagnoses, deaths or sex is lost in silence."""

import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import rdata
from tables import assert_same, assert_sound, followed, invent, omop_tables, rows, save, table, unknown

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort

ONE = table("person,code,age | 1,A,55")
PARTICIPANTS = table("eid,p31,p34,p52,p53_i0,p40000_i0 | 1,0,1950,1,2000-01-15, | 2,1,1950,1,2000-01-15,")
END = "2020-01-15"


def omop(folder, **changes):
    """Write three people followed from 50 to 70. A change gives a table new columns, or with None takes one away."""
    tables = {
        "person": table(
            "person_id,gender_concept_id,year_of_birth,month_of_birth | 1,8532,1950,1 | 2,8507,1950,1 | 3,0,1950,1"
        ),
        "observation_period": table("person_id | 1 | 2 | 3").assign(
            observation_period_start_date="2000-01-15", observation_period_end_date=END
        ),
        "condition_occurrence": table("person_id,condition_concept_id,condition_start_date | 1,10,2005-01-15"),
    }
    for name, change in changes.items():
        tables[name] = tables[name].assign(**change).dropna(axis=1, how="all") if isinstance(change, dict) else change
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def sexes(cohort):
    return "".join(np.array(["F", "M", "?"])[cohort.people["sex"].cat.codes])


@pytest.mark.parametrize(
    ("person", "options", "expected"),
    [
        ({"gender_concept_id": [45878463, 45880669, 0]}, {}, "FM?"),
        ({"sex_at_birth_concept_id": [45880669, 0, 45878463]}, {}, "MMF"),
        ({"gender_source_value": ["F", "M", "female"]}, {}, "FMF"),
        ({"gender_concept_id": [7, 8, 8532]}, {"sex_codes": {7: "male", 8: "female"}}, "MFF"),
        ({"gender_concept_id": 0, "gender_source_value": [1, 0, 1]}, {"sex_codes": {0: "female", 1: "male"}}, "MFM"),
    ],
)
def test_omop_sex(tmp_path, person, options, expected):
    assert sexes(read_cohort(omop(tmp_path, person=person), **options)) == expected


def test_omop_sex_that_cannot_be_read_is_named(tmp_path):
    with pytest.warns(DxtopicsWarning, match="gender_concept_id.*sex_codes="):
        read_cohort(omop(tmp_path, person={"gender_concept_id": [7, 8, 7]}))


@pytest.mark.parametrize("last", ["9999-12-31", "2099-12-31", "2079-06-06", None])
def test_open_follow_up_needs_an_end(tmp_path, last):
    folder = omop(tmp_path, observation_period={"observation_period_end_date": [END, "2010-01-15", last]})
    with pytest.raises(DxtopicsError, match=r"1 of 3 people.*end="):
        read_cohort(folder)
    assert list(read_cohort(folder, end=END).people["exit_age"].round()) == [70, 60, 70]
    with pytest.raises(DxtopicsError, match="end="):
        read_cohort(ONE, table("person,birth_date,entry_age | 1,1975-01-01,40").assign(exit_date=last))


def test_omop_source_concepts_give_the_code(tmp_path):
    conditions = table(
        "person_id,condition_start_date,condition_source_value,condition_source_concept_id | "
        "1,2005-01-15,378125,91 | 2,2005-01-15,I10,0 | 3,2005-01-15,J45,92"
    )
    concepts = table(
        "concept_id,concept_name,vocabulary_id,concept_code | 91,Diabetes,ICD10CM,E11.9 | 92,Asthma,SNOMED,195967001"
    )
    cohort = read_cohort(omop(tmp_path, condition_occurrence=conditions, concept=concepts), source_codes=True)
    assert list(cohort.diagnoses["code"]) == ["E11.9", "I10", "J45"]
    assert rows(read_cohort(tmp_path, coding=cohort.coding)) == rows(cohort)


@pytest.mark.parametrize(
    "changes",
    [
        {"person": {"death_datetime": ["2010-01-15 08:00:00", None, None]}},
        {"death": table("person_id,death_date,death_datetime | 1,,2010-01-15 08:00:00")},
        {"death": table("person_id,death_date"), "aou_death": table("person_id,death_date | 1,2010-01-15")},
    ],
)
def test_omop_deaths_and_timestamps_of_every_version(tmp_path, changes):
    timed = {"condition_start_date": None, "condition_start_datetime": "2005-01-15 10:00:00"}
    cohort = read_cohort(omop(tmp_path, condition_occurrence=timed, **changes))
    assert (list(cohort.people["died"]), rows(cohort)) == ([True, False, False], [("1", "10", 55)])


def test_ids_typed_as_decimals(tmp_path):
    tables = omop_tables(*invent(10))
    tables["condition_occurrence"].loc[:4, "condition_concept_id"] = 0
    for kind in ("plain", "decimal"):
        (tmp_path / kind).mkdir()
        for name, frame in tables.items():
            numbers = frame.select_dtypes("integer") if kind == "decimal" else {}
            typed = {
                column: pa.array(map(Decimal, frame[column].tolist()), pa.decimal128(38, 10)) for column in numbers
            }
            pyarrow.parquet.write_table(pa.table(dict(frame) | typed), tmp_path / kind / f"{name}.parquet")
    cohort = read_cohort(tmp_path / "decimal")
    assert_same(cohort, read_cohort(tmp_path / "plain"))
    assert cohort.report.count("diagnoses", "dropped", "concept 0") == 5


def meds(folder, events):
    (folder / "data").mkdir()
    frame = pd.DataFrame({"subject_id": 1, "time": pd.to_datetime(list(events.values())), "code": list(events)})
    frame.to_parquet(folder / "data/0.parquet")
    return folder


@pytest.mark.parametrize(
    ("birth", "sex", "death"),
    [("MEDS_BIRTH", "GENDER//8532", "MEDS_DEATH"), ("SNOMED/184099003", "MIMIC_IV_Gender/F", "SNOMED/419620001")],
)
def test_meds_of_other_converters(tmp_path, birth, sex, death):
    events = {birth: "1950-01-01", sex: None, death: "2015-01-01", "SNOMED//38341003//start": "2011-01-01"}
    events |= {
        "ICD10CM//E11.9//start": "2010-01-01",
        "ICD10CM//E11.9//end": "2010-02-06",
        "ICD10CM//I10//end": "2012-01-01",
    }
    cohort = read_cohort(meds(tmp_path, events), entry=50, end=70)
    assert (rows(cohort), sexes(cohort), list(cohort.people["died"])) == ([("1", "E11.9", 60)], "F", [True])
    assert any("1 rows were not read" in problem.message and "SNOMED/" in problem.message for problem in cohort.check())
    assert_sound(cohort)


def test_meds_sex_in_numbers(tmp_path):
    root = meds(tmp_path, {"MEDS_BIRTH": "1950-01-01", "SEX//2": None, "ICD10/I10": "2010-01-01"})
    with pytest.warns(DxtopicsWarning, match="'SEX//2'"):
        read_cohort(root, entry=50, end=70)
    assert sexes(read_cohort(root, entry=50, end=70, sex_codes={2: "female"})) == "F"


def test_ukb_own_codes_beside_hospital_tables_need_their_vocabulary():
    hospital = table("eid,ins_index,diag_icd10,epistart | 1,0,G309,2005-01-15")
    own = table("eid,code,date | 2,G3011,2005-01-15 | 2,H3300,2006-01-15")
    with pytest.raises(DxtopicsError, match="could be ICD or Read"):
        read_cohort([hospital, own], PARTICIPANTS, end=END)
    cohort = read_cohort([hospital, own], PARTICIPANTS.assign(p131286=[END, None]), end=END, vocabulary="Read")
    assert list(cohort.diagnoses["code"]) == ["G30", "I10", "READ:G3011", "READ:H3300"]


TITLES = {
    31: "Sex", 34: "Year of birth", 52: "Month of birth", 53: "Date of attending assessment centre",
    40000: "Date of death", 40005: "Date of cancer diagnosis", 40006: "Type of cancer: ICD10",
    41270: "Diagnoses - ICD10", 41280: "Date of first in-patient diagnosis - ICD10",
    131286: "Date I10 first reported (essential (primary) hypertension)",
}  # fmt: skip
STYLES = [
    "{f}-{i}.{a}",
    "f.{f}.{i}.{a}",
    "X{f}.{i}.{a}",
    "n_{f}_{i}_{a}",
    "participant.p{f}_i{i}_a{a}",
    "{snake}_f{f}_{i}_{a}",
    "{snake}_{i}_{a}",
    "{title} | Instance {i} | Array {a}",
    "{dotted}...Instance.{i}...Array.{a}",
    "{title} ({f}-{i}.{a})",
]


@pytest.mark.parametrize("style", STYLES)
def test_ukb_cancers_and_hospital_summaries_in_every_header_style(style):
    cells = {
        (31, 0, 0): "0",
        (34, 0, 0): "1950",
        (52, 0, 0): "1",
        (53, 0, 0): "2000-01-15",
        (131286, 0, 0): "2004-01-15",
    }
    cells |= {(40000, 0, 0): None, (40000, 1, 0): "2015-01-15", (40005, 0, 0): None, (40006, 0, 0): None}
    cells |= {(40006, 1, 0): "C509", (40005, 1, 0): "2005-01-15", (41270, 0, 0): "E119", (41270, 0, 1): "I10"}
    cells |= {(41280, 0, 1): "2008-01-15", (41280, 0, 0): "2006-01-15"}

    def header(f, i, a):
        words = "".join(letter if letter.isalnum() else " " for letter in TITLES[f]).split()
        return style.format(f=f, i=i, a=a, title=TITLES[f], snake="_".join(words).lower(), dotted=".".join(words))

    cohort = read_cohort(pd.DataFrame([{"eid": 1} | {header(*key): cell for key, cell in cells.items()}]), end=END)
    assert rows(cohort) == [("1", "I10", 54), ("1", "C50", 55), ("1", "E11", 56)]
    assert (sexes(cohort), list(cohort.people["died"]), list(cohort.people)[-1]) == ("F", [True], "sex")
    assert_sound(cohort)


@pytest.mark.parametrize(
    "cell",
    [
        "E119|I10|J459",
        '["E119","I10","J459"]',
        ["E119", "I10", "J459"],
        "E11.9 Diabetes, type 2|I10 Raised|J45.9 Asthma",
    ],
)
def test_ukb_arrays_in_one_cell(cell):
    dates = {"p41280_a0": ["2006-01-15", None], "p41280_a1": ["2005-01-15", None]}
    cohort = read_cohort(PARTICIPANTS.assign(p41270=[cell, None], **dates), end=END)
    assert (rows(cohort), unknown(cohort)) == ([("1", "I10", 55), ("1", "E11.9", 56)], [("1", "J45.9")])


@pytest.mark.parametrize("column", ["p41270", "p20002_i0_a0", "p40001_i0", "Diagnoses - secondary ICD10"])
def test_ukb_diagnoses_that_are_not_read_are_named(column):
    with pytest.warns(DxtopicsWarning, match=f"'{column}'.*not read"):
        read_cohort(PARTICIPANTS.assign(p131286="2005-01-15", **{column: "E119"}), end=END)


@pytest.mark.parametrize(
    "header",
    [
        "eid,event_dt,read_2,read_3",
        "Participant ID(participant - eid),Date clinical code was entered,Read v2 code,CTV3 (Read v3) code",
    ],
)
def test_ukb_primary_care(header):
    records = table(f"{header} | 1,15/01/2005,G30.., | 1,15/01/2006,H3300, | 2,15/01/2005,,XE0Uc")
    records = records.assign(data_provider=1)
    cohort = read_cohort(records, PARTICIPANTS, end=END)
    assert rows(cohort) == [("1", "READ:G30..", 55), ("1", "READ:H3300", 56), ("2", "CTV3:XE0Uc", 55)]
    assert cohort.report.count("diagnoses", "read") == 3


def test_ukb_codes_for_no_answer_are_missing():
    export = pd.concat([PARTICIPANTS, PARTICIPANTS.assign(eid=[3, 4])]).assign(
        p131286="2005-01-15",
        p1160_i0=[7, 8, -1, -3],
        p1160_i1=["7", "8", "Do not know", "Prefer not to answer"],
        p22189=[2, -1, -3, 0],
        p23000_i0=[-1, -0.5, -3, 2],
    )
    people = read_cohort(export.astype({"eid": str}), end=END).people
    assert list(people[["p1160_i0", "p1160_i1", "p22189", "p23000_i0"]].count()) == [2, 2, 4, 4]
    for name, values in (("p1070_i0", [1, 2, -10, 3]), ("sleep", [7, 8, -1, -3]), ("diet_score", [7, 8, -1, 2])):
        with pytest.warns(DxtopicsWarning, match=f"Negative numbers in '{name}'"):
            read_cohort(export.astype({"eid": str}).assign(**{name: values}), end=END)


def test_ukb_hospital_tables_with_titles():
    codes = table("Participant ID,Instance index,Diagnoses - ICD10 | 1,0,E11.9 Without complications | 1,1,I10")
    episodes = table(
        "Participant.ID,Instance.index,Episode.start.date,Date.of.admission.to.hospital | "
        "1,0,2005-01-15, | 1,1,,2006-01-15"
    )
    joined = table("Participant ID,Diagnoses - ICD10,Episode start date | 1,E119,2005-01-15 | 1,I10,2006-01-15")
    for tables in ([codes, episodes], joined):
        assert rows(read_cohort(tables, PARTICIPANTS, end=END)) == [("1", "E11.9", 55), ("1", "I10", 56)]


@pytest.mark.parametrize("people", [None, followed("1"), PARTICIPANTS])
def test_a_plain_table_with_ukb_names_is_asked_for_its_columns(people):
    with pytest.raises(DxtopicsError, match=r"Name yours with columns=\{.*'code': 'NAME', 'age': 'NAME'\}"):
        read_cohort(table("eid,diag_icd10,age_diag | 1,I10,55"), people, end=END)


@pytest.mark.parametrize(("column", "role"), [("dod", "died"), ("vital_status", "died"), ("sex_at_birth", "sex")])
def test_a_column_of_deaths_or_sex_with_no_role_is_named(column, role):
    people = followed("1", **{column: "x"})
    with pytest.warns(DxtopicsWarning, match=f"has a column '{column}'"):
        read_cohort(ONE, people)
    assert column in read_cohort(ONE, people, columns={role: None}).people


@pytest.mark.parametrize(
    "option",
    [{"sheet": "a"}, {"sex_codes": {1: "male"}}, {"columns": {"map.code": "a"}}, {"columns": {"deaths.person": "a"}}],
)
def test_an_option_with_nothing_to_act_on_is_refused(option):
    with pytest.raises(DxtopicsError, match=f"{next(iter(option))}="):
        read_cohort(ONE, followed("1"), **option)


def test_an_export_refuses_options_that_it_would_ignore(tmp_path):
    for option in ({"schema": "cdm"}, {"columns": {"sex": "gender"}}):
        with pytest.raises(DxtopicsError, match=f"{next(iter(option))}="):
            read_cohort(omop(tmp_path), **option)
    with pytest.raises(DxtopicsError, match="vocabulary="):
        read_cohort(PARTICIPANTS.assign(p131286=END), end=END, vocabulary="ICD9")


def test_stata_and_zip_files_give_the_same_cohort(tmp_path):
    people, diagnoses = invent(30)
    people["sex"] = people["sex"].astype("category")
    for name, frame in (("people", people), ("diagnoses", diagnoses)):
        for kind in ("dta", "zip"):
            (tmp_path / kind).mkdir(exist_ok=True)
        dates = dict.fromkeys(frame.select_dtypes("datetime"), "td")
        frame.to_stata(tmp_path / f"dta/{name}.dta", convert_dates=dates, write_index=False)
        frame.to_csv(tmp_path / f"zip/{name}.csv.zip", index=False)
    for kind in ("dta", "zip"):
        assert_same(read_cohort(tmp_path / kind), read_cohort(diagnoses, people))


@pytest.mark.parametrize(
    "text",
    [
        '"person" "code" "age" | "1" 7 "heart failure" 55 | "2" 8 "B" NA',
        '"person" "code" "age"  | "1" 7 "heart failure" 55  | "2" 8 "B" NA ',
        '"","person","code","age" | "1",7,"heart failure",55 | "2",8,"B",NA',
        '"";"person";"code";"age" | "1";7;"heart failure";55,0 | "2";8;"B";NA',
        "person\tcode\tage | 1\t7\theart failure\t55 | 5\t8\tB\tNA",
    ],
)
def test_text_as_r_writes_it(tmp_path, text):
    cohort = read_cohort(save(tmp_path, "d.txt", text), followed("78"))
    assert (rows(cohort), unknown(cohort)) == ([("7", "heart failure", 55)], [("8", "B")])


@pytest.mark.parametrize("ending", ["sas7bdat", "rds"])
def test_files_that_r_wrote(ending):
    # Made by haven's write_sas and by saveRDS, from a tibble with a Date column.
    people = table("person,birth_date,entry_age,exit_age | 100000,1950-01-15,50,60 | 2,1950-01-15,50,60")
    cohort = read_cohort(Path(__file__).parent / f"saved_by_r.{ending}", people)
    assert (rows(cohort), unknown(cohort)) == ([("100000", "I10", 55), ("2", "Ménière", 56)], [("2", "E11.9")])


def test_r_files(tmp_path):
    rdata.write_rds(
        tmp_path / "d.rds",
        pd.DataFrame({"person": [1e5], "code": pd.Categorical(pd.Index(["A"], dtype=object)), "age": [55.0]}),
    )
    both = {
        "diagnoses": pd.DataFrame({"person": [1e5], "code": ["A"], "age": [55.0]}).astype({"code": object}),
        "people": followed([1e5], 50.0, 60.0),
    }
    rdata.write_rda(tmp_path / "all.RData", both)
    for diagnoses in ("d.rds", "all.RData"):
        assert rows(read_cohort(tmp_path / diagnoses, tmp_path / "all.RData")) == [("100000", "A", 55)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("d.sav", "SPSS"),
        ("d.feather", "Feather"),
        ("d.dta", "Stata"),
        ("d.sas7bdat", "SAS"),
        ("d.rds", "R file"),
        ("d.zip", "zip"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:rdata")
def test_other_and_damaged_formats_are_named(tmp_path, name, message):
    with pytest.raises(DxtopicsError, match=f"(is|not) .*{message}"):
        read_cohort(save(tmp_path, name, b"\0\1\2 not a table"), followed("1"))


def test_an_archive_of_several_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, "person,code,age\n1,A,55\n")
    with pytest.raises(DxtopicsError, match="holds 2 files"):
        read_cohort(tmp_path / "d.zip", followed("1"))


@pytest.mark.parametrize(
    ("codes", "dates"),
    [("41270-0.0 Diagnoses", "41280-0.0 Date"), ("p41270_codes", "p41280_a0_date"), ("ukb41270.0.0", "ukb41280.0.0")],
)
def test_ukb_headers_that_start_with_their_field(codes, dates):
    export = PARTICIPANTS.assign(**{codes: ["C509", None], dates: ["2006-01-15", None]}, p53_status=["lost", "kept"])
    cohort = read_cohort(export, end=END)
    assert rows(cohort) == [("1", "C50.9", 56)] and list(cohort.people["p53_status"]) == ["lost", "kept"]


def test_omop_date_of_death_in_the_person_table(tmp_path):
    cohort = read_cohort(omop(tmp_path, person={"death_date": ["2010-01-15", None, None]}))
    assert list(cohort.people["died"]) == [True, False, False]


def test_meds_national_versions_and_other_spellings_of_death(tmp_path):
    (tmp_path / "data").mkdir()
    codes = ["MEDS_BIRTH", "ICD10CN//E11.9", "ICD10GM/I21.9A", "ICDO3/8140/3-C50.9", "Death/hospital"]
    times = pd.to_datetime(["1950-01-15", *["2005-01-15"] * 4])
    pd.DataFrame({"subject_id": 1, "time": times, "code": codes}).to_parquet(tmp_path / "data" / "0.parquet")
    cohort = read_cohort(tmp_path, entry=50, end=70, roll_up=True)
    assert rows(cohort) == [("1", "E11", 55)] and cohort.people["died"].all()
    assert cohort.report.count("diagnoses", "note", "ICDO3") == 1


def test_swedish_secondary_diagnoses_are_named():
    with pytest.warns(DxtopicsWarning, match="'bdia1' of the diagnoses table is not read"):
        read_cohort(table("person,age,hdia,bdia1 | 1,55,I109,E119"), followed("1"), columns={"code": "hdia"})
