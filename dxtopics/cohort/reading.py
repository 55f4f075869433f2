"""`read_cohort`: recognise the format, and hand it to its reader."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dxtopics.cohort import limits
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.formats.long_tables import read_long_tables
from dxtopics.cohort.formats.meds import is_meds, read_meds
from dxtopics.cohort.formats.omop import is_omop, read_omop
from dxtopics.cohort.formats.saved import Folder, open_folder, remaining_steps
from dxtopics.cohort.formats.ukb import is_ukb, read_ukb
from dxtopics.cohort.formats.ukb_fields import HEADERS, Columns
from dxtopics.cohort.formats.unread import name_unread_columns, refuse_idle_options
from dxtopics.cohort.options import Headers, Moment, Options, SexCodes, Source, as_list, header_key
from dxtopics.cohort.pipeline.code_tables import read_coding
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.whole_years import as_completed_years
from dxtopics.cohort.recoding import recode
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.sources import open_table
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

type CodeMapSource = Source | Mapping[str, str | Iterable[str]]
type CodesSource = Source | Mapping[str, str]


def read_cohort(
    diagnoses: Source | Sequence[Source],
    people: Source | None = None,
    *,
    deaths: Source | None = None,
    columns: Mapping[str, Headers] | None = None,
    entry: Moment | None = None,
    end: Moment | Mapping[str, Moment] | None = None,
    run_in: float = 0.0,
    whole_years: bool | None = None,
    vocabulary: str | None = None,
    roll_up: bool | None = None,
    code_map: CodeMapSource | Sequence[CodeMapSource] | None = None,
    map_level: int | Literal["all"] | None = None,
    codes: CodesSource | Sequence[CodesSource] | None = None,
    single_sex: Mapping[str, str | None] | None = None,
    min_records: int | None = None,
    coding: Coding | None = None,
    keep: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    sex_codes: SexCodes | None = None,
    day_first: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    source_codes: bool = False,
    schema: str | None = None,
    code_prefix: str | Sequence[str] | None = None,
) -> Cohort:
    """Read people and their first diagnoses from your own tables, or from an OMOP, UK Biobank or MEDS export.

    A table is a DataFrame, a CSV or TSV file (perhaps compressed), a Parquet file, a workbook, a file of Stata,
    SAS or R, or a folder of parts.
    `cohort.report` accounts for every person and row, and `cohort.check()` looks for problems. Follow-up is never
    guessed from the diagnoses: it comes from the people table, or from `entry` and `end`.

    Args:
        diagnoses: A table with `person`, `code`, and `age` or `date`, or a list of them. Or an export: an OMOP folder
            or DuckDB database, a MEDS folder, UK Biobank tables, or a folder made by `Cohort.write`.
        people: A table with one row a person: `person`, and `entry_age` and `exit_age` or `birth_date`, `entry_date`
            and `exit_date`. Optional: `died`, `death_date`, `censor_age`, `recruitment_age`, `sex`,
            `sampling_weight`, and covariates. Beside an export, it selects people and adds its columns.
        deaths: A table with `person` and `death_date` or `death_age`. A person's earliest row counts.
        columns: Your header for each role, as in `{"person": "eid"}`. A role such as `"people.person"` or
            `"map.code"` applies to that table alone. None turns a role off. A wide table takes a list for `code`.
        entry: The earliest start of follow-up: an age, a date or "birth". For MEDS, also "first_record".
        end: The latest end of follow-up: an age or a date. For MEDS, also "last_record". For UK Biobank, also a date
            for each of "England", "Scotland" and "Wales".
        run_in: Years by which to delay entry, so that diagnoses recorded just after it are history.
        whole_years: Whether whole ages are completed years, so that 55 means between 55 and 56. By default they are,
            if 200 or more first diagnoses all have whole ages.
        vocabulary: "ICD10", "ICD9", "Read", "CTV3" or "SNOMED", whose rules of spelling then apply. A column of that
            name wins.
        roll_up: Cut ICD codes to the three characters before the dot.
        code_map: A table with `code` and `disease`, a published phecode map, a dict, or a list of these.
        map_level: How many decimals of the map's diseases to keep, or "all" for every level at once. By default
            phecodes keep one, and no code gives both a disease and its parent.
        codes: A table with `code` and any of `label`, `group`, `sex` and `recorded`; a dict of labels; or a list.
        single_sex: "female", "male" or "both" for codes or patterns such as `"O*"`. It overrides maps and `codes`.
        min_records: On how many different days a disease must be recorded (by default 1). It is dated at the last.
        coding: Read codes as they were read for a fit (`fit.design.coding`) or for another cohort (`cohort.coding`).
        keep: The other columns of the people table to read. By default, all.
        categorical: Columns of the people table whose numbers are labels, such as a site. A dict also
            gives the names of their levels.
        sex_codes: What the sex column's values mean, as in `{1: "male", 2: "female"}`.
        day_first: Whether 01/02/2010 is 1 February. Needed only if no date in the table shows it.
        encoding: The encoding of text files.
        sheet: The workbook's sheet of diagnoses, if its header does not single it out.
        source_codes: For OMOP, read the source's own code instead of the standard concept.
        schema: For OMOP in DuckDB, the schema, if several have a `person` table.
        code_prefix: For MEDS, how diagnosis codes start, if not with `DIAGNOSIS`, `CONDITION`, `ICD9` or `ICD10`.

    Raises:
        DxtopicsError: If the input cannot be read, or could be read in two ways. The message says what to change.
    """
    # Every argument but the three tables is an option of the same name.
    given = dict(locals())
    options = Options.of(**{name: given[name] for name in given.keys() - {"diagnoses", "people", "deaths"}})
    return _read(as_list(diagnoses), people, deaths, options)


def _read(sources: list[Source], people: Source | None, deaths: Source | None, options: Options) -> Cohort:
    if not sources:
        raise DxtopicsError("The list of diagnosis tables is empty.")
    only = sources[0] if len(sources) == 1 else None
    path = Path(only).expanduser() if isinstance(only, str | os.PathLike) else None
    if path is not None and path.is_dir() and (folder := open_folder(path, people, options)):
        cohort = _read_folder(folder, deaths)
    else:
        cohort = _read_format(sources, path, people, deaths, Coder(*read_coding(options), options))
    cohort.report = replace(cohort.report, files=frozenset(options.files))
    present = {header_key(name) for name in cohort.people}
    # A column with stated levels is a model's, and the model says so if it needs the column.
    needed = [*(options.keep or ()), *(name for name, levels in options.categorical.items() if not levels)]
    if absent := [name for name in needed if header_key(name) not in present]:
        raise DxtopicsError(f"The people table has no column {absent[0]!r}, which keep= or categorical= names.")
    return cohort


def _read_folder(folder: Folder, deaths: Source | None) -> Cohort:
    options = folder.options
    deaths = folder.deaths if deaths is None else deaths
    asked, facts = read_coding(options)
    if not folder.written:
        coder = Coder(asked, facts, options)
        return _read_format([folder.diagnoses], None, folder.people, deaths, coder, all_codes=asked.as_written)
    steps, coding = (None, folder.coding) if options.coding else remaining_steps(folder.coding, asked, options)
    coder = Coder(steps or Coding(), facts, options, verbatim=steps is None)
    merges = steps is not None and bool(steps.roll_up or steps.code_map)
    read = _read_format([folder.diagnoses], None, folder.people, deaths, coder, all_codes=not merges)
    cohort = Cohort(read.people, read.diagnoses, read.unknown_onset, read.codes, read.report, coding)
    return recode(cohort, asked) if options.coding else cohort


def _read_format(
    sources: list[Source],
    path: Path | None,
    people: Source | None,
    deaths: Source | None,
    coder: Coder,
    all_codes: bool = False,
) -> Cohort:
    """Recognise the format. `path` is the only source, where that may be a whole export."""
    options = coder.options
    known = options.headers("people") | HEADERS
    own_people = None if people is None else open_table(people, "people", known, options)
    death_rows = _deaths(deaths, options)
    tables: list[Table] = []
    if path is not None and is_omop(path):
        refuse_idle_options("OMOP", options, tables, own_people, death_rows)
        cohort = read_omop(path, own_people, death_rows, coder)
    elif path is not None and is_meds(path):
        refuse_idle_options("MEDS", options, tables, own_people, death_rows)
        cohort = read_meds(path, own_people, death_rows, coder)
    else:
        known = options.headers("diagnoses") | HEADERS
        tables = [open_table(source, "diagnoses", known, options) for source in sources]
        if any(is_ukb(table) for table in (*tables, own_people) if table):
            refuse_idle_options("UK Biobank", options, tables, own_people, death_rows)
            cohort = read_ukb(tables, own_people, death_rows, coder)
        else:
            refuse_idle_options("long tables", options, tables, own_people, death_rows)
            cohort = read_long_tables(tables, own_people, death_rows, coder, all_codes)
            cohort = as_completed_years(cohort, options)
    name_unread_columns(cohort, [table for table in (own_people, *tables) if table], options)
    return cohort


def _deaths(source: Source | None, options: Options) -> Rows | None:
    if source is None:
        return None
    table = open_table(source, "deaths", options.headers("deaths") | HEADERS, options)
    if "person" not in options.named("deaths") and (eid := Columns(table).named("eid")) is not None:
        return table.read(table.roles("deaths", "death_date|death_age") | {"person": eid}, limits.EPISODES)
    return table.read(table.roles("deaths", "person", "death_date|death_age"), limits.EPISODES)
