"""The checks find each planted problem and stay quiet without one; the command line reaches every option."""

import inspect

import numpy as np
import pandas as pd
import pytest
import typer
from tables import followed, save
from typer.testing import CliRunner

from dxtopics import DxtopicsError, read_cohort
from dxtopics.cli import app, cohort_options


@pytest.fixture
def tables():
    rng, n = np.random.default_rng(0), 4000
    entry, life = rng.uniform(60, 75, n), rng.exponential(25, n)
    people = followed(range(n), entry, entry + np.minimum(life, 12), died=life < 12)
    who = np.repeat(np.arange(n), 5)
    age = entry[who] + rng.exponential(15, 5 * n)
    diagnoses = pd.DataFrame({"person": who, "code": list("ABCDE") * n, "age": age})
    return diagnoses[age <= people["exit_age"].to_numpy()[who]], people


def problems(*arguments, **options):
    return {problem.name: problem.message for problem in read_cohort(*arguments, **options).check()}


def test_a_sound_cohort_has_no_problems(tables):
    assert problems(*tables) == {}


def test_years_in_which_nobody_could_die(tables):
    diagnoses, people = tables
    from_forty = people.assign(entry_age=40)
    assert "ages 40 to 60" in problems(diagnoses, from_forty)["stretch without deaths"]
    assert problems(diagnoses, from_forty.assign(recruitment_age=people["entry_age"])) == {}
    immortal = people.assign(entry_age=people["entry_age"] - 3)
    assert "stretch without deaths" in problems(diagnoses, immortal)
    assert list(problems(diagnoses, people.drop(columns="died"))) == ["no deaths"]


def test_a_spike_after_entry_and_its_cure(tables):
    diagnoses, people = tables
    backlog = people.assign(code="F", age=people["entry_age"] + np.linspace(0.01, 0.1, len(people)))
    spiked = pd.concat([diagnoses, backlog[list(diagnoses)]])
    assert list(problems(spiked, people)) == ["spike after entry"]
    assert problems(spiked, people, run_in=0.5) == {}


def test_follow_up_that_ends_at_the_last_record_even_a_repeated_one(tables):
    diagnoses, people = tables
    repeats = diagnoses.drop_duplicates("person")
    repeats = repeats.assign(age=people["exit_age"].to_numpy()[repeats["person"]])
    assert list(problems(pd.concat([diagnoses, repeats]), people)) == ["follow-up ends at the last record"]


def test_diseases_that_share_rows_by_a_map_or_before_reading(tables):
    diagnoses, people = tables
    code_map = {code: code for code in "BCDE"} | {"A": ["X", "Y"]}
    assert "X and Y" in problems(diagnoses, people, code_map=code_map)["diseases share source rows"]
    twins = pd.concat([diagnoses, diagnoses.query("code == 'B'").assign(code="Z")])
    assert "B and Z" in problems(twins, people)["diseases share source rows"]
    assert "not in the map" in problems(diagnoses, people, code_map={"A": "X"})["much was dropped"]


def test_the_command_prints_the_flow_and_problems(tmp_path):
    diagnoses = save(tmp_path, "d.csv", "id,icd,day | 1,o241,01/02/2010 | 2,O24.4,01/02/2010 | 9,I10,01/02/2010")
    people = save(tmp_path, "p.csv", "id,sex,birth_year | 1,2,1980 | 2,1,1980")
    command = f"check {diagnoses} --people {people} --column person=id --column code=icd --column date=day"
    command += " --entry birth --end 2020-01-01 --roll-up --single-sex O*=female --month-first"
    command += " --sex-code 1=male --sex-code 2=female"
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.exception
    for line in ("3  read", "1  dropped: disease of the other sex", "1  kept", "- no deaths"):
        assert line in result.output
    assert CliRunner().invoke(app, command + " --strict").exit_code == 1


def test_every_reader_option_is_on_the_command_line():
    assert set(cohort_options._OPTIONS) - {"also"} == set(inspect.signature(read_cohort).parameters) - {
        "diagnoses",
        "coding",
    }


def test_a_command_may_take_an_optional_cohort_after_its_own_arguments(tmp_path):
    own = typer.Typer()

    @own.command()
    @cohort_options.takes_cohort
    def show(name: str, cohort=None, loud: bool = False):
        print(name, loud, None if cohort is None else len(cohort))

    diagnoses = save(tmp_path, "d.csv", "person,code,age | 1,A,55")
    people = save(tmp_path, "p.csv", "person,entry_age,exit_age | 1,50,60 | 2,50,60")
    assert CliRunner().invoke(own, "x").output == "x False None\n"
    assert CliRunner().invoke(own, f"x {diagnoses} --people {people} --loud").output == "x True 2\n"
    assert isinstance(CliRunner().invoke(own, f"x --people {people}").exception, DxtopicsError)
