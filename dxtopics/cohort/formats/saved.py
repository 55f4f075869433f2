"""A folder with tables named `diagnoses` and `people`, such as `Cohort.write` makes."""

from dataclasses import dataclass, replace
from pathlib import Path

from dxtopics.cohort import limits
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.cohort import CODING_FILE
from dxtopics.cohort.options import Options, Source
from dxtopics.cohort.tables.sources import find_table, open_table
from dxtopics.errors import DxtopicsError


@dataclass(frozen=True)
class Folder:
    """The tables of such a folder, and the options that its other files stand for."""

    diagnoses: Path
    people: Source | None
    deaths: Path | None
    options: Options
    written: bool  # whether `Cohort.write` made it, so that its codes are diseases already
    coding: Coding | None


def open_folder(folder: Path, people: Source | None, options: Options) -> Folder | None:
    """Find the folder's tables, if it has one named `diagnoses`. The user's own `people` replace the folder's."""
    diagnoses, own_people, deaths, codes, categories = (
        find_table(folder, name) for name in ("diagnoses", "people", "deaths", "codes", "categorical")
    )
    if diagnoses is None:
        return None
    if codes is not None:
        options = replace(options, codes=[codes, *options.codes])
    if categories is not None and people is None and own_people is not None:
        table = open_table(categories, "categorical", {"column"}, options)
        names = table.read({"column": table.require("column")}, limits.COLUMNS).text("column").to_pylist()
        wanted = {name: () for name in names if options.keep is None or name in options.keep}
        options = replace(options, categorical={**wanted, **options.categorical})
        # A cohort's `weight` is always a sampling weight, and no other column of it is.
        weighted = "weight" in open_table(own_people, "people", options.headers("people"), options).header
        options = replace(options, columns={"weight": "weight" if weighted else None, **options.columns})
    if categories is not None and options.whole_years is None:
        options = replace(options, whole_years=False)
    saved = folder / CODING_FILE
    text = saved.read_text("utf-8") if categories is not None and saved.is_file() else ""
    coding = Coding.from_json(text) if text else None
    return Folder(diagnoses, own_people if people is None else people, deaths, options, categories is not None, coding)


def remaining_steps(done: Coding | None, asked: Coding, options: Options) -> tuple[Coding | None, Coding | None]:
    """Return what is still to be done to a written cohort's codes, if anything, and the coding that it then has."""
    if options.min_records not in (None, 1 if done is None else done.min_records):
        raise DxtopicsError(
            "A cohort that was written holds only first diagnoses, so min_records (--min-records) cannot be changed. "
            "Read the raw tables again."
        )
    if done is None:
        return (None, None) if asked.as_written else (asked, asked)
    mapped = done.code_map is not None and asked.code_map in (None, done.code_map)
    if asked.as_written or (mapped and done.roll_up >= asked.roll_up):
        return None, done
    steps = replace(asked, vocabulary=asked.vocabulary or ("" if done.code_map else done.vocabulary), min_records=1)
    return steps, replace(
        done,
        vocabulary=steps.vocabulary,
        roll_up=done.roll_up or asked.roll_up,
        code_map=asked.code_map or done.code_map,
    )
