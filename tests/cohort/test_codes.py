"""Spelling, rolling up and mapping codes."""

import pytest
from tables import diseases, followed, save, table

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort

UNROLLED = table(
    "ICD,flag,phecode | E11.21,10,250 | E11.21,10,250.2 | E11.21,10,250.22 | E11.21,10,583.3 | E13,10,250 |"
    "V10.0,9,153 | V10.0,10,800"
)


def test_codes_are_as_written_unless_a_vocabulary_is_named():
    with pytest.warns(DxtopicsWarning, match="E119 and e11.9 count as two"):
        assert diseases("E119", " e11.9", "I10X") == ["E119", "e11.9", "I10X"]
    assert diseases("E119", " e11.9", "I10X", "T36.0X1A", vocabulary="icd-10") == ["E11.9", "E11.9", "I10", "T36.0X1A"]
    assert diseases("4019", "38.11", "E8800", "v100", vocabulary="ICD9CM") == ["401.9", "038.11", "E880.0", "V10.0"]


def test_rolling_up():
    assert diseases("E119", "i21.0", "4019", "195662009", roll_up=True) == ["E11", "I21", "401", "195662009"]
    assert diseases("V100", "V100", "E8800", vocabularies=[9, 10, 9], roll_up=True) == ["ICD9:V10", "V10", "ICD9:E880"]
    with pytest.raises(DxtopicsError, match="needs ICD codes"):
        diseases("195662009", roll_up=True)


@pytest.mark.parametrize(
    ("level", "expected"),
    [(None, "250.2 583.3"), (0, "250 583"), (2, "250.22 583.3"), ("all", "250 250.2 250.22 583.3")],
)
def test_a_map_keeps_one_level(level, expected):
    assert diseases("E1121", "E13", code_map=UNROLLED, map_level=level) == [expected, "250"]


def test_an_own_map_keeps_its_most_specific_diseases_as_written():
    own = {"A": ["1", "1.23", "10"], "B": "heart failure"}
    assert diseases("a", "b", code_map=own) == ["1.23 10", "heart failure"]


def test_a_map_goes_by_vocabulary_and_does_not_guess_it():
    assert diseases("V100", "V10.0", vocabularies=["ICD9CM", "ICD10CM"], code_map=UNROLLED) == ["153", "800"]
    assert diseases("V100", code_map=UNROLLED, vocabulary="ICD9") == ["153"]
    cohort = read_cohort(table("person,code,age | 1,V100,55 | 1,E13,55"), followed("1"), code_map=UNROLLED)
    assert cohort.report.count("diagnoses", "dropped", "state its vocabulary") == 1


def test_codes_that_differ_only_in_case_stay_apart_if_the_map_has_both():
    assert diseases("G30z", "G30Z", code_map={"G30z": "heart", "G30Z": "other"}) == ["heart", "other"]


@pytest.mark.parametrize(
    "text",
    [
        "icd10cm,icd10cm_str,phecode,phecode_str,exclude_range,leaf,rollup | E11.9,x,250.2,Diabetes,249-250.99,0,1",
        '"ICD10","ICD10 String","PheCode","Phenotype","Excl. Phecodes" | "E11.9","x","250.2","Diabetes","249-250.99"',
        "icd,vocabulary_id,ICD_string,phecode,phecode_string | E11.9,ICD10,x,250.2,Diabetes",
        "code,disease,label | E11.9,250.2,Diabetes",
    ],
)
def test_maps_with_their_published_headers(tmp_path, text):
    cohort = read_cohort(table("person,code,age | 1,E119,55"), followed("1"), code_map=save(tmp_path, "m.csv", text))
    assert cohort.codes["label"].to_dict() == {"250.2": "Diabetes"}


def test_a_map_for_each_vocabulary_in_latin_1(tmp_path):
    old = save(tmp_path, "9.csv", "ICD9,ICD9 String,PheCode,Phenotype\n386.0,Ménière,386.1,Ménière\n".encode("cp1252"))
    new = save(tmp_path, "10.csv", "ICD10,PheCode | H81.0,386.1")
    with pytest.warns(DxtopicsWarning, match="encoding="):
        assert diseases("3860", "H810", code_map=[old, new]) == ["386.1", "386.1"]


def test_labels_and_sexes_from_published_tables():
    diagnoses = table("person,code,age | 1,N40,55 | 1,E11,55 | 2,O24,55")
    cohort = read_cohort(
        diagnoses,
        followed("12", sex=["M", None]),
        code_map=table("code,vocabulary_id,phecode | N40,ICD10CM,GU_600 | E11,ICD10CM,EM_202.21 | O24,ICD10CM,PP_1"),
        codes=[
            table("phenotype,description | GU_600,Prostate | EM_202.2,Diabetes"),
            table("phecode,male_only,female_only | GU_600,TRUE,FALSE | EM_202.2,FALSE,FALSE"),
        ],
        single_sex={"PP_*": "female"},
    )
    assert list(cohort.codes["label"]) == ["Diabetes", "Prostate", "PP_1"]
    assert list(cohort.codes["sex"].cat.codes) == [-1, 1, 0]
    assert len(cohort.diagnoses) == 3


def test_a_single_sex_code_that_can_have_no_effect_warns():
    with pytest.warns(DxtopicsWarning, match="nobody has: O42"), pytest.warns(DxtopicsWarning, match="no sex column"):
        diseases("O24", single_sex={"O42": "female"})
