"""Ages in whole years give the risks that exact ages give."""

import numpy as np
import pandas as pd
import pytest
from tables import assert_same, assert_sound, followed, rows, table

import dxtopics as dx


def lives(n=12_000, birth=False, history=True, cap=np.inf, on_birthdays=False, seed=0):
    """Three diseases and death, with rates that rise with age; from birth, they fall. Follow-up lasts 3 to 9 years."""
    rng = np.random.default_rng(seed)
    entry = np.zeros(n) if birth else rng.uniform(55, 70, n)
    entry, years = (np.floor(each) if on_birthdays else each for each in (entry, rng.uniform(3, 9, n)))

    def onset(rate, since):
        if birth:
            return (rng.exponential(size=n) / rate / 3) ** 1.5
        return np.log(np.exp(0.08 * (since - 65)) + 0.08 * rng.exponential(size=n) / rate) / 0.08 + 65

    death, end = onset(0.03, entry), np.minimum(entry + years, cap)
    people = followed(range(n), entry, np.minimum(death, end), died=death < end)
    ages = {"A": onset(0.03, 40), "B": onset(0.04, 40), "C": onset(0.05, 40)}
    if not history and not birth:
        ages = {code: onset(rate, entry) for code, rate in zip("ABC", (0.03, 0.04, 0.05), strict=True)}
    diagnoses = pd.concat(pd.DataFrame({"person": range(n), "code": code, "age": age}) for code, age in ages.items())
    return diagnoses[diagnoses["age"].to_numpy() <= people["exit_age"].to_numpy()[diagnoses["person"]]], people


def floored(diagnoses, people, *columns):
    return diagnoses.assign(age=np.floor(diagnoses["age"])), people.assign(**{c: np.floor(people[c]) for c in columns})


def risks(cohort, at_age, ages, direct_effects=True, **options):
    """The five-year risks of someone with no history."""
    fit = dx.fit(dx.TopicModel(cohort, 1, ages=ages, **options), restarts=0, direct_effects=direct_effects)
    new = dx.read_cohort(table("person,code,age | 2,other,0"), followed("12", at_age, at_age, died=False, sex="F"))
    return fit.predict(new.take([0]), at_age, 5, paths=2_000).to_numpy().ravel()


EVERYTHING = ("entry_age", "exit_age")


@pytest.mark.parametrize(
    ("kind", "columns", "options"),
    [
        ({}, (), {}),
        ({"history": False}, (), {}),
        ({}, EVERYTHING, {}),
        ({"history": False}, EVERYTHING, {}),
        ({"on_birthdays": True}, EVERYTHING, {}),
        ({"on_birthdays": True, "history": False}, EVERYTHING, {}),
        ({"cap": 70}, EVERYTHING, {}),
        ({}, EVERYTHING, {"entry": 60, "end": 70}),
        ({"birth": True}, (), {}),
        ({"birth": True, "cap": 5}, EVERYTHING, {}),
    ],
)
def test_risks_are_those_of_exact_ages(kind, columns, options):
    tables = lives(**kind)
    cohort = dx.read_cohort(*floored(*tables, *columns), **options)
    assert_sound(cohort)
    assert cohort.report.count("diagnoses", "moved", "whole years") == len(cohort.diagnoses)
    problems = [{problem.name for problem in each.check()} for each in (cohort, dx.read_cohort(*tables, **options))]
    assert problems[0] <= problems[1]
    where = (0, (0, 10)) if kind.get("birth") else (63, (55, 80))
    np.testing.assert_allclose(risks(cohort, *where), risks(dx.read_cohort(*tables, **options), *where), rtol=0.02)


def test_nafld_in_whole_years():
    exact = dx.nafld()
    cohort = dx.read_cohort(*floored(exact.diagnoses, exact.people, *EVERYTHING))
    found, expected = (risks(each, 60, (15, 110), False, history_only="nafld") for each in (cohort, exact))
    np.testing.assert_allclose(found, expected, rtol=0.02)
    fits = (dx.fit(dx.TopicModel(each, 1, history_only="nafld"), restarts=0) for each in (cohort, exact))
    found, expected = (fit.predict(exact.take(range(1500)), "entry", 5, paths=64).mean("person") for fit in fits)
    np.testing.assert_allclose(found, expected, rtol=0.03)


def test_small_tables_written_folders_and_ages_that_were_rounded_up_stay(tmp_path):
    one = table("person,code,age | 1,A,50 | 1,B,55"), followed("1")
    assert rows(dx.read_cohort(*one)) == [("1", "A", 50), ("1", "B", 55)]
    assert rows(dx.read_cohort(*one, whole_years=True)) == [("1", "A", 50.5), ("1", "B", 55.5)]
    diagnoses, people = floored(*lives(2_000, history=False), *EVERYTHING)
    for options in ({}, {"whole_years": False}):
        cohort = dx.read_cohort(diagnoses, people, **options)
        assert (cohort.diagnoses["age"] % 1 == 0).all() == bool(options)
        cohort.write(tmp_path / str(len(options)))
        assert_same(dx.read_cohort(tmp_path / str(len(options))), cohort)
    later = dx.read_cohort(diagnoses.assign(age=diagnoses["age"] + 1), people.assign(exit_age=people["exit_age"] + 1))
    assert (later.diagnoses["age"] % 1 == 0).all()


def test_partitions_agree_with_the_whole_however_small(tmp_path):
    diagnoses, people = floored(*lives(2_000, history=False), *EVERYTHING)
    for name, frame in (("diagnoses", diagnoses), ("people", people)):
        (tmp_path / name).mkdir()
        for part, rows_of_part in frame.groupby(np.digitize(frame["person"], [20, 1_000])):
            rows_of_part.to_parquet(tmp_path / name / f"{part}.parquet", index=False)
    whole = dx.read_cohort(diagnoses, people)
    for partition in dx.read_partitions(tmp_path / "diagnoses", tmp_path / "people").partitions:
        part = partition.read()
        assert rows(part) == rows(whole.select(part.people["person"]))
        pd.testing.assert_frame_equal(part.people, whole.select(part.people["person"]).people)
