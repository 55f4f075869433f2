"""A cohort remembers how its codes were read, and new people are read or recoded in the same way."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import typer
from tables import assert_same, assert_sound, followed, rows, save, table
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import cohort_options
from dxtopics.cohort import Coding, expand_codes, hierarchy, recode

MAP = table("icd10,phecode | I21,411.2 | I25,411 | I25.2,411.2 | E11,250.21 | E11.2,250.22 | E11.2,585 | Z99,1")
ICD9_MAP = table("icd9,phecode | 428.0,428.1 | 428.1,428.2")
RAW = ["I210", "i21.9", "I251", "I252", "E119", "E11.2", "J45", "J459"]
WAYS = [
    {"vocabulary": "ICD10"},
    {"roll_up": True},
    {"vocabulary": "ICD10", "roll_up": True},
    {"code_map": MAP},
    {"code_map": MAP, "map_level": "all"},
    {"code_map": MAP, "roll_up": True, "vocabulary": "ICD10"},
]


def records(seed=0):
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(150) < 0.05, np.nan, rng.integers(45, 60, 150))
    return pd.DataFrame({"person": rng.integers(30, size=150), "code": rng.choice(RAW, 150), "age": age}), followed(
        range(30)
    )


@pytest.mark.parametrize("options", WAYS)
def test_recoding_equals_reading_again(options):
    coding = dx.read_cohort(*records(), **options).coding
    for seed in (1, 2):
        expected = dx.read_cohort(*records(seed), **options)
        assert_same(dx.read_cohort(*records(seed), coding=coding), expected)
        for first in ({}, {"vocabulary": "ICD10"}):
            recoded = recode(dx.read_cohort(*records(seed), **first), coding)
            assert_same(recoded, expected)
            assert_sound(recoded)
        assert recode(expected, coding) is expected


@pytest.mark.parametrize("options", [*WAYS, {"code_map": MAP, "min_records": 2}])
def test_the_coding_survives_taking_writing_and_json(options, tmp_path):
    cohort = dx.read_cohort(*records(), **options)
    part = cohort.split(0.3)[0].with_ineligible("C50")
    part.write(tmp_path)
    for again in ({}, options, {"coding": cohort.coding}):
        back = dx.read_cohort(tmp_path, **again)
        assert rows(back) == rows(part) and back.coding == cohort.coding
    assert Coding.from_json(cohort.coding.to_json()) == pickle.loads(pickle.dumps(cohort.coding)) == cohort.coding
    assert "J45" not in json.dumps(json.loads(cohort.coding.to_json()))


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        ({"min_records": 2}, {}, "min_records=1, not 2"),
        ({"min_records": 2, "roll_up": True}, {"min_records": 2}, "counted before"),
        ({"vocabulary": "ICD10"}, {"roll_up": True}, "rolled up"),
        ({"code_map": MAP}, {"roll_up": True}, "rolled up"),
        ({"code_map": MAP}, {"code_map": MAP, "map_level": 0}, "another map"),
        ({"code_map": {"I21": "A", "E11": "B"}}, {"code_map": {"I21": "A", "E11": "A"}}, "another map"),
    ],
)
def test_what_cannot_be_recoded_is_refused(fitted, given, message):
    train = dx.read_cohort(*records(), **fitted)
    with pytest.raises(dx.DxtopicsError, match=message):
        recode(dx.read_cohort(*records(), **given), train.coding, train.codes.index)


def test_people_who_already_have_the_fits_diseases_are_left_alone():
    mapped = dx.read_cohort(*records(), code_map=MAP)
    plain = dx.Cohort(mapped.people, mapped.diagnoses)
    assert recode(plain, mapped.coding) is plain
    assert rows(dx.read_cohort(mapped.diagnoses, mapped.people, coding=mapped.coding)) == rows(mapped)
    old = Coding(
        code_map=dx.read_cohort(table("person,code,age | 1,428.1,55"), followed("1"), code_map=ICD9_MAP).coding.code_map
    )
    with pytest.raises(dx.DxtopicsError, match="could be a source code or one of the fit's diseases"):
        recode(dx.read_cohort(table("person,code,age | 1,428.1,55"), followed("1")), old)
    rolled = dx.read_cohort(*records(), roll_up=True)
    assert recode(rolled, Coding(vocabulary="ICD10"), ["I21", "E11"]) is rolled


@pytest.mark.parametrize(
    "option", [{"roll_up": False}, {"min_records": 2}, {"map_level": 0}, {"code_map": table("icd10,phecode | I21,1")}]
)
def test_an_option_that_contradicts_the_coding_is_refused(option):
    coding = dx.read_cohort(*records(), code_map=MAP, roll_up=True).coding
    with pytest.raises(dx.DxtopicsError, match=f"{next(iter(option))}=.*contradicts"):
        dx.read_cohort(*records(), coding=coding, **option)


def test_a_command_reads_people_in_the_way_of_its_fit(tmp_path, monkeypatch):
    smoke = SimpleNamespace(name="smoke", levels=("former", "no", "yes"))
    design = SimpleNamespace(coding=Coding(roll_up=True), strata=(), covariates=(smoke,))
    monkeypatch.setattr(dx, "load", lambda path: SimpleNamespace(design=design))
    app = typer.Typer()

    @app.command()
    @cohort_options.takes_cohort_for_fit
    def show(fit, cohort):
        print(*cohort.codes.index, *cohort.people["smoke"])

    diagnoses = save(tmp_path, "d.csv", "person,code,age | 1,I210,55")
    people = save(tmp_path, "p.csv", "person,entry_age,exit_age,smoke | 1,50,60,No")
    for flags in ("", "--roll-up", "--vocabulary ICD10"):
        assert CliRunner().invoke(app, f"fit.nc {diagnoses} --people {people} {flags}").output == "I21 no\n"


def test_phecodes_that_stand_apart_from_their_neighbours():
    groups = {"275.1": "blood and immune", "275.2": "endocrine and metabolic", "796": "genitourinary", "939.1": "skin"}
    groups |= {"941": "injury and poisoning", "980": "infectious"}
    coding = dx.read_cohort(*records(), code_map=MAP).coding
    assert {code: hierarchy(code, coding)[0] for code in groups} == groups


def test_chapters_blocks_and_categories():
    assert hierarchy("I21.0") == ("circulatory", "I20-I25")
    assert hierarchy("E08") == hierarchy("E11") == ("endocrine and metabolic", "E10-E14")
    assert hierarchy("ICD9:410.1") == hierarchy("410", Coding("ICD9")) == ("circulatory", "410-414")
    assert hierarchy("CV_424.2") == ("circulatory",)
    assert hierarchy("D0003") == hierarchy("410") == hierarchy("READ:G30..") == hierarchy("asthma") == ()
    mapped = dx.read_cohort(*records(), code_map=MAP, codes=table("code,group | 585,kidney"))
    groups = {"250.2": "endocrine and metabolic", "411": "circulatory", "411.2": "circulatory", "585": "kidney"}
    assert mapped.codes["group"].to_dict() == groups


def test_patterns_expand_against_known_codes():
    known = ["I10", "I20", "I21.0", "I259", "I26", "J45", "CV_424.2", "250.2", "ICD9:410", "non-fatal"]
    assert expand_codes("I20-I25", known) == expand_codes("i20 – 25", known) == ["I20", "I21.0", "I259"]
    assert expand_codes(["I26", "I2*", "non-fatal", "x"], known) == ["I26", "I20", "I21.0", "I259", "non-fatal", "x"]
    assert expand_codes(["CV_4*", "249-251", "ICD9:*", "J45.x"], known) == ["CV_424.2", "250.2", "ICD9:410", "J45"]
    with pytest.raises(dx.DxtopicsError, match="No code fits 'K1"):
        expand_codes("K1*", known)
