"""Small tables for the readers' tests, and one invented cohort written in every format."""

import io
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from dxtopics.cohort import read_cohort
from dxtopics.cohort.formats.ukb_fields import FIRST_OCCURRENCES

SAMPLES = Path(__file__).parents[3] / "shared" / "data"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample exports are not part of the repository")

END = pd.Timestamp("2022-10-31")
CODES = ["E11", "E78", "F32", "F41", "I10", "I21", "I25", "J45"]


def table(text):
    """Make a DataFrame of text from rows separated by `|`."""
    return pd.read_csv(io.StringIO("\n".join(row.strip() for row in text.split("|"))), dtype=str)


def save(folder, name, text):
    path = Path(folder, name)
    path.write_bytes(text if isinstance(text, bytes) else text.replace(" | ", "\n").encode() + b"\n")
    return path


def followed(ids, entry=50, exit=60, **others):
    return pd.DataFrame({"person": list(ids), "entry_age": entry, "exit_age": exit, **others})


def rows(cohort):
    return [(person, code, round(age, 2)) for person, code, age in cohort.diagnoses.itertuples(index=False)]


def unknown(cohort):
    return list(cohort.unknown_onset.itertuples(index=False, name=None))


def assert_sound(cohort):
    """Check what the models rely on, and that the report adds up."""
    people, diagnoses, report = cohort.people, cohort.diagnoses, cohort.report
    assert people.index.equals(pd.RangeIndex(len(people))) and people["person"].is_unique
    assert (people["entry_age"] <= people["exit_age"]).all()
    for frame in (diagnoses, cohort.unknown_onset):
        assert list(frame["person"].cat.categories) == list(people["person"])
        assert list(frame["code"].cat.categories) == list(cohort.codes.index) == sorted(cohort.codes.index)
    keys = list(zip(diagnoses["person"].cat.codes, diagnoses["age"], diagnoses["code"].cat.codes, strict=True))
    assert keys == sorted(keys)
    assert all(0 <= age <= people["exit_age"][row] for row, age, _ in keys)
    assert not pd.concat([diagnoses, cohort.unknown_onset]).duplicated(["person", "code"]).any()
    for name in {line.table for line in report.lines}:
        incoming = report.count(name, "read") + report.count(name, "added")
        assert incoming == report.count(name, "kept") + report.count(name, "dropped"), name
    assert (report.count("people", "kept"), report.count("diagnoses", "kept")) == (len(people), len(diagnoses))


def diseases(*codes, vocabularies=None, **options):
    """Give each code to a person of its own, and return each person's diseases."""
    people = followed(map(str, range(len(codes))))
    diagnoses = pd.DataFrame({"person": people["person"], "code": codes, "age": 55})
    cohort = read_cohort(diagnoses.assign(vocabulary=vocabularies) if vocabularies else diagnoses, people, **options)
    assert_sound(cohort)
    return [" ".join(codes) for _, codes in cohort.diagnoses.groupby("person", observed=False)["code"]]


def assert_same(cohort, expected, columns=None):
    columns = columns or list(expected.people)
    pd.testing.assert_frame_equal(cohort.people[columns], expected.people[columns], check_exact=True)
    pd.testing.assert_frame_equal(cohort.diagnoses, expected.diagnoses, check_exact=True)
    pd.testing.assert_frame_equal(cohort.unknown_onset, expected.unknown_onset)


def invent(n=300, seed=0):
    """Return dated people and diagnoses, with repeats, deaths and records past the end."""
    rng = np.random.default_rng(seed)

    def days(low, high, size):
        return pd.to_timedelta(rng.integers(low, high, size), "D")

    birth = pd.to_datetime({"year": rng.integers(1940, 1965, n), "month": rng.integers(1, 13, n), "day": 15})
    entry = pd.Timestamp("2006-01-01") + days(0, 1500, n)
    people = pd.DataFrame(
        {
            "person": np.arange(995, 995 + n),
            "sex": rng.choice(["female", "male"], n),
            "birth_date": birth,
            "entry_date": entry,
            "exit_date": END,
            "death_date": (entry + days(1, 4500, n)).where(rng.random(n) < 0.2),
        }
    )
    who = rng.integers(0, n, 4 * n)
    code = np.array(CODES)[who % 2 * 4 + rng.integers(0, 4, len(who))]
    date = pd.Timestamp("2000-01-01") + days(0, 8600, len(who))
    return people, pd.DataFrame({"person": 995 + who, "code": code, "date": date})


def omop_tables(people, diagnoses):
    birth, concept = people["birth_date"].dt, {code: 4000 + n for n, code in enumerate(CODES)}
    person = {"gender_concept_id": people["sex"].map({"female": 8532, "male": 8507})}
    person |= {"year_of_birth": birth.year, "month_of_birth": birth.month, "day_of_birth": birth.day}
    period = {"observation_period_start_date": people["entry_date"], "observation_period_end_date": people["exit_date"]}
    condition = {"condition_concept_id": diagnoses["code"].map(concept), "condition_start_date": diagnoses["date"]}
    condition |= {"condition_source_value": diagnoses["code"]}
    return {
        "person": pd.DataFrame({"person_id": people["person"], **person}),
        "observation_period": pd.DataFrame({"person_id": people["person"], **period}),
        "death": people[["person", "death_date"]].dropna().rename(columns={"person": "person_id"}),
        "condition_occurrence": pd.DataFrame({"person_id": diagnoses["person"], **condition}),
    }


def write_database(path, tables, schema="main"):
    with duckdb.connect(path) as connection:
        quoted = '"' + schema.replace('"', '""') + '"'
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted}")
        for name, frame in tables.items():
            connection.register("frame", frame)
            connection.execute(f"CREATE TABLE {quoted}.{name} AS FROM frame")
    return path


def ukb_table(people, diagnoses, style):
    fields = {31: (people["sex"] == "male").astype(int), 34: people["birth_date"].dt.year}
    fields |= {52: people["birth_date"].dt.month, 53: people["entry_date"], 40000: people["death_date"]}
    first = diagnoses.pivot_table("date", "person", "code", "min").reindex(people["person"]).set_axis(people.index)
    fields |= {field: first[code] for field, code in FIRST_OCCURRENCES.items() if code in first}
    return pd.DataFrame({"eid": people["person"]} | {style.format(field): cells for field, cells in fields.items()})


def write_meds(root, people, diagnoses):
    def events(frame, time, code):
        return pd.DataFrame({"subject_id": frame["person"], "time": time, "code": code})

    dead = people.dropna(subset="death_date")
    stream = pd.concat(
        [
            events(people, pd.NaT, "GENDER//" + people["sex"].str[0].str.upper()),
            events(people, people["birth_date"], "MEDS_BIRTH"),
            events(people, people["entry_date"], "LAB//50912//mg/dL"),
            events(dead, dead["death_date"], "MEDS_DEATH"),
            events(diagnoses, diagnoses["date"], "DIAGNOSIS//ICD//10//" + diagnoses["code"]),
        ]
    )
    for split, part in stream.groupby(stream["subject_id"] % 2):
        (root / "data" / str(split)).mkdir(parents=True)
        part.sort_values(["subject_id", "time"]).to_parquet(root / "data" / str(split) / "0.parquet", index=False)
    return root


def write_every_format(root, people, diagnoses):
    """Return the arguments that read the same cohort from each format."""
    calls = {}
    for ending in ("csv", "tsv.gz", "parquet"):
        for name, frame in (("people", people), ("diagnoses", diagnoses)):
            path = root / f"{name}.{ending}"
            frame.to_parquet(path) if ending == "parquet" else frame.to_csv(
                path, sep=",\t"["tsv" in ending], index=False
            )
        calls[ending] = {"diagnoses": root / f"diagnoses.{ending}", "people": root / f"people.{ending}"}
    with pd.ExcelWriter(root / "book.xlsx") as book:
        people.to_excel(book, sheet_name="Sheet1", index=False)
        diagnoses.to_excel(book, sheet_name="Sheet2", index=False, startrow=2, startcol=1)
    calls["workbook"] = {"diagnoses": root / "book.xlsx", "people": root / "book.xlsx"}

    tables = omop_tables(people, diagnoses)
    for ending in ("csv", "parquet"):
        (folder := root / f"omop {ending}").mkdir()
        for name, frame in tables.items():
            getattr(frame.rename(columns=str.upper), f"to_{ending}")(folder / f"{name.upper()}.{ending}", index=False)
        calls[f"omop {ending}"] = {"diagnoses": folder, "source_codes": True}
    calls["omop duckdb"] = {"diagnoses": write_database(root / "cdm.duckdb", tables), "source_codes": True}

    for name, style in (("ukb r", "f.{}.0.0"), ("ukb csv", "{}-0.0"), ("ukb rap", "p{}")):
        ukb_table(people, diagnoses, style).to_csv(root / f"{name}.csv", index=False)
        calls[name] = {"diagnoses": root / f"{name}.csv", "end": END}
    episode = {"eid": diagnoses["person"], "ins_index": diagnoses.groupby("person").cumcount()}
    pd.DataFrame(episode | {"epistart": diagnoses["date"].dt.strftime("%d/%m/%Y")}).to_csv(root / "hesin.txt", sep="\t")
    pd.DataFrame(episode | {"diag_icd10": diagnoses["code"]})[::-1].to_csv(root / "hesin_diag.txt", sep="\t")
    calls["ukb hospital"] = {
        "diagnoses": [root / "hesin_diag.txt", root / "hesin.txt"],
        "people": ukb_table(people, diagnoses, "p{}").iloc[:, :6],
        "end": END,
    }
    entries = people[["person", "entry_date"]]
    calls["meds"] = {"diagnoses": write_meds(root / "meds", people, diagnoses), "people": entries, "end": END}
    return calls
