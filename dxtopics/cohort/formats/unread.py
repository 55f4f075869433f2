"""Nothing is ignored in silence: neither an option that cannot apply, nor a column of deaths or sex."""

import re
from collections.abc import Mapping, Sequence

from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.sources import WorkbookTable
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError

_DEATH_HEADER = re.compile(r"death|deceased|^(is)?(dead|died)|^dod$|vitalstatus|expire|^(is)?alive$")
_OF_A_RELATIVE = re.compile(r"father|mother|parent|sibling|family|spouse|partner")
_SEX_HEADER = re.compile(r"^sex(?!ual)|(?<!es)sex$|gender|^(is)?(fe)?male$|^p22001$")


def refuse_idle_options(
    format: str, options: Options, tables: Sequence[Table], people: Table | None, deaths: Rows | None
) -> None:
    """Refuse an option that this input gives nothing to act on."""
    for option, home, value in (
        ("whole_years", "long tables", options.whole_years),
        ("source_codes", "OMOP", options.source_codes),
        ("schema", "OMOP", options.schema),
        ("code_prefix", "MEDS", options.code_prefix),
        ("An end by nation", "UK Biobank", isinstance(options.end, Mapping)),
    ):
        if value and home != format:
            raise DxtopicsError(f"{option} applies only to {home}, but this input is read as {format}.")
    if options.sheet is not None and not any(isinstance(table, WorkbookTable) for table in tables):
        raise DxtopicsError("sheet= (--sheet) chooses the sheet of diagnoses, but they are not in a workbook.")
    for kind, given in (("map", options.code_map), ("codes", options.codes), ("deaths", deaths is not None)):
        if not given and (keys := [key for key in options.columns if key.startswith(f"{kind}.")]):
            raise DxtopicsError(f"columns= (--column) sets {keys[0]!r}, but no such table was given.")
    if format in ("OMOP", "MEDS"):
        roles = options.named("diagnoses").keys() - {"person"}
        if people is None:
            roles |= options.named("people").keys() - ({} if deaths is None else options.named("deaths")).keys()
        if roles:
            raise DxtopicsError(f"{format} fixes its own columns, so columns= (--column) cannot set {min(roles)!r}.")


def name_unread_columns(cohort: Cohort, tables: Sequence[Table], options: Options) -> None:
    """Name a column that seems to hold the deaths or the sex that the cohort lacks, unless its role was turned off."""
    if options.sex_codes and "sex" not in cohort.people:
        raise DxtopicsError(
            "sex_codes= (--sex-code) was given, but no column holds the sex. Name it with columns={'sex': 'NAME'} "
            "(--column sex=NAME)."
        )
    for column, roles, pattern in (
        ("died", ("died", "death_date", "death_age"), _DEATH_HEADER),
        ("sex", ("sex",), _SEX_HEADER),
    ):
        found = [
            (table, header)
            for table in tables
            for header, key in zip(table.header, table.keys, strict=True)
            if pattern.search(key) and not _OF_A_RELATIVE.search(key)
        ]
        if found and column not in cohort.people and options.named("people").keys().isdisjoint(roles):
            table, header = found[0]
            warn(
                f"The cohort has no {'deaths' if column == 'died' else 'sex'}, but {table.name} has a column "
                f"{header!r}. If that holds it, put it in the people table and give it the role {' or '.join(roles)} "
                f"with columns= (--column). If not, pass columns={{'{column}': None}} (--column {column}=)."
            )
