"""Tables as people and spreadsheets save them give the clean table's cohort, or a message that names the cause."""

import gzip
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import assert_same, assert_sound, followed, rows, save, table

from dxtopics import DxtopicsError, DxtopicsWarning, read_cohort
from dxtopics.cohort import limits
from dxtopics.cohort.tables.dates import day_number, readings

PEOPLE = """person,sex,birth_date,entry_date,exit_date,died,bmi
p1,female,1950-06-15,2008-01-02,2020-03-04,no,24.5
p2,male,1948-02-03,2007-05-06,2019-12-31,yes,31.25
"""
DIAGNOSES = """person,code,date
p1,I10,2010-06-05
p2,Ménière,2012-01-23
p1,J45,1999-11-02
"""
ISO = r"(\d{4})-(\d\d)-(\d\d)"


def in_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final line end": str.rstrip,
    "blank rows": lambda text: text.replace("\np2", "\n\n,,\n  \np2") + "\n\n",
    "title": lambda text: 'Export by person, 2024\n"Ward ""A"""\n\n' + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "stray spaces": lambda text: text.replace(",", " ,\xa0").replace("\n", " \n"),
    "quotes after spaces": lambda text: re.sub(r"[^,\n]+", r' "\g<0>"', text),
    "header case": in_header(lambda header: header.upper().replace("BMI", "bmi")),
    "header words": in_header(lambda header: header.replace("_", " ")),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "trailing separator on rows alone": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "day first": lambda text: re.sub(ISO, r"\3/\2/\1", text),
    "month first": lambda text: re.sub(ISO, r"\2/\3/\1 12:00:00 AM", text),
    "dotted dates": lambda text: re.sub(ISO, r"\3.\2.\1", text),
    "compact dates": lambda text: re.sub(ISO, r"\1\2\3", text),
    "timestamps": lambda text: re.sub(ISO, r"\g<0>T23:30:00-05:00", text),
    "month names": lambda text: re.sub(ISO, lambda date: pd.Timestamp(date[0]).strftime("%d%b%Y").upper(), text),
}


def read(folder, change=str, **options):
    paths = []
    for name, text in (("d.csv", DIAGNOSES), ("p.csv", PEOPLE)):
        content = change(text)
        paths.append(save(folder, name, content if isinstance(content, bytes) else content.encode()))
    return read_cohort(*paths, **options)


@pytest.mark.parametrize("change", VARIANTS.values(), ids=VARIANTS)
def test_a_variant_gives_the_clean_result(tmp_path, change):
    clean, cohort = read(tmp_path), read(tmp_path, change)
    assert rows(clean) == [("p1", "J45", 49.38), ("p1", "I10", 59.97), ("p2", "Ménière", 63.97)]
    assert_same(cohort, clean)
    assert cohort.report.count("diagnoses", "read") == 3
    assert_sound(cohort)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: re.sub(ISO, r"\2/0\3/\1", text), "is not a date"),
        (lambda text: re.sub(r"\d\d(\d\d)-(\d\d)-(\d\d)", r"\3/\2/\1", text), "two-digit year"),
        (lambda text: text.replace("2012-01-23", "40931"), "line 3, column 'date': '40931' .* serial number"),
        (lambda text: text.replace("2012-01-23", "2012-02-30"), "not a day of the calendar"),
        (lambda text: text.replace("2010-06-05", "25/06/2010").replace("2012-01-23", "01/23/2012"), "like the others"),
        (lambda text: text.replace("I10", "I10,essential"), "line 2 has 4 cells, but the header has 3"),
        (lambda text: text.replace(",2010", ',"2010'), "quotation mark"),
        (lambda text: text.replace("I10", '"I10'), "quotation mark"),
        (lambda text: text.replace("I10", '"250,2"'), "saved as a number"),
        (lambda text: text.replace("code", "date"), "2 columns named 'date'"),
        (lambda text: text.replace("code", "icd"), "no column 'code'. Its columns are: person, icd, date"),
        (lambda text: text.encode("cp1252"), "encoding="),
        (lambda text: text.encode("utf-16-le"), "encoding="),
        (lambda text: "", "is empty"),
    ],
)
def test_an_unreadable_variant_names_its_cause(tmp_path, change, message):
    with pytest.raises(DxtopicsError, match=message):
        read(tmp_path, change)


def test_ambiguous_dates_need_the_option():
    arguments = (table("person,code,date | 1,A,01/02/2010"), table("person,birth_date | 1,1950-01-01"))
    with pytest.raises(DxtopicsError, match="day_first=True or False"):
        read_cohort(*arguments, entry=0, end=80)
    ages = [rows(read_cohort(*arguments, entry=0, end=80, day_first=order))[0][2] for order in (True, False)]
    assert ages == [60.08, 60.0]


def test_the_date_that_tells_may_come_much_later(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 200)
    monkeypatch.setattr("dxtopics.cohort.tables.tables.BATCH_ROWS", 5)
    path = save(tmp_path, "d.csv", "person,code,date | " + "1,A,01/02/2010 | " * 100 + "1,B,06/25/2010")
    cohort = read_cohort(path, table("person,birth_date | 1,1950-01-01"), entry=0, end=80)
    assert rows(cohort) == [("1", "A", 60), ("1", "B", 60.48)]


@settings(max_examples=100, derandomize=True)
@given(st.dates(pd.Timestamp("1900-01-01").date(), pd.Timestamp("2200-01-01").date()))
def test_every_spelling_of_a_date_can_be_read(date):
    day = day_number(date.year, date.month, date.day)
    for style in ("%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y"):
        assert readings(date.strftime(style)) == (day, day)
    assert readings(date.strftime("%d.%m.%Y"))[0] == readings(f"{date.month}/{date.day}/{date.year}")[1] == day


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "−0,25"], [1234.5, -0.25]),
        (["1,5", "1,234"], [1.5, 1.234]),
    ],
)
def test_numbers_with_thousands_and_decimal_commas(cells, numbers):
    cohort = read_cohort(table("person,code,age | 1,A,55"), followed("12", income=cells))
    assert list(cohort.people["income"]) == numbers


def test_a_comma_that_could_mean_either_is_not_guessed():
    with pytest.raises(DxtopicsError, match="'1,234' is not a plain number"):
        read_cohort(table("person,code,age | 1,A,55"), followed("12", sampling_weight=["1,234", "2"]))


def test_another_encoding_is_read_when_named_and_never_blocks_an_unused_column(tmp_path):
    assert_same(read(tmp_path, lambda text: text.encode("cp1252"), encoding="cp1252"), read(tmp_path))
    people = save(tmp_path, "p.csv", "person,entry_age,exit_age,town\n1,50,60,Köln\nTotal,50,60,\n".encode("cp1252"))
    with pytest.warns(DxtopicsWarning, match="'town'.*not UTF-8"):
        assert len(read_cohort(table("person,code,age | 1,A,55"), people)) == 1


def test_quotes_and_wildcards_in_names_stay_text(tmp_path):
    (folder := tmp_path / "it's [a]*").mkdir()
    code = "x'); DROP TABLE t; --"
    pd.DataFrame({'"who"': ["o'neil"], "code": code, "age": 55}).to_csv(folder / "d'.csv", index=False)
    cohort = read_cohort(folder / "d'.csv", followed(["o'neil"]), columns={"diagnoses.person": '"who"'})
    assert rows(cohort) == [("o'neil", code, 55)]


def test_damaged_files_are_refused(tmp_path, monkeypatch):
    whole = gzip.compress(("person,code,age\n" + "".join(f"1,A{n},55\n" for n in range(999))).encode())
    for name, content in (("d.csv.gz", whole[:-200]), ("d.parquet", b"PAR1 and no more"), ("d.xlsx", b"PK no zip")):
        with pytest.raises(DxtopicsError, match=re.escape(name)):
            read_cohort(save(tmp_path, name, content), followed("1"))
    with pytest.raises(DxtopicsError, match="does not exist"):
        read_cohort(tmp_path / "absent.csv", followed("1"))
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    with pytest.raises(DxtopicsError, match="which is the limit"):
        read_cohort(save(tmp_path, "long.csv", "person,code,age | 1,A,55 | 1," + "x" * 500 + ",55"), followed("1"))


def test_workbook_sheets_and_codes_stored_as_numbers(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"person": [1], "code": "A", "age": 55.5}).to_excel(book, sheet_name="2020", index=False)
        pd.DataFrame({"person": [1], "code": 250.1, "age": 55}).to_excel(book, sheet_name="2021", index=False)
    with pytest.raises(DxtopicsError, match=r"'2020' and '2021'.*sheet="):
        read_cohort(path, followed("1"))
    assert rows(read_cohort(path, followed("1"), sheet="2020")) == [("1", "A", 55.5)]
    with pytest.raises(DxtopicsError, match="stored as numbers"):
        read_cohort(path, followed("1"), sheet="2021")


def test_a_folder_may_hold_the_tables(tmp_path):
    save(tmp_path, "Diagnoses.csv", "person,code,age | 1,A,55")
    save(tmp_path, "people.csv", "person,entry_age,exit_age | 1,50,60")
    save(tmp_path, "deaths.csv", "person,age | 1,58")
    assert read_cohort(tmp_path).people.to_numpy().tolist() == [["1", 50, 58, True, 60]]


def test_a_table_may_come_in_parts(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    parts = [save(folder, "1.csv", "person,code,age | 1,A,55"), save(folder, "2.csv", "Age;Code;Person | 54;B;1")]
    for source in (folder, parts):
        assert rows(read_cohort(source, followed("1"))) == [("1", "B", 54), ("1", "A", 55)]
