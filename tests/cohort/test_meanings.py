"""Real spellings of codes keep their meaning, maps follow the hierarchy, and no two codes are merged on a guess."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import assert_sound, diseases, followed, rows, save, table

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort

ICD_MAP = {"G30": "dementia", "H33": "retina", "I21": "infarction"}


@pytest.mark.parametrize("options", [{"roll_up": True}, {"code_map": ICD_MAP}])
def test_read_codes_are_not_taken_for_icd(options):
    with pytest.raises(DxtopicsError, match=r"'G20..' is a Read code.*vocabulary="):
        diseases("G3011", "H3300", "G20..", **options)
    stated = diseases("G3011", "G30..", "G309", vocabularies=["Read", "read_3", "ICD10"], **options)
    assert stated == (["READ:G3011", "CTV3:G30..", "G30"] if "roll_up" in options else ["", "", "dementia"])


def test_read_codes_keep_their_case_and_only_version_2_has_prefixes():
    code_map = {"662F.00": "hypertension", "G30..": "infarction", "XE0Uc": "other"}
    codes = ("662F.00", "662f.00", "662F.", "G3011", "G30", "XE0UC")
    assert diseases(*codes, vocabulary="Read", code_map=code_map) == [
        "hypertension",
        "",
        "hypertension",
        "infarction",
        "infarction",
        "",
    ]
    assert diseases("G3011", "XE0Uc", "XE0UC", vocabulary="CTV3", code_map=code_map) == ["", "other", ""]
    assert diseases("662F.00", "662f.00", "XE0UC", code_map=code_map) == ["hypertension", "", ""]


def test_a_written_dot_is_evidence():
    code_map = {"E88.49": "metabolic", "I10": "hypertension", "250.1": "ketoacidosis"}
    assert diseases("E884.9", "I10", "25.01", code_map=code_map) == ["", "hypertension", ""]
    assert diseases("E884.9", "E88.49", roll_up=True) == ["E884", "E88"]


def test_a_code_of_both_icd_versions_needs_the_other_codes_to_say_which():
    assert diseases("E876", "I10", roll_up=True) == ["E87", "I10"]
    for others in ([], ["4019"], ["4019", "I10"]):
        with pytest.raises(DxtopicsError, match="'E8781' could be ICD-9 or ICD-10"):
            diseases("E8781", *others, roll_up=True)
    with pytest.raises(DxtopicsError, match="could be ICD-9 or ICD-10"):
        diseases("E8849", "4019", code_map={"E88.49": "metabolic"})
    assert diseases("V100", "V100", vocabularies=[None, 10], vocabulary="ICD9") == ["V10.0", "ICD10:V10.0"]


def test_a_code_maps_by_its_longest_listed_prefix():
    code_map = {
        "J45": "asthma",
        "I20": "angina",
        "I20.0": "unstable",
        "I20.1": "spasm",
        "M47.9": "spine",
        "I20.8": None,
    }
    codes = ("J459", "I200", "I201", "M4796", "I209", "I208", "M47")
    assert diseases(*codes, code_map=code_map) == ["asthma", "unstable", "spasm", "spine", "angina", "", ""]
    records = pd.DataFrame({"person": "1", "code": codes, "age": 55})
    assert read_cohort(records, followed("1"), code_map=code_map).report.count("diagnoses", "note", "by prefix") == 3
    assert diseases("42800", "428", code_map={"428": "failure"}) == ["", "failure"]
    assert diseases("42800", "E8849", code_map={"428": "failure", "E88": "metabolic"}, vocabulary="ICD9") == [
        "failure",
        "",
    ]


ICD10_CODES = st.from_regex(r"[IJ][12][0-2][0-2]{0,2}", fullmatch=True)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(ICD10_CODES, min_size=1, max_size=12, unique=True), st.lists(ICD10_CODES, min_size=1, max_size=12))
def test_prefixes_against_a_plain_search(listed, codes):
    codes = [listed[0], *codes]
    code_map = {f"{code[:3]}.{code[3:]}".rstrip("."): f"under {code}" for code in listed}
    longest = [max((entry for entry in listed if code.startswith(entry)), key=len, default=None) for code in codes]
    assert diseases(*codes, code_map=code_map) == [f"under {entry}" if entry else "" for entry in longest]


@pytest.mark.parametrize("vocabulary", [None, "ICD10"])
def test_stars_and_ranges_in_a_map(vocabulary):
    code_map = {
        "J45*": "asthma",
        "I20-I25": "ischaemia",
        "I21": "infarction",
        "E1%": "diabetes",
        "C18.0–C18.4": "colon",
    }
    codes = ("J45", "J45.9", "I20", "I259", "I21", "I210", "I26", "e119", "C1841", "C185")
    both = "infarction ischaemia"
    expected = ["asthma", "asthma", "ischaemia", "ischaemia", both, both, "", "diabetes", "colon", ""]
    assert diseases(*codes, code_map=code_map, vocabulary=vocabulary) == expected


def test_a_child_implies_its_parent():
    code_map = table("icd10,phecode | I50.22,CV_424.2 | I50.9,CV_424")
    records = table("person,code,age | 1,I50.22,55 | 1,I50.9,62 | 2,I50.9,55 | 2,I50.22,62 | 3,I50.22, | 3,I50.9,62")
    cohort = read_cohort(records, followed("123", exit=70), code_map=code_map)
    assert rows(cohort) == [("1", "CV_424.2", 55), ("2", "CV_424", 55), ("2", "CV_424.2", 62)]
    assert_sound(cohort)
    every = read_cohort(records[:2], followed("1", exit=70), code_map=code_map, map_level="all")
    assert rows(every) == [("1", "CV_424", 55), ("1", "CV_424.2", 55)]


def test_a_phecode_that_does_not_roll_up_implies_nothing():
    code_map = table("icd10,phecode | R73.0,250.41 | R73,250.4 | E14,250 | E11.2,250.22")
    flags = table("phecode,rollup | 250.4,0 | 250.41,1 | 250.22,1")  # Abnormal glucose is not diabetes.
    records = table("person,code,age | 1,R730,55 | 1,E14,58 | 2,E112,55 | 2,E14,58")
    for options in ({"code_map": code_map, "codes": flags}, {"code_map": code_map.merge(flags, how="left")}):
        cohort = read_cohort(records, followed("12"), **options)
        assert rows(cohort) == [("1", "250.4", 55), ("1", "250", 58), ("2", "250.2", 55)]


def test_national_spellings():
    assert diseases("DI109", "DE119", "DE110", "DD509", vocabulary="ICD10", roll_up=True) == [
        "I10",
        "E11",
        "E11",
        "D50",
    ]
    assert diseases("DI109", "DE119A", vocabulary="ICD10", code_map={"I10": "a", "DE11": "b"}) == ["a", "b"]
    spellings = {"I10.90 G": "I10.90", "I10.-": "I10", "G01*": "G01", "A17.0†": "A17.0", "R53+0": "R53.+0"}
    spellings |= {"B18.0+0": "B18.0+0", "G01X-A": "G01", "A170-D": "A17.0", "S51.9 LG": "S51.9", "I10.-G": "I10"}
    spellings |= {"I10X": "I10", "M0690 D": "M06.90", "I21,0": "I21.0", "ICD10CM:E119": "E11.9", "S72.00 GL": "S72.00"}
    assert diseases(*spellings, vocabulary="ICD-10-GM") == list(spellings.values())
    assert diseases("410A", "4109A", vocabulary="ICD9", roll_up=True) == ["410", "410"]


def test_a_code_that_cannot_be_of_its_vocabulary_is_counted_and_shown():
    records = table("person,code,age | 1,I219,55 | 1,4019,55 | 1,4019,56 | 1,I63.9?,55")
    cohort = read_cohort(records, followed("1"), vocabulary="ICD10", roll_up=True)
    assert list(cohort.codes.index) == ["4019", "I21", "I63.9?"]
    assert cohort.report.misfits == (("4019", 2), ("I63.9?", 1)) and "4019 (2)" in repr(cohort.report)
    assert "codes do not fit their vocabulary" in [problem.name for problem in cohort.check()]


GROUPINGS = [{"roll_up": True}, {"code_map": {code: code for code in ("I10", "I21", "I64", "S72", "F32", "I48")}}]


@pytest.mark.parametrize("options", [*GROUPINGS, {"code_map": {"I10": "I10", "I2*": "I21", "I60-I69": "I64"}}])
def test_suspected_and_excluded_diagnoses_are_dropped_and_counted(options):
    plain = ("I21.9V", "I21.9 V", "I21.9 A", "I64V", "I21.9 (V)", "I21.9LV", "I21.9AB", "i21.9v")
    for vocabulary in (None, "ICD10"):
        assert diseases("I10", *plain, vocabulary=vocabulary, **options) == ["I10"] + [""] * len(plain)
    german = ("I10.90G", "I21.9A", "I219A", "I64A", "I21.9 V Herzinfarkt")
    assert diseases(*german, vocabulary="ICD-10-GM", **options) == ["I10", "", "", "", ""]
    records = pd.DataFrame({"person": "1", "code": german, "age": 55, "vocabulary": "ICD10GM"})
    report = read_cohort(records, followed("1"), **options).report
    assert report.count("diagnoses", "dropped", "suspected or excluded") == 4 and not report.unmapped


@pytest.mark.parametrize("options", GROUPINGS)
def test_a_last_a_needs_its_nation(options):
    for codes in (["I21.9A"], ["I219A", "I10.90G", "S72.001A"], ["I21.9 V Herzinfarkt"], ["I219 A"]):
        with pytest.raises(DxtopicsError, match=r"suspected or excluded in Germany.*ICD10GM"):
            diseases(*codes, vocabulary="ICD10", **options)
    assert diseases("S72.001A", "F32A", "F32.A", **options) == ["S72", "F32", "F32"]
    assert diseases("DI489A", "F32.A", vocabulary="ICD10", **options) == ["I48", "F32"]
    for nation, code in (("SE", "I21.4A"), ("UK", "I219 A"), ("CM", "I21.9 A heart attack")):
        assert diseases(code, vocabulary=f"ICD10{nation}", **options) == ["I21"]


def test_a_coding_keeps_its_nation():
    coding = read_cohort(table("person,code,age | 1,I10G,55"), followed("1"), vocabulary="ICD10GM", roll_up=True).coding
    assert diseases("I21.9A", "I21.9G", coding=type(coding).from_json(coding.to_json())) == ["", "I21"]


def test_mixed_case_gives_read_codes_away():
    for other in ("H33zz", "XE0Uc", "Eu32z11"):
        with pytest.raises(DxtopicsError, match=f"'{other}' is a Read code"):
            diseases("G3011", other, roll_up=True)
    assert diseases("G309", "S0990xA", "Type2", roll_up=True) == ["G30", "S09", "Type2"]


def test_danish_stars_and_ranges():
    code_map = {"DI20-DI25": "ischaemia", "DE11*": "diabetes"}
    assert diseases("DI214", "DE119A", "DD119", vocabulary="SKS", code_map=code_map) == ["ischaemia", "diabetes", ""]


def test_a_phecode_is_one_disease_with_or_without_its_leading_zero():
    maps = [table("icd9,phecode | 070.54,070.3"), table("icd10,phecode | B18.2,70.3 | K73,70.4 | B19,70")]
    assert diseases("070.54", "B18.2", code_map=maps) == ["070.3", "070.3"]
    records = table("person,code,age | 1,K73,55 | 1,B19,58")
    cohort = read_cohort(records, followed("1"), code_map=maps[1], codes=table("phecode,rollup | 070.4,0"))
    assert rows(cohort) == [("1", "70.4", 55), ("1", "70", 58)]


def test_codes_that_are_joined_by_words():
    cells = ("I10 and E11", "I10 Hypertension / E11.9 Diabetes", "S22.0 Fracture of T11 and T12")
    assert diseases(*cells, vocabulary="ICD10") == ["E11 I10", "E11.9 I10", "S22.0"]


def test_several_codes_in_a_cell():
    cells = ("428.0, I50.9", "I10;I50.9", "I10 E11", '["I10","E11"]', "E11.2+N08.3", "Diabetes, type 2", "[]")
    expected = ["428.0 I50.9", "I10 I50.9", "E11 I10", "E11 I10", "E11.2 N08.3", "Diabetes, type 2", ""]
    assert diseases(*cells) == expected
    named = ("I10 Essential hypertension", "I10 Hypertension, benign; E119 Diabetes", "E53.8 - Lack of B12", "I10;??")
    assert diseases(*named, vocabulary="ICD10") == ["I10", "E11.9 I10", "E53.8", "?? I10"]
    assert diseases("38341003 |Hypertension|", vocabulary="SNOMED") == ["SNOMED:38341003"]
    assert diseases(["I10", "asthma"], [], ["J45"]) == ["I10 asthma", "", "J45"]
    assert diseases(["I10", "E11"], "J45", ("F32",)) == ["E11 I10", "J45", "F32"]


def test_a_wide_table_and_the_advice_that_leads_to_it():
    wide = table("person,age,dx1,dx2,dx3 | 1,55,I10,E11,J45 | 2,56,I10,,F32 | 3,57,,,")
    with pytest.raises(DxtopicsError, match=r"columns=\{'code': \['dx1', 'dx2', 'dx3'\]\}"):
        read_cohort(wide, followed("123"))
    with pytest.warns(DxtopicsWarning, match="'dx2' of the diagnoses table is not read"):
        read_cohort(wide, followed("123"), columns={"code": "dx1"})
    cohort = read_cohort(wide, followed("123"), columns={"code": ["dx1", "dx2", "dx3"]})
    assert rows(cohort) == [("1", "E11", 55), ("1", "I10", 55), ("1", "J45", 55), ("2", "F32", 56), ("2", "I10", 56)]
    assert_sound(cohort)


def test_other_columns_of_a_wide_table_are_named():
    with pytest.warns(DxtopicsWarning, match="'secondary_dx' of the diagnoses table is not read"):
        read_cohort(table("person,age,code,icd_category,secondary_dx | 1,55,I210,I21,E11"), followed("1"))
    with pytest.warns(DxtopicsWarning, match=r"columns=\{'age': \['age1', 'age2'\]\}"):
        wide = table("person,dx1,age1,dx2,age2 | 1,I10,52,E11,58")
        read_cohort(wide, followed("1"), columns={"code": ["dx1", "dx2"], "age": "age1"})


def test_a_wide_table_may_have_a_time_and_a_vocabulary_for_each_code():
    wide = table("person,icd9,age9,icd10,age10 | 1,V100,52,V100,58")
    cohort = read_cohort(wide, followed("1"), columns={"code": ["icd9", "icd10"], "age": ["age9", "age10"]})
    assert rows(cohort) == [("1", "ICD9:V10.0", 52), ("1", "V10.0", 58)]
    with pytest.raises(DxtopicsError, match="names 2 for code and 3 for age"):
        read_cohort(wide, followed("1"), columns={"code": ["icd9", "icd10"], "age": ["age9", "age10", "age9"]})


def test_a_map_in_single_quotes_with_several_columns_of_diseases(tmp_path):
    text = "'ICD-10-CM CODE','CCSR CATEGORY 1','CCSR CATEGORY 2' | 'I10','CIR007',' ' | 'I110','CIR008','CIR019'"
    columns = {"map.disease": ["CCSR CATEGORY 1", "CCSR CATEGORY 2"]}
    assert diseases("I10", "I11.0", code_map=save(tmp_path, "m.csv", text), columns=columns) == [
        "CIR007",
        "CIR008 CIR019",
    ]


def test_check_names_a_common_code_that_the_map_loses():
    records = pd.DataFrame({"person": range(1000), "code": ["I10"] * 969 + ["I48"] * 30 + ["Z00"], "age": 55})
    problems = {p.name: p.message for p in read_cohort(records, followed(range(1000)), code_map={"I10": "a"}).check()}
    assert "I48 (30)." in problems["common codes are not in the map"] and "much was dropped" not in problems
