"""Values for each person, the types of their columns, and what a message may show of them."""

import pandas as pd
import pytest
from tables import followed, save, table

import dxtopics as dx
from dxtopics.cohort import level_positions

ONE = table("person,code,age | 1,A,55")


@pytest.mark.parametrize("ids", [[1, 2, 3, 4, 5, 6], [3, 0, 5, 1, 2, 4]])
def test_a_series_is_matched_by_id_and_not_by_position(ids):
    cohort = dx.read_cohort(ONE, followed(ids, family=[0, 0, 1, 1, 2, 2]))
    family = cohort.people.set_index("person")["family"].iloc[[0, 2, 4, 1, 3, 5]]
    for mask in (family == 1, cohort.people["family"] == 1):
        assert list(cohort.take(mask).people["person"]) == [str(person) for person in ids[2:4]]
    for groups in (family, family.to_dict()):
        assert [test.people["family"].nunique() for _, test in cohort.folds(3, groups=groups)] == [1, 1, 1]
    with pytest.raises(dx.DxtopicsError, match="neither true nor false for 1 of 6"):
        cohort.take(family[1:] == 1)


def test_a_sorted_column_of_people_keeps_its_rows():
    cohort = dx.read_cohort(ONE, followed([1, 2, 3], bmi=[30, 20, 25]))
    assert list(cohort.take(cohort.people["bmi"].sort_values() > 28).people["person"]) == ["1"]


@pytest.mark.parametrize("role", ["sampling_weight", None])
def test_written_weights_read_back_the_same_even_from_the_first_release(tmp_path, role):
    cohort = dx.read_cohort(ONE, followed("12", sampling_weight=[1.0, 3.0]), columns={"weight": role})
    cohort.write(tmp_path)
    (tmp_path / "coding.json").unlink()
    assert ("weight" in cohort.people) == bool(role)
    pd.testing.assert_frame_equal(dx.read_cohort(tmp_path).people, cohort.people)


def test_partitions_take_their_types_from_the_whole_cohort(tmp_path):
    parts = [
        followed("12", smoke=["yes", "No"], stage=["1", "2"], fasting=["yes", "no"], bmi=[20, 21]),
        followed("345", smoke=["former", "no", "no"], stage=["3+", "1", "1"], fasting=[1, 0, 1], bmi=[22, 23, 24.5]),
    ]
    for folder in ("people", "diagnoses"):
        (tmp_path / folder).mkdir()
        for n, people in enumerate(parts):
            frame = people if folder == "people" else ONE.assign(person=people["person"][0], code="I10")
            frame.to_csv(tmp_path / folder / f"{n}.csv", index=False)
    whole = dx.read_partitions(tmp_path / "diagnoses", tmp_path / "people", roll_up=True)
    typed = whole.with_column_types(["smoke", "stage", "fasting", "bmi", "sex"])
    people = pd.concat([partition.read().people for partition in typed.partitions])
    assert list(people["smoke"]) == ["yes", "no", "former", "no", "no"]
    assert list(people["stage"]) == ["1", "2", "3+", "1", "1"]
    assert list(people["fasting"]) == [1, 0, 1, 0, 1] and people["bmi"].dtype == float
    assert typed.coding == typed.partitions[0].read().coding and typed.coding.roll_up


def test_a_lone_value_finds_its_level():
    alone = dx.read_cohort(ONE, followed("1", smoke="no")).people["smoke"]
    assert list(level_positions([*alone, "FORMER", "pipe"], ["former", "no", "yes"])) == [1, 0, -1]
    assert list(level_positions([3.0, 1, "01"], ["01", "1", "3"])) == [2, 1, 0]
    assert list(level_positions([0.0], ["0", "N"])) == [-1]


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_a_blank_category_is_missing_without_pandas_3s_strings():
    with pd.option_context("future.infer_string", False):
        people = followed("123", site=["a", None, "b"], ward=[1, None, 2])
        read = dx.read_cohort(ONE, people, categorical="ward").people
    assert [list(read[name].cat.categories) for name in ("site", "ward")] == [["a", "b"], ["1", "2"]]


@pytest.mark.parametrize("record", ["9434765919,B20,55.2", "Ann Smith;HIV;01/02/2010", "AS77:B20:55.2", "ann,F,B20"])
def test_a_file_with_no_header_is_not_quoted(tmp_path, record):
    with pytest.raises(dx.DxtopicsError, match="add a row of headers") as error:
        dx.read_cohort(save(tmp_path, "d.csv", record), followed("1"))
    assert not any(word in str(error.value) for word in ("9434", "B20", "Smith", "HIV"))


def test_no_message_holds_a_control_character():
    with pytest.raises(dx.DxtopicsError, match=r"\\x1b") as header:
        dx.read_cohort(ONE.rename(columns={"code": "\x1b[2Jx"}), followed("1"))
    codes = pd.DataFrame({"person": 1, "code": ["\x1b[2J", "A"], "age": 55})
    with pytest.raises(dx.DxtopicsError, match="No code is in the map") as unmapped:
        dx.read_cohort(codes, followed("1"), code_map={"\x07B": "b"})
    cohort = dx.read_cohort(codes, followed("1"), code_map={"A": "a"})
    for text in (header.value, unmapped.value, cohort.report, *cohort.check()):
        assert str(text).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "text", ["ab,asthma,fifty | cd,gout,sixty", "ab,I10,NA | cd,E11,5", 'person,code,age | 1,I10,"55,ab,asthma"']
)
def test_a_record_without_numbers_or_inside_a_cell_is_not_quoted(tmp_path, text):
    with pytest.raises(dx.DxtopicsError) as error:
        dx.read_cohort(save(tmp_path, "d.csv", text), followed("1"))
    assert not any(cell in str(error.value) for cell in ("asthma", "I10"))


@pytest.mark.parametrize("option", ["roll_up", "whole_years", "day_first"])
def test_text_is_no_answer_to_a_yes_or_no_option(option):
    with pytest.raises(dx.DxtopicsError, match=f"{option}= is True or False"):
        dx.read_cohort(table("person,code,age | 1,I10,55"), followed("1"), **{option: "no"})
