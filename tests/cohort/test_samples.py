"""Real and invented exports, counted again by SQL that shares nothing with the readers."""

import duckdb
import pytest
from tables import SAMPLES, assert_sound, invent, needs_samples, write_every_format

from dxtopics import read_cohort

SYNTHEA = {"person": "PATIENT", "people.person": "ID", "date": "START", "label": "DESCRIPTION"}


def counts(cohort):
    entry = cohort.people["entry_age"].to_numpy()[cohort.diagnoses["person"].cat.codes]
    deaths = cohort.people["died"].sum() if "died" in cohort.people else 0
    new = (cohort.diagnoses["age"] > entry).sum()
    return len(cohort), deaths, cohort.report.count("diagnoses", "read"), len(cohort.diagnoses), new


def sql_counts(people, events, all_rows):
    """People have (id, entry, stop, death), and events (id, code, day)."""
    return duckdb.sql(f"""
        WITH people AS (SELECT *, least(stop, death) AS exit, coalesce(death <= stop, false) AS died FROM ({people})),
        firsts AS (
            SELECT least(min(day), any_value(exit)) > any_value(entry) AS new FROM ({events}) JOIN people USING (id)
            WHERE day <= exit + if(died, 60, 0) GROUP BY id, code
        )
        SELECT (SELECT count(*) FROM people), (SELECT count_if(died) FROM people), (SELECT count(*) FROM {all_rows}),
               count(*), count_if(new) FROM firsts
    """).fetchall()[0]


@pytest.mark.parametrize("name", ["omop_gibleed", "omop_synthea27nj", "omop_mimic_demo"])
@pytest.mark.parametrize("source_codes", [False, True])
@needs_samples
def test_omop(name, source_codes):
    files = {
        path.name.lower().partition(".")[0]: f"(FROM read_csv('{path}', all_varchar=true))"
        for path in (SAMPLES / name).iterdir()
    }
    people = f"""
        SELECT person_id AS id, observation_period_start_date::DATE AS entry, observation_period_end_date::DATE AS stop,
               death_date::DATE AS death
        FROM {files["person"]} JOIN {files["observation_period"]} USING (person_id)
        LEFT JOIN {files["death"]} USING (person_id)
    """
    code = "trim(condition_source_value)" if source_codes else "nullif(condition_concept_id, '0')"
    events = f"""
        SELECT person_id AS id, {code} AS code, condition_start_date::DATE AS day
        FROM {files["condition_occurrence"]} WHERE code != ''
    """
    cohort = read_cohort(SAMPLES / name, source_codes=source_codes)
    assert counts(cohort) == sql_counts(people, events, files["condition_occurrence"])
    assert_sound(cohort)


@needs_samples
def test_meds():
    stream = f"read_parquet('{SAMPLES}/mimic_iv_demo_meds/data/*/*.parquet', union_by_name=true)"
    people = f"""
        SELECT subject_id AS id, min(time::DATE) FILTER (code != 'MEDS_BIRTH') AS entry, max(time::DATE) AS stop,
               min(time::DATE) FILTER (code = 'MEDS_DEATH') AS death FROM {stream} GROUP BY id
    """
    events = f"SELECT subject_id AS id, code, time::DATE AS day FROM {stream} WHERE code LIKE 'DIAGNOSIS%'"
    cohort = read_cohort(SAMPLES / "mimic_iv_demo_meds", entry="first_record", end="last_record")
    assert counts(cohort) == sql_counts(people, events, stream)
    assert_sound(cohort)


@needs_samples
def test_synthea():
    conditions, patients = SAMPLES / "synthea/conditions.csv.gz", SAMPLES / "synthea/patients.csv.gz"
    people = f"""
        SELECT id, birthdate AS entry, DATE '2018-12-31' AS stop, deathdate AS death
        FROM '{patients}' WHERE entry <= stop
    """
    events = f"SELECT patient AS id, code, start AS day FROM '{conditions}'"
    cohort = read_cohort(conditions, patients, columns=SYNTHEA, entry="birth", end="2018-12-31")
    assert counts(cohort) == sql_counts(people, events, f"'{conditions}'")
    assert_sound(cohort)


@needs_samples
def test_delphi():
    folder = SAMPLES / "delphi_synthetic"
    expected = duckdb.sql(f"""
        WITH people AS (FROM '{folder}/people.csv')
        SELECT (SELECT count(*) FROM people), (SELECT sum(died) FROM people), count(*), count(DISTINCT (person, code)),
               count_if(age > entry_age) FROM '{folder}/diagnoses.csv.gz' JOIN people USING (person)
    """).fetchall()[0]
    assert counts(read_cohort(folder)) == expected


def test_invented_exports_in_every_format(tmp_path):
    calls = write_every_format(tmp_path, *invent())
    people = f"""
        SELECT person AS id, entry_date::DATE AS entry, exit_date::DATE AS stop, death_date::DATE AS death
        FROM '{tmp_path}/people.parquet'
    """
    rows = f"'{tmp_path}/diagnoses.parquet'"
    expected = sql_counts(people, f"SELECT person AS id, code, date::DATE AS day FROM {rows}", rows)
    for name, arguments in calls.items():
        found = counts(read_cohort(**arguments))
        # The rows read are left out, since a wide table holds only first dates and a stream holds other events too.
        assert found[:2] + found[3:] == expected[:2] + expected[3:], name
